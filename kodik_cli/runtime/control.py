"""Steering, stopping and answering a session that another process may be running."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from kodik_cli.cancel import Cancelled, CancelToken, Reason
from kodik_cli.codec import dumps
from kodik_cli.errors import ConflictError, NotFoundError, UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.options import TurnOptions
from kodik_cli.ports import Decision
from kodik_cli.queue.store import NEXT_TURN, Item
from kodik_cli.runtime.channel import ANSWER_FILE, BETWEEN_TURNS, OpenQuestion, Signal
from kodik_cli.runtime.combining import cutting_in, inherited, lacking
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.log import SessionLog, last_where
from kodik_cli.sessions.records import ApprovalAsked, ApprovalGiven

POLL_SECONDS = 0.02
# A signal has to fit into an empty pipe.
_ANSWER_BYTES = 8000


def stop_turn(handle: SessionHandle, turn: str, cancel: CancelToken) -> None:
    while handle.is_running() and handle.open_turn() == turn:
        handle.signal("stop", turn)
        cancel.sleep(POLL_SECONDS)


def stop(handle: SessionHandle, cancel: CancelToken) -> bool:
    """Return once the session is idle, or runs a message that was sent to replace the turn.

    False: it was idle already.
    """
    was_running = handle.is_running()
    while handle.is_running():
        if turn := handle.open_turn():
            stop_turn(handle, turn, cancel)
            # The turn may have ended by itself just then, and the queue gone on.
            if (handle.result_of(turn) or {}).get("status") == "stopped":
                while handle.is_running() and not handle.open_turn():
                    cancel.sleep(POLL_SECONDS)
                break
        else:
            handle.signal("stop", BETWEEN_TURNS)
            cancel.sleep(POLL_SECONDS)
    return was_running


def push_through(handle: SessionHandle, item_id: str, cancel: CancelToken, emit: Emit) -> None:
    """Stop whatever runs ahead of an urgent item, and return once it is no longer pending."""
    cut: str | None = None
    while True:
        # Under the lock, the open turn cannot turn out to be the item's own.
        with handle.queue.lock():
            item = handle.queue.get(item_id)
            if item is None or item.state == "held":
                return
            if handle.acquire():
                handle.hand_over()
            elif turn := handle.open_turn():
                if turn != cut and (old := handle.published_options()):
                    own = [each.options for each in handle.queue.joined_by(item)]
                    handle.queue.change(item.id, options=cutting_in(own, old.given, emit))
                handle.signal("replace", cut := turn)
        cancel.sleep(POLL_SECONDS)


def acquire_unless_busy(handle: SessionHandle, cancel: CancelToken) -> bool:
    """Take the session, or return False if a turn runs, whose runner will see to the queue."""
    while not handle.acquire():
        if handle.open_turn():
            return False
        cancel.sleep(POLL_SECONDS)
    return True


def decide(
    handle: SessionHandle, decision: Decision, request_id: str | None, cancel: CancelToken
) -> ApprovalAsked:
    request = handle.pending_approval()
    if request is None:
        raise NotFoundError(f"Session {handle.id} is not waiting for an approval.")
    if request_id not in (None, request.id):
        raise ConflictError(f"Request {request_id} is over. Now asked: {request.summary}")
    while handle.pending_approval() == request:
        handle.signal(decision.answer, request.id, decision.instruction)
        cancel.sleep(POLL_SECONDS)
    condition = "json_extract(body, '$.id') = ?"
    given = last_where(handle.database, handle.id, ApprovalGiven, condition, request.id)
    approved = given.approved if given else None
    if approved != (decision.answer != "no"):
        fate = {True: "was approved", False: "was denied", None: "ended with its turn"}[approved]
        raise ConflictError(f"Request {request.id} {fate} before this answer came.")
    return request


def answer(handle: SessionHandle, question: OpenQuestion, text: str, cancel: CancelToken) -> None:
    signal = Signal("answer", question.id, text)
    sent, receipt = dumps(signal).encode(), handle.directory / ANSWER_FILE
    if len(sent) > _ANSWER_BYTES:
        raise UsageError(f"An answer from elsewhere may have about {_ANSWER_BYTES:,} bytes.")
    while handle.pending_question() == question:
        handle.signal(*signal)
        cancel.sleep(POLL_SECONDS)
    if not (receipt.exists() and receipt.read_bytes() == sent):
        raise ConflictError(f"Question {question.id} was over before this answer came.")


@contextmanager
def take_over(
    handle: SessionHandle, cancel: CancelToken, reason: Reason = "stop"
) -> Iterator[SessionLog]:
    """Stop the running turn, if any, and be the session's writer."""
    while not handle.acquire():
        if turn := handle.open_turn():
            handle.signal(reason, turn)
        cancel.sleep(POLL_SECONDS)
    try:
        yield SessionLog(handle.database, handle.id)
    except (Cancelled, KeyboardInterrupt):
        handle.release()
        raise
    finally:
        handle.step_aside()


def steering(handle: SessionHandle, item: Item, emit: Emit) -> Item:
    """Return the item, aimed at the running turn if any. Call it under the queue's lock."""
    if handle.is_held or not handle.is_running():
        return item
    turn, own, old = handle.open_turn(), item.options, handle.published_options()
    # Those of a turn that is still getting ready are not known.
    running = old or TurnOptions(own.mode, own.model)
    if not running.isolation.takes_steering:
        emit(Notice("Attempts are running at once, so the message waits, and is isolated too."))
    elif flags := lacking(running, own, exact=["first", "least", "checks"]):
        text = f"A steering message runs with the turn's options, so without {', '.join(flags)}."
        emit(Notice(text, "warning"))
    if old:
        # For when it gets a turn of its own.
        own = own.with_values(inherited(own, old.given.usable_in(own.mode)))
    return replace(item, options=own, steers=turn or NEXT_TURN)
