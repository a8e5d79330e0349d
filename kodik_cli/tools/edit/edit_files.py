from contextlib import suppress
from typing import Annotated

from pydantic import BeforeValidator, Field

from kodik_cli.editing.changes import Changes
from kodik_cli.errors import ToolError
from kodik_cli.parsing import load_json
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.definition import WRITING_MODES, Traits
from kodik_cli.tools.edit.edit_file import Edit
from kodik_cli.tools.edit.editing import EditingTool

_MOST_FAILURES = 3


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
                if len(failures) == _MOST_FAILURES:
                    break
        if failures:
            advice = (
                "No file was changed: mend these and send all the edits again. "
                "Each one sees the result of those before it."
            )
            raise ToolError("\n".join([advice, *failures]))
        return notes
