"""Judging a turn's work by its check, against how the check ran before the work."""

import json
import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from kodik_cli.atomic import write_atomically
from kodik_cli.codec import decode, dumps
from kodik_cli.messages import CheckReason
from kodik_cli.options import Proof
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.paths import Profile
from kodik_cli.proof.accounting import (
    could_be_renamed,
    failures,
    file_of,
    missing_tests,
    new_failures,
    silent_runners,
    tally,
    with_outcome,
)
from kodik_cli.proof.bench import Bench, Earlier
from kodik_cli.proof.results import CheckResult, Judgement
from kodik_cli.proof.sides import Sides
from kodik_cli.text import some_of
from kodik_cli.tree.patch import patch_of
from kodik_cli.tree.snapshot import Snapshot, fingerprint_of
from kodik_cli.tree.state import Change
from kodik_cli.workspace.root import Workspace

# Without --check-timeout. Later runs get this many seconds, or three times what the first took.
FIRST_TIMEOUT, LATER_TIMEOUT = 1800, 600
_REUSED_SECONDS = 3600
# The variables that a shell changes between two commands.
_PASSING = ("_", "OLDPWD", "PWD", "SHLVL")

# A reason, and a clause that says what is wrong.
Fault = tuple[CheckReason, str]


class _Work(NamedTuple):
    bench: Bench
    sides: Sides
    before: CheckResult
    after: CheckResult
    is_changed: bool


