"""Immutable copies of a session's messages, which outlive it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kodik_cli.codec import decode, dumps
from kodik_cli.errors import ConflictError, NotFoundError, UsageError
from kodik_cli.messages import Attachment
from kodik_cli.profile.database import Database
from kodik_cli.sessions.listing import timestamp
from kodik_cli.sessions.log import read_transcript
from kodik_cli.sessions.store import get_session, new_id
from kodik_cli.sessions.transcript import Transcript
from kodik_cli.text import fence, valid_unicode

SNAPSHOT_BYTES = 8 * 1024 * 1024
SNAPSHOT_ID = "snap_[a-f][0-9a-f]{11}"

MAX_SESSIONS = 5
_INTRODUCTION = (
    "### Attached sessions\n"
    "Only metadata follows. To read or search the messages, get `read_session` from "
    "`tool_search` and call it with the `snapshot_id`. Without it, they are out of reach."
)


def capture_snapshot(database: Database, session_id: str) -> Transcript:
    """Return a snapshot that is not yet stored."""
    source = read_transcript(database, session_id)
    entries = []
    for entry in source.entries:
        # Images and other sessions are named, but neither copied nor reachable.
        attached = tuple(replace(item, digest=None, snapshot_id=None) for item in entry.attachments)
        entries.append(replace(entry, attachments=attached, sub_session_id=None))
    snapshot = replace(source, id=f"snap_{new_id()}", entries=tuple(entries))
    if (size := size_of(snapshot)) > SNAPSHOT_BYTES:
        raise UsageError(
            f"The session {source.title!r} takes {size / 2**20:.1f} MiB; a snapshot holds 8 MiB.\n"
            f"For the agent to read it all the same, put its bare id in the message: {source.id}"
        )
    return snapshot


def save_snapshot(database: Database, snapshot: Transcript) -> None:
    """Store a captured snapshot, provided that its source is still as it was."""
    with database.transaction():
        if get_session(database, snapshot.session_id).version != snapshot.version:
            raise ConflictError(f"The session {snapshot.title!r} changed while it was copied.")
        adopt_snapshot(database, snapshot)


def adopt_snapshot(database: Database, snapshot: Transcript) -> None:
    """Store a snapshot whose source may be elsewhere. One that is here is never replaced."""
    database.query(
        "INSERT OR IGNORE INTO snapshots VALUES (?, ?, ?)",
        (snapshot.id, snapshot.session_id, dumps(snapshot)),
    )


def find_snapshot(database: Database, snapshot_id: str) -> Transcript | None:
    rows = database.query("SELECT * FROM snapshots WHERE id = ?", [valid_unicode(snapshot_id)])
    return decode(Transcript, json.loads(rows[0]["transcript"])) if rows else None


def get_snapshot(database: Database, snapshot_id: str) -> Transcript:
    if snapshot := find_snapshot(database, snapshot_id):
        return snapshot
    raise NotFoundError(f"There is no snapshot {snapshot_id}.")


def snapshots_of(database: Database, session_id: str) -> list[str]:
    rows = database.query("SELECT id FROM snapshots WHERE session_id = ?", [session_id])
    return [row["id"] for row in rows]


def size_of(snapshot: Transcript) -> int:
    return len(dumps(snapshot).encode())


def describe_snapshot(snapshot: Transcript) -> dict[str, Any]:
    return {
        "snapshot_id": snapshot.id,
        "session_id": snapshot.session_id,
        "title": snapshot.title,
        "messages": len(snapshot.entries),
        "bytes": size_of(snapshot),
    }


def attach_sessions(
    database: Database, attachments: Sequence[Attachment], *, store: bool = True
) -> tuple[tuple[Attachment, ...], str]:
    """Return the attachments, those of sessions with fresh snapshots, and the text for the model.

    Either every snapshot is stored or none is. `store=False` is for a dry run.
    """
    sessions = [item for item in attachments if item.kind == "session" and item.problem is None]
    wanted = dict.fromkeys(item.target for item in sessions)
    if not wanted:
        return tuple(attachments), ""
    if len(wanted) > MAX_SESSIONS:
        raise UsageError(
            f"A message takes {MAX_SESSIONS} sessions at most, and this one has {len(wanted)}. "
            "Remove some references."
        )
    try:
        taken = {target: capture_snapshot(database, target) for target in wanted}
        if store:
            with database.transaction():
                for snapshot in taken.values():
                    save_snapshot(database, snapshot)
    except (NotFoundError, ConflictError) as error:
        cure = "Retry, or remove or replace the reference."
        raise type(error)(f"An attached session is not available. {error}\n{cure}") from None
    linked = {
        item: replace(item, title=taken[item.target].title, snapshot_id=taken[item.target].id)
        for item in sessions
    }
    facts = (describe_snapshot(s) | {"taken_at": timestamp(s.read_at)} for s in taken.values())
    metadata = fence("\n".join(map(dumps, facts)), "json")
    return tuple(linked.get(item, item) for item in attachments), f"{_INTRODUCTION}\n{metadata}"
