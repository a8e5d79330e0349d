"""Whether two runs of a command show that a fault was there, and has gone."""

import re
from typing import NamedTuple

from kodik_cli.agent.instrumentation import MARKER
from kodik_cli.messages import ToolOutput
from kodik_cli.shell.exit_status import essence, hides_failure

# What differs from run to run by itself: timings, clock times, addresses and temporary names.
_NOISE = re.compile(
    r"(?<![\d.])\d++(?:\.\d++)? ?(?:[mµun]?s|secs?|seconds)\b|duration_ms:? [\d.]+|\(cached\)"
    r"|\d\d:\d\d:\d\d(?:[.,]\d+)?|\b1\d{9}(?:\d{3}|\.\d+)?\b|\b0x[0-9a-f]{6,}|/tmp/\S+"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|-[0-9a-f]{6}-[0-9a-f]{4}\.log"
)
_TEST_RUNNER = re.compile(
    r"(?:^|[ /])(?:pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|(?:--)?test)"
    r"(?: |$)"
)
_FAILURE = re.compile(r"(?i)fail|error|panic|not ok")


class Run(NamedTuple):
    command: str
    essence: tuple[str, ...]
    failed: bool
    output: str
    # The files that differed from the investigation's start, with their digests.
    changes: dict[str, str]
    instrumented: bool

    @classmethod
    def of(cls, result: ToolOutput) -> "Run":
        data = result.data
        return cls(
            data.command,
            essence(data.command),
            bool(data.exit_code),
            result.content,
            data.changes or {},
            data.instrumented,
        )

    @property
    def may_hide_failure(self) -> bool:
        return hides_failure(self.command)


def showed_fault(before: Run, after: Run) -> bool:
    """`after` is a run of the same command that succeeded, with no instrumentation."""
    if before.failed:
        return True
    old, new = _lines(before), _lines(after)
    gone, come = {*old} - {*new}, {*new} - {*old}
    if any(_TEST_RUNNER.search(step) for step in before.essence):
        # Tests that passed showed no fault, however their report has changed since.
        return before.may_hide_failure and any(map(_FAILURE.search, gone))
    # A pipe may have cut lines off, and instrumentation may have added some.
    is_only_longer = before.may_hide_failure and not gone
    is_only_shorter = before.instrumented and not come
    return old != new and not is_only_longer and not is_only_shorter


def _lines(run: Run) -> list[str]:
    lines = (line.strip() for line in _NOISE.sub("", run.output).splitlines())
    return [line for line in lines if line and MARKER not in line]
