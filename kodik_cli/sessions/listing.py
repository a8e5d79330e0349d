"""Overviews of sessions: their list, what was typed in them, and what they cost."""

import json
import os
import sys
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Literal

from kodik_cli.codec import decode, dumps
from kodik_cli.messages import Usage
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.log import latest_record
from kodik_cli.sessions.records import ApprovalAsked, Outcome, Prompt
from kodik_cli.sessions.store import Session, in_project, is_running, select_sessions
from kodik_cli.text import fold_text, valid_unicode

Grouping = Literal["status", "date"]

_STATUS_GROUPS = ("Awaiting approval", "Awaiting answer", "Running", "Pinned", "Idle", "Archived")
# Each with the greatest age in days that it takes.
_DATE_GROUPS = {"Today": 0, "Yesterday": 1, "Last 7 days": 7, "Last 30 days": 30}

_SESSIONS = 50

UsageKey = Literal["day", "model", "project", "session"]


def list_sessions(
    database: Database,
    *,
    root: Path | None,
    text: str = "",
    mode: str | None = None,
    since: float = 0,
    start: int = 0,
    count: int,
) -> list[Session]:
    """List those whose title has every word of `text`: pinned first, archived last, by date."""
    scope, places = in_project(root)
    words = dumps(fold_text(valid_unicode(text)).split())
    has_words = "NOT EXISTS (SELECT 1 FROM json_each(?) WHERE NOT instr(folded_title, value))"
    condition = (
        f"parent_id IS NULL AND {has_words} AND {scope} AND mode = coalesce(?, mode)"
        " AND updated_at >= ? ORDER BY archived, pinned DESC, updated_at DESC LIMIT ? OFFSET ?"
    )
    page = min(count, sys.maxsize), min(start, sys.maxsize)
    return select_sessions(database, condition, words, *places, mode or None, since, *page)


def describe(database: Database, profile: Profile, session: Session) -> dict[str, Any]:
    is_idle = not is_running(profile, session.id)
    if is_idle:
        status = "archived" if session.archived else "idle"
    elif (head := latest_record(database, session.id)) and isinstance(head.body, ApprovalAsked):
        status = "awaiting_approval"
    else:
        status = "awaiting_answer" if question_file(profile, session.id).exists() else "running"
    # A turn that is open while the session is idle was killed.
    last = latest_record(database, session.id, Outcome, *([Prompt] if is_idle else []))
    outcome = last and (last.body.result["status"] if isinstance(last.body, Outcome) else "stopped")
    return {
        "id": session.id,
        "title": session.title,
        "name": session.name,
        "mode": session.mode,
        "workspace": str(session.workspace),
        "status": status,
        "outcome": outcome,
        "pinned": session.pinned,
        "created_at": timestamp(session.created_at),
        "updated_at": timestamp(session.updated_at),
    }


def grouped(entries: list[dict[str, Any]], grouping: Grouping) -> list[dict[str, Any]]:
    """Return described sessions, each with its `group`, in the order of the groups."""

    def group_of(entry: dict[str, Any]) -> str:
        if grouping == "status":
            is_pinned = entry["status"] == "idle" and entry["pinned"]
            return "Pinned" if is_pinned else str(entry["status"]).replace("_", " ").capitalize()
        age = date.today() - datetime.fromisoformat(entry["updated_at"]).astimezone().date()
        return next((group for group, days in _DATE_GROUPS.items() if age.days <= days), "Older")

    order = (*_STATUS_GROUPS, *_DATE_GROUPS, "Older")
    labelled = [entry | {"group": group_of(entry)} for entry in entries]
    return sorted(labelled, key=lambda entry: order.index(entry["group"]))


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def question_file(profile: Profile, session_id: str) -> Path:
    """Return the file that holds a running turn's question until it is answered."""
    return profile.task_directory(session_id) / "question.json"


def typed_messages(database: Database, root: Path) -> list[str]:
    """Return what was typed in the project's latest sessions, oldest first."""
    scope, places = in_project(root)
    rows = database.query(
        "SELECT body FROM records WHERE kind = ? AND origin = 'user' AND session_id IN ("
        f" SELECT id FROM sessions WHERE {scope} AND parent_id IS NULL"
        " ORDER BY updated_at DESC LIMIT ?) ORDER BY id",
        (Prompt.kind, *places, _SESSIONS),
    )
    return [json.loads(row["body"])["typed"] for row in rows]


def usage_by(
    database: Database, key: UsageKey, since: float, only: str | None = None
) -> dict[str, list[Usage]]:
    """Return the usage of each turn, on any branch: a restore gives no money back.

    `only` is the id of the one session to count.
    """
    # A record that is older than its session was copied or imported, and paid for elsewhere.
    # A sub-agent's usage is in its parent's outcome.
    rows = database.query(
        "SELECT session_id, workspace, turn, kind, records.created_at,"
        " json_extract(body, iif(kind = 'outcome', '$.result.model', '$.model')) AS model,"
        " json_extract(body, iif(kind = 'outcome', '$.result.usage', '$.usage')) AS usage"
        " FROM sessions JOIN records ON session_id = sessions.id"
        " WHERE updated_at >= ? AND parent_id IS NULL AND origin != 'imported'"
        f" AND records.created_at >= sessions.created_at {'AND sessions.id = ?' if only else ''}"
        " AND kind IN ('setup', 'response', 'outcome') ORDER BY records.id",
        [since, only] if only else [since],
    )
    models: dict[str, str] = {}
    turns: dict[str, tuple[float, str, bytes, str, list[str]]] = {}
    for session, workspace, turn, kind, moment, model, counts in rows:
        models[session] = model or models.get(session, "unknown")
        # A killed turn's outcome names no model and counts nothing, so its replies are added up.
        if counts and moment >= since and (model or kind == "response"):
            earlier = turns[turn][-1] if kind == "response" and turn in turns else []
            turns[turn] = moment, models[session], workspace, session, [*earlier, counts]
    groups: dict[str, list[Usage]] = {}
    for moment, model, workspace, session, parts in turns.values():
        day, project = date.fromtimestamp(moment).isoformat(), os.fsdecode(workspace)
        label = {"day": day, "model": model, "project": project, "session": session}[key]
        first, *rest = (decode(Usage, json.loads(part)) for part in parts)
        groups.setdefault(label, []).append(sum(rest, first))
    return dict(sorted(groups.items()))
