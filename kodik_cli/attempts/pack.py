"""Many files in one, which is far quicker to write than as many copies.

This is a stored format: the contents, an index in JSON, and the index's offset in eight bytes.
"""

import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from kodik_cli.editing.file_locks import open_plain_file
from kodik_cli.errors import StorageError

Kind = Literal["file", "link", "folder"]


class Version(NamedTuple):
    """What is at a path. A link's data is its target."""

    kind: Kind
    mode: int = 0
    data: bytes = b""


FOLDER = Version("folder")


class Member(NamedTuple):
    kind: Kind
    mode: int
    offset: int
    size: int


class Pack(Mapping[str, Version]):
    def __init__(self, file: Path, members: dict[str, Member] | None = None) -> None:
        """Whoever has just written it knows its `members`."""
        self._file = file.open("rb", buffering=0)
        try:
            self.members = self._read_index() if members is None else members
        except (OSError, ValueError, OverflowError):
            self.close()
            raise StorageError(f"{file} is damaged.") from None

    def __getitem__(self, path: str) -> Version:
        kind, mode, offset, size = self.members[path]
        return Version(kind, mode, self._read(offset, size))

    def __contains__(self, path: object) -> bool:
        return path in self.members

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def close(self) -> None:
        self._file.close()

    def _read_index(self) -> dict[str, Member]:
        end = self._file.seek(-8, os.SEEK_END)
        start = int.from_bytes(self._file.read(8))
        index = json.loads(self._read(start, end - start))
        return {path: Member(*member) for path, member in index.items()}

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset) if size else b""


def write_pack(
    file: Path, versions: Iterable[tuple[str, Version]], *, durable: bool
) -> dict[str, Member]:
    index, offset, draft = {}, 0, file.with_suffix(".new")
    with draft.open("wb", buffering=1024**2) as pack:
        for path, (kind, mode, data) in versions:
            index[path] = Member(kind, mode, offset, len(data))
            offset += pack.write(data)
        pack.write(json.dumps(index).encode() + offset.to_bytes(8))
        if durable:
            pack.flush()
            os.fsync(pack.fileno())
    draft.replace(file)
    return index


def version_at(place: Path) -> Version | None:
    return read_version(str(place), place.lstat()) if os.path.lexists(place) else None


def read_version(place: str, status: os.stat_result) -> Version | None:
    """None if it has gone since `status` was read."""
    try:
        if stat.S_ISDIR(status.st_mode):
            return FOLDER
        if stat.S_ISLNK(status.st_mode):
            return Version("link", 0, os.readlink(os.fsencode(place)))
        descriptor = open_plain_file(place)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        # One read is enough, unless the file has grown.
        data = os.read(descriptor, status.st_size + 1)
        if len(data) != status.st_size:
            data += b"".join(iter(lambda: os.read(descriptor, 1024**2), b""))
    finally:
        os.close(descriptor)
    return Version("file", stat.S_IMODE(status.st_mode), data)
