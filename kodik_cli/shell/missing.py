"""The programs that a command would fail to find."""

import os
import shutil
from pathlib import Path

from kodik_cli.shell.parts import Part
from kodik_cli.shell.script import parse_script

_BUILTINS = frozenset(
    (
        *(":", "[", "[[", "!", "{", "}", "alias", "break", "builtin", "cd", "command", "continue"),
        *("declare", "echo", "eval", "exec", "exit", "export", "false", "for", "getopts", "hash"),
        *("jobs", "kill", "let", "local", "mapfile", "popd", "printf", "pushd", "pwd", "read"),
        *("readarray", "readonly", "return", "set", "shift", "shopt", "test", "time", "trap"),
        *("true", "type", "typeset", "ulimit", "umask", "unset", "wait"),
    )
)


def missing_programs(command: str, root: Path) -> list[str]:
    """As far as that is sure before it runs."""
    missing: list[str] = []
    waiting = list(parse_script(command, root).parts)
    while waiting:
        part = waiting.pop(0)
        changes_path = any(word.text.startswith("PATH=") for word in part.own)
        if changes_path or part.program in ("source", "."):
            break
        # `uv run` and its like look elsewhere for what they run.
        if part.transparent or part.program in ("", "eval"):
            waiting[:0] = part.inner
        if part.program and _is_missing(part, command):
            missing.append(part.words[0].text)
    return list(dict.fromkeys(missing))


def _is_missing(part: Part, command: str) -> bool:
    word = part.words[0]
    name = word.text
    is_function = f"{name}()" in command.replace(" ", "") or f"BASH_FUNC_{name}%%" in os.environ
    if not word.exact or word.wild or name in _BUILTINS or is_function:
        return False
    if "/" in name:
        return not any(folder is None or os.path.lexists(folder / name) for folder in part.folders)
    return shutil.which(name) is None
