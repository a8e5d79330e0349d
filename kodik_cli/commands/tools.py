import sys
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from kodik_cli.agent.result import EXIT_CODES
from kodik_cli.commands.base import Command, argument, verb
from kodik_cli.commands.instructions import SkillsCommand
from kodik_cli.commands.mcp import ARGUMENTS, parse_arguments
from kodik_cli.commands.turn_options import MODE, PermissionOptions, parse_mode, turn_options
from kodik_cli.errors import UsageError
from kodik_cli.events import ignore
from kodik_cli.messages import ToolCall
from kodik_cli.options import MODES
from kodik_cli.profile.config import load_settings, read_config
from kodik_cli.sessions.store import new_id
from kodik_cli.tools.context import Environment
from kodik_cli.tools.definition import ToolSource, builtin_tools
from kodik_cli.tools.mcp_source import McpServers, unmatched
from kodik_cli.tools.toolset import is_switched_off, require_tool
from kodik_cli.ui.turn_ui import open_turn_ui

TOOL = argument("TOOL", "A tool's name.")


class ToolsCommand(Command):
    @cached_property
    def _setup(self) -> tuple[Environment, ToolSource]:
        servers = self.servers
        env = Environment(self.profile, self.workspace, self.settings, Path.cwd())
        return env, {**builtin_tools(), **McpServers(servers, env, self.cancel).tools()}

    @verb("kodik tools list --mode plan")
    def list_(self, mode: str | None = MODE) -> None:
        """Show the tools, their modes and whether they are on."""
        (env, tools), entries, rows = self._setup, [], []
        for tool in tools.values():
            traits, is_on = tool.traits, not is_switched_off(tool, env.settings)
            if mode and parse_mode(mode) not in traits.modes:
                continue
            entry: dict[str, Any] = {**vars(tool.spec), "modes": traits.modes, "kind": traits.kind}
            entry["enabled"], names = is_on, [tool.spec.name]
            if tool.spec.name == "sub_agent":
                entry["agents"] = SkillsCommand(self).agents()
                names += (f"sub_agent: {agent['name']}" for agent in entry["agents"])
            entries.append(entry)
            modes = "all" if traits.modes == MODES else ", ".join(traits.modes)
            rows += [(name, "on" if is_on else "off", modes) for name in names]
        self.output.table(entries, ("tool", "state", "modes"), rows)

    @verb("kodik tools enable web_fetch")
    def enable(self, name: str = TOOL) -> None:
        """Switch a tool back on."""
        self._switch(require_tool(name), on=True)

    @verb("kodik tools disable web_fetch")
    def disable(self, name: str = TOOL) -> None:
        """Switch a tool off for every session of the profile."""
        self._switch(require_tool(name), on=False)

    @verb("""kodik tools run rg '{"pattern": "TODO", "glob": "*.py"}'""")
    def run(
        self,
        name: str = TOOL,
        arguments: str = ARGUMENTS,
        mode: str | None = MODE,
        *,
        permission: PermissionOptions,
    ) -> int:
        """Call a tool as the model would, and print what the model would get.

        The call passes the same gate. It belongs to no session, so no checkpoint can take it back.
        Without --mode it runs in Code mode, or else in the first mode that has the tool.
        """
        from kodik_cli.runtime.single_call import run_single_call

        tool = require_tool(name)
        call = ToolCall(new_id(), tool, sys.stdin.read() if arguments == "-" else arguments)
        parse_arguments(call.arguments)
        if permission.wait_approval:
            raise UsageError("--wait-approval needs a session to answer, and `tools run` has none.")
        (env, tools), options = self._setup, turn_options(permission, mode=mode)
        self._require_known(name)
        modes = tools[name].traits.modes if name in tools else MODES
        mode = options.mode or ("code" if "code" in modes else modes[0])
        with open_turn_ui(output := self.output, self.cancel) as ui:
            result, was_denied = run_single_call(
                env, mode, options.permissions, call, ui.person, self.cancel, output.emit, tools
            )
        if result.ok or output.json:
            output.result({"ok": result.ok, "content": result.content}, result.content)
        elif not was_denied:
            output.error(result.content)
        return EXIT_CODES["denied"] if was_denied else int(not result.ok)

    def _require_known(self, name: str) -> None:
        for problem in unmatched([name], self._setup[1]):
            raise UsageError(problem)

    def _switch(self, name: str, *, on: bool) -> None:
        from kodik_cli.profile.config_edit import write_setting

        off = set(read_config(self.profile.config_file, ignore).get("disabled_tools", ()))
        _, tools = self._setup
        # A name can leave the list after its server has gone.
        if name not in off:
            self._require_known(name)
        off = off - {name} if on else off | {name}
        write_setting(self.profile, None, "disabled_tools", tuple(sorted(off)))
        settings = load_settings(self.profile, self.root, ignore)
        meant = (each for each in tools if fnmatchcase(each, name) or fnmatchcase(name, each))
        is_on = on and not any(is_switched_off(tools[each], settings) for each in meant)
        if on and not is_on:
            self.output.warn(f"Another setting keeps {name} off. See `kodik config list`.")
        self.output.done({"name": name, "enabled": is_on}, f"{name} is {'on' if is_on else 'off'}.")
