"""What the model is told of the check before it begins, so that it need not ask."""

from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.proof.accounting import with_outcome
from kodik_cli.proof.results import CheckResult
from kodik_cli.text import fence, tail

_FAILURE_BYTES = 2000
_NAMED_TESTS = 20


def briefing(before: CheckResult, turn: PreparedTurn) -> str:
    rules, parts = turn.options.proof, []
    failed = [*with_outcome(before.report, "failed"), *before.report.unloaded]
    if failed and rules.allows_old_failures:
        more = f"\nand {rest} more" if (rest := len(failed) - _NAMED_TESTS) > 0 else ""
        names = fence("\n".join(failed[:_NAMED_TESTS]) + more)
        parts.append(
            f"These fail already, and may go on failing unless the task names them:\n{names}"
        )
    elif not before.passed:
        parts.append(f"The check fails now:\n{fence(tail(before.output, _FAILURE_BYTES))}")
    if rules.needs_failing_test:
        parts.append("Add a test that fails without your fix and passes with it.")
    return "\n".join(parts)
