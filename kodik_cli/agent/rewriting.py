"""A simpler protocol, for a model that does not drive tools: it is asked for the corrected code.

Each try is a conversation of its own, since such a model repeats what it sees of its last reply.
"""

import re
import textwrap
from collections.abc import Iterator

from kodik_cli.agent.checking import Dispatch, Evidence
from kodik_cli.agent.prefix import prompt_text
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.suspects import Finder, Span, Suspects, definitions, indentation, within
from kodik_cli.codec import dumps
from kodik_cli.events import Notice, ignore
from kodik_cli.messages import Request, ToolCall, UserMessage
from kodik_cli.proof.results import Judgement
from kodik_cli.sessions.records import Note
from kodik_cli.sessions.store import new_id
from kodik_cli.text import fence, head, some_of, tail

_TRIES = 10
# A second try at the first temperature would only repeat the first.
_TEMPERATURES = (0.3, 0.8)
_CODE_BYTES, _TEST_BYTES, _FAILURE_BYTES, _TASK_BYTES = 4000, 1000, 1000, 2000
_BLOCK = re.compile(r"(?ms)^ *```[^\n]*\n(.*?)^ *```")

# A definition, and the text to put in its place.
Rewrite = tuple[Span, str]


class Rewriter:
    def __init__(self, context: AgentContext, dispatch: Dispatch, evidence: Evidence) -> None:
        self._context, self._dispatch, self._evidence = context, dispatch, evidence
        self._instruction = prompt_text("rewrite")

    def run(self) -> str | None:
        """Return the turn's answer, or None if the failure leads to no code to ask about."""
        best = self._evidence.run_check()
        if not (best and best.failed_before and best.reason in ("failed", "timed_out")):
            return None
        if not (suspects := self._suspects(best)).code:
            return None
        self._context.emit(Notice("The model makes no edits, so kodik asks it for the code."))
        tried: set[tuple[Rewrite, ...]] = set()
        kept: dict[str, None] = {}
        for number in range(_TRIES):
            reply = self._ask(best, suspects, number)
            if "```" not in reply:
                # A very small model stops once it has given its reason.
                self._instruction = "Write the corrected function in one code block."
            rewrites = tuple(rewrites_in(reply, suspects.code))
            if not rewrites or rewrites in tried:
                continue
            tried.add(rewrites)
            if not self._edit([(span.path, span.text, new) for span, new in rewrites]):
                continue
            judgement = self._evidence.run_check()
            assert judgement
            if not (judgement.passed or _is_better(judgement, best)):
                if not self._edit([(span.path, new, span.text) for span, new in rewrites]):
                    break
                self._evidence.checked = best
                continue
            kept.update((f"`{span.name}` in {span.path}", None) for span, _ in rewrites)
            if judgement.passed:
                break
            best, suspects = judgement, self._suspects(judgement)
        answer = f"Rewrote {some_of(kept)}." if kept else "No rewrite of the code helped."
        lead = "You were asked for corrected code, apart from this conversation."
        self._context.log.commit(Note(f"{lead} {answer}"))
        return answer

    def _suspects(self, failure: Judgement) -> Suspects:
        self._finder = finder = Finder(self._context.turn.env.workspace, self._context.cancel)
        code, tests = finder.find(failure.output, failure.failing)
        named = (each for each in code if each.name)
        return Suspects(within(named, _CODE_BYTES), within(tests, _TEST_BYTES))

    def _ask(self, failure: Judgement, suspects: Suspects, number: int) -> str:
        turn, log, _, meter, cancel, _ = self._context
        code = within(
            [*self._finder.in_context(suspects.code[:1]), *suspects.code], _CODE_BYTES + _TEST_BYTES
        )
        parts = [
            head(log.state.typed[-1], _TASK_BYTES),
            *(f"A test, in {each.path}:\n{fence(each.text)}" for each in suspects.tests[:1]),
            f"The tests fail:\n{fence(tail(failure.output, _FAILURE_BYTES))}",
            *(f"The code, in {each.path}:\n{fence(each.text)}" for each in code),
            self._instruction,
        ]
        # This request is not made of the session's records, so its secrets are still in it.
        [note] = log.withheld([Note("\n\n".join(parts))])
        assert isinstance(note, Note)
        message, heat = UserMessage(note.text), _TEMPERATURES[bool(number)]
        request = Request("You find and fix bugs.", (message,), temperature=heat)
        meter.begin_step()
        reply = turn.model.complete(request, cancel, ignore)
        meter.charge(request, reply)
        cancel.check()
        return reply.message.text

    def _edit(self, edits: list[tuple[str, str, str]]) -> bool:
        """Make all of the edits or none, through the gate as any call of the model's."""
        rows = [{"path": path, "old_string": old, "new_string": new} for path, old, new in edits]
        call = ToolCall(f"call_{new_id()}", "edit_files", dumps({"edits": rows}))
        result = self._dispatch(call)
        self._evidence.observe(result)
        return result.output.ok


def rewrites_in(reply: str, shown: list[Span]) -> Iterator[Rewrite]:
    """Yield the shown definitions of which the reply has another version. Its last one counts."""
    from rapidfuzz.fuzz import ratio

    versions: dict[Span, str] = {}
    for block in _BLOCK.findall(reply):
        for new in definitions("", block):
            if same := [each for each in shown if each.name == new.name]:
                old = max(same, key=lambda each: ratio(each.text, new.text))
                margin = old.text[: indentation(old.text)]
                text = textwrap.indent(textwrap.dedent(new.text), margin)
                if text.split() != old.text.split():
                    versions[old] = text
    yield from versions.items()


def _is_better(new: Judgement, old: Judgement) -> bool:
    if not (new.tests and old.tests) or new.tests.broken or new.tests.missing:
        return False
    return len(new.tests.fixed) > len(old.tests.fixed)
