"""Locks that the operating system holds, so that none outlives its process."""

import fcntl
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kodik_cli.atomic import closing_descriptor
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ConflictError
from kodik_cli.events import Emit, Notice, ignore

_QUIET_SECONDS = 2.0


class LockedError(ConflictError):
    """The wait for a lock was given up."""


@contextmanager
def locked(
    path: Path,
    cancel: CancelToken | None = None,
    *,
    shared: bool = False,
    timeout: float = math.inf,
    emit: Emit = ignore,
) -> Iterator[None]:
    """Wait for the lock, for `timeout` seconds at most, but never for a suspended process.

    Pass `cancel` when its holder may keep it for long.
    """
    with closing_descriptor(_open(path)) as descriptor:
        began, is_told = time.monotonic(), False
        next_look = min(_QUIET_SECONDS, timeout)
        while not take_lock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            waited = time.monotonic() - began
            if waited >= next_look:
                holder = _require_progress(path, is_overdue=waited >= timeout)
                if not is_told:
                    emit(Notice(f"Waiting for {holder} to let go of {path}."))
                is_told, next_look = True, min(waited + 1, timeout)
            (cancel.sleep if cancel else time.sleep)(min(0.02, 0.0005 + waited / 10))
        yield


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if another has it."""
    descriptor = _open(path)
    while not take_lock(descriptor):
        if not take_lock(descriptor, fcntl.LOCK_SH):
            os.close(descriptor)
            return None
        # Only `is_locked` shares the lock, and only for an instant.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        time.sleep(0.001)
    return descriptor


def is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), closing_descriptor(os.open(path, os.O_RDONLY)) as descriptor:
        return not take_lock(descriptor, fcntl.LOCK_SH)
    return False


def _require_progress(path: Path, *, is_overdue: bool) -> str:
    """Who holds the lock, in words."""
    holders = _holders(path)
    for pid, state in holders.items():
        if state in "Tt":
            raise LockedError(
                f"Process {pid} is suspended and holds {path}. "
                f"Resume it (`fg`, or `kill -CONT {pid}`) or end it, then try again."
            )
    holder = f"process {min(holders)}" if holders else "another process"
    if is_overdue:
        raise LockedError(
            f"Gave up waiting for {holder} to let go of {path}. "
            "If it is suspended, resume it or end it. Then try again."
        )
    return holder


def _holders(path: Path) -> dict[int, str]:
    """Each process's state by its id, where Linux tells them."""
    holders = {}
    with suppress(OSError):
        lock = rf"^\d+: FLOCK +\w+ +\w+ +(\d+) \w+:\w+:{path.stat().st_ino} "
        for pid in re.findall(lock, Path("/proc/locks").read_text(), re.MULTILINE):
            # The table's device numbers are not those of `stat` on btrfs and overlayfs.
            if os.path.realpath(path) in map(os.path.realpath, Path(f"/proc/{pid}/fd").iterdir()):
                status = Path(f"/proc/{pid}/stat").read_bytes()
                holders[int(pid)] = status.rpartition(b") ")[2][:1].decode()
    return holders


def _open(path: Path) -> int:
    """For reading and writing: NFS wants the one for a shared lock, the other for the rest."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def take_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    """Lock an open file or folder without waiting, and tell whether that worked."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
