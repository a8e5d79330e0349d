"""What a scan enters and copies: all that fits its allowances, and what is required besides."""

import os
import re
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from kodik_cli.errors import UsageError
from kodik_cli.stamps import stamp_at
from kodik_cli.tree.snapshot import ROLES, Snapshot, Zone
from kodik_cli.tree.state import ancestors
from kodik_cli.workspace.generated import Role, role_of_name
from kodik_cli.workspace.ignore import DenyList, GitIgnore
from kodik_cli.workspace.patterns import expand_braces
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.workspace.globs import Globs

MIB = 1024 * 1024

# It grows when scans come to cover other files, so that older listings are not reused.
_VERSION = 3

# Each has its own bounds, so that the bulk of one cannot crowd another out. When the disk is
# short, the last gives way first.
Allowance = Literal["project", "extra", "output", "cache", "granted"]
ALLOWANCES: Mapping[Zone, Allowance] = {
    "project": "project",
    "extra": "extra",
    "git": "extra",
    "worktree": "extra",
    "output": "output",
    "dependencies": "cache",
    "cache": "cache",
    "granted": "granted",
}
ORDER: tuple[Allowance, ...] = get_args(Allowance)


class Bounds(NamedTuple):
    """The entries and the bytes of each allowance, in their order."""

    entries: int
    # What one scan may copy. The other sizes are for the whole snapshot.
    bytes: int
    # For ignored files, large files and repositories.
    extra_entries: int = 100_000
    extra_bytes: int = 1024 * MIB
    output_entries: int = 20_000
    output_bytes: int = 256 * MIB
    # For caches and dependencies together.
    cache_entries: int = 2000
    cache_bytes: int = 32 * MIB
    granted_entries: int = 5000
    granted_bytes: int = 128 * MIB


PROJECT_BOUNDS = Bounds(250_000, 2048 * MIB)
HOME_BOUNDS = Bounds(20_000, 64 * MIB, 20_000, 64 * MIB, 2000, 32 * MIB)


def bounds_for(workspace: Workspace) -> Bounds:
    is_home = Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(workspace.root)
    return HOME_BOUNDS if is_home else PROJECT_BOUNDS


class Required:
    """The paths that lists of globs name, from the root, in the syntax of `.gitignore`.

    Each list is read alone, so that a `!` in one takes nothing out of another. A glob reaches into
    a generated or bulky folder only if it names that folder or one above it: `*.snap` does not.
    """

    def __init__(self, lists: Iterable[Sequence[str]] = ()) -> None:
        self.lists = tuple(tuple(globs) for globs in lists if globs)
        self.key = zlib.crc32(ascii(self.lists).encode()) if self.lists else 0
        self._globs = [_compiled(globs) for globs in self.lists]

    def __bool__(self) -> bool:
        return bool(self.lists)

    def covers(self, path: str) -> bool:
        return any(globs.covers(path) for globs in self._globs)

    def covers_all_in(self, folder: str) -> bool:
        return any(
            globs.covers(f"{folder}/\x01/\x01") and not any(line[:1] == "!" for line in lines)
            for globs, lines in zip(self._globs, self.lists, strict=True)
        )

    def enters(self, folder: str) -> bool:
        """Tell whether a glob reaches into a folder that is generated or bulky."""
        name = os.path.basename(folder)
        if role_of_name(name) in ("cache", "dependencies") and name not in self._names:
            return False
        return self._leads_to(folder) or self.covers(f"{folder}/\x01/\x01")

    def may_match_in(self, folder: str) -> bool:
        """Tell, without matching, whether a glob can cover anything beneath the folder."""
        parts = folder.split("/") if folder else []
        return any(_is_in_line(stem, parts) for stem in self._stems)

    def holds(self, path: str, role: Role | None, snapshot: Snapshot) -> bool:
        """Tell whether a file is required, given its absolute path and a snapshot of its folder."""
        root = os.path.join(next(iter(snapshot)), "")
        if not (path.startswith(root) and self.covers(relative := path.removeprefix(root))):
            return False
        above = (each for each in ancestors(path) if role and each in snapshot)
        generated = [each.removeprefix(root) for each in above if snapshot[each].zone in ROLES]
        if not generated:
            return True
        # A folder may have been entered for the sake of another glob.
        is_meant = self._leads_to(relative) or self.covers(f"{generated[0]}/\x01/\x01")
        return is_meant and all(map(self.enters, generated))

    def _leads_to(self, path: str) -> bool:
        return any(stem and _is_in_line(stem, path.split("/")) for stem in self._stems)

    @cached_property
    def _alternatives(self) -> list[str]:
        globs = (glob for globs in self.lists for glob in globs if glob[:1] != "!")
        return [re.sub(r"^\./", "/", each) for glob in globs for each in expand_braces(glob)]

    @cached_property
    def _names(self) -> set[str]:
        return {name for glob in self._alternatives for name in glob.split("/")}

    @cached_property
    def _stems(self) -> list[list[str]]:
        """Return the plain names that each glob begins with: none if it matches at any depth."""
        is_plain = re.compile(r"(?a)[\w.@+-]+").fullmatch
        return [
            list(takewhile(is_plain, glob.strip("/").split("/"))) if "/" in glob[:-1] else []
            for glob in self._alternatives
        ]


