"""Asking git about a repository that is not trusted."""

from collections.abc import Sequence
from pathlib import Path

from kodik_cli.git import LIST_DRIVERS, call_git, find_work_tree, git_folders, split_names
from kodik_cli.processes.programs import find_program
from kodik_cli.text import one_line


def run_git(root: Path, *arguments: str) -> bytes | None:
    """The output of a git command that only reads. None: git is missing, or it failed."""
    return query_git(root, *arguments, emptied=split_names(query_git(root, *LIST_DRIVERS)))


def query_git(root: Path, *arguments: str, emptied: Sequence[str] = ()) -> bytes | None:
    """As `run_git`, with one process fewer, for a command that reads no file's content."""
    program = find_program("git", root)
    if program is None:
        return None
    try:
        result = call_git(program, root, arguments, emptied=emptied)
    except OSError:
        return None
    return None if result.returncode else result.stdout


def commit_since(root: Path, moment: float) -> str | None:
    """The id and subject of HEAD, if it was committed after that moment."""
    top = find_work_tree(root)
    logs = [folder / "logs/HEAD" for folder in (git_folders(top)[:1] if top else ())]
    # A commit's own time is in whole seconds, which cannot place it within a quick script.
    if not any(log.exists() and log.stat().st_mtime > moment for log in logs):
        return None
    found = run_git(root, "log", "-1", f"--since=@{int(moment)}", "--format=%h (%s)")
    return one_line(found.decode(errors="replace")) if found else None
