"""Reading pytest's own summary, for a run whose environment has lost the shim, as under tox.

It names the tests that failed, and only counts the others.
"""

import re
from collections import Counter

from kodik_cli.reports.report import UNNAMED, Outcome, Run

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FAILURE = re.compile(r"(?:FAILED|ERROR) (\S+?\.py)(::.+?)?(?: - .*)?")
_SUMMARY = re.compile(r"=* ?((?:\d+ [a-z ]+,? )+|no tests ran )in \d+\.\d+s(?: \([\d:]+\))? ?=*")
_OUTCOMES: dict[str, Outcome] = {
    "passed": "passed",
    "xpassed": "passed",
    "failed": "failed",
    "skipped": "skipped",
    "xfailed": "skipped",
}
_MAX_TESTS = 1_000_000


class PytestOutput:
    def __init__(self) -> None:
        self.run = Run("")
        # A test's captured output may hold a whole run of another pytest.
        self._depth = self._named = 0
        self._numbers = Counter[Outcome]()

    def take(self, line: str) -> None:
        line, run = _COLOUR.sub("", line), self.run
        if re.fullmatch(r"=+ test session starts =+", line):
            self._depth += 1
            run.runner, run.is_finished = "pytest", False
        elif summary := _SUMMARY.fullmatch(line):
            self._depth = max(self._depth - 1, 0)
            if not self._depth:
                self._count(summary[1])
        elif self._depth > 1 or len(run.outcomes) > _MAX_TESTS:
            return
        elif failure := _FAILURE.fullmatch(line):
            if failure[2]:
                self._named += line.startswith("FAILED")
                run.add(failure[1] + failure[2], "failed", failure[1])
            else:
                run.unloaded.add(failure[1])
        elif re.match(r"!+ (stopping after|Interrupted)", line):
            run.stopped_early = True

    def _count(self, summary: str) -> None:
        run, counts = self.run, re.findall(r"(\d{1,6}) (\w+)", summary)
        for count, word in (each for each in counts if each[1] in _OUTCOMES):
            # The short summary may be switched off, and then failures have no names either.
            for _ in range(int(count) - self._named * (word == "failed")):
                self._numbers[outcome := _OUTCOMES[word]] += 1
                if len(run.outcomes) < _MAX_TESTS:
                    run.add(f"{UNNAMED}{outcome} {self._numbers[outcome]}]", outcome)
        run.runner, run.is_finished, self._named = "pytest", True, 0
