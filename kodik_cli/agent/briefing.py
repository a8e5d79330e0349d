"""What the model is told of the check before it begins, so that it need not ask."""

import re
from collections.abc import Collection

from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.agent.suspects import Finder, within
from kodik_cli.cancel import CancelToken
from kodik_cli.proof.accounting import failures
from kodik_cli.proof.results import CheckResult
from kodik_cli.text import fence, some_of, tail

_FAILURE_BYTES, _SOURCE_BYTES = 600, 1500
_NAMED_TESTS, _NAMED_PLACES = 20, 3


def briefing(before: CheckResult, turn: PreparedTurn, cancel: CancelToken) -> str:
    rules, parts = turn.options.proof, []
    failed = failures(before.report)
    if failed and rules.allows_old_failures:
        more = f"\nand {rest} more" if (rest := len(failed) - _NAMED_TESTS) > 0 else ""
        names = fence("\n".join(failed[:_NAMED_TESTS]) + more)
        parts.append(
            f"These fail already, and may go on failing unless the task names them:\n{names}"
        )
    elif not before.passed:
        failure = gist(before.output, before.failing, _FAILURE_BYTES)
        parts.append(f"The check fails now:\n{fence(failure)}")
        finder = Finder(turn.env.workspace, cancel)
        code, tests = finder.find(before.output, before.failing)
        # A runner may have printed the test.
        tests = [each for each in tests[:1] if each.text.split("\n")[0] not in before.output]
        shown = within([*finder.in_context(code[:1]), *code[:2], *tests], _SOURCE_BYTES)
        parts += (f"{each.place}\n{fence(each.text)}" for each in shown)
        others = (each for each in code[:_NAMED_PLACES] if all(map(each.is_apart_from, shown)))
        if places := some_of(f"`{each.name}` at {each.place}" for each in others):
            parts.append(f"It may also lead to {places}.")
    if rules.needs_failing_test:
        parts.append("Add a test that fails without your fix and passes with it.")
    return "\n".join(parts)


def gist(output: str, failing: Collection[str], size: int) -> str:
    """Return the last failure, without repeats, decoration, and a closing list of the tests."""
    lines = tail(output, 20 * size).split("\n")[::-1]
    told = (line for line in dict.fromkeys(lines) if re.match(r"(?![=_-]{5}).*[^\W_].", line))
    text = "\n".join([line for line in told if not _is_listing(line, failing)][::-1])
    return text if (end := tail(text, size)) == text else end.partition("\n")[2] or end


def _is_listing(line: str, failing: Collection[str]) -> bool:
    word, _, rest = line.partition(" ")
    return word == "FAILED" and rest.partition(" - ")[0] in failing
