"""Which of the files that a scan found new or changed it copies."""

import os
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kodik_cli.stamps import stamp_at
from kodik_cli.tree.snapshot import Zone
from kodik_cli.tree.state import State
from kodik_cli.workspace.generated import looks_rebuildable
from kodik_cli.workspace.ignore import GitIgnore
from kodik_cli.workspace.root import Workspace

MIB = 1024 * 1024
# What a row of the store takes besides its content.
_ROW_BYTES = 256

# It grows when scans come to cover other files, so that older listings are not reused.
_VERSION = 2


class Bounds(NamedTuple):
    entries: int
    # What one scan may copy.
    bytes: int
    # The same for ignored files, large files and repositories, but for the whole snapshot.
    extra_entries: int = 100_000
    extra_bytes: int = 1024 * MIB


PROJECT_BOUNDS = Bounds(250_000, 2048 * MIB)
HOME_BOUNDS = Bounds(20_000, 64 * MIB, 20_000, 64 * MIB)


class Unread(NamedTuple):
    # Sorted by these fields, the project's files come first, and the smallest among them.
    is_extra: bool
    size: int
    folder: str
    name: str
    status: os.stat_result
    # What the last snapshot had there, if the store has its copy.
    copied: State | None


class Choice(NamedTuple):
    chosen: list[Unread]
    left_out: list[Unread]
    # The folders in which a file was left out only for want of disk space.
    to_retry: set[str]


def bounds_for(workspace: Workspace) -> Bounds:
    is_home = Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(workspace.root)
    return HOME_BOUNDS if is_home else PROJECT_BOUNDS


def choose(unread: list[Unread], bounds: Bounds, extra_held: int, free: int) -> Choice:
    """`extra_held` is how much of the extra bytes the snapshot's unchanged files take."""
    choice = Choice([], [], set())
    allowances = {False: bounds.bytes, True: bounds.extra_bytes - extra_held}
    room = free // 4
    for file in sorted(unread):
        is_allowed = file.size <= allowances[file.is_extra]
        if not is_allowed or file.size + _ROW_BYTES > room:
            choice.left_out.append(file)
            choice.to_retry.update([file.folder] * is_allowed)
            continue
        allowances[file.is_extra] -= file.size
        room -= file.size + _ROW_BYTES
        choice.chosen.append(file)
    # Neighbours in a folder tend to be neighbours on the disk.
    choice.chosen.sort(key=lambda file: file.folder)
    return choice


class Rules:
    """The ignore rules in a folder. They are read only if something there must be judged."""

    def __init__(self, workspace: Workspace, key: int, outer: "Rules | None", folder: str) -> None:
        self._workspace, self.key, self._outer, self._folder = workspace, key, outer, folder

    @classmethod
    def above(cls, workspace: Workspace, generation: int) -> "Rules":
        root = os.path.join(workspace.root, "")
        key = hash((_VERSION, generation, *map(stamp_at, workspace.deny_list.outer_files)))
        return cls(workspace, key, None, root)

    def key_inside(self, folder: str, names: Collection[str]) -> int:
        files = (folder + name for name in (".gitignore", ".kodikignore") if name in names)
        return hash((self.key, ".git" in names, *map(stamp_at, files)))

    def inside(self, folder: str, key: int) -> "Rules":
        return Rules(self._workspace, key, self, folder)

    def ignored(self, files: list[str], folders: list[str]) -> set[str]:
        relative = self._folder.removeprefix(os.path.join(self._workspace.root, ""))
        deny_list, ignored = self._workspace.deny_list, set()
        for names, are_folders in ((files, False), (folders, True)):
            ignored |= self._gitignore.hidden_among(self._folder, names, are_folders=are_folders)
            ignored |= deny_list.denied_among(relative, names, are_folders=are_folders)
        return ignored

    @cached_property
    def _gitignore(self) -> GitIgnore:
        if self._outer is None:
            return GitIgnore.above(self._folder, self._folder)
        names = [name for name in (".git", ".gitignore") if os.path.lexists(self._folder + name)]
        return self._outer._gitignore.entering(self._folder, names)


class Place(NamedTuple):
    """A folder that a scan is about to visit."""

    path: str
    outer: Rules
    zone: Zone
    parent_zone: Zone = "project"

    @property
    def prefix(self) -> str:
        return self.path.rstrip("/") + "/"

    @property
    def key(self) -> int:
        """Stands for all that comes from above. A string's hash differs between processes."""
        return hash((self.outer.key, ord(self.zone[0]), ord(self.parent_zone[0])))

    def is_rebuildable(self, names: list[str]) -> bool:
        if self.zone in ("rebuildable", "git"):
            return self.zone == "rebuildable"
        ignored, above = self.zone == "extra", self.parent_zone == "extra"
        return looks_rebuildable(self.path, names, ignored=ignored, parent_ignored=above)
