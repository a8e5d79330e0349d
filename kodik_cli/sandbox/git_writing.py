"""Opening `.git` to an approved command, all but what decides which programs git runs."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Literal

from kodik_cli.errors import ToolError
from kodik_cli.git import LIST_DRIVERS, call_git, git_folders, split_names, text_of, work_trees
from kodik_cli.processes.programs import system_program

# A sparse checkout drops the first from a file that is there, and a reset overrides the second.
_MARKS = ("skip-worktree", "assume-unchanged")
_RECORD = "kodik-masked"

SETTINGS = ("config", "config.worktree", "commondir", "hooks", "info/attributes")


# Marking masked files in git's index as not to be looked at.
# Git would take a masked file for a deleted one: `git diff` would print all of it, and
# `git commit -a` would drop it from the project.


def by_work_tree(root: Path, masked: Sequence[Path]) -> dict[Path, list[str]]:
    """The masked paths, each from the top of the work tree or submodule that holds it."""
    tops = work_trees(root) if masked else []
    names: dict[Path, list[str]] = {}
    for path in masked:
        if top := next((parent for parent in path.parents if parent in tops), None):
            names.setdefault(top, []).append(str(path.relative_to(top)))
    return names


class MaskedIndex:
    """A marked copy of an index, for commands that only read."""

    def __init__(self, top: Path, copy: Path) -> None:
        self.copy = copy
        self._top = top
        self._made_from: object = None
        self._is_needed = False
        clear_marks(top)

    def prepare(self, names: list[str]) -> Path | None:
        """The index that the copy should stand in for, if any of the names is tracked."""
        index = git_folders(self._top)[0] / "index"
        try:
            state = (index.stat().st_mtime_ns, index.stat().st_ino, names)
            if state != self._made_from:
                self._is_needed = self._make(index, names)
                self._made_from = state
        except (OSError, ToolError):
            return None
        return index if self._is_needed else None

    def _make(self, index: Path, names: list[str]) -> bool:
        self.copy.unlink(missing_ok=True)
        shutil.copy2(index, self.copy)
        tracked = _unmarked(self._top, names, self.copy)
        _mark(self._top, tracked, _MARKS, self.copy)
        return bool(tracked)


class Marks:
    """Marks in the real index, for as long as a command may write to it.

    A record beside the index lists them, so that they are cleared even if kodik is killed. Each
    command holds a shared lock on it, and the last one out clears them all.
    """

    def __init__(self, top: Path, names: Sequence[str]) -> None:
        self._top = top
        self._record = _open_record(top, os.O_CREAT)
        try:
            fcntl.flock(self._record, fcntl.LOCK_SH)
            tracked = _unmarked(top, names)
            os.write(self._record, _joined(tracked))
            _mark(top, tracked, _MARKS)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._record)
        clear_marks(self._top)


def clear_marks(top: Path) -> None:
    """If that cannot be done now, the record stays for the next try."""
    with suppress(OSError, ToolError), open(_open_record(top), "rb") as record:
        fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if marked := set(split_names(record.read())):
            tracked = marked.intersection(split_names(_git(top, ["ls-files", "-z"])))
            _mark(top, sorted(tracked), [f"no-{mark}" for mark in _MARKS])
        os.unlink(git_folders(top)[0] / _RECORD)


def _open_record(top: Path, flags: int = 0) -> int:
    if not (folders := git_folders(top)):
        raise FileNotFoundError(top / ".git")
    return os.open(folders[0] / _RECORD, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | flags, 0o600)


def _unmarked(top: Path, names: Sequence[str], index: Path | None = None) -> list[str]:
    """The tracked files at or below the names, less those that the user has marked."""
    entries = split_names(_git(top, ["ls-files", "-v", "-z", "--", *names], index))
    return [entry[2:] for entry in entries if entry.startswith("H ")]


def _mark(top: Path, names: list[str], marks: Iterable[str], index: Path | None = None) -> None:
    # One call sets only one of them.
    for mark in marks if names else ():
        _git(top, ["update-index", f"--{mark}", "-z", "--stdin"], index, _joined(names))


def _joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def _git(top: Path, arguments: list[str], index: Path | None = None, stdin: bytes = b"") -> bytes:
    # Writing an index makes git read the files that changed just before, through their filters.
    program, words = system_program("git"), ["--literal-pathspecs", *arguments]
    emptied = split_names(call_git(program, top, LIST_DRIVERS).stdout) if stdin else []
    result = call_git(program, top, words, emptied=emptied, index=index, stdin=stdin)
    if result.returncode:
        reason = os.fsdecode(result.stderr).strip()
        raise ToolError(f"git could not be told to pass over the denied files: {reason}")
    return result.stdout


def writable_git_folders(root: Path) -> list[Path]:
    """A linked work tree's lie outside the workspace."""
    found = []
    for top in work_trees(root):
        own, *shared = git_folders(top)
        found += [own, *(folder for folder in shared if own.parent == folder / "worktrees")]
    return list(dict.fromkeys(found))


def git_write_rules(root: Path) -> dict[Path, Literal["read", "write"]]:
    """The folders above a setting get a rule too, since a mount point cannot be renamed."""
    rules: dict[Path, Literal["read", "write"]] = {}
    for outer in writable_git_folders(root):
        rules[outer] = "write"
        for path in (folder / name for folder in _repositories(outer) for name in SETTINGS):
            if os.path.exists(path) and os.path.realpath(path) == str(path):
                rules.update((above, "write") for above in path.parents if outer in above.parents)
                rules[path] = "read"
    return rules


def open_repository(root: Path, masked: Sequence[Path]) -> ExitStack:
    """Make ready for a command that writes to git. Close the result when it has ended."""
    with ExitStack() as stack:
        for top, names in by_work_tree(root, masked).items():
            stack.enter_context(closing(Marks(top, names)))
        for outer in writable_git_folders(root):
            for folder in _repositories(outer):
                _add_missing_settings(folder, outer)
                # It would send git elsewhere for hooks and settings, and an empty one breaks git.
                if not os.path.lexists(folder / "commondir"):
                    stack.callback(_remove, folder / "commondir")
        return stack.pop_all()


def _add_missing_settings(folder: Path, outer: Path) -> None:
    """Only what exists can be made read-only."""
    is_linked = os.path.exists(folder / "commondir")
    with suppress(OSError):
        if not is_linked:
            (folder / "hooks").mkdir(exist_ok=True)
        if "worktreeconfig" in text_of((outer if is_linked else folder) / "config").lower():
            (folder / "config.worktree").touch(exist_ok=False)


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


def _repositories(folder: Path) -> Iterator[Path]:
    """A git folder, and those of the submodules and linked work trees in it."""
    yield folder
    for kind in ("modules", "worktrees"):
        if os.path.islink(folder / kind):
            continue
        for inner, subfolders, names in os.walk(folder / kind):
            if "HEAD" in names:
                subfolders.clear()
                yield from _repositories(Path(inner))
