"""A hook's `if`, such as `Bash(git push*)`. It is read widely, since the hook may be a guard."""

import os
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from kodik_cli.hooks.format import CONDITION
from kodik_cli.permissions.patterns import blocking_pattern
from kodik_cli.shell.script import parse_script
from kodik_cli.tools.hook_views import Use
from kodik_cli.workspace.globs import Globs
from kodik_cli.workspace.root import Workspace

# As in Claude Code's permission rules, `Edit` covers every tool that changes a file.
_EDITS = ("Write", "NotebookEdit")


def holds(condition: str, use: Use, workspace: Workspace) -> bool:
    if not (rule := CONDITION.fullmatch(condition)):
        return True
    tool, pattern = rule.groups()
    names = (use.name, *use.aliases, *["Edit"] * (use.name in _EDITS))
    if not any(fnmatchcase(name, tool) for name in names):
        return False
    if not pattern:
        return True
    match use.input:
        case {"command": str(command)}:
            script = parse_script(command, workspace.root)
            return not script.plain or bool(blocking_pattern(script, [pattern.removesuffix(":*")]))
        case {"file_path": str(path)} | {"notebook_path": str(path)}:
            return _covers(pattern, Path(path), workspace)
        case {"url": str(url)} if pattern.startswith("domain:"):
            return fnmatchcase(urlsplit(url).hostname or "", pattern.removeprefix("domain:"))
    return True


def _covers(pattern: str, path: Path, workspace: Workspace) -> bool:
    """One slash at the start means the project's root, and two the machine's."""
    if pattern.startswith(("//", "~/")):
        return Globs(["/" + os.path.expanduser(pattern).lstrip("/")]).covers(str(path)[1:])
    anchored = pattern[1:] if pattern.startswith("./") else pattern
    return Globs([anchored]).covers(workspace.display(path).lstrip("/"))
