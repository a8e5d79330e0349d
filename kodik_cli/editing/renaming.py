"""Renames that destroy nothing: whatever held a name before still has one afterwards."""

import ctypes
import errno
import os
from pathlib import Path

_AT_FDCWD, _NOREPLACE, _EXCHANGE = -100, 1, 2
# From a kernel, a seccomp filter or a file system that does not know the call or its flag.
_UNSUPPORTED = (errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP, errno.EPERM)
_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


def exchange(scratch: Path, path: Path) -> None:
    """Swap two files, in one step on Linux. `path` is never absent."""
    if _rename(scratch, path, _EXCHANGE):
        return
    try:
        os.link(path, _spare(scratch))
    except FileNotFoundError:
        raise
    except OSError:
        from shutil import copy2

        copy2(path, _spare(scratch))
    try:
        os.replace(scratch, path)
    finally:
        end_exchange(scratch)


def end_exchange(scratch: Path) -> None:
    """Of an exchange in several steps, wherever it stopped."""
    if os.path.lexists(spare := _spare(scratch)):
        if os.path.lexists(scratch):
            spare.unlink()
        else:
            spare.rename(scratch)


def move(source: Path, target: Path) -> None:
    """Raises `FileExistsError` rather than replace `target`."""
    if _rename(source, target, _NOREPLACE):
        return
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
    source.rename(target)


def _spare(scratch: Path) -> Path:
    return scratch.with_suffix(".old.tmp")


def _rename(source: Path, target: Path, flag: int) -> bool:
    if _renameat2 is None:
        return False
    if _renameat2(_AT_FDCWD, bytes(source), _AT_FDCWD, bytes(target), flag) == 0:
        return True
    code = ctypes.get_errno()
    if code in _UNSUPPORTED:
        return False
    raise OSError(code, os.strerror(code), str(target))
