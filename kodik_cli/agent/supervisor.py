"""Holding the model to its mode's rules, and to what the user asked of the outcome."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kodik_cli.agent.checking import Dispatch, Evidence
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.repetition import LoopDetector
from kodik_cli.agent.review import LooseEnds, unfounded_citations, unread_mentions
from kodik_cli.errors import KodikError, LimitError
from kodik_cli.events import Notice
from kodik_cli.messages import Reply, ToolCall, ToolData, ToolOutput
from kodik_cli.ports import Traits
from kodik_cli.sessions.records import CallResult, Outcome, Response
from kodik_cli.sessions.request import from_kodik
from kodik_cli.text import fence

if TYPE_CHECKING:
    from kodik_cli.agent.code_review import CodeReview
    from kodik_cli.agent.investigation import Investigation

# A question that asks for a change.
_REQUEST = r"(?i)\b(?:(?:can|could|would|shall) (?:you|we)|how about|instead|можешь|можно|давай)"

# How often each rule may send an answer back.
_CHANCES = {
    "plan": 1,
    "revision": 1,
    "findings": 1,
    "citations": 1,
    "debug": 2,
    "finish": 1,
    "check": 3,
    "proof": 2,
    "schema": 2,
}


class DisobedienceError(KodikError):
    code = "model"


class Supervisor:
    """This holds an agent to the one rule for all of them: not to repeat itself in vain."""

    def __init__(self) -> None:
        self._loop_detector = LoopDetector()

    def veto(self, call: ToolCall, traits: Traits) -> str | None:
        """Return why the call may not run now, if it may not."""
        return None

    def observe(self, call: ToolCall, traits: Traits, result: CallResult) -> CallResult:
        """Return the result as the model is to get it."""
        warning = self._loop_detector.observe(call, traits, result.output)
        return _with_remark(result, warning) if warning else result

    def answer_after_calls(self, reply: Reply) -> str | None:
        """Return the answer, if the reply's calls have ended the turn."""
        if reason := self._loop_detector.end_reply():
            raise DisobedienceError(reason)
        return None

    def answer_in_prose(self, dispatch: Dispatch, text: str, is_forged: bool) -> str | None:
        """Return the answer, if a reply with no call has shown that the model needs another way."""
        return None

    def review_answer(self, answer: str) -> str | None:
        """Return what the model must be told, if the turn may not end like this."""
        return None


