"""Asking git about a repository that is not trusted, and about its hooks."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from kodik_cli.git import LIST_DRIVERS, call_git, find_work_tree, git_folders, split_names, text_of
from kodik_cli.processes.programs import find_program
from kodik_cli.text import one_line

_MESSAGE_HOOKS = ("prepare-commit-msg", "commit-msg")
_HOOKS = {
    "commit": ("pre-commit", *_MESSAGE_HOOKS, "post-commit"),
    "merge": ("pre-merge-commit", *_MESSAGE_HOOKS, "post-merge"),
    "push": ("pre-push",),
    "rebase": ("pre-rebase",),
}
# A hook that names one of these managers only passes on to the file beside it.
_MANAGERS = {
    "husky": ".husky/{hook}",
    "pre_commit": ".pre-commit-config.yaml",
    "lefthook": "lefthook.yml",
}
_CALLS_KODIK = r"(?m)^[^#\n]*?(?<![\w.-])kodik(?:_cli)?[ \t]+[-\w\"'\\]"


def run_git(root: Path, *arguments: str) -> bytes | None:
    """Return the output of a git command that only reads. None: git is missing, or it failed."""
    return query_git(root, *arguments, emptied=split_names(query_git(root, *LIST_DRIVERS)))


def query_git(
    root: Path, *arguments: str, emptied: Sequence[str] = (), stdin: bytes = b""
) -> bytes | None:
    """Do as `run_git`, with one process fewer, for a command that reads no file's content."""
    with suppress(OSError):
        if program := find_program("git", root):
            result = call_git(program, root, arguments, emptied=emptied, stdin=stdin)
            return None if result.returncode else result.stdout
    return None


def commit_of(root: Path, revision: str) -> str | None:
    """Return the id of the commit that the revision names, if it names one."""
    name = query_git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return name.decode().strip() if name else None


def commit_since(root: Path, moment: float) -> str | None:
    """Return the id and subject of HEAD, if it was committed after that moment."""
    top = find_work_tree(root)
    logs = [folder / "logs/HEAD" for folder in (git_folders(top)[:1] if top else ())]
    # A commit's own time is in whole seconds, which cannot place it within a quick script.
    if not any(log.exists() and log.stat().st_mtime > moment for log in logs):
        return None
    found = run_git(root, "log", "-1", f"--since=@{int(moment)}", "--format=%h (%s)")
    return one_line(found.decode(errors="replace")) if found else None


def hook_warning(root: Path, verbs: Iterable[str]) -> str:
    """Return a warning if these git verbs run a hook that calls kodik, which has no key there."""
    names = dict.fromkeys(name for verb in verbs for name in _HOOKS.get(verb, ()))
    if not names or (top := find_work_tree(root)) is None:
        return ""
    # The last value is the one with which kodik switches hooks off for its own calls.
    paths = split_names(query_git(top, "config", "--null", "--path", "--get-all", "core.hooksPath"))
    folder = top / paths[-2] if paths[1:] else git_folders(top)[-1] / "hooks"
    calling = next((name for name in names if _calls_kodik(folder / name, top)), "")
    return calling and (
        f"The git hook {calling} runs kodik, which gets no provider key inside the agent's "
        "commands. Do not count on its check for this command: run it yourself."
    )


def _calls_kodik(hook: Path, top: Path) -> bool:
    if not os.access(hook, os.X_OK):
        return False
    texts = [script := text_of(hook)]
    for manager, file in _MANAGERS.items():
        if manager in script or manager in str(hook.parent):
            texts.append(text_of(top / file.format(hook=hook.name)))
    return any(re.search(_CALLS_KODIK, text) for text in texts)
