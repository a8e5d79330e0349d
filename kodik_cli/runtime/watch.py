"""Following, and waiting for, turns that another process runs."""

from collections.abc import Sequence
from contextlib import closing

from kodik_cli.agent.repair import killed_result
from kodik_cli.agent.result import Result
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ConflictError, NotFoundError
from kodik_cli.events import Approval, Emit, Event, Finished, Notice, SessionStarted
from kodik_cli.runtime.approvals import APPROVAL_HINT
from kodik_cli.runtime.channel import EventReader
from kodik_cli.runtime.control import POLL_SECONDS
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.log import latest_record
from kodik_cli.sessions.records import Outcome


def last_result(handle: SessionHandle) -> Result | None:
    with handle.queue.lock():
        if handle.open_turn() and not handle.is_running():
            return killed_result(handle.id)
    ending = latest_record(handle.database, handle.id, Outcome)
    return handle.result_of(ending.turn) if ending else None


def wait_until_idle(
    handles: Sequence[SessionHandle], cancel: CancelToken, emit: Emit
) -> list[Result]:
    held_before = {item.id for handle in handles for item in handle.queue.items() if item.failure}
    told: set[str] = set()
    while running := [handle for handle in handles if handle.is_running()]:
        for handle in running:
            _announce(handle, told, emit)
        cancel.sleep(POLL_SECONDS)
    results = []
    for handle in handles:
        unsent = (i.failure for i in handle.queue.items() if i.failure and i.id not in held_before)
        if not (result := next(unsent, None) or last_result(handle)):
            raise NotFoundError(f"Session {handle.id} has no finished turn.")
        results.append(result)
    return results


def wait_for_item(handle: SessionHandle, item_id: str, cancel: CancelToken, emit: Emit) -> Result:
    def on_event(event: Event) -> None:
        if isinstance(event, Approval):
            _announce(handle, told, emit)

    start, told = wait_for_start(handle, item_id, cancel, rescue=False), set[str]()
    return relay_turn(handle, start, cancel, on_event) if isinstance(start, str) else start


def _announce(handle: SessionHandle, told: set[str], emit: Emit) -> None:
    """Say that the session waits for its user, unless that request is among those `told`."""
    if (request := handle.pending_approval()) and request.id not in told:
        told.add(request.id)
        hint = APPROVAL_HINT.format(handle.id)
        emit(Notice(f"{handle.id} awaits approval: {request.summary}\n{hint}", "warning"))
    elif (asked := handle.pending_question()) and asked.id not in told:
        told.add(asked.id)
        hint = f"Answer with `kodik session answer {handle.id} TEXT`."
        emit(Notice(f"{handle.id} asks: {asked.question}\n{hint}", "warning"))


def wait_for_start(
    handle: SessionHandle, item_id: str, cancel: CancelToken, *, rescue: bool
) -> str | Result:
    """Return the item's turn once it has begun, or the failure that kept it from being sent.

    With `rescue`, a queue whose runner has died gets another.
    """
    while True:
        with handle.queue.lock():
            receipt, item = handle.queue.receipt(item_id), handle.queue.get(item_id)
            if receipt and receipt.turn:
                return receipt.turn
            if item is None:
                raise NotFoundError(f"The queue has no item {item_id}; it may have been removed.")
            if item.failure:
                return item.failure
            if item.state == "held":
                hint = f"kodik queue send -s {handle.id} {item_id}"
                raise ConflictError(f"The message is held in the queue. Send it with `{hint}`.")
            if rescue and handle.is_abandoned() and handle.acquire():
                handle.hand_over()
            elif not handle.is_running():
                hint = f"kodik queue run -s {handle.id}"
                raise ConflictError(f"The session stopped with the message queued. Use `{hint}`.")
        cancel.sleep(POLL_SECONDS)


def relay_turn(handle: SessionHandle, turn: str, cancel: CancelToken, emit: Emit) -> Result:
    """Emit a turn's events, from its start, and return its result."""
    is_ours = has_begun = is_over = False
    with closing(EventReader(handle.directory)) as reader:
        while not is_over:
            # Asked before reading, so that the last read has all that the turn said.
            is_over = not handle.is_running() or handle.result_of(turn) is not None
            for event in reader.read():
                if isinstance(event, SessionStarted):
                    is_ours = event.turn == turn
                    has_begun |= is_ours
                if is_ours:
                    emit(event)
                    if isinstance(event, Finished):
                        return event.result
            if not is_over:
                cancel.sleep(POLL_SECONDS)
    result = handle.result_of(turn) or killed_result(handle.id)
    if not has_begun:
        emit(SessionStarted(handle.id, turn, result["mode"], result["model"]))
    emit(Finished(result))
    return result


def follow(handle: SessionHandle, cancel: CancelToken, emit: Emit) -> Result | None:
    """Emit the running turn's events and all later ones, until the session is idle."""
    last = None
    with closing(EventReader(handle.directory)) as reader:
        is_running = handle.is_running()
        events = reader.read() if is_running else []
        ends = (place for place, event in enumerate(events, 1) if isinstance(event, Finished))
        events = events[max(ends, default=0) :]
        while events or is_running:
            for last in events:
                emit(last)
            cancel.sleep(POLL_SECONDS)
            is_running, events = handle.is_running(), reader.read()
    if isinstance(last, Finished):
        return last.result
    if result := last_result(handle):
        emit(Finished(result))
    return result
