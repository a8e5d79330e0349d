import os
from functools import cached_property

from pydantic.json_schema import SkipJsonSchema

from kodik_cli.editing.changes import Changes, FileChange
from kodik_cli.errors import ToolError
from kodik_cli.ports import Traits
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tools.edit.edit_file import Edit, guarding_notebook, require_text
from kodik_cli.tools.edit.editing import EditingTool, refuse_placeholders
from kodik_cli.tools.edit.patch_format import FilePatch, apply_hunks, parse_patch
from kodik_cli.workspace.listing import missing_path


class ApplyPatch(EditingTool):
    """Apply a patch, all or none: *** Begin Patch, then *** Add File:, *** Delete File: or
    *** Update File: (and *** Move to:) with @@ hunks, then *** End Patch."""

    traits = Traits("edit", modes=WRITING_MODES, patch_form_of="edit_files")

    input: str
    # For a patch that came as a shell command, after a `cd`.
    workdir: SkipJsonSchema[str] = ""

    def headline(self, context: ToolContext) -> str:
        return f"Patch {', '.join(dict.fromkeys(self.paths()))}"

    def paths(self) -> list[str]:
        return [path for file in self.files for path in (file.path, file.move_to) if path]

    def plan(self, context: ToolContext, changes: Changes) -> list[str]:
        require_text(self.input, "The patch")
        notes = []
        for patch in self.files:
            try:
                notes += [f"{patch.path}: {note}" for note in _plan(patch, context, changes)]
            except ToolError as error:
                advice = "No file was changed: mend the patch and send all of it again."
                raise ToolError(f"{advice}\n{patch.path}: {error}") from None
        return notes

    def origin(self, file: FileChange, changes: Changes) -> FileChange:
        for patch in reversed(self.files):
            if patch.move_to and changes.file(patch.move_to) is file:
                file = changes.file(patch.path)
        return file

    @cached_property
    def files(self) -> list[FilePatch]:
        files = parse_patch(self.input)
        for file in files:
            file.path = os.path.join(self.workdir, file.path)
            file.move_to = file.move_to and os.path.join(self.workdir, file.move_to)
        return files


def _plan(patch: FilePatch, context: ToolContext, changes: Changes) -> list[str]:
    file = changes.file(patch.path)
    if patch.action == "Add":
        content = patch.hunks[0].new
        return Edit(path=patch.path, old_string="", new_string=content).plan(context, changes)
    if file.text is None:
        raise missing_path(context.workspace, file.path, context.cancel)
    is_link = os.path.islink(context.workspace.root / os.path.expanduser(patch.path))
    if is_link and (patch.action == "Delete" or patch.move_to):
        raise ToolError("It is a symbolic link. Remove or move it with a command.")
    if patch.action == "Delete":
        file.text = None
        return []
    refuse_placeholders("".join(hunk.added for hunk in patch.hunks), file.text)
    with guarding_notebook(file):
        file.text, notes = apply_hunks(file.text, patch.hunks)
    if patch.move_to and (target := changes.file(patch.move_to)) is not file:
        if target.text is not None or patch.move_to.endswith("/"):
            raise ToolError(f"It cannot move to {patch.move_to}: name a file that does not exist.")
        target.text, file.text = file.text, None
    return notes
