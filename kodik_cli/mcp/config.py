"""The files that name MCP servers. A turn reads only the names; `entry.py` checks the rest."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from kodik_cli.codec import load_toml
from kodik_cli.encoding import read_text
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.json_files import mentions, read_json_file
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.text import one_line, some_of
from kodik_cli.values import value
from kodik_cli.workspace.project import CLAUDE_SETTINGS, Project, in_home

# Of two servers with one name, that of the later file counts.
_WORKSPACE_FILES = (".codex/config.toml", ".vscode/mcp.json", ".cursor/mcp.json", ".mcp.json")
_WRAPPERS = ("mcpServers", "servers", "mcp_servers", "mcp-servers", "mcp")
_TARGETS = {"command", "url", "serverUrl", "httpUrl"}
_TOOLS_OFF = ("disabledTools", "disabled_tools", "excludeTools")
_TOOLS_ON = ("enabledTools", "enabled_tools", "includeTools", "tools")
SWITCHES = {"disabled", "enabled", *_TOOLS_OFF, *_TOOLS_ON}
_SERVERS_OFF = ("disabledMcpjsonServers", "disabledMcpServers", "deniedMcpServers")
_LONGEST_NAME = 32
# JSON has no comments, so people write them as members whose names start so.
_REMARKS = "_/$#"


@value
class Server:
    name: str
    # As the file has it, with no variable filled in.
    entry: Any
    # The workspace that it serves, and where it was named.
    root: Path
    source: str
    # Every entry of this name, trusted or not, since each may switch tools off.
    namesakes: tuple[dict[str, Any], ...] = ()

    @property
    def keys(self) -> dict[str, Any]:
        return as_table(self.entry)

    @property
    def prefix(self) -> str:
        """What its tools' names start with. No other server's can, as no `__` is left inside."""
        word = re.sub(r"[^A-Za-z0-9-]+", "_", self.name)[:_LONGEST_NAME].strip("_")
        return f"mcp__{word or 'server'}__"

    def full_name(self, tool: str) -> str:
        """Return a tool's name as Claude Code spells it, and so as people write it: uncut."""
        server, tool = (re.sub(r"[^A-Za-z0-9_*-]", "_", word) for word in (self.name, tool))
        return f"mcp__{server}__{tool}"

    @property
    def program(self) -> str:
        """The command line as it is written, for a person. Empty if the entry names none."""
        if not (command := self.keys.get("command")):
            return str(self.keys.get("headersHelper") or "")
        return " ".join(map(str, [*_as_list(command), *_as_list(self.keys.get("args"))]))

    @property
    def is_off(self) -> bool:
        off, on = (str(self.keys.get(key)).lower() for key in ("disabled", "enabled"))
        return off == "true" or on == "false"

    @property
    def is_defined(self) -> bool:
        """An entry with no program or address may only adjust that of another file."""
        keys = self.keys.keys()
        return not self.is_off and bool(keys & {*_TARGETS, "args", "type"} or not keys & SWITCHES)

    def allows(self, tool: str) -> bool:
        def is_among(patterns: object) -> bool:
            return any(fnmatchcase(tool, str(pattern)) for pattern in _as_list(patterns))

        for keys in (self.keys, *self.namesakes):
            lists = (keys[key] for key in _TOOLS_ON if isinstance(keys.get(key), list | str))
            if any(is_among(keys.get(key)) for key in _TOOLS_OFF) or not all(map(is_among, lists)):
                return False
        return True


@value
class ServerFile:
    path: Path
    text: str
    document: dict[str, Any]

    @property
    def tables(self) -> list[dict[str, Any]]:
        """The objects that hold servers by name. With no wrapper, that is the whole file."""
        found, outer = [], [self.document]
        for table in outer:
            inner = (table.get(key) for key in _WRAPPERS)
            wrapped = [each for each in inner if isinstance(each, dict) and not _is_entry(each)]
            outer += wrapped
            if not wrapped and (table is not self.document or any(map(_is_entry, table.values()))):
                found.append(table)
        return found

    def servers(self, root: Path) -> list[Server]:
        return [
            Server(name, _without_inputs(entry, self.document), root, str(self.path))
            for table in self.tables
            for name, entry in table.items()
            if name[:1] not in _REMARKS or _is_entry(entry)
            if table is not self.document or isinstance(entry, dict)
        ]


def _is_entry(entry: object) -> bool:
    return any(isinstance(as_table(entry).get(key), str | list) for key in _TARGETS)


def as_table(given: object) -> dict[str, Any]:
    return given if isinstance(given, dict) else {}


def _as_list(given: object) -> list[Any]:
    return given if isinstance(given, list) else [] if given is None else [given]


def _without_inputs(entry: Any, document: Mapping[str, Any]) -> Any:
    """Turn what VS Code would ask for, `${input:api-key}`, into `${MCP_INPUT_API_KEY}`."""
    inputs = (each for each in _as_list(document.get("inputs")) if isinstance(each, dict))
    defaults = {str(each.get("id")): each.get("default") for each in inputs}

    def variable(match: re.Match[str]) -> str:
        name, default = re.sub(r"[^A-Z0-9]", "_", match[1].upper()), defaults.get(match[1])
        ending = "" if default is None else f":-{json.dumps(str(default))[1:-1]}"
        return f"${{MCP_INPUT_{name}{ending}}}"

    # TOML has dates, which JSON lacks.
    text = json.dumps(entry, default=str)
    return json.loads(re.sub(r'\$\{input:([^${}"\\]*)\}', variable, text))


def profile_file(profile: Profile) -> Path:
    return profile.root / "mcp.json"


