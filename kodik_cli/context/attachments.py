"""Turning mentions, attached paths and what an editor sends into checked attachments."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from kodik_cli.cancel import CancelToken
from kodik_cli.context.excerpts import (
    DENIED,
    TERMINAL_BYTES,
    TERMINAL_LINES,
    keep,
    plain_text,
    read_range,
)
from kodik_cli.context.mention_syntax import GIT, LAST, children, fold, locate_given, places, quote
from kodik_cli.context.mentions import MentionParser, Miss, OutputMention, PathMention
from kodik_cli.errors import KodikError, NotFoundError, ToolError, UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.media.documents import DocumentError, read_document, sniff_document
from kodik_cli.media.images import IMAGE_BYTES, Picture, as_picture, sniff_image
from kodik_cli.messages import PASTED, Attachment, AttachmentKind
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.snapshots import MAX_SESSIONS
from kodik_cli.terminals.here import LastCommand, own_terminals
from kodik_cli.terminals.store import find_buffer, normal_name, read_terminal, tmux_panes
from kodik_cli.text import counted, one_line, valid_unicode
from kodik_cli.workspace.git.reading import read_git
from kodik_cli.workspace.listing import near_paths
from kodik_cli.workspace.root import Workspace

_COMMANDS = {"diff": ["diff"], "staged": ["diff --staged"]}
# Of git's output, and of a browser's file.
_MAX_BYTES = 20 * 1024 * 1024
_SNIFFED_BYTES = 4096
_SVG = rb"(?:\xef\xbb\xbf)?\s*(?:<[?!][^>]*>\s*)*<svg[\s>]"
# A pasted stack trace may hold hundreds of paths from another machine.
_MAX_WARNINGS = 5
# A document counts as a scan if this many of its first pages have no text.
_SAMPLED_PAGES = 5

# Zed writes #L3:7, and others #L3-L7 or #L3-7.
_LINES = re.compile(r"L?([1-9]\d{0,8})(?:[-:]L?([1-9]\d{0,8}))?")


def git_commands(name: str) -> list[str]:
    if name in _COMMANDS:
        return _COMMANDS[name]
    if name.startswith("-"):
        raise ToolError(f"{name} is no revision.")
    if ".." not in name or ":" in name:
        # Without this, a merge or a stash would show next to nothing.
        return [f"show -m --first-parent {shlex.quote(name)} --"]
    commits = shlex.quote(name.replace("...", ".."))
    return [f"log --oneline {commits} --", f"diff {shlex.quote(name)} --"]


class Skipped(NamedTuple):
    text: str
    reason: str


@dataclass
class Collector:
    """Gathers one message's attachments, in order and each once."""

    cwd: Path
    workspace: Workspace
    profile: Profile
    emit: Emit
    store: bool
    attachments: list[Attachment] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    _misses: int = 0

    def add_mentions(self, words: Sequence[str], prose: str = "", session_id: str = "") -> str:
        """Attach what the message mentions, and return its text."""
        scratch = self.profile.scratch(session_id) if session_id else None
        parser = MentionParser(self.cwd, self.workspace, self.profile, scratch)
        text, found = parser.parse(words, prose)
        for item in dict.fromkeys(found):
            if isinstance(item, KodikError):
                raise item
            if isinstance(item, Miss):
                self._report_miss(item)
            elif isinstance(item, PathMention):
                self.add_path(*item)
            elif isinstance(item, OutputMention):
                self._add_output(item)
            elif item.kind == "terminal":
                self._add_terminal(item.target)
            else:
                if item not in self.attachments:
                    self.emit(Notice(f'Attached the session "{item.title}" ({item.target}).'))
                self._add(item)
        if sum(attachment.kind == "session" for attachment in self.attachments) > MAX_SESSIONS:
            raise UsageError(f"A message takes {MAX_SESSIONS} sessions at most. Remove some.")
        return text

    def add_file(self, given: str | Path) -> None:
        path, first, last = self._existing(given)
        if not (path.is_file() or path.is_dir()):
            raise UsageError(f"{given} is no regular file. Pipe its text to kodik instead.")
        self.add_path(path, first, last)

    def add_visible(self, given: str | Path) -> None:
        """Name a file that an editor shows. It need not exist, since it may not be saved yet."""
        found = locate_given(str(given), self.cwd, self.workspace.root)
        path = found[0] if found else self.cwd / given
        if self._is_denied("visible", path):
            return
        if not found:
            near = self._suggest(str(given))
            self._warn(f"--visible names {given}, which does not exist.{near}")
        self._add(Attachment("visible", self._target(path)))

    def add_browser_file(self, kind: AttachmentKind, given: str | Path) -> None:
        path = self._existing(given).path
        if self._is_denied(kind, path):
            return
        if path.is_dir():
            raise UsageError(f"{given} is a folder. Browser context is a text file.")
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise UsageError(f"{given} is over {_MAX_BYTES >> 20} MiB. Attach it with -a.")
        if (text := plain_text(data)) is None:
            raise UsageError(f"{given} is not text. Attach it with -a.")
        self._add(Attachment(kind, self._target(path) if path.is_file() else path.name), text)

    def add_path(self, path: Path, first: int | None = None, last: int | None = None) -> None:
        kind: AttachmentKind = "folder" if path.is_dir() else "file"
        if self._is_denied(kind, path):
            return
        target, start = self._target(path), _start_of(path, _SNIFFED_BYTES)
        if self.workspace.contains(Path(os.path.normpath(path))) and os.path.isabs(target):
            self._warn(f"{path.name} leads out of the workspace, to {target}.")
        if start and (media_type := sniff_document(path, start)):
            self._add_document(path, media_type, first, last)
        elif first is not None and last is not None:
            self._add(Attachment(kind, target, first, read_range(path, target, first, last).last))
        elif re.match(_SVG, start):
            problem = "it is SVG, which models take only as text"
            self._add_picture(target, Picture(start, "image/svg+xml", problem))
        elif sniff_image(start) and (picture := as_picture(_start_of(path, IMAGE_BYTES + 1))):
            self._add_picture(target, picture)
        else:
            self._add(Attachment(kind, target))

    def _add_picture(self, target: str, picture: Picture) -> None:
        data, media_type, problem, change = picture
        image = Attachment("image", target, media_type=media_type, problem=problem)
        self._add(image, None if problem else data)
        if problem:
            self._skip(target, problem, "is not sent as an image")
        elif change and target != PASTED:
            self.emit(Notice(f"{target} is {change} for the model."))

    def _add_document(self, path: Path, kind: str, first: int | None, last: int | None) -> None:
        """Warn now if a document has nothing to read, since the agent opens it by itself."""
        name, sample = self._target(path), [range(1, _SAMPLED_PAGES + 1)]
        try:
            total, pages = read_document(path, kind, sample, CancelToken(), room=1000)
        except DocumentError as error:
            self._skip(name, error.reason, "cannot be read")
            self._add(Attachment("file", name, media_type=kind, problem=error.reason))
            return
        if not any(page.text for page in pages):
            self._warn(f"{name} starts with no text. Scanned pages need a model that sees images.")
        if first is not None and not 1 <= first <= min(last or 0, total):
            raise UsageError(f"{name} has {counted(total, 'page')}, so {first}-{last} is no range.")
        self._add(Attachment("file", name, first, last and min(last, total), media_type=kind))

    def _add_output(self, mention: OutputMention) -> None:
        """Keep the text now, since the message may be sent later and by another process."""
        for name in mention.names:
            try:
                if name.startswith(GIT):
                    return self._add_git(name.removeprefix(GIT))
                return self._add(Attachment("terminal", f"@{name}"), self._shell_text(name))
            except (NotFoundError, ToolError) as error:
                reason = str(error).rstrip(".")
        if mention.alone:
            raise NotFoundError(f"@{name} cannot be read: {reason}.")
        return self._skip(f"@{name}", reason, "stays text")

    def _add_git(self, name: str) -> None:
        outputs = [read_git(self.workspace, each, CancelToken()) for each in git_commands(name)]
        notes = list(dict.fromkeys(note for output in outputs for note in output.notes))
        if name == "diff":
            status = read_git(self.workspace, "status --porcelain", CancelToken()).text
            if re.search(r"(?m)^\?\? ", status):
                notes.append("Untracked files are not in this diff")
        text = "\n\n".join(filter(None, (output.text for output in outputs))) or "No changes."
        if len(text) > _MAX_BYTES:
            raise ToolError(f"It is over {_MAX_BYTES >> 20} MiB.")
        for note in notes:
            self._warn(f"@git:{name}: {note}.")
        self._add(Attachment("git", name), text + "".join(f"\n[{note}]" for note in notes))

    def _add_terminal(self, name: str) -> None:
        pane = None if find_buffer(self.profile, name) else tmux_panes().get(normal_name(name))
        if pane and pane.id not in own_terminals():
            self.emit(Notice(f"@terminal:{name} is tmux's pane {pane.id}, and not this terminal."))
        self._add(Attachment("terminal", name))

    def _shell_text(self, name: str) -> str:
        if name != LAST:
            for terminal in own_terminals():
                if found := read_terminal(self.profile, terminal, TERMINAL_LINES, TERMINAL_BYTES):
                    return "[Earlier output is left out.]\n" * found.truncated + found.text
            raise NotFoundError("this is no tmux pane or recording. Use @last or @terminal:NAME")
        last = LastCommand.read()
        output = last.output(self.profile)
        kept = "its output" if output else "no output, which only tmux or a recording keeps"
        self.emit(Notice(f"@last is `{one_line(last.command)}`, exit {last.status}, with {kept}."))
        return last.describe(output and output.last(TERMINAL_LINES, TERMINAL_BYTES))

    def _is_denied(self, kind: AttachmentKind, path: Path) -> bool:
        if not self.workspace.is_denied(path):
            return False
        target = self.workspace.display(Path(os.path.normpath(path)))
        self._add(Attachment(kind, target, problem=DENIED))
        self._skip(target, f"{self.workspace.denier(path)} denies it", "is left out")
        return True

    def _report_miss(self, miss: Miss) -> None:
        self._misses += 1
        if not miss.alone and self._misses > _MAX_WARNINGS:
            self.skipped.append(Skipped(miss.text, "no such file or folder"))
            return
        near = self._suggest(miss.name, "@")
        if miss.alone:
            hint = near or " If it is plain text, quote it together with the words around it."
            raise NotFoundError(f"{miss.text} names no file or folder.{hint}")
        self._skip(miss.text, "no such file or folder", "stays text", near)

    def _existing(self, given: str | Path) -> PathMention:
        if found := locate_given(str(given), self.cwd, self.workspace.root):
            return PathMention(*found)
        near = self._suggest(str(given)) if given else ""
        raise NotFoundError(f"There is no file {str(given)!r} to attach.{near}")

    def _suggest(self, name: str, mark: str = "") -> str:
        """Return a sentence to append to a message, or nothing when no path is near."""
        name, root = name.replace("\\ ", " ").replace("\\", "/"), self.workspace.root
        # A mention starts at the root with a slash, and an option's path at the current directory.
        near = self._beside(name) or [
            f"/{path}" if mark else os.path.relpath(root / path, self.cwd)
            for path in near_paths(self.workspace, name.strip("/"))
        ]
        return f" Did you mean {' or '.join(mark + quote(path) for path in near)}?" if near else ""

    def _beside(self, name: str) -> list[str]:
        """Return up to three names that tie in mending a slip in the last part of a path."""
        from rapidfuzz import distance, process

        folder, slash, last = name.rstrip("/").rpartition("/")
        scorer = distance.OSA.normalized_similarity
        for place in places(folder + slash, self.cwd, self.workspace.root):
            names = {child: fold(child).rstrip("/") for child in children(self.workspace, place)}
            if near := process.extract(fold(last), names, scorer=scorer, score_cutoff=0.7, limit=3):
                return [folder + slash + child for _, score, child in near if score == near[0][1]]
        return []

    def _target(self, path: Path) -> str:
        return self.workspace.display(Path(os.path.realpath(path)))

    def _add(self, attachment: Attachment, content: str | bytes | None = None) -> None:
        if content is not None:
            attachment = replace(attachment, digest=keep(self.profile, content, store=self.store))
        if attachment not in self.attachments:
            self.attachments.append(attachment)

    def _skip(self, text: str, reason: str, outcome: str, advice: str = "") -> None:
        if Skipped(text, reason) not in self.skipped:
            self.skipped.append(Skipped(text, reason))
            self._warn(f"{text} {outcome}: {reason}.{advice}")

    def _warn(self, text: str) -> None:
        self.emit(Notice(text, "warning"))


