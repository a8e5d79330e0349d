"""Judging a fix by the command that reproduces its fault, run on the old code and the new."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from kodik_cli.agent.check_runner import CheckRunner
from kodik_cli.agent.in_place import run_swapped, runner_in_place
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.checkpoints.snapshots import WorkspaceSnapshots, workspace_snapshots
from kodik_cli.errors import StorageError, ToolError, UsageError
from kodik_cli.ports import CallInfo, Effects
from kodik_cli.profile.database import Database
from kodik_cli.proof.judge import FIRST_TIMEOUT, Judge
from kodik_cli.proof.results import CheckResult, Judgement
from kodik_cli.sessions.store import new_id
from kodik_cli.text import one_line
from kodik_cli.tools.shell import with_scratch_paths
from kodik_cli.tree.merge import rebased
from kodik_cli.tree.snapshot import Snapshot
from kodik_cli.tree.state import ABSENT, UNKNOWN, Change, State, ancestors, read_state
from kodik_cli.tree.store import Store

_SCRIPT_NAME = re.compile(r"(?i)(?<![a-z])(repro|bug|debug|issue)")
_DECIDING_LINE = re.compile(rb"(?im)^.*(?:assert|exit)\b.*$")
# For the old code, if the model had to stop the command there.
_HANGING_SECONDS, _KILLED = 60, (137, 143)


class OldCode:
    """The files as they were when an investigation began. `turns` are its turns, oldest first."""

    def __init__(self, context: AgentContext, turns: Sequence[str]) -> None:
        self._context, self._turns, self._env = context, turns, context.turn.env
        self._stack = ExitStack()
        self._snapshot: Snapshot | None = None

    @property
    def store(self) -> Store:
        return self._snapshots.store

    def expect_changes(self) -> None:
        """Copy the workspace, if neither a checkpoint nor the real workspace will have it."""
        is_kept = self._env.profile.origin or self._context.gate.keeps_checkpoints()
        if self._snapshot is None and not is_kept:
            self._snapshot = {}
            with suppress(UsageError):
                self._snapshot = self._snapshots.take()

    def state(self, path: str) -> State:
        """Return what was at the path. The store has its content."""
        file = os.fspath(self._env.workspace.root / path)
        if (origin := self._env.profile.origin) and not os.path.isabs(path):
            return read_state(os.fspath(origin.reached_at / path), self.store.put)
        if self._snapshot is not None:
            return _state_in(self._snapshot, file)
        batches = (Batch.of_turn(self._context.log.session.database, turn) for turn in self._turns)
        changes = (change for batch in filter(None, batches) for change in batch.changes())
        before = next((change.before for change in changes if change.path == file), UNKNOWN)
        if before.has_content:
            try:
                with closing(Store(self._env.profile)) as kept:
                    self.store.take(before.key, kept, path)
            except StorageError:
                return UNKNOWN
        return before

    def content(self, state: State, path: str) -> bytes:
        self.store.commit()
        return self.store.get(state.key, path)

    def close(self) -> None:
        self._stack.close()

    def judge(self, command: str, fix: Collection[str], failed_with: int) -> Judgement:
        """Run the command without the changes to the files in `fix`, and with them.

        `failed_with` is the exit code with which the model has seen it fail, or 0.
        """
        context, name, root = self._context, f"`{one_line(command)}`", self._env.workspace.root
        changes = [
            Change(path, self.state(path), read_state(os.fspath(root / path), self.store.put))
            for path in sorted(fix)
        ]
        self.store.commit()
        if not changes:
            return Judgement("unproven", f"only the files that were written for {name} changed")
        if not all(change.before.known for change in changes):
            return Judgement("unproven", "no checkpoint has the code as it was before the fix")
        try:
            call = CallInfo(new_id(), "shell", "command", f"Run {name} without the fix and with it")
            context.gate.authorize(call, Effects(command=command), str)
        except ToolError:
            return Judgement("unproven", f"kodik may not run {name} again")
        bench = _Bench(context, self._runner(command), changes, self.store)
        rules = replace(context.turn.options.proof, allows_old_failures=False)
        usual = _HANGING_SECONDS if failed_with in _KILLED else FIRST_TIMEOUT
        before = bench.run((), "Check without the fix", rules.timeout or usual)
        # A server that runs already has the new code, whatever the files hold.
        if before.passed and not (failed_with and context.gate.jobs().running()):
            rules = replace(rules, needs_failing_test=True)
        judge = Judge(command, rules, self._env.workspace, [*self._scripts(command, changes)])
        judge.before = before
        judgement = judge.judge(bench, allows_test_changes=rules.allows_test_changes)
        if judgement.passed and rules.needs_failing_test:
            # The last run was on the old code, and the user is not to get what it has built.
            again = judge.judge_again(bench, "Check again, to rebuild")
            return judgement if again.passed else again
        if judgement.reason == "unproven" and before.passed:
            return replace(judgement, problem=f"{name} succeeds without the fix too")
        return judgement

    @cached_property
    def _snapshots(self) -> WorkspaceSnapshots:
        where = Database.in_memory(), self._env.profile, self._env.workspace, new_id()
        context = self._context
        return self._stack.enter_context(workspace_snapshots(*where, context.cancel, context.emit))

    def _runner(self, command: str) -> CheckRunner:
        gate, root = self._context.gate, self._env.workspace.root
        if (backend := gate.backend()) and "tmp" not in backend.masks:
            command = with_scratch_paths(command, root, gate.scratch(), confined=True)
        return runner_in_place(self._context, command)

    def _scripts(self, command: str, changes: Sequence[Change]) -> Iterator[str]:
        """Yield the files that the command names to tell of the fault, and not as the program."""
        for path, before, after, *_ in changes:
            name = os.path.basename(path)
            if name in command and before.kind == after.kind == "file":
                then, now = (
                    {*_DECIDING_LINE.findall(self.content(s, path))} for s in (before, after)
                )
                if _SCRIPT_NAME.search(name) or then - now:
                    yield path


def _state_in(snapshot: Snapshot, file: str) -> State:
    nearest = next((path for path in ancestors(file) if path in snapshot), None)
    if nearest is None or snapshot[nearest].is_closed:
        return UNKNOWN
    return dict(snapshot[nearest].states(nearest)).get(file, ABSENT)


class _Bench(NamedTuple):
    context: AgentContext
    runner: CheckRunner
    changes: Sequence[Change]
    store: Store

    def run(self, changes: Sequence[Change], label: str, seconds: float) -> CheckResult:
        swap = rebased(changes, self.changes, self.store)
        return run_swapped(swap, self.store, self.context, self.runner, label, seconds)
