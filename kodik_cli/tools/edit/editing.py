"""What the edit tools share: the preview, the write, and the report to the model."""

import re
import stat
from abc import abstractmethod
from copy import copy
from pathlib import Path
from typing import Self

from kodik_cli.codec import dumps
from kodik_cli.editing.changes import Changes, FileChange
from kodik_cli.editing.write_steps import StaleError, Write
from kodik_cli.editing.writing import Writer
from kodik_cli.encoding import guess_note
from kodik_cli.errors import ToolError
from kodik_cli.messages import ToolData, ToolOutput
from kodik_cli.ports import Effects
from kodik_cli.profile.blobs import digest_of
from kodik_cli.text import one_line, valid_unicode
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.edit.syntax import new_errors
from kodik_cli.tools.files.text_view import knowledge
from kodik_cli.withholding.withholder import MARK, map_strings
from kodik_cli.workspace.diff import Diff
from kodik_cli.workspace.root import is_secret_file

_MAX_PLACES = 8
_ATTEMPTS = 20

_OPENING = r"(?:#+|//+|/\*+|\{/\*|<!--|--|;+|%+)"
_CLOSING = r"(?:\*/\}?|-->)"
_DOTS = r"(?:\.{3,}|…)"
_THING = (
    r"(?:code|file|content|implementation|logic|body|class|function|method|import|test|field|line|"
    r"module|component|config\w*|setting|style|route|case|section|document|script|propert)\w*"
)
_LEFT_OUT = (
    rf"(?:(?:keep|the|all|your) )*(?:existing|previous|original|remaining|other|unchanged|same|"
    rf"rest of)(?: \w+){{0,2}}? {_THING}"
)
_STAYS = (
    r"(?:(?:remains?|stays?|is|are) )?"
    r"(?:unchanged|the same|(?:same )?as (?:before|above)|omitted(?: for brevity)?|no changes?)"
)
_PLACEHOLDER = re.compile(
    # With dots, a few words are enough. Without them, the comment has to say all of it.
    rf"{_OPENING}? ?[(\[]?{_DOTS} ?[(\[]?{_LEFT_OUT}\b.{{0,60}}"
    rf"|{_OPENING} ?{_DOTS} ?[(\[]?(?:(?:\w+ ){{0,4}}{_STAYS}|(?:the )?rest|existing)\W*"
    rf"|{_OPENING} ?{_DOTS} ?[(\[]?(?:(?:more|additional|further|some|old) (?:\w+ )?)?{_THING}"
    rf"(?: (?:goes )?here| continues)?\W*"
    rf"|{_OPENING} ?[(\[]?more {_THING}(?: here)? ?{_DOTS}\W*"
    rf"|{_OPENING} ?[(\[]?(?:{_LEFT_OUT}(?: \w+){{0,3}} ?{_DOTS}|{_LEFT_OUT} (?:goes )?here"
    rf"|(?:{_LEFT_OUT}|(?:the )?rest) {_STAYS}|(?:the )?rest of (?:the )?(?:code|file)"
    rf"|{_THING} omitted for brevity)[.)\] ]*{_CLOSING}?"
    rf"|{_OPENING} ?(?:{_DOTS} ?)?(?:остальной|существующий) код(?: без изменений)?\W*",
    re.I,
)
_LONGEST_LINE = 120


