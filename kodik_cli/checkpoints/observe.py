"""From the differences between two scans to the changes that a turn answers for."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.cleanup import repair_store
from kodik_cli.checkpoints.journal import Batch, by_path, losses
from kodik_cli.checkpoints.repositories import without_gits_work
from kodik_cli.checkpoints.turn_lock import TurnLock, folder_for
from kodik_cli.events import Emit
from kodik_cli.profile.database import Database
from kodik_cli.profile.memory_log import memory_writes
from kodik_cli.profile.paths import Profile
from kodik_cli.tree.policy import ScanPolicy, bounds_for
from kodik_cli.tree.scan import Scan, TooLargeError
from kodik_cli.tree.snapshot import Entry, Snapshot, differences, digests_in, roots_of
from kodik_cli.tree.state import (
    ABSENT,
    LARGEST_COPY,
    UNKNOWN,
    Change,
    Doubt,
    Keep,
    State,
    ancestors,
    git_folder_of,
    open_file,
    read_state,
)
from kodik_cli.tree.store import Store
from kodik_cli.workspace.root import Workspace

# macOS gives a process 256 descriptors.
_MAX_FILES = 128


def changes_between(last: Snapshot, present: Snapshot, keep: Keep) -> list[Change]:
    """Return how they differ, looking by name into the folders that have closed meanwhile."""
    # What a folder held when it was granted was not made by anybody here.
    unwatched = {*roots_of(present)[1:]} ^ {*roots_of(last)[1:]}
    seen = differences(last, present)
    if unwatched:
        kept = {*roots_of(present)} - unwatched
        seen = [each for each in seen if not kept.isdisjoint((each.path, *ancestors(each.path)))]
    return [change for each in seen for change in _with_insides(each, last, keep)]


def attributed_changes(
    seen: Sequence[Change],
    last: Snapshot,
    store: Store | None,
    journalled: Sequence[Change],
    doubt: Doubt | None,
) -> list[Change]:
    """Return what a scan saw since `last`, less git's work and what edits and restores account for.

    There is no `store` for a turn that keeps no copies.
    """
    histories = by_path(journalled)
    changes = [
        change._replace(doubt="overlap" if change.path in histories else doubt)
        for change in seen
        if not (change.path in histories and _explains(histories[change.path], change))
    ]
    if store is None:
        return [change for change in changes if not git_folder_of(change.path)]
    store.commit()
    # A change is covered only if the store really has the copy, whatever a snapshot says.
    gone = set(store.lacking({c.before.key for c in changes if c.before.has_content}))
    changes = [c._replace(before=UNKNOWN) if c.before.key in gone else c for c in changes]
    return without_gits_work(changes, last, store)


def without_memory_writes(seen: Sequence[Change], profile: Profile, since_ns: int) -> list[Change]:
    """Leave out what kodik's memory wrote meanwhile, for a person or for any session."""
    is_near = any("/.kodik/" in f"{change.path}/" for change in seen)
    writes = memory_writes(profile, since_ns) if is_near else set()
    folders = {folder for path, _ in writes for folder in ancestors(path)}

    def is_logged(change: Change) -> bool:
        if change.after.kind == "folder":
            return change.before == ABSENT and change.path in folders and "/.kodik" in change.path
        return (change.path, change.after.key) in writes

    return [change for change in seen if not is_logged(change)]


def doubt_moves(changes: list[Change], last: Snapshot, began_ns: int) -> list[Change]:
    """Doubt the files that may have been moved in, as by `mv ~/report.pdf .`: no other exists."""
    arrivals = {change for change in changes if _is_old_arrival(change, began_ns)}
    known = digests_in(last) if arrivals else set()
    moved = {change for change in arrivals if not (change.doubt or change.after.key in known)}
    return [change._replace(doubt="moved") if change in moved else change for change in changes]


def unscanned(folder: str | Path) -> Change:
    """Return the entry that says that anything in the folder may have changed unseen."""
    return Change(str(folder), State("unknown_folder"), State("unknown_folder"))


