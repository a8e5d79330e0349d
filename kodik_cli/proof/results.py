"""The result of one run of a check, and the judgement that several runs lead to."""

from dataclasses import field
from typing import Literal

from kodik_cli.errors import UsageError
from kodik_cli.messages import CheckReason, Tally
from kodik_cli.options import Proof
from kodik_cli.reports.report import Report
from kodik_cli.values import value

# A check that changes a protected file has proved nothing, whatever its exit code.
CheckStatus = Literal["passed", "failed", "changed_protected", "timed_out"]


@value
class CheckResult:
    status: CheckStatus
    command: str
    # The end of what it printed and, unless it passed, a last line that says why not.
    output: str
    report: Report = field(default_factory=Report)
    seconds: float = 0
    # What the sandbox refused it, with the option that would allow that.
    refusal: str = ""

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def failing(self) -> dict[str, str]:
        """Return the file of each test that failed, or nothing where that is unknown."""
        outcomes, files = self.report.outcomes, self.report.files
        return {test: files.get(test, "") for test in outcomes if outcomes[test] == "failed"}

    def require_unrefused(self, rules: Proof) -> None:
        """Raise if this first run shows that no work could pass the check in the sandbox."""
        if self.refusal and not rules.allows_old_failures:
            raise UsageError(f"The sandbox stands in the way of `{self.command}`: {self.refusal}.")


@value
class Judgement:
    """Whether the work has passed. Without a `reason`, it has."""

    reason: CheckReason | None = None
    # A clause that says what is wrong.
    problem: str = ""
    output: str = ""
    tests: Tally | None = None
    # The other changed files that bear on how the check runs.
    check_changes: tuple[str, ...] = ()
    # If only its changes to the tests keep it from passing: those, as a patch.
    test_changes: str = ""
    # Whether this same tree has been judged before.
    is_repeated: bool = False
    # Whether the check was to be mended: it failed before the work, and may not go on failing.
    failed_before: bool = False
    # The file of each test that fails, or nothing where that is unknown.
    failing: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return self.reason is None
