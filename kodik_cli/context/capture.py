"""From what the user gave to a draft, and from a draft to what the model gets."""

import re
from collections.abc import Sequence
from pathlib import Path

from kodik_cli.events import Emit
from kodik_cli.messages import Attachment, Draft, Image
from kodik_cli.profile.paths import Profile
from kodik_cli.text import valid_unicode
from kodik_cli.values import value
from kodik_cli.workspace.root import Workspace

_DECLINING = r"""(?x)
    (?: (?:\bdon['’]?t|\bdo\ not|\bnever)\ (?:use|consult|read|check)\ (?:your\ |the\ |any\ )?
      | \b(?:ignore|skip)\ (?:your\ |the\ )?
      | \bwithout\ (?:using\ )?(?:your\ |the\ (?=memory\ bank))
    ) memor(?:y|ies) (?:\ bank)?
    (?= \ ?(?:$|[.,;:!)—–]|-\ ) | \ (?:here|now|today|please|and|(?:for\ |in\ |on\ )?this)\b )
  | (?: \b(?:не\ (?:использ|польз|примен|чита|смотр|обращ)\w+|игнорируй\w*|без\ использования)
        \ (?:в\ |к\ )?(?:сво\w+\ |банк\w*\ )?(?:памят\w+|memory\ bank)
      | \bпамят\w+\ не\ (?:использ|польз)(?:уй|оват)\w*
    ) (?= \ ?(?:$|[.,;:!)—–]|-\ ) | \ (?:здесь|сейчас|пожалуйста|и|(?:в|для)\ (?:эт|данн)\w+)\b )
"""


def capture(
    words: Sequence[str],
    *,
    cwd: Path,
    workspace: Workspace,
    profile: Profile,
    emit: Emit,
    attach: Sequence[str | Path] = (),
    visible: Sequence[str | Path] = (),
    browser_elements: Sequence[str | Path] = (),
    browser_logs: Sequence[str | Path] = (),
    piped: Attachment | None = None,
    prompt_text: str = "",
    store: bool = True,
    session_id: str = "",
) -> Draft:
    """Check the mentions, and keep what may be gone by the time the message is sent.

    `words` are arguments, each of which may be one mention; `prompt_text` is prose.
    """
    if len(words) > 1 and words[0].startswith("/"):
        from kodik_cli.context.slash_commands import keep_quotes

        words = keep_quotes(words)
    text = "\n\n".join(filter(None, (" ".join(words), prompt_text)))
    attachments: list[Attachment] = []
    if "@" in text or attach or visible or browser_elements or browser_logs:
        from kodik_cli.context.attachments import Collector

        collector = Collector(cwd, workspace, profile, emit, store=store)
        text = collector.add_mentions(words, prompt_text, session_id)
        for path in attach:
            collector.add_file(path)
        for path in visible:
            collector.add_visible(path)
        for path in browser_elements:
            collector.add_browser_file("browser_element", path)
        for path in browser_logs:
            collector.add_browser_file("browser_log", path)
        attachments = collector.attachments
    return Draft(text, str(cwd), (*attachments, *filter(None, [piped])))


def reword(
    old: Draft,
    words: Sequence[str],
    *,
    cwd: Path,
    workspace: Workspace,
    profile: Profile,
    emit: Emit,
) -> Draft:
    """The draft with other words. Its mentions go with the old words; all else stays attached."""
    from kodik_cli.context.mentions import unmentioned

    new = capture(words, cwd=cwd, workspace=workspace, profile=profile, emit=emit)
    attachments = dict.fromkeys([*new.attachments, *unmentioned(old, workspace)])
    return Draft(new.text, new.cwd, tuple(attachments))


@value
class Composed:
    text: str
    images: tuple[Image, ...]
    # As they were sent: with their snapshots, and with the problems that arose since the draft.
    attachments: tuple[Attachment, ...]


def compose(
    draft: Draft,
    *,
    workspace: Workspace,
    profile: Profile,
    files: Path | None,
    window: int,
    emit: Emit,
) -> Composed:
    """`files` takes text too long to go inline. None is a dry run, which stores nothing."""
    if not draft.attachments:
        return Composed(valid_unicode(draft.text), (), ())
    from kodik_cli.context.blocks import Renderer

    context, attachments = Renderer(workspace, profile, files, window, emit).render(
        draft.attachments
    )
    images = tuple(
        Image(attachment.digest, attachment.media_type, valid_unicode(attachment.target))
        for attachment in attachments
        if attachment.digest and attachment.media_type and not attachment.problem
    )
    text = "\n\n".join(filter(None, (draft.text, context)))
    return Composed(valid_unicode(text), images, attachments)


def declines_memory(text: str) -> bool:
    """Whether a message says not to use memory. "Don't use memory-mapped files" does not."""
    lowered = text.lower()
    if "memor" not in lowered and "памят" not in lowered:
        return False
    lines = (" ".join(line.split()) for line in lowered.splitlines())
    return any(re.search(_DECLINING, line) for line in lines)
