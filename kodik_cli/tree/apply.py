"""Carrying a plan out. Each path is at its old state, its new one, or absent between the two.

Nothing is synced here: the journal and both versions of every file are durable beforehand.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kodik_cli.editing.write_steps import StaleError, Write
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import ConflictError
from kodik_cli.events import Emit
from kodik_cli.profile.blobs import digest_of
from kodik_cli.tree.scan import report_progress
from kodik_cli.tree.state import ABSENT, Change, read_state
from kodik_cli.tree.store import Store, copy_content
from kodik_cli.workspace.generated import Tracked, is_compiled, is_ignored

# Always the same name, so that the next attempt can remove what a killed one left.
_SCRATCH = ".kodik-restore.tmp"
# The writer logs both versions, and a restore must work on a disk that is nearly full.
_LOGGED_BYTES = 1024 * 1024
# 2 January 1980. A zip archive holds no earlier year.
_LONG_AGO = 315_619_200


def verify_copies(steps: Iterable[Change], store: Store) -> None:
    """Those to be written, and those that an undo would need."""
    for step in steps:
        for digest in step.digests:
            store.open(digest, step.path).close()


def apply_steps(steps: Sequence[Change], store: Store, writer: Writer, emit: Emit) -> None:
    """`steps` are sorted by path, which puts a folder before what it holds."""
    for step in reversed(steps):
        if step.before.kind not in ("absent", step.after.kind):
            _require_unchanged(step)
            with _writable_parent(step.path):
                if _can_be_logged(step.path):
                    _write_checked(step._replace(after=ABSENT), None, writer)
                else:
                    (os.rmdir if step.before.kind == "folder" else os.unlink)(step.path)
    for done, step in enumerate(steps, 1):
        report_progress(emit, "Restoring", done, len(steps))
        if step.after != ABSENT:
            if step.before.kind != step.after.kind:
                step = step._replace(before=ABSENT)
            _require_unchanged(step)
            if step.before.kind == "file" and _is_pinned(step.path):
                _write_checked(step, store.get(step.after.key, step.path), writer)
                continue
            with _writable_parent(step.path):
                _write(step, store, writer)


def backdate_binaries(steps: Iterable[Change], root: Path) -> None:
    """Date restored output long ago, since it may be older than its source and `make` must know."""
    tracked = Tracked()
    for step in steps:
        path, is_written = Path(step.path), step.before.key != step.after.key
        if is_written and step.after.kind == "file":
            with suppress(OSError):
                if step.role == "output" or (is_compiled(path) and is_ignored(path, root, tracked)):
                    os.utime(path, (_LONG_AGO, _LONG_AGO))


def remove_scraps(changes: Iterable[Change]) -> None:
    for folder in {os.path.dirname(change.path) for change in changes if change.pending}:
        with suppress(OSError):
            os.unlink(os.path.join(folder, _SCRATCH))


def _require_unchanged(step: Change) -> None:
    """A large restore takes a while, and a save made meanwhile has no copy."""
    if read_state(step.path, insist=True) != step.before:
        raise _just_changed(step)


def _just_changed(step: Change) -> ConflictError:
    return ConflictError(f"{step.path} has just changed, so it was left alone.")


def _write(step: Change, store: Store, writer: Writer) -> None:
    path, target = step.path, step.after
    if target.kind == "folder":
        if step.before.kind != "folder":
            os.mkdir(path, target.mode)
        os.chmod(path, target.mode)
        return
    # The writer reads both the old file and the new one.
    is_loggable = target.mode & stat.S_IRUSR and (step.before == ABSENT or _can_be_logged(path))
    if target.kind == "file" and is_loggable and not store.large_size(target.key):
        data = store.get(target.key, path)
        if len(data) <= _LOGGED_BYTES:
            _write_checked(step, data, writer)
            return
    scratch = os.path.join(os.path.dirname(path), _SCRATCH)
    try:
        if target.kind == "link":
            os.symlink(store.get(target.key, path), os.fsencode(scratch))
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with (
                store.open(target.key, path) as copy,
                open(os.open(scratch, flags, 0o600), "wb") as file,
            ):
                copy_content(copy, file)
            if owner := _owner(step):
                with suppress(OSError):
                    os.chown(scratch, *owner)
            os.chmod(scratch, target.mode)
        _require_unchanged(step)
        os.replace(scratch, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(scratch)
        raise


def _is_pinned(path: str) -> bool:
    """In somebody else's folder, a file that may be changed cannot be replaced."""
    parent = os.path.dirname(path)
    return not os.access(parent, os.W_OK) and os.stat(parent).st_uid != os.geteuid()


def _can_be_logged(path: str) -> bool:
    status = os.lstat(path)
    is_small_file = stat.S_ISREG(status.st_mode) and status.st_size <= _LOGGED_BYTES
    return is_small_file and os.access(path, os.R_OK)


def _write_checked(step: Change, data: bytes | None, writer: Writer) -> None:
    """As an edit is written: a save in the last instant survives, and a kill leaves no residue."""
    path = Path(step.path)
    try:
        with writer.locked([path], in_place=lambda _: _is_pinned(step.path)):
            old = None if step.before == ABSENT else path.read_bytes()
            if old is not None and digest_of(old) != step.before.key:
                raise _just_changed(step)
            if old == data:
                path.chmod(step.after.mode)
            else:
                writer.write([Write(path, old, data, step.after.mode, _owner(step))], durable=False)
    except StaleError:
        raise _just_changed(step) from None


def _owner(step: Change) -> tuple[int, int] | None:
    """Root, as in a container, must not take a user's files over."""
    if os.geteuid() != 0:
        return None
    status = os.lstat(step.path if step.before.kind == "file" else os.path.dirname(step.path))
    return status.st_uid, status.st_gid


@contextmanager
def _writable_parent(path: str) -> Iterator[None]:
    parent = os.path.dirname(path)
    if os.access(parent, os.W_OK):
        yield
        return
    mode = stat.S_IMODE(os.stat(parent).st_mode)
    os.chmod(parent, mode | stat.S_IWUSR)
    try:
        yield
    finally:
        os.chmod(parent, mode)
