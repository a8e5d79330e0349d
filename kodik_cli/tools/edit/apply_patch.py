"""The `apply_patch` tool, and reading and writing OpenAI's patch format."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from pydantic.json_schema import SkipJsonSchema

from kodik_cli.editing import replace
from kodik_cli.editing.changes import Changes
from kodik_cli.editing.replace import Match, as_seen, explain_miss, find_matches, usual_newline
from kodik_cli.errors import ToolError
from kodik_cli.ports import Traits
from kodik_cli.text import one_line
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tools.edit.edit_file import Edit, guarding_notebook, require_text
from kodik_cli.tools.edit.editing import EditingTool, refuse_placeholders
from kodik_cli.workspace.diff import split_lines
from kodik_cli.workspace.listing import missing_path

_HEADER = re.compile(r"^\*\*\* (Add|Update|Delete) File: *(\S.*?)[^\S\n]*$", re.M)
# It may stand in a here-document.
_ENVELOPE = re.compile(
    r"\s*(?:(?:apply_patch *)?<<-? *['\"]?(?P<end>\w+)['\"]? *\n)?\s*\*\*\* Begin Patch[ \t]*\n"
    r"(?P<body>.*?)^(?:\*\*\* End Patch\s*)+(?:(?P=end)\s*)?",
    re.M | re.S,
)
_LINE_NUMBERS = r"^-\d+(,\d+)? \+\d+(,\d+)? @@.*"


@dataclass
class Hunk:
    # Lines that come before it in the file, such as those that open its class and its method.
    anchors: list[str] = field(default_factory=list)
    old: str = ""
    new: str = ""
    added: str = ""
    is_at_end: bool = False


@dataclass
class FilePatch:
    action: str
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = field(default_factory=list)


def parse_patch(text: str) -> list[FilePatch]:
    envelope = _ENVELOPE.fullmatch(text.replace("\r\n", "\n"))
    if not envelope:
        raise ToolError(
            "A patch begins with *** Begin Patch and ends with *** End Patch. "
            "Send it alone, with no other command after it."
        )
    before, *sections = _HEADER.split(envelope["body"])
    if stray := next((line for line in before.split("\n") if line.strip()), None):
        raise _unexpected(stray, "*** Add File:, *** Update File: or *** Delete File:")
    if not sections:
        raise ToolError("The patch names no file.")
    return list(map(_read_section, sections[::3], sections[1::3], sections[2::3]))


def write_patch(files: Iterable[FilePatch]) -> str:
    """Write a patch, with each hunk's context as lines that are removed and added again."""
    lines = ["*** Begin Patch"]
    for file in files:
        lines.append(f"*** {file.action} File: {file.path}")
        lines += [f"*** Move to: {file.move_to}"] if file.move_to else []
        for hunk in file.hunks:
            if file.action == "Update":
                lines += (f"@@ {anchor}" for anchor in hunk.anchors or [""])
            for mark, text in (("-", hunk.old), ("+", hunk.new)):
                lines += (mark + line for line in text.removesuffix("\n").split("\n") if text)
            lines += ["*** End of File"] if hunk.is_at_end else []
    return "\n".join((*lines, "*** End Patch"))


def _read_section(action: str, path: str, body: str) -> FilePatch:
    # An empty line within a hunk is context that lost its space. At the end it is padding.
    file, lines = FilePatch(action, path), body.rstrip("\n").split("\n")[1:]
    if file.action == "Update":
        if lines and lines[0].startswith("*** Move to:"):
            file.move_to = lines.pop(0).partition(":")[2].strip()
        file.hunks = _hunks(lines)
        if not (file.move_to or any(hunk.old != hunk.new for hunk in file.hunks)):
            raise ToolError(f"The patch for {file.path} has no change in it.")
    elif file.action == "Add":
        if stray := next((line for line in lines if line[:1] not in "+"), None):
            raise _unexpected(stray, "a line that begins with +")
        added = "".join(f"{line[1:]}\n" for line in lines)
        file.hunks = [Hunk(new=added, added=added)]
    elif lines:
        raise _unexpected(lines[0], "no lines after *** Delete File:")
    return file


