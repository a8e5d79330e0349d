"""The tools that replace a file's text or a notebook's cells."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from kodik_cli.editing.changes import Changes, FileChange
from kodik_cli.editing.notebook import EMPTY_NOTEBOOK, Notebook
from kodik_cli.editing.replace import as_seen, excerpt, replace_text, rewrite_text
from kodik_cli.errors import ToolError
from kodik_cli.ports import Traits
from kodik_cli.text import counted, valid_unicode
from kodik_cli.tools.base import Arguments
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tools.edit.editing import EditingTool, how_known, refuse_placeholders
from kodik_cli.workspace.listing import missing_path

_NOT_KNOWN = {
    "none": "exists, and you have not read it",
    "part": "exists, and you have read only part of it",
    "stale": "has changed since you read it",
}
_MAX_FAILURES = 3


class Edit(Arguments):
    path: str = Field(min_length=1)
    old_string: str
    new_string: str
    replace_all: bool = False
    # Rarely needed, so only edit_file's schema spends bytes on it.
    encoding: SkipJsonSchema[str] = ""

    def plan(self, context: ToolContext, changes: Changes) -> list[str]:
        require_text(self.new_string, "new_string")
        if self.path.endswith("/"):
            raise ToolError(f"{self.path} names a folder. Folders are made as files need them.")
        file = changes.file(self.path, self.encoding)
        refuse_placeholders(self.new_string, file.text or "")
        with guarding_notebook(file):
            return self._change(context, file)

    def _change(self, context: ToolContext, file: FileChange) -> list[str]:
        if not self.old_string:
            if reason := _NOT_KNOWN.get(how_known(context, file)):
                raise ToolError(
                    f"{file.name} {reason}, and an empty old_string would replace all of it. "
                    "Read it whole first, or give the old_string to change."
                )
            file.text = rewrite_text(file.text or "", self.new_string)
            return []
        if file.text is None:
            missing = missing_path(context.workspace, file.path, context.cancel)
            raise ToolError(f"{missing} To create it, give an empty old_string.")
        file.text, matches = replace_text(
            file.text, self.old_string, self.new_string, every=self.replace_all
        )
        notes = [f"Replaced {len(matches):,} matches."] if len(matches) > 1 else []
        if ignoring := matches[0].ignoring:
            seen = as_seen(file.text)
            first = seen.count("\n", 0, matches[0].start)
            shown = excerpt(seen.split("\n"), first - 1, first + self.new_string.count("\n") + 2)
            notes.append(f"old_string matched only when {ignoring} was ignored. Now:\n{shown}")
        return notes


class EditFile(Edit, EditingTool):
    """Replace old_string (exact, no line numbers, unique unless replace_all).
    Empty old_string writes the whole file."""

    traits = Traits("edit", modes=WRITING_MODES)

    encoding: str = ""

    def headline(self, context: ToolContext) -> str:
        return f"{'Edit' if self.old_string else 'Write'} {self.path}"

    def paths(self) -> list[str]:
        return [self.path]


def require_text(text: str, name: str) -> None:
    if valid_unicode(text) != text or "\0" in text:
        raise ToolError(f"{name} holds a NUL or half of a surrogate pair: write an escape.")


@contextmanager
def guarding_notebook(file: FileChange) -> Iterator[None]:
    """Require that a change of text in the block leaves a notebook sound."""
    # A notebook that is broken already, as by a merge, can only be mended as text.
    if file.path.suffix != ".ipynb" or (file.text and not _is_notebook(file.text)):
        yield
        return
    try:
        yield
        Notebook(file.text or "")
    except ToolError as error:
        raise ToolError(f"{error}\nChange a notebook's cells with edit_notebook.") from None


def _is_notebook(text: str) -> bool:
    try:
        Notebook(text)
    except ToolError:
        return False
    return True


class EditFiles(EditingTool):
    """Several edits in order, all or none."""

    traits = Traits("edit", modes=WRITING_MODES, deferred="small_window")

    edits: list[Edit] = Field(min_length=1)

    def headline(self, context: ToolContext) -> str:
        return f"Edit {', '.join(dict.fromkeys(self.paths()))}"

    def paths(self) -> list[str]:
        return [edit.path for edit in self.edits]

    def plan(self, context: ToolContext, changes: Changes) -> list[str]:
        notes, failures = [], []
        for number, edit in enumerate(self.edits, 1):
            label = f"Edit {number} ({edit.path})"
            try:
                notes += [f"{label}: {note}" for note in edit.plan(context, changes)]
            except ToolError as error:
                failures.append(f"{label}: {error}")
                if len(failures) == _MAX_FAILURES:
                    break
        if failures:
            raise ToolError(
                "No file was changed: mend these and send all the edits again. "
                "Each one sees the result of those before it.\n" + "\n".join(failures)
            )
        return notes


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
            moved = " Later cells are numbered one higher now." if index < count else ""
            text = notebook.insert(index, self.cell_type or "code", source)
            return text, f"The new cell is number {index + 1} of {count + 1}.{moved}"

        if not 1 <= self.cell <= count:
            raise ToolError(
                f"There is no cell {self.cell}: the notebook has {counted(count, 'cell')}, "
                "counted from 1."
            )
        index = self.cell - 1
        if self.action == "delete":
            moved = " Later cells are numbered one lower now." if self.cell < count else ""
            return notebook.delete(index), f"Cell {self.cell} is gone.{moved}"
        if source is None and self.cell_type is None:
            raise ToolError("edit needs the cell's whole new source, or a cell_type.")
        text = notebook.edit(index, self.cell_type, source)
        was_cleared = notebook.cells[index].get("outputs") and text != notebook.text
        return text, "The cell's outputs were cleared." if was_cleared else ""