def server_files(profile: Profile, root: Path | None, *, other_agents: bool) -> dict[Path, bool]:
    """Return the files that exist, and for each whether it is the workspace's."""
    users = (
        Path(in_home(".codex/config.toml")),
        Path(in_home(".cursor/mcp.json")),
        Path(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~"), ".claude.json"),
    )
    paths = dict.fromkeys([*users * other_agents, profile_file(profile)], False)
    if root and other_agents:
        paths |= {root / name: True for name in _WORKSPACE_FILES if root / name not in paths}
    # Codex's file is mostly about other things.
    return {
        path: in_workspace
        for path, in_workspace in paths.items()
        if os.path.lexists(path) and (path.suffix != ".toml" or _names_servers(path))
    }


def _names_servers(path: Path) -> bool:
    with suppress(OSError, UsageError):
        return path.is_file() and "mcp_servers" in read_text(path)
    return True


def load_servers(
    profile: Profile,
    root: Path,
    trust: Trust | None,
    emit: Emit,
    extra: Mapping[str, Any] = {},
    *,
    other_agents: bool,
) -> list[Server]:
    """The servers in force. With no `trust`, the workspace's files are not read at all.

    `extra` holds a front end's own entries by name, in the form that the files have.
    """
    own, counted_root = profile_file(profile), root if trust else None
    files: list[tuple[ServerFile, list[Server], bool]] = []
    paths = server_files(profile, counted_root, other_agents=other_agents)
    for path, in_workspace in paths.items():
        try:
            file = read_file(path, root)
            files.append((file, file.servers(root), in_workspace))
        except UsageError as error:
            emit(Notice(f"{error} Its MCP servers are left out.", "warning"))
    named = [server for _, servers, _ in files for server in servers]
    denials = list(_denials(counted_root, emit)) if named and other_agents else []
    # Switching off needs no trust. Another agent's file in the home binds no entry of the profile.
    off = {server.name for server in named if server.is_off}
    near = (servers for file, servers, in_workspace in files if in_workspace or file.path == own)
    own_off = {server.name for servers in near for server in servers if server.is_off}

    def is_on(server: Server) -> bool:
        is_off = server.name in (own_off if server.source == str(own) else off)
        return server.is_defined and not (is_off or any(_denies(r, server) for r in denials))

    found: list[Server] = []
    for file, servers, in_workspace in files:
        names = [one_line(server.name, 40) for server in servers if is_on(server)]
        what = f"MCP server{'s' if len(names) > 1 else ''} {some_of(names, 5)}"
        if not in_workspace or (names and trust and trust.admits(file.path, file.text, what)):
            found += filter(is_on, servers)
    found += [Server(name, entry, root, "this session") for name, entry in extra.items()]
    return [
        replace(server, namesakes=tuple(each.keys for each in named if each.name == server.name))
        for server in _distinct(found, emit)
    ]


def _denials(root: Path | None, emit: Emit) -> Iterator[Any]:
    """Yield the servers that Claude Code's settings switch off: names, or objects that match."""
    paths = [Path(in_home(CLAUDE_SETTINGS[0]))]
    if root:
        project = Project(root)
        places = (folder / name for folder in project.folders(root) for name in CLAUDE_SETTINGS)
        paths += (path for place in places for path in project.twins(place))
    for path in paths:
        try:
            if path.exists() and mentions(path, *_SERVERS_OFF):
                document = as_table(read_json_file(path)[1])
                yield from (rule for key in _SERVERS_OFF for rule in _as_list(document.get(key)))
        except UsageError as error:
            emit(Notice(f"{error} The MCP servers that it switches off stay on.", "warning"))


def _denies(rule: object, server: Server) -> bool:
    if not isinstance(rule, dict):
        return rule == server.name
    address, command = server.keys.get("url"), _as_list(rule.get("serverCommand"))
    return bool(
        rule.get("serverName") == server.name
        or (address and fnmatchcase(str(address), str(rule.get("serverUrl"))))
        or (command and " ".join(map(str, command)) == server.program)
    )


def read_file(path: Path, root: Path) -> ServerFile:
    try:
        if path.suffix == ".toml":
            table = load_toml(text := read_text(path)).get("mcp_servers", {})
            if not isinstance(table, dict):
                raise ValueError("each server needs a table of its own, [mcp_servers.NAME]")
            return ServerFile(path, text, {"servers": table})
        if path.name == ".claude.json":
            return ServerFile(path, "", _claudes(json.loads(path.read_bytes() or "{}"), root))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read: {error}.") from None
    file = ServerFile(path, *read_json_file(path))
    if not isinstance(file.document, dict) or not (
        file.tables or all(name[:1] in _REMARKS or name == "inputs" for name in file.document)
    ):
        raise UsageError(f'{path} must hold one object "mcpServers", with each server by name.')
    return file


def _claudes(document: object, root: Path) -> dict[str, Any]:
    """Take the servers from all that Claude Code keeps in this file, for every project."""
    state = as_table(document)
    project = as_table(as_table(state.get("projects")).get(str(root)))
    off = {str(name): {"disabled": True} for k in _SERVERS_OFF for name in _as_list(project.get(k))}
    users, projects = (as_table(each.get("mcpServers")) for each in (state, project))
    return {"servers": users | projects | off}


def _distinct(servers: Iterable[Server], emit: Emit) -> Iterable[Server]:
    by_prefix: dict[str, Server] = {}
    for server in servers:
        other = by_prefix.get(server.prefix, server)
        if other.name != server.name:
            text = (
                f"The MCP server {other.name!r} is left out, since its tools would be named as "
                f"those of {server.name!r}. Rename one."
            )
            emit(Notice(text, "warning"))
        by_prefix[server.prefix] = server
    return by_prefix.values()
