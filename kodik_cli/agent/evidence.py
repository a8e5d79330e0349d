"""Whether a change was verified, worked out from what happened and not from what was claimed."""

import os
from collections.abc import Iterable
from pathlib import Path

from kodik_cli.agent.checking import CheckResult, run_check
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.result import Verdict
from kodik_cli.sessions.records import CallResult, Outcome


class Evidence:
    def __init__(self, context: AgentContext) -> None:
        self.check = context.turn.options.check
        self.has_edited = False
        # None until the check has run since the last edit.
        self.checked: CheckResult | None = None
        self._context = context
        self._root = context.turn.env.workspace.root
        self._log = context.log
        self._gate = context.gate
        self._revision = 0
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._edited: set[str] = set()

    def observe(self, result: CallResult) -> set[str]:
        """The files that the call edited."""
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
        return edited

    def run_check(self) -> CheckResult | None:
        """Run the user's check, if there is one."""
        if self.check is not None:
            turn, _, gate, _, cancel, emit = self._context
            self.checked = run_check(self.check, gate, turn.env, turn.result_bytes, cancel, emit)
            self._newly_changed()
        return self.checked

    def check_verdict(self) -> Verdict:
        if self.checked is None:
            return Verdict(doubt="the check did not run")
        if not self.checked.passed:
            return Verdict(doubt=f"`{self.check}` failed")
        return Verdict(self.check)

    def marked_files(self, edited_earlier: Iterable[str] = ()) -> list[str]:
        """Instrumentation may date from an earlier turn, which asked the user to reproduce."""
        from kodik_cli.agent.instrumentation import read_content

        changed = {*self._gate.changes.changed_files(), *self._changed_earlier()}
        paths = {*(changed & self._log.state.touched.keys()), *self._edited, *edited_earlier}
        return sorted(path for path in paths if read_content(self._root / path).is_marked)

    def _is_ignored(self, path: str) -> bool:
        """As the log of `pytest > run.log` is."""
        from kodik_cli.workspace.generated import ignored_steps

        root = self._root
        return not os.path.isabs(path) and any(
            hidden for _, hidden in ignored_steps(root / path, root)
        )

    def _changed_earlier(self) -> list[str]:
        results = (outcome.result for outcome in self._log.earlier(Outcome))
        return [path for result in results for path in result.get("changed_files", ())]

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
