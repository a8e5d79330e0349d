"""What must be known before a command runs, since a command does not ask path by path."""

import os
import time
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kodik_cli.stamps import is_fresh
from kodik_cli.workspace.bounds import below_home
from kodik_cli.workspace.foreign import IGNORE_FILES
from kodik_cli.workspace.generated import role_of_folder, role_of_name
from kodik_cli.workspace.ignore import IGNORE_FILE
from kodik_cli.workspace.listing import scan_folder
from kodik_cli.workspace.root import Workspace, is_secret_file

# Outside the root, and where no rule is in force, the search ends after so many folders.
MAX_FOLDERS = 20_000
RULE_NAMES = frozenset((IGNORE_FILE, ".kodik"))
_MARKS = RULE_NAMES | IGNORE_FILES | {".claude"}


class Denials(NamedTuple):
    # The denied files and topmost denied folders, git-ignored ones included. Links are left out:
    # what one leads to is judged under its own name.
    paths: list[Path]
    # The `.kodikignore` files and `.kodik` folders below the root.
    inner_rules: list[Path]
    # The files that may hold secrets, by their names.
    secret_files: Sequence[str] = ()
    # As `paths`, what other agents' files deny or ask for, less the folders that tools have made.
    foreign: Sequence[Path] = ()


class _Found(NamedTuple):
    """What one folder adds to the search."""

    changed_ns: int
    # Whether a rule is in force there.
    is_ruled: bool
    denied: list[str]
    rules: list[str]
    secret_files: list[str]
    foreign: list[str]
    subfolders: list[str]


# A turn searches before every command, and reads again only the folders that have changed.
_known: WeakKeyDictionary[Workspace, dict[str, _Found]] = WeakKeyDictionary()


def bears_on_search(path: str) -> bool:
    """Tell whether the search must find what is at this path: rules, or a secret file."""
    return path.rpartition("/")[2].lower() in _MARKS or is_secret_file(path)


def find_denials(workspace: Workspace) -> Denials:
    """Search the workspace, and around it up to the outermost `.kodikignore` below the home."""
    root, deny_list = os.path.join(workspace.root, ""), workspace.deny_list
    listed = {Path(file).parent for file in deny_list.outer_files}
    outer = [folder for folder in below_home(workspace.root) if folder in listed]
    tops = (root, *(f"{folder}/" for folder in outer[-1:]))
    # It grows as it is gone through. Each folder comes with whether rules may reach it from above.
    pending = [(top, True) for top in tops]
    known, now = _known.setdefault(workspace, {}), time.time_ns()
    without_rules = {f"{root}{path}/" for path in workspace.without_rules}
    denied: list[str] = []
    rules: list[str] = []
    secret_files: list[str] = []
    foreign: list[str] = []
    for seen, (folder, may_be_ruled) in enumerate(pending):
        is_plain = folder in without_rules and not may_be_ruled
        if is_plain and not (workspace.foreign.reaches(folder) or workspace.asked.reaches(folder)):
            continue
        if seen >= MAX_FOLDERS and not (folder.startswith(root) and deny_list.reaches(folder)):
            continue
        found, changed_ns = known.get(folder), _settled_at(folder, now)
        if not (found and changed_ns and found.changed_ns == changed_ns):
            found = known[folder] = _search(workspace, root, folder, may_be_ruled, changed_ns)
        denied += found.denied
        rules += found.rules
        secret_files += found.secret_files
        foreign += found.foreign
        pending += zip(found.subfolders, repeat(found.is_ruled))
    # A mask over the root would leave a command nowhere to start. Its entries have their own.
    paths = [Path(path) for path in sorted(denied) if not root.startswith(path + "/")]
    inner_rules = [Path(path) for path in sorted(rules)]
    return Denials(paths, inner_rules, secret_files, [Path(path) for path in sorted(foreign)])


def inner_workspaces(workspace: Workspace) -> list[Path]:
    """Return the folders below the root that have settings of their own."""
    return [path.parent for path in find_denials(workspace).inner_rules if path.name == ".kodik"]


def is_made(folder: Path) -> bool:
    """Tell whether a folder that some list leaves out holds dependencies, caches or output."""
    names = [name for name in ("pyvenv.cfg", "CACHEDIR.TAG") if os.path.exists(folder / name)]
    return bool(role_of_folder(str(folder), names, ignored=True, parent_ignored=False))


def _search(
    workspace: Workspace, root: str, folder: str, may_be_ruled: bool, changed_ns: int
) -> _Found:
    _, folders, files, links = scan_folder(folder)
    deny_list, foreign = workspace.deny_list, list[str]()
    workspace.foreign.listed = folder, [*folders, *files, *links]
    for others in (workspace.foreign, workspace.asked) if folder.startswith(root) else ():
        if not others.reaches(folder) or others.denies(folder, is_folder=True):
            continue
        foreign += (folder + name for name in others.denied_among(folder, files, are_folders=False))
        inner = (folder + name for name in others.denied_among(folder, folders, are_folders=True))
        foreign += (path for path in inner if not (path.endswith("/.git") or is_made(Path(path))))
    # Most folders have no such name, and then nothing need be asked about them.
    marks = RULE_NAMES.intersection(map(str.lower, (*folders, *files, *links)))
    has_own = IGNORE_FILE in marks or folder in deny_list.ruling
    is_ruled = (may_be_ruled or has_own) and deny_list.reaches(folder)
    closed: set[str] = set()
    if is_ruled:
        closed |= deny_list.denied_among(folder, folders, are_folders=True)
        closed |= deny_list.denied_among(folder, files, are_folders=False)
    denied, rules = [folder + name for name in closed], []
    if marks and folder.startswith(root) and folder != root:
        rules = [folder + name for name in files if name == IGNORE_FILE]
        rules += (folder + name for name in folders if name == ".kodik")
    if folders and not (is_ruled and folder.startswith(root)):
        # Nor is anything searched there that tools have made.
        role = role_of_folder(folder[:-1], files, ignored=False, parent_ignored=False)
        is_closed = role and folder != root
        closed.update(name for name in folders if is_closed or name == ".git" or role_of_name(name))
    inside = [
        path for name in folders if name not in closed and (path := f"{folder}{name}/") != root
    ]
    secret_files = list(filter(is_secret_file, map(folder.__add__, (*files, *links))))
    return _Found(changed_ns, is_ruled, denied, rules, secret_files, foreign, inside)


def _settled_at(folder: str, now: int) -> int:
    """Return when the folder last changed, or 0 if that is too recent to go by."""
    try:
        status = os.stat(folder)
    except OSError:
        return 0
    return 0 if is_fresh(status, now) else status.st_ctime_ns
