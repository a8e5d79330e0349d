"""Sorting a tree into what is copied and what is too bulky to copy. Paths start at its root."""

import os
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from kodik_cli.errors import UsageError
from kodik_cli.tree.state import is_scratch
from kodik_cli.workspace.generated import Tracked, role_of_folder
from kodik_cli.workspace.ignore import GitIgnore

MAX_ENTRIES = 250_000
# An ignored file or folder past either of these is not copied.
BULKY_BYTES, BULKY_ENTRIES = 32 * 1024**2, 1000
_COPIED = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)

# A "file" is a large ignored one or an unreadable one, and a "profile" is one of kodik's folders.
Bulk = Literal["git", "rebuildable", "ignored", "file", "profile"]


class Listing(NamedTuple):
    # Files, links and folders, each folder before what it holds.
    entries: dict[str, os.stat_result]
    ignored: set[str]
    bulk: dict[str, Bulk]


def list_tree(
    root: Path,
    own_folders: Collection[Path],
    wanted: Callable[[str], bool] = lambda path: False,
    *,
    asks_git: bool = True,
) -> Listing:
    """What is `wanted`, or tracked by git, is listed however bulky it is."""
    listing, top = Listing({}, set(), {}), os.path.join(root, "")
    own = set(map(str, own_folders))
    is_tracked = Tracked().holds if asks_git else lambda place: False
    pending = [(top, GitIgnore.above(top, top), False, _scan(top) or [])]
    while pending:
        folder, rules, is_ignored, found = pending.pop()
        children = _statuses(found)
        rules = rules.entering(folder, children)
        matched = set(children) if is_ignored else _hidden(rules, folder, children)
        hidden = {name for name in matched if not is_tracked(folder + name)}
        is_inside = folder[len(top) : -1] in listing.ignored
        for name, status in children.items():
            place = folder + name
            path, inner = place[len(top) :], None
            bulk: Bulk | None = None
            if not stat.S_ISDIR(status.st_mode):
                bulk = "file" if name in hidden and status.st_size > BULKY_BYTES else None
            elif name == ".git" or place in own:
                listing.bulk[path] = "git" if name == ".git" else "profile"
                continue
            else:
                inner = _scan(place)
                bulk = _bulk_of(place, inner, ignored=name in hidden, parent_ignored=is_inside)
            if bulk and not (wanted(path) or is_tracked(place)):
                listing.bulk[path] = bulk
                continue
            listing.entries[path] = status
            if name in hidden:
                listing.ignored.add(path)
            if inner:
                pending.append((place + "/", rules, name in matched, inner))
        if len(listing.entries) > MAX_ENTRIES:
            raise too_large(root, f"{MAX_ENTRIES:,} files")
    return listing


def too_large(root: Path, amount: str) -> UsageError:
    return UsageError(
        f"{root} holds more than {amount} to copy. Work in a smaller folder, or list the bulk "
        "in .gitignore."
    )


def _scan(folder: str) -> list[os.DirEntry[str]] | None:
    """None if it may not be read."""
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except PermissionError:
        return None
    except (FileNotFoundError, NotADirectoryError):
        return []


def _statuses(entries: list[os.DirEntry[str]]) -> dict[str, os.stat_result]:
    """Less sockets, pipes and devices, which cannot be copied."""
    statuses = {}
    for entry in entries:
        try:
            status = entry.stat(follow_symlinks=False)
        except (FileNotFoundError, PermissionError):
            continue
        if stat.S_IFMT(status.st_mode) in _COPIED and not is_scratch(entry.name):
            statuses[entry.name] = status
    return statuses


def _hidden(rules: GitIgnore, folder: str, children: dict[str, os.stat_result]) -> set[str]:
    if not rules.layers:
        return set()
    folders = {name for name, status in children.items() if stat.S_ISDIR(status.st_mode)}
    hidden = rules.hidden_among(folder, folders, are_folders=True) if folders else set()
    if files := children.keys() - folders:
        hidden |= rules.hidden_among(folder, files, are_folders=False)
    return hidden


def _bulk_of(
    folder: str, entries: list[os.DirEntry[str]] | None, *, ignored: bool, parent_ignored: bool
) -> Bulk | None:
    if entries is None:
        return "file"
    names = [entry.name for entry in entries]
    if role_of_folder(folder, names, ignored=ignored, parent_ignored=parent_ignored):
        return "rebuildable"
    return "ignored" if ignored and not parent_ignored and _is_bulky(folder) else None


def _is_bulky(folder: str) -> bool:
    """It stops counting at the limits, so that its time does not grow with the folder."""
    entries = size = 0
    for parent, folders, files in os.walk(folder):
        entries += len(folders) + len(files)
        if entries > BULKY_ENTRIES:
            return True
        with suppress(OSError):
            size += sum(os.lstat(f"{parent}/{name}").st_size for name in files)
        if size > BULKY_BYTES:
            return True
    return False
