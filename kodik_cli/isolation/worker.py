"""The process that works in a copy. It runs a check, a program or an ordinary turn.

That turn has a database in memory. Its records, events, budgets, approvals and steering go through
the turn that holds the session.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from kodik_cli.agent.check_runner import CheckRunner
from kodik_cli.agent.meter import Meter
from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.agent.result import TurnResult
from kodik_cli.agent.turn import Turn
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import KodikError, UsageError
from kodik_cli.events import Emit, Event, Notice, ignore
from kodik_cli.isolation.link import Order, Parent, Seed, Task, outcome_of
from kodik_cli.jobs.kept import find_kept, stop_kept
from kodik_cli.messages import Draft, Usage
from kodik_cli.options import Budget
from kodik_cli.ports import ApprovalRequest, Decision, Question
from kodik_cli.processes.process import shell_status
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Origin, Profile
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.proof.results import CheckResult
from kodik_cli.runtime.caller import Program
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.runtime.prepare import hooks_for, load_environment, prepare_turn
from kodik_cli.sessions.log import NewRecord, SessionLog, read_records
from kodik_cli.sessions.records import Body, Outcome
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import create_session, new_id, sub_sessions
from kodik_cli.tools.gate import Gate
from kodik_cli.tree.apply import apply_steps
from kodik_cli.tree.merge import merge
from kodik_cli.tree.store import Store
from kodik_cli.workspace.denied import bears_on_search
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.isolation.group import RunningAttempt as Services

_OUTPUT_BYTES = 8000
_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS, _POLL_SECONDS = 5, 0.01


def serve(descriptors: Sequence[int]) -> None:
    """Carry out one order. The first descriptor is the line, and the others are locks."""
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    parent = Parent(descriptors[0])
    parent.send("pid", os.getpid())
    kind, values = parent.receive()
    if kind == "order":
        parent.send("end", *outcome_of(_start, *values, parent))


def _start(order: Order, parent: Parent) -> object:
    with order.copy.start(order.profile) as reached_at:
        # Only now, since a process with threads cannot have mounts of its own.
        threading.Thread(target=parent.listen, daemon=True).start()
        os.chdir(order.copy.path)
        return order.copy.outward(_Worker(order, _CopyProfile(order, reached_at), parent).run())


class _CopyProfile(Profile):
    """The user's profile, except for what is kept by path, since a copy has the workspace's."""

    def __init__(self, order: Order, reached_at: Path) -> None:
        vars(self).update(vars(order.profile))
        folder, self._tmp = order.copy.folder, order.tmp
        seeded = (change.path for change in (order.seed.changes if order.seed else ()))
        known = () if any(map(bears_on_search, seeded)) else order.copy.without_rules
        self.origin = Origin(order.copy.root, reached_at, folder / "snapshot", order.edits, known)
        self.write_logs = folder / "writing"

    def scratch(self, session_id: str) -> Path:
        return self._tmp or super().scratch(session_id)


class _Worker:
    def __init__(self, order: Order, profile: Profile, parent: Parent) -> None:
        self._order, self._copy, self._profile, self._parent = order, order.copy, profile, parent
        self._services = cast("Services", _Remote(parent, order.copy.outward))
        self._database = Database.in_memory()
        mode = order.options.mode or ""
        create_session(self._database, order.session_id, order.copy.path, "", mode)

    def run(self) -> TurnResult | CheckResult | int:
        order = self._order
        changed = self._apply(order.seed) if order.seed else []
        self._copy.set_up(order.options, changed, self._set_up)
        if isinstance(order.work, Task):
            return self._attempt(order.work)
        if isinstance(order.work, str):
            assert order.options.check
            return self._run_alone(order.options.check, order.work, order.options.proof.timeout)
        program, folder = self._copy.inward(order.work)
        return _run_program(program, Path(folder), self._parent.cancel, self._emit)

    def _emit(self, event: Event) -> None:
        self._parent.send("event", self._copy.outward(event))

    def _apply(self, seed: Seed) -> list[str]:
        root, profile = self._copy.path, self._profile
        writer = Writer(Workspace(root), profile.write_logs, self._parent.cancel, ignore)
        with closing(Store(profile, seed.store)) as store:
            apply_steps(merge(seed.changes, root, store).steps, store, writer, ignore)
        return [change.path for change in seed.changes]

    def _set_up(self, command: str) -> None:
        if not (run := self._run_alone(command, "Set-up")).passed:
            raise KodikError(f"The set-up command `{command}` failed in the copy.\n{run.output}")

    def _run_alone(self, command: str, label: str, seconds: float | None = None) -> CheckResult:
        root, options, cancel = self._copy.path, self._order.options, self._parent.cancel
        env = load_environment(self._profile, root, str(root), options, ignore)
        # No hook runs here, but loading them gives the command the project's variables.
        hooks_for(env, self._copy.root, options, Trust(env.profile, self._copy.root), ignore)
        protected = Protected.of(options.permissions.protect, env.settings)
        # Nobody restores this copy, and it tells what has changed in it without a recorder.
        env = replace(env, settings=replace(env.settings, checkpoints=False, protect=()))
        log = TurnLog(SessionLog(self._database, self._order.session_id), new_id())
        permissions = replace(options.permissions, protect=())
        gate = Gate(env, log, permissions, (), lambda *_: None, cancel, self._emit)
        with closing(gate):
            harmed = partial(self._copy.checkout.altered, protected) if protected else None
            how = gate, env, _OUTPUT_BYTES, cancel, self._emit, env.withholder(), harmed
            return CheckRunner(command, options.proof.reports, *how).run(label, seconds)

    def _attempt(self, task: Task) -> TurnResult:
        session_id, services, cancel = self._order.session_id, self._services, self._parent.cancel
        handle = SessionHandle(self._profile, self._database, session_id)
        handle.mcp_servers = task.mcp_servers
        prompt, log = self._copy.inward(task.prompt), self._open(task)
        target, draft = Target(handle, self._copy.path), Draft("", prompt.cwd)
        # The turn that started this one has said all that preparing has to say.
        prepared = prepare_turn(target, draft, self._order.options, cancel, ignore)
        model = self._copy.for_model(prepared.model)
        prepared = replace(prepared, prompt=prompt, inline_commands=task.inline_commands)
        prepared = replace(prepared, model=model, delegate=task.agent)
        person = _RemotePerson(services) if task.has_person else None
        steer, meter = partial(log.take_steering, prepared), _SharedMeter(services, self._emit)
        how = person, log.approve, steer, cancel, self._emit, meter, services.judge
        try:
            turn = Turn(prepared, log, *how)
            log.commit(*map(self._copy.inward, task.notes))
            result = turn.run()
            # In Code mode, the check is the last thing that a finished turn does.
            if (result.status, result.mode) == ("done", "code") and turn.was_alone:
                services.keep_as_checked()
        finally:
            for child in sub_sessions(self._database, session_id):
                services.keep_transcript(child, read_records(self._database, child.id))
        self._stop_servers(result)
        return result

    def _open(self, task: Task) -> "_ForwardingLog":
        session = SessionLog(self._database, self._order.session_id)
        session.extend(
            NewRecord(turn, origin, created_at, self._copy.inward(body))
            for _, _, turn, origin, created_at, body in task.records
            if turn != task.records[-1].turn
        )
        return _ForwardingLog(self._services, session, task)

    def _stop_servers(self, result: TurnResult) -> None:
        """End the kept commands, which would serve a copy that is about to go."""
        for each in result.kept:
            if kept := find_kept(self._profile, each["terminal_id"]):
                stop_kept(self._profile, kept)
                self._emit(Notice(f"`{each['command']}` ended with its attempt.", "warning"))
        result.kept = []


class _Remote:
    """Passes each call on to the turn's `RunningAttempt`."""

    def __init__(self, parent: Parent, outward: Callable[[Any], Any]) -> None:
        self._parent, self._outward = parent, outward

    def __getattr__(self, service: str) -> Callable[..., Any]:
        return lambda *values: self._parent.call(service, *self._outward(values))


