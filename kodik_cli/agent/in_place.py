"""Checking work that was done in the workspace itself.

To run the check on another version of the work, such as one with the old tests, the files are
swapped for that run.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from glob import escape, iglob
from itertools import chain

from kodik_cli.agent.check_runner import CheckRunner
from kodik_cli.agent.earlier_work import earlier_work
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.swapping import Swap
from kodik_cli.checkpoints.snapshots import WorkspaceSnapshots, workspace_snapshots
from kodik_cli.options import Permissions
from kodik_cli.ports import Effects
from kodik_cli.profile.database import Database
from kodik_cli.proof.judge import Judge, KeptResult
from kodik_cli.proof.results import CheckResult, Judgement
from kodik_cli.sessions.store import new_id
from kodik_cli.tree.merge import rebased
from kodik_cli.tree.snapshot import Snapshot, differences, is_memory
from kodik_cli.tree.state import (
    Change,
    display,
    git_folder_of,
    hash_content,
    read_state,
)
from kodik_cli.tree.store import Store
from kodik_cli.workspace.generated import is_cache


@contextmanager
def checking_in_place(context: AgentContext, command: str) -> Iterator["InPlaceCheck"]:
    turn, log, gate, _, cancel, emit = context
    database = log.session.database if gate.keeps_checkpoints() else Database.in_memory()
    where = database, turn.env.profile, turn.env.workspace
    with workspace_snapshots(*where, new_id(), cancel, emit) as snapshots:
        yield InPlaceCheck(context, command, snapshots)


class InPlaceCheck:
    """The `Bench` of a turn in place. What the check itself writes is no part of the work."""

    def __init__(self, context: AgentContext, command: str, snapshots: WorkspaceSnapshots) -> None:
        turn, self._gate, self._context = context.turn, context.gate, context
        self._env, self._root, rules = turn.env, turn.env.workspace.root, turn.options.proof
        self._runner = runner_in_place(context, command)
        self.earlier = earlier_work(turn, context.log)
        self._judge = Judge(command, rules, turn.env.workspace, earlier=self.earlier)
        # Whether the last run was on another version of the work, and wrote files.
        self._is_built_from_other = False
        self._snapshots, self.store = snapshots, snapshots.store
        self._changes: dict[str, Change] = {}
        self._look()
        self._outside, self._is_changed = self._outside_state(), False

    @property
    def changes(self) -> list[Change]:
        return sorted(self._changes.values())

    def before(self) -> CheckResult:
        before = self._judge.check_before(self, self._kept())
        self._rebuild()
        return before

    def judge(self, permissions: Permissions, allows_test_changes: bool) -> Judgement:
        if self._take_changes():
            self._is_changed = True
            self._judge.forget_runs()
        judgement = self._judge.judge(
            self, allows_test_changes=allows_test_changes, is_changed=self._is_changed
        )
        if (again := self._rebuild()) and judgement.passed and not again.passed:
            self._judge.forget_runs()
            judgement = again
        self._outside = self._outside_state()
        if judgement.reason != "flaky":
            self._kept().save(self._judge.last_run(self.changes))
        return judgement

    def run(self, changes: Sequence[Change], label: str, seconds: float) -> CheckResult:
        swap, last = rebased(changes, self.changes, self.store), self._snapshot
        result = run_swapped(swap, self.store, self._context, self._runner, label, seconds)
        self._look()
        self._is_built_from_other = bool(swap and _differences(last, self._snapshot))
        self._outside = self._outside_state()
        return result

    def _rebuild(self) -> Judgement | None:
        """See to it that what the check builds, the user gets as built from the work."""
        is_due = self._is_built_from_other
        return self._judge.judge_again(self, "Check again, to rebuild") if is_due else None

    def _look(self) -> None:
        self._looked_ns = time.time_ns()
        self._snapshot = self._snapshots.take()

    def _kept(self) -> KeptResult:
        conditions = self._runner.command, self._runner.globs, self._gate.permissions
        return KeptResult(self._env.profile, self._snapshot, "in place", *conditions)

    def _outside_state(self) -> object:
        """Return what stands for all that the turn has changed outside the workspace."""
        tracker = self._gate.changes
        granted = filter(os.path.isabs, tracker.changed_files())
        states = [read_state(path, hash_content) for path in granted]
        return tracker.outside_effects, self._gate.permissions, states

    def _take_changes(self) -> bool:
        """Take in what the turn has changed since the last look, and tell if more has changed."""
        last, since_ns, tracker = self._snapshot, self._looked_ns, self._gate.changes
        self._look()
        seen = _differences(last, self._snapshot)
        own = {*tracker.changed_files(), *self._changes} if self._env.settings.checkpoints else None
        has_more = self._outside != self._outside_state()
        for change in seen:
            path = display(change.path, self._root)
            is_file = change.before.has_content or change.after.has_content
            if is_memory(path):
                continue
            if change.role or (is_file and own is not None and path not in own):
                # A command has built or installed it, or the user has made it.
                has_more = True
            elif (first := self._changes.pop(path, change)).before != change.after:
                self._changes[path] = first._replace(path=path, after=change.after)
        return has_more or (not seen and _was_installed(self._snapshot, since_ns))


def runner_in_place(context: AgentContext, command: str) -> CheckRunner:
    turn, log, gate, _, cancel, emit = context
    assert log.filter
    how = gate, turn.env, turn.result_bytes, cancel, emit, log.filter.secrets
    return CheckRunner(command, turn.options.proof.reports, *how)


def run_swapped(
    swap: list[Change],
    store: Store,
    context: AgentContext,
    runner: CheckRunner,
    label: str,
    seconds: float,
) -> CheckResult:
    """Run the check with these changes made. The checkpoint sees them come and go."""
    if not swap:
        return runner.run(label, seconds)
    env, effects = context.turn.env, Effects(command=runner.command)
    with (
        context.gate.checkpoint(effects),
        Swap(env.profile, env.workspace.root, context.emit).of(swap, store),
    ):
        return runner.run(label, seconds)


def _differences(old: Snapshot, new: Snapshot) -> list[Change]:
    return [c for c in differences(old, new) if c.role != "cache" and not git_folder_of(c.path)]


def _was_installed(snapshot: Snapshot, since_ns: int) -> bool:
    """Tell whether a dependency has changed that the snapshot does not cover."""
    programs = (os.path.dirname(folder) for folder in os.get_exec_path())
    libraries = (iglob(f"{escape(prefix)}/lib/*/*-packages") for prefix in programs)
    bulk = (
        path for path, each in snapshot.items() if each.is_closed and each.zone == "dependencies"
    )
    for path in chain(os.get_exec_path(), *libraries, *map(_files_beneath, bulk)):
        with suppress(OSError):
            if os.lstat(path).st_ctime_ns > since_ns:
                return True
    return False


def _files_beneath(top: str) -> Iterator[str]:
    for parent, folders, files in os.walk(top):
        folders[:] = [name for name in folders if not is_cache(name)]
        yield from (f"{parent}/{name}" for name in files)
