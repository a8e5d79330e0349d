"""A simpler protocol, for a model that does not drive tools: it is asked for the corrected code.

Each try is a conversation of its own, since such a model repeats what it sees of its last reply.
It is not asked for its reasons, which are mostly wrong and use up its reply.
"""

from pathlib import Path

from kodik_cli.agent.briefing import gist
from kodik_cli.agent.checking import Dispatch, Evidence
from kodik_cli.agent.corrections import Correction, bare, corrections_in, docstring_of, stub_of
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.suspects import Finder, Span, within
from kodik_cli.codec import dumps
from kodik_cli.errors import KodikError
from kodik_cli.events import Notice, ignore
from kodik_cli.messages import Request, ToolCall, UserMessage
from kodik_cli.proof.results import Judgement
from kodik_cli.sessions.records import Note
from kodik_cli.sessions.store import new_id
from kodik_cli.text import fence, head, some_of

_TRIES = 10
# A second try at the first temperature would only repeat the first.
_TEMPERATURES = (0.3, 0.8)
_CODE_BYTES, _FAILURE_BYTES, _DOCSTRING_BYTES, _TASK_BYTES = 3000, 700, 500, 2000
# What a longer function does, no name and no test would tell.
_SHORT_FUNCTION = 600
_SYSTEM = "You write correct code, and reply with code only."
_CORRECT = """This code has a bug:
{code}

It fails a test:
{failure}

The test is right. Change the code so that it passes. Reply with only the corrected function, in \
one code block."""
_WRITE = """{code}

An earlier version failed this test:
{failure}

Write the function `{name}`. Reply with only its code, in one code block."""


class Rewriter:
    def __init__(self, context: AgentContext, dispatch: Dispatch, evidence: Evidence) -> None:
        self._context, self._dispatch, self._evidence = context, dispatch, evidence
        self._tried: set[Correction] = set()

    def run(self) -> str | None:
        """Return the turn's answer, or None if the failure leads to no code to ask about."""
        best = self._evidence.run_check()
        if not (best and best.failed_before and best.reason in ("failed", "timed_out")):
            return None
        if not self._look_into(best):
            return None
        self._context.emit(Notice("The model makes no edits, so kodik asks it for the code."))
        kept: dict[str, None] = {}
        for number in range(_TRIES):
            shown, question = self._question(number)
            corrections = corrections_in(self._ask(question, number), shown)
            if helpful := next(filter(self._helps, corrections), None):
                kept.update((f"`{span.name}` in {span.path}", None) for span, _ in helpful)
                if self._best.passed or not self._look_into(self._best):
                    break
        answer = f"Rewrote {some_of(kept)}." if kept else "No rewrite of the code helped."
        lead = "You were asked for corrected code, apart from this conversation."
        self._context.log.commit(Note(f"{lead} {answer}"))
        return answer

    def _look_into(self, failure: Judgement) -> bool:
        """Take this as the result to beat, and tell whether it leads to any function."""
        self._best = failure
        self._finder = Finder(self._context.turn.env.workspace, self._context.cancel)
        code = self._finder.find(failure.output, failure.failing).code
        self._suspects = [e for e in code if e.name and len(bare(e.text)) <= _CODE_BYTES]
        return bool(self._suspects)

    def _question(self, number: int) -> tuple[list[Span], str]:
        """Return the definitions that it is about, and the question.

        A model that sees a bug tends to copy it, so every other try leaves a short body out. The
        later tries go on to less likely functions.
        """
        likeliest = self._suspects[number // 6 * 2 :][:2] or self._suspects[:2]
        around = (each for each in likeliest if not each.is_apart_from(likeliest[0]))
        outer = max(around, key=lambda each: len(each.text))
        is_afresh = number % 2 and len(bare(outer.text)) <= _SHORT_FUNCTION
        shown = [outer] if is_afresh else likeliest
        spans = within([*self._finder.in_context(shown[:1]), *shown], _CODE_BYTES, bare)
        body = stub_of(outer.text) if is_afresh else outer.text
        texts = (each.text.replace(outer.text, body) for each in spans)
        language = Path(outer.path).suffix[1:]
        question = (_WRITE if is_afresh else _CORRECT).format(
            code="\n\n".join(fence(bare(text), language) for text in texts),
            failure=fence(gist(self._best.output, self._best.failing, _FAILURE_BYTES)),
            name=outer.name,
        )
        if docstring := head(docstring_of(shown[0].text), _DOCSTRING_BYTES):
            question = f"`{shown[0].name}` is documented so:\n{docstring}\n\n{question}"
        return shown, question

    def _ask(self, question: str, number: int) -> str:
        turn, log, _, meter, cancel, _ = self._context
        # This request is not made of the session's records, so its secrets are still in it.
        [note] = log.withheld([Note(f"{head(log.state.typed[-1], _TASK_BYTES)}\n\n{question}")])
        assert isinstance(note, Note)
        heat = _TEMPERATURES[number > 1]
        request = Request(_SYSTEM, (UserMessage(note.text),), temperature=heat)
        meter.begin_step()
        reply = turn.model.complete(request, cancel, ignore)
        meter.charge(request, reply)
        cancel.check()
        return reply.message.text

    def _helps(self, correction: Correction) -> bool:
        """Make the correction, and take it back unless the check is the better for it."""
        if correction in self._tried:
            return False
        self._tried.add(correction)
        if not self._edit([(span.path, span.text, new) for span, new in correction]):
            return False
        judgement = self._evidence.run_check()
        if judgement and (judgement.passed or _is_better(judgement, self._best)):
            self._best = judgement
            return True
        if not self._edit([(span.path, new, span.text) for span, new in correction]):
            raise KodikError(f"A rewrite of {correction[0][0].path} could not be taken back.")
        self._evidence.checked = self._best
        return False

    def _edit(self, edits: list[tuple[str, str, str]]) -> bool:
        """Make all of the edits or none, through the gate as any call of the model's."""
        rows = [{"path": path, "old_string": old, "new_string": new} for path, old, new in edits]
        call = ToolCall(f"call_{new_id()}", "edit_files", dumps({"edits": rows}))
        result = self._dispatch(call)
        self._evidence.observe(result)
        return result.output.ok


def _is_better(new: Judgement, old: Judgement) -> bool:
    if not (new.tests and old.tests) or new.tests.broken or new.tests.missing:
        return False
    return len(new.tests.fixed) > len(old.tests.fixed)