class EditorCollector(Collector):
    """Gathers what an editor sends. Each method returns the words that stand for the item."""

    def add_link(self, uri: str) -> str:
        path, first, last = _locate(uri)
        if path is None:
            return uri
        if can_attach(path):
            try:
                self.add_path(path, first, last)
            except UsageError as error:
                self._warn(f"{error} The file is mentioned without the range.")
                self.add_path(path)
        elif not self._is_denied("visible", path):
            self._warn(f"{self._target(path)} is not saved, so the model gets only its name.")
            self._add(Attachment("visible", self._target(path)))
        return self._words(uri)

    def add_text(self, uri: str, text: str) -> str:
        """Attach a selection or a buffer as the editor has it, whatever the disk holds."""
        path, first, last = _locate(uri)
        if not (path and self._is_denied("file", path)):
            if path and can_attach(path):
                self.add_path(path)
            target = self._target(path) if path else _name(uri)
            self._add(Attachment("editor", target, first, last), text)
        return self._words(uri)

    def add_bytes(self, uri: str, data: bytes) -> str:
        path = _locate(uri)[0]
        if path and self._is_denied("file", path):
            return self._words(uri)
        if picture := as_picture(data):
            if picture.problem:
                raise UsageError(f"The image cannot be sent: {picture.problem}.")
            self._add_picture(PASTED, picture)
            return self._words(uri) if path else ""
        if path and can_attach(path):
            return self.add_link(uri)
        if (text := plain_text(data)) is None:
            raise UsageError("An attachment is neither text nor an image. Save it and mention it.")
        return self.add_text(uri, text)

    def _words(self, uri: str) -> str:
        path, first, last = _locate(uri)
        lines = f"#L{first}-L{last}" if first else ""
        return f"@{quote(self.workspace.display(path))}{lines}" if path else f"[{_name(uri)}]"


def _locate(uri: str) -> tuple[Path | None, int | None, int | None]:
    """Return the path and lines. A new buffer or a web page is no file here, and has no path."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        return None, None, None
    name = unquote(parts.path, errors="surrogateescape")
    is_local = parts.scheme in ("file", "") and parts.netloc in ("", "localhost")
    path = Path(name) if is_local and name.startswith("/") and "\0" not in name else None
    lines = _LINES.fullmatch(parts.fragment)
    return (path, int(lines[1]), int(lines[2] or lines[1])) if lines else (path, None, None)


def _start_of(path: Path, size: int) -> bytes:
    # A file that cannot be read is still mentioned: the agent learns why when it tries.
    with suppress(OSError), path.open("rb") as file:
        return file.read(size)
    return b""


def can_attach(path: Path) -> bool:
    return os.path.isfile(path) or os.path.isdir(path)


def _name(uri: str) -> str:
    return one_line(valid_unicode(uri.partition("#")[0]).replace("\0", ""), 120) or PASTED
