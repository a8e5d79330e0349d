"""The tools that replace text in one file, or in several at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from kodik_cli.codec import load_json
from kodik_cli.editing.changes import Changes, FileChange
from kodik_cli.editing.notebook import Notebook
from kodik_cli.editing.replace import as_seen, excerpt, replace_text, rewrite_text
from kodik_cli.errors import ToolError
from kodik_cli.ports import Traits
from kodik_cli.text import valid_unicode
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
    """Replace old_string, copied exactly but without line numbers, with new_string.
    It must match once, unless replace_all. An empty old_string writes the whole file.
    """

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
    """Around a change of text, which must leave a notebook sound."""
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


def _as_list(value: object) -> object:
    """Models also send one edit alone, or the list as a string of JSON."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = load_json(value)
    return [value] if isinstance(value, dict) else value


class EditFiles(EditingTool):
    """Several edit_file edits, in order; all or none."""

    traits = Traits("edit", modes=WRITING_MODES, deferred="small_window")

    edits: Annotated[list[Edit], Field(min_length=1), BeforeValidator(_as_list)]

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
            advice = (
                "No file was changed: mend these and send all the edits again. "
                "Each one sees the result of those before it."
            )
            raise ToolError("\n".join([advice, *failures]))
        return notes
