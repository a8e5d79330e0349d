"""The Markdown that follows a message: the list of its mentions, and their bounded content."""

import json
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from kodik_cli.atomic import write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.context.excerpts import DENIED, TERMINAL_BYTES, TERMINAL_LINES, fetch, read_range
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
from kodik_cli.workspace.listing import list_folder
from kodik_cli.workspace.root import Workspace

INLINE_BYTES = 64 * 1024
FOLDER_ENTRIES = 200
_LEAST_BYTES = 1024
_LINE_CHARACTERS = 2000
# Of what is kept with the draft.
_HEADINGS = {
    "git": "Git {name}",
    "terminal": "Terminal {name}",
    "editor": "From the editor, perhaps unsaved: {name}{lines}",
    "stdin": "Piped input",
    "browser_log": "Browser context: log",
    "browser_element": (
        "Browser context: element\nThe question most likely concerns the UI or its styles."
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
        attachments, sessions = tuple(map(self._recheck, drafted)), ""
        if any(attachment.kind == "session" for attachment in attachments):
            with closing(Database.open(self.profile)) as database:
                store = self.files is not None
                attachments, sessions = attach_sessions(database, attachments, store=store)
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

    def _content(self, attachment: Attachment, room: int) -> str:
        target, first, last = attachment.target, attachment.start_line, attachment.end_line
        name, unit = _quoted(target), "page" if attachment.media_type else "line"
        span = f", {unit} {first}" if first == last else f", {unit}s {first}-{last}"
        if attachment.digest:
            heading = _HEADINGS[attachment.kind].format(name=name, lines=span if first else "")
            return f"### {heading}\n{self._stored_text(attachment.digest, room)}"
        if first and last and attachment.media_type:
            pages = self._pages(target, attachment.media_type, range(first, last + 1), room)
            return f"### {name}{span}\n{pages}"
        if first and last:
            return f"### {name}{span}\n{self._lines(target, first, last, room)}"
        if attachment.kind == "folder":
            return f"### Folder {name}\n{self._folder(self.workspace.root / target, room)}"
        return f"### Terminal {name}\n{self._terminal(target, room)}"

    def _lines(self, target: str, first: int, last: int, room: int) -> str:
        try:
            excerpt = read_range(self.workspace.root / target, target, first, last)
        except (UsageError, OSError) as error:
            self.emit(Notice(f"The lines of {target} are left out: {error}", "warning"))
            return f"They can no longer be read: {error}"
        width = min(_LINE_CHARACTERS, room // 4)
        cut = (f"{line[:width]} [line cut]" if line[width:] else line for line in excerpt.lines)
        lines = _fitting([numbered(*pair) for pair in enumerate(cut, first)], room)
        block = fence("\n".join(lines))
        block += f"\n{guess_note(excerpt.guess)}" if excerpt.guess else ""
        if (rest := first + len(lines)) <= excerpt.last:
            block += f"\nOnly the first {counted(len(lines), 'line')}; read on from line {rest}."
        return block

    def _pages(self, target: str, media_type: str, span: range, room: int) -> str:
        path = self.workspace.root / target
        try:
            pages = read_document(path, media_type, [span], CancelToken(), room=room).pages
        except DocumentError as error:
            self.emit(Notice(str(error), "warning"))
            return str(error)
        whole = "\n".join(
            f"[page {page.number}]\n{page.text or '[No text. read_file shows it as an image.]'}"
            for page in pages
        )
        block = fence(shown := head(whole, room))
        if pages and (shown != whole or pages[-1].number < span[-1]):
            block += f"\nCut short; read on from page {pages[-1].number}."
        return block

    def _folder(self, folder: Path, room: int) -> str:
        names = list_folder(self.workspace, folder)
        # The list grows as it is gone through, level by level.
        for name in names:
            is_folder = name.endswith("/") and not os.path.islink(folder / name)
            if is_folder and len(names) <= FOLDER_ENTRIES:
                names += (name + inner for inner in list_folder(self.workspace, folder / name))
        if not names:
            return "It is empty." if os.access(folder, os.R_OK) else "It cannot be read."
        lines = [printable(name).replace("\n", "\\n") for name in names[:FOLDER_ENTRIES]]
        entries = sorted(_fitting(lines, room))
        block = fence("\n".join(entries))
        if len(entries) < len(names):
            shown = counted(len(entries), "entry", "entries")
            block += f"\nOnly the first {shown}, level by level; glob finds the rest."
        return block

    def _terminal(self, name: str, room: int) -> str:
        output = read_terminal(self.profile, name, TERMINAL_LINES, min(TERMINAL_BYTES, room))
        if output is None:
            advice = "See `kodik terminal list`."
            self.emit(Notice(f"There is no terminal {name!r}. {advice}", "warning"))
            return "No terminal of this name was found."
        if not output.text.strip():
            return "Its buffer is empty."
        shown = counted(len(output.text.splitlines()), "line")
        note = f"\nOnly the last {shown}; earlier output is left out." if output.truncated else ""
        return fence(output.text) + note

    def _stored_text(self, digest: str, room: int) -> str:
        data = fetch(self.profile, digest)
        if len(data) <= room:
            return fence(data.decode())
        start, end = _ends(data, room // 2)
        lines = counted(data.count(b"\n", 0, -1) + 1, "line")
        if place := self.files and self.files / f"input-{digest[:12]}.txt":
            write_atomically(place, data, mode=0o600)
        return (
            f"Too long to show: {lines}, {len(data):,} bytes. "
            f"The whole is in {place or 'a file of the session'}\n"
            f"Its start:\n{fence(start)}\nIts end:\n{fence(end)}"
        )


def mention_kind(attachment: Attachment) -> str | None:
    """What an attachment is listed as. A picture is a file too, unless it has no path."""
    if attachment.kind == "image":
        return None if attachment.target in (PIPED, PASTED) else "file"
    is_listed = attachment.kind in ("file", "folder", "terminal", "session", "git")
    return attachment.kind if is_listed else None


def _bullets(title: str, items: list[str]) -> str:
    return "\n- ".join([f"### {title}", *dict.fromkeys(items)]) if items else ""


def _has_content(attachment: Attachment) -> bool:
    has_lines = attachment.start_line is not None
    return not attachment.problem and (has_lines or attachment.kind in ("folder", *_HEADINGS))


def _quoted(name: str) -> str:
    return json.dumps(valid_unicode(name), ensure_ascii=False)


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
