"""Running a check once, behind the gate, with a report of each test that it ran."""

import codecs
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from kodik_cli.atomic import remove_tree
from kodik_cli.cancel import CancelToken
from kodik_cli.events import CallBegan, CallEnded, CallOutput, Emit
from kodik_cli.jobs.jobs import CommandEnd
from kodik_cli.ports import Effects
from kodik_cli.proof.results import CheckResult, CheckStatus
from kodik_cli.providers.keys import redactor
from kodik_cli.reports.report import Report
from kodik_cli.reports.reporting import Reporting
from kodik_cli.sandbox.hints import is_only_quoted
from kodik_cli.sessions.store import new_id
from kodik_cli.text import some_of, tail, valid_unicode
from kodik_cli.tools.context import Environment
from kodik_cli.tools.gate import Gate
from kodik_cli.withholding.withholder import Withholder

_LONGEST_SECRET = 8192


class CheckRunner(NamedTuple):
    command: str
    # Of the reports that the command writes by itself.
    globs: Sequence[str]
    gate: Gate
    env: Environment
    output_bytes: int
    cancel: CancelToken
    emit: Emit
    secrets: Withholder
    # Where the gate protects nothing, this may tell which protected files have been changed.
    harmed: Callable[[], list[str]] | None = None

    def run(self, label: str, seconds: float | None) -> CheckResult:
        """Run the command, and show it as a call with the label in its title."""
        call_id, title, protection = new_id(), f"{label}: {self.command}", self.gate.protection
        self.emit(CallBegan(call_id, "check", {"command": self.command}, title))
        redact, began = redactor(self.env.settings), time.monotonic()
        with self.gate.checkpoint(Effects(command=self.command)):
            repairs = protection and protection.repairs
            (exit_code, output, refusal), report = self._run_reporting(
                seconds, lambda text: self.emit(CallOutput(call_id, redact(text)))
            )
        if refusal and is_only_quoted(output, self._project_has, has_tests=bool(report.outcomes)):
            refusal = ""
        # Receipts, reports and the feedback to other programs are all made of these two.
        withhold = partial(self.secrets.withhold, command=self.command)
        # What is cut must not be the start of a secret.
        output = valid_unicode(tail(output, self.output_bytes + _LONGEST_SECRET))
        output = tail(output and withhold(output), self.output_bytes)
        report = report.renamed(withhold)
        status: CheckStatus = "failed" if exit_code else "passed"
        summary, ending = f"exit {exit_code}" if exit_code else "passed", f"exit code {exit_code}"
        if exit_code is None:
            status, summary, ending = "timed_out", "timed out", f"stopped after {seconds:g} s"
        remark = protection.remark() if protection and protection.repairs != repairs else ""
        if names := some_of(self.harmed() if self.harmed else ()):
            remark = f"The check changed the protected {names}, so it proves nothing."
        if remark:
            status, summary, ending = "changed_protected", "changed protected files", remark
        self.emit(CallEnded(call_id, "check", status == "passed", output, title, summary, ""))
        if status != "passed":
            output = f"{output}\n[{ending}]".lstrip("\n")
        return CheckResult(status, self.command, output, report, time.monotonic() - began, refusal)

    def _project_has(self, pattern: str) -> bool:
        from kodik_cli.workspace.listing import list_files
        from kodik_cli.workspace.search import Search

        root, files = self.env.workspace.root, list_files(self.env.workspace, None, self.cancel)
        search = Search(pattern, root, ignore_case=True, cancel=self.cancel)
        return any(search.counts([f"{root}/{path}" for path in files]))

    def _run_reporting(
        self, seconds: float | None, show: Callable[[str], None]
    ) -> tuple[CommandEnd, Report]:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        scratch, backend = self.gate.scratch(), self.gate.backend()
        folder, root = scratch.folder / f".reports-{new_id()}", self.env.workspace.root
        scratch.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir()
        seen_as = scratch.spell(folder) if backend and "tmp" in backend.masks else folder
        try:
            reporting = Reporting(folder, str(seen_as), root, os.environ, self.globs)
            end = self.gate.jobs().run(
                self.command,
                self.cancel,
                show,
                seconds,
                variables=reporting.variables,
                on_output=lambda data: reporting.feed(decode(data)),
            )
            return end, reporting.read()
        finally:
            remove_tree(folder)
