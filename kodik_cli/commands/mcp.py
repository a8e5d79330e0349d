import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kodik_cli.codec import load_json
from kodik_cli.commands.base import Command, Repeated, argument, option, verb
from kodik_cli.errors import KodikError, NotFoundError, ToolError, UsageError
from kodik_cli.mcp.config import Server, profile_file, read_file, server_files
from kodik_cli.mcp.entry import literal_secret, write_server, written_entry
from kodik_cli.mcp.listing import READ_RESOURCE, by_full_name, cached_listing
from kodik_cli.text import counted, did_you_mean, one_line
from kodik_cli.tools.context import Environment
from kodik_cli.tools.mcp_source import connect_to

if TYPE_CHECKING:
    from kodik_cli.mcp.connection import Connection

SERVER = argument("SERVER", "A server's name.")
ONE_OR_ALL = argument("SERVER", "A server; else all.", None)
ARGUMENTS = argument("JSON", "The tool's arguments; - reads them from stdin.", "{}")
IN_WORKSPACE = option("--workspace", "Use the workspace's .mcp.json, not the profile's file.")
LOGIN = option("--login", "Open a browser if the server wants a login or more scopes.")
# Each entry for --json, with its row for people.
Listed = Iterator[tuple[dict[str, Any], Sequence[str]]]


