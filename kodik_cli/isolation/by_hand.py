"""Applying a kept attempt later. That is a turn of its own, so that it has a checkpoint."""

from contextlib import closing
from pathlib import Path

from kodik_cli.agent.result import TurnResult
from kodik_cli.attempts.store import Attempt
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.errors import ConflictError
from kodik_cli.events import Emit, Notice
from kodik_cli.isolation.applying import apply_attempt
from kodik_cli.isolation.copier import Copier
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.log import SessionLog, latest_record
from kodik_cli.sessions.records import Outcome, Prompt
from kodik_cli.sessions.request import from_kodik
from kodik_cli.sessions.store import new_id
from kodik_cli.text import some_of, valid_unicode
from kodik_cli.workspace.bounds import require_root


def apply_by_hand(
    handle: SessionHandle,
    root: Path,
    attempt: Attempt,
    cancel: CancelToken,
    emit: Emit,
    *,
    checks: bool,
) -> TurnResult:
    require_root(root)
    if not handle.acquire():
        raise ConflictError(f"Session {handle.id} is running. Wait for it, or stop it.")
    log, typed = SessionLog(handle.database, handle.id), f"kodik attempt apply {attempt.number}"
    result = TurnResult(handle.id, handle.last_mode())

    def begin(files: list[str]) -> Batch:
        turn = _half_applied_in(handle, attempt, typed) or new_id()
        if batch := Batch.of_turn(handle.database, turn):
            result.checkpoint = turn
            return batch
        sent = f"The user applied attempt {attempt.number}. Changed: {some_of(files) or 'nothing'}."
        level = handle.last_reasoning()
        with handle.database.transaction():
            log.append(
                turn, Prompt(typed, from_kodik(valid_unicode(sent)), str(root), reasoning=level)
            )
            result.checkpoint = turn
            return Batch.begin(handle.database, handle.id, turn)

    try:
        with attempt.held(cancel), closing(Copier(handle, root, cancel, emit)) as copier:
            facts = attempt.facts
            if facts.options.check and not facts.verified:
                emit(Notice(f"Attempt {attempt.number} has not passed its check.", "warning"))
            checks = checks and facts.verified
            result.changed_files = apply_attempt(attempt, copier, begin, checks=checks)
    except BaseException as error:
        result.fail(error)
        raise
    finally:
        if result.checkpoint:
            log.append(result.checkpoint, Outcome(result.to_json()))
        handle.step_aside()
    return result


def _half_applied_in(handle: SessionHandle, attempt: Attempt, typed: str) -> str | None:
    """The last turn, if a kill cut its apply short. The rest joins it, to be taken back as one."""
    facts, last = attempt.facts, latest_record(handle.database, handle.id, Prompt)
    if facts.applying and last and isinstance(last.body, Prompt):
        return last.turn if last.turn == facts.turn or last.body.typed == typed else None
    return None
