"""What must be known before a command runs, since a command does not ask path by path."""

import os
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kodik_cli.workspace.bounds import below_home
from kodik_cli.workspace.ignore import IGNORE_FILE, DenyList
from kodik_cli.workspace.listing import scan_folder
from kodik_cli.workspace.root import Workspace

# Outside the root, and where no rule is in force, the search ends after so many folders.
MAX_FOLDERS = 20_000
# Nor does it enter there what tools have made.
_MADE_NAMES = frozenset((".git", "node_modules", "__pycache__"))
_MADE_SIGNS = ("pyvenv.cfg", "CACHEDIR.TAG")
_LONGEST_TICK_NS = 2_000_000_000


class Denials(NamedTuple):
    # The denied files and topmost denied folders, git-ignored ones included. Links are left out:
    # what one leads to is judged under its own name.
    paths: list[Path]
    # The `.kodikignore` files and `.kodik` folders below the root.
    inner_rules: list[Path]


class _Found(NamedTuple):
    """What one folder adds to the search."""

    changed_ns: int
    denied: list[str]
    rules: list[str]
    subfolders: list[str]


# A turn searches before every command, and reads again only the folders that have changed.
_known: WeakKeyDictionary[Workspace, dict[str, _Found]] = WeakKeyDictionary()


def find_denials(workspace: Workspace) -> Denials:
    """In the workspace, and around it as far as the outermost `.kodikignore` below the home."""
    root, deny_list = os.path.join(workspace.root, ""), workspace.deny_list
    listed = {Path(file).parent for file in deny_list.outer_files}
    outer = [folder for folder in below_home(workspace.root) if folder in listed]
    pending = deque([root, *(f"{folder}/" for folder in outer[-1:])])
    known = _known.setdefault(workspace, {})
    denied: list[str] = []
    rules: list[str] = []
    seen = 0
    while pending:
        folder = pending.popleft()
        is_ruled = folder.startswith(root) and deny_list.reaches(folder)
        if (seen := seen + 1) > MAX_FOLDERS and not is_ruled:
            continue
        found, changed_ns = known.get(folder), _settled_at(folder)
        if not (found and changed_ns and found.changed_ns == changed_ns):
            found = known[folder] = _Found(changed_ns, *_search(deny_list, root, folder, is_ruled))
        denied += found.denied
        rules += found.rules
        pending += found.subfolders
    # A mask over the root would leave a command nowhere to start. Its entries have their own.
    paths = [Path(path) for path in sorted(denied) if not root.startswith(path + "/")]
    return Denials(paths, [Path(path) for path in sorted(rules)])


def inner_workspaces(workspace: Workspace) -> list[Path]:
    """The folders below the root that have settings of their own."""
    return [path.parent for path in find_denials(workspace).inner_rules if path.name == ".kodik"]


def _search(
    deny_list: DenyList, root: str, folder: str, is_ruled: bool
) -> tuple[list[str], list[str], list[str]]:
    _, folders, files, _ = scan_folder(folder)
    rules = []
    if folder.startswith(root) and folder != root:
        rules += [folder + IGNORE_FILE] * (IGNORE_FILE in files)
        rules += [folder + ".kodik"] * (".kodik" in folders)
    closed = deny_list.denied_among(folder, folders, are_folders=True)
    closed |= deny_list.denied_among(folder, files, are_folders=False)
    denied = [folder + name for name in closed]
    if not is_ruled:
        is_made = folder != root and any(sign in files for sign in _MADE_SIGNS)
        closed.update(folders if is_made else _MADE_NAMES)
    inside = (f"{folder}{name}/" for name in folders if name not in closed)
    return denied, rules, [path for path in inside if path != root]


def _settled_at(folder: str) -> int:
    """When it last changed. 0 while another change could fall in the same tick of the clock."""
    try:
        changed = os.stat(folder).st_ctime_ns
    except OSError:
        return 0
    return changed if changed < time.time_ns() - _LONGEST_TICK_NS else 0
