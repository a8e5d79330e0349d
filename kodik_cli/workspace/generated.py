"""Folders and files that tools make again, so that losing one costs only time."""

import os
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from kodik_cli.workspace.git.query import run_git
from kodik_cli.workspace.ignore import GitIgnore, Repository

_ALWAYS = frozenset(
    {
        *("node_modules", ".pnpm-store", ".parcel-cache", ".turbo", ".next", ".nuxt"),
        *(".svelte-kit", ".venv", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"),
        *(".hypothesis", ".tox", ".nox", ".dart_tool", ".stack-work", ".zig-cache"),
        *(".nyc_output", ".angular", ".docusaurus", ".sass-cache", ".eggs"),
    }
)
# People use these names for their own work too, so git has to ignore the folder.
_IF_IGNORED = frozenset({"target", ".cache", ".gradle", "htmlcov", "DerivedData", "Pods"})
# For these, a build tool's file has to lie beside the folder as well.
_IF_BUILT = frozenset({"build", "_build", ".build", "dist", "obj"})
# A file that marks an ignored folder as a tool's output, if the folder has this word in its name.
_MARKS = {
    "CMakeCache.txt": "build",
    **dict.fromkeys(("lcov.info", "lcov-report", "coverage-final.json"), "coverage"),
}
_MANIFESTS = (
    *("Cargo.toml", "build.sbt", "Podfile"),
    *("package.json", "pyproject.toml", "setup.py", "CMakeLists.txt", "meson.build", "mix.exs"),
    *("build.gradle", "build.gradle.kts", "pom.xml", "go.mod", "Package.swift", "dune-project"),
)
_CACHE_FILES = frozenset({".coverage", ".eslintcache", ".stylelintcache", ".DS_Store"})
_CACHE_SUFFIXES = (".gcda", ".gcno", ".tsbuildinfo")
# The compiled files that can be made again from a source beside them.
_SOURCES = {".o": (".c", ".cc", ".cpp", ".cxx", ".S"), ".class": (".java",), ".pyc": (".py",)}
# How ELF, Mach-O and `ar` files begin.
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"!<arch>\n")
# Past this many searches of git's index, listing it once is quicker.
_MAX_SEARCHES = 50


def looks_rebuildable(
    folder: str, names: Collection[str], *, ignored: bool, parent_ignored: bool
) -> bool:
    """By its name and the `names` in it. What git tracks in there is not rebuildable even so."""
    parent, name = os.path.split(folder)
    if ".git" in names:
        return False
    if name in _ALWAYS or "CACHEDIR.TAG" in names:
        return True
    if "pyvenv.cfg" in names:
        return ignored or "env" in name
    if ignored and any(word in name and mark in names for mark, word in _MARKS.items()):
        return "CMakeLists.txt" not in names
    is_usual = name in _IF_IGNORED or name.endswith(".egg-info")
    if not (ignored and (is_usual or name in _IF_BUILT)):
        return False
    # That `data/` is ignored says nothing of what `data/target/` is.
    return (is_usual and not parent_ignored) or any(
        os.path.exists(f"{parent}/{manifest}") for manifest in _MANIFESTS
    )


def is_rebuildable_file(name: str, neighbours: Collection[str]) -> bool:
    """Of a file that git ignores and does not track."""
    stem, suffix = os.path.splitext(name)
    has_source = any(stem + source in neighbours for source in _SOURCES.get(suffix, ()))
    return has_source or name in _CACHE_FILES or suffix in _CACHE_SUFFIXES


def is_compiled(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(8).startswith(_COMPILED)
    except OSError:
        return False


def is_ignored(path: Path, root: Path, tracked: "Tracked") -> bool:
    """Whether a real path is in the workspace, and git neither tracks it nor would add it."""
    steps = ignored_steps(path, root) if path.is_relative_to(root) else ()
    return any(ignored for _, ignored in steps) and not tracked.holds(str(path))


def is_rebuildable(path: Path, root: Path) -> bool:
    """Whether a real path is, or is in, such a folder of the workspace."""
    above = False
    for folder, ignored in ignored_steps(path, root):
        if folder.name == ".git" or not os.path.isdir(folder):
            return False
        if looks_rebuildable(str(folder), _present(folder), ignored=ignored, parent_ignored=above):
            return not Tracked().holds(str(path))
        above = ignored
    return False


def ignored_steps(path: Path, root: Path) -> Iterator[tuple[Path, bool]]:
    """Each step from the root down to the path, and whether git ignores it."""
    rules = GitIgnore.above(os.path.join(root, ""), os.path.join(root, ""))
    place, ignored = root, False
    for name in path.relative_to(root).parts:
        prefix = os.path.join(place, "")
        rules = rules.entering(prefix, _present(place))
        place /= name
        ignored |= bool(rules.hidden_among(prefix, [name], are_folders=os.path.isdir(place)))
        yield place, ignored


def _present(folder: Path) -> list[str]:
    names = (".git", ".gitignore", "CACHEDIR.TAG", "pyvenv.cfg", "CMakeLists.txt", *_MARKS)
    return [name for name in names if os.path.lexists(folder / name)]


class Tracked:
    """What git tracks, in whichever repository a path is. Each index is read at most once."""

    def __init__(self) -> None:
        self._by_folder: dict[str, _Index | None] = {}

    def holds(self, path: str) -> bool:
        """Whether the file, or any file beneath the folder, is tracked. In doubt, it is."""
        index = self._index_for(os.path.dirname(path))
        return index is not None and index.holds(path)

    def stamp(self, path: str) -> int:
        """Changes whenever the answer of `holds` may."""
        index = self._index_for(os.path.dirname(path))
        return index.stamp if index else -1

    def _index_for(self, folder: str) -> "_Index | None":
        if folder not in self._by_folder:
            parent = os.path.dirname(folder)
            if os.path.lexists(f"{folder}/.git"):
                self._by_folder[folder] = _Index(Path(folder))
            else:
                self._by_folder[folder] = None if parent == folder else self._index_for(parent)
        return self._by_folder[folder]


class _Index:
    def __init__(self, top: Path) -> None:
        self._top = top
        self._file = Path(Repository(os.path.join(top, ""), str(top)).index)
        try:
            status = self._file.stat()
            self.stamp = hash((status.st_ctime_ns, status.st_size, status.st_ino))
        except OSError:
            self.stamp = -1
        self._mentions: dict[str, bool] = {}

    def holds(self, path: str) -> bool:
        name = os.path.basename(path)
        if name not in self._mentions:
            spelled = self._spelled if len(self._mentions) < _MAX_SEARCHES else None
            self._mentions[name] = spelled is None or os.fsencode(name) in spelled
        return self._mentions[name] and (self._paths is None or path in self._paths)

    @cached_property
    def _spelled(self) -> bytes | None:
        """The index, if it spells every path in full. Then a search mostly saves running git."""
        if self.stamp == -1:
            return b""
        try:
            data = self._file.read_bytes()
        except OSError:
            return None
        is_plain = data[:8] in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3")
        return data if is_plain and not any(self._file.parent.glob("sharedindex.*")) else None

    @cached_property
    def _paths(self) -> set[str] | None:
        """The tracked files and the folders above them."""
        listing = run_git(self._top, "ls-files", "-z")
        if listing is None:
            return None
        paths: set[str] = set()
        for name in os.fsdecode(listing).split("\0"):
            path = os.path.join(self._top, name)
            while path not in paths:
                paths.add(path)
                path = os.path.dirname(path)
        return paths