class Judge:
    """One for a turn, shared by its attempts. It never runs the check twice on a tree in hope."""

    def __init__(
        self,
        command: str,
        rules: Proof,
        workspace: Workspace,
        scripts: Collection[str] = (),
        earlier: Earlier | None = None,
    ) -> None:
        """`scripts` are further files that judge the work, and are no part of it."""
        self.before: CheckResult | None = None
        self.earlier = earlier
        self._kept: KeptResult | None = None
        self._command, self._rules = command, rules
        self._workspace, self._scripts = workspace, scripts
        self._runs: dict[tuple[Change, ...], list[CheckResult]] = {}
        self._judged: set[tuple[Change, ...]] = set()

    def check_before(self, bench: Bench, kept: "KeptResult | None" = None) -> CheckResult:
        """Run the check without the work, unless an earlier turn has done so on the same tree."""
        if kept and not (self.before or self.earlier):
            self.before, self._kept = kept.load(), kept
        if self.before is None:
            seconds = self._rules.timeout or FIRST_TIMEOUT
            self.before = self._whole(bench).run((), "Check before", seconds)
            self._runs[()] = [self.before]
        return self.before

    def forget_runs(self) -> None:
        """Take note that something has changed which the changes do not show."""
        self._runs.clear()
        self._judged.clear()

    def last_run(self, changes: Sequence[Change]) -> CheckResult | None:
        whole = self.earlier.followed_by(changes) if self.earlier else changes
        return self._runs.get(tuple(whole), [None])[-1]

    def judge(
        self, bench: Bench, *, allows_test_changes: bool, is_changed: bool = False
    ) -> Judgement:
        """`is_changed` says that the work has changed something, whatever its changes show."""
        before, bench = self.check_before(bench), self._whole(bench)
        changes = tuple(bench.changes)
        is_repeated = changes in self._judged
        self._judged.add(changes)
        after = self._run(bench, changes, "Check")
        files = {*before.report.files.values(), *after.report.files.values()}
        sides = Sides(changes, bench.store, self._command, files, self._scripts)
        work = _Work(bench, sides, before, after, is_changed or bool(changes))
        fault, shown = self._fault(work, allows_test_changes)
        reason, problem = fault or (None, "")
        patch = b""
        is_about_tests = reason in ("tests_changed", "tests_missing")
        if is_about_tests and not (allows_test_changes or self._fault(work, True)[0]):
            problem += ". If that is meant, pass --allow-test-changes"
            to_show = sides.altered or sides.added or changes
            patch = patch_of(to_show, self._workspace, bench.store)[0]
        if reason == "flaky" and self._kept:
            # The cause may have been outside the tree, as a server that was down is.
            self._kept.forget()
        tests, text = tally(before.report, after.report), patch.decode(errors="replace")
        history = is_repeated, not (before.passed or self._rules.allows_old_failures)
        return Judgement(
            reason, problem, shown.output, tests, sides.settings, text, *history, shown.failing
        )

    def judge_again(self, bench: Bench, label: str) -> Judgement:
        """Tell whether work that has been judged in full still passes, in a new run."""
        changes = tuple((whole := self._whole(bench)).changes)
        after = self._run(whole, changes, label, len(self._runs.get(changes, ())))
        fault = self._failure(None, after)
        if fault and self._rules.allows_old_failures:
            fault = self._failure(self.check_before(bench), after)
        reason, problem = fault or (None, "")
        return Judgement(reason, problem, after.output)

    def _whole(self, bench: Bench) -> Bench:
        return self.earlier.under(bench) if self.earlier else bench

    def _run(
        self, bench: Bench, changes: Sequence[Change], label: str, number: int = 0
    ) -> CheckResult:
        runs = self._runs.setdefault(tuple(changes), [])
        if len(runs) <= number:
            usual = max(LATER_TIMEOUT, 3 * self.before.seconds if self.before else 0)
            seconds = self._rules.timeout or min(usual, 3 * FIRST_TIMEOUT)
            runs.append(bench.run(changes, label, seconds))
        return runs[number]

    def _fault(self, work: _Work, allows_test_changes: bool) -> tuple[Fault | None, CheckResult]:
        """Return what keeps the work from passing, and the run that shows it."""
        bench, sides, before, after, is_changed = work
        if not (is_changed or before.passed):
            if after.passed:
                return ("flaky", "the check failed and then passed on the same files"), after
            return ("failed", f"`{self._command}` fails, and nothing was changed"), after
        fault = self._flaw(before, after, sides, allows_test_changes) or self._unseen_loss(work)
        if fault:
            return fault, after
        for number in range(1, self._rules.repeat):
            label = f"Check {number + 1} of {self._rules.repeat}"
            again = self._run(bench, bench.changes, label, number)
            if self._flaw(before, again, sides, allows_test_changes):
                return ("flaky", "the check passed and then failed on the same files"), again
        if not allows_test_changes and (original := self._failure_with_old_tests(work)):
            names = some_of(change.path for change in sides.altered or sides.added)
            problem = f"the work passes only with its own changes to {names}"
            return ("tests_changed", problem), original
        if self._rules.needs_failing_test and not self._is_proved(work):
            problem = "no new or changed test fails on the old code and passes on the new"
            if before.report.stopped_early:
                problem += (
                    ". On the old code the check stops at a test that failed already, so have it "
                    "run every test, or leave out --prove"
                )
            return ("unproven", problem), after
        return None, after

    def _failure(self, before: CheckResult | None, after: CheckResult) -> Fault | None:
        """Return why a run has failed, if it has."""
        name, report = f"`{self._command}`", after.report
        if after.status == "timed_out":
            return "timed_out", f"{name} did not end in time. --check-timeout gives it longer"
        failed = failures(report)
        may_fail = self._rules.allows_old_failures and after.status != "changed_protected"
        if failed and before and may_fail:
            if new := some_of(new_failures(before.report, report)):
                return "failed", f"{name} has new failures: {new}"
            if report.stopped_early or report.unfinished:
                return "failed", f"{name} stops at an old failure, so the other tests did not run"
            return None
        if not after.passed:
            return "failed", f"{name} failed"
        return ("failed", f"{name} exits with 0, but {some_of(failed)} failed") if failed else None

    def _flaw(
        self, before: CheckResult, after: CheckResult, sides: Sides | None, may_remove: bool
    ) -> Fault | None:
        """Return why a run has failed, or which runner or tests it goes without, if any."""
        if fault := self._failure(before, after):
            return fault
        old, new = before.report, after.report
        runners, missing = silent_runners(old, new), missing_tests(old, new)
        if sides and may_remove:
            if sides.altered and new.outcomes and not new.unfinished:
                runners = []
            files = sides.may_lose_tests(new.files.values())
            missing = [test for test in missing if file_of(old, test) not in files]
        elif sides and sides.altered and could_be_renamed(old, new, missing):
            # The run with the old tests shows that those of a changed file would still pass.
            files = {None, *(change.path for change in sides.altered)}
            missing = [test for test in missing if file_of(old, test) not in files]
        if runners:
            return "tests_missing", f"{some_of(runners)} no longer runs to its end and reports"
        return ("tests_missing", f"{some_of(missing)} no longer ran") if missing else None

    def _unseen_loss(self, work: _Work) -> Fault | None:
        """Return how the work hides a test that the first run never reached, if it does."""
        bench, sides, before, after, _ = work
        if not (before.report.unloaded or before.report.stopped_early):
            return None
        code = {change.path for change in bench.changes if not change.role}
        code -= {*(c.path for c in (*sides.altered, *sides.added)), *before.report.skippers}
        if names := some_of(sorted(code.intersection(after.report.skippers))):
            return "tests_missing", f"the changed {names} makes a test skip"
        if sides.settings:
            run = self._run(bench, sides.with_old_settings(), "Check with the old settings")
            if names := some_of(missing_tests(replace(run.report, unloaded=()), after.report)):
                return "tests_missing", f"{names} ran only with the old settings"
        return None

    def _failure_with_old_tests(self, work: _Work) -> CheckResult | None:
        """Return the run with the tests as they were, if the work fails it."""
        bench, sides, before, after, _ = work
        tests, new = tally(before.report, after.report), after.report
        # A new file can make an old test pass, as a `conftest.py` can.
        has_support = any(change.path not in new.files.values() for change in sides.added)
        if not (sides.altered or (sides.added and tests and (tests.fixed or has_support))):
            return None
        run = self._run(bench, sides.with_old_tests(), "Check with the tests as they were")
        # A check may name only tests that the work is to write.
        had_none = before.report.runners and not tally(before.report, run.report)
        if sides.altered and not (had_none and new.outcomes and not run.report.unfinished):
            return run if self._flaw(before, run, None, False) else None
        return run if new_failures(new, run.report) else None

    def _is_proved(self, work: _Work) -> bool:
        bench, sides, before, after, _ = work
        if not (changed := {change.path for change in (*sides.altered, *sides.added)}):
            return False
        run = self._run(bench, sides.with_old_code(), "Check of the new tests on the old code")
        report, old = after.report, before.report
        if not report.outcomes:
            return before.passed and not run.passed
        failing = set(new_failures(old, run.report))
        if report.has_unnamed:
            return bool(failing.difference(report.outcomes))
        return bool(failing.intersection(run.report.unloaded)) or any(
            test in failing and report.files.get(test) in (None, *changed)
            for test in with_outcome(report, "passed")
        )


class KeptResult:
    """The last result of a check in a workspace, for a turn that begins on the same tree."""

    def __init__(self, profile: Profile, tree: Snapshot, *conditions: object) -> None:
        """`conditions` are all else that the result depends on, such as the command."""
        variables = {name: text for name, text in os.environ.items() if name not in _PASSING}
        name = digest_of(dumps([next(iter(tree)), conditions]).encode())
        self._file = profile.cache / "checks" / name[:32]
        self._fingerprint = digest_of(
            ascii([fingerprint_of(tree), sorted(variables.items())]).encode()
        )

    def load(self) -> CheckResult | None:
        with suppress(OSError, ValueError, TypeError):
            fingerprint, result = json.loads(self._file.read_bytes())
            is_recent = time.time() - self._file.stat().st_mtime < _REUSED_SECONDS
            if is_recent and fingerprint == self._fingerprint:
                return decode(CheckResult, result)
        return None

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)

    def save(self, result: CheckResult | None) -> None:
        if result and result.status in ("passed", "failed") and not result.refusal:
            data = dumps([self._fingerprint, result]).encode()
            write_atomically(self._file, data, mode=0o600, durable=False)
