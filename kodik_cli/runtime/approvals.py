"""Getting approvals and answers: from the person at the terminal, or from another process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from kodik_cli.atomic import write_atomically
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.codec import dumps
from kodik_cli.errors import ConflictError, NotFoundError
from kodik_cli.events import Approval, Emit, Event, Notice
from kodik_cli.ports import ApprovalRequest, CallInfo, Decision, Person, Question
from kodik_cli.runtime.channel import OpenQuestion, Signal, answer_file
from kodik_cli.runtime.control import POLL_SECONDS, answer, decide
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.records import ApprovalAsked, ApprovalGiven
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import new_id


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
        with self._log.lock, self._cancel.child() as waiting:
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


class SharedPerson:
    """Puts a question to the person here, and lets any other process see and answer it too."""

    def __init__(self, person: Person, handle: SessionHandle, emit: Emit) -> None:
        self._person = person
        self._emit = emit
        self._handle = handle
        self._open: dict[str, CancelToken] = {}
        self._answers: dict[str, Signal] = {}

    def approve(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        return self._person.approve(request, cancel)

    def answer(self, question: Question, cancel: CancelToken) -> str | None:
        asked = OpenQuestion(new_id(), question.question, question.options)
        with cancel.child() as waiting:
            self._open = {asked.id: waiting}
            _publish(self._handle.question_file, asked)
            try:
                return self._person.answer(question, waiting)
            except Cancelled:
                cancel.check()
                signal = self._answers[asked.id]
                _publish(answer_file(self._handle.directory), signal)
                self._emit(Notice(f"Answered elsewhere: {signal.instruction}"))
                return signal.instruction
            finally:
                self._handle.question_file.unlink(missing_ok=True)

    def receive(self, signal: Signal) -> None:
        if waiting := self._open.get(signal.target):
            self._answers.setdefault(signal.target, signal)
            waiting.cancel("stop")


def _publish(file: Path, value: object) -> None:
    write_atomically(file, dumps(value).encode(), mode=0o600, durable=False)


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
    call = CallInfo(event.call_id, event.tool, event.kind, event.summary, event.paths)
    request = ApprovalRequest(asked.id, call, "", asked.detail, False)
    with _asking_while(lambda: handle.pending_approval() == asked, cancel) as prompt:
        decide(handle, person.approve(request, prompt), asked.id, cancel)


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
