"""What the model is told of the check before it begins, so that it need not ask."""

from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.agent.suspects import Finder, within
from kodik_cli.cancel import CancelToken
from kodik_cli.proof.accounting import failures
from kodik_cli.proof.results import CheckResult
from kodik_cli.text import fence, tail

_FAILURE_BYTES, _SOURCE_BYTES = 1500, 2500
_NAMED_TESTS = 20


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
        parts.append(f"The check fails now:\n{fence(tail(before.output, _FAILURE_BYTES))}")
        finder = Finder(turn.env.workspace, cancel)
        code, tests = finder.find(before.output, before.failing)
        # A runner may have printed the test.
        tests = [each for each in tests[:1] if each.text.split("\n")[0] not in before.output]
        spans = [*finder.in_context(code[:1]), *tests, *code[1:]]
        parts += (each.shown() for each in within(spans, _SOURCE_BYTES))
    if rules.needs_failing_test:
        parts.append("Add a test that fails without your fix and passes with it.")
    return "\n".join(parts)
