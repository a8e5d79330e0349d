import os
from collections.abc import Iterator
from itertools import filterfalse, islice
from pathlib import Path

from pydantic import Field

from kodik_cli.errors import ToolError
from kodik_cli.media.documents import DOCUMENT_SUFFIXES
from kodik_cli.messages import ToolOutput
from kodik_cli.ports import Effects, Traits
from kodik_cli.text import counted, head, valid_unicode
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.files.text_view import Page
from kodik_cli.workspace.globs import tool_globs
from kodik_cli.workspace.lines import TextStream, open_regular, read_blocks
from kodik_cli.workspace.listing import LinkedWalk, require_path
from kodik_cli.workspace.root import is_secret_file
from kodik_cli.workspace.search import Search

_MAX_SHOWN = 200
_MAX_COUNTED_FILES = 1000
_LEAST_PER_FILE = 5
_MAX_CONTEXT = 50
_LINE_WIDTH = 300


def _files(context: ToolContext, start: Path, pattern: str | None) -> tuple[list[str], int, str]:
    """Return the real paths to search, how many more are secret, and a note on unfollowed links.

    The glob `pattern` leaves files out if it starts with `!`.
    """
    workspace = context.workspace
    require_path(workspace, start, context.cancel)
    if not start.is_dir():
        with open_regular(start, workspace.display(start)) as file:
            if not TextStream(file).is_text:
                raise ToolError(f"{workspace.display(start)} is a binary file.")
        # It counts even if it is ignored or secret, since the gate has seen it.
        return [str(start)], 0, ""
    glob = tool_globs(pattern.removeprefix("!")) if pattern else None
    wanted = not (pattern or "").startswith("!")
    top = os.path.join(start, "").removeprefix(os.path.join(workspace.root, ""))
    # The profile holds keys and other sessions, and may lie inside the workspace.
    tree = LinkedWalk(workspace, start, context.cancel, context.profile.base)
    paths: set[str] = set()
    excluded: set[str] = set()
    for inner, found in tree:
        folder = os.path.join(workspace.root, found.prefix)
        files = {name: folder + name for name in found.files}
        linked = ((name, real) for name, real in tree.targets(found) if real.is_file())
        files |= {name: str(real) for name, real in linked if not is_secret_file(folder + name)}
        if not glob:
            paths.update(files.values())
            continue
        # A glob may be written from the root, or from the folder that is searched.
        views = {top + inner, inner}
        for name, path in files.items():
            if any(glob.matches(view + name) for view in views) == wanted:
                paths.add(path)
            elif not wanted and top + inner == found.prefix and path == folder + name:
                # A link does not bring back what is left out under its real name.
                excluded.add(path)
    paths -= excluded
    public = sorted(filterfalse(workspace.is_private, paths))
    return public, len(paths) - len(public), tree.note()


def _unread(files: list[str], secrets: int) -> str:
    """Name, for an empty result, the files in which a match may still be."""
    kinds = [f"{counted(secrets, 'file')} of secrets"] if secrets else []
    if documents := sum(path.lower().endswith(DOCUMENT_SUFFIXES) for path in files):
        kinds.append(f"{counted(documents, 'PDF or DOCX file')}, which read_file shows")
    return f" Not searched: {'; '.join(kinds)}." if kinds else ""


