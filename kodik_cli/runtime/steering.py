"""Messages that join the running turn at its next step, and do not wait for its end."""

from collections.abc import Callable
from dataclasses import replace

from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.agent.result import TurnResult
from kodik_cli.errors import KodikError, explain
from kodik_cli.events import Emit, Notice, Steered
from kodik_cli.options import TurnOptions
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.queue.store import NEXT_TURN, Item
from kodik_cli.runtime.combining import inherited, lacking
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.runtime.prepare import with_message
from kodik_cli.sessions.state import TurnLog

_LEAD = "The user sent this while you were working. Take it into account, and finish the task."


def steering(handle: SessionHandle, item: Item, emit: Emit) -> Item:
    """The item, aimed at the running turn if there is one. Call it under the queue's lock."""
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


def must_wait(handle: SessionHandle) -> bool:
    """Tell whether a steering message has to wait for the running turn's end."""
    options = handle.published_options()
    return options is not None and not options.isolation.takes_steering


def take_steering(
    handle: SessionHandle,
    turn: PreparedTurn,
    log: TurnLog,
    emit: Emit,
    past_hooks: Callable[[PreparedTurn], PreparedTurn] = lambda turn: turn,
) -> PreparedTurn | None:
    """Record the next message that is aimed at this turn, in one commit with its receipt."""
    queue = handle.queue
    while item := queue.next_steering(log.turn):
        try:
            files = handle.profile.task_files(handle.id)
            with Trust(handle.profile, turn.env.workspace.root).reporting(emit) as trust:
                steered = with_message(turn, item.draft, trust, emit, files=files, remarks=[_LEAD])
            steered = past_hooks(steered)
        except (KodikError, OSError) as error:
            failure = TurnResult(handle.id, turn.mode).fail(error).to_json()
            queue.change(item.id, state="held", steers=None, failure=failure)
            emit(Notice(f"The message {item.id} is held in the queue. {explain(error)}", "warning"))
            continue
        with queue.lock():
            # It may have been edited or removed while it was being made ready.
            if queue.next_steering(log.turn) != item:
                continue
            with queue.taking([item], log.turn):
                log.commit(replace(steered.prompt, steers=True))
        emit(Steered(item.id, steered.prompt.typed))
        return steered
    return None
