"""What has been committed lately."""

from pathlib import Path

from kodik_cli.git import find_work_tree, git_folders
from kodik_cli.text import one_line
from kodik_cli.workspace.git.query import run_git


def commit_since(root: Path, moment: float) -> str | None:
    """The id and subject of HEAD, if it was committed after that moment."""
    top = find_work_tree(root)
    logs = [folder / "logs/HEAD" for folder in (git_folders(top)[:1] if top else ())]
    # A commit's own time is in whole seconds, which cannot place it within a quick script.
    if not any(log.exists() and log.stat().st_mtime > moment for log in logs):
        return None
    found = run_git(root, "log", "-1", f"--since=@{int(moment)}", "--format=%h (%s)")
    return one_line(found.decode(errors="replace")) if found else None
