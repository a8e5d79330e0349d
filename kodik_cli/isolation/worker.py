"""The process that works in a copy. It runs an ordinary turn over a database in memory.

Records, events, budgets, approvals and steering go through the turn that holds the session.
"""

import os
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from kodik_cli.agent.checking import CheckResult, run_check
from kodik_cli.agent.meter import Meter
from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.agent.result import TurnResult
from kodik_cli.agent.turn import Turn
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import KodikError
from kodik_cli.events import Event, Notice, ignore
from kodik_cli.isolation.link import Parent, outcome_of
from kodik_cli.isolation.orders import Order, Task
from kodik_cli.isolation.spelling import SeenAtRoot, rewrite_paths
from kodik_cli.messages import Draft, Usage
from kodik_cli.options import Budget
from kodik_cli.ports import ApprovalRequest, Decision, Question
from kodik_cli.profile.database import Database
from kodik_cli.profile.trusted_files import lending_trust
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.runtime.prepare import load_environment, prepare_turn
from kodik_cli.sessions.log import NewRecord, SessionLog, read_records
from kodik_cli.sessions.records import Body, Outcome
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import create_session, new_id, sub_sessions
from kodik_cli.tools.gate import Gate

_OUTPUT_BYTES = 8000


class Worker:
    def __init__(self, order: Order, parent: Parent) -> None:
        self._order, self._parent = order, parent
        self._database = Database.in_memory()
        create_session(self._database, order.session_id, order.tree, "", order.options.mode or "")

    def run(self) -> object:
        order = self._order
        with ExitStack() as stack:
            if order.tree != order.root:
                stack.enter_context(lending_trust(order.profile, order.root, order.tree))
                self._set_up()
            if isinstance(order.work, Task):
                return self._outward(self._attempt(order.work))
            assert order.options.check
            return self._run_alone(order.options.check, order.work)

    def emit(self, event: Event) -> None:
        self._parent.emit(self._outward(event))

    def call(self, service: str, *values: object) -> Any:
        return self._parent.call(service, *self._outward(values))

    def _outward(self, value: Any) -> Any:
        return rewrite_paths(value, self._order.tree, self._order.root)

    def _inward(self, value: Any) -> Any:
        return rewrite_paths(value, self._order.root, self._order.tree)

    def _set_up(self) -> None:
        from kodik_cli.attempts.elsewhere import own_programs, require_own_code

        _, _, root, tree, options, _ = self._order
        if (setup := options.isolation.setup) and not (
            run := self._run_alone(setup, "Set-up")
        ).passed:
            raise KodikError(f"The set-up command `{setup}` failed in the copy.\n{run.output}")
        os.environ["PATH"] = os.pathsep.join([*own_programs(tree), *os.get_exec_path()])
        if options.check:
            require_own_code(options.check, root, tree, os.environ)

    def _run_alone(self, command: str, title: str) -> CheckResult:
        profile, session_id, _, tree, options, _ = self._order
        env = load_environment(profile, tree, str(tree), options, ignore)
        # Nobody restores a copy to how it was before its set-up or its lone check.
        env = replace(env, settings=replace(env.settings, checkpoints=False))
        log, cancel = TurnLog(SessionLog(self._database, session_id), new_id()), self._parent.cancel
        gate = Gate(env, log, options.permissions, (), lambda *_: None, cancel, self.emit)
        with closing(gate):
            return run_check(command, gate, env, _OUTPUT_BYTES, cancel, self.emit, title)

    def _attempt(self, task: Task) -> TurnResult:
        profile, session_id, root, tree, options, _ = self._order
        handle, cancel = SessionHandle(profile, self._database, session_id), self._parent.cancel
        handle.mcp_servers = task.mcp_servers
        handle.copy_of = root if tree != root else None
        prompt, log = (
            self._inward(task.prompt),
            _ForwardingLog(self, self._open_session(task), task),
        )
        # The turn that started this one has said all that preparing has to say.
        prepared = prepare_turn(
            Target(handle, tree), Draft("", prompt.cwd), options, cancel, ignore
        )
        prepared = replace(prepared, prompt=prompt, inline_commands=task.inline_commands)
        if tree != root:
            prepared = replace(prepared, model=SeenAtRoot(prepared.model, root, tree))
        person, meter = _RemotePerson(self) if task.has_person else None, _SharedMeter(self)
        try:
            steer = partial(log.take_steering, prepared)
            result = Turn(prepared, log, person, log.approve, steer, cancel, self.emit, meter).run()
        finally:
            for child in sub_sessions(self._database, session_id):
                self.call("transcript", child, read_records(self._database, child.id))
        self._stop_servers(result)
        return result

    def _open_session(self, task: Task) -> SessionLog:
        session = SessionLog(self._database, self._order.session_id)
        session.extend(
            NewRecord(turn, origin, created_at, self._inward(body))
            for _, _, turn, origin, created_at, body in task.records
            if turn != task.records[-1].turn
        )
        return session

    def _stop_servers(self, result: TurnResult) -> None:
        """They would serve a copy that is about to go."""
        from kodik_cli.jobs.kept import find_kept, stop_kept

        for each in result.kept:
            if kept := find_kept(self._order.profile, each["terminal_id"]):
                stop_kept(self._order.profile, kept)
                self.emit(Notice(f"`{each['command']}` ended with its attempt.", "warning"))
        result.kept = []


class _ForwardingLog(TurnLog):
    def __init__(self, worker: Worker, session: SessionLog, task: Task) -> None:
        super().__init__(session, task.records[-1].turn)
        self._worker = worker
        super().commit(*(record.body for record in task.records if record.turn == self.turn))

    def commit(self, *bodies: Body) -> None:
        with self.lock:
            # The turn has one outcome, whatever the number of its attempts.
            self._worker.call("commit", [body for body in bodies if not isinstance(body, Outcome)])
            super().commit(*bodies)

    def approve(self, request: ApprovalRequest, remember: tuple[str, ...]) -> Decision | None:
        reply: tuple[Decision | None, list[Body]] = self._worker.call("approve", request, remember)
        decision, recorded = reply
        super().commit(*recorded)
        return decision

    def take_steering(self, turn: PreparedTurn) -> PreparedTurn | None:
        if (steered := self._worker.call("steer")) is None:
            return None
        prompt, inline_commands = steered
        super().commit(prompt)
        return replace(turn, prompt=prompt, inline_commands=inline_commands)


class _RemotePerson:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def approve(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        decision: Decision = self._worker.call("approve", request, ())[0]
        return decision

    def answer(self, question: Question, cancel: CancelToken) -> str | None:
        answer: str | None = self._worker.call("answer", question)
        return answer


class _SharedMeter(Meter):
    """It counts this attempt's usage, and the budget is the whole turn's."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(Budget(), worker.emit)
        self._worker = worker

    def begin_step(self) -> None:
        self._worker.call("begin_step")

    def check(self) -> None:
        self._worker.call("check")

    def add(self, usage: Usage, unreported_tokens: int = 0) -> None:
        super().add(usage)
        self._worker.call("spend", usage, unreported_tokens)


def main() -> None:
    descriptors = list(map(int, sys.argv[1:]))
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    parent = Parent(descriptors[0])
    # Only an attempt has a lock, and it will need a model once its copy is ready.
    if descriptors[1:]:
        for name in ("kodik_cli.providers.model", "kodik_cli.tools.tracking", "httpcore"):
            import_module(name)
    if order := parent.listen():
        os.chdir(order.tree)
        parent.end(*outcome_of(Worker(order, parent).run))
