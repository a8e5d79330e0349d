"""Turning mentions, attached paths and what an editor sends into checked attachments."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from kodik_cli.cancel import CancelToken
from kodik_cli.context.excerpts import (
    DENIED,
    TERMINAL_BYTES,
    TERMINAL_LINES,
    document_type,
    keep,
    plain_text,
    read_picture,
    read_range,
)
from kodik_cli.context.mention_syntax import LAST, children, fold, locate_given, places, quote
from kodik_cli.context.mentions import GitMention, MentionParser, Miss, PathMention, ShellMention
from kodik_cli.errors import KodikError, NotFoundError, ToolError, UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.media.documents import DocumentError, read_document
from kodik_cli.media.images import as_picture
from kodik_cli.messages import PASTED, Attachment, AttachmentKind
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.snapshots import MAX_SESSIONS
from kodik_cli.terminals.here import LastCommand, own_terminals
from kodik_cli.terminals.store import find_buffer, normal_name, read_terminal, tmux_panes
from kodik_cli.text import counted, one_line, valid_unicode
from kodik_cli.workspace.git.reading import GitOutput, read_git
from kodik_cli.workspace.listing import near_paths
from kodik_cli.workspace.root import Workspace

_SIMILAR = 0.7

_COMMANDS = {"diff": ["diff"], "staged": ["diff --staged"]}
_MAX_BYTES = 20 * 1024 * 1024

_MAX_BROWSER_BYTES = 20 * 1024 * 1024
# A pasted stack trace may hold hundreds of paths from another machine.
_MAX_WARNINGS = 5
# A document counts as a scan if this many of its first pages have no text.
_SAMPLED_PAGES = 5

# Zed writes #L3:7, and others #L3-L7 or #L3-7.
_LINES = re.compile(r"L?([1-9]\d{0,8})(?:[-:]L?([1-9]\d{0,8}))?")


def suggest(name: str, cwd: Path, workspace: Workspace, *, mark: str = "@") -> str:
    """Return a sentence to append to a message, or nothing when no path is near."""
    name = name.replace("\\ ", " ").replace("\\", "/")
    # A mention starts at the root with a slash. An option's path starts at the current directory.
    near = _beside(name, cwd, workspace) or [
        f"/{path}" if mark else os.path.relpath(workspace.root / path, cwd)
        for path in near_paths(workspace, name.strip("/"))
    ]
    return f" Did you mean {' or '.join(mark + quote(path) for path in near)}?" if near else ""


def _beside(name: str, cwd: Path, workspace: Workspace) -> list[str]:
    """Return names that mend a slip in the last part, when the folder before it is right."""
    folder, slash, last = name.rstrip("/").rpartition("/")
    for place in places(folder + slash, cwd, workspace.root):
        if near := _nearest(last, list(children(workspace, place))):
            return [folder + slash + child for child in near]
    return []


def _nearest(wanted: str, names: list[str]) -> list[str]:
    """Return up to three names that tie for nearest."""
    from rapidfuzz import distance, process

    scored = process.extract(
        fold(wanted),
        [fold(name).rstrip("/") for name in names],
        scorer=distance.OSA.normalized_similarity,
        score_cutoff=_SIMILAR,
        limit=3,
    )
    return [names[index] for _, score, index in scored if score == scored[0][1]]


def read_git_mention(workspace: Workspace, names: Sequence[str]) -> tuple[str, GitOutput]:
    """Return the first of the names that git knows, and its text, which ends with the notes.

    The names are one mention with ever less of the punctuation after it.
    """
    reason = ""
    for name in names:
        try:
            return name, _read(workspace, name)
        except ToolError as error:
            reason = str(error)
    raise NotFoundError(reason)


def _read(workspace: Workspace, name: str) -> GitOutput:
    outputs = [read_git(workspace, command, CancelToken()) for command in git_commands(name)]
    notes = list(dict.fromkeys(note for output in outputs for note in output.notes))
    if name == "diff":
        status = read_git(workspace, "status --porcelain", CancelToken()).text
        if re.search(r"(?m)^\?\? ", status):
            notes.append("Untracked files are not in this diff")
    text = "\n\n".join(filter(None, (output.text for output in outputs))) or "No changes."
    if len(text) > _MAX_BYTES:
        raise ToolError(f"It is over {_MAX_BYTES >> 20} MiB.")
    return GitOutput("\n".join([text, *(f"[{note}]" for note in notes)]), notes)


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
                self._add_path(*item)
            elif isinstance(item, GitMention):
                self._add_git(item)
            elif isinstance(item, ShellMention):
                self._add_shell(item)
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
        self._add_path(path, first, last)

    def add_visible(self, given: str | Path) -> None:
        """Name a file that an editor shows. It need not exist, since it may not be saved yet."""
        found = locate_given(str(given), self.cwd, self.workspace.root)
        path = found[0] if found else self.cwd / given
        if self._is_denied("visible", path):
            return
        if not found:
            near = suggest(str(given), self.cwd, self.workspace, mark="")
            self._warn(f"--visible names {given}, which does not exist.{near}")
        self._add(Attachment("visible", self._target(path)))

    def add_browser_file(self, kind: AttachmentKind, given: str | Path) -> None:
        path = self._existing(given).path
        if self._is_denied(kind, path):
            return
        if path.is_dir():
            raise UsageError(f"{given} is a folder. Browser context is a text file.")
        with path.open("rb") as file:
            data = file.read(_MAX_BROWSER_BYTES + 1)
        if len(data) > _MAX_BROWSER_BYTES:
            raise UsageError(f"{given} is over {_MAX_BROWSER_BYTES >> 20} MiB. Attach it with -a.")
        text = plain_text(data)
        if text is None:
            raise UsageError(f"{given} is not text. Attach it with -a.")
        digest = keep(self.profile, text, store=self.store)
        self._add(
            Attachment(kind, self._target(path) if path.is_file() else path.name, digest=digest)
        )

    def _add_path(self, path: Path, first: int | None = None, last: int | None = None) -> None:
        kind: AttachmentKind = "folder" if path.is_dir() else "file"
        if self._is_denied(kind, path):
            return
        attachment = Attachment(kind, self._target(path))
        seems_inside = self.workspace.contains(Path(os.path.normpath(path)))
        if seems_inside and os.path.isabs(attachment.target):
            self._warn(f"{path.name} leads out of the workspace, to {attachment.target}.")
        if kind == "file" and (media_type := document_type(path)):
            attachment = replace(attachment, media_type=media_type, start_line=first, end_line=last)
            attachment = self._check_document(path, attachment, media_type)
        elif first is not None and last is not None:
            excerpt = read_range(path, attachment.target, first, last)
            attachment = replace(attachment, start_line=first, end_line=excerpt.last)
        elif kind == "file" and (picture := read_picture(path)):
            attachment = replace(attachment, kind="image", media_type=picture.media_type)
            if picture.problem:
                attachment = replace(attachment, problem=picture.problem)
                self._skip(attachment.target, picture.problem, "is not sent as an image")
            else:
                digest = keep(self.profile, picture.data, store=self.store)
                attachment = replace(attachment, digest=digest)
                if picture.change:
                    self.emit(Notice(f"{attachment.target} is {picture.change} for the model."))
        self._add(attachment)

    def _check_document(self, path: Path, attachment: Attachment, media_type: str) -> Attachment:
        """Warn now if a document has nothing to read, since the agent opens it by itself."""
        name, first, last = attachment.target, attachment.start_line, attachment.end_line
        sample = [range(1, _SAMPLED_PAGES + 1)]
        try:
            total, pages = read_document(path, media_type, sample, CancelToken(), room=1000)
        except DocumentError as error:
            self._skip(name, error.reason, "cannot be read")
            return replace(attachment, problem=error.reason, start_line=None, end_line=None)
        if not any(page.text for page in pages):
            self._warn(f"{name} starts with no text. Scanned pages need a model that sees images.")
        if first is None or last is None:
            return attachment
        if not 1 <= first <= min(last, total):
            raise UsageError(f"{name} has {counted(total, 'page')}, so {first}-{last} is no range.")
        return replace(attachment, end_line=min(last, total))

    def _add_git(self, mention: GitMention) -> None:
        try:
            name, (text, notes) = read_git_mention(self.workspace, mention.names)
        except NotFoundError as error:
            typed = f"@git:{mention.names[-1]}"
            if mention.alone:
                raise NotFoundError(f"{typed} cannot be read: {error}") from None
            self._skip(typed, str(error).rstrip("."), "stays text")
            return
        for note in notes:
            self._warn(f"@git:{name}: {note}.")
        digest = keep(self.profile, valid_unicode(text).encode(), store=self.store)
        self._add(Attachment("git", name, digest=digest))

    def _add_terminal(self, name: str) -> None:
        pane = None if find_buffer(self.profile, name) else tmux_panes().get(normal_name(name))
        if pane and pane.id not in own_terminals():
            self.emit(Notice(f"@terminal:{name} is tmux's pane {pane.id}, and not this terminal."))
        self._add(Attachment("terminal", name))

    def _add_shell(self, mention: ShellMention) -> None:
        """Keep the text now, since the message may be sent later and by another process."""
        try:
            text = self._last_command() if mention.name == LAST else self._own_terminal()
        except NotFoundError as error:
            if mention.alone:
                raise NotFoundError(f"@{mention.name} names nothing: {error}.") from None
            self._skip(f"@{mention.name}", str(error), "stays text")
            return
        digest = keep(self.profile, valid_unicode(text).encode(), store=self.store)
        self._add(Attachment("terminal", f"@{mention.name}", digest=digest))

    def _last_command(self) -> str:
        last = LastCommand.read()
        output = last.output(self.profile)
        kept = "its output" if output else "no output, which only tmux or a recording keeps"
        self.emit(Notice(f"@last is `{one_line(last.command)}`, exit {last.status}, with {kept}."))
        return last.describe(output and output.last(TERMINAL_LINES, TERMINAL_BYTES))

    def _own_terminal(self) -> str:
        for name in own_terminals():
            if found := read_terminal(self.profile, name, TERMINAL_LINES, TERMINAL_BYTES):
                return "[Earlier output is left out.]\n" * found.truncated + found.text
        raise NotFoundError("this is no tmux pane or recording. Use @last or @terminal:NAME")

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
        near = suggest(miss.name, self.cwd, self.workspace)
        if miss.alone:
            hint = near or " If it is plain text, quote it together with the words around it."
            raise NotFoundError(f"{miss.text} names no file or folder.{hint}")
        self._skip(miss.text, "no such file or folder", "stays text", near)

    def _existing(self, given: str | Path) -> PathMention:
        if found := locate_given(str(given), self.cwd, self.workspace.root):
            return PathMention(*found)
        near = suggest(str(given), self.cwd, self.workspace, mark="") if given else ""
        raise NotFoundError(f"There is no file {str(given)!r} to attach.{near}")

    def _target(self, path: Path) -> str:
        return self.workspace.display(Path(os.path.realpath(path)))

    def _add(self, attachment: Attachment) -> None:
        if attachment not in self.attachments:
            self.attachments.append(attachment)

    def _skip(self, text: str, reason: str, outcome: str, advice: str = "") -> None:
        if Skipped(text, reason) not in self.skipped:
            self.skipped.append(Skipped(text, reason))
            self._warn(f"{text} {outcome}: {reason}.{advice}")

    def _warn(self, text: str) -> None:
        self.emit(Notice(text, "warning"))


class _Place(NamedTuple):
    # None for what is no file on this machine, such as a new buffer or a web page.
    path: Path | None
    first: int | None = None
    last: int | None = None


class EditorCollector(Collector):
    """Gathers what an editor sends. Each method returns the words that stand for the item."""

    def add_link(self, uri: str) -> str:
        path, first, last = place = _locate(uri)
        if path is None:
            return uri
        if can_attach(path):
            try:
                self._add_path(path, first, last)
            except UsageError as error:
                self._warn(f"{error} The file is mentioned without the range.")
                self._add_path(path)
        elif not self._is_denied("visible", path):
            self._warn(f"{self._target(path)} is not saved, so the model gets only its name.")
            self._add(Attachment("visible", self._target(path)))
        return self._words(uri, place)

    def add_text(self, uri: str, text: str) -> str:
        """Attach a selection or a buffer as the editor has it, whatever the disk holds."""
        path, first, last = place = _locate(uri)
        if not (path and self._is_denied("file", path)):
            if path and can_attach(path):
                self._add_path(path)
            target = self._target(path) if path else _name(uri)
            digest = keep(self.profile, valid_unicode(text).encode(), store=self.store)
            self._add(Attachment("editor", target, first, last, digest))
        return self._words(uri, place)

    def add_bytes(self, uri: str, data: bytes) -> str:
        path = (place := _locate(uri)).path
        if path and self._is_denied("file", path):
            return self._words(uri, place)
        if picture := as_picture(data):
            if picture.problem:
                raise UsageError(f"The image cannot be sent: {picture.problem}.")
            digest = keep(self.profile, picture.data, store=self.store)
            self._add(Attachment("image", PASTED, digest=digest, media_type=picture.media_type))
            return self._words(uri, place) if path else ""
        if path and can_attach(path):
            return self.add_link(uri)
        if (text := plain_text(data)) is None:
            raise UsageError("An attachment is neither text nor an image. Save it and mention it.")
        return self.add_text(uri, text.decode())

    def _words(self, uri: str, place: _Place) -> str:
        if place.path is None:
            return f"[{_name(uri)}]"
        lines = f"#L{place.first}-L{place.last}" if place.first else ""
        return f"@{quote(self.workspace.display(place.path))}{lines}"


def _locate(uri: str) -> _Place:
    try:
        parts = urlsplit(uri)
    except ValueError:
        return _Place(None)
    name = unquote(parts.path, errors="surrogateescape")
    is_local = parts.scheme in ("file", "") and parts.netloc in ("", "localhost")
    path = Path(name) if is_local and name.startswith("/") and "\0" not in name else None
    if lines := _LINES.fullmatch(parts.fragment):
        return _Place(path, int(lines[1]), int(lines[2] or lines[1]))
    return _Place(path)


def can_attach(path: Path) -> bool:
    return os.path.isfile(path) or os.path.isdir(path)


def _name(uri: str) -> str:
    return one_line(valid_unicode(uri.partition("#")[0]).replace("\0", ""), 120) or PASTED