def recover(
    database: Database, store: Store, workspace: Workspace, cancel: CancelToken, emit: Emit
) -> None:
    """Mend the store, and make the closing scans that killed turns never made.

    The caller holds the store's lock.
    """
    generation = repair_store(database, store, emit)

    def changes_since(last: Snapshot, batch: Batch) -> list[Change]:
        if not last:
            return [unscanned(workspace.root)]
        with_git = os.path.join(workspace.root, ".git", "objects") in last
        bounds, granted = bounds_for(workspace), roots_of(last)[1:]
        policy = ScanPolicy(bounds, generation, with_git, granted=granted, recording=True)
        try:
            present = Scan(workspace, store, last, policy, cancel).run(emit)
        except TooLargeError:
            return [unscanned(workspace.root)]
        journalled = batch.accounted_for(batch.start.last_change)
        seen = without_memory_writes(changes_between(last, present, store.put), store.profile, 0)
        return attributed_changes(seen, last, store, journalled, "killed")

    for lock in TurnLock.abandoned(folder_for(store, workspace.root)):
        with closing(lock):
            if lock.watching and (batch := Batch.of_turn(database, lock.turn)):
                batch.add(changes_since(lock.load(), batch))
            lock.release()


def _with_insides(seen: Change, last: Snapshot, keep: Keep) -> Iterator[Change]:
    """Look up by name what was in a folder that has become unreadable, or too large to enter.

    What is new there stays unseen.
    """
    has_closed = (seen.before.kind, seen.after.kind) == ("folder", "unknown_folder")
    if not has_closed or git_folder_of(seen.path):
        yield seen
        return
    yield unscanned(seen.path)._replace(role=seen.role)
    for folder in (path for path in last if f"{path}/".startswith(f"{seen.path}/")):
        for path, (_, before, role) in last[folder].paths(folder):
            if before.known and not git_folder_of(path):
                after = read_state(path, keep)
                if after.known and after != before:
                    yield Change(path, before, after, role=role)


def _explains(history: list[Change], seen: Change) -> bool:
    if not (seen.before.known and seen.after.known):
        # An edit tool copies what a scan does not.
        return True
    state = seen.before
    for change in history:
        if change.before == state:
            state = change.after
    return state == seen.after


def _is_old_arrival(change: Change, began_ns: int) -> bool:
    try:
        # A move keeps a file's time of last write. The slack is for the file system's clock.
        is_old = os.lstat(change.path).st_mtime_ns < began_ns - 20_000_000
    except OSError:
        return False
    return is_old and (change.after.has_content or change.after.is_uncopied_file)


def at_risk(snapshot: Snapshot, turn: Batch, *, has_copies: bool = True) -> dict[str, Entry]:
    """Return what has no copy, less what the turn made, unless that may hold a lost file."""
    # Sockets and the like need no copy.
    uncopied = {
        path: entry
        for top, folder in snapshot.items()
        if folder.has_uncopied or not has_copies
        for path, entry in folder.paths(top)
        if entry.state.is_uncopied or (entry.state.has_content and not has_copies)
    }
    changes = turn.changes() if uncopied else []
    histories = by_path(changes)
    is_gone = (h[0].before.has_content and h[-1].after == ABSENT for h in histories.values())
    if not losses(changes) and (has_copies or not any(is_gone)):
        for path, history in histories.items():
            if history[0].before == ABSENT and not any(change.doubt for change in history):
                uncopied.pop(path, None)
    return uncopied


class HeldFiles:
    """Holds files that are past the budget open while commands run, and copies them if they go.

    An open descriptor takes no space, and changes nothing that a tool could notice. It keeps a file
    from deletion, a move or replacement, though not from a write in place.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._files: dict[str, tuple[BinaryIO, os.stat_result]] = {}

    def hold(self, paths: Iterable[str]) -> None:
        """Hold these files open, in place of those that were held."""
        self.close()
        for path in paths:
            if len(self._files) < _MAX_FILES:
                with suppress(OSError):
                    file = open_file(path)
                    self._files[path] = file, os.fstat(file.fileno())

    def rescue(self, change: Change) -> Change:
        """Return the change with a copy of what was there before, if that is still to be had."""
        if change.before.known or change.path not in self._files:
            return change
        file, then = self._files[change.path]
        now = os.fstat(file.fileno())
        is_intact = (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns)
        if is_intact and now.st_size <= LARGEST_COPY and self._store.has_room_for(2 * now.st_size):
            with suppress(OSError):
                before = State("file", stat.S_IMODE(then.st_mode), self._store.put(file))
                return change._replace(before=before)
        return change

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1][0].close()