class EditingTool(Tool):
    @abstractmethod
    def paths(self) -> list[str]: ...

    @abstractmethod
    def plan(self, context: ToolContext, changes: Changes) -> list[str]:
        """Make the changes in memory, and return what the model should know of how they went."""

    def effects(self, context: ToolContext) -> Effects:
        paths = tuple(dict.fromkeys(map(context.workspace.resolve, self.paths())))
        # An edit that misses quotes the file, so it is a read too.
        return Effects(reads=tuple(filter(Path.exists, paths)), writes=paths)

    def preview(self, context: ToolContext) -> str:
        changes = Changes(context.workspace)
        self._with_secrets(context, changes).plan(context, changes)
        diffs = (Diff(file.old_text, file.text).unified(file.name) for file in changes.changed())
        return valid_unicode("".join(diffs))

    def run(self, context: ToolContext) -> ToolOutput:
        try:
            changes, writes, notes = self._write(context)
        except BaseException:
            context.expect_writes([])
            raise
        diffs = {file: Diff(file.old_text, file.text) for file in changes.changed()}
        outcomes = [_outcome(file, diff) for file, diff in diffs.items()]
        notes += [f"{file.name}: {guess_note(file.guess)}" for file in diffs if file.guess]
        errors = {f.name: new_errors(f.path, f.origin.old_text, f.text or "") for f in diffs}
        lines = [*(outcomes or ["Nothing changed: that is the content already."]), *notes]
        added = sum(diff.added for diff in diffs.values())
        removed = sum(diff.removed for diff in diffs.values())
        return ToolOutput(
            valid_unicode("\n".join(filter(None, [*lines, *errors.values()]))),
            summary=f"+{added} -{removed}",
            diff=valid_unicode("".join(diff.unified(file.name) for file, diff in diffs.items())),
            read_hashes={
                str(file.path): digest_of(write.new)
                for file, write in zip(diffs, writes, strict=True)
                if write.new is not None and how_known(context, file.origin) == "whole"
            },
            data=ToolData(broken=tuple(name for name, error in errors.items() if error)),
        )

    def _with_secrets(self, context: ToolContext, changes: Changes) -> Self:
        """Return the call with the secrets for which its placeholders stand.

        One may move among the call's files, or into a secret file, and nowhere else.
        """
        arguments = self.model_dump()
        if MARK not in dumps(arguments):
            return self
        files = [changes.file(path) for path in self.paths()]
        restore = (context.secrets or context.withholder()).restorer(
            [file.text or "" for file in files],
            from_anywhere=all(is_secret_file(file.path) for file in files),
        )
        return self.model_validate(map_strings(restore, arguments))

    def _write(self, context: ToolContext) -> tuple[Changes, list[Write], list[str]]:
        """Plan and write, and plan again on top of a save that lands meanwhile."""
        writer = Writer(context.workspace, context.profile.write_logs, context.cancel, context.emit)
        for _ in range(_ATTEMPTS):
            changes = Changes(context.workspace)
            try:
                with writer.locked(self.effects(context).writes):
                    notes = self._with_secrets(context, changes).plan(context, changes)
                    writes = list(map(_as_write, changes.changed()))
                    context.expect_writes(writes)
                    context.cancel.check()
                    writer.write(writes)
                    return changes, writes, notes
            except StaleError as error:
                name = context.workspace.display(error.path)
        raise ToolError(f"Another program keeps changing {name}. No file was changed.")


def how_known(context: ToolContext, file: FileChange) -> str:
    """Return the `knowledge` of the file before this call. An empty one has nothing to lose."""
    if not file.old_bytes:
        return "whole"
    return knowledge(context.read_hashes, file.path, digest_of(file.old_bytes))


def _as_write(file: FileChange) -> Write:
    if file.text is None:
        return Write(file.path, file.old_bytes, None)
    if (origin := file.origin) is file or origin.old_bytes is None:
        return Write(file.path, file.old_bytes, file.new_bytes())
    # A file that moves takes its encoding, line ends and mode along.
    moved, mode = copy(origin), stat.S_IMODE(origin.path.stat().st_mode)
    moved.text = file.text
    return Write(file.path, file.old_bytes, moved.new_bytes(), mode)


def _outcome(file: FileChange, diff: Diff) -> str:
    if file.text is None:
        return f"Removed {file.name}."
    if file.old_text is None:
        return f"Created {file.name} (+{diff.added})."
    if file.path.suffix == ".ipynb" or not diff.blocks:
        return f"Edited {file.name}."
    spans = [(block.new.start + 1, block.new.stop) for block in diff.blocks[:_MAX_PLACES]]
    places = ", ".join(f"{first}-{last}" if last > first else str(first) for first, last in spans)
    more = ", …" if len(diff.blocks) > _MAX_PLACES else ""
    return f"Edited {file.name} (+{diff.added} -{diff.removed}) at line {places}{more}."


def refuse_placeholders(new: str, present: str) -> None:
    """Refuse a placeholder, unless the file has that line already or it is in a fenced example."""
    is_fenced = False
    for line in map(str.strip, new.split("\n")):
        is_fenced ^= line.startswith("```")
        is_suspect = not is_fenced and len(line) <= _LONGEST_LINE and _PLACEHOLDER.fullmatch(line)
        if is_suspect and line not in present:
            raise ToolError(
                f"The new text has a placeholder, which would be saved as it is: {one_line(line)}\n"
                "Write that code out, or replace only the lines that change."
            )
