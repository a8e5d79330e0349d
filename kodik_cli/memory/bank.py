"""Changing the memory of one scope: a file an entry, an index, and the earlier versions.

An earlier version is in the profile, where no commit and no request takes it. It is the entry's
file as it was, in a folder that is named for the time at which it was replaced.
"""

import errno
import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import remove_tree, replace_file, write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import UsageError
from kodik_cli.events import Notice
from kodik_cli.memory.entries import (
    INDEX_FILE,
    INDEX_LINES,
    MemoryEntry,
    dismissal_file,
    first_line,
    foreign_entries,
    load_entries,
    make_entry,
    named,
    own_entries,
)
from kodik_cli.memory.facts import Fact, Redactor, checked
from kodik_cli.memory.sources import Scope, Sources, parse, render
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.locks import take_lock
from kodik_cli.profile.memory_log import log_memory_write
from kodik_cli.text import fold_text, head

# Consolidation is suggested each time a bank grows by this many entries.
_GROWTH = 25

_SAFE_IN_NAMES = str.maketrans("/\\[]", "--()")


class EntryVersion(NamedTuple):
    # Its path is that of the copy.
    entry: MemoryEntry
    # Among the versions of its name, 1 is the newest.
    number: int
    replaced_at: float

    def erase(self) -> None:
        remove_tree(self.entry.path.parent)


def load_versions(sources: Sources, scope: Scope, name: str | None = None) -> list[EntryVersion]:
    """Return the earlier versions of one entry, or of all, the newest first."""
    versions: list[EntryVersion] = []
    counts: Counter[str] = Counter()
    for folder in reversed(sources.children(_history(sources, scope), "global")):
        for entry in own_entries(sources, "global", folder) if folder.name.isdecimal() else ():
            if name is None or named([entry], name):
                key = (name or entry.name).casefold()
                counts[key] += 1
                at = int(folder.name) / 1e9
                versions.append(EntryVersion(replace(entry, scope=scope), counts[key], at))
    return versions


def _history(sources: Sources, scope: Scope) -> Path:
    key = digest_of(os.fsencode(sources.project)) if scope == "project" else scope
    return sources.profile.root / "memory-history" / key


def _lock(sources: Sources, scope: Scope, place: Path, held: ExitStack, cancel: CancelToken) -> int:
    """Create and lock a memory folder, following no link on the way, and return its descriptor.

    The lock is on the folder itself, so it holds across profiles and leaves no file behind.
    """
    _require_allowed(sources, place / INDEX_FILE)
    if scope == "project":
        base, names = sources.reach(place).parents[1], place.parts[-2:]
    else:
        # A link in the profile is the user's own, perhaps into their dotfiles.
        sources.profile.create()
        place = Path(os.path.realpath(place))
        base, names = place.parent, place.parts[-1:]
    flags = os.O_RDONLY | os.O_DIRECTORY
    held.callback(os.close, folder := os.open(base, flags))
    for name in names:
        try:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            held.callback(os.close, folder := os.open(name, flags | os.O_NOFOLLOW, dir_fd=folder))
        except OSError as error:
            if error.errno not in (errno.ELOOP, errno.ENOTDIR):
                raise OSError(error.errno, error.strerror, str(place)) from None
            raise UsageError(
                f"Memory is not written to {place}, since {name} is a link or a file. "
                "Make it a plain folder."
            ) from None
    while not take_lock(folder):
        cancel.sleep(0.01)
    return folder


