from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import Field

from kodik_cli.errors import ToolError
from kodik_cli.events import Notice
from kodik_cli.jobs.job import Command
from kodik_cli.messages import ToolOutput
from kodik_cli.permissions.git_commands import written_verbs
from kodik_cli.ports import Effects
from kodik_cli.text import one_line
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.definition import WRITING_MODES, Traits
from kodik_cli.tools.shell.command_result import command_result
from kodik_cli.tools.shell.waiting import wait_for
from kodik_cli.workspace.git.hooks import hook_warning


class Shell(Tool):
    """Run bash in the workspace root; no stdin unless tty. cd and variables do not persist."""

    traits = Traits("command", modes=WRITING_MODES)

    command: str
    block_until_ms: int = Field(
        120_000, description="Default 120000; then it runs in the background"
    )
    unsandboxed: bool = Field(False, description="Only if the sandbox blocked it")
    keep: bool = Field(False, description="Outlive the turn")
    tty: bool = False

    # As they were when the call was approved.
    _git_verbs: tuple[str, ...] = ()

    def headline(self, context: ToolContext) -> str:
        return f"{'Keep running' if self.keep else 'Run'} {one_line(self.command, 120)}"

    def effects(self, context: ToolContext) -> Effects:
        if not self.command.strip():
            raise ToolError("The command is empty.")
        workspace = context.workspace
        locate = workspace.scratch().locate if workspace.scratch else Path
        self._git_verbs = written_verbs(self.command, workspace.root, locate)
        return Effects(
            command=self.command,
            unsandboxed=self.unsandboxed,
            writes_git=bool(self._git_verbs),
            keep=self.keep,
        )

    def run(self, context: ToolContext) -> ToolOutput:
        jobs, cancel = context.jobs(), context.cancel
        command = Command(
            self.command,
            unsandboxed=self.unsandboxed,
            tty=self.tty,
            keep=self.keep,
            git_verbs=self._git_verbs,
            script=self._script(context),
        )
        wait = partial(wait_for, milliseconds=self.block_until_ms, context=context)
        result = command_result(jobs.start(command, cancel, wait), context)
        if warning := hook_warning(context.workspace.root, self._git_verbs):
            context.emit(Notice(warning, "warning"))
            return replace(result, content=f"[{warning}]\n{result.content}")
        return result

    def _script(self, context: ToolContext) -> str | None:
        workspace = context.workspace
        has_own_tmp = context.jobs().mounts and not self.unsandboxed
        if has_own_tmp or "/tmp" not in self.command or workspace.scratch is None:
            return None
        from kodik_cli.tools.shell.scratch_paths import with_scratch_paths

        scratch, confined = workspace.scratch(), not self.unsandboxed
        return with_scratch_paths(self.command, workspace.root, scratch, confined=confined)
