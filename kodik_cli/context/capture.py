"""From words and piped input to a draft, and from a draft to what the model gets."""

import fcntl
import os
import re
import select
import stat
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.messages import PIPED, Attachment, Draft, Image
from kodik_cli.profile.paths import Profile
from kodik_cli.text import one_line, valid_unicode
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

MAX_PIPED_BYTES = 256 * 1024 * 1024
SILENT_SECONDS = 3.0
_GIST_CHARACTERS = 100_000
_POLL_SECONDS = 0.05
_CHUNK_BYTES = 1024 * 1024
_WAITING = "Waiting for stdin to end. If nothing is piped, pass --no-stdin."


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
    """Return the draft with other words. The old mentions go, and all else stays attached."""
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
    """Expand a draft. `files` takes text too long to go inline; with None, nothing is stored."""
    if not draft.attachments:
        return Composed(valid_unicode(draft.text), (), ())
    from kodik_cli.context.blocks import Renderer

    renderer = Renderer(workspace, profile, files, window, emit)
    context, attachments = renderer.render(draft.attachments)
    images = tuple(
        Image(attachment.digest, attachment.media_type, valid_unicode(attachment.target))
        for attachment in attachments
        if attachment.digest and attachment.media_type and not attachment.problem
    )
    text = "\n\n".join(filter(None, (draft.text, context)))
    return Composed(valid_unicode(text), images, attachments)


def declines_memory(text: str) -> bool:
    """Tell whether a message declines memory. "Don't use memory-mapped files" does not."""
    lowered = text.lower()
    if "memor" not in lowered and "памят" not in lowered:
        return False
    lines = (" ".join(line.split()) for line in lowered.splitlines())
    return any(re.search(_DECLINING, line) for line in lines)


def read_piped(
    profile: Profile, cancel: CancelToken, emit: Emit, *, store: bool = True
) -> Attachment | None:
    """Return stdin as text or as an image, or None when it is a terminal, closed or blank."""
    if sys.stdin is None or sys.stdin.isatty():
        return None
    # nohup leaves stdin open for writing only.
    is_readable = fcntl.fcntl(sys.stdin, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
    if not (is_readable and (data := _read_to_end(sys.stdin.fileno(), cancel, emit))):
        return None
    from kodik_cli.context.excerpts import keep, plain_text
    from kodik_cli.media.images import as_picture

    picture = as_picture(data)
    if picture and not picture.problem:
        digest = keep(profile, picture.data, store=store)
        return Attachment("image", PIPED, digest=digest, media_type=picture.media_type)
    text = plain_text(data)
    if text is None:
        cause = f"an image, but {picture.problem}" if picture else "binary, not text"
        raise UsageError(f"The piped input is {cause}. Attach it with -a, or pass --no-stdin.")
    if not text.strip():
        return None
    return Attachment("stdin", PIPED, digest=keep(profile, text, store=store), title=_gist(text))


def _gist(text: str) -> str:
    """Return the line that best names this input: its first error, else its first words."""
    start = valid_unicode(text[:_GIST_CHARACTERS]).splitlines()
    errors = (line for line in start if re.search(r"(?i)error:|^FAILED |^fatal:|panicked", line))
    worded = (line for line in start if re.search(r"\w", line))
    # A long token tells a person nothing, and may be a key.
    return one_line(re.sub(r"[\w-]{20,}", "…", next(errors, None) or next(worded, "")), 60)


def _read_to_end(descriptor: int, cancel: CancelToken, emit: Emit) -> bytes:
    status = os.fstat(descriptor)
    is_file = stat.S_ISREG(status.st_mode)
    promised = status.st_size - os.lseek(descriptor, 0, os.SEEK_CUR) if is_file else 0
    data, heard_at, is_reminded = bytearray(), time.monotonic(), False
    while max(promised, len(data)) <= MAX_PIPED_BYTES:
        cancel.check()
        if select.select([descriptor], [], [], _POLL_SECONDS)[0]:
            if not (chunk := os.read(descriptor, _CHUNK_BYTES)):
                return bytes(data)
            data += chunk
            heard_at = time.monotonic()
        elif not is_reminded and time.monotonic() > heard_at + SILENT_SECONDS:
            is_reminded = True
            emit(Notice(_WAITING, "warning"))
    raise UsageError(
        f"The piped input is over {MAX_PIPED_BYTES >> 20} MiB. "
        "Save it to a file and mention that, or pass less."
    )
