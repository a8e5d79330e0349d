import sys
from pathlib import Path
from typing import Annotated

from kodik_cli.commands.completers.mentions import complete_mention, format_candidates
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument
from kodik_cli.commands.tree import Verbs
from kodik_cli.context.attachments import Collector
from kodik_cli.context.blocks import Renderer, mention_kind
from kodik_cli.context.excerpts import DENIED

verbs = Verbs()

# No model is asked, so the limits are those of a large window unless the settings name one.
_LARGE_WINDOW = 200_000


@verbs.add(
    "resolve",
    "kodik mentions resolve @src/api.py:10-50 @terminal:build",
    """kodik mentions resolve --json 'see @"/my notes/a.md"#L3'""",
)
def resolve(
    invocation: Invocation,
    words: Annotated[list[str], argument("WORD...", "A message with @mentions.")],
) -> None:
    """Show the context that a message's mentions give the model.

    Nothing is sent or stored.
    """
    workspace, profile, emit = invocation.workspace, invocation.profile, invocation.output.emit
    collector = Collector(Path.cwd(), workspace, profile, emit, store=False)
    collector.add_mentions(words)
    window = invocation.settings.context_window or _LARGE_WINDOW
    renderer = Renderer(workspace, profile, None, window, emit)
    context, attachments = renderer.render(collector.attachments)
    mentions = [
        {
            "kind": mention_kind(attachment),
            "target": attachment.target,
            "start_line": attachment.start_line,
            "end_line": attachment.end_line,
        }
        | ({"title": attachment.title} if attachment.kind == "session" else {})
        for attachment in attachments
        if attachment.problem != DENIED
    ]
    skipped = [item._asdict() for item in collector.skipped]
    invocation.output.result(
        {"mentions": mentions, "skipped": skipped, "context": context}, context
    )


@verbs.add("complete", "kodik mentions complete @conf", "kodik mentions complete --json @terminal:")
def complete(
    invocation: Invocation, prefix: Annotated[str, argument("WORD", "What is typed so far.")] = "@"
) -> None:
    """List the mentions that may be meant, the likeliest first."""
    candidates = complete_mention(prefix, Path.cwd(), invocation.workspace, invocation.profile)
    sys.stdout.write(format_candidates(candidates, as_json=invocation.output.json))
