"""The holder of a session's lock: it records messages, runs their turns and works the queue."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, cast

from kodik_cli.agent.meter import ran_out
from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.agent.repair import close_killed_turn
from kodik_cli.agent.result import Result, TurnResult
from kodik_cli.agent.turn import Turn
from kodik_cli.cancel import CancelToken, Reason
from kodik_cli.errors import KodikError, explain
from kodik_cli.events import Emit, Event, Finished, Notice, SessionStarted, Steered
from kodik_cli.messages import Draft, ToolOutput
from kodik_cli.options import TurnOptions
from kodik_cli.ports import Person
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.queue.store import Item
from kodik_cli.runtime.approvals import Approver, SharedPerson
from kodik_cli.runtime.caller import Caller
from kodik_cli.runtime.channel import Signal, between_turns, listening, publishing
from kodik_cli.runtime.combining import join
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.prepare import prepare_program, prepare_turn, with_message
from kodik_cli.sessions.log import SessionLog, read_records
from kodik_cli.sessions.request import from_kodik
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import new_id
from kodik_cli.sessions.withholding import RecordFilter

# After any other status, queued messages wait, since they may build on the turn's work.
_QUEUE_GOES_ON = ("done", "denied")
_STEERING_LEAD = (
    "The user sent this while you were working. Take it into account, and finish the task."
)


class _QueueChangedError(Exception):
    pass


class Runner:
    def __init__(
        self,
        target: Target,
        person: Person | None,
        cancel: CancelToken,
        emit: Emit,
        caller: Caller | None = None,
    ) -> None:
        self._target = target
        self._caller = caller or Caller()
        self._handle = target.handle
        self._person = person
        self._cancel = cancel
        self._emit = emit
        self._last: Result | None = None
        self._log: TurnLog | None = None

    def prepare(
        self, draft: Draft, options: TurnOptions, joined: Sequence[str] = ()
    ) -> PreparedTurn:
        handle, target, emit = self._handle, self._target, self._emit
        if program := self._caller.program:
            return prepare_program(target, draft, program, options, emit)
        files = handle.profile.task_files(handle.id)
        # Connecting can take minutes, when it downloads a model.
        with between_turns(handle.directory, self._cancel) as cancel:
            turn = prepare_turn(target, draft, options, cancel, emit, files=files, joined=joined)
            return self._past_hooks(turn, cancel, emit)

    def record(self, prepared: PreparedTurn, items: Sequence[Item] = ()) -> TurnLog:
        """Open a turn with the message, in one commit with the receipts of its items."""
        self._cancel.check()
        handle, turn = self._handle, new_id()
        with handle.queue.lock():
            if items and handle.queue.next_items()[: len(items)] != list(items):
                raise _QueueChangedError
            handle.publish_options(prepared.options)
            with handle.queue.taking(items, turn):
                # Nobody else writes to the session, so one reading serves a whole queue.
                if not (log := self._log and self._log.following(turn)):
                    session = SessionLog(handle.database, handle.id)
                    # The turn before this one may have failed to store its outcome.
                    close_killed_turn(session)
                    log = TurnLog(session, turn)
                self._log = log
                log.filter = RecordFilter(prepared.env.withholder(self._emit), prepared.remarks)
                log.commit(prepared.prompt)
                log.session.set_mode(prepared.mode)
        return log

    def run(self, prepared: PreparedTurn, log: TurnLog) -> Result:
        def emit(event: Event) -> None:
            publish(event)
            self._emit(event)

        def receive(signal: Signal) -> None:
            if signal.target == log.turn:
                cancel.cancel(cast(Reason, signal.action))
            approver.receive(signal)

        handle, options = self._handle, prepared.options
        here = None if options.no_input else self._person
        waits = options.permissions.wait_approval and not options.no_input
        with ExitStack() as stack:
            cancel = stack.enter_context(self._cancel.child(options.budget.seconds))
            publish = stack.enter_context(publishing(handle.directory))
            approver = Approver(log, here, waits, cancel, emit)
            person = SharedPerson(here, approver, handle, emit) if here else None
            stack.enter_context(listening(handle.directory, receive))
            session_id, typed = handle.id if handle.is_kept else None, prepared.prompt.typed
            emit(SessionStarted(session_id, log.turn, prepared.mode, prepared.model.name, typed))
            steering = partial(self._take_steering, prepared, log, cancel, emit)
            isolated = None
            if options.isolation.on or (handle.directory / "attempts").exists():
                from kodik_cli.isolation.group import TurnContext
                from kodik_cli.isolation.turn import run_isolated

                # The log's state will be that of all the attempts, so the next turn reads it anew.
                self._log = None
                place = TurnContext(handle, prepared, log, person, approver, steering, self._caller)
                isolated = run_isolated(place, cancel, emit)
            prepared = replace(prepared, run_apart=partial(_run_apart, handle, approver))
            how = person, approver, steering, cancel, emit, self._caller.meter_for(options, emit)
            self._last = (isolated or Turn(prepared, log, *how).run()).to_json()
            if not handle.is_kept:
                self._last |= {"session_id": None, "checkpoint": None}
            emit(Finished(self._last))
            return self._last

    def run_queue(self) -> list[Result]:
        """Run items while there are any to run, and then let go of the session."""
        results = []
        try:
            while items := self._next_or_release(stopped=self._cancel.reason is not None):
                try:
                    texts = [item.draft.text for item in items]
                    prepared = self.prepare(*_merge(items, self._emit), texts)
                    results.append(self.run(prepared, self.record(prepared, items)))
                except _QueueChangedError:
                    continue
                except (KodikError, OSError) as error:
                    results.append(self._hold(items[0], error))
        finally:
            self._handle.release()
        return results

    def leave(self) -> None:
        """Let go of the session, to a background runner if the queue has more."""
        try:
            # A reader that went away after the answer is no reason to keep others waiting.
            if self._next_or_release(stopped=self._cancel.reason not in (None, "pipe")):
                self._handle.hand_over()
        except (KodikError, OSError) as error:
            # The turn's own result is out already, and stands.
            self._emit(Notice(f"The queue was left waiting. {explain(error)}", "warning"))

    def _past_hooks(self, turn: PreparedTurn, cancel: CancelToken, emit: Emit) -> PreparedTurn:
        """Return the turn with what the hooks add to its message. Raise if they refuse it."""
        if turn.hooks is None:
            return turn
        from kodik_cli.hooks.sessions import common_fields, submit_prompt

        handle, prompt, permissions = self._handle, turn.prompt, turn.options.permissions
        common = common_fields(turn.env, handle.id, turn.mode, permissions, turn.model.name)
        records = read_records(handle.database, handle.id) if handle.exists() else []
        seconds = turn.options.budget.seconds
        with cancel.within(seconds, ran_out(f"{seconds or 0:g} s", "--timeout")) as limited:
            added = submit_prompt(turn.hooks, prompt.typed, records, common, limited, emit)
        sent = "\n\n".join((prompt.sent, *map(from_kodik, added)))
        return replace(turn, prompt=replace(prompt, sent=sent))

    def _take_steering(
        self, turn: PreparedTurn, log: TurnLog, cancel: CancelToken, emit: Emit
    ) -> PreparedTurn | None:
        """Record the next message that is aimed at this turn, in one commit with its receipt."""
        handle, queue = self._handle, self._handle.queue
        while item := queue.next_steering(log.turn):
            try:
                files = handle.profile.task_files(handle.id)
                with Trust(handle.profile, turn.env.workspace.root).reporting(emit) as trust:
                    steered = with_message(
                        turn, item.draft, trust, emit, files=files, remarks=[_STEERING_LEAD]
                    )
                steered = self._past_hooks(steered, cancel, emit)
            except (KodikError, OSError) as error:
                failure = TurnResult(handle.id, turn.mode).fail(error).to_json()
                queue.change(item.id, state="held", steers=None, failure=failure)
                text = f"The message {item.id} is held in the queue. {explain(error)}"
                emit(Notice(text, "warning"))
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

    def _next_or_release(self, *, stopped: bool) -> list[Item]:
        # Both under one lock, so that an item added now is either seen or finds the session idle.
        with self._handle.queue.lock():
            items = self._handle.queue.next_items()
            goes_on = self._last is None or self._last["status"] in _QUEUE_GOES_ON
            if items and not stopped and (goes_on or items[0].urgent):
                return items
            self._handle.release()
            return []

    def _hold(self, item: Item, error: Exception) -> Result:
        """Keep a message that cannot be sent, with the reason, until someone sees to it."""
        failure = self._last = TurnResult(self._handle.id, item.options.mode).fail(error).to_json()
        self._handle.queue.change(item.id, state="held", urgent=False, joins=False, failure=failure)
        self._emit(Finished(failure))
        return failure


def _merge(items: Sequence[Item], emit: Emit) -> tuple[Draft, TurnOptions]:
    first, *others = items
    if not others:
        return first.draft, first.options
    attachments = dict.fromkeys(each for item in items for each in item.draft.attachments)
    text = "\n\n".join(item.draft.text for item in items)
    options = join([item.options for item in items], emit)
    return Draft(text, first.draft.cwd, tuple(attachments)), options


def _run_apart(*arguments: Any) -> ToolOutput:
    from kodik_cli.isolation.sub_agent import run_apart

    return run_apart(*arguments)