def _is_in_line(one: list[str], other: list[str]) -> bool:
    return one[: len(other)] == other[: len(one)]


def _compiled(lines: Sequence[str]) -> "Globs":
    from kodik_cli.workspace.globs import Globs

    if problems := (globs := Globs(lines)).problems:
        raise UsageError(problems[0])
    return globs


class ScanPolicy(NamedTuple):
    bounds: Bounds
    # That of the store which gets the copies.
    generation: int
    # Whether to enter the root's `.git`.
    with_git: bool = False
    # What is entered and copied whatever the bounds.
    required: Required = Required()
    # The same goes for every file of the project's zone, and every file that git tracks.
    complete: bool = False
    # Any other file is only hashed.
    copies_only_required: bool = False
    # Folders outside the workspace to scan as well. None holds another.
    granted: Sequence[str] = ()
    # The differences from the last snapshot will be journalled, so what is unchanged stays so.
    recording: bool = False
    # No folder becomes generated or ignored: `touch src/CACHEDIR.TAG; rm src/*.py` must be seen.
    keeps_zones: bool = False


class Rules:
    """The ignore rules in a folder. They are read only if something there must be judged."""

    def __init__(self, folder: str, key: int, outer: "Rules | None" = None) -> None:
        self._folder, self.key, self._outer = folder, key, outer

    @classmethod
    def above(cls, workspace: Workspace, generation: int) -> "Rules":
        key = hash((_VERSION, generation, *map(stamp_at, workspace.deny_list.outer_files)))
        return cls(os.path.join(workspace.root, ""), key)

    def inside(self, folder: str, names: Collection[str]) -> "Rules":
        files = (folder + name for name in (".gitignore", ".kodikignore") if name in names)
        return Rules(folder, hash((self.key, ".git" in names, *map(stamp_at, files))), self)

    def ignored(self, files: list[str], folders: list[str], denials: DenyList) -> set[str]:
        ignored = set()
        for names, are_folders in ((files, False), (folders, True)):
            ignored |= self._gitignore.hidden_among(self._folder, names, are_folders=are_folders)
            ignored |= denials.denied_among(self._folder, names, are_folders=are_folders)
        return ignored

    @cached_property
    def _gitignore(self) -> GitIgnore:
        if self._outer is None:
            return GitIgnore.above(self._folder, self._folder)
        names = [name for name in (".git", ".gitignore") if os.path.lexists(self._folder + name)]
        return self._outer._gitignore.entering(self._folder, names)
