"""The Markdown that follows a message: the list of its mentions, and their bounded content."""

import json
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from kodik_cli.atomic import write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.context.excerpts import (
    DENIED,
    TERMINAL_BYTES,
    TERMINAL_LINES,
    fetch,
    nearest_entries,
    read_range,
)
from kodik_cli.encoding import guess_note
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.media.documents import DocumentError, read_document
from kodik_cli.messages import PASTED, PIPED, Attachment
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.snapshots import attach_sessions
from kodik_cli.terminals.store import read_terminal
from kodik_cli.text import counted, fence, head, printable, valid_unicode
from kodik_cli.values import value
from kodik_cli.workspace.lines import numbered
from kodik_cli.workspace.root import Workspace

INLINE_BYTES = 64 * 1024
FOLDER_ENTRIES = 200
_LEAST_BYTES = 1024
_LINE_CHARACTERS = 2000
_HEADINGS = {
    "stdin": "### Piped input",
    "browser_log": "### Browser context: log",
    "browser_element": (
        "### Browser context: element\nThe question most likely concerns the UI or its styles."
    ),
}


@value
class Renderer:
    workspace: Workspace
    profile: Profile
    files: Path | None
    window: int
    emit: Emit

    def render(self, drafted: Sequence[Attachment]) -> tuple[str, tuple[Attachment, ...]]:
        """The context, and the attachments as they are sent."""
        attachments, sessions = self._take_snapshots(tuple(map(self._recheck, drafted)))
        shown = [attachment for attachment in attachments if attachment.problem != DENIED]
        # At about four bytes a token, a block gets a quarter of the window and all get half.
        count = max(2, sum(map(_has_content, shown)))
        room = min(INLINE_BYTES, max(_LEAST_BYTES, 2 * self.window // count))
        kinds = ((mention_kind(each), each.target) for each in shown)
        files = (each for each in shown if each.kind == "file" and not each.problem)
        documents = [_quoted(file.target) for file in files if file.media_type]
        visible = [_quoted(each.target) for each in shown if each.kind == "visible"]
        left_out = [f"{a.kind} {_quoted(a.target)}: {a.problem}" for a in shown if a.problem]
        blocks = [
            _bullets("Mentions", [f"{kind}: {_quoted(name)}" for kind, name in kinds if kind]),
            _bullets("Visible in the editor", visible),
            _bullets("Left out", left_out),
            _bullets("Documents, which read_file gives as text, by pages", documents),
            sessions,
            *(self._content(attachment, room) for attachment in shown if _has_content(attachment)),
        ]
        return "\n\n".join(filter(None, blocks)), attachments

    def _recheck(self, attachment: Attachment) -> Attachment:
        """A draft may have waited in a queue while the files changed."""
        if attachment.problem or attachment.kind in ("terminal", "session", "git", "stdin"):
            return attachment
        path = self.workspace.root / attachment.target
        if self.workspace.is_denied(path):
            problem = DENIED
        elif attachment.kind in ("file", "folder") and not path.exists():
            problem = "it no longer exists"
        else:
            return attachment
        self.emit(Notice(f"{attachment.target} is left out: {problem}.", "warning"))
        return replace(attachment, problem=problem)

    def _take_snapshots(
        self, attachments: tuple[Attachment, ...]
    ) -> tuple[tuple[Attachment, ...], str]:
        if not any(attachment.kind == "session" for attachment in attachments):
            return attachments, ""
        with closing(Database.open(self.profile)) as database:
            return attach_sessions(database, attachments, store=self.files is not None)

    def _content(self, attachment: Attachment, room: int) -> str:
        if attachment.digest and attachment.kind in ("git", "terminal"):
            heading = f"### {attachment.kind.title()} {_quoted(attachment.target)}"
            return self._stored_text(heading, attachment.digest, room)
        if attachment.digest and attachment.kind == "editor":
            return self._stored_text(_editor_heading(attachment), attachment.digest, room)
        if attachment.digest:
            return self._stored_text(_HEADINGS[attachment.kind], attachment.digest, room)
        if attachment.start_line and attachment.end_line and attachment.media_type:
            span = range(attachment.start_line, attachment.end_line + 1)
            return self._pages(attachment.target, attachment.media_type, span, room)
        if attachment.start_line and attachment.end_line:
            return self._range(attachment.target, attachment.start_line, attachment.end_line, room)
        if attachment.kind == "folder":
            return self._folder(attachment.target, room)
        return self._terminal(attachment.target, room)

    def _range(self, target: str, first: int, last: int, room: int) -> str:
        heading = f"### {_quoted(target)}, "
        try:
            excerpt = read_range(self.workspace.root / target, target, first, last)
        except (UsageError, OSError) as error:
            self.emit(Notice(f"The lines of {target} are left out: {error}", "warning"))
            return f"{heading}{_span(first, last)}\nThey can no longer be read: {error}"
        width = min(_LINE_CHARACTERS, room // 4)
        cut = (f"{line[:width]} [line cut]" if line[width:] else line for line in excerpt.lines)
        lines = _fitting([numbered(*pair) for pair in enumerate(cut, first)], room)
        block = f"{heading}{_span(first, excerpt.last)}\n{_fenced(lines)}"
        block += f"\n{guess_note(excerpt.guess)}" if excerpt.guess else ""
        if (following := first + len(lines)) <= excerpt.last:
            shown = counted(len(lines), "line")
            block += f"\nOnly the first {shown}; read on from line {following}."
        return block

    def _pages(self, target: str, media_type: str, span: range, room: int) -> str:
        heading = f"### {_quoted(target)}, {_span(span[0], span[-1], 'page')}"
        path = self.workspace.root / target
        try:
            pages = read_document(path, media_type, [span], CancelToken(), room=room).pages
        except DocumentError as error:
            self.emit(Notice(str(error), "warning"))
            return f"{heading}\n{error}"
        whole = "\n".join(
            f"[page {page.number}]\n{page.text or '[No text. read_file shows it as an image.]'}"
            for page in pages
        )
        block = f"{heading}\n{fence(shown := head(whole, room))}"
        if pages and (shown != whole or pages[-1].number < span[-1]):
            block += f"\nCut short; read on from page {pages[-1].number}."
        return block

    def _folder(self, target: str, room: int) -> str:
        folder = self.workspace.root / target
        names = list(islice(nearest_entries(self.workspace, folder), FOLDER_ENTRIES + 1))
        heading = f"### Folder {_quoted(target)}"
        if not names:
            state = "is empty" if os.access(folder, os.R_OK) else "cannot be read"
            return f"{heading}\nIt {state}."
        lines = [printable(name).replace("\n", "\\n") for name in names[:FOLDER_ENTRIES]]
        entries = sorted(_fitting(lines, room))
        block = f"{heading}\n{_fenced(entries)}"
        if len(entries) < len(names):
            shown = counted(len(entries), "entry", "entries")
            block += f"\nOnly the first {shown}, level by level; glob finds the rest."
        return block

    def _terminal(self, name: str, room: int) -> str:
        heading = f"### Terminal {_quoted(name)}"
        output = read_terminal(self.profile, name, TERMINAL_LINES, min(TERMINAL_BYTES, room))
        if output is None:
            self.emit(
                Notice(f"There is no terminal {name!r}. See `kodik terminal list`.", "warning")
            )
            return f"{heading}\nNo terminal of this name was found."
        if not output.text.strip():
            return f"{heading}\nIts buffer is empty."
        block = f"{heading}\n{fence(output.text)}"
        if output.truncated:
            shown = counted(len(output.text.splitlines()), "line")
            block += f"\nOnly the last {shown}; earlier output is left out."
        return block

    def _stored_text(self, heading: str, digest: str, room: int) -> str:
        data = fetch(self.profile, digest)
        if len(data) <= room:
            return f"{heading}\n{fence(data.decode())}"
        start, end = _ends(data, room // 2)
        lines = counted(data.count(b"\n", 0, -1) + 1, "line")
        place = "a file of the session"
        if self.files is not None:
            path = self.files / f"input-{digest[:12]}.txt"
            write_atomically(path, data, mode=0o600)
            place = str(path)
        return (
            f"{heading}\nToo long to show: {lines}, {len(data):,} bytes. The whole is in {place}\n"
            f"Its start:\n{fence(start)}\nIts end:\n{fence(end)}"
        )


def mention_kind(attachment: Attachment) -> str | None:
    """What an attachment is listed as. A picture is a file too, unless it has no path."""
    if attachment.kind == "image":
        return None if attachment.target in (PIPED, PASTED) else "file"
    is_listed = attachment.kind in ("file", "folder", "terminal", "session", "git")
    return attachment.kind if is_listed else None


def _editor_heading(attachment: Attachment) -> str:
    first, last = attachment.start_line, attachment.end_line
    lines = f", {_span(first, last)}" if first and last else ""
    return f"### From the editor, perhaps unsaved: {_quoted(attachment.target)}{lines}"


def _bullets(title: str, items: list[str]) -> str:
    return "\n- ".join([f"### {title}", *dict.fromkeys(items)]) if items else ""


def _has_content(attachment: Attachment) -> bool:
    has_lines = attachment.start_line is not None
    return not attachment.problem and (
        has_lines or attachment.kind in ("folder", "terminal", "git", "editor", *_HEADINGS)
    )


def _quoted(name: str) -> str:
    return json.dumps(valid_unicode(name), ensure_ascii=False)


def _fenced(lines: list[str]) -> str:
    return fence("\n".join(lines))


def _span(first: int, last: int, unit: str = "line") -> str:
    return f"{unit} {first}" if first == last else f"{unit}s {first}-{last}"


def _fitting(lines: list[str], room: int) -> list[str]:
    """The leading lines that fit, and at least one."""
    for count, line in enumerate(lines):
        room -= len(line.encode(errors="replace")) + 1
        if room < 0:
            return lines[: count or 1]
    return lines


def _ends(data: bytes, size: int) -> tuple[str, str]:
    """The first and the last `size` bytes, cut between lines where that loses little."""
    start, end = data[:size], data[-size:]
    if (cut := start.rfind(b"\n")) > size // 2:
        start = start[:cut]
    if 0 <= (cut := end.find(b"\n")) < size // 2:
        end = end[cut + 1 :]
    return start.decode(errors="ignore"), end.decode(errors="ignore")
