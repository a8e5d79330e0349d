"""Files too large for the budget, held open while commands run and copied only if they go.

An open descriptor takes no space, and changes nothing that a tool could notice. It keeps a file
from deletion, a move or replacement, though not from a write in place.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO

from kodik_cli.checkpoints.journal import Batch, by_path, losses
from kodik_cli.tree.snapshot import Entry, Snapshot, uncopied_in
from kodik_cli.tree.state import ABSENT, LARGEST_COPY, Change, State, open_file
from kodik_cli.tree.store import Store

# macOS gives a process 256 descriptors.
_MAX_FILES = 128


def at_risk(snapshot: Snapshot, turn: Batch, *, has_copies: bool = True) -> dict[str, Entry]:
    """Return what has no copy, less what the turn made, unless that may hold a lost file."""
    uncopied = uncopied_in(snapshot)
    if not has_copies:
        entries = (each for path, folder in snapshot.items() for each in folder.paths(path))
        uncopied |= {path: entry for path, entry in entries if entry.state.has_content}
    changes = turn.changes() if uncopied else []
    histories = by_path(changes)
    is_gone = (h[0].before.has_content and h[-1].after == ABSENT for h in histories.values())
    if not losses(changes) and (has_copies or not any(is_gone)):
        for path, history in histories.items():
            if history[0].before == ABSENT and not any(change.doubt for change in history):
                uncopied.pop(path, None)
    return uncopied


class HeldFiles:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._files: dict[str, tuple[BinaryIO, os.stat_result]] = {}

    def hold(self, paths: Iterable[str]) -> None:
        """These, in place of those that were held."""
        self.close()
        for path in paths:
            if len(self._files) < _MAX_FILES:
                with suppress(OSError):
                    file = open_file(path)
                    self._files[path] = file, os.fstat(file.fileno())

    def rescue(self, change: Change) -> Change:
        """The change with a copy of what was there before, if those bytes are still to be had."""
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
