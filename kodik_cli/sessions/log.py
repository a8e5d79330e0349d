"""Reading a session's records, and appending to them."""

import json
import sqlite3
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from kodik_cli.codec import decode, dumps
from kodik_cli.errors import StorageError
from kodik_cli.profile.database import Database
from kodik_cli.sessions import index
from kodik_cli.sessions.records import (
    BODY_TYPES,
    Body,
    CallResult,
    Prompt,
    Record,
    RecordOrigin,
    Setup,
    origin_of,
)
from kodik_cli.sessions.store import get_session
from kodik_cli.sessions.transcript import Transcript, entries_of

B = TypeVar("B", bound=Body)


class NewRecord(NamedTuple):
    turn: str
    origin: RecordOrigin
    created_at: float
    body: Body


def parse_record(row: sqlite3.Row) -> Record:
    if row["kind"] not in BODY_TYPES:
        raise StorageError(
            f"Session {row['session_id']} holds a record of the kind {row['kind']!r}, which this "
            "kodik does not know. Upgrade kodik."
        )
    body: Body = decode(BODY_TYPES[row["kind"]], json.loads(row["body"]))
    return Record(row["id"], row["parent"], row["turn"], row["origin"], row["created_at"], body)


def read_records(database: Database, session_id: str) -> list[Record]:
    """Return the conversation as it stands: the records from the first to the head."""
    with database.transaction(write=False):
        wanted = get_session(database, session_id).head
        sql = "SELECT * FROM records WHERE session_id = ? ORDER BY id DESC"
        rows = database.query(sql, [session_id])
    records = []
    for row in rows:
        if row["id"] == wanted:
            records.append(parse_record(row))
            wanted = row["parent"]
    return records[::-1]


def records_since(
    database: Database, session_id: str, first_record: int, *, but: Container[str]
) -> Iterator[Record]:
    """Return the records from this one on, on any branch, except in the turns `but`."""
    sql = "SELECT * FROM records WHERE session_id = ? AND id >= ? ORDER BY id"
    rows = database.query(sql, (session_id, first_record))
    return (parse_record(row) for row in rows if row["turn"] not in but)


def read_transcript(database: Database, session_id: str) -> Transcript:
    with database.transaction(write=False):
        session = get_session(database, session_id)
        entries = tuple(entry for _, entry in entries_of(read_records(database, session_id)))
    facts = session.title, str(session.workspace), session.mode, session.version
    return Transcript(session.id, session.id, *facts, time.time(), entries)


def blob_digests(body: Body) -> set[str]:
    if isinstance(body, Prompt):
        attached = {attachment.digest for attachment in body.attachments if attachment.digest}
        return attached | {image.digest for image in body.images}
    return {image.digest for image in body.output.images} if isinstance(body, CallResult) else set()


class SessionLog:
    """Appends to a session. Only the holder of the session's lock may use one."""

    def __init__(self, database: Database, session_id: str) -> None:
        self.database = database
        self.session_id = session_id
        self.records = read_records(database, session_id)
        self._session = get_session(database, session_id)
        self._messages = len(entries_of(self.records))

    @property
    def head(self) -> int | None:
        return self.records[-1].id if self.records else None

    def is_current(self) -> bool:
        """Tell whether it matches the database, which a rollback around an `append` undoes."""
        rows = self.database.query("SELECT head FROM sessions WHERE id = ?", [self.session_id])
        return bool(rows) and rows[0]["head"] == self.head

    def append(self, turn: str, *bodies: Body) -> None:
        """Commit the records together."""
        now = time.time()
        self.extend(NewRecord(turn, origin_of(body), now, body) for body in bodies)

    def extend(self, records: Iterable[NewRecord]) -> None:
        """Commit records that bring their own origin and time."""
        added, parent = [], self.head
        with self.database.transaction() as connection:
            for turn, origin, created_at, body in records:
                record_id = connection.execute(
                    "INSERT INTO records (session_id, parent, turn, origin, created_at, kind, body)"
                    " VALUES (?, ?, ?, ?, ?, ?, ?)",
                    (self.session_id, parent, turn, origin, created_at, body.kind, dumps(body)),
                ).lastrowid
                assert record_id is not None
                added.append(Record(record_id, parent, turn, origin, created_at, body))
                parent = record_id
                self._take_note_of(body)
            messages = self._index(added, after=self._messages)
            self._set_head(parent)
        self.records += added
        self._messages = messages

    def set_mode(self, mode: str) -> None:
        self.database.query("UPDATE sessions SET mode = ? WHERE id = ?", (mode, self.session_id))

    def move_head(self, record_id: int | None) -> None:
        """Rewind or go forward again. No record is removed."""
        with self.database.transaction():
            self._set_head(record_id)
            records = read_records(self.database, self.session_id)
            pairs = zip(records, self.records, strict=False)
            common = sum(new.id == old.id for new, old in pairs)
            for record in self.records[common:]:
                self.database.query("DELETE FROM message_index WHERE rowid = ?", [record.id])
            messages = self._index(records[common:], after=len(entries_of(records[:common])))
            if modes := [record.body.mode for record in records if isinstance(record.body, Setup)]:
                self.set_mode(modes[-1])
        self.records, self._messages = records, messages

    def _take_note_of(self, body: Body) -> None:
        """Keep what is derived from records in step with them."""
        query, session_id = self.database.query, self.session_id
        if isinstance(body, Setup):
            self.set_mode(body.mode)
        elif isinstance(body, Prompt):
            query("UPDATE sessions SET archived = 0 WHERE id = ?", [session_id])
        for digest in blob_digests(body):
            query("INSERT OR IGNORE INTO blob_uses VALUES (?, ?, 0)", (digest, session_id))
            query("UPDATE blob_uses SET used_at = ? WHERE digest = ?", (time.time(), digest))

    def _index(self, records: Sequence[Record], after: int) -> int:
        """Index the messages that follow the first `after`, and return the count of them all."""
        entries = [(record.id, entry) for record, entry in entries_of(records, after + 1)]
        # What a sub-agent found is in its report, which its parent's session holds.
        if self._session.parent_id is None:
            index.add_entries(self.database, self._session.workspace, entries)
        return after + len(entries)

    def _set_head(self, record_id: int | None) -> None:
        self.database.query(
            "UPDATE sessions SET head = ?, version = version + 1, updated_at = ? WHERE id = ?",
            (record_id, time.time(), self.session_id),
        )


def latest_record(database: Database, session_id: str, *bodies: Any) -> Record | None:
    """Return the record nearest the head that is of one of these types, or of any."""
    rows = database.query(
        """
        WITH RECURSIVE wanted(kind) AS (SELECT value FROM json_each(?2)),
        branch(id, parent, found) AS (
            SELECT NULL, head, 0 FROM sessions WHERE id = ?1
            UNION ALL
            SELECT records.id, records.parent, ?2 = '[]' OR records.kind IN wanted
            FROM records JOIN branch ON records.id = branch.parent WHERE NOT found
        )
        SELECT records.* FROM branch JOIN records USING (id) WHERE found
        """,
        (session_id, json.dumps([body.kind for body in bodies])),
    )
    return parse_record(rows[0]) if rows else None


def last_where(
    database: Database, session_id: str, kind: type[B], condition: str, *values: object
) -> B | None:
    """Return the last body of this type that meets the SQL condition, on any branch."""
    rows = database.query(
        f"SELECT body FROM records WHERE session_id = ? AND kind = ? AND {condition}"
        " ORDER BY id DESC LIMIT 1",
        (session_id, kind.kind, *values),
    )
    return decode(kind, json.loads(rows[0]["body"])) if rows else None
