"""A turn's files beside the store, by which other processes see what the turn is doing.

In a workspace's folder, `latest` is the snapshot that the next turn starts from. `TURN.snapshot`
is a running turn's own, and `TURN.post` is locked for as long as the turn lives. That file's size
is the turn's status, so that a change costs no sync and still outlives a kill.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.locks import is_locked, try_lock
from kodik_cli.tree.snapshot import Snapshot, load_snapshot, save_snapshot
from kodik_cli.tree.store import Store

_IDLE, _WATCHING, _OVERLAPPED = range(3)


def folder_for(store: Store, root: Path) -> Path:
    return store.snapshots / digest_of(os.fsencode(root))[:32]


class TurnLock:
    def __init__(self, file: Path, descriptor: int) -> None:
        self.turn = file.stem
        self._file, self._descriptor = file, descriptor
        self._snapshot_file = file.with_suffix(".snapshot")
        self._latest = file.with_name("latest")

    @classmethod
    def acquire(cls, folder: Path, turn: str) -> "TurnLock":
        file = folder / f"{turn}.post"
        # Another process may take a file that is not locked yet for a dead turn's, and remove it.
        while (descriptor := try_lock(file)) is None or not os.fstat(descriptor).st_nlink:
            if descriptor is not None:
                os.close(descriptor)
        return cls(file, descriptor)

    @classmethod
    def abandoned(cls, folder: Path) -> Iterator["TurnLock"]:
        """Yield the locks of turns that were killed."""
        for file in folder.glob("*.post"):
            if (descriptor := try_lock(file)) is not None:
                yield cls(file, descriptor)

    @property
    def watching(self) -> bool:
        """Tell whether a command may have written since the turn's snapshot was taken."""
        return os.fstat(self._descriptor).st_size != _IDLE

    @property
    def overlapped(self) -> bool:
        return os.fstat(self._descriptor).st_size == _OVERLAPPED

    def mark_watching(self) -> None:
        """Say that commands may write from now on. Of two that overlap, the later tells both."""
        os.ftruncate(self._descriptor, _WATCHING)
        if self.mark_others_overlapped():
            os.ftruncate(self._descriptor, _OVERLAPPED)

    def mark_idle(self) -> None:
        os.ftruncate(self._descriptor, _IDLE)

    def mark_others_overlapped(self) -> bool:
        """Tell the turns that are watching that not all they see is theirs. Are there any?"""
        found = False
        for file in self._file.parent.glob("*.post"):
            with suppress(FileNotFoundError):
                if file != self._file and file.stat().st_size != _IDLE and is_locked(file):
                    os.truncate(file, _OVERLAPPED)
                    found = True
        return found

    def load_latest(self) -> Snapshot:
        """Start from the latest snapshot, and hold on to it whoever replaces it."""
        try:
            os.link(self._latest, self._snapshot_file)
        except (FileNotFoundError, FileExistsError):
            pass
        except OSError:
            shutil.copyfile(self._latest, self._snapshot_file)
        return self.load()

    def load(self) -> Snapshot:
        return load_snapshot(self._snapshot_file)

    def save(self, snapshot: Snapshot) -> None:
        try:
            save_snapshot(self._snapshot_file, snapshot)
        except OSError as error:
            # The turn goes on from the snapshot in memory, and the next one from an older file.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise

    def release(self) -> None:
        """Make the snapshot the next turn's, and remove the lock file."""
        self._file.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            os.replace(self._snapshot_file, self._latest)
            # Renaming one name of a file onto another does nothing.
            self._snapshot_file.unlink(missing_ok=True)
            os.utime(self._latest)

    def close(self) -> None:
        os.close(self._descriptor)


class CopyLock(TurnLock):
    """Stands in for the lock in an attempt's copy, which nobody else changes or recovers."""

    overlapped = False

    def __init__(self, snapshot_file: Path) -> None:
        self._snapshot_file = snapshot_file

    def mark_others_overlapped(self) -> bool:
        return False

    def load_latest(self) -> Snapshot:
        return self.load()

    def _do_nothing(self) -> None:
        pass

    mark_watching = mark_idle = release = close = _do_nothing
