"""How much a folder's files matter to a scan, by the ignore rules that reach the folder."""

import os
from collections.abc import Collection
from functools import cached_property
from typing import Literal, NamedTuple

from kodik_cli.checkpoints.signatures import stamp_at
from kodik_cli.workspace.ignore import GitIgnore
from kodik_cli.workspace.rebuildable import looks_rebuildable
from kodik_cli.workspace.root import Workspace

# "extra" is ignored or denied. It and "git" are covered within bounds of their own, so that their
# bulk cannot crowd the project out. In "rebuildable", only what git tracks is covered.
Zone = Literal["project", "extra", "git", "rebuildable"]

# It grows when scans come to cover other files, so that older listings are not reused.
_VERSION = 2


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
