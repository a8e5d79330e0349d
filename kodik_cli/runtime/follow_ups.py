"""The limits that a message takes over from the turn before it, if that did not finish."""

from typing import Any

from kodik_cli.events import Emit, Notice
from kodik_cli.options import RULES, TurnOptions
from kodik_cli.runtime.combining import inherited, lacking
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.log import latest_record, went_without_project
from kodik_cli.sessions.records import Prompt

# An answer to a question is a part of the same work, so these hold for it too.
_FOR_AN_ANSWER = ("schema", *(path for path in RULES if path.startswith("budget.")))
# Marks the limits of unfinished work, which a turn that only talks about it passes on.
_UNFINISHED = "unfinished"


def follow_up(
    handle: SessionHandle, own: TurnOptions, mode: str, emit: Emit, *, is_queued: bool = False
) -> tuple[TurnOptions, dict[str, Any]]:
    """Return the message's options, and the limits to record with it for the next one.

    One that `is_queued` took over what it should when it was added, but for the session's own.
    """
    earlier, is_unfinished = _earlier_limits(handle, is_queued)
    old = TurnOptions().with_values(earlier)
    answering = {p: earlier[p] for p in _FOR_AN_ANSWER if p in earlier and own.get(p) is None}
    whole = own.with_values(inherited(own, old) | answering)
    options = whole.usable_in(mode)
    if kept := lacking(own, options):
        source = "the unfinished turn's" if is_unfinished else "the session's"
        emit(Notice(f"This message keeps {source} {' and '.join(kept)}."))
    limits = inherited(TurnOptions(), whole)
    # The session remembers its level of reasoning.
    limits.pop("reasoning", None)
    limits |= {path: whole.get(path) for path in _FOR_AN_ANSWER if whole.get(path) is not None}
    if is_unfinished and mode in RULES["check"].not_in:
        limits[_UNFINISHED] = True
    return options, limits


def _earlier_limits(handle: SessionHandle, is_queued: bool) -> tuple[dict[str, Any], bool]:
    record = latest_record(handle.database, handle.id, Prompt)
    limits = record.body.limits if record and isinstance(record.body, Prompt) else None
    # An imported check would be a stranger's command, and an apply by hand records no limits.
    if not record or limits is None or record.origin == "imported":
        is_closed = went_without_project(handle.database, handle.id)
        return {"project_context": False} if is_closed else {}, False
    status = (handle.result_of(record.turn) or {}).get("status")
    is_unfinished = not is_queued and (status != "done" or _UNFINISHED in limits)
    paths = RULES.keys() & limits if is_unfinished else {"project_context"} & limits.keys()
    if status != "question":
        paths -= {*_FOR_AN_ANSWER}
    return {path: _as_tuples(limits[path]) for path in paths}, is_unfinished


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
