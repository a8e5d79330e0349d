"""Keeping others off a file while it is changed.

kodik's processes lock the file itself, so the lock holds across profiles, users and hard links,
and leaves nothing behind. Other programs take no lock, but Linux's leases show and delay them.
"""

import errno
import fcntl
import os
import resource
import signal
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import closing_descriptor
from kodik_cli.profile.disk import file_system

# The system gives these to a new file by itself.
_AUTOMATIC = ("security.selinux", "com.apple.provenance")

# A program that has a file open for longer is not saving it, but keeps it open, as with a log.
_SAVE_SECONDS = 0.5
# A change keeps each old file and each new one open, and NFS takes a third for the lock.
_DESCRIPTORS_PER_FILE = 3
_OTHER_DESCRIPTORS = 200

# The files that this process has open for writing only so as to lock them.
_open_to_lock: set[tuple[int, int]] = set()

# Says whether a file must keep its inode.
InPlace = Callable[[Path], bool]


def extended_attributes(path: Path) -> list[str]:
    try:
        names = _on_macos(path) if sys.platform == "darwin" else os.listxattr(path)
    except (OSError, AttributeError):
        return []
    return [name for name in names if name not in _AUTOMATIC]


def _on_macos(path: Path) -> list[str]:
    """List the extended attributes, since Python has `os.listxattr` on Linux only."""
    import ctypes

    names = ctypes.create_string_buffer(64 * 1024)
    size = ctypes.CDLL(None).listxattr(os.fsencode(path), names, ctypes.c_size_t(len(names)), 0)
    return [os.fsdecode(name) for name in names.raw[: max(size, 0)].split(b"\0") if name]


class Lock(NamedTuple):
    descriptor: int
    # If so, the descriptor is open for writing.
    in_place: bool


def lock_files(paths: Collection[Path], stack: ExitStack, in_place: InPlace) -> dict[Path, Lock]:
    """Lock the regular files among `paths` until `stack` closes, or raise `BlockingIOError`."""
    _allow_descriptors(_DESCRIPTORS_PER_FILE * len(paths) + _OTHER_DESCRIPTORS)
    locks: dict[Path, Lock] = {}
    by_inode: dict[tuple[int, int], Lock] = {}
    for path in paths:
        try:
            status = path.lstat()
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
            inode = status.st_dev, status.st_ino
            by_inode[inode] = locks[path] = by_inode.get(inode) or _lock(path, stack, in_place)
    return locks


def has_identity(path: Path) -> bool:
    """Tell whether a new file in its place would lack its other names, owner or attributes."""
    status = path.stat()
    return not (
        status.st_nlink == 1
        and status.st_uid == os.geteuid()
        and status.st_gid == os.getegid() == path.parent.stat().st_gid
        and not extended_attributes(path)
        and os.access(path.parent, os.W_OK)
    )


def unlink_from_outside(path: Path, root: Path) -> bool:
    """Give a file of the workspace its own copy, if it has hard links outside. Return whether so.

    pnpm and uv link what they install to a store that all projects share. The file's names in the
    workspace stay linked to each other.
    """
    with suppress(OSError):
        status = path.lstat()
        if status.st_nlink > 1 and stat.S_ISREG(status.st_mode) and root in path.parents:
            with open(path, "rb", opener=open_plain_file) as old:
                # Another process may be at the same work, and go on to edit its copy.
                if try_lock(old.fileno()) and not has_writer(path):
                    names = [each for each in _names(root, status) if is_named(old.fileno(), each)]
                    if 0 < len(names) < status.st_nlink:
                        _replace_with_copy(names, status)
                        return True
    return False


def _names(folder: Path | str, file: os.stat_result) -> Iterator[Path]:
    """Yield the paths beneath a folder that have the file's inode number."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _names(entry.path, file)
            elif entry.inode() == file.st_ino:
                yield Path(entry.path)


def _replace_with_copy(names: list[Path], status: os.stat_result) -> None:
    from shutil import copy2

    for name in names:
        scratch = name.with_name(f".kodik-{os.urandom(6).hex()}.tmp")
        try:
            (copy2 if name == names[0] else os.link)(names[0], scratch)
            with suppress(PermissionError):
                os.chown(scratch, status.st_uid, status.st_gid)
            scratch.replace(name)
        finally:
            scratch.unlink(missing_ok=True)


def try_lock(descriptor: int) -> bool:
    """Lock the file, and return False only if another holds it: some mounts lock nothing."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def is_named(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False


def has_writer(path: Path, *, wait: bool = False) -> bool:
    """Tell whether the file is open for writing, as far as is known. `wait` lets a save end."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return False
    with closing_descriptor(descriptor):
        status = os.fstat(descriptor)
        if (status.st_dev, status.st_ino) in _open_to_lock:
            return False
        return not _lease(descriptor, fcntl.F_RDLCK, _SAVE_SECONDS * wait)


@contextmanager
def alone(descriptor: int) -> Iterator[None]:
    """Make whoever opens the file wait for the block's end, where the system allows that."""
    _lease(descriptor, fcntl.F_WRLCK, _SAVE_SECONDS)
    try:
        yield
    finally:
        _lease(descriptor, fcntl.F_UNLCK, 0)


def open_plain_file(path: str, flags: int = os.O_RDONLY) -> int:
    """Open a listed file, which may since have become a link to refuse or a pipe that would hang.

    It waits out a lease, from `alone` or from a file server. Linux ends any within 45 seconds.
    """
    while True:
        with suppress(BlockingIOError):
            return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
        time.sleep(0.002)


def _allow_descriptors(count: int) -> None:
    """Raise the limit on descriptors, which may start as low as 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if resource.RLIM_INFINITY != soft < count:
        most = count if hard == resource.RLIM_INFINITY else min(count, hard)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def _lock(path: Path, stack: ExitStack, keeps_inode: InPlace) -> Lock:
    try:
        # A program that keeps the file open would go on writing to one that has no name.
        in_place = keeps_inode(path) or has_writer(path, wait=True)
        in_place = in_place and os.access(path, os.W_OK)
        descriptor = _open_locked(path, os.O_RDWR if in_place else os.O_RDONLY, stack)
    except (FileNotFoundError, BlockingIOError):
        raise BlockingIOError(errno.EAGAIN, "in use", str(path)) from None
    if not is_named(descriptor, path):
        raise BlockingIOError(errno.EAGAIN, "replaced", str(path))
    return Lock(descriptor, in_place)


def _open_locked(path: Path, access: int, stack: ExitStack) -> int:
    descriptor = os.open(path, access)
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError as error:
        # NFS locks only what is open for writing. Where nothing locks, the bytes are still checked.
        if error.errno == errno.EBADF and access == os.O_RDONLY:
            status = os.fstat(descriptor)
            _open_to_lock.add(inode := (status.st_dev, status.st_ino))
            stack.callback(_open_to_lock.discard, inode)
            return _open_locked(path, os.O_RDWR, stack)
    return descriptor


def _lease(descriptor: int, kind: int, seconds: float) -> bool:
    """Take a lease, and return False only if another's use of the file stands in the way."""
    if sys.platform != "linux":
        return True
    deadline = time.monotonic() + seconds
    while True:
        try:
            # A lease's holder is told of each opener by SIGIO, which kills. SIGURG is ignored.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, kind)
            return True
        except BlockingIOError:
            # NFS 4 and SMB may refuse one though nobody writes.
            if file_system(descriptor).startswith(("nfs", "cifs", "smb")):
                return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.002)
        except OSError:
            return True
