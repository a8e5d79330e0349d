"""Opening `.git` to an approved command, all but what decides which programs git runs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Literal

from kodik_cli.git import git_folders, text_of, work_trees
from kodik_cli.sandbox.git_marks import Marks, by_work_tree

SETTINGS = ("config", "config.worktree", "commondir", "hooks", "info/attributes")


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
