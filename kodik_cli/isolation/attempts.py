"""A session's attempts on disk, each in a numbered folder.

A running attempt works in a copy of the tree. When it ends, or is found after a kill, it is
sealed: the two versions of each file that it delivers are kept, and the copy is free for others.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import field, replace
from pathlib import Path
from typing import Any, cast

from kodik_cli.agent.result import AttemptResult
from kodik_cli.atomic import remove_tree, write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.codec import decode, dumps
from kodik_cli.errors import ConflictError, NotFoundError, StorageError
from kodik_cli.git import split_names
from kodik_cli.isolation.copies import Copy
from kodik_cli.isolation.delivery import Delivered, Delivery
from kodik_cli.isolation.pool import copy_in, idle_copies, last_use
from kodik_cli.isolation.repository import Position
from kodik_cli.messages import Usage
from kodik_cli.options import TurnOptions
from kodik_cli.profile.database import Database
from kodik_cli.profile.disk import size_on_disk
from kodik_cli.profile.locks import LockedError, locked
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.log import read_transcript, records_since
from kodik_cli.sessions.transcript import Transcript, entries_of
from kodik_cli.tree.policy import Required
from kodik_cli.tree.state import Change, decode_changes, encode_changes, read_state
from kodik_cli.tree.store import Store
from kodik_cli.values import value

# For the process of a killed run, which has yet to end its commands.
_TIMEOUT_SECONDS = 3


@value
class AttemptFacts:
    """This is a stored format: keep field names, and give new ones defaults."""

    turn: str
    model: str
    options: TurnOptions
    # The lists of globs that were in force.
    protected: tuple[tuple[str, ...], ...] = ()
    # What the user had checked out when it began.
    position: Position | None = None
    status: str = "running"
    verified: bool = False
    # Of the tree on which exactly its changes passed the check.
    fingerprint: str = ""
    applied: bool = False
    # Whether an apply has begun to write, and has not ended.
    applying: bool = False
    usage: Usage = field(default_factory=Usage)
    # The rest is known once it is sealed.
    sealed: bool = False
    changed_files: tuple[str, ...] = ()
    # Those of its changes that git would not see.
    ignored: tuple[str, ...] = ()
    left_behind: tuple[str, ...] = ()
    has_stash: bool = False
    # For --commit and --branch: the commit that was checked out when it began, those of the tasks
    # that it began with, and its own message.
    head: str = ""
    builds_on: tuple[str, ...] = ()
    message: str = ""
    # Its commit, once that is made, and whether a branch leads to it or there is none to make.
    commit: str = ""
    committed: bool = False
    # The id of the record at which its branch of the conversation ends.
    last_record: int | None = None

    @property
    def passed(self) -> bool:
        """Tell whether it is good. A denial is no failure of work that the check accepts."""
        return self.status == "done" or (self.status == "denied" and self.verified)

    @property
    def is_handed_over(self) -> bool:
        """Tell whether its work is where its options ask for it."""
        isolation = self.options.isolation
        if isolation.commits:
            return self.committed
        return self.applied if isolation.applies else self.passed


@value
class Mark:
    """This names the attempt whose conversation a turn keeps. This is a stored format."""

    number: int
    # The queued messages that were written before the attempt's end was known.
    waiting: tuple[str, ...] = ()


class Attempt:
    def __init__(self, folder: Path, profile: Profile, root: Path) -> None:
        self.folder, self.number = folder, int(folder.name)
        self._profile, self._root = profile, root
        self.lock_file = folder / "lock"
        # Until it is sealed, a link to the copy that it works in.
        self.copy_link = folder / "copy"
        # The paths that edit tools wrote, each followed by a NUL.
        self.edits = folder / "edits"
        self.store_folder = folder / "store"
        # Its /tmp, when the turn has several attempts.
        self.tmp = profile.scratch(folder.parents[1].name) / ".attempts" / folder.name

    @property
    def facts(self) -> AttemptFacts:
        file = self.folder / "facts.json"
        try:
            return decode(AttemptFacts, json.loads(file.read_bytes()))
        except (ValueError, TypeError, AttributeError):
            raise self._damaged(file) from None

    def save(self, facts: AttemptFacts) -> None:
        write_atomically(self.folder / "facts.json", dumps(facts).encode(), mode=0o600)

    def update(self, **changes: Any) -> None:
        self.save(replace(self.facts, **changes))

    def mark(self, turn: str, waiting: tuple[str, ...]) -> None:
        data = dumps(Mark(self.number, waiting)).encode()
        write_atomically(self.folder.with_name(f"{turn}.json"), data, mode=0o600)

    def open_store(self) -> "closing[Store]":
        return closing(Store(self._profile, self.store_folder))

    @contextmanager
    def held(
        self, cancel: CancelToken, timeout: float = _TIMEOUT_SECONDS, *, seals: bool = True
    ) -> Iterator["Attempt"]:
        """Keep other processes away from it, and seal it if a kill has left that undone."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.lock_file, cancel, timeout=timeout))
            except LockedError:
                raise ConflictError(f"Attempt {self.number} is still running.") from None
            if seals:
                self._recover()
            yield self

    def describe(self) -> AttemptResult:
        facts = self.facts
        state = facts.model, facts.status, facts.verified, facts.applied
        return AttemptResult(self.number, *state, list(facts.changed_files), facts.usage)

    def transcript(self, database: Database, session_id: str) -> Transcript:
        """Return its messages, whether or not the session has gone on from them."""
        facts = self.facts
        if facts.last_record is None:
            raise NotFoundError(
                f"Attempt {self.number} has not ended in a way that keeps its messages."
            )
        records = {record.id: record for record in records_since(database, session_id, 0, but=())}
        branch, wanted = [], cast(int | None, facts.last_record)
        while wanted in records and records[wanted].turn == facts.turn:
            branch.append(records[wanted])
            wanted = records[wanted].parent
        entries = [entry for _, entry in entries_of(reversed(branch))]
        told = f"Attempt {self.number} ended as {facts.status}, and is {self.state()}."
        told += "" if facts.applied else " Its work is not applied to the workspace."
        entries[-1:] = (replace(entry, delivery=told) for entry in entries[-1:])
        return replace(read_transcript(database, session_id), entries=tuple(entries))

    def read(self, copy: Copy, base: Store) -> Delivered:
        """Return what it would deliver now. `base` has the contents that the copy began with."""
        facts = self.facts
        edited = split_names(self.edits.read_bytes() if self.edits.exists() else b"")
        wanted, protected = Required([facts.options.isolation.deliver]), Required(facts.protected)
        with self.open_store() as store:
            return Delivery(copy, store, base, edited, wanted, protected).read()

    def seal(self, delivered: Delivered, **outcome: Any) -> None:
        """Keep what it delivers, with these further facts. The caller holds its lock."""
        facts = delivered._asdict() | outcome
        changes = facts.pop("changes")
        write_atomically(self.folder / "changes.json", encode_changes(changes), mode=0o600)
        self.update(sealed=True, changed_files=changed_files(changes), **facts)
        self.copy_link.unlink(missing_ok=True)

    def changes(self) -> list[Change]:
        """Return those of a sealed attempt. Their paths start at the workspace's root."""
        file = self.folder / "changes.json"
        try:
            return decode_changes(file.read_bytes())
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            raise self._damaged(file) from None

    def state(self) -> str:
        """Say whether it is applied. A restore, or git, may have taken back what was."""
        facts = self.facts
        if not (facts.applied or facts.applying):
            return "kept"
        with suppress(StorageError):
            files = [each for each in self.changes() if each.digests]
            states = (read_state(str(self._root / each.path)) for each in files)
            if files and all(each.before == now for each, now in zip(files, states, strict=True)):
                return "taken back" if facts.applied else "kept"
        return "half applied" if facts.applying else "applied"

    def drop(self) -> None:
        # With its mark still there, dropping an applied attempt would read as a loss.
        with suppress(FileNotFoundError, StorageError):
            if (facts := self.facts).applied:
                self.folder.with_name(f"{facts.turn}.json").unlink()
        # It is gone once its facts are.
        (self.folder / "facts.json").unlink(missing_ok=True)
        remove_tree(self.tmp)
        remove_tree(self.folder)

    def _recover(self) -> None:
        facts = self.facts
        status = "stopped" if facts.status == "running" else facts.status
        old_files = self.folder / "changes.pack", self.folder / "work"
        if any(map(Path.exists, old_files)):
            from kodik_cli.isolation.upgrade import convert_attempt

            if not (facts.sealed and (self.folder / "changes.json").exists()):
                with self.open_store() as store:
                    self.seal(convert_attempt(self.folder, self._root, store), status=status)
            for file in old_files:
                remove_tree(file)
        elif not facts.sealed:
            delivered = Delivered([], [], [], False)
            # The user may have removed the copy.
            folder = Path(os.path.realpath(self.copy_link))
            if (use := last_use(folder)) and use.attempt == str(self.folder):
                with closing(Store(self._profile)) as base:
                    delivered = self.read(copy_in(folder, use), base)
            self.seal(delivered, status=status)
        self.copy_link.unlink(missing_ok=True)

    def _damaged(self, file: Path) -> StorageError:
        return StorageError(f"{file} is damaged. Drop attempt {self.number}.")


