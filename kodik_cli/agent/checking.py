"""Telling from what has happened in a turn whether its check still holds."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.result import Verdict
from kodik_cli.messages import ToolCall
from kodik_cli.options import Permissions
from kodik_cli.ports import CallInfo
from kodik_cli.sessions.records import CallResult, Outcome
from kodik_cli.sessions.store import new_id

if TYPE_CHECKING:
    from kodik_cli.proof.results import Judgement

# Judges the work as it is now. It gets the permissions that the turn has by now, and whether the
# work may change the tests.
JudgeWork = Callable[[Permissions, bool], "Judgement"]
# Makes a call through the gate, apart from the conversation.
Dispatch = Callable[[ToolCall], CallResult]


class Evidence:
    def __init__(
        self, context: AgentContext, judge_work: JudgeWork | None, has_person: bool
    ) -> None:
        options = context.turn.options
        self.check = options.check
        self.has_edited = False
        # None until the check has run since the last edit.
        self.checked: Judgement | None = None
        self.judge_work = judge_work
        self._allows_test_changes = options.proof.allows_test_changes
        self._may_ask = has_person and not options.permissions.yes
        # By their patch, whether the person has accepted some changes to the tests.
        self._answers: dict[str, bool] = {}
        self._root = context.turn.env.workspace.root
        self._log = context.log
        self._gate = context.gate
        self._revision = 0
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._edited: set[str] = set()

    def observe(self, result: CallResult) -> set[str]:
        """Take note of a call's result, and return the files that it edited."""
        data = result.output.data
        command = data.command
        edited = set(data.edited if result.output.ok else ())
        # A test run also writes caches and logs. Those are not edits.
        edited.update(
            path
            for path in self._newly_changed()
            if data.session_id
            or path in self._log.state.touched
            or (os.path.basename(path) in command and not self._is_ignored(path))
        )
        if edited:
            self._edited |= edited
            self.has_edited, self.checked = True, None
        if data.gave_up:
            from kodik_cli.proof.results import Judgement

            last = self.checked or Judgement()
            self.checked = Judgement("gave_up", "the model gave up", last.output, last.tests)
        return edited

    def run_check(self) -> "Judgement | None":
        """Judge the work by the user's check, if there is one."""
        if self.check:
            assert self.judge_work
            self.checked = self.judge_work(self._gate.permissions, self._allows_test_changes)
            if self._accepts(self.checked.test_changes):
                self.checked = self.judge_work(self._gate.permissions, True)
            self._newly_changed()
        return self.checked

    def check_verdict(self) -> Verdict:
        if self.checked is None:
            return Verdict(doubt="the check did not run")
        return Verdict(self.check) if self.checked.passed else Verdict(doubt=self.checked.problem)

    def edited_files(self) -> set[str]:
        """Return the files that this turn has edited, and those that earlier ones have."""
        changed = set(self._gate.changes.changed_files())
        for outcome in self._log.earlier(Outcome):
            changed.update(outcome.result.get("changed_files", ()))
        return (changed & self._log.state.touched.keys()) | self._edited

    def _accepts(self, test_changes: str) -> bool:
        if test_changes and self._may_ask and test_changes not in self._answers:
            call = CallInfo(new_id(), "check", "edit", "Accept these changes to the tests")
            reason = "The work passes the check only with them."
            self._answers[test_changes] = self._gate.confirm(call, reason, test_changes)
        return self._answers.get(test_changes, False)

    def _is_ignored(self, path: str) -> bool:
        """Tell whether git ignores the path, as the log of `pytest > run.log` is."""
        from kodik_cli.workspace.generated import ignored_steps

        steps = () if os.path.isabs(path) else ignored_steps(self._root / path, self._root)
        return any(hidden for _, hidden in steps)

    def _newly_changed(self) -> list[str]:
        if self._gate.changes.revision == self._revision:
            return []
        self._revision, before = self._gate.changes.revision, self._stamps
        paths = {*before, *self._gate.changes.changed_files()}
        self._stamps = {path: _stamp(self._root / path) for path in paths}
        return [path for path in paths if path not in before or before[path] != self._stamps[path]]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
