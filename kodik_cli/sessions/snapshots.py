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
from kodik_cli.sessions.transcript import Transcript, TranscriptEntry
from kodik_cli.text import fence, valid_unicode

SNAPSHOT_BYTES = 8 * 1024 * 1024
SNAPSHOT_ID = "snap_[a-f][0-9a-f]{11}"

MAX_SESSIONS = 5
_CURE = "Retry, or remove or replace the reference."
_INTRODUCTION = (
    "### Attached sessions\n"
    "Only metadata follows. To read or search the messages, get `read_session` from "
    "`tool_search` and call it with the `snapshot_id`. Without it, they are out of reach."
)


def capture_snapshot(database: Database, session_id: str) -> Transcript:
    """Return a snapshot that is not yet stored."""
    source = read_transcript(database, session_id)
    entries = tuple(map(_without_links, source.entries))
    snapshot = replace(source, id=f"snap_{new_id()}", entries=entries)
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
    rows = database.query(
        "SELECT transcript FROM snapshots WHERE id = ?", [valid_unicode(snapshot_id)]
    )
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


def _without_links(entry: TranscriptEntry) -> TranscriptEntry:
    """Return the entry with images and other sessions named, but neither copied nor reachable."""
    attachments = tuple(replace(item, digest=None, snapshot_id=None) for item in entry.attachments)
    return replace(entry, attachments=attachments, sub_session_id=None)


def attach_sessions(
    database: Database, attachments: Sequence[Attachment], *, store: bool = True
) -> tuple[tuple[Attachment, ...], str]:
    """Return the attachments, those of sessions with fresh snapshots, and the text for the model.

    Either every snapshot is stored or none is. `store=False` is for a dry run.
    """
    wanted = {item.target: item for item in attachments if _is_session(item)}
    if not wanted:
        return tuple(attachments), ""
    if len(wanted) > MAX_SESSIONS:
        raise UsageError(
            f"A message takes {MAX_SESSIONS} sessions at most, and this one has {len(wanted)}. "
            "Remove some references."
        )
    try:
        snapshots = {target: capture_snapshot(database, target) for target in wanted}
        if store:
            with database.transaction():
                for snapshot in snapshots.values():
                    save_snapshot(database, snapshot)
    except (NotFoundError, ConflictError) as error:
        raise type(error)(f"An attached session is not available. {error}\n{_CURE}") from None
    linked = tuple(
        _linked(item, snapshots[item.target]) if _is_session(item) else item for item in attachments
    )
    metadata = "\n".join(map(_metadata, snapshots.values()))
    return linked, f"{_INTRODUCTION}\n{fence(metadata, 'json')}"


def _is_session(attachment: Attachment) -> bool:
    return attachment.kind == "session" and attachment.problem is None


def _linked(attachment: Attachment, snapshot: Transcript) -> Attachment:
    return replace(attachment, title=snapshot.title, snapshot_id=snapshot.id)


def _metadata(snapshot: Transcript) -> str:
    return dumps(describe_snapshot(snapshot) | {"taken_at": timestamp(snapshot.read_at)})
