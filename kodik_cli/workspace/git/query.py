"""Asking git about a repository that is not trusted."""

from collections.abc import Sequence
from pathlib import Path

from kodik_cli.git import LIST_DRIVERS, call_git, split_names
from kodik_cli.workspace.programs import find_program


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
