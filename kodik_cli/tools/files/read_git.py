from pydantic import Field

from kodik_cli.errors import ToolError
from kodik_cli.messages import ToolOutput
from kodik_cli.ports import Effects, Traits
from kodik_cli.text import counted, one_line
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.files.text_view import Page
from kodik_cli.workspace.git.reading import read_git

_LINE_CHARACTERS = 2000


class ReadGit(Tool):
    """Read git: status, diff, log, show or blame, with the usual options. No shell or pipes."""

    traits = Traits("read", modes=("plan", "ask", "educator", "review"), parallel=True)

    command: str = Field(max_length=10_000, description='Such as "diff main...HEAD"')
    start_line: int = Field(1, ge=1, description="Of the output, to read on")

    def headline(self, context: ToolContext) -> str:
        return f"Read git {one_line(self.command.removeprefix('git '), 120)}"

    def effects(self, context: ToolContext) -> Effects:
        return Effects(reads=(context.workspace.root,))

    def run(self, context: ToolContext) -> ToolOutput:
        text, notes = read_git(context.workspace, self.command, context.cancel)
        lines = text.split("\n") if text else []
        if self.start_line > max(len(lines), 1):
            raise ToolError(f"The output has only {counted(len(lines), 'line')}.")
        page = Page(context)
        page.room -= sum(len(note.encode(errors="replace")) for note in notes)
        width = min(_LINE_CHARACTERS, context.result_bytes // 8)
        wanted = lines[self.start_line - 1 :]
        if not page.extend(line[:width] + (line[width:] and " [line cut]") for line in wanted):
            following = self.start_line + len(page.lines)
            notes.append(f"Cut, of {len(lines):,} lines. Go on with start_line={following}")
        content = page.text(*notes) or "Git printed nothing."
        return ToolOutput(content, summary=counted(len(lines), "line"))
