"""What git's ignore files hide. They are read directly, so they count without git too."""

import os
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from kodik_cli.workspace.patterns import Patterns, composed, read_patterns


class Repository:
    """The work tree at `top`, for the workspace at `root`."""

    def __init__(self, top: str, root: str) -> None:
        self.top, self._root = top, root
        # In a submodule or a linked work tree, files point to the real directories.
        self._own = _followed(top + ".git", top, top + ".git")
        self._shared = _followed(self._own + "/commondir", self._own, self._own)
        self.index = self._own + "/index"

    @classmethod
    def around(cls, root: Path) -> "Repository | None":
        top = next((top for top in (root, *root.parents) if os.path.exists(top / ".git")), None)
        return cls(os.path.join(top, ""), str(root)) if top else None

    def exclude_files(self) -> list[str]:
        """The user's own ignore file, then the repository's private one."""
        home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        configs = [
            *(os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"), home + "/git/config"),
            os.environ.get("GIT_CONFIG_GLOBAL", os.path.expanduser("~/.gitconfig")),
            *(self._shared + "/config", self._own + "/config.worktree"),
        ]
        text = "\n".join(line for config in configs for line in read_patterns(config) or ())
        # Most settings have neither word, and then git need not start.
        named = re.search(r"(?i)excludesfile|\[include", text) and self.ask(
            "config", "-z", "--path", "--get", "core.excludesFile", unless_changed=text
        )
        personal = os.path.join(self.top, named[0]) if named else home + "/git/ignore"
        return [personal, self._shared + "/info/exclude"]

    @cached_property
    def tracked(self) -> list[str]:
        """The paths in git's index, from `top`, sorted."""
        paths = self.ask("ls-files", "-z")
        return paths if all(map(str.isascii, paths)) else sorted(map(composed, paths))

    def ask(self, *arguments: str, unless_changed: str = "") -> list[str]:
        """The entries that git prints. The answer is kept until the index changes."""
        stamp = None
        with suppress(OSError):
            stamp = (status := os.stat(self.index)).st_ino, status.st_size, status.st_mtime_ns
        return _entries(self._root, ("-C", self.top, *arguments), stamp, unless_changed)


class GitIgnore(NamedTuple):
    """The ignore files in force in one folder. Folders are absolute and end in a slash."""

    root: str
    repository: Repository | None = None
    # Each file's folder and patterns, the weakest first.
    layers: tuple[tuple[str, Patterns], ...] = ()

    @classmethod
    def above(cls, folder: str, root: str) -> "GitIgnore":
        """What `folder` inherits. Whoever names a hidden folder wants to see into it."""
        parents = [folder[: slash.end()] for slash in re.finditer("/", folder[:-1])]
        tops = [parent for parent in parents if os.path.exists(parent + ".git")]
        top = tops[-1] if tops else root if root in parents else folder
        rules = cls(root)
        for parent in parents:
            if parent.startswith(top):
                present = [name for name in (".git", ".gitignore") if os.path.exists(parent + name)]
                rules = rules.entering(parent, present)
                child = folder[len(parent) :].partition("/")[0]
                if rules.hidden_among(parent, [child], are_folders=True):
                    rules = rules._replace(layers=())
        return rules

    def entering(self, folder: str, names: Collection[str]) -> "GitIgnore":
        """The rules for a folder that holds `names`. A nested repository starts afresh."""
        repository, layers, files = self.repository, self.layers, []
        if ".git" in names:
            repository = Repository(folder, self.root)
            layers, files = (), repository.exclude_files()
        # git does not follow a link here, which could lead anywhere.
        if ".gitignore" in names and not os.path.islink(folder + ".gitignore"):
            files.append(folder + ".gitignore")
        if not files:
            return self
        if patterns := Patterns(line for file in files for line in read_patterns(file) or ()):
            layers = (*layers, (folder, patterns))
        return GitIgnore(self.root, repository, layers)

    def hidden_among(self, folder: str, names: Collection[str], *, are_folders: bool) -> set[str]:
        """By the patterns alone. git does not apply them to what it tracks."""
        verdicts: dict[str, bool] = {}
        for base, patterns in self.layers:
            verdicts |= patterns.judge(folder[len(base) :], names, are_folders=are_folders)
        return {name for name, hidden in verdicts.items() if hidden}

    def tracked_among(self, folder: str, names: Iterable[str]) -> set[str]:
        """The files that git tracks, and the folders that hold one."""
        if self.repository is None:
            return set()
        paths, inner = self.repository.tracked, folder.removeprefix(self.repository.top)

        def first_from(path: str) -> str:
            return paths[at] if (at := bisect_left(paths, path)) < len(paths) else ""

        return {
            name
            for name in names
            if first_from(path := composed(inner + name)) == path
            or first_from(path + "/").startswith(path + "/")
        }


def _followed(file: str, base: str, otherwise: str) -> str:
    pointer = read_patterns(file)
    return os.path.join(base, pointer[0].removeprefix("gitdir: ")) if pointer else otherwise


@lru_cache(maxsize=32)
def _entries(root: str, arguments: tuple[str, ...], *_cache_key: object) -> list[str]:
    from kodik_cli.workspace.git.query import query_git

    return os.fsdecode(query_git(Path(root), *arguments) or b"").split("\0")[:-1]
