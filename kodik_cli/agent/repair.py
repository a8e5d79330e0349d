"""Closing what a stopped or killed turn left open, so that the next request is valid."""

from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from kodik_cli.agent.result import Failure, Result, TurnResult
from kodik_cli.codec import load_json
from kodik_cli.messages import ToolCall, ToolData, ToolOutput
from kodik_cli.sessions.log import SessionLog, read_records
from kodik_cli.sessions.records import (
    ApprovalAsked,
    CallResult,
    CallStart,
    Outcome,
    Prompt,
    Response,
)
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import sub_sessions

_INTERRUPTED = ToolOutput(
    "This call was interrupted, effects unknown. Look before you repeat it.",
    ok=False,
    summary="interrupted",
)
_NOT_RUN = ToolOutput("This call did not run: the turn ended first.", ok=False, summary="not run")
_NOT_APPROVED = ToolOutput(
    "This call did not run: it needed the user's approval, which was not given.",
    ok=False,
    summary="not run",
)


def answer_open_calls(log: TurnLog) -> list[CallResult]:
    if not (calls := log.state.unanswered.values()):
        return []
    transcripts = _unlinked_transcripts(log.session)
    bodies = (record.body for record in reversed(log.records))
    since_reply = takewhile(lambda body: not isinstance(body, Response), bodies)
    started = {body.call_id for body in since_reply if isinstance(body, CallStart)}
    awaits_approval = isinstance(log.records[-1].body, ApprovalAsked)
    results: list[CallResult] = []
    for call in calls:
        if call.id in started:
            output = _INTERRUPTED
        else:
            output = _NOT_APPROVED if awaits_approval and not results else _NOT_RUN
        goal = _goal(call)
        if child := next((id for id, its_goal in transcripts.items() if its_goal == goal), None):
            output = replace(output, data=ToolData(session_id=child))
            del transcripts[child]
        results.append(CallResult(call.id, call.name, call.name, output))
    return results


def close_killed_turn(session: SessionLog) -> None:
    ends = (r for r in reversed(session.records) if isinstance(r.body, (Prompt, Outcome)))
    last = next(ends, None)
    if last is not None and isinstance(last.body, Prompt):
        log = TurnLog(session, last.turn)
        log.commit(*answer_open_calls(log), Outcome(killed_result(session.session_id)))


def killed_result(session_id: str) -> Result:
    error = Failure("stopped", "The process that ran this turn died. Continue with -c.")
    return TurnResult(session_id, None, "stopped", 130, error=error).to_json()


def _unlinked_transcripts(session: SessionLog) -> dict[str, str]:
    """Return, by id, the goals of the last reply's sub-agents that never reported."""
    database, records = session.database, session.records
    reply = next(record for record in reversed(records) if isinstance(record.body, Response))
    linked = {r.body.output.data.session_id for r in records if isinstance(r.body, CallResult)}
    return {
        child.id: record.body.typed
        for child in sub_sessions(database, session.session_id)
        if child.created_at >= reply.created_at and child.id not in linked
        for record in read_records(database, child.id)
        if isinstance(record.body, Prompt)
    }


def _goal(call: ToolCall) -> object:
    from kodik_cli.tools.spellings import real_call

    with suppress(ValueError, KeyError, TypeError):
        return load_json(real_call(call, ()).arguments, strict=False)["goal"]
    return None
