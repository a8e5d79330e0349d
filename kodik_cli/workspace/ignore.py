"""What `.gitignore` hides, and what `.kodikignore` denies the agent in the same syntax.

A `.kodikignore` counts for all beneath its folder, wherever kodik was started. These files add up:
a `!` takes back only what its own file denies.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from kodik_cli.encoding import decode_text
from kodik_cli.errors import UsageError
from kodik_cli.git import pointed_at, split_names
from kodik_cli.workspace.git.query import query_git
from kodik_cli.workspace.patterns import Patterns, Rule, composed, read_patterns
from kodik_cli.workspace.project import Project

IGNORE_FILE = ".kodikignore"
_LONGEST_PATH = 4096


class Layer(NamedTuple):
    # Where its patterns start.
    folder: str
    patterns: Patterns
    # Its file, as people are shown it.
    source: str


# Those in force in a folder. None: the folder itself is denied.
_Layers = tuple[Layer, ...] | None


class UnreadableDenialsError(UsageError):
    """Ends the turn, even where it is met in the middle of a tool call."""


class DenyList:
    """Tells which paths are denied. They are absolute or from the root; folders end in a slash."""

    def __init__(self, root: Path) -> None:
        self.project = Project(root)
        # Lines that may not deny what their author meant, as warnings for the user.
        self.problems: list[str] = []
        self._root = os.path.join(root, "")
        # The folders whose own file has been read. It counts from then on, even if it is removed.
        self.ruling: set[str] = set()
        self.files: list[str] = []
        # A file is read when a path beneath it is first judged, so no turn has to walk the tree.
        self._layers: dict[str, _Layers] = {"/": self._with_own_files((), "/")}
        if self._layers_in(self._root) is None:
            self.problems.append(f"{self.source_of(str(root), True)} denies this whole workspace.")
        # The files in force in the root, the outermost first.
        self.outer_files = list(self.files)

    def denies(self, path: str, *, is_folder: bool = False) -> bool:
        """Tell whether it is denied. As in git, nothing in a denied folder can be brought back."""
        folder, slash, name = path.rstrip("/").rpartition("/")
        return bool(name and self.denied_among(folder + slash, [name], are_folders=is_folder))

    def denied_among(self, folder: str, names: Collection[str], *, are_folders: bool) -> set[str]:
        folder = os.path.join(self._root, folder)
        return _denied(self._layers_in(folder), folder, names, are_folders)

    def source_of(self, path: str, is_folder: bool) -> str:
        """Return the file that denies a path which is denied."""
        folder, name = os.path.split(os.path.join(self._root, path).rstrip("/"))
        folder = os.path.join(folder, "")
        if (layers := self._layers_in(folder)) is None:
            return self.source_of(folder, True)
        return next(each.source for each in layers if _denied((each,), folder, [name], is_folder))

    def reaches(self, folder: str) -> bool:
        """Tell whether any rule is in force in the folder."""
        return self._layers_in(os.path.join(self._root, folder)) != ()

    def _layers_in(self, folder: str) -> _Layers:
        unread = []
        while folder not in self._layers:
            parent, _, name = folder[:-1].rpartition("/")
            unread.append(name)
            folder = parent + "/"
        layers = self._layers[folder]
        for name in reversed(unread):
            is_denied = _denied(layers, folder, [name], are_folders=True)
            folder += name + "/"
            layers = None if layers is None or is_denied else self._with_own_files(layers, folder)
            if len(folder) < _LONGEST_PATH:
                self._layers[folder] = layers
        return layers

    def _with_own_files(self, layers: tuple[Layer, ...], folder: str) -> _Layers:
        for layer in self._own_layers(folder):
            self.ruling.add(folder)
            layers += (layer,) if layer.patterns else ()
        return layers

    def _own_layers(self, folder: str) -> Iterator[Layer]:
        for place in self._places(folder):
            if os.path.lexists(place + IGNORE_FILE):
                yield self._layer_of(place + IGNORE_FILE, folder)

    def _places(self, folder: str) -> list[str]:
        """Return where the folder's files lie. The main worktree's count for the root and above."""
        if not self._root.startswith(folder):
            return [folder]
        return [os.path.join(twin, "") for twin in self.project.twins(Path(folder))]

    def _layer_of(self, file: str, folder: str) -> Layer:
        self.files.append(file)
        shown = file.removeprefix(self._root)
        lines = [
            reading
            for number, line in enumerate(_certain_lines(file), 1)
            for reading in self._readings(line, f"{shown}, line {number}")
        ]
        # Where the file system ignores case, `SECRETS/key` opens `secrets/key`.
        place, name = os.path.split(file)
        ignores_case = os.path.exists(f"{place}/{name.upper()}")
        return Layer(folder, Patterns(lines, ignore_case=ignores_case), shown)

    def _readings(self, line: str, place: str) -> list[str]:
        """Return what a line may mean: a slip that git passes over must not leave a secret open."""
        text = line.strip()
        if not text or text.startswith("#"):
            return []
        if text.startswith("!"):
            return [line]
        meant = re.sub(r"\s+#.*", "", text)
        meant = re.sub(r"\\(?=[\w.]|$)", "/", meant)
        meant = re.sub(r"^\./", "/", meant)
        try:
            Rule(meant)
        except ValueError as error:
            self.problems.append(f"{place}: {text} is taken as a plain name, since {error}.")
            meant = meant.replace("[", "\\[")
        return [line] if meant == line else [line, meant]


def _denied(layers: _Layers, folder: str, names: Collection[str], are_folders: bool) -> set[str]:
    if layers is None:
        return set(names)
    denied: set[str] = set()
    for base, patterns, _ in layers:
        verdicts = patterns.judge(folder[len(base) :], names, are_folders=are_folders)
        denied.update(name for name, is_denied in verdicts.items() if is_denied)
    return denied


def _certain_lines(file: str) -> list[str]:
    """Return the lines, or refuse: a wrong guess at their encoding would deny nothing."""
    try:
        decoded = decode_text(Path(file).read_bytes()) if os.path.isfile(file) else None
    except OSError:
        decoded = None
    if decoded is None:
        raise UnreadableDenialsError(
            f"{file} cannot be read as text, so kodik cannot tell what it denies. "
            "Mend it or remove it."
        )
    # Files that were joined keep their byte order marks.
    lines = re.split("\r\n?|\n", decoded.text.replace("\ufeff", ""))
    for number, line in enumerate(lines, 1):
        pattern = re.sub(r"(^|\s)#.*", "", line)
        is_doubtful = decoded.guessed or re.search("[\ud800-\udfff\ufffd]", pattern)
        if is_doubtful and not pattern.isascii():
            raise UnreadableDenialsError(
                f"{file}, line {number}, is not UTF-8, so kodik cannot tell what it denies. "
                "Check the line, and save the file as UTF-8."
            )
    return lines


class Repository:
    """The work tree at `top`, for the workspace at `root`."""

    def __init__(self, top: str, root: str) -> None:
        self.top, self._root = top, root
        # In a submodule or a linked work tree, files point to the real directories.
        self._own = pointed_at(Path(top, ".git"), Path(top)) or Path(top, ".git")
        self._shared = pointed_at(self._own / "commondir", self._own) or self._own
        self.index = f"{self._own}/index"

    @classmethod
    def around(cls, root: Path) -> "Repository | None":
        top = next((top for top in (root, *root.parents) if os.path.exists(top / ".git")), None)
        return cls(os.path.join(top, ""), str(root)) if top else None

    def exclude_files(self) -> list[str]:
        """Return the user's own ignore file, then the repository's private one."""
        home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        configs = [
            *(os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"), home + "/git/config"),
            os.environ.get("GIT_CONFIG_GLOBAL", os.path.expanduser("~/.gitconfig")),
            *(f"{self._shared}/config", f"{self._own}/config.worktree"),
        ]
        text = "\n".join(line for config in configs for line in read_patterns(config) or ())
        # Most settings have neither word, and then git need not start.
        named = re.search(r"(?i)excludesfile|\[include", text) and self.ask(
            "config", "-z", "--path", "--get", "core.excludesFile", unless_changed=text
        )
        personal = os.path.join(self.top, named[0]) if named else home + "/git/ignore"
        return [personal, f"{self._shared}/info/exclude"]

    @cached_property
    def tracked(self) -> list[str]:
        """Return the paths in git's index, from `top`, sorted."""
        paths = self.ask("ls-files", "-z")
        return paths if all(map(str.isascii, paths)) else sorted(map(composed, paths))

    def ask(self, *arguments: str, unless_changed: str = "") -> list[str]:
        """Return the entries that git prints. The answer is kept until the index changes."""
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
        """Return what `folder` inherits. Whoever names a hidden folder wants to see into it."""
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
        """Return the rules for a folder that holds `names`. A nested repository starts afresh."""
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
        """Return the names that the patterns hide. git does not apply them to what it tracks."""
        verdicts: dict[str, bool] = {}
        for base, patterns in self.layers:
            verdicts |= patterns.judge(folder[len(base) :], names, are_folders=are_folders)
        return {name for name, hidden in verdicts.items() if hidden}

    def tracked_among(self, folder: str, names: Iterable[str]) -> set[str]:
        """Return the files that git tracks, and the folders that hold one."""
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


@lru_cache(maxsize=32)
def _entries(root: str, arguments: tuple[str, ...], *_cache_key: object) -> list[str]:
    return split_names(query_git(Path(root), *arguments))
