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
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import remove_tree, write_atomically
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


def keep_version(sources: Sources, scope: Scope, path: Path) -> None:
    """Copy an entry's file into the history. Call it before the file is replaced or removed."""
    sources.profile.create()
    copy = _folder(sources, scope) / str(time.time_ns()) / path.name
    write_atomically(copy, sources.reach(path).read_bytes(), mode=0o600)


def load_versions(sources: Sources, scope: Scope, name: str | None = None) -> list[EntryVersion]:
    """Return the earlier versions of one entry, or of all, the newest first."""
    versions: list[EntryVersion] = []
    counts: Counter[str] = Counter()
    for folder in reversed(sources.children(_folder(sources, scope), "global")):
        for entry in own_entries(sources, "global", folder) if folder.name.isdecimal() else ():
            if name is None or named([entry], name):
                key = (name or entry.name).casefold()
                counts[key] += 1
                at = int(folder.name) / 1e9
                versions.append(EntryVersion(replace(entry, scope=scope), counts[key], at))
    return versions


def _folder(sources: Sources, scope: Scope) -> Path:
    key = digest_of(os.fsencode(sources.project)) if scope == "project" else scope
    return sources.profile.root / "memory-history" / key


class LockedFolder:
    """Writes through a folder's descriptor, so that no link can lead a write anywhere else."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def names(self) -> list[str]:
        return os.listdir(self._descriptor)

    def write(self, name: str, data: bytes) -> None:
        """Write atomically and durably. A link of that name is replaced, not followed."""
        here, scratch = self._descriptor, f".kodik-{os.urandom(6).hex()}.tmp"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            with open(os.open(scratch, flags, 0o666, dir_fd=here), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(scratch, name, src_dir_fd=here, dst_dir_fd=here)
        finally:
            self.remove(scratch)
        os.fsync(here)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._descriptor)


@contextmanager
def _locked_folder(
    base: Path, names: Sequence[str], goal: Path, cancel: CancelToken
) -> Iterator[LockedFolder]:
    """Create and lock the folder that `names` lead to from `base`, following no link on the way.

    The lock is on the folder itself, so it holds across profiles and leaves no file behind.
    """
    with ExitStack() as stack:
        descriptor = os.open(base, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        for name in names:
            descriptor = _enter(descriptor, name, goal)
            stack.callback(os.close, descriptor)
        while not take_lock(descriptor):
            cancel.sleep(0.01)
        yield LockedFolder(descriptor)


def _enter(parent: int, name: str, goal: Path) -> int:
    try:
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=parent)
        return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            raise UsageError(
                f"Memory is not written to {goal}, since {name} is a link or a file. "
                "Make it a plain folder."
            ) from None
        raise OSError(error.errno, error.strerror, str(goal)) from None


class Bank:
    """Changes entries inside `open_bank`, which keeps other writers out."""

    def __init__(self, sources: Sources, scope: Scope, folders: dict[Path, LockedFolder]) -> None:
        self.entries = load_entries(sources, scope)
        self._sources = sources
        self._scope = scope
        self._folders = folders
        self.changed: set[Path] = set()

    def own(self) -> list[MemoryEntry]:
        """Return kodik's own entries, with any that another agent's newer one stands in for."""
        return own_entries(self._sources, self._scope)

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
        if own := self._own_for(entry):
            self._remove(own)
        if own != entry:
            keep_version(self._sources, self._scope, entry.path)
        self.entries = [other for other in self.entries if other != entry]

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
        return named(self.own(), entry.name)

    def _remove(self, entry: MemoryEntry) -> None:
        # From both of a worktree's folders, or the main one's copy would show through. That copy
        # goes first, so that the newest version in the history is the one that counted.
        for place, folder in reversed(self._folders.items()):
            path = place / entry.path.name
            if path == entry.path or self._is_readable(path):
                keep_version(self._sources, self._scope, path)
                log_memory_write(self._sources.profile, path, None)
                folder.remove(path.name)
                self.changed.add(place)

    def write(self, path: Path, data: bytes) -> None:
        log_memory_write(self._sources.profile, path, data)
        self._folders[path.parent].write(path.name, data)

    def _store(self, entry: MemoryEntry, data: bytes, old: MemoryEntry | None) -> MemoryEntry:
        _require_allowed(self._sources, entry.path)
        if old:
            keep_version(self._sources, self._scope, old.path)
        self.write(entry.path, data)
        self.changed.add(entry.path.parent)
        self.entries = [*(other for other in self.entries if other.path != entry.path), entry]
        return entry

    def _is_readable(self, path: Path) -> bool:
        with suppress(UsageError, OSError):
            return bool(self._sources.read(path, self._scope))
        return False

    def _free_path(self, name: str, preferred: str = "") -> Path:
        stem = head(re.sub(r"\W+", "-", name.lower()).strip("-"), 200)
        names = (name for folder in self._folders.values() for name in folder.names())
        taken = {fold_text(file) for file in (*names, INDEX_FILE)}
        files = (f"{stem}-{number}.md" if number > 1 else f"{stem}.md" for number in count(1))
        file = next(f for f in chain([preferred], files) if f and fold_text(f) not in taken)
        return [*self._folders][-1] / file


@contextmanager
def open_bank(sources: Sources, scope: Scope, cancel: CancelToken) -> Iterator[Bank]:
    with ExitStack() as stack:
        folders = {
            place: stack.enter_context(_locked(sources, scope, place, cancel))
            for place in sources.memory_folders(scope)
        }
        bank = Bank(sources, scope, folders)
        before = len(bank.entries)
        try:
            yield bank
        finally:
            for place in bank.changed:
                entries = own_entries(sources, scope, place)
                lines = sorted(entry.index_line + "\n" for entry in entries)
                bank.write(place / INDEX_FILE, "".join(lines).encode())
    _suggest_consolidation(sources, scope, before, len(bank.entries))


def _suggest_consolidation(sources: Sources, scope: Scope, before: int, now: int) -> None:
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


def _locked(
    sources: Sources, scope: Scope, place: Path, cancel: CancelToken
) -> AbstractContextManager[LockedFolder]:
    _require_allowed(sources, place / INDEX_FILE)
    if scope == "project":
        return _locked_folder(sources.reach(place).parents[1], place.parts[-2:], place, cancel)
    # A link in the profile is the user's own, perhaps into their dotfiles.
    sources.profile.create()
    real = Path(os.path.realpath(place))
    return _locked_folder(real.parent, [real.name], real, cancel)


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
        bank.entries = bank.own()
        for entry in foreign:
            try:
                _take_in(bank, entry, redact, outcome)
            except UsageError as error:
                outcome.skipped.append((entry, str(error)))
    return outcome


def _take_in(bank: Bank, entry: MemoryEntry, redact: Redactor, outcome: Imported) -> None:
    name, kind = entry.name.translate(_SAFE_IN_NAMES), entry.document.text("type")
    text = entry.text or entry.description
    fact = checked(Fact(name, text, entry.description, kind, entry.updated), redact)
    if bank.repeat_of(fact):
        outcome.repeats.append(entry)
    elif bank.find(fact.name):
        raise UsageError(f"A different memory is already named {fact.name}. Rename one of them.")
    else:
        outcome.saved.append(bank.put(fact))
