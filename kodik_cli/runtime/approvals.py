"""Getting a yes or a no: from the person at the terminal, or from `kodik session approve`."""

import threading
from contextlib import suppress
from dataclasses import replace

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.errors import ConflictError, NotFoundError
from kodik_cli.events import Approval, Emit, Event, Notice
from kodik_cli.ports import ApprovalRequest, CallInfo, Decision, Person
from kodik_cli.runtime.channel import Signal
from kodik_cli.runtime.control import POLL_SECONDS, decide
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.records import ApprovalAsked, ApprovalGiven
from kodik_cli.sessions.state import TurnLog


class Approver:
    def __init__(
        self, log: TurnLog, person: Person | None, waits: bool, cancel: CancelToken, emit: Emit
    ) -> None:
        self._log = log
        self._person = person
        self._waits = waits
        self._cancel = cancel
        self._emit = emit
        self._open: dict[str, CancelToken] = {}
        self._answers: dict[str, Decision] = {}

    def __call__(
        self, request: ApprovalRequest, remember: tuple[str, ...], attempt: int | None = None
    ) -> Decision | None:
        if self._person is None and not self._waits:
            return None
        request_id, tool, summary = request.id, request.call.tool, request.call.title
        with self._cancel.child() as waiting:
            self._open = {request_id: waiting}
            self._log.commit(ApprovalAsked(request_id, tool, summary, request.detail))
            if self._person is None:
                session_id = self._log.session.session_id
                hint = f"Answer with `kodik session approve {session_id}`, or deny."
                self._emit(Notice(f"Waiting for approval: {summary}\n{hint}", "warning"))
            self._emit(replace(request.event("asked"), attempt=attempt))
            try:
                decision = self._ask(request, waiting)
            except Cancelled:
                self._cancel.check()
                decision = self._answers[request_id]
        approved = decision.answer != "no"
        kept = remember if decision.answer == "always" else ()
        kept += (decision.grant.key,) if decision.grant else ()
        self._log.commit(ApprovalGiven(request_id, approved, kept))
        self._emit(replace(request.event("approved" if approved else "denied"), attempt=attempt))
        return decision

    def receive(self, signal: Signal) -> None:
        if waiting := self._open.get(signal.target):
            decision = Decision("yes" if signal.action == "yes" else "no", signal.instruction)
            self._answers.setdefault(signal.target, decision)
            waiting.cancel("stop")

    def _ask(self, request: ApprovalRequest, waiting: CancelToken) -> Decision:
        if self._person:
            return self._person.approve(request, waiting)
        while True:
            waiting.sleep(3600)


def relaying(handle: SessionHandle, person: Person | None, cancel: CancelToken, emit: Emit) -> Emit:
    """Return `emit` for another process's events, with its approvals put to the person here."""

    def relay(event: Event) -> None:
        emit(event)
        if person and isinstance(event, Approval):
            _relay_approval(handle, event, person, cancel)

    return relay


def _relay_approval(
    handle: SessionHandle, event: Approval, person: Person, cancel: CancelToken
) -> None:
    """Ask the person for as long as the other process asks."""
    asked = handle.pending_approval()
    if asked is None or asked.id != event.id:
        return

    def end_prompt_when_over() -> None:
        with suppress(Cancelled):
            while handle.pending_approval() == asked:
                prompt.sleep(POLL_SECONDS)
            prompt.cancel("stop")

    call = CallInfo(event.call_id, event.tool, event.kind, event.summary, event.paths)
    request = ApprovalRequest(asked.id, call, "", asked.detail, False)
    with cancel.child() as prompt:
        watcher = threading.Thread(target=end_prompt_when_over)
        watcher.start()
        try:
            decide(handle, person.approve(request, prompt), asked.id, cancel)
        except (Cancelled, ConflictError, NotFoundError):
            # It was answered elsewhere, or its turn has ended. The next events say which.
            cancel.check()
        finally:
            prompt.cancel("stop")
            watcher.join()