class Attempts:
    def __init__(self, profile: Profile, session_id: str, root: Path) -> None:
        self.folder = profile.task_directory(session_id) / "attempts"
        self._profile, self._root = profile, root

    def all(self) -> list[Attempt]:
        files = self.folder.glob("[0-9]*/facts.json")
        found = (Attempt(file.parent, self._profile, self._root) for file in files)
        return sorted(found, key=lambda attempt: attempt.number)

    def find(self, reference: str) -> Attempt:
        """Return the attempt with this number, or the `last`."""
        for attempt in reversed(self.all()):
            if reference in ("last", str(attempt.number)):
                return attempt
        raise NotFoundError(f"There is no attempt {reference}. See `kodik attempt list`.")

    def add(self) -> Attempt:
        """Make a new one, for the holder of the session. No number is used twice."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.folder / "count").open("ab") as count:
            count.write(b".")
            attempt = Attempt(self.folder / str(count.tell()), self._profile, self._root)
        attempt.folder.mkdir()
        return attempt

    def clear_scraps(self) -> None:
        """Remove what a kill left before any work was done. The caller holds the session."""
        for folder in self.folder.glob("*/"):
            if not (folder / "facts.json").exists():
                remove_tree(folder)


def changed_files(changes: Iterable[Change]) -> list[str]:
    return sorted(each.path for each in changes if each.digests)


def free_copies(profile: Profile, cancel: CancelToken) -> int:
    """Seal the attempts that a kill left, remove all idle copies, and return the bytes freed."""
    freed = 0
    for lease in idle_copies(profile):
        if (use := last_use(lease.folder)) and lease.is_unsealed:
            attempt = Attempt(Path(use.attempt), profile, Path(use.root))
            # A kill before its facts were saved came before any work.
            with suppress(FileNotFoundError), attempt.held(cancel):
                pass
        freed += size_on_disk(lease.folder)
        lease.remove()
    return freed
