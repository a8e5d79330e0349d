from typing import Literal

from kodik_cli.editing.changes import Changes
from kodik_cli.editing.notebook import EMPTY_NOTEBOOK, Notebook
from kodik_cli.errors import ToolError
from kodik_cli.ports import Traits
from kodik_cli.text import counted, valid_unicode
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tools.edit.editing import EditingTool, refuse_placeholders
from kodik_cli.workspace.listing import missing_path


class EditNotebook(EditingTool):
    """Change an .ipynb cell, counted from 1."""

    traits = Traits("edit", modes=WRITING_MODES, deferred="always")

    path: str
    action: Literal["insert", "edit", "delete"]
    cell: int
    source: str | None = None
    cell_type: Literal["code", "markdown", "raw"] | None = None

    def headline(self, context: ToolContext) -> str:
        return f"{self.action.title()} cell {self.cell} of {self.path}"

    def paths(self) -> list[str]:
        return [self.path]

    def plan(self, context: ToolContext, changes: Changes) -> list[str]:
        file = changes.file(self.path)
        if file.path.suffix != ".ipynb":
            raise ToolError(f"{file.name} is not a notebook. Use edit_file.")
        if file.text is None and self.action != "insert":
            raise missing_path(context.workspace, file.path, context.cancel)
        refuse_placeholders(self.source or "", file.text or "")
        file.text, note = self._change(Notebook(file.text or EMPTY_NOTEBOOK))
        return [note]

    def _change(self, notebook: Notebook) -> tuple[str, str]:
        count = len(notebook.cells)
        source = None if self.source is None else valid_unicode(self.source)
        if self.action == "insert":
            if source is None:
                raise ToolError("insert needs the new cell's source.")
            if self.cell < 0:
                raise ToolError(f"Cells count from 1. To append, insert cell {count + 1}.")
            index = min(max(self.cell - 1, 0), count)
            moved = " Later cells are numbered one higher now." * (index < count)
            text = notebook.insert(index, self.cell_type or "code", source)
            return text, f"The new cell is number {index + 1} of {count + 1}.{moved}"

        if not 1 <= self.cell <= count:
            raise ToolError(
                f"There is no cell {self.cell}: the notebook has {counted(count, 'cell')}, "
                "counted from 1."
            )
        index = self.cell - 1
        if self.action == "delete":
            moved = " Later cells are numbered one lower now." * (self.cell < count)
            return notebook.delete(index), f"Cell {self.cell} is gone.{moved}"
        if source is None and self.cell_type is None:
            raise ToolError("edit needs the cell's whole new source, or a cell_type.")
        text = notebook.edit(index, self.cell_type, source)
        was_cleared = notebook.cells[index].get("outputs") and text != notebook.text
        return text, "The cell's outputs were cleared." if was_cleared else ""
