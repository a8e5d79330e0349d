from pydantic import Field

from kodik_cli.errors import ToolError
from kodik_cli.jobs.job import end_jobs
from kodik_cli.jobs.kept import Kept, runs, stop_kept
from kodik_cli.messages import ToolOutput
from kodik_cli.ports import Effects
from kodik_cli.terminals.store import read_terminal
from kodik_cli.text import one_line, valid_unicode
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.definition import WRITING_MODES, Traits
from kodik_cli.tools.shell.command_result import command_result
from kodik_cli.tools.shell.waiting import seconds_of, wait_for

_EARLIER_LINES = 100


class CommandStatus(Tool):
    """Get a background command's new output, waiting up to wait_ms; or type into it, or kill it."""

    traits = Traits("command", modes=WRITING_MODES, deferred="small_window")

    terminal_id: str
    wait_ms: int = 2000
    input: str = Field("", description="Keys; \\n is Enter")
    kill: bool = False

    def headline(self, context: ToolContext) -> str:
        if self.input:
            return f"Type {one_line(repr(self.input), 80)} into {one_line(self.terminal_id)}"
        return f"{'Stop' if self.kill else 'Check'} {one_line(self.terminal_id)}"

    def effects(self, context: ToolContext) -> Effects:
        if not self.input:
            return Effects(awaits_command=True)
        job = context.jobs().find(self.terminal_id)
        if not job.tty:
            raise ToolError("This command takes no input. Start it again with tty=true.")
        return Effects(
            command=job.command, unsandboxed=job.unsandboxed, keep=job.keep, typed=self.input
        )

    def run(self, context: ToolContext) -> ToolOutput:
        jobs = context.jobs()
        if kept := jobs.kept_earlier(self.terminal_id):
            return self._report_kept(kept, context)
        job = jobs.find(self.terminal_id)
        if self.input and job.process.alive():
            # Enter sends a return, and programs that read key by key expect that.
            keys = valid_unicode(self.input).replace("\r\n", "\r").replace("\n", "\r")
            job.type(keys.encode(), context.cancel)
        if self.kill:
            end_jobs([job])
        if self.input:
            wait_for(job, self.wait_ms, context)
        else:
            job.wait(seconds_of(self.wait_ms), context.cancel, context.show_output)
        return command_result(job, context)

    def _report_kept(self, kept: Kept, context: ToolContext) -> ToolOutput:
        profile = context.profile
        if self.kill:
            stop_kept(profile, kept)
        state = "still running" if runs(profile, kept) else "ended"
        end = read_terminal(profile, kept.terminal_id, _EARLIER_LINES, context.result_bytes // 2)
        content = f"{end.text if end else ''}\nKept from an earlier turn, and {state}."
        return ToolOutput(content.lstrip("\n"), summary=state)
