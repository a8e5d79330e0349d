"""Claude Code's rules, such as `Bash(git push:*)`, against a call: as denials, and for hooks."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from kodik_cli.errors import ToolError
from kodik_cli.permissions.git_commands import with_aliases
from kodik_cli.permissions.patterns import blocking_pattern
from kodik_cli.shell.operands import named_paths
from kodik_cli.shell.script import Script, parse_script
from kodik_cli.tools.context import Environment
from kodik_cli.tools.hook_views import AGENT_ALIASES, Use
from kodik_cli.workspace.claude_rules import PermissionRule
from kodik_cli.workspace.globs import Globs

# A rule for the first covers the others too.
_COVERS = {"edit": ("write", "notebookedit"), "read": ("grep",)}


def reason_to_ask(uses: list[Use], env: Environment) -> str:
    """Return why the user's rules want a person asked, if they do. A denial is a `ToolError`."""
    workspace, asks = env.workspace, ""
    for use in uses:
        script = _script(use, workspace.root)
        implied = [use, *_implied(script)] if script else [use]
        folders = (folder for part in (script.walk() if script else ()) for folder in part.folders)
        places = dict.fromkeys(filter(None, (env.cwd, *folders, *map(_path, implied))))
        rules = workspace.foreign.rules
        for rule in dict.fromkeys((*rules.general, *rules.of_packages(places))):
            # The deny list has these.
            if rule.hides or not any(_holds(rule, use, each, script) for each in implied):
                continue
            if rule.action == "deny":
                raise ToolError(f"Refused: {rule.source} denies {rule}. Do not try another way.")
            asks = asks or f"{rule.source} asks before {rule}."
    return asks


def may_hold(rule: PermissionRule, use: Use, root: Path) -> bool:
    """Tell whether a hook's condition holds. It does for a command that cannot be taken apart."""
    script = _script(use, root)
    return _names(rule, use) and (bool(script and not script.plain) or _fits(rule, use, script))


def _holds(rule: PermissionRule, call: Use, use: Use, script: Script | None) -> bool:
    if use is not call and not rule.pattern:
        return False
    # Whoever denies writing a path means every kind of change to it.
    if rule.pattern and rule.tool.lower() in ("write", "multiedit"):
        rule = rule._replace(tool="Edit")
    return _names(rule, use) and _fits(rule, use, script if use is call else None)


def _names(rule: PermissionRule, use: Use) -> bool:
    tool, names = rule.tool.lower(), [name.lower() for name in (use.name, *use.aliases)]
    wanted = (tool, f"{tool}__*", *_COVERS.get(tool, ()))
    return any(fnmatchcase(name, each) for name in names for each in wanted)


def _fits(rule: PermissionRule, use: Use, script: Script | None) -> bool:
    pattern, given = rule.pattern, use.input
    key, _, wanted = pattern.partition(":")
    prefix = re.sub(r"[: ]\*$", "", pattern)
    if pattern in ("", "*"):
        return True
    if wanted and key in given and key not in ("command", "timeout"):
        return fnmatchcase(str(given[key]).lower(), wanted.strip().lower())
    if script:
        return bool(blocking_pattern(script, [prefix, pattern, pattern.replace(":*", " *")]))
    if path := _path(use):
        inside = (each for each in rule.path_lines() if str(path).startswith(each[0]))
        return any(Globs([line]).covers(str(path)[len(folder) :]) for folder, line in inside)
    match given:
        case {"url": str(url)} if use.name == "WebFetch":
            host, wanted = urlsplit(url).hostname or "", pattern.removeprefix("domain:").lower()
            return fnmatchcase(host.rstrip("."), wanted) or fnmatchcase(url, pattern)
        case {"subagent_type": str(name)} | {"skill": str(name)}:
            names = (name, *AGENT_ALIASES.get(name, ()))
            return any(fnmatchcase(each.lower(), prefix.lower()) for each in names)
    return use.name not in ("Grep", "Glob")


def _script(use: Use, root: Path) -> Script | None:
    command = use.input.get("command") if use.name == "Bash" else None
    return None if command is None else with_aliases(parse_script(command, root), root)


def _implied(script: Script) -> Iterator[Use]:
    """Yield the reads and edits that a command visibly makes."""
    for operand in named_paths(script):
        if operand.opened:
            for path in operand.forms():
                yield Use("Edit" if operand.changed else "Read", {"file_path": str(path)})


def _path(use: Use) -> Path | None:
    if use.name.startswith("mcp__"):
        return None
    names = (use.input.get(key) for key in ("file_path", "notebook_path", "path"))
    return next((Path(n) for n in names if isinstance(n, str) and os.path.isabs(n)), None)