def _hunks(lines: list[str]) -> list[Hunk]:
    hunks = [Hunk()]
    for line in lines:
        hunk, mark, text = hunks[-1], line[:1], f"{line[1:]}\n"
        if line.startswith("@@"):
            if hunk.old or hunk.new:
                hunks.append(Hunk())
            if anchor := re.sub(_LINE_NUMBERS, "", line[2:].strip()).removesuffix("@@").strip():
                hunks[-1].anchors.append(anchor)
        elif line.rstrip() == "*** End of File":
            hunk.is_at_end = True
        elif mark not in " +-":
            raise _unexpected(line, "a line that begins with a space, + or -")
        elif line or hunk.old or hunk.new:
            hunk.old += text if mark != "+" else ""
            hunk.new += text if mark != "-" else ""
            hunk.added += text if mark == "+" else ""
    return [hunk for hunk in hunks if hunk.old or hunk.new]


def _unexpected(line: str, wanted: str) -> ToolError:
    return ToolError(f"The patch has {one_line(line)!r} where it needs {wanted}.")


def apply_hunks(text: str, hunks: list[Hunk]) -> tuple[str, list[str]]:
    """Return the new text, and a note for each hunk that was not found exactly."""
    # A hunk is made of whole lines, so a last line without an ending is lent one.
    is_open = bool(text) and not text.endswith("\n")
    text += usual_newline(text) if is_open else ""
    position, notes = 0, []
    for number, hunk in enumerate(hunks, 1):
        seen = as_seen(text)
        # Hunks that look alike take the places that look alike in order.
        alike = sum(later.old == hunk.old for later in hunks[number - 1 :])
        try:
            match = _locate(seen, hunk, position, alike)
            text = _apply(text, hunk, match)
        except ToolError as error:
            raise ToolError(f"hunk {number}: {error}") from None
        # The next hunk's context may overlap this one's.
        after = as_seen(text)
        position = len(after) - (len(seen) - match.end)
        for _ in range(_trailing_context(hunk)):
            position = after.rfind("\n", 0, position - 1) + 1
        if match.ignoring:
            notes.append(f"hunk {number} matched only when {match.ignoring} was ignored.")
    return replace.without_line_end(text) if is_open else text, notes


def _locate(seen: str, hunk: Hunk, position: int, alike: int) -> Match:
    below_anchor = len(seen)
    for anchor in hunk.anchors:
        position, below_anchor = _after_anchor(seen, anchor, position)
    if not hunk.old:
        place = len(seen) if hunk.is_at_end else below_anchor
        return Match(place, place)
    found = find_matches(seen[position:], hunk.old, whole_lines=True)
    matches = [m._replace(start=m.start + position, end=m.end + position) for m in found]
    if not matches and find_matches(seen, hunk.old, whole_lines=True):
        raise ToolError(
            "Its lines are above its @@ line or the hunk before. Keep the file's order."
        )
    if not matches:
        why = explain_miss(seen, hunk.old, hunk.new)
        raise ToolError(why.replace("old_string", "The old text"))
    if hunk.is_at_end and not seen[matches[-1].end :].strip():
        return matches[-1]
    if len(matches) > alike and not hunk.anchors:
        lines = ", ".join(str(seen.count("\n", 0, match.start) + 1) for match in matches[:8])
        raise ToolError(f"It fits at lines {lines}. Add context, or name its function after @@.")
    return matches[0]


def _after_anchor(seen: str, anchor: str, position: int) -> tuple[int, int]:
    """Return where the search for a hunk begins, and where the anchor's line ends."""
    starts, offset = [], 0
    # Models often leave out the end of a long signature.
    opening = re.compile(rf"\s*{re.escape(anchor)}(?!(?<=\w)\w)")
    for line in split_lines(seen):
        if opening.match(line):
            starts.append((line.strip() != anchor, offset, offset + len(line)))
        offset += len(line)
    if not starts:
        raise ToolError(f"No line of the file is {anchor!r}. After @@, copy a line or give none.")
    # Several hunks may name the same function, which is then behind.
    _, start, end = min(starts, key=lambda found: (found[1] < position, found))
    return max(start, position), end


def _apply(text: str, hunk: Hunk, match: Match) -> str:
    if hunk.old:
        return replace.replace_matches(text, hunk.old, hunk.new, [match])[0]
    lines, above = split_lines(text), as_seen(text).count("\n", 0, match.start)
    lines.insert(above, hunk.new.replace("\n", usual_newline(text)))
    return "".join(lines)


def _trailing_context(hunk: Hunk) -> int:
    pairs = zip(reversed(split_lines(hunk.old)), reversed(split_lines(hunk.new)), strict=False)
    return next((count for count, (old, new) in enumerate(pairs) if old != new), 0)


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
        target.text, target.origin, file.text = file.text, file.origin, None
    return notes
