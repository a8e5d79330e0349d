import sys
from pathlib import Path

from kodik_cli.commands.base import Command, argument, verb
from kodik_cli.commands.completers.mentions import complete_mention, format_candidates
from kodik_cli.context.attachments import Collector
from kodik_cli.context.blocks import Renderer, mention_kind
from kodik_cli.context.excerpts import DENIED

# No model is asked, so the limits are those of a large window unless the settings name one.
_LARGE_WINDOW = 200_000


class MentionsCommand(Command):
    @verb(
        "kodik mentions resolve @src/api.py:10-50 @terminal:build",
        """kodik mentions resolve --json 'see @"/my notes/a.md"#L3'""",
    )
    def resolve(self, words: list[str] = argument("WORD...", "A message with @mentions.")) -> None:
        """Show the context that a message's mentions give the model.

        Nothing is sent or stored.
        """
        workspace, profile, emit = self.workspace, self.profile, self.output.emit
        collector = Collector(Path.cwd(), workspace, profile, emit, store=False)
        collector.add_mentions(words)
        window = self.settings.context_window or _LARGE_WINDOW
        renderer = Renderer(workspace, profile, None, window, emit)
        context, attachments = renderer.render(collector.attachments)
        mentions = [
            {"kind": mention_kind(each), "target": each.target}
            | {"start_line": each.start_line, "end_line": each.end_line}
            | ({"title": each.title} if each.kind == "session" else {})
            for each in attachments
            if each.problem != DENIED
        ]
        skipped = [item._asdict() for item in collector.skipped]
        self.output.result({"mentions": mentions, "skipped": skipped, "context": context}, context)

    @verb("kodik mentions complete @conf", "kodik mentions complete --json @terminal:")
    def complete(self, prefix: str = argument("WORD", "What is typed so far.", "@")) -> None:
        """List the mentions that may be meant, the likeliest first."""
        candidates = complete_mention(prefix, Path.cwd(), self.workspace, self.profile)
        sys.stdout.write(format_candidates(candidates, as_json=self.output.json))
