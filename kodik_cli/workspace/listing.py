"""The workspace's files, less those that `.gitignore` hides and `.kodikignore` denies."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError
from kodik_cli.text import some_of
from kodik_cli.workspace.git.worktrees import is_other_worktree
from kodik_cli.workspace.ignore import GitIgnore
from kodik_cli.workspace.root import Workspace

_MAX_FOLDERS = 10_000
_MAX_SUGGESTED = 3
_MAX_FOLLOWED = 200


class FolderNames(NamedTuple):
    """The names in one folder. Pipes, sockets and devices are left out."""

    # As `Workspace.display` spells it, with a final slash; "" for the root.
    prefix: str
    folders: list[str]
    files: list[str]
    # Symbolic links, wherever they lead.
    links: list[str]


def walk(
    workspace: Workspace,
    folder: Path | None = None,
    cancel: CancelToken | None = None,
    *,
    private: Path | None = None,
    tracked: bool = True,
) -> Iterator[FolderNames]:
    """Yield each visible folder, parents first. As with `os.walk`, prune by changing its `folders`.

    Neither the `private` folder nor another worktree is entered from above. Without `tracked`, git
    is not asked which of the ignored files it tracks, and those are hidden too.
    """
    start, root = os.path.join(folder or workspace.root, ""), os.path.join(workspace.root, "")
    if folder and workspace.is_denied(folder):
        return
    closed = private and str(private)
    pending = [(start, GitIgnore.above(start, root), False)]
    while pending:
        if cancel:
            cancel.check()
        path, rules, is_ignored = pending.pop()
        prefix = path.removeprefix(root)
        found = scan_folder(path, prefix)
        is_linked = ".git" in found.files and path != start
        if is_linked and is_other_worktree(Path(path), workspace.root):
            continue
        entries = [*found.folders, *found.files]
        workspace.foreign.listed = path, entries + found.links
        rules = rules.entering(path, entries)
        # An ignored folder is entered only for what git tracks in it, which may be a submodule.
        is_ignored = is_ignored and ".git" not in entries
        ignored: set[str] = set()
        for names in filter(None, (found.folders, found.files, found.links)):
            are_folders = names is found.folders
            unseen = rules.hidden_among(path, names, are_folders=are_folders)
            if is_ignored or unseen:
                ignored.update(hidden := set(names) if is_ignored else unseen)
                unseen = hidden - rules.tracked_among(path, hidden) if tracked else hidden
            unseen |= workspace.denied_among(prefix, names, are_folders=are_folders)
            if unseen or ".git" in names:
                names[:] = [name for name in names if name not in unseen and name != ".git"]
        yield found
        pending += [
            (f"{path}{name}/", rules, name in ignored)
            for name in found.folders
            if path + name != closed
        ]


def list_files(
    workspace: Workspace, folder: Path | None = None, cancel: CancelToken | None = None
) -> list[str]:
    """Return the sorted paths of the files beneath `folder`, as `Workspace.display` spells them.

    A link is listed when it leads to a file of the workspace that is not denied.
    """
    paths: list[str] = []
    for found in walk(workspace, folder, cancel):
        linked = [name for name in resolve_links(workspace, found) if not name.endswith("/")]
        paths += [found.prefix + name for name in found.files + linked]
    return sorted(paths)


def list_folder(
    workspace: Workspace, folder: Path, *, tracked: bool = True, outward: bool = False
) -> list[str]:
    """Return the names in one folder. Folders come first, and end in a slash.

    With `outward`, a link that leaves the workspace is named too, with its target.
    """
    found = next(walk(workspace, folder, tracked=tracked), None)
    if found is None:
        return []
    names = [name + "/" for name in found.folders] + found.files + resolve_links(workspace, found)
    for name in found.links if outward else ():
        if not workspace.contains(target := Path(os.path.realpath(folder / name))):
            names.append(f"{name} -> {target}{'/' if os.path.isdir(target) else ''}")
    return sorted(names, key=lambda name: (not name.endswith("/"), name))


def resolve_links(workspace: Workspace, found: FolderNames) -> list[str]:
    """Return the links that stay in the workspace and are not denied. Folders end in a slash."""
    names = []
    for name in found.links:
        link = workspace.root / (found.prefix + name)
        if workspace.contains(Path(os.path.realpath(link))) and not workspace.is_denied(link):
            if os.path.isdir(link):
                names.append(name + "/")
            elif os.path.isfile(link):
                names.append(name)
    return names


def top_level(workspace: Workspace, limit: int) -> list[str]:
    """Return the root's names, sorted. Dot files are the first to go when there are too many."""
    # Every first turn asks for this hint, which is not worth a process.
    names = list_folder(workspace, workspace.root, tracked=False)
    return sorted(sorted(names, key=lambda name: name.startswith("."))[:limit])


