import sys
from fnmatch import fnmatchcase
from typing import Annotated, Any

from kodik_cli.agent.result import EXIT_CODES
from kodik_cli.commands.common import load_setup, parse_arguments
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import JsonArgument, argument
from kodik_cli.commands.skills import agent_entries
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import ModeOption, PermissionOptions, parse_mode
from kodik_cli.errors import UsageError
from kodik_cli.events import ignore
from kodik_cli.memory.sources import Sources
from kodik_cli.messages import ToolCall
from kodik_cli.options import MODES
from kodik_cli.profile.config import load_settings, read_config
from kodik_cli.sessions.store import new_id
from kodik_cli.tools.context import Environment
from kodik_cli.tools.definition import ToolSource, builtin_tools
from kodik_cli.tools.mcp_source import McpServers, unmatched
from kodik_cli.tools.toolset import is_switched_off, require_tool
from kodik_cli.ui.turn_ui import open_turn_ui

verbs = Verbs()

ToolArgument = Annotated[str, argument("TOOL", "A tool's name.")]


@verbs.add("list", "kodik tools list --mode plan")
def list_(invocation: Invocation, mode: ModeOption = None) -> None:
    """Show the tools, their modes and whether they are on."""
    env, tools = _all_tools(invocation)
    entries: list[dict[str, Any]] = [
        {
            **vars(tool.spec),
            "modes": tool.traits.modes,
            "kind": tool.traits.kind,
            "enabled": not is_switched_off(tool, env.settings),
        }
        for tool in tools.values()
        if not mode or parse_mode(mode) in tool.traits.modes
    ]
    rows = []
    for entry in entries:
        state = "on" if entry["enabled"] else "off"
        modes = "all" if entry["modes"] == MODES else ", ".join(entry["modes"])
        rows.append((entry["name"], state, modes))
        if entry["name"] == "sub_agent":
            emit, others = invocation.output.emit, env.settings.other_agents
            sources = Sources(env.workspace, env.profile, emit, other_agents=others)
            entry["agents"] = agent_entries(sources)
            rows += ((f"sub_agent: {agent['name']}", state, modes) for agent in entry["agents"])
    invocation.output.table(entries, ("tool", "state", "modes"), rows)


@verbs.add("enable", "kodik tools enable web_fetch")
def enable(invocation: Invocation, name: ToolArgument) -> None:
    """Switch a tool back on."""
    _switch(invocation, require_tool(name), on=True)


@verbs.add("disable", "kodik tools disable web_fetch")
def disable(invocation: Invocation, name: ToolArgument) -> None:
    """Switch a tool off for every session of the profile."""
    _switch(invocation, require_tool(name), on=False)


@verbs.add("run", """kodik tools run rg '{"pattern": "TODO", "glob": "*.py"}'""")
def run(
    invocation: Invocation,
    name: ToolArgument,
    arguments: JsonArgument = "{}",
    mode: ModeOption = None,
    *,
    permission: PermissionOptions,
) -> int:
    """Call a tool as the model would, and print what the model would get.

    The call passes the same gate. It belongs to no session, so no checkpoint can take it back.
    Without --mode it runs in Code mode, or else in the first mode that has the tool.
    """
    from kodik_cli.runtime.single_call import run_single_call

    call = ToolCall(
        new_id(), require_tool(name), sys.stdin.read() if arguments == "-" else arguments
    )
    parse_arguments(call.arguments)
    if permission.wait_approval:
        raise UsageError("--wait-approval needs a session to answer, and `tools run` has none.")
    env, tools = _all_tools(invocation)
    _require_known(name, tools)
    modes = tools[name].traits.modes if name in tools else MODES
    with open_turn_ui(invocation.output, invocation.cancel) as ui:
        output, was_denied = run_single_call(
            env,
            parse_mode(mode) if mode else "code" if "code" in modes else modes[0],
            permission.permissions(),
            call,
            ui.person,
            invocation.cancel,
            invocation.output.emit,
            tools,
        )
    if output.ok or invocation.output.json:
        invocation.output.result({"ok": output.ok, "content": output.content}, output.content)
    elif not was_denied:
        invocation.output.error(output.content)
    return EXIT_CODES["denied"] if was_denied else int(not output.ok)


def _all_tools(invocation: Invocation) -> tuple[Environment, ToolSource]:
    env, servers = load_setup(invocation)
    return env, {**builtin_tools(), **McpServers(servers, env, invocation.cancel).tools()}


def _require_known(name: str, tools: ToolSource) -> None:
    for problem in unmatched([name], tools):
        raise UsageError(problem)


def _switch(invocation: Invocation, name: str, *, on: bool) -> None:
    from kodik_cli.profile.config_edit import write_setting

    profile = invocation.profile
    off = set(read_config(profile.config_file, ignore).get("disabled_tools", ()))
    _, tools = _all_tools(invocation)
    # A name can leave the list after its server has gone.
    if name not in off:
        _require_known(name, tools)
    off = off - {name} if on else off | {name}
    write_setting(profile, None, "disabled_tools", tuple(sorted(off)))
    settings = load_settings(profile, invocation.workspace.root, ignore)
    meant = [tools[each] for each in tools if fnmatchcase(each, name) or fnmatchcase(name, each)]
    is_on = on and not any(is_switched_off(tool, settings) for tool in meant)
    if on and not is_on:
        invocation.output.warn(f"Another setting keeps {name} off. See `kodik config list`.")
    invocation.output.done(
        {"name": name, "enabled": is_on}, f"{name} is {'on' if is_on else 'off'}."
    )
