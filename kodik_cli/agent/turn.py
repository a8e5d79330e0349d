"""One turn, from its recorded prompt to its recorded outcome."""

from collections.abc import Callable
from functools import partial

from kodik_cli.agent.agent import Agent
from kodik_cli.agent.delegation import run_sub_agent
from kodik_cli.agent.evidence import Evidence
from kodik_cli.agent.loop import run_loop
from kodik_cli.agent.meter import Meter, ran_out
from kodik_cli.agent.prepared import AgentContext, PreparedTurn, parse_answer
from kodik_cli.agent.repair import answer_open_calls
from kodik_cli.agent.result import EXIT_CODES, Receipt, TurnResult
from kodik_cli.agent.supervisor import MainSupervisor
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.codec import dumps
from kodik_cli.errors import LimitError
from kodik_cli.events import Emit, Notice
from kodik_cli.ports import Approve, Person
from kodik_cli.sessions.records import Outcome
from kodik_cli.sessions.state import TurnLog
from kodik_cli.tools.gate import Gate

# Records the next message that steers the turn, if there is one, and returns the turn with it.
TakeSteering = Callable[[], PreparedTurn | None]


class Turn:
    def __init__(
        self,
        prepared: PreparedTurn,
        log: TurnLog,
        person: Person | None,
        approve: Approve,
        cancel: CancelToken,
        emit: Emit,
        meter: Meter | None = None,
    ) -> None:
        """An attempt comes with a `meter`, since its budget is shared."""
        env, options = prepared.env, prepared.options
        self._prepared = prepared
        self._log = log
        self._cancel = cancel
        self._emit = emit
        readable = prepared.prompt_context.readable
        self._gate = Gate(env, log, options.permissions, readable, approve, cancel, emit)
        self._meter = meter or Meter(options.budget, emit)
        self._failed_before: bool | None = None
        context = AgentContext(prepared, log, self._gate, self._meter, cancel, emit)
        self.agent = Agent(context, prepared.mode, partial(run_sub_agent, context), person)
        self._evidence = Evidence(context)
        self._supervisor = MainSupervisor(context, self._evidence, person is not None)

    def run(self, take_steering: TakeSteering = lambda: None) -> TurnResult:
        """A failure or a stop is a result too."""
        prepared, log = self._prepared, self._log
        result = TurnResult(log.session.session_id, prepared.mode, model=prepared.model.name)
        try:
            try:
                self._check_before()
                self.agent.run_inline_commands(prepared)
                steer = partial(self._steer, take_steering)
                result.answer = run_loop(self.agent, self._supervisor, steer)
            finally:
                self._gate.close()
            self._judge(result)
        except Cancelled as stop:
            seconds = prepared.options.budget.seconds
            timed_out = stop.reason == "limit"
            result.fail(ran_out(f"{seconds:g} s", "--timeout") if timed_out else stop)
        except Exception as error:
            result.fail(error)
        try:
            self._account(result)
            log.commit(*answer_open_calls(log), Outcome(result.to_json()))
        except Exception as error:
            # The next turn closes this one, as it would after a kill.
            result.fail(error)
        return result

    def _check_before(self) -> None:
        """Under `--protect`. An isolated turn has done this once for all its attempts."""
        turn, options = self._prepared, self._prepared.options
        if options.check and options.permissions.protect and not options.isolation.on:
            from kodik_cli.agent.checking import PASSED_BEFORE, run_check

            how = self._gate, turn.env, turn.result_bytes, self._cancel, self._emit
            self._failed_before = run_check(options.check, *how, "Check before") is not None
            if not self._failed_before:
                self._emit(Notice(PASSED_BEFORE, "warning"))

    def _steer(self, take_steering: TakeSteering) -> bool:
        """A turn that cannot ask the model again leaves the message in the queue."""
        try:
            self._meter.check()
        except LimitError:
            return False
        is_steered = False
        while not self._cancel.reason and (steered := take_steering()):
            self.agent.run_inline_commands(steered)
            self._supervisor.reopen()
            is_steered = True
        return is_steered

    def _judge(self, result: TurnResult) -> None:
        result.questions = self._supervisor.questions
        if result.questions:
            result.status = "question"
        elif self._evidence.check_passed is False:
            result.status = "unverified"
        elif self._gate.denied:
            result.status = "denied"
        result.exit_code = EXIT_CODES[result.status]
        if self._prepared.schema and not result.questions:
            result.extra["data"] = parse_answer(result.answer)
            result.answer = dumps(result.extra["data"])

    def _account(self, result: TurnResult) -> None:
        result.checkpoint = self._log.turn
        result.changed_files = self._gate.changes.changed_files()
        result.doubtful_files = self._gate.changes.doubtful_files()
        result.not_covered = self._gate.changes.not_covered()
        result.kept = self._gate.kept()
        result.denied, result.usage = self._gate.denied, self._meter.usage
        check, protection = self._evidence.check, self._gate.protection
        if check or protection:
            passed = self._evidence.check_passed
            unchanged = protection.is_unchanged if protection else None
            result.extra["receipt"] = Receipt(check, self._failed_before, passed, unchanged)
        if self._prepared.schema:
            result.extra.setdefault("data", None)
        if self._prepared.mode == "plan":
            has_ended_well = result.error is None
            result.extra["plan"] = self._supervisor.plan if has_ended_well else None
        if investigation := self._supervisor.investigation:
            investigation.conclude(result)
            return
        self._name_leftovers()
        if self._evidence.check:
            verdict = self._evidence.check_verdict()
            result.extra |= verdict.members()
            if verdict.doubt and (result.changed_files or result.status == "unverified"):
                self._emit(Notice(f"The fix is unverified: {verdict.doubt}.", "warning"))

    def _name_leftovers(self) -> None:
        """In the first turn after Debug mode, whose rules no longer hold."""
        last = next(self._log.earlier(Outcome), Outcome({})).result
        if last.get("mode") == "debug" and (marked := self._evidence.marked_files()):
            self._emit(
                Notice(f"Debug mode left instrumentation in {', '.join(marked)}.", "warning")
            )
