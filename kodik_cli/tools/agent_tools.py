"""The tools of a defined sub-agent, and the `sub_agent` tool that offers it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.codec import load_json
from kodik_cli.context.agent_types import BUILT_IN, AgentType
from kodik_cli.messages import ToolCall
from kodik_cli.tools.definition import ToolSource, builtin_tools
from kodik_cli.tools.spellings import real_name

_MCP = "mcp__"
_EDITS = ("edit_file", "edit_files", "apply_patch")
# What other agents grant under one name.
_TOGETHER = {"shell": ("shell", "command_status")} | dict.fromkeys(_EDITS, _EDITS)


def offering(names: Iterable[str], listing: str) -> ToolSource:
    """A source whose `sub_agent` takes the place of the built-in one."""
    tool = builtin_tools()["sub_agent"]
    schema = tool.spec.parameters
    agent = schema["properties"]["agent"] | {"enum": [*BUILT_IN, *names]}
    spec = replace(
        tool.spec,
        description=f"{tool.spec.description} Prefer one of these where it fits:\n{listing}",
        parameters=schema | {"properties": schema["properties"] | {"agent": agent}},
    )
    return {spec.name: replace(tool, spec=spec)}


def granted(defined: AgentType) -> list[str] | None:
    """Patterns of kodik's names. `Edit(src/**)` gives nothing: the whole tool would be more."""
    if defined.tools is None:
        return None
    return _patterns(
        name.partition("(")[0] for name in defined.tools if "(" not in name or _commands([name])
    )


def refused(defined: AgentType) -> list[str]:
    return _patterns(name.partition("(")[0] for name in defined.disallowed if not _commands([name]))


def command_veto(defined: AgentType, call: ToolCall, root: Path) -> str | None:
    """Why `Bash(git:*)` in either list forbids the call, if it does. It approves nothing."""
    listed = defined.tools or ()
    has_all = "shell" in _patterns(name for name in listed if "(" not in name) or "*" in listed
    allowed, denied = [] if has_all else _commands(listed), _commands(defined.disallowed)
    if call.name != "shell" or not (allowed or denied):
        return None
    from kodik_cli.permissions.patterns import blocking_pattern, unmatched
    from kodik_cli.shell.script import parse_script

    try:
        script = parse_script(load_json(call.arguments)["command"], root)
    except (ValueError, KeyError, TypeError, AttributeError):
        return "Not run: give the command as a string."
    if pattern := blocking_pattern(script, denied):
        return f"Not run: this sub-agent may not run `{pattern}`."
    if allowed and "*" not in allowed and unmatched(script, allowed, root) != []:
        return (
            f"Not run: this sub-agent may run only {', '.join(f'`{p}`' for p in allowed)}, "
            "with no variable, substitution or redirection to a file."
        )
    return None


def _commands(names: Iterable[str]) -> list[str]:
    """The patterns in `Bash(git add:*, git diff *)`, as `allow` spells them."""
    parts = (name.removesuffix(")").partition("(") for name in names)
    inner = ",".join(text for tool, _, text in parts if "shell" in _meant(tool))
    return [each.strip().replace(":*", " *") for each in inner.split(",") if each.strip()]


def tool_problems(defined: AgentType) -> list[str]:
    problems = []
    if lacking := [name for name in defined.tools or () if "(" not in name and not _meant(name)]:
        problems.append(f"goes without {', '.join(lacking)}, which kodik does not have")
    if partial := [name for name in defined.tools or () if "(" in name and not _commands([name])]:
        problems.append(f"goes without {', '.join(partial)}: only the shell can be given in part")
    if unknown := [name for name in defined.disallowed if not _meant(name.partition("(")[0])]:
        problems.append(f"disallows {', '.join(unknown)}, which kodik does not have")
    if defined.unfollowed:
        problems.append(f"has {', '.join(defined.unfollowed)}, which kodik does not follow")
    return [f"The sub-agent {defined.name} {problem}." for problem in problems]


def narrowed(source: ToolSource, defined: AgentType) -> ToolSource:
    """It only ever leaves tools out, so a sub-agent has none that its parent lacks."""
    allowed, denied = granted(defined), refused(defined)
    kept = {}
    for name, tool in source.items():
        names = {name, tool.full_name or name}
        if _is_among(names, denied):
            continue
        is_allowed = allowed is None or _is_among(names, allowed)
        is_wanted = tool.expand and _is_among(allowed or (), names)
        if is_allowed or is_wanted or "deferred_tools" in tool.traits.needs:
            expand, renew = (_narrowing(each, defined) for each in (tool.expand, tool.renew))
            kept[name] = replace(tool, expand=expand, renew=renew)
    return kept


def _narrowing(
    more: Callable[[CancelToken], ToolSource] | None, defined: AgentType
) -> Callable[[CancelToken], ToolSource] | None:
    """Hold the tools that come to light later to the same lists."""
    return more and (lambda cancel: narrowed(more(cancel), defined))


def _is_among(names: Iterable[str], patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _patterns(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(pattern for name in names for pattern in _meant(name)))


def _meant(name: str) -> Sequence[str]:
    if name == "*" or name.startswith(_MCP):
        is_server = name.count("__") == 1 and not name.endswith("*")
        return [f"{name}__*" if is_server else name]
    own = real_name(name, builtin_tools())
    return [each for each in _TOGETHER.get(own, (own,)) if each in builtin_tools()]
