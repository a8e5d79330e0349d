"""SQLite databases, whose file and journals make sense only together and only at rest."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from glob import iglob
from pathlib import Path
from tempfile import TemporaryDirectory

from kodik_cli.tree.state import ABSENT, Change, State, open_file, read_state
from kodik_cli.tree.store import Store, copy_content

# What each file of a database has after the database's name.
SUFFIXES = ("", "-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"


def database_path(path: str) -> str:
    """Return the path of the database that the file would be, or be a journal of."""
    return next((path.removesuffix(end) for end in SUFFIXES[1:] if path.endswith(end)), path)


def is_database(path: str | Path) -> bool:
    with suppress(OSError), open_file(str(path)) as file:
        return file.read(len(_HEADER)) == _HEADER
    return False


def as_one_file(parts: Mapping[str, State], store: Store) -> State:
    """Return the database with its journals folded in. `parts` has its files, by suffix."""
    if parts[""].kind != "file" or all(parts[end] == ABSENT for end in SUFFIXES[1:]):
        return parts[""]
    with TemporaryDirectory(dir=store.directory) as folder:
        file = os.path.join(os.path.realpath(folder), "database")
        for end in (end for end in parts if parts[end].kind == "file" and end != "-shm"):
            with store.open(parts[end].key, file) as content, open(file + end, "xb") as copy:
                copy_content(content, copy)
        # Reading rolls a journal back, and closing moves the write-ahead log into the file.
        with closing(sqlite3.connect(file)) as connection:
            connection.execute("PRAGMA schema_version")
        state = read_state(file, store.put)
    store.commit()
    return state._replace(mode=parts[""].mode)


def unsafe_databases(steps: Sequence[Change]) -> Iterator[str]:
    """Yield those that the steps would change while they are open, or apart from a journal."""
    paths = {step.path for step in steps}
    for database in filter(is_database, sorted(set(map(database_path, paths)))):
        stays = (database + end for end in SUFFIXES if database + end not in paths)
        if any(map(os.path.lexists, stays)) or _is_open(database):
            yield database


def _is_open(database: str) -> bool:
    """A connection holds a lock only in WAL mode or at work. Linux tells of the others too."""
    with suppress(PermissionError), open(database, "r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    for descriptor in iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if os.readlink(descriptor) == database and os.path.samefile(descriptor, database):
                return True
    return False
