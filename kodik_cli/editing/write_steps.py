"""Writing one file so that it can be taken back, by this process or by the next after a kill.

A step holds no state of its own: how far it got is read from the disk.
"""

import ctypes
import errno
import os
import stat
from contextlib import ExitStack, suppress
from pathlib import Path
from shutil import copy2
from typing import NamedTuple

from kodik_cli.editing.file_locks import Lock, alone, has_writer, is_named, try_lock

_AT_FDCWD, _NOREPLACE, _EXCHANGE = -100, 1, 2
# From a kernel, a seccomp filter or a file system that does not know the call or its flag.
_UNSUPPORTED = (errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP, errno.EPERM)
_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)

# What a link, a folder or a pipe compares as.
_NOT_A_FILE = b"\0 not a regular file"


def exchange(scratch: Path, path: Path) -> None:
    """Swap two files, in one step on Linux. `path` is never absent."""
    if _rename(scratch, path, _EXCHANGE):
        return
    try:
        os.link(path, _spare(scratch))
    except FileNotFoundError:
        raise
    except OSError:
        copy2(path, _spare(scratch))
    try:
        os.replace(scratch, path)
    finally:
        end_exchange(scratch)


def end_exchange(scratch: Path) -> None:
    """Finish an exchange of several steps, wherever it stopped."""
    if os.path.lexists(spare := _spare(scratch)):
        if os.path.lexists(scratch):
            spare.unlink()
        else:
            spare.rename(scratch)


def move(source: Path, target: Path) -> None:
    """Rename a file, but raise `FileExistsError` rather than replace `target`."""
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


class Write(NamedTuple):
    """Leads from the bytes that the change was planned on to the new ones. None is no file."""

    path: Path
    old: bytes | None
    new: bytes | None
    # By default a file keeps its mode, and a new one follows the umask.
    mode: int | None = None
    # The user and group to give it, which only root can.
    owner: tuple[int, int] | None = None


class StaleError(Exception):
    """The file no longer holds what the change was planned on."""

    def __init__(self, path: Path) -> None:
        self.path = path


class Swap:
    """Makes the new file under a scratch name, and trades it for the old."""

    def __init__(self, write: Write, scratch: Path) -> None:
        self.path, self.old, self.new, self._mode, self._owner = write
        self._scratch = scratch

    def stage(self, stack: ExitStack, *, durable: bool) -> None:
        if self.new is not None:
            self._fill(self.new, self._mode, durable=durable)
            # The new file is locked from its first instant, until the whole change is settled.
            descriptor = os.open(self._scratch, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            try_lock(descriptor)

    def apply(self) -> None:
        self._require_old(self.path)
        try:
            self._swap(self.old, self.new)
        except (FileExistsError, FileNotFoundError):
            raise StaleError(self.path) from None
        self.confirm()

    def confirm(self) -> None:
        """Check what was replaced, so that a save in the last instant shows."""
        self._require_old(self._scratch)

    def is_made(self) -> bool:
        end_exchange(self._scratch)
        replaced = content(self._scratch)
        return content(self.path) == self.new if replaced is None else replaced == self.old

    def undo(self) -> bool:
        """Take the step back, or return False if the file has been changed since."""
        end_exchange(self._scratch)
        replaced, present = content(self._scratch), content(self.path)
        if replaced is None and present is None:
            return self.old is None
        if replaced == self.new or present == self.old:
            return True
        if present != self.new:
            return False
        if replaced is None and self.old is not None:
            self._fill(self.old, None, durable=True)
        self._swap(self.new, self.old)
        if not has_writer(self._scratch) and content(self._scratch) == self.new:
            return True
        self._swap(self.old, self.new)
        return False

    def unseen(self) -> bytes | None:
        """Return another's save that the step has displaced."""
        has_writer(self._scratch, wait=True)
        displaced = content(self._scratch)
        return None if displaced in (self.old, self.new) else displaced

    def clean(self) -> None:
        if os.path.lexists(self._scratch):
            self._scratch.unlink()

    def _require_old(self, path: Path) -> None:
        if has_writer(path) or content(path) != self.old:
            raise StaleError(self.path)

    def _swap(self, leaving: bytes | None, coming: bytes | None) -> None:
        if leaving is None:
            move(self._scratch, self.path)
        elif coming is None:
            move(self.path, self._scratch)
        else:
            exchange(self._scratch, self.path)

    def _fill(self, data: bytes, mode: int | None, *, durable: bool) -> None:
        if mode is None and self.path.exists():
            mode = stat.S_IMODE(self.path.stat().st_mode)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(self._scratch, flags, 0o666 if mode is None else 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if self._owner:
                with suppress(OSError):
                    os.fchown(file.fileno(), *self._owner)
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            if durable:
                os.fsync(file.fileno())


class Overwrite:
    """Writes a file that must keep its inode. A kill can tear it, so the log has the old bytes."""

    def __init__(self, write: Write, lock: Lock | None) -> None:
        self.path, self.old, self.new = write.path, write.old or b"", write.new or b""
        self._mode, self._lock = write.mode, lock

    def apply(self) -> None:
        assert self._lock
        with alone(descriptor := self._lock.descriptor):
            if not is_named(descriptor, self.path) or _read(descriptor) != self.old:
                raise StaleError(self.path)
            if self._mode not in (None, stat.S_IMODE(os.fstat(descriptor).st_mode)):
                os.fchmod(descriptor, self._mode or 0)
            _overwrite(descriptor, self.new)
        os.fsync(descriptor)

    def is_made(self) -> bool:
        return content(self.path) == self.new

    def undo(self) -> bool:
        if not (self._lock and self._lock.in_place):
            return content(self.path) == self.old
        with alone(descriptor := self._lock.descriptor):
            present = _read(descriptor)
            if not _is_mixture(present, self.old, self.new):
                return False
            if present != self.old:
                _overwrite(descriptor, self.old)
        os.fsync(descriptor)
        return True


def content(path: Path) -> bytes | None:
    """Return the file's bytes, or None for no file."""
    try:
        return path.read_bytes() if stat.S_ISREG(path.lstat().st_mode) else _NOT_A_FILE
    except (FileNotFoundError, NotADirectoryError):
        return None


def _read(descriptor: int) -> bytes:
    with open(descriptor, "rb", closefd=False) as file:
        file.seek(0)
        return file.read()


def _overwrite(descriptor: int, data: bytes) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, memoryview(data)[done:], done)
    # Cutting the file only afterwards keeps its blocks, so a full disk can still take the undo.
    os.ftruncate(descriptor, len(data))


def _is_mixture(data: bytes, old: bytes, new: bytes) -> bool:
    """Tell whether writing `new` over `old`, and then `old` over that, can stop at `data`."""
    if data in (old, new):
        return True
    end = 0
    for layer in (old, new, old):
        end += len(os.path.commonprefix([data[end:], layer[end:]]))  # noqa: RUF071
    return end == len(data) >= len(old)