class _ForwardingLog(TurnLog):
    def __init__(self, services: "Services", session: SessionLog, task: Task) -> None:
        super().__init__(session, task.records[-1].turn)
        self._services = services
        super().commit(*(record.body for record in task.records if record.turn == self.turn))

    def commit(self, *bodies: Body) -> None:
        with self.lock:
            # Only this process sees the secret files that the attempt has made.
            kept = self.withheld(bodies)
            # The turn has one outcome, whatever the number of its attempts.
            self._services.commit([body for body in kept if not isinstance(body, Outcome)])
            self._append(kept)

    def approve(self, request: ApprovalRequest, remember: tuple[str, ...]) -> Decision | None:
        decision, recorded = self._services.approve(request, remember)
        super().commit(*recorded)
        return decision

    def take_steering(self, turn: PreparedTurn) -> PreparedTurn | None:
        if (steered := self._services.steer()) is None:
            return None
        prompt, inline_commands = steered
        super().commit(prompt)
        return replace(turn, prompt=prompt, inline_commands=inline_commands)


class _RemotePerson:
    def __init__(self, services: "Services") -> None:
        self._services = services

    def approve(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        return self._services.approve(request, ())[0] or Decision("no")

    def answer(self, question: Question, cancel: CancelToken) -> str | None:
        return self._services.answer(question)


class _SharedMeter(Meter):
    """It counts this attempt's usage, and the budget is the whole turn's."""

    def __init__(self, services: "Services", emit: Emit) -> None:
        super().__init__(Budget(), emit)
        self._services = services

    def begin_step(self) -> None:
        self._services.begin_step()

    def check(self) -> None:
        self._services.check_budget()

    def add(self, usage: Usage, unreported_tokens: int = 0) -> None:
        super().add(usage)
        self._services.spend(usage, unreported_tokens)


def _run_program(program: Program, cwd: Path, cancel: CancelToken, emit: Emit) -> int:
    """Return the exit code. A daemon that stayed would take the copy for the workspace."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    variables = {**os.environ, "PWD": str(cwd), **program.variables}
    cancel.check()
    try:
        child = subprocess.Popen(program.words, cwd=cwd, env=variables)
    except OSError as error:
        raise UsageError(f"{program.words[0]} cannot be run: {error.strerror}.") from None
    try:
        exit_code = shell_status(cancel.wait_for(child.wait))
    finally:
        has_left_some = _end_children(child)
    if has_left_some:
        emit(Notice("What the program left running has ended with its attempt.", "warning"))
    return exit_code


def _end_children(program: "subprocess.Popen[bytes]") -> bool:
    """Tell whether there were any. As each ends, its own children become this process's."""
    deadline = time.monotonic() + _GRACE_SECONDS
    told: set[int] = set()
    while children := {*_children(), *([program.pid] if program.poll() is None else ())}:
        is_late = time.monotonic() > deadline
        for pid in children if is_late else children - told:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL if is_late else signal.SIGTERM)
        told |= children
        time.sleep(_POLL_SECONDS)
    return bool(told)


def _children() -> Iterator[int]:
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, parent = file.read_bytes().rpartition(b") ")[2].split()[:2]
            if int(parent) == os.getpid() and state != b"Z":
                yield int(file.parent.name)


if __name__ == "__main__":
    # A program's worker is started by itself. It leaves the terminal's signals to kodik, which
    # gets them too and says when to stop.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        # The program would inherit an ignored signal, but not a handler.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    serve(list(map(int, sys.argv[1:])))
    os._exit(0)
