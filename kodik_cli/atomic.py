"""Replacing a file so that a crash leaves the old bytes or the new, and removing a tree."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path


def write_atomically(path: Path, data: bytes, *, mode: int = 0o666, durable: bool = True) -> None:
    """Write through a link and keep an existing file's mode. `durable=False` suits caches."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, data, mode=mode, durable=durable)
    if durable:
        sync_directory(path.parent)


def replace_file(
    path: Path, data: bytes, *, mode: int = 0o666, durable: bool = True, folder: int | None = None
) -> None:
    """Put a file in the place of one, or of a link. The path starts at the descriptor `folder`."""
    scratch = path.with_name(f".kodik-{os.urandom(6).hex()}.tmp")
    try:
        with open(scratch, "xb", opener=partial(os.open, mode=mode, dir_fd=folder)) as file:
            with suppress(FileNotFoundError):
                if not stat.S_ISLNK(old := os.lstat(path, dir_fd=folder).st_mode):
                    os.fchmod(file.fileno(), stat.S_IMODE(old))
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.replace(scratch, path, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(scratch, dir_fd=folder)
        raise


def sync_directory(directory: Path) -> None:
    with closing_descriptor(os.open(directory, os.O_RDONLY)) as descriptor:
        os.fsync(descriptor)


@contextmanager
def closing_descriptor(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def remove_tree(path: Path) -> None:
    import shutil

    if not path.is_dir() or path.is_symlink():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        # A command may have left folders that cannot be written to.
        for folder, names, _ in os.walk(path):
            for inner in (Path(folder, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(path)
