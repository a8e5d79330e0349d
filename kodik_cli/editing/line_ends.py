"""Which line ends a project gives a new file."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kodik_cli.errors import ToolError
from kodik_cli.workspace.git.query import query_git
from kodik_cli.workspace.lines import open_regular
from kodik_cli.workspace.listing import scan_folder

_MOST_NEIGHBOURS = 12
_SAMPLE_BYTES = 4096
# These have CRLF in any project, and say nothing about files of other kinds.
_WINDOWS_ONLY = (".bat", ".cmd", ".sln", ".ps1", ".csv")


def wants_crlf(root: Path, path: Path, text: str) -> bool:
    """By `.gitattributes`, as a checkout would, else `.editorconfig`, else the files around it."""
    folders = [folder for folder in path.parents if folder.is_relative_to(root)] or [path.parent]
    if stated := _by_gitattributes(folders, path) or _by_editorconfig(path):
        return stated == "crlf"
    # A carriage return breaks a script, so no guess may put one there.
    is_script = text.startswith("#!") or path.suffix in (".sh", ".bash")
    return not is_script and _by_neighbours(folders, path.suffix)


def _by_editorconfig(path: Path) -> str | None:
    import editorconfig

    with suppress(editorconfig.EditorConfigError, ValueError, re.error):
        stated = editorconfig.get_properties(str(path)).get("end_of_line", "").strip("\"'")
        return stated if stated in ("lf", "crlf") else None
    return None


def _by_gitattributes(folders: list[Path], path: Path) -> str | None:
    if not any(os.path.isfile(folder / ".gitattributes") for folder in folders):
        return None
    # From the nearest folder, so that a submodule answers for its own files.
    nearest = next(folder for folder in folders if folder.is_dir())
    output = query_git(nearest, "check-attr", "-z", "text", "eol", "--", str(path)) or b""
    text, eol = os.fsdecode(output).split("\0")[2::3] or ("", "")
    return eol if text != "unset" and eol in ("lf", "crlf") else None


def _by_neighbours(folders: list[Path], suffix: str) -> bool:
    """The nearest files of the same kind decide, or else the nearest of any kind."""
    listed = [[folder / name for name in scan_folder(str(folder)).files] for folder in folders]
    alike = [[file for file in files if file.suffix == suffix] for files in listed]
    others = [[file for file in files if file.suffix not in _WINDOWS_ONLY] for files in listed]
    for files in (*alike, *others):
        votes = [vote for file in islice(sorted(files), _MOST_NEIGHBOURS) if (vote := _vote(file))]
        if votes:
            return sum(votes) > 0
    return False


def _vote(path: Path) -> int:
    """1 for CRLF, -1 for LF, and 0 for a file that is binary, unreadable or of one line."""
    with suppress(OSError, ToolError), open_regular(path, path.name) as file:
        sample = file.read(_SAMPLE_BYTES)
        if b"\n" in sample and b"\0" not in sample:
            return 1 if 2 * sample.count(b"\r\n") > sample.count(b"\n") else -1
    return 0