class MainSupervisor(Supervisor):
    """This holds the agent that answers the user to its rules."""

    def __init__(self, context: AgentContext, evidence: Evidence, has_person: bool) -> None:
        super().__init__()
        self._turn = context.turn
        self._log = context.log
        self._emit = context.emit
        self._mode = context.turn.mode
        self._evidence = evidence
        self._loose_ends = LooseEnds(context, has_person)
        self._sent_back: Counter[str] = Counter()
        last = next(self._log.earlier(Outcome), Outcome({})).result
        self._has_asked = last.get("status") == "question" and last.get("mode") == self._mode
        self._ending = ToolData()
        self._context, self._has_rewritten = context, False
        # Whether its last edit failed.
        self._has_missed = False
        self.investigation: Investigation | None = None
        if self._mode == "debug":
            from kodik_cli.agent import investigation

            self.investigation = investigation.Investigation(context, evidence)
        self.code_review: CodeReview | None = None
        if self._mode == "review":
            from kodik_cli.agent import code_review

            self.code_review = code_review.CodeReview(context)

    @property
    def questions(self) -> list[dict[str, Any]]:
        return self._ending.questions or []

    @property
    def is_final(self) -> bool:
        """Tell whether the turn has ended in a way that only the user can take further."""
        return bool(self.questions) or self._ending.gave_up

    @property
    def plan(self) -> dict[str, Any] | None:
        """Return the plan that stands, unless the turn ended in a question."""
        latest = None if self.questions else self._log.state.plan
        return latest.plan if latest else None

    def begin(self, spawn: Callable[[str, str], ToolOutput]) -> str | None:
        """Return the answer, if there is nothing to ask the model."""
        return self.code_review.begin(spawn) if self.code_review else None

    def close(self) -> None:
        if self.investigation:
            self.investigation.close()

    def reopen(self) -> None:
        """Let the turn go on past a plan or a question, since the user has said more."""
        self._ending = ToolData()
        self._sent_back.clear()

    def veto(self, call: ToolCall, traits: Traits) -> str | None:
        if self._ending.questions or self._ending.answer:
            return "Not run: an earlier call in this reply ended the turn."
        may_not_ask = self._has_asked or self._evidence.has_edited
        if self._mode == "code" and "user" in traits.needs and may_not_ask:
            return (
                "In Code mode you may ask once, before you change anything. "
                "Decide yourself, finish the task, and state your assumptions."
            )
        return self.investigation.veto(traits) if self.investigation else None

    def observe(self, call: ToolCall, traits: Traits, result: CallResult) -> CallResult:
        result = self.code_review.observe(result) if self.code_review else result
        result, data = super().observe(call, traits, result), result.output.data
        had_edited = self._evidence.has_edited
        edited = self._evidence.observe(result)
        self._loose_ends.observe(traits, result.output, edited=edited)
        self._has_asked |= "user" in traits.needs and result.output.ok
        if traits.kind == "edit":
            self._has_missed = not result.output.ok
        if data.questions or data.answer:
            self._ending = data
        if self.investigation is None:
            return result
        result = self.investigation.observe(result, edited)
        if edited and not had_edited and not self.investigation.hypotheses:
            return _with_remark(result, "No hypotheses are recorded yet: call record_hypotheses.")
        return result

    def answer_after_calls(self, reply: Reply) -> str | None:
        if self.investigation:
            self.investigation.after_calls()
        if self.questions:
            texts = [response.message.text for response in self._log.this_turn(Response)]
            return next((text.strip("\n") for text in reversed(texts) if text.strip()), "")
        return self._ending.answer or super().answer_after_calls(reply)

    def answer_in_prose(self, dispatch: Dispatch, text: str, is_forged: bool) -> str | None:
        if not self._evidence.check:
            return None
        has_called = any(each.output.ok for each in self._log.this_turn(CallResult))
        # One sign may be chance.
        was_told = self._sent_back["check"] > 0
        signs = "```" in text, is_forged, not has_called, self._has_missed, was_told
        return self._rewrite(dispatch) if sum(signs) > 1 else None

    def answer_unfinished(self, dispatch: Dispatch, error: KodikError) -> str:
        """Answer for a model that has stopped if the work passes, or can be made to. Else raise."""
        evidence = self._evidence
        if not evidence.check or self._turn.schema or self._mode != "code":
            raise error
        if not isinstance(error, LimitError) and (answer := self._rewrite(dispatch)):
            return answer
        has_worked = evidence.has_edited or self._context.gate.changes.changed_files()
        if has_worked and (checked := evidence.run_check()) and checked.passed:
            if checked.failed_before:
                self._emit(Notice(str(error), "warning"))
                return "The model did not finish its answer, but its changes pass the check."
            evidence.checked = None
        raise error

    def _rewrite(self, dispatch: Dispatch) -> str | None:
        """Ask a model that makes no edits for corrected code, once in a turn."""
        can_edit = self._evidence.has_edited and not self._has_missed
        if can_edit or self._has_rewritten or self._mode != "code" or self._turn.schema:
            return None
        from kodik_cli.agent.rewriting import Rewriter

        self._has_rewritten = True
        return Rewriter(self._context, dispatch, self._evidence).run()

    def review_answer(self, answer: str) -> str | None:
        rules: dict[str, Callable[[str], str | None]] = {
            "plan": self._missing_plan,
            "revision": self._unsaved_revision,
            "findings": self._missing_findings,
            "citations": self._bad_citations,
            "debug": lambda _: self.investigation.objection() if self.investigation else None,
            "finish": self._false_finish,
            "check": self._failing_check,
            "proof": lambda _: self.investigation.lack_of_proof() if self.investigation else None,
            "schema": self._schema_errors,
        }
        for rule, find_fault in rules.items():
            fault = find_fault(answer)
            if fault is None:
                continue
            headline = fault.partition("\n")[0]
            if self._sent_back[rule] < _CHANCES[rule]:
                self._sent_back[rule] += 1
                self._emit(Notice(f"Sent back: {headline}"))
                return fault
            if rule in ("plan", "findings", "schema"):
                raise DisobedienceError(f"{headline} The model was told, and did not mend it.")
            if rule in ("citations", "revision"):
                self._emit(Notice(headline, "warning"))
            if rule == "finish" and (facts := self._loose_ends.unfinished()):
                self._emit(Notice(" ".join(facts), "warning"))
        return None

    def _missing_plan(self, answer: str) -> str | None:
        if self._mode != "plan" or self._log.state.plan:
            return None
        return (
            "Plan mode must end in a call to generate_plan.\n"
            "Call it now. A question goes through ask_questions or into the plan's open questions."
        )

    def _missing_findings(self, answer: str) -> str | None:
        if not (self.code_review and self.code_review.is_due and self.code_review.findings is None):
            return None
        return "A review must end in a call to report_findings.\nCall it now, even with none."

    def _unsaved_revision(self, answer: str) -> str | None:
        if self._mode != "plan" or not self._log.state.plan:
            return None
        asked = self._log.state.typed[-1]
        is_question = re.search(r"[?？]\W*\Z", asked) and not re.search(_REQUEST, asked)
        has_steps = len(re.findall(r"(?m)^[#* ]*\d+[.)] ", answer)) > 1
        if not has_steps and (is_question or self._sent_back["revision"]):
            return None
        return (
            "The saved plan is unchanged.\nIf the plan changes, call generate_plan with all of "
            "it. If it does not, give your answer again."
        )

    def _bad_citations(self, answer: str) -> str | None:
        if self._mode not in ("ask", "educator"):
            return None
        if unread := unread_mentions(self._log):
            text = f"The model answered without reading {', '.join(unread)}."
            self._emit(Notice(text, "warning"))
        faults = unfounded_citations(answer, self._turn.env.workspace, self._log)
        if not faults:
            return None
        return (
            f"The answer cites lines that were not read or do not exist: {', '.join(faults)}.\n"
            "Read the code, then give your whole answer again."
        )

    def _false_finish(self, answer: str) -> str | None:
        # The user's own check is the better judge.
        if self._mode != "code" or self._evidence.check:
            return None
        facts = [*self._loose_ends.unfinished(), *self._loose_ends.doubts(answer)]
        if not facts:
            return None
        return (
            f"{' '.join(facts)}\nSee to that, or say why it should stay so. "
            "Then give your whole answer again."
        )

    def _failing_check(self, answer: str) -> str | None:
        checked = self._evidence.run_check()
        if checked is None or checked.passed:
            return None
        advice = "Fix the cause, without weakening the check, then give your whole answer again."
        if checked.is_repeated:
            advice = "You have changed nothing since it last failed. Make the fix with a tool."
        return (
            f"The check is not passed: {checked.problem}.\n{fence(checked.output)}\n"
            f"{advice} If that cannot be done honestly, call give_up."
        )

    def _schema_errors(self, answer: str) -> str | None:
        errors = self._turn.schema.errors(answer) if self._turn.schema else None
        if not errors:
            return None
        return f"The answer does not fit the schema: {errors}.\nAnswer again, with the JSON alone."


def _with_remark(result: CallResult, remark: str) -> CallResult:
    content = f"{result.output.content}\n{from_kodik(remark)}"
    return replace(result, output=replace(result.output, content=content))
