"""The profile's SQLite database: durable commits, and migrations to the present format."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from kodik_cli.errors import StorageError
from kodik_cli.profile.disk import journal_mode, release_reserve_if_needed
from kodik_cli.profile.paths import Profile

# Script N brings the format from N - 1 to N. A released script never changes.
_MIGRATIONS = ("sessions", "history", "checkpoints", "folders", "records", "roles")
# The scripts that convert the bodies of records. An imported session goes through these too.
_RECORD_MIGRATIONS = ("records",)
FORMAT_VERSION = len(_MIGRATIONS)
_BUSY_SECONDS = 60


class Database:
    """Holds one connection, which a process's threads take in turns."""

    def __init__(self, location: Path | str) -> None:
        self.is_on_disk = location != ":memory:"
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(
            location, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connection.row_factory = sqlite3.Row
        # On macOS, only `fullfsync` flushes the drive, with all that was synced before.
        for pragma in ("synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "secure_delete=ON"):
            self.query(f"PRAGMA {pragma}")

    @classmethod
    def open(cls, profile: Profile) -> "Database":
        profile.create()
        release_reserve_if_needed(profile)
        database = cls(profile.database_file)
        profile.make_private()
        version = database.version
        if version > FORMAT_VERSION:
            raise StorageError(
                f"The profile in {profile.root} has format {version}, and this kodik knows "
                f"formats up to {FORMAT_VERSION}. Upgrade kodik."
            )
        mode = journal_mode(profile.root)
        if version < FORMAT_VERSION or database.query("PRAGMA journal_mode")[0][0] != mode:
            from kodik_cli.profile.locks import locked

            # SQLite does not wait for other writers when it changes the journal mode.
            with locked(profile.root / "migrate.lock"):
                database._use_journal(mode)
                profile.move_scratch_folders()
                database._migrate()
        return database

    @classmethod
    def in_memory(cls) -> "Database":
        database = cls(":memory:")
        database._migrate()
        return database

    @property
    def version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[sqlite3.Row]:
        """Run one statement. Outside a transaction it commits on its own."""
        with self._lock:
            return self._connection.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sqlite3.Connection]:
        """Commit all or nothing, over one view of the data. An inner block joins the outer."""
        with self._lock:
            if self._connection.in_transaction:
                yield self._connection
                return
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._connection:
                yield self._connection

    def close(self) -> None:
        self._connection.close()

    def _use_journal(self, mode: str) -> None:
        try:
            self.query(f"PRAGMA journal_mode={mode}")
        except sqlite3.OperationalError as error:
            # It cannot change while another process has the database open. A later start will.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise

    def _migrate(self) -> None:
        if self.version == FORMAT_VERSION:
            return
        scripts = _read_scripts(_MIGRATIONS[self.version :])
        self._connection.executescript(
            f"BEGIN IMMEDIATE; {scripts} PRAGMA user_version={FORMAT_VERSION}; COMMIT;"
        )


def migrate_records(records: Sequence[tuple[str, str]]) -> list[str]:
    """Return the bodies of one session's records, given by kind and body, in today's format."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE records (id INTEGER PRIMARY KEY, session_id, kind, body)")
        connection.executemany("INSERT INTO records VALUES (NULL, '', ?, ?)", records)
        connection.executescript(_read_scripts(_RECORD_MIGRATIONS))
        return [body for [body] in connection.execute("SELECT body FROM records ORDER BY id")]


def _read_scripts(names: Sequence[str]) -> str:
    folder = Path(__file__).with_name("migrations")
    return "".join((folder / f"{name}.sql").read_text() for name in names)
