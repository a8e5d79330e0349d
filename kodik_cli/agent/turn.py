"""One turn, from its recorded prompt to its recorded outcome."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

from kodik_cli.agent.agent import Agent
from kodik_cli.agent.checking import Evidence, JudgeWork
from kodik_cli.agent.loop import UnfinishedError, run_loop
from kodik_cli.agent.meter import Meter, ran_out
from kodik_cli.agent.prepared import AgentContext, PreparedTurn, parse_answer
from kodik_cli.agent.repair import answer_open_calls
from kodik_cli.agent.result import EXIT_CODES, FailedServer, TurnResult, Verdict, receipt_of
from kodik_cli.agent.supervisor import DisobedienceError, MainSupervisor
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.codec import dumps
from kodik_cli.errors import KodikError, LimitError, UnverifiedError
from kodik_cli.events import Emit, Notice
from kodik_cli.messages import ToolOutput
from kodik_cli.ports import Approve, Person
from kodik_cli.sessions.records import Note, Outcome
from kodik_cli.sessions.state import TurnLog
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tools.gate import Gate

if TYPE_CHECKING:
    from kodik_cli.hooks.sessions import AgentHooks
    from kodik_cli.proof.results import CheckResult

# Records the next message that steers the turn, if there is one, and returns the turn with it.
TakeSteering = Callable[[], PreparedTurn | None]


class BaseTurn(ABC):
    """This begins and ends a turn, whether it works in the workspace or in copies."""

    _cancel: CancelToken

    def __init__(self, prepared: PreparedTurn, log: TurnLog, meter: Meter, emit: Emit) -> None:
        self._prepared, self._log, self._meter, self._emit = prepared, log, meter, emit
        self._options = prepared.options
        self._check = self._options.check if prepared.mode in WRITING_MODES else None
        self._result = TurnResult(log.session.session_id, prepared.mode, model=prepared.model.name)
        self._failed_before: bool | None = None

    def run(self) -> TurnResult:
        """Do the work and record its outcome. A failure or a stop is a result too."""
        notes: list[Note] = []
        try:
            if any((profile := self._prepared.env.profile).swaps.glob("*/")) and not profile.origin:
                from kodik_cli.agent.swapping import Swap

                Swap(profile, self._prepared.env.workspace.root, self._emit).recover()
            self._work()
        except Cancelled as stop:
            seconds = self._options.budget.seconds
            timed_out = stop.reason == "limit"
            self._result.fail(ran_out(f"{seconds:g} s", "--timeout") if timed_out else stop)
            cause = "The user stopped" if stop.reason in ("stop", "replace") else "kodik ended"
            notes.append(Note(f"{cause} this turn here, before it was finished."))
        except UnverifiedError as error:
            self._result.status, self._result.exit_code = "unverified", error.exit_code
            self._result.set_verdict(Verdict(doubt=str(error)))
            self._emit(Notice(str(error), "warning"))
        except Exception as error:
            self._result.fail(error)
        result = self._result
        try:
            result.checkpoint, result.usage = self._log.turn, self._meter.usage
            self._account(result)
            head = self._head()
            head.commit(*answer_open_calls(head), *notes, Outcome(result.to_json()))
        except Exception as error:
            # The next turn closes this one, as it would after a kill.
            result.fail(error)
        return result

    @abstractmethod
    def _work(self) -> None:
        """Put the answer and the status into the result, or raise."""

    @abstractmethod
    def _account(self, result: TurnResult) -> None:
        """Add what was observed to the result, however the work has ended."""

    def _head(self) -> TurnLog:
        """Return the log that gets the outcome."""
        return self._log

    def _begin_with(self, before: "CheckResult", *, is_guarded: bool, tells: bool) -> list[Note]:
        """Take in how the check ran without the work. With `tells`, return notes of that."""
        from kodik_cli.agent.briefing import briefing

        rules, self._failed_before = self._options.proof, not before.passed
        before.require_unrefused(rules)
        if before.passed and is_guarded and not rules.needs_failing_test:
            text = "The check passed before any work, so it cannot show that the task was done."
            self._emit(Notice(text, "warning"))
        text = briefing(before, self._prepared, self._cancel) if tells else ""
        return [Note(text)] if text else []


class Turn(BaseTurn):
    """A turn that works on the files where they are."""

    def __init__(
        self,
        prepared: PreparedTurn,
        log: TurnLog,
        person: Person | None,
        approve: Approve,
        take_steering: TakeSteering,
        cancel: CancelToken,
        emit: Emit,
        meter: Meter | None = None,
        judge_apart: JudgeWork | None = None,
    ) -> None:
        """Set up the gate and the agent. An attempt shares a `meter`, and is checked apart."""
        env, options = prepared.env, prepared.options
        super().__init__(prepared, log, meter or Meter(options.budget, emit), emit)
        self._take_steering, self._cancel = take_steering, cancel
        readable = prepared.prompt_context.readable
        self._gate = Gate(env, log, options.permissions, readable, approve, cancel, emit)
        context = AgentContext(prepared, log, self._gate, self._meter, cancel, emit)
        self.agent = Agent(context, prepared.mode, partial(_run_sub_agent, context), person)
        self._context = context
        self._evidence = Evidence(context, judge_apart, person is not None)
        kind = _supervisor_for(prepared.mode)
        self._supervisor = kind(context, self._evidence, person is not None)

    def _work(self) -> None:
        with closing(self._gate), ExitStack() as stack:
            # An isolated turn has done this once for all its attempts.
            if self._check and not self._evidence.judge_work:
                from kodik_cli.agent.in_place import checking_in_place

                check = stack.enter_context(checking_in_place(self._context, self._check))
                self._evidence.judge_work = check.judge
                is_guarded, tells = bool(self._gate.protection), not check.earlier
                if notes := self._begin_with(check.before(), is_guarded=is_guarded, tells=tells):
                    self._log.commit(*notes)
            supervisor = stack.enter_context(closing(self._supervisor))
            if self._prepared.delegate:
                self._delegate(self._prepared.delegate)
                return
            self.agent.run_inline_commands(self._prepared)
            spawn = partial(_run_sub_agent, self._context, self.agent.hooks)
            try:
                answer = supervisor.begin(spawn) or run_loop(self.agent, supervisor, self._steer)
            except (UnfinishedError, DisobedienceError, LimitError) as error:
                answer = supervisor.answer_unfinished(self.agent.dispatch, error)
            self._result.answer = answer
        self._judge(self._result)

    def _delegate(self, name: str) -> None:
        hooks = self.agent.hooks
        with closing(hooks.all.launcher) if hooks else ExitStack():
            report = _run_sub_agent(self._context, hooks, name, self._prepared.prompt.sent)
        if not report.ok:
            raise KodikError(report.content)
        self._result.answer = report.content

    @property
    def was_alone(self) -> bool:
        """Tell whether nothing of the turn's can have written between its calls, or after them."""
        prepared = self._prepared
        return not (prepared.hooks or prepared.mcp or self._gate.had_background_commands())

    def _steer(self) -> bool:
        """Take in steering messages, if the model can be asked again. Tell whether any came."""
        try:
            self._meter.check()
        except LimitError:
            return False
        is_steered = False
        while not self._cancel.reason and (steered := self._take_steering()):
            self.agent.run_inline_commands(steered)
            self._supervisor.reopen()
            is_steered = True
        return is_steered

    def _judge(self, result: TurnResult) -> None:
        result.questions = self._supervisor.questions
        if result.questions:
            result.status = "question"
        elif (self._evidence.checked and not self._evidence.checked.passed) or (
            self.agent.hooks and self.agent.hooks.overruled
        ):
            result.status = "unverified"
        elif self._gate.denied:
            result.status = "denied"
        result.exit_code = EXIT_CODES[result.status]
        if self._prepared.schema and not result.questions:
            result.data = parse_answer(result.answer)
            result.answer = dumps(result.data)

    def _account(self, result: TurnResult) -> None:
        result.changed_files = self._gate.changes.changed_files()
        result.doubtful_files = self._gate.changes.doubtful_files()
        result.not_covered = self._gate.changes.not_covered()
        result.kept = self._gate.kept()
        result.denied = self._gate.denied
        if (mcp := self._prepared.mcp) and mcp.failures:
            result.failed_servers = [FailedServer(*each) for each in mcp.failures.items()]
            for text in mcp.failures.values():
                self._emit(Notice(text, "warning"))
        checked, protection = self._evidence.checked, self._gate.protection
        if self._check or protection:
            unchanged = protection.is_unchanged if protection else None
            result.receipt = receipt_of(self._check, self._failed_before, checked, unchanged)
        if self._prepared.schema and result.data is ...:
            result.data = None
        self._supervisor.conclude(result)
        if self._prepared.mode == "debug":
            return
        self._name_leftovers()
        if self._evidence.check:
            verdict = self._evidence.check_verdict()
            if self.agent.hooks and self.agent.hooks.overruled and not verdict.doubt:
                verdict = Verdict(doubt="a Stop hook still objects")
            result.set_verdict(verdict)
            if verdict.doubt and (result.changed_files or result.status == "unverified"):
                self._emit(Notice(f"The fix is unverified: {verdict.doubt}.", "warning"))

    def _name_leftovers(self) -> None:
        """Warn of instrumentation in the first turn after Debug mode, whose rules have ended."""
        if self._supervisor.last.get("mode") != "debug":
            return
        from kodik_cli.agent.investigation import marked_files

        if marked := marked_files(self._prepared.env.workspace.root, self._evidence.edited_files()):
            text = f"Debug mode left instrumentation in {', '.join(marked)}."
            self._emit(Notice(text, "warning"))


def _supervisor_for(mode: str) -> type[MainSupervisor]:
    if mode == "debug":
        from kodik_cli.agent.investigation import Investigation

        return Investigation
    if mode == "review":
        from kodik_cli.agent.code_review import CodeReview

        return CodeReview
    return MainSupervisor


def _run_sub_agent(
    parent: AgentContext, hooks: "AgentHooks | None", name: str, goal: str
) -> ToolOutput:
    from kodik_cli.agent.delegation import run_sub_agent

    return run_sub_agent(parent, hooks, name, goal)