def scan_folder(path: str, prefix: str = "") -> FolderNames:
    """Return all that it holds, ignored or not."""
    folders, files, links = [], [], []
    # A folder that has vanished, or is closed to this user, shows as empty.
    with suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            if entry.is_symlink():
                links.append(entry.name)
            elif entry.is_file():
                files.append(entry.name)
            elif entry.is_dir():
                folders.append(entry.name)
    return FolderNames(prefix, folders, files, links)


def require_path(workspace: Workspace, path: Path, cancel: CancelToken) -> None:
    """Refuse a path that is missing or unreadable, which must not pass for an empty folder."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise missing_path(workspace, path, cancel) from None
    if not os.access(path, os.R_OK):
        raise ToolError(f"{workspace.display(path)} cannot be read: permission denied.")


def missing_path(workspace: Workspace, path: Path, cancel: CancelToken) -> ToolError:
    name = workspace.display(path)
    near = near_paths(workspace, name, cancel)
    advice = f"Did you mean {' or '.join(near)}?" if near else "Look for it with glob."
    return ToolError(f"{name} does not exist. {advice}")


def near_paths(workspace: Workspace, wanted: str, cancel: CancelToken | None = None) -> list[str]:
    from rapidfuzz import fuzz, process

    # A mention's @ and a range are often left on a path.
    wanted = re.sub(r"^@|(#L|:)\d[-L\d]*$", "", wanted).lower()
    paths: list[str] = []
    names: list[str] = []
    for prefix, folders, files, _ in islice(walk(workspace, cancel=cancel), _MAX_FOLDERS):
        paths += [f"{prefix}{name}/" for name in folders] + [prefix + name for name in files]
        names += map(str.lower, folders + files)
    name = os.path.basename(wanted)
    alike = process.extract(name, names, scorer=fuzz.ratio, score_cutoff=72, limit=2000)
    scores = {paths[at]: score + fuzz.ratio(wanted, paths[at].lower()) for _, score, at in alike}
    best = sorted(scores, key=lambda path: (-scores[path], path))[:_MAX_SUGGESTED]
    return [path for path in best if scores[path] >= scores[best[0]] - 15]


class LinkedWalk:
    """Walks a folder and what its links lead to, within the workspace and the start."""

    def __init__(
        self, workspace: Workspace, start: Path, cancel: CancelToken, private: Path
    ) -> None:
        self._workspace = workspace
        self._start = start
        self._cancel = cancel
        self._private = private
        self._passed_over: list[str] = []

    def __iter__(self) -> Iterator[tuple[str, FolderNames]]:
        """Yield each folder under its real name, after its path from the start, links and all.

        One that several paths reach comes once for each. Prune by clearing `folders` and `links`.
        """
        pending, followed = [("", self._start)], [self._start]
        for above, top in pending:
            base = None
            for found in walk(self._workspace, top, self._cancel, private=self._private):
                base = found.prefix if base is None else base
                inner = above + found.prefix.removeprefix(base)
                yield inner, found
                for name, target in self.targets(found):
                    is_circle = (self._workspace.root / found.prefix).is_relative_to(target)
                    is_walked = target in followed and (bool(above) or is_circle)
                    if is_walked or not target.is_dir():
                        continue
                    if is_circle or len(followed) > _MAX_FOLLOWED:
                        self._passed_over.append(found.prefix + name)
                    else:
                        followed.append(target)
                        pending.append((f"{inner}{name}/", target))

    def targets(self, found: FolderNames) -> Iterator[tuple[str, Path]]:
        """Yield the name and the real path of each of a folder's links that may be followed."""
        for name in found.links:
            link = self._workspace.root / (found.prefix + name)
            target = Path(os.path.realpath(link))
            is_closed = target.is_relative_to(self._private) or ".git" in target.parts
            if is_closed or not os.path.exists(target) or self._workspace.is_denied(link):
                continue
            if self._workspace.contains(target) or target.is_relative_to(self._start):
                yield name, target
            else:
                self._passed_over.append(found.prefix + name)

    def note(self) -> str:
        """Tell the model of the links that were not followed, if there were any."""
        names = some_of(sorted(set(self._passed_over)), 5)
        return names and f"Links not followed: {names}. Give one as the path to search it."
