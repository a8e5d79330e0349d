"""A write-ahead log for each change to the workspace, which exists only while it is made.

It lives in the profile: one in the workspace could come with a clone, and name any file.
The format is a line of JSON, each file's old and new bytes, and one letter for each stage reached.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kodik_cli.atomic import sync_directory
from kodik_cli.editing.file_locks import is_named, try_lock
from kodik_cli.editing.write_steps import Write

# Before the first of these, no file has been touched.
BEGUN, MADE, UNDONE = b"b", b"m", b"u"


class Entry(NamedTuple):
    write: Write
    in_place: bool


class WriteLog(NamedTuple):
    file: BinaryIO
    path: Path
    entries: list[Entry]
    # Those that the change creates, outermost first.
    folders: list[Path]

    @classmethod
    def begin(cls, folder: Path, root: Path, entries: list[Entry], stack: ExitStack) -> "WriteLog":
        parents = {parent for write, _ in entries for parent in write.path.parents}
        folders = sorted(parent for parent in parents if not os.path.lexists(parent))
        contents = [data for write, _ in entries for data in (write.old, write.new)]
        header = {
            "root": str(root),
            "paths": [str(write.path) for write, _ in entries],
            "in_place": [in_place for _, in_place in entries],
            "sizes": [None if data is None else len(data) for data in contents],
            "folders": list(map(str, folders)),
        }
        file, path = _create(folder, stack)
        try:
            file.writelines([json.dumps(header).encode() + b"\n", *filter(None, contents)])
            file.flush()
        except OSError:
            path.unlink()
            raise
        return cls(file, path, entries, folders)

    @classmethod
    def adopt(cls, path: Path, stack: ExitStack) -> "tuple[WriteLog, bytes] | None":
        """With its last stage, if its process is gone."""
        try:
            file = stack.enter_context(path.open("r+b"))
        except FileNotFoundError:
            return None
        if not (try_lock(file.fileno()) and is_named(file.fileno(), path)):
            return None
        try:
            header = json.loads(file.readline())
        except ValueError:
            path.unlink()
            return None
        contents = [None if size is None else file.read(size) for size in header["sizes"]]
        writes = map(Write, map(Path, header["paths"]), contents[::2], contents[1::2])
        entries = list(map(Entry, writes, header["in_place"]))
        return cls(file, path, entries, list(map(Path, header["folders"]))), file.read()[-1:]

    def scratch(self, number: int) -> Path:
        return self.entries[number].write.path.with_name(f".kodik-{self.path.name}-{number}.tmp")

    def reach(self, stage: bytes, *, durable: bool = False) -> None:
        os.write(self.file.fileno(), stage)
        if durable:
            os.fsync(self.file.fileno())
            sync_directory(self.path.parent)


def logs_about(folder: Path, paths: Sequence[Path], root: Path | None = None) -> Iterator[Path]:
    """Those that name one of `paths`, or belong to the workspace at `root`."""
    for name in os.listdir(folder) if folder.is_dir() else ():
        with suppress(FileNotFoundError), (folder / name).open("rb") as file:
            try:
                header = json.loads(file.readline())
            except ValueError:
                # Being written, or cut off before anything else was done.
                header = {"root": str(root), "paths": []}
            is_inside = root and header["root"] == str(root)
            if is_inside or any(Path(path) in paths for path in header["paths"]):
                yield folder / name


def _create(folder: Path, stack: ExitStack) -> tuple[BinaryIO, Path]:
    for directory in (folder.parent, folder):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    while True:
        path = folder / os.urandom(6).hex()
        file = stack.enter_context(path.open("xb"))
        # Until it is locked, another process may take it for abandoned.
        if try_lock(file.fileno()) and is_named(file.fileno(), path):
            return file, path
