"""What `@git:diff`, `@git:staged` and `@git:REV` put into a message."""

import shlex
from collections.abc import Sequence

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import NotFoundError, ToolError
from kodik_cli.workspace.git.reading import GitOutput, read_git
from kodik_cli.workspace.root import Workspace

_COMMANDS = {"diff": ["diff"], "staged": ["diff --staged"]}
_MOST_BYTES = 20 * 1024 * 1024


def read_git_mention(workspace: Workspace, names: Sequence[str]) -> tuple[str, GitOutput]:
    """The first of the names that git knows, and its text, which ends with the notes.

    The names are one mention with ever less of the punctuation after it.
    """
    reason = ""
    for name in names:
        try:
            return name, _read(workspace, name)
        except ToolError as error:
            reason = str(error)
    raise NotFoundError(reason)


def _read(workspace: Workspace, name: str) -> GitOutput:
    outputs = [read_git(workspace, command, CancelToken()) for command in _commands(name)]
    notes = list(dict.fromkeys(note for output in outputs for note in output.notes))
    if name == "diff" and _has_untracked_files(workspace):
        notes.append("Untracked files are not in this diff")
    text = "\n\n".join(filter(None, (output.text for output in outputs))) or "No changes."
    if len(text) > _MOST_BYTES:
        raise ToolError(f"It is over {_MOST_BYTES >> 20} MiB.")
    return GitOutput("\n".join([text, *(f"[{note}]" for note in notes)]), notes)


def _commands(name: str) -> list[str]:
    if name in _COMMANDS:
        return _COMMANDS[name]
    if name.startswith("-"):
        raise ToolError(f"{name} is no revision.")
    if ".." not in name or ":" in name:
        # Without this, a merge or a stash would show next to nothing.
        return [f"show -m --first-parent {shlex.quote(name)} --"]
    commits = shlex.quote(name.replace("...", ".."))
    return [f"log --oneline {commits} --", f"diff {shlex.quote(name)} --"]


def _has_untracked_files(workspace: Workspace) -> bool:
    return "\n?? " in "\n" + read_git(workspace, "status --porcelain", CancelToken()).text
