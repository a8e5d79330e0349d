"""What the test runners in one run of a command have reported."""

from collections.abc import Callable, Iterable
from dataclasses import field, replace
from typing import Literal

from kodik_cli.values import value

# An expected failure counts as skipped. `not_run` was collected, but never reached.
Outcome = Literal["passed", "failed", "skipped", "not_run"]
_BEST_FIRST = ("not_run", "passed", "skipped", "failed")
# Begins the id of a test that a runner has only counted.
UNNAMED = "a test with no name ["


@value
class Report:
    """Its paths are relative to the workspace's root."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)
    # The file of each test, where it is known.
    files: dict[str, str] = field(default_factory=dict)
    # The test files or packages that could not be imported or compiled.
    unloaded: tuple[str, ...] = ()
    # The runners that reported to their end, and those that started and never reached it.
    runners: tuple[str, ...] = ()
    unfinished: tuple[str, ...] = ()
    # Whether a failure cut the run short.
    stopped_early: bool = False
    # The project's files, other than tests, whose code made a test skip as it ran.
    skippers: tuple[str, ...] = ()

    @property
    def has_unnamed(self) -> bool:
        return any(test.startswith(UNNAMED) for test in self.outcomes)

    def renamed(self, rename: Callable[[str], str]) -> "Report":
        """Return it with other ids for its tests. Few reports have any that would change."""
        if not (ids := "\n".join(self.outcomes)) or rename(ids) == ids:
            return self
        new = dict(zip(self.outcomes, map(rename, self.outcomes), strict=True))
        outcomes = {new[test]: outcome for test, outcome in self.outcomes.items()}
        return replace(self, outcomes=outcomes, files={new[t]: f for t, f in self.files.items()})


class Run:
    """One run of one runner, as an adapter learns of it."""

    def __init__(self, runner: str) -> None:
        self.runner = runner
        self.outcomes: dict[str, Outcome] = {}
        self.files: dict[str, str] = {}
        self.unloaded: set[str] = set()
        self.skippers: set[str] = set()
        self.is_finished = self.stopped_early = False

    def add(self, test: str, outcome: Outcome, file: str | None = None) -> None:
        """A test that is reported twice keeps its worst outcome."""
        self.outcomes[test] = max(outcome, self.outcomes.get(test, outcome), key=_BEST_FIRST.index)
        if file:
            self.files[test] = file

    @property
    def has_failed(self) -> bool:
        return bool(self.unloaded) or "failed" in self.outcomes.values()


def report_of(runs: Iterable[Run]) -> Report:
    whole, finished, unfinished = Run(""), set[str](), set[str]()
    for run in runs:
        for test, outcome in run.outcomes.items():
            whole.add(test, outcome, run.files.get(test))
        whole.unloaded |= run.unloaded
        whole.skippers |= run.skippers
        (finished if run.is_finished else unfinished).add(run.runner)
        if run.has_failed and (run.stopped_early or "not_run" in run.outcomes.values()):
            whole.stopped_early = True
    unloaded, ended, left = (tuple(sorted(each)) for each in (whole.unloaded, finished, unfinished))
    skippers = tuple(sorted(whole.skippers.difference(whole.files.values())))
    return Report(whole.outcomes, whole.files, unloaded, ended, left, whole.stopped_early, skippers)
