"""The branch that is checked out, from git's own files: no process starts."""

import re
from pathlib import Path

from kodik_cli.git import find_work_tree, git_folders, text_of


def current_branch(root: Path) -> str | None:
    """None outside a repository, and in a reftable one, whose `HEAD` file names no real branch."""
    top = find_work_tree(root)
    head = text_of(git_folders(top)[0] / "HEAD") if top else ""
    if re.fullmatch(r"[0-9a-f]{40,64}", head):
        return "none (detached HEAD)"
    branch = re.fullmatch(r"ref: *refs/heads/([^\x00-\x20\x7f.][^\x00-\x20\x7f]{0,199})", head)
    return branch[1] if branch else None
