"""Holding the model to its mode's rules, and to what the user asked of the outcome."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from kodik_cli.agent.checking import Dispatch, Evidence
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.result import TurnResult
from kodik_cli.agent.review import LooseEnds, unfounded_citations, unread_mentions
from kodik_cli.errors import KodikError, LimitError
from kodik_cli.events import Notice
from kodik_cli.messages import Reply, ToolCall, ToolData, ToolOutput
from kodik_cli.ports import Traits
from kodik_cli.sessions.records import CallResult, Outcome, Response
from kodik_cli.sessions.request import from_kodik
from kodik_cli.text import fence

# A question that asks for a change.
_REQUEST = r"(?i)\b(?:(?:can|could|would|shall) (?:you|we)|how about|instead|можешь|можно|давай)"

# How often a rule may send an answer back, where that is more than once.
_CHANCES = {"debug": 2, "check": 3, "proof": 2, "schema": 2}
# Each is the name of a rule that an answer breaks, and what the model is told.
Faults = Iterator[tuple[str, str]]

_TOLD_AT, _STOPPED_AT = 3, 10
# What differs from run to run and is no news: kodik's own random names, and timings.
_NOISE = r"(?m)-[0-9a-f]{6}(?:-[0-9a-f]{4}\.log|$)|(?<![\d.])\d++\.\d++ ?(?:m?s|seconds)\b"


class DisobedienceError(KodikError):
    code = "model"


class Supervisor:
    """This holds an agent to the one rule for all of them: not to repeat itself in vain."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()
        self._repeats: Counter[tuple[str, int]] = Counter()
        self._in_this_reply: set[tuple[str, int]] = set()

    def veto(self, call: ToolCall, traits: Traits) -> str | None:
        """Return why the call may not run now, if it may not."""
        return None

    def observe(self, call: ToolCall, traits: Traits, result: CallResult) -> CallResult:
        """Return the result as the model is to get it."""
        output = result.output
        content = re.sub(_NOISE, "", output.content) if traits.kind == "command" else output.content
        key = call.name, hash((call.arguments, content, output.images))
        has_run = output.ok or output.data.command
        has_acted = (has_run and traits.kind in ("edit", "command")) or output.data.session_id
        # After a new edit or command, it is fair to look at everything once more.
        if has_acted and key not in self._seen:
            self._repeats.clear()
        self._seen.add(key)
        # The model cannot heed a warning before its next reply.
        if key not in self._in_this_reply:
            self._in_this_reply.add(key)
            self._repeats[key] += 1
        if self._repeats[key] < _TOLD_AT:
            return result
        advice = "Try another way, or tell the user what blocks you"
        if output.data.terminal_id:
            advice = "Wait far longer in one call, or stop the command"
        fact = f"This same call has now given the same result {self._repeats[key]} times."
        return with_remark(result, f"{fact} {advice}: repeating it will stop the turn.")

    def answer_after_calls(self, reply: Reply) -> str | None:
        """Return the answer, if the reply's calls have ended the turn."""
        self._in_this_reply.clear()
        for (name, _), times in self._repeats.most_common(1):
            if times >= _STOPPED_AT:
                raise DisobedienceError(
                    f"The model made the same {name} call {times} times with the same result, so "
                    "kodik stopped it. Continue with -c and a hint, or try another model."
                )
        return None

    def answer_in_prose(self, dispatch: Dispatch, text: str, is_forged: bool) -> str | None:
        """Return the answer, if a reply with no call has shown that the model needs another way."""
        return None

    def review_answer(self, answer: str) -> str | None:
        """Return what the model must be told, if the turn may not end like this."""
        return None


