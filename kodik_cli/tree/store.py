"""The copies of files, each stored once under its SHA-256.

Small ones are compressed into a database of their own. One commit there makes thousands of copies
durable, which as loose files would take a sync each, and it never keeps a session's log waiting.
Large ones are loose files.
"""

import fcntl
import os
import shutil
import sqlite3
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from kodik_cli.atomic import sync_directory
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import StorageError
from kodik_cli.events import Emit, ignore
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.database import Database
from kodik_cli.profile.disk import WORKING_BYTES, free_bytes
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.tree.state import Change, Content, hash_content

_FICLONE = 0x40049409
_COMMIT_BYTES = 32 * 1024 * 1024
_PARALLEL_BYTES = 1024 * 1024
MISSING = "it is missing"


def copy_content(source: BinaryIO, target: BinaryIO) -> None:
    """Make a reflink where the file system has them, and never hold the whole in memory.

    A hard link would be free too, but it changes a file's link count and ctime, which gzip, tar and
    git notice, and it is no protection from a write in place.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.ioctl(target, _FICLONE, source.fileno())
            return
    source.seek(0)
    shutil.copyfileobj(source, target, 1024 * 1024)
    target.flush()


class Store:
    def __init__(self, profile: Profile, directory: Path | None = None) -> None:
        """Open the profile's store, or a private one in `directory`."""
        self.profile = profile
        self.directory = directory or profile.checkpoints
        self.snapshots = self.directory / "snapshots"
        self.file = self.directory / "contents.db"
        # A clean-up takes it alone.
        self.lock_file = self.directory / "contents.lock"
        # Left by whoever runs into damage that a quick look does not find.
        self._damage_note = self.directory / "damaged"
        self._large = self.directory / "large"
        self._opened: Database | None = None
        self._unsaved: dict[str, bytes] = {}
        self._unsaved_bytes = 0
        if directory is None:
            profile.create()
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.snapshots.mkdir(mode=0o700, exist_ok=True)

    @property
    def size(self) -> int:
        small = self.file.stat().st_size if self.file.exists() else 0
        return small + sum(self._large_sizes().values())

    @property
    def generation(self) -> int:
        """Tells this database from one that it replaced."""
        return self._database.version

    def lock(self, cancel: CancelToken, emit: Emit = ignore) -> AbstractContextManager[None]:
        """Share it from `put` until something refers to the copy."""
        return locked(self.lock_file, cancel, shared=True, emit=emit)

    def put(self, content: Content) -> str:
        """The copy is durable after `commit`."""
        if not isinstance(content, bytes):
            return self._put_large(content)
        digest = digest_of(content)
        if digest not in self._unsaved:
            self._unsaved[digest] = content
            self._unsaved_bytes += len(content)
            if self._unsaved_bytes > _COMMIT_BYTES:
                self.commit()
        return digest

    def take(self, digest: str, source: "Store", path: str) -> None:
        """Put a content of another store in this one too. `path` says whose it is."""
        if self.lacking([digest]):
            with source.open(digest, path) as content:
                self.put(content.read() if isinstance(content, BytesIO) else content)

    def take_both(self, change: Change, source: "Store") -> None:
        """Take what the file held before the change and after it."""
        for digest in change.digests:
            self.take(digest, source, change.path)

    def has_room_for(self, size: int) -> bool:
        return size + self._unsaved_bytes < free_bytes(self.directory) - 2 * WORKING_BYTES

    def commit(self) -> None:
        unsaved, self._unsaved, self._unsaved_bytes = self._unsaved, {}, 0
        if unsaved and (new := self.lacking(unsaved)):
            rows = _compress_all([(digest, unsaved[digest]) for digest in new])
            with self._transaction(write=True) as connection:
                connection.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?)", rows)

    def lacking(self, digests: Iterable[str]) -> list[str]:
        small = [digest for digest in digests if not (self._large / digest).exists()]
        if self._is_missing:
            return small
        with self._transaction(write=False) as connection:
            sql = "SELECT 1 FROM contents WHERE digest = ?"
            return [digest for digest in small if not connection.execute(sql, [digest]).fetchone()]

    def open(self, digest: str, path: str) -> BinaryIO:
        """The verified content. `path` says whose it is, should it be lost."""
        large = self._large / digest
        content = large.open("rb") if large.exists() else BytesIO(self._inflate(digest))
        if hash_content(content) == digest:
            content.seek(0)
            return content
        content.close()
        raise StorageError(
            f"The copy of {path} in {self.directory} is missing or damaged, so nothing was touched."
        )

    def get(self, digest: str, path: str) -> bytes:
        with self.open(digest, path) as content:
            return content.read()

    def large_size(self, digest: str) -> int:
        """0 for a copy that is in the database."""
        file = self._large / digest
        return file.stat().st_size if file.exists() else 0

    def sizes(self) -> dict[str, int]:
        return self._small_sizes() | self._large_sizes()

    def keep_only(self, wanted: set[str]) -> None:
        """It works on a full disk: each commit is small enough to fit, and frees room for more."""
        for name in self._large_sizes().keys() - wanted:
            (self._large / name).unlink()
        sizes = self._small_sizes()
        doomed = sorted(sizes.keys() - wanted, key=sizes.__getitem__, reverse=True)
        while doomed:
            # SQLite's journal holds the pages that are erased, and those that move into the gap.
            room = free_bytes(self.directory) // 4
            batch = [doomed.pop()]
            room -= sizes[batch[0]]
            mode = "delete" if room >= 0 else "memory"
            while doomed and (room := room - sizes[doomed[-1]] - 4096) >= 0:
                batch.append(doomed.pop())
            self._database.query(f"PRAGMA journal_mode={mode}")
            with self._transaction(write=True) as connection:
                connection.executemany("DELETE FROM contents WHERE digest = ?", zip(batch))
        self.close()

    def damage(self, *, thorough: bool = False) -> str | None:
        """What is wrong with the database. Only a `thorough` look reads all of it."""
        self.close()
        if self._is_missing:
            return MISSING
        if self._damage_note.exists():
            return "it is malformed"
        try:
            with self._database.transaction(write=False):
                sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                if self._database.query(sql)[0][0] > self.file.stat().st_size:
                    return "it is cut short"
                if thorough and self._database.query("PRAGMA quick_check(1)")[0][0] != "ok":
                    return "it is malformed"
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise
            return "it is cut short or malformed"
        return None

    def set_aside(self) -> None:
        """Move the database out of the way. `gc` removes it for good."""
        self.close()
        if not self._is_missing:
            self.file.rename(f"{self.file}.damaged-{time.strftime('%Y%m%dT%H%M%S')}")
        for remnant in (self.file, self.file.with_suffix(".db-journal"), self._damage_note):
            remnant.unlink(missing_ok=True)

    def close(self) -> None:
        if self._opened:
            self._opened.close()
            self._opened = None

    def _put_large(self, source: BinaryIO) -> str:
        self._large.mkdir(mode=0o700, exist_ok=True)
        scratch = self._large / f"{os.urandom(6).hex()}.tmp"
        try:
            with open(scratch, "x+b") as copy:
                copy_content(source, copy)
                # Of the copy, since the source may be changing.
                file = self._large / hash_content(copy)
                if not file.exists():
                    os.fsync(copy.fileno())
                    scratch.rename(file)
                    sync_directory(self._large)
        finally:
            scratch.unlink(missing_ok=True)
        return file.name

    def _inflate(self, digest: str) -> bytes:
        with self._transaction(write=False) as connection:
            sql = "SELECT data FROM contents WHERE digest = ?"
            row = connection.execute(sql, [digest]).fetchone()
        with suppress(zlib.error):
            return zlib.decompress(row["data"]) if row else b""
        return b""

    def _large_sizes(self) -> dict[str, int]:
        sizes = {}
        for file in self._large.glob("*"):
            with suppress(FileNotFoundError):
                sizes[file.name] = file.stat().st_size
        return sizes

    def _small_sizes(self) -> dict[str, int]:
        with self._transaction(write=False) as connection:
            return dict(connection.execute("SELECT digest, length(data) FROM contents").fetchall())

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        try:
            with self._database.transaction(write=write) as connection:
                yield connection
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise
            self._damage_note.touch()
            raise StorageError(
                f"The checkpoint store {self.file} is damaged. Try again: kodik then sets it aside."
            ) from error

    @property
    def _is_missing(self) -> bool:
        return not (self.file.exists() and self.file.stat().st_size)

    @property
    def _database(self) -> Database:
        if self._opened is None:
            self._opened = database = Database(self.file)
            if not database.query("SELECT 1 FROM sqlite_master"):
                database.query("PRAGMA auto_vacuum=FULL")
                with database.transaction():
                    if not database.version:
                        database.query(f"PRAGMA user_version={int.from_bytes(os.urandom(3)) + 1}")
                        database.query("CREATE TABLE contents (digest TEXT PRIMARY KEY, data BLOB)")
        return self._opened


@contextmanager
def temporary_store(profile: Profile, name: str) -> Iterator[Store]:
    """Offer a private store, which goes when the block ends."""
    profile.create()
    folder = profile.tasks / f"{name}.store"
    try:
        with closing(Store(profile, folder)) as store:
            yield store
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _compress_all(rows: list[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    def compress(share: list[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
        return [(digest, zlib.compress(data, level=1)) for digest, data in share]

    if sum(len(data) for _, data in rows) < _PARALLEL_BYTES:
        return compress(rows)
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads := os.cpu_count() or 1) as pool:
        shares = pool.map(compress, (rows[at::threads] for at in range(threads)))
        return [row for share in shares for row in share]