class Rg(Tool):
    """Regex search in files not git-ignored. glob: *.py or !tests/**"""

    traits = Traits("read")

    pattern: str = Field(min_length=1, max_length=10_000)
    path: str | None = None
    glob: str | None = Field(None, max_length=2000)
    ignore_case: bool = False
    context: int = Field(0, ge=0)
    files_only: bool = False

    def headline(self, context: ToolContext) -> str:
        place = " ".join(filter(None, [self.path, self.glob]))
        return f"Search {self.pattern}" + (f" in {place}" if place else "")

    def effects(self, context: ToolContext) -> Effects:
        return Effects(reads=(context.workspace.resolve(self.path or "."),))

    def run(self, context: ToolContext) -> ToolOutput:
        pattern = valid_unicode(self.pattern).replace("\0", r"\x00")
        search = Search(
            pattern, context.workspace.root, ignore_case=self.ignore_case, cancel=context.cancel
        )
        start = context.workspace.resolve(self.path or ".")
        files, secrets, unfollowed = _files(context, start, self.glob)
        counts = dict(islice(search.counts(files), _MAX_COUNTED_FILES))
        total = sum(counts.values())
        found = f"{counted(total, 'matching line')} in {counted(len(counts), 'file')}"
        if len(counts) == _MAX_COUNTED_FILES:
            found = f"at least {found}"

        page = Page(context)
        if not counts:
            note = f"No matches in {counted(len(files), 'file')}."
            note += _unread(files, secrets) + self._advice(files)
        elif self.files_only:
            page.extend(context.workspace.display(Path(p)) for p in islice(counts, _MAX_SHOWN))
            narrow = f"{len(page.lines)} files shown, of {found}. Narrow the search."
            note = narrow if len(page.lines) < len(counts) else ""
        else:
            shown = self._show_lines(context, search, counts, page)
            advice = "Narrow the pattern, path or glob, or set files_only."
            note = f"{shown} shown, of {found}. {advice}" if shown < total else ""
        problem = search.problem and f"Searched as plain text, since as a regex: {search.problem}."
        return ToolOutput(page.text(problem or "", note, unfollowed), summary=found)

    def _show_lines(
        self, context: ToolContext, search: Search, counts: dict[str, int], page: Page
    ) -> int:
        """Add the matching lines to the page. For a model, a path comes once, above its lines.

        When not all fit, each file gets a share, so that one cannot crowd out the others.
        """
        share = _MAX_SHOWN
        if sum(counts.values()) > _MAX_SHOWN:
            share = max(_LEAST_PER_FILE, _MAX_SHOWN // len(counts))
        margin, shown = min(self.context, _MAX_CONTEXT), 0
        for path, offsets in search.positions(list(counts)[:_MAX_SHOWN], share).items():
            name, previous = context.workspace.display(Path(path)), None
            for number, line in _lines_around(context, path, offsets, margin):
                if previous is None and context.for_model:
                    page.add(name)
                elif margin and page.lines and number - 1 != previous:
                    page.add("--")
                mark = ":" if number in offsets else "-"
                place = number if context.for_model else f"{name}{mark}{number}"
                if not page.add(f"{place}{mark}{_window(line, offsets.get(number))}"):
                    return shown
                shown, previous = shown + (number in offsets), number
            if shown >= _MAX_SHOWN:
                break
        return shown

    def _advice(self, files: list[str]) -> str:
        if not files:
            return " Check path and glob. A git-ignored folder must be named as the path."
        if "\\|" in self.pattern:
            return " For alternatives write a|b: \\| is a plain bar."
        if "\n" in self.pattern or "\\n" in self.pattern:
            return " A pattern cannot span lines."
        if "(" in self.pattern.replace("\\(", "") and "|" not in self.pattern:
            return " To find a parenthesis, write \\(."
        return ""


def _lines_around(
    context: ToolContext, path: str, numbers: dict[int, int], margin: int
) -> Iterator[tuple[int, str]]:
    near = {at for number in numbers for at in range(max(1, number - margin), number + margin + 1)}
    pending, first = sorted(near, reverse=True), 1
    for block in read_blocks(path):
        context.cancel.check()
        lines = block.split("\n")
        while pending and pending[-1] < first + len(lines):
            yield pending[-1], lines[pending.pop() - first]
        if not pending:
            return
        first += len(lines)


def _window(line: str, byte_offset: int | None) -> str:
    """Return the part of a long line around the match."""
    if len(line) <= _LINE_WIDTH:
        return line
    start = max(0, len(head(line, byte_offset or 0)) - _LINE_WIDTH // 3)
    end = start + _LINE_WIDTH
    return ("…" if start > 0 else "") + line[start:end] + ("…" if end < len(line) else "")
