"""Going on with an attempt that was not applied, since the conversation stands on its changes."""

import json
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import write_atomically
from kodik_cli.codec import decode, dumps
from kodik_cli.events import Emit, Notice
from kodik_cli.isolation.attempts import Attempt, Attempts
from kodik_cli.options import ResolvedOptions
from kodik_cli.runtime.combining import continuing
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.records import Note, Prompt
from kodik_cli.sessions.state import TurnLog
from kodik_cli.values import value


@value
class _Mark:
    """This names the attempt whose conversation a turn keeps. This is a stored format."""

    number: int
    # The queued messages that were written before the attempt's end was known.
    waiting: tuple[str, ...] = ()


class Resumed(NamedTuple):
    attempt: Attempt
    options: ResolvedOptions


def mark_followed(handle: SessionHandle, turn: str, attempt: Attempt) -> None:
    items = handle.queue.items()
    mark = _Mark(attempt.number, tuple(i.id for i in items if not (i.urgent or i.steers)))
    write_atomically(attempt.folder.with_name(f"{turn}.json"), dumps(mark).encode(), mode=0o600)


def resume(
    handle: SessionHandle, root: Path, log: TurnLog, options: ResolvedOptions, emit: Emit
) -> Resumed | None:
    """Return the attempt that the turn goes on from. If it drops one, the model is told so."""
    attempts = Attempts(handle.profile, handle.id, root)
    # A summary by hand has a turn's id of its own, and no message.
    turns = (record.turn for record in reversed(log.records) if isinstance(record.body, Prompt))
    last = next((turn for turn in turns if turn != log.turn), "")
    try:
        mark = decode(_Mark, json.loads((attempts.folder / f"{last}.json").read_bytes()))
    except FileNotFoundError:
        return None
    attempt = attempts.get(mark.number)
    if attempt and attempt.facts.applied:
        return None
    receipts = map(handle.queue.receipt, mark.waiting)
    if attempt is None or any(receipt and receipt.turn == log.turn for receipt in receipts):
        log.commit(
            Note("What you changed in the last turn was not applied: the files are as before.")
        )
        return None
    emit(Notice(f"Going on from attempt {attempt.number}, still isolated."))
    options = continuing(options, attempt.facts.options)
    with handle.queue.lock():
        handle.publish_options(options)
    return Resumed(attempt, options)


def forget_marks(attempts: Attempts, attempt: Attempt) -> None:
    """Remove the mark of an applied attempt, so that dropping it does not read as a loss."""
    if attempt.facts.applied:
        (attempts.folder / f"{attempt.facts.turn}.json").unlink(missing_ok=True)
