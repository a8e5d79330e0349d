"""Which files `rg` searches beneath a folder, and what it says of those that it passes over."""

import os
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from kodik_cli.media.documents import DOCUMENT_SUFFIXES
from kodik_cli.text import counted
from kodik_cli.tools.context import ToolContext
from kodik_cli.workspace.links import LinkedWalk
from kodik_cli.workspace.secrets import is_secret_file


class Searched(NamedTuple):
    # Real, absolute and sorted.
    paths: list[str]
    # For any result: the links that were not followed.
    note: str = ""
    secrets: int = 0

    def unread(self) -> str:
        """For an empty result: the files in which a match may still be."""
        documents = sum(path.lower().endswith(DOCUMENT_SUFFIXES) for path in self.paths)
        kinds = [
            f"{counted(self.secrets, 'file')} of secrets" * bool(self.secrets),
            f"{counted(documents, 'PDF or DOCX file')}, which read_file shows" * bool(documents),
        ]
        return f" Not searched: {'; '.join(filter(None, kinds))}." if any(kinds) else ""


def files_beneath(context: ToolContext, start: Path, pattern: str | None) -> Searched:
    """`pattern` is a glob, which leaves files out if it starts with `!`."""
    workspace, glob = context.workspace, None
    if pattern:
        from kodik_cli.workspace.globs import tool_globs

        glob = tool_globs(pattern.removeprefix("!"))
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
    public = sorted(filterfalse(is_secret_file, paths))
    return Searched(public, tree.note(), len(paths) - len(public))