class MainSupervisor(Supervisor):
    """This holds the agent that answers the user to its rules. Some modes extend it."""

    def __init__(self, context: AgentContext, evidence: Evidence, has_person: bool) -> None:
        super().__init__()
        self._context, self._turn, self._mode = context, context.turn, context.turn.mode
        self._log, self._emit = context.log, context.emit
        self._evidence = evidence
        self._loose_ends = LooseEnds(context, has_person)
        self._sent_back: Counter[str] = Counter()
        # The result of the turn before.
        self.last = last = next(self._log.earlier(Outcome), Outcome({})).result
        self._has_asked = last.get("status") == "question" and last.get("mode") == self._mode
        self._ending = ToolData()
        self._has_rewritten = False
        # Whether its last edit failed.
        self._has_missed = False

    @property
    def questions(self) -> list[dict[str, Any]]:
        return self._ending.questions or []

    @property
    def is_final(self) -> bool:
        """Tell whether the turn has ended in a way that only the user can take further."""
        return bool(self.questions) or self._ending.gave_up

    def begin(self, spawn: Callable[[str, str], ToolOutput]) -> str | None:
        """Return the answer, if there is nothing to ask the model."""
        return None

    def close(self) -> None:
        """Let go of what the turn's work needed."""

    def conclude(self, result: TurnResult) -> None:
        """Put into the result what the mode delivers."""
        if self._mode == "plan":
            latest = None if self.questions or result.error else self._log.state.plan
            result.plan = latest.plan if latest else None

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
        return None

    def observe(self, call: ToolCall, traits: Traits, result: CallResult) -> CallResult:
        result, data = super().observe(call, traits, result), result.output.data
        edited = self._evidence.observe(result)
        self._loose_ends.observe(traits, result.output, edited=edited)
        self._has_asked |= "user" in traits.needs and result.output.ok
        if traits.kind == "edit":
            self._has_missed = not result.output.ok
        if data.questions or data.answer:
            self._ending = data
        return self._with_edits(result, edited)

    def _with_edits(self, result: CallResult, edited: set[str]) -> CallResult:
        """Return the result, with what the mode makes of the files that the call has edited."""
        return result

    def answer_after_calls(self, reply: Reply) -> str | None:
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
        for rule, fault in chain(self._faults(answer), self._schema_faults(answer)):
            headline = fault.partition("\n")[0]
            if self._sent_back[rule] < _CHANCES.get(rule, 1):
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

    def _faults(self, answer: str) -> Faults:
        """Each is looked for only once those before it are let stand, as a check takes long."""
        if self._mode == "plan":
            yield from self._plan_faults(answer)
        elif self._mode in ("ask", "educator"):
            yield from self._citation_faults(answer)
        # The user's own check is the better judge.
        elif self._mode == "code" and not self._evidence.check:
            advice = "See to that, or say why it should stay so. Then give your whole answer again."
            if facts := [*self._loose_ends.unfinished(), *self._loose_ends.doubts(answer)]:
                yield "finish", f"{' '.join(facts)}\n{advice}"
        if (checked := self._evidence.run_check()) and not checked.passed:
            fact = f"The check is not passed: {checked.problem}.\n{fence(checked.output)}"
            cure = "Fix the cause, without weakening the check, then give your whole answer again."
            if checked.is_repeated:
                cure = "You have changed nothing since it last failed. Make the fix with a tool."
            yield "check", f"{fact}\n{cure} If that cannot be done honestly, call give_up."

    def _plan_faults(self, answer: str) -> Faults:
        if not self._log.state.plan:
            cure = "A question goes through ask_questions or into the plan's open questions."
            yield "plan", f"Plan mode must end in a call to generate_plan.\nCall it now. {cure}"
            return
        asked = self._log.state.typed[-1]
        is_question = re.search(r"[?？]\W*\Z", asked) and not re.search(_REQUEST, asked)
        has_steps = len(re.findall(r"(?m)^[#* ]*\d+[.)] ", answer)) > 1
        if has_steps or not (is_question or self._sent_back["revision"]):
            cure = "call generate_plan with all of it. If it does not, give your answer again."
            yield "revision", f"The saved plan is unchanged.\nIf the plan changes, {cure}"

    def _citation_faults(self, answer: str) -> Faults:
        if unread := ", ".join(unread_mentions(self._log)):
            self._emit(Notice(f"The model answered without reading {unread}.", "warning"))
        if cited := ", ".join(unfounded_citations(answer, self._turn.env.workspace, self._log)):
            fact = f"The answer cites lines that were not read or do not exist: {cited}."
            yield "citations", f"{fact}\nRead the code, then give your whole answer again."

    def _schema_faults(self, answer: str) -> Faults:
        if self._turn.schema and (errors := self._turn.schema.errors(answer)):
            fact = f"The answer does not fit the schema: {errors}."
            yield "schema", f"{fact}\nAnswer again, with the JSON alone."


def with_remark(result: CallResult, remark: str) -> CallResult:
    content = f"{result.output.content}\n{from_kodik(remark)}"
    return replace(result, output=replace(result.output, content=content))
