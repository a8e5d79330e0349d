"""A tree as it was at one moment, from which copies are made and their changes are read."""

import hashlib
import marshal
import os
import stat
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import remove_tree
from kodik_cli.attempts.listing import Listing, too_large
from kodik_cli.attempts.pack import Pack, Version, read_version, write_pack
from kodik_cli.attempts.unpacking import create, unpack
from kodik_cli.cancel import CancelToken
from kodik_cli.text import byte_size

MAX_BYTES = 2 * 10**9
# A file system's clock may not tell two writes apart that are closer than this.
_TICK_NS = 20_000_000


class Difference(NamedTuple):
    old: Version | None
    new: Version | None


Changes = dict[str, Difference]
# What tells that a file was written, by path.
Stamps = dict[str, tuple[int, ...]]


class Snapshot:
    def __init__(self, root: Path, listing: Listing, file: Path, cancel: CancelToken) -> None:
        """The files are read in the background, and `pack` waits for that."""
        if sum(status.st_size for status in listing.entries.values()) > MAX_BYTES:
            raise too_large(root, byte_size(MAX_BYTES))
        self.root, self.listing, self.file = root, listing, file
        self._began_ns = time.time_ns()
        reader = ThreadPoolExecutor(1)
        self.reading = reader.submit(
            lambda: Pack(file, write_pack(file, self._read(cancel), durable=False))
        )
        reader.shutdown(wait=False)

    @property
    def pack(self) -> Pack:
        return self.reading.result()

    def copy_to(self, tree: Path, cancel: CancelToken) -> None:
        """Files keep their times, so that build tools do not start afresh."""
        members, entries, top = self.pack.members, self.listing.entries, os.path.join(tree, "")
        items = [(top + path, *each, entries[path].st_mtime_ns) for path, each in members.items()]
        unpack(str(self.file), items, cancel.check)

    def changes_in_place(self, now: Listing) -> Changes:
        """In the tree that it was taken of, where a file with its old stamp need not be read."""
        before, settled = self.listing.entries, self._began_ns - _TICK_NS
        same = {
            path
            for path, status in now.entries.items()
            if path in before and _stamp(status) == _stamp(before[path])
            if status.st_ctime_ns < settled
        }
        return compare(self.pack, self.root, now, same)

    def discard(self) -> None:
        if not self.reading.exception():
            self.pack.close()
        self.file.unlink(missing_ok=True)

    def _read(self, cancel: CancelToken) -> Iterator[tuple[str, Version]]:
        top = os.path.join(self.root, "")
        for path, status in list(self.listing.entries.items()):
            cancel.check()
            try:
                if version := read_version(top + path, status):
                    yield path, version
            except PermissionError:
                del self.listing.entries[path]
                self.listing.bulk[path] = "file"


def compare(
    before: Mapping[str, Version], root: Path, now: Listing, same: set[str] | None = None
) -> Changes:
    changes, top = {}, os.path.join(root, "")
    for path in sorted({*before, *now.entries} - (same or set())):
        status = now.entries.get(path)
        old, new = before.get(path), read_version(top + path, status) if status else None
        if old != new:
            changes[path] = Difference(old, new)
    return changes


def overwrite(root: Path, versions: Mapping[str, Version | None]) -> None:
    """Make the paths hold these, in place of anything. A folder that is not empty stays."""
    for path in sorted(versions, reverse=True):
        place, version = root / path, versions[path]
        if place.parent.resolve() != place.parent or not os.path.lexists(place):
            continue
        if not stat.S_ISDIR(place.lstat().st_mode):
            place.unlink()
        elif version is None:
            with suppress(OSError):
                place.rmdir()
        elif version.kind != "folder":
            remove_tree(place)
    for path in sorted(versions):
        if (version := versions[path]) and not os.path.lexists(root / path):
            create(str(root / path), *version)


def stamps_of(listing: Listing) -> Stamps:
    """Of the files that are not ignored, less those that this process's own output goes to."""
    own = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            own.add((os.fstat(descriptor).st_dev, os.fstat(descriptor).st_ino))
    return {
        path: _stamp(status)
        for path, status in listing.entries.items()
        if path not in listing.ignored and not stat.S_ISDIR(status.st_mode)
        if (status.st_dev, status.st_ino) not in own
    }


def fingerprint(stamps: Stamps) -> str:
    return hashlib.sha256(marshal.dumps(sorted(stamps.items()), 2)).hexdigest()


def changed_files(changes: Changes) -> list[str]:
    return sorted(
        path
        for path, difference in changes.items()
        if any(version and version.kind != "folder" for version in difference)
    )


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
