"""What became of each test between two runs of a check."""

import os
import re
from collections import Counter
from collections.abc import Iterator

from kodik_cli.messages import Tally
from kodik_cli.proof.sides import has_test_name
from kodik_cli.reports.report import UNNAMED, Report

_RAN = ("passed", "failed")
# What may differ from run to run in the id of a generated test: parameters, numbers, random names.
_GENERATED = re.compile(r"\[.*\]|\w{8}(-\w{4}){3}-\w{12}|\w*\d\w*|(?<=[/\\]tmp)\w+", re.DOTALL)


def tally(before: Report, after: Report) -> Tally | None:
    """Compare two reports. A check with no tests has none."""
    if not (before.outcomes or before.unloaded or after.outcomes or after.unloaded):
        return None
    counts, was = Counter(after.outcomes.values()), before.outcomes
    unloaded = set(before.unloaded)
    fixed = [
        test
        for test in with_outcome(after, "passed")
        if was.get(test) == "failed" or _is_within(after.files.get(test), unloaded)
    ]
    broken = [test for test in with_outcome(after, "failed") if was.get(test) == "passed"]
    missing = missing_tests(before, after)
    if after.has_unnamed and not (missing or after.stopped_early):
        fixed = [test for test in with_outcome(before, "failed") if test not in after.outcomes]
    return Tally(counts["passed"], counts["failed"], counts["skipped"], fixed, broken, missing)


def missing_tests(before: Report, after: Report) -> list[str]:
    # A run that a failure cut short says nothing of the tests that it did not reach.
    is_cut_short = after.stopped_early and (after.unloaded or "failed" in after.outcomes.values())
    return [] if is_cut_short else sorted(_missing(before, after))


def could_be_renamed(before: Report, after: Report, missing: list[str]) -> bool:
    """Tell whether as many tests ran as before, and none of the missing is merely skipped."""
    has_enough = len(with_outcome(before, *_RAN)) <= len(with_outcome(after, *_RAN))
    return has_enough and after.outcomes.keys().isdisjoint(missing)


def file_of(report: Report, test: str) -> str | None:
    return test if test in report.unloaded else report.files.get(test)


def with_outcome(report: Report, *outcomes: str) -> list[str]:
    return [test for test, outcome in report.outcomes.items() if outcome in outcomes]


def failures(report: Report) -> list[str]:
    """Return the tests that fail, and the files that do not load."""
    return [*with_outcome(report, "failed"), *report.unloaded]


def new_failures(before: Report, after: Report) -> list[str]:
    """Return the tests that fail and the files that do not load, less those that did so before."""
    old = Counter(map(_family, with_outcome(before, "failed")))
    failed = with_outcome(after, "failed")
    old.subtract(_family(test) for test in failed if before.outcomes.get(test) == "failed")
    new = [name for name in after.unloaded if name not in before.unloaded]
    for test in failed:
        if test not in before.outcomes and old[_family(test)] > 0:
            old[_family(test)] -= 1
        elif before.outcomes.get(test) != "failed":
            new.append(test)
    return new


def silent_runners(before: Report, after: Report) -> list[str]:
    """Return the runners that left before their end, or that reported before and no longer do."""
    # Some suites always end their own process, once their tests have run.
    left = {*after.unfinished} - {*(before.unfinished if with_outcome(after, *_RAN) else ())}
    return sorted({*before.runners} - {*after.runners} | left)


def _missing(before: Report, after: Report) -> Iterator[str]:
    # A test with a new id stands in for a lost one of its family.
    spare = Counter(_family(t) for t in with_outcome(after, *_RAN) if t not in before.outcomes)
    # One that was only counted stands in for any.
    unnamed = _family(f"{UNNAMED}]")
    for test, was in before.outcomes.items():
        family = unnamed if spare[unnamed] > 0 else _family(test)
        now = after.outcomes.get(test)
        if was == "skipped" or now in _RAN or (was == "not_run" and now == "skipped"):
            continue
        if now is None and spare[family] > 0:
            spare[family] -= 1
        elif before.files.get(test) not in after.unloaded:
            yield test
    running = with_outcome(after, *_RAN, "not_run")
    ran, has_more = set(map(after.files.get, running)), not before.outcomes.keys() >= {*running}
    for name in set(before.unloaded) - set(after.unloaded):
        is_file = has_test_name(name) and not name.endswith("conftest.py")
        if not (name in ran if is_file and not after.has_unnamed else has_more):
            yield name


def _is_within(file: str | None, unloaded: set[str]) -> bool:
    """Go names the folder of a package that did not compile."""
    return file is not None and bool({file, os.path.dirname(file) or "."} & unloaded)


def _family(test: str) -> str:
    return _GENERATED.sub("#", test)
