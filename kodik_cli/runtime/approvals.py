"""Getting approvals and answers: from the person at the terminal, or from another process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from kodik_cli.atomic import write_atomically
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.codec import dumps
from kodik_cli.errors import ConflictError, NotFoundError
from kodik_cli.events import Approval, Emit, Event, Notice
from kodik_cli.ports import ApprovalRequest, CallInfo, Decision, Person, Question
from kodik_cli.runtime.channel import ANSWER_FILE, OpenQuestion, Signal
from kodik_cli.runtime.control import POLL_SECONDS, answer, decide
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.records import ApprovalAsked, ApprovalGiven
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import new_id
from kodik_cli.values import value

T = TypeVar("T")
APPROVAL_HINT = "Answer with `kodik session approve {}`, or deny."


class Approver:
    def __init__(
        self, log: TurnLog, person: Person | None, waits: bool, cancel: CancelToken, emit: Emit
    ) -> None:
        self._log = log
        self._person = person
        self._waits = waits
        self._cancel = cancel
        self._emit = emit
        # By the id of each approval or question.
        self._open: dict[str, CancelToken] = {}
        self._signals: dict[str, Signal] = {}

    def __call__(
        self, request: ApprovalRequest, remember: tuple[str, ...], attempt: int | None = None
    ) -> Decision | None:
        if self._person is None and not self._waits:
            return None

        def ask(waiting: CancelToken) -> Decision:
            call = request.call
            self._log.commit(ApprovalAsked(request.id, call.tool, call.title, request.detail))
            if self._person is None:
                hint = APPROVAL_HINT.format(self._log.session.session_id)
                self._emit(Notice(f"Waiting for approval: {call.title}\n{hint}", "warning"))
            self._emit(replace(request.event("asked"), attempt=attempt))
            while self._person is None:
                waiting.sleep(3600)
            return self._person.approve(request, waiting)

        with self._log.lock:
            decision = self.first_reply(request.id, ask, self._cancel)
        if isinstance(decision, Signal):
            decision = Decision("yes" if decision.action == "yes" else "no", decision.instruction)
        approved = decision.answer != "no"
        kept = remember if decision.answer == "always" else ()
        kept += (decision.grant.key,) if decision.grant else ()
        self._log.commit(ApprovalGiven(request.id, approved, kept))
        self._emit(replace(request.event("approved" if approved else "denied"), attempt=attempt))
        return decision

    def first_reply(
        self, id: str, ask: Callable[[CancelToken], T], cancel: CancelToken
    ) -> T | Signal:
        """Return what `ask` gets here, unless a signal from another process comes before."""
        with cancel.child() as self._open[id]:
            try:
                return ask(self._open[id])
            except Cancelled:
                cancel.check()
                return self._signals[id]

    def receive(self, signal: Signal) -> None:
        if waiting := self._open.get(signal.target):
            self._signals.setdefault(signal.target, signal)
            waiting.cancel("stop")


@value
class SharedPerson:
    """Puts a question to the person here, and lets any other process see and answer it too."""

    person: Person
    approver: Approver
    handle: SessionHandle
    emit: Emit

    def approve(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        return self.person.approve(request, cancel)

    def answer(self, question: Question, cancel: CancelToken) -> str | None:
        asked = OpenQuestion(new_id(), question.question, question.options)
        publish = partial(write_atomically, mode=0o600, durable=False)
        publish(self.handle.question_file, dumps(asked).encode())
        try:
            ask = partial(self.person.answer, question)
            reply = self.approver.first_reply(asked.id, ask, cancel)
            if not isinstance(reply, Signal):
                return reply
            publish(self.handle.directory / ANSWER_FILE, dumps(reply).encode())
            self.emit(Notice(f"Answered elsewhere: {reply.instruction}"))
            return reply.instruction
        finally:
            self.handle.question_file.unlink(missing_ok=True)


def relaying(handle: SessionHandle, person: Person | None, cancel: CancelToken, emit: Emit) -> Emit:
    """Return `emit` for another process's events, with its approvals put to the person here."""

    def relay(event: Event) -> None:
        emit(event)
        if not (person and isinstance(event, Approval)):
            return
        if (asked := handle.pending_approval()) and asked.id == event.id:
            call = CallInfo(event.call_id, event.tool, event.kind, event.summary, event.paths)
            request = ApprovalRequest(asked.id, call, "", asked.detail, False)
            with _asking_while(lambda: handle.pending_approval() == asked, cancel) as prompt:
                decide(handle, person.approve(request, prompt), asked.id, cancel)

    return relay


def relay_question(handle: SessionHandle, person: Person, cancel: CancelToken) -> None:
    """Put another process's question, if it has one, to the person here."""
    if asked := handle.pending_question():
        with _asking_while(lambda: handle.pending_question() == asked, cancel) as prompt:
            text = person.answer(Question(asked.question, asked.options), prompt)
            answer(handle, asked, text or "", cancel)


@contextmanager
def _asking_while(is_open: Callable[[], bool], cancel: CancelToken) -> Iterator[CancelToken]:
    def end_prompt_when_over() -> None:
        with suppress(Cancelled):
            while is_open():
                prompt.sleep(POLL_SECONDS)
            prompt.cancel("stop")

    with cancel.child() as prompt:
        watcher = threading.Thread(target=end_prompt_when_over)
        watcher.start()
        try:
            yield prompt
        except (Cancelled, ConflictError, NotFoundError):
            # It was answered elsewhere, or its turn has ended. The next events say which.
            cancel.check()
        finally:
            prompt.cancel("stop")
            watcher.join()