class Bank:
    """Changes entries inside `open_bank`, which keeps other writers out."""

    def __init__(self, sources: Sources, scope: Scope, folders: dict[Path, int]) -> None:
        self.entries = load_entries(sources, scope)
        self._sources = sources
        self._scope = scope
        # By descriptor, so that no link can lead a write anywhere else.
        self._folders = folders
        self._changed: set[Path] = set()

    def find(self, name: str) -> MemoryEntry | None:
        return named(self.entries, name)

    def repeat_of(self, fact: Fact) -> MemoryEntry | None:
        """Return the entry that already says this, give or take case, spacing and a full stop."""
        said = fold_text(fact.text).rstrip(".")
        return next((one for one in self.entries if fold_text(one.text).rstrip(".") == said), None)

    def put(self, fact: Fact, old: MemoryEntry | None = None) -> MemoryEntry:
        """Save a fact that has been `checked`, in place of `old` or as a new entry."""
        text, old = entry_text(fact, old, self._scope), self._own_for(old)
        path = old.path if old else self._free_path(fact.name)
        return self._store(make_entry(path, self._scope, parse(text)), text.encode(), old)

    def restore(self, version: EntryVersion) -> MemoryEntry:
        """Bring an earlier version back. What it replaces goes to the history in its turn."""
        copy = version.entry
        old = self._own_for(self.find(copy.name))
        path = old.path if old else self._free_path(copy.name, preferred=copy.path.name)
        entry = make_entry(path, self._scope, copy.document)
        self._store(entry, copy.path.read_bytes(), old)
        version.erase()
        return entry

    def remove(self, entry: MemoryEntry) -> None:
        own = self._own_for(entry)
        # From both of a worktree's folders, or the main one's copy would show through. That copy
        # goes first, so that the newest version in the history is the one that counted.
        for place in reversed(self._folders):
            if own and ((path := place / own.path.name) == own.path or self._is_readable(path)):
                self._keep_version(path)
                self._write(path, None)
        if own != entry:
            self._keep_version(entry.path)
        self.entries = [other for other in self.entries if other != entry]

    def write_indexes(self) -> None:
        for place in list(self._changed):
            entries = own_entries(self._sources, self._scope, place)
            lines = sorted(entry.index_line + "\n" for entry in entries)
            self._write(place / INDEX_FILE, "".join(lines).encode())

    def _own_for(self, entry: MemoryEntry | None) -> MemoryEntry | None:
        """Dismiss other agents' versions of an entry that is to go, and return kodik's own."""
        if entry is None:
            return None
        for other in foreign_entries(self._sources) if self._scope == "project" else ():
            if named([other], entry.name) or fold_text(other.text) == fold_text(entry.text):
                self._sources.profile.create()
                write_atomically(dismissal_file(self._sources, other), b"")
        if entry.path.parent in self._folders:
            return entry
        self.entries.remove(entry)
        return named(own_entries(self._sources, self._scope), entry.name)

    def _store(self, entry: MemoryEntry, data: bytes, old: MemoryEntry | None) -> MemoryEntry:
        _require_allowed(self._sources, entry.path)
        if old:
            self._keep_version(old.path)
        self._write(entry.path, data)
        self.entries = [*(other for other in self.entries if other.path != entry.path), entry]
        return entry

    def _keep_version(self, path: Path) -> None:
        self._sources.profile.create()
        copy = _history(self._sources, self._scope) / str(time.time_ns()) / path.name
        write_atomically(copy, self._sources.reach(path).read_bytes(), mode=0o600)

    def _write(self, path: Path, data: bytes | None) -> None:
        """Replace the file, or a link of that name, atomically and durably. None removes it."""
        log_memory_write(self._sources.profile, path, data)
        self._changed.add(path.parent)
        folder = self._folders[path.parent]
        if data is None:
            with suppress(FileNotFoundError):
                os.unlink(path.name, dir_fd=folder)
        else:
            replace_file(Path(path.name), data, folder=folder)
            os.fsync(folder)

    def _is_readable(self, path: Path) -> bool:
        with suppress(UsageError, OSError):
            return bool(self._sources.read(path, self._scope))
        return False

    def _free_path(self, name: str, preferred: str = "") -> Path:
        stem = head(re.sub(r"\W+", "-", name.lower()).strip("-"), 200)
        names = (name for folder in self._folders.values() for name in os.listdir(folder))
        taken = {fold_text(file) for file in (*names, INDEX_FILE)}
        files = (f"{stem}-{number}.md" if number > 1 else f"{stem}.md" for number in count(1))
        file = next(f for f in chain([preferred], files) if f and fold_text(f) not in taken)
        return [*self._folders][-1] / file


@contextmanager
def open_bank(sources: Sources, scope: Scope, cancel: CancelToken) -> Iterator[Bank]:
    with ExitStack() as held:
        places = sources.memory_folders(scope)
        bank = Bank(sources, scope, {at: _lock(sources, scope, at, held, cancel) for at in places})
        before = len(bank.entries)
        held.callback(bank.write_indexes)
        yield bank
    now = len(bank.entries)
    size = f"The {scope} memory has {now} entries"
    command = f"`kodik memory consolidate{_flag(scope)}`"
    if now > INDEX_LINES:
        sources.warn(
            f"{size}, and the model sees the newest {INDEX_LINES}. Forget some, or run {command}."
        )
    elif now // _GROWTH > before // _GROWTH:
        sources.emit(Notice(f"{size}. {command} merges repeats and contradictions."))


def way_back(entry: MemoryEntry) -> str:
    """Return a sentence that says how to undo the entry's last change."""
    command = f"kodik memory restore{_flag(entry.scope)} {shlex.quote(entry.name)}"
    return f"`{command}` takes that back."


def _flag(scope: Scope) -> str:
    return " --global" if scope == "global" else ""


def entry_text(fact: Fact, old: MemoryEntry | None, scope: Scope) -> str:
    """Return the entry's file. Fields that somebody else added to `old` are kept."""
    before = old.document if old else parse("")
    # A description that was only the first line follows the text.
    chosen = old.description if old and old.description != first_line(old.text) else ""
    fields = {
        "name": old.name if old else fact.name,
        "description": fact.description or chosen or first_line(fact.text),
        "type": fact.type or before.text("type") or ("user" if scope == "global" else "project"),
        "updated": fact.updated or time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    kept = {name: lines for name, lines in before.written.items() if name != "lastupdated"}
    return render(fields, fact.text, kept)


def _require_allowed(sources: Sources, path: Path) -> None:
    if source := sources.workspace.denier(path):
        raise UsageError(f"Memory is not written to {sources.show(path)}: {source} denies it.")


class Imported(NamedTuple):
    saved: list[MemoryEntry]
    repeats: list[MemoryEntry]
    skipped: list[tuple[MemoryEntry, str]]


def import_memories(
    sources: Sources, scope: Scope, redact: Redactor, cancel: CancelToken
) -> Imported:
    """Copy other agents' entries in. The originals stay, and so does every entry that is here."""
    foreign = foreign_entries(sources)
    outcome = Imported([], [], [])
    if not foreign:
        return outcome
    with open_bank(sources, scope, cancel) as bank:
        bank.entries = own_entries(sources, scope)
        for entry in foreign:
            name, kind = entry.name.translate(_SAFE_IN_NAMES), entry.document.text("type")
            about = entry.description
            fact = Fact(name, entry.text or about, about, kind, entry.updated)
            try:
                if bank.repeat_of(fact := checked(fact, redact)):
                    outcome.repeats.append(entry)
                elif bank.find(fact.name):
                    why = f"A different memory is already named {fact.name}. Rename one of them."
                    outcome.skipped.append((entry, why))
                else:
                    outcome.saved.append(bank.put(fact))
            except UsageError as error:
                outcome.skipped.append((entry, str(error)))
    return outcome
