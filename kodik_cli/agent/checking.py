"""Running the user's check, and telling from what has happened whether it still holds."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from kodik_cli.agent.prepared import AgentContext
from kodik_cli.agent.result import Verdict
from kodik_cli.cancel import CancelToken
from kodik_cli.events import CallBegan, CallEnded, CallOutput, Emit
from kodik_cli.options import Permissions
from kodik_cli.ports import Effects
from kodik_cli.providers.keys import redactor
from kodik_cli.sessions.records import CallResult, Outcome
from kodik_cli.sessions.store import new_id
from kodik_cli.text import some_of, tail, valid_unicode
from kodik_cli.tools.context import Environment
from kodik_cli.tools.gate import Gate
from kodik_cli.values import value

# A check that changes a protected file has proved nothing, whatever its exit code.
CheckStatus = Literal["passed", "failed", "changed_protected"]


@value
class CheckResult:
    status: CheckStatus
    command: str
    # The end of what it printed and, unless it passed, a last line that says why not.
    output: str

    @property
    def passed(self) -> bool:
        return self.status == "passed"


# Runs the check on a clean copy, with the permissions that the turn has by now.
CheckApart = Callable[[Permissions], CheckResult]


def run_check(
    command: str,
    gate: Gate,
    env: Environment,
    output_bytes: int,
    cancel: CancelToken,
    emit: Emit,
    label: str = "Check",
    harmed: Callable[[], list[str]] | None = None,
) -> CheckResult:
    """Run the command behind the gate, and show it as a call with the label in its title.

    Where the gate protects nothing, `harmed` may tell which protected files have been changed.
    """
    call_id, title, protection = new_id(), f"{label}: {command}", gate.protection
    emit(CallBegan(call_id, "check", {"command": command}, title))
    redact = redactor(env.settings)
    with gate.checkpoint(Effects(command=command)):
        repairs = protection and protection.repairs
        exit_code, output = gate.jobs().run(
            command, cancel, lambda text: emit(CallOutput(call_id, redact(text)))
        )
    output = redact(valid_unicode(tail(output, output_bytes)))
    status: CheckStatus = "failed" if exit_code else "passed"
    summary, ending = f"exit {exit_code}" if exit_code else "passed", f"exit code {exit_code}"
    remark = protection.remark() if protection and protection.repairs != repairs else ""
    if names := some_of(harmed() if harmed else ()):
        remark = f"The check changed the protected {names}, so it proves nothing."
    if remark:
        status, summary, ending = "changed_protected", "changed protected files", remark
    emit(CallEnded(call_id, "check", status == "passed", output, title, summary, ""))
    if status != "passed":
        output = f"{output}\n[{ending}]".lstrip("\n")
    return CheckResult(status, command, output)


class Evidence:
    def __init__(self, context: AgentContext, check_apart: CheckApart | None) -> None:
        self._check_apart = check_apart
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
        return edited

    def run_check(self) -> CheckResult | None:
        """Run the user's check, if there is one."""
        if self.check and self._check_apart:
            self.checked = self._check_apart(self._gate.permissions)
        elif self.check is not None:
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

    def edited_files(self) -> set[str]:
        """Return the files that this turn has edited, and those that earlier ones have."""
        changed = set(self._gate.changes.changed_files())
        for outcome in self._log.earlier(Outcome):
            changed.update(outcome.result.get("changed_files", ()))
        return (changed & self._log.state.touched.keys()) | self._edited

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
