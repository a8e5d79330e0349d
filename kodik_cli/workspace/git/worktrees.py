"""Git's worktrees and branches, read directly from its files: git never runs."""

import os
import re
from pathlib import Path

from kodik_cli.git import find_work_tree, git_folders, pointed_at, text_of
from kodik_cli.workspace.bounds import below_home


def project_of(root: Path, reached_at: Path | None = None) -> Path:
    """Return the same folder of the main worktree if this is a linked one, else `root` itself.

    `reached_at` is where the workspace's own files are while a copy is mounted over `root`.
    """
    if linked := linked_worktree(root, reached_at):
        top, main = linked
        if os.path.isdir(shared := main / root.relative_to(top)):
            return shared
    return root


def linked_worktree(root: Path, reached_at: Path | None = None) -> tuple[Path, Path] | None:
    """Return the tops of the linked worktree that holds `root`, if any, and of the main one."""
    for top in (root, *below_home(root)):
        link = (reached_at if reached_at and top == root else top) / ".git"
        if os.path.exists(link):
            return (top, main) if (main := _main_worktree(top, link)) else None
    return None


def is_other_worktree(folder: Path, root: Path) -> bool:
    """Tell whether a folder below the root is another checkout of the root's own repository."""
    if not _main_worktree(folder, folder / ".git") or not (top := find_work_tree(root)):
        return False
    # Beside a bare repository, which has no index, the worktrees are all that there is.
    own = git_folders(top)
    return git_folders(folder)[-1:] == own[-1:] and os.path.exists(own[0] / "index")


def _main_worktree(top: Path, link: Path) -> Path | None:
    """Return the main worktree's top. A bare repository has none, and stands in for it."""
    private = pointed_at(link, top)
    # The repository must point back, or any folder could claim another project's memory.
    if not private or pointed_at(private / "gitdir", private) != top / ".git":
        return None
    if private.parent.name != "worktrees":
        return None
    common = private.parent.parent
    return common.parent if common.name == ".git" else common


def current_branch(root: Path) -> str | None:
    """Return the branch. None outside a repository, and with reftable, whose `HEAD` is false."""
    top = find_work_tree(root)
    head = text_of(git_folders(top)[0] / "HEAD") if top else ""
    if re.fullmatch(r"[0-9a-f]{40,64}", head):
        return "none (detached HEAD)"
    branch = re.fullmatch(r"ref: *refs/heads/([^\x00-\x20\x7f.][^\x00-\x20\x7f]{0,199})", head)
    return branch[1] if branch else None