class McpCommand(Command):
    @verb(
        "kodik mcp add git -- uvx mcp-server-git",
        "kodik mcp add docs https://x.test/mcp --header 'Authorization: Bearer ${KEY}'",
    )
    def add(
        self,
        name: str = argument("NAME", "What to call the server."),
        target: list[str] = argument("COMMAND", "A URL or, after --, a program and its words."),
        variables: Repeated = option("-e, --env NAME=VALUE", "Give the program a variable."),
        headers: Repeated = option("-H, --header NAME:VALUE", "Send a header to the URL."),
        here: bool = IN_WORKSPACE,
    ) -> None:
        """Add a server. Nothing is started."""
        path = self.root / ".mcp.json" if here else profile_file(self.profile)
        entry = _entry(target, _pairs(variables, "=", "--env"), _pairs(headers, ":", "--header"))
        server = Server(name, entry, self.root, str(path))
        if server.prefix != f"mcp__{name}__":
            allowed = "up to 32 letters, digits, - and single _ inside"
            raise UsageError(f"A server's name has {allowed}, not {name!r}.")
        checked = written_entry(server)
        if here and (part := literal_secret(checked)):
            raise UsageError(
                f"{part} seems to hold a secret, and .mcp.json gets committed. Put '${{VARIABLE}}' "
                "in its place, with the single quotes, or leave out --workspace to keep it private."
            )
        write_server(self.profile, self.root, path, name, entry)
        if not any(each.name == name and each.source == str(path) for each in self.servers):
            why = "another file switches it off or has one of that name"
            why += f", {path} is not trusted, or other_agents is off" * here
            self.output.warn(f"This server is not in force: {why}.")
        message = f"Added {name} to {path}. Try it with `kodik mcp tools {name}`."
        self.output.done({"name": name, "path": str(path)}, message)

    @verb("kodik mcp remove git")
    def remove(self, name: str = SERVER, here: bool = IN_WORKSPACE) -> None:
        """Remove a server."""
        known = server_files(self.profile, root := self.root, other_agents=here)
        files = [path for path, in_workspace in known.items() if in_workspace == here]
        named = [each for path in files for each in read_file(path, root).servers(root)]
        path = next((Path(each.source) for each in reversed(named) if each.name == name), None)
        if path is None:
            hint = "" if here else " For one of the workspace, pass --workspace."
            place = "workspace" if here else "profile"
            raise NotFoundError(f"The {place} has no MCP server {name!r}.{hint}")
        write_server(self.profile, root, path, name, None)
        self.output.done({"name": name, "path": str(path)}, f"Removed {name} from {path}.")

    @verb("kodik mcp list")
    def list_(self) -> None:
        """Show the servers in force, without starting any."""
        entries = []
        for server in self.servers:
            try:
                entry = written_entry(server)
            except UsageError as error:
                self.output.warn(str(error))
                continue
            listing = cached_listing(self.profile, server)
            count = len(by_full_name(server, listing)) if listing else None
            about = {"name": server.name, "transport": entry.transport, "target": entry.target}
            entries.append(about | {"tools": count, "source": server.source})
        rows = (["?" if cell is None else cell for cell in entry.values()] for entry in entries)
        self.output.table(entries, ("server", "transport", "target", "tools", "source"), rows)

    @verb("kodik mcp tools", "kodik mcp tools git --json")
    def tools(self, name: str | None = ONE_OR_ALL) -> int:
        """Ask the servers for their tools, and renew the cached lists.

        The exit code is 1 if a server fails. The others' tools are shown all the same.
        """

        def listed(server: Server, connection: "Connection") -> Listed:
            for full_name, tool in by_full_name(server, connection.listing(self.cancel)).items():
                names = {"name": full_name, "server": server.name, "tool": tool.name}
                access = "read-only" if tool.read_only else "may write"
                yield tool._asdict() | names, (full_name, access, one_line(tool.description))

        return self._ask(name, listed, "tool", "access", "description")

    @verb("kodik mcp resources docs")
    def resources(self, name: str | None = ONE_OR_ALL) -> int:
        """Ask the servers for their resources, which a message can mention as @SERVER:URI."""

        def listed(server: Server, connection: "Connection") -> Listed:
            if connection.listing(self.cancel).has_resources:
                for each in connection.resources(self.cancel):
                    about = one_line(each["description"] or each["name"])
                    yield {"server": server.name, **each}, (f"@{server.name}:{each['uri']}", about)

        return self._ask(name, listed, "mention", "description")

    @verb("kodik mcp prompts docs")
    def prompts(self, name: str | None = ONE_OR_ALL) -> int:
        """Ask the servers for their prompts, which a message can call as /SERVER:NAME."""

        def listed(server: Server, connection: "Connection") -> Listed:
            for each in connection.listing(self.cancel).prompts:
                command = f"/{each.command(server)} {each.hint}".strip()
                entry = {"server": server.name, **each._asdict(), "command": command}
                yield entry, (command, one_line(each.description))

        return self._ask(name, listed, "command", "description")

    @verb("""kodik mcp call git git_status '{"repo_path": "."}'""")
    def call(
        self,
        name: str = SERVER,
        tool: str = argument("NAME", "One of the server's tools."),
        arguments: str = ARGUMENTS,
        may_log_in: bool = LOGIN,
    ) -> int:
        """Call a server's tool, and print its text.

        This is your own act: it needs no approval, and no checkpoint can take it back. The exit
        code is 1 if the tool reports an error.
        """
        from kodik_cli.mcp.content import content_of

        text = sys.stdin.read() if arguments == "-" else arguments
        if not isinstance(values := parse_arguments(text.lstrip("\ufeff")), dict):
            raise UsageError("""The arguments must be a JSON object, such as '{"path": "."}'.""")
        server, output = self._find(name), self.output
        connection = self._connect(server, may_log_in=may_log_in)
        if not server.allows(tool) and not tool.startswith(server.prefix):
            raise UsageError(f"An entry of the MCP server {name} switches {tool} off.")
        listed = by_full_name(server, connection.listing(self.cancel))
        own = {each.name: each for each in reversed(listed.values())}
        if (chosen := own.get(tool) or listed.get(tool)) is None:
            near = did_you_mean(tool, reversed(own)) or f" See `kodik mcp tools {name}`."
            raise NotFoundError(f"The MCP server {name} has no tool {tool!r}.{near}")
        if chosen is READ_RESOURCE:
            result = connection.read(values.get("uri"), self.cancel)
        else:
            result = connection.call(chosen.name, values, self.cancel)
        text, images = content_of(result.content, result.structured_content)
        if result.is_error and not output.json:
            raise ToolError(text or f"{tool} reported an error, and gave no reason.")
        sent = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        data = {"ok": not result.is_error, "text": text, "content": sent["content"]}
        output.result(data | {"structured": result.structured_content}, text)
        if images and not output.json:
            output.note(f"The result also has {counted(len(images), 'image')}, which --json gives.")
        return int(result.is_error)

    @verb("kodik mcp login docs")
    def login(self, name: str = SERVER) -> None:
        """Log in to a server with OAuth, in your browser."""
        connection = self._connect(self._find(name), may_log_in=True)
        connection.log_in(self.cancel)
        count = len(connection.listing(self.cancel).tools)
        message = f"Logged in to {name}, which has {counted(count, 'tool')}."
        self.output.done({"name": name, "tools": count}, message)

    @verb("kodik mcp logout docs")
    def logout(self, name: str = SERVER) -> None:
        """Revoke and delete a server's OAuth tokens."""
        self._connect(self._find(name)).log_out(self.cancel)
        self.output.done({"name": name}, f"Logged out of {name}.")

    def _find(self, name: str) -> Server:
        by_name = {server.name: server for server in self.servers}
        if name not in by_name:
            near = did_you_mean(name, by_name) or " See `kodik mcp list`. A file may switch it off."
            raise NotFoundError(f"No MCP server {name!r} is in force.{near}")
        return by_name[name]

    def _connect(self, server: Server, *, may_log_in: bool = False) -> "Connection":
        env = Environment(self.profile, self.workspace, self.settings, Path.cwd())
        return connect_to(server, env, may_log_in=may_log_in)

    def _ask(
        self, name: str | None, listed: Callable[[Server, "Connection"], Listed], *header: str
    ) -> int:
        """Print what one server lists, or all. Return 1 if any of all has failed."""
        found: list[tuple[dict[str, Any], Sequence[str]]] = []
        exit_code = 0
        for server in self.servers if name is None else [self._find(name)]:
            try:
                found += listed(server, self._connect(server))
            except KodikError as error:
                if name is not None:
                    raise
                self.output.error(str(error))
                exit_code = 1
        self.output.table([entry for entry, _ in found], header, (row for _, row in found))
        return exit_code


def parse_arguments(text: str) -> object:
    try:
        return load_json(text, strict=False)
    except ValueError as error:
        raise UsageError(f"The arguments are not valid JSON: {error}.") from None


def _entry(target: list[str], variables: dict[str, str], headers: dict[str, str]) -> dict[str, Any]:
    first, *rest = target
    if re.match(r"https?://", first, re.IGNORECASE):
        if rest or variables:
            raise UsageError("A URL takes neither further words nor --env.")
        return {"type": "http", "url": first} | ({"headers": headers} if headers else {})
    if headers:
        raise UsageError("--header needs a URL that starts with http:// or https://.")
    return {"command": first, "args": rest} | ({"env": variables} if variables else {})


def _pairs(given: Repeated, separator: str, flag: str) -> dict[str, str]:
    parts = [text.partition(separator) for text in given or ()]
    if not all(name.strip() and found for name, found, _ in parts):
        raise UsageError(f"{flag} takes NAME{separator}VALUE.")
    return {name.strip(): value.strip() for name, _, value in parts}
