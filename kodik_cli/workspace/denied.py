"""What must be known before a command runs, since a command does not ask path by path."""

import os
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kodik_cli.stamps import is_fresh
from kodik_cli.workspace.bounds import below_home
from kodik_cli.workspace.generated import role_of_folder, role_of_name
from kodik_cli.workspace.ignore import IGNORE_FILE, DenyList
from kodik_cli.workspace.listing import scan_folder
from kodik_cli.workspace.root import Workspace

# Outside the root, and where no rule is in force, the search ends after so many folders.
MAX_FOLDERS = 20_000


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
        rules = [folder + name for name in {IGNORE_FILE}.intersection(files)]
        rules += (folder + name for name in folders if name == ".kodik")
    closed = deny_list.denied_among(folder, folders, are_folders=True)
    closed |= deny_list.denied_among(folder, files, are_folders=False)
    denied = [folder + name for name in closed]
    if not is_ruled:
        # Nor is anything searched there that tools have made.
        if folder != root and role_of_folder(
            folder[:-1], files, ignored=False, parent_ignored=False
        ):
            closed.update(folders)
        closed.update(name for name in folders if name == ".git" or role_of_name(name))
    inside = (f"{folder}{name}/" for name in folders if name not in closed)
    return denied, rules, [path for path in inside if path != root]


def _settled_at(folder: str) -> int:
    """Return when the folder last changed, or 0 if that is too recent to go by."""
    now = time.time_ns()
    try:
        status = os.stat(folder)
    except OSError:
        return 0
    return 0 if is_fresh(status, now) else status.st_ctime_ns
