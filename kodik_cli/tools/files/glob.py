import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from kodik_cli.errors import ToolError
from kodik_cli.messages import ToolData, ToolOutput
from kodik_cli.ports import Effects, Traits
from kodik_cli.text import counted, one_line
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.files.text_view import Page
from kodik_cli.workspace.globs import tool_globs
from kodik_cli.workspace.listing import LinkedWalk, require_path, resolve_links

_MAX_PATHS = 200


class Glob(Tool):
    """Find files not git-ignored; *.py matches at any depth."""

    traits = Traits("read")

    pattern: str = Field(min_length=1, max_length=2000)
    path: str | None = None

    def headline(self, context: ToolContext) -> str:
        return f"Find {self.pattern}" + (f" in {self.path}" if self.path else "")

    def effects(self, context: ToolContext) -> Effects:
        return Effects(reads=(self._start(context)[0],))

    def run(self, context: ToolContext) -> ToolOutput:
        folder, pattern = self._start(context)
        require_path(context.workspace, folder, context.cancel)
        if not folder.is_dir():
            raise ToolError(f"{context.workspace.display(folder)} is a file, not a folder.")
        tree = LinkedWalk(context.workspace, folder, context.cancel, context.profile.base)
        paths = sorted(set(self._matches(context, tree, pattern)))
        page = Page(context)
        page.extend(paths[:_MAX_PATHS])
        note = ""
        if not paths:
            note = "Nothing matches. A git-ignored folder is searched only when it is the path."
        elif len(paths) > len(page.lines):
            note = (
                f"The first {len(page.lines)} of {len(paths):,}. Narrow the pattern or the path. "
                f"Most are in: {_busiest_folders(paths)}"
            )
        text, summary = page.text(note, tree.note()), counted(len(paths), "path")
        return ToolOutput(text, summary=summary, data=ToolData(names_only=True))

    def _start(self, context: ToolContext) -> tuple[Path, str]:
        """The deepest folder that the pattern names outright, and what is left of the pattern."""
        base = self.path or "."
        parts = self.pattern.rstrip("/").split("/")
        if len(parts) > 1 and parts[0] in ("", "~"):
            base = parts.pop(0) or "/"
        while len(parts) > 1:
            deeper = os.path.join(base, parts[0])
            # A folder such as `[id]` only looks like a wildcard.
            if re.search(r"[*?[{\\]", parts[0]) and not (context.workspace.root / deeper).is_dir():
                break
            base, parts = deeper, parts[1:]
        return context.workspace.resolve(base), "/".join(parts)

    def _matches(self, context: ToolContext, tree: LinkedWalk, pattern: str) -> Iterator[str]:
        # A lone star asks what a folder holds, and not for the whole tree.
        anchored = self.pattern.rstrip("/") != pattern or pattern == "*"
        glob = tool_globs(pattern, anchored=anchored)
        is_shallow = anchored and "**" not in pattern
        only_folders = self.pattern.endswith("/")
        with_folders = only_folders or not pattern.endswith(("**", "**/*"))
        for inner, found in tree:
            linked = resolve_links(context.workspace, found)
            prefix = found.prefix
            if os.path.isabs(prefix):
                prefix = os.path.join(context.workspace.display(Path(prefix)), "")
            names = [name + "/" for name in found.folders] + found.files + linked
            for name in names:
                is_wanted = with_folders if name.endswith("/") else not only_folders
                if is_wanted and glob.matches(inner + name.removesuffix("/")):
                    yield prefix + name
            if is_shallow and inner.count("/") >= pattern.count("/"):
                found.folders.clear()
                found.links.clear()


def _busiest_folders(paths: list[str]) -> str:
    shared = os.path.commonpath([paths[0], paths[-1]]) if paths[0][0] == paths[-1][0] else ""
    counts = Counter(path[: path.find("/", len(shared) + 1) + 1] or shared for path in paths)
    listed = ", ".join(f"{folder or '.'} ({count})" for folder, count in counts.most_common(8))
    return one_line(listed, 140)
