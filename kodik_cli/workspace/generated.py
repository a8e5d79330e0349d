"""What tools generate: caches, dependencies and output.

It is judged by name, and a name is no proof. So the answer decides what gives way first when not
all can be copied, and what is worth telling, but never that something may be lost.
"""

import os
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal

from kodik_cli.stamps import stamp_at
from kodik_cli.workspace.git.query import run_git
from kodik_cli.workspace.ignore import GitIgnore, Repository

Role = Literal["cache", "dependencies", "output"]


def _named(role: Role, names: str) -> dict[str, Role]:
    return dict.fromkeys(names.split(), role)


_ALWAYS = {
    **_named("cache", "__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .turbo"),
    **_named("cache", ".parcel-cache .sass-cache .zig-cache .nyc_output .angular .docusaurus"),
    **_named("cache", ".vite .vite-temp .vitest"),
    **_named("dependencies", "node_modules .pnpm-store .venv .tox .nox .eggs .dart_tool"),
    **_named("output", ".next .nuxt .svelte-kit .stack-work"),
}
# People use these names for their own work too, so git has to ignore the folder.
_IF_IGNORED = {
    **_named("cache", ".cache .gradle"),
    **_named("dependencies", "Pods"),
    **_named("output", "target htmlcov DerivedData"),
}
# For these, a build tool's file has to lie beside the folder as well.
_IF_BUILT = _named("output", "build _build .build dist obj")
# A file that marks an ignored folder as output, if the folder has this word in its name.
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
_OUTPUT_SUFFIXES = (".gcda", ".gcno", ".tsbuildinfo")
# The compiled files that can be made again from a source beside them.
_SOURCES = {".o": (".c", ".cc", ".cpp", ".cxx", ".S"), ".class": (".java",), ".pyc": (".py",)}
# How ELF, Mach-O and `ar` files begin.
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"!<arch>\n")
# Past this many searches of git's index, listing it once is quicker.
_MAX_SEARCHES = 50


def role_of_folder(
    folder: str, names: Collection[str], *, ignored: bool, parent_ignored: bool
) -> Role | None:
    """Judge a folder by its name and the `names` in it. What git tracks in there has no role."""
    parent, name = os.path.split(folder)
    if ".git" in names:
        return None
    if name in _ALWAYS:
        return _ALWAYS[name]
    is_tagged = "CACHEDIR.TAG" in names
    if "pyvenv.cfg" in names:
        return "dependencies" if ignored or is_tagged or "env" in name else None
    usual = "output" if name.endswith(".egg-info") else _IF_IGNORED.get(name)
    role = usual or _IF_BUILT.get(name)
    if is_tagged:
        # cargo tags `target` too.
        return role or "cache"
    if ignored and any(word in name and mark in names for mark, word in _MARKS.items()):
        return None if "CMakeLists.txt" in names else "output"
    if not (ignored and role):
        return None
    # That `data/` is ignored says nothing of what `data/target/` is.
    manifests = (os.path.exists(f"{parent}/{manifest}") for manifest in _MANIFESTS)
    return role if (usual and not parent_ignored) or any(manifests) else None


def role_of_file(name: str, neighbours: Collection[str]) -> Role | None:
    """Judge a file that git ignores and does not track."""
    stem, suffix = os.path.splitext(name)
    if name in _CACHE_FILES:
        return "cache"
    has_source = any(stem + source in neighbours for source in _SOURCES.get(suffix, ()))
    return "output" if has_source or suffix in _OUTPUT_SUFFIXES else None


def role_of_name(name: str) -> Role | None:
    """Return the role of any folder with this name, wherever it is and whatever it holds."""
    return _ALWAYS.get(name)


def is_cache(path: str) -> bool:
    """Tell by names alone whether a relative path is a cache, or lies in one."""
    return any(
        name in _CACHE_FILES or (_ALWAYS.get(name) or _IF_IGNORED.get(name)) == "cache"
        for name in path.split("/")
    )


def is_compiled(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(8).startswith(_COMPILED)
    except OSError:
        return False


def is_ignored(path: Path, root: Path, tracked: "Tracked") -> bool:
    """Tell whether a real path is in the workspace, and git neither has nor would add it."""
    steps = ignored_steps(path, root) if path.is_relative_to(root) else ()
    return any(ignored for _, ignored in steps) and not tracked.holds(str(path))


def is_disposable(path: Path, root: Path) -> bool:
    """Tell whether a real path of the workspace is in a cache or among dependencies.

    What git tracks is not, nor is a repository in there, nor a folder that holds one.
    """
    above = False
    for folder, ignored in ignored_steps(path, root):
        if folder.name == ".git" or not os.path.isdir(folder):
            return False
        names = _present(folder)
        if role := role_of_folder(str(folder), names, ignored=ignored, parent_ignored=above):
            is_kept = role == "output" or Tracked().holds(str(path))
            return not (is_kept or touches_repository(path, folder))
        above = ignored
    return False


def installed_in(path: str, root: Path) -> Path:
    """Return the outermost folder of dependencies that the path is, or is in. Else the root."""
    for folder in reversed((Path(path), *Path(path).parents)):
        is_named = "dependencies" in (_ALWAYS.get(folder.name), _IF_IGNORED.get(folder.name))
        if not root.is_relative_to(folder) and (is_named or os.path.exists(folder / "pyvenv.cfg")):
            return folder
    return root


def touches_repository(path: Path, top: Path) -> bool:
    """Tell whether a repository beneath `top` holds the path, or lies in it."""
    if any(os.path.lexists(each / ".git") for each in path.parents if top in each.parents):
        return True
    listings = () if os.path.islink(path) else os.walk(path)
    return any(".git" in folders or ".git" in files for _, folders, files in listings)


def ignored_steps(path: Path, root: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each step from the root down to the path, and whether git ignores it."""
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
        """Tell whether the file, or any file beneath the folder, is tracked. In doubt, it is."""
        index = self._index_for(os.path.dirname(path))
        return index is not None and index.holds(path)

    def stamp(self, path: str) -> int:
        """Return a number that changes whenever the answer of `holds` may."""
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
        self.stamp = stamp_at(str(self._file)) or -1
        self._mentions: dict[str, bool] = {}

    def holds(self, path: str) -> bool:
        name = os.path.basename(path)
        if name not in self._mentions:
            spelled = self._spelled if len(self._mentions) < _MAX_SEARCHES else None
            self._mentions[name] = spelled is None or os.fsencode(name) in spelled
        return self._mentions[name] and (self._paths is None or path in self._paths)

    @cached_property
    def _spelled(self) -> bytes | None:
        """Return the index if it spells every path in full, so that a search saves running git."""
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
        """Return the tracked files and the folders above them."""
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
