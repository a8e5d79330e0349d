import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from kodik_cli.commands.common import load_setup, parse_arguments
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import JsonArgument, Repeated, argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.errors import KodikError, NotFoundError, ToolError, UsageError
from kodik_cli.mcp.config import Server, profile_file, read_file, server_files
from kodik_cli.mcp.entry import literal_secret, write_server, written_entry
from kodik_cli.mcp.listing import READ_RESOURCE, by_full_name, cached_listing
from kodik_cli.text import counted, did_you_mean, one_line
from kodik_cli.tools.mcp_source import connect_to

if TYPE_CHECKING:
    from kodik_cli.mcp.connection import Connection

verbs = Verbs()

ServerArgument = Annotated[str, argument("SERVER", "A server's name.")]
OneOrAll = Annotated[str | None, argument("SERVER", "A server; else all.")]
InWorkspace = Annotated[
    bool, option("--workspace", "Use the workspace's .mcp.json, not the profile's file.")
]


@verbs.add(
    "add",
    "kodik mcp add git -- uvx mcp-server-git",
    "kodik mcp add docs https://x.test/mcp --header 'Authorization: Bearer ${KEY}'",
)
def add(
    invocation: Invocation,
    name: Annotated[str, argument("NAME", "What to call the server.")],
    target: Annotated[
        list[str], argument("COMMAND", "A URL or, after --, a program and its words.")
    ],
    variables: Annotated[
        Repeated, option("-e, --env NAME=VALUE", "Give the program a variable.")
    ] = None,
    headers: Annotated[
        Repeated, option("-H, --header NAME:VALUE", "Send a header to the URL.")
    ] = None,
    workspace: InWorkspace = False,
) -> None:
    """Add a server. Nothing is started."""
    root = invocation.workspace.root
    path = root / ".mcp.json" if workspace else profile_file(invocation.profile)
    entry = _new_entry(target, _pairs(variables, "=", "--env"), _pairs(headers, ":", "--header"))
    server = Server(name, entry, root, str(path))
    if server.prefix != f"mcp__{name}__":
        raise UsageError(
            f"A server's name has up to 32 letters, digits, - and single _ inside, not {name!r}."
        )
    checked = written_entry(server)
    if workspace and (part := literal_secret(checked)):
        raise UsageError(
            f"{part} seems to hold a secret, and .mcp.json gets committed. Put '${{VARIABLE}}' in "
            "its place, with the single quotes, or leave out --workspace to keep it private."
        )
    write_server(invocation.profile, root, path, name, entry)
    in_force = {each.name: each.source for each in load_setup(invocation)[1]}
    if in_force.get(name) != str(path):
        why = "another file switches it off or has one of that name"
        why += f", {path} is not trusted, or other_agents is off" * workspace
        invocation.output.warn(f"This server is not in force: {why}.")
    message = f"Added {name} to {path}. Try it with `kodik mcp tools {name}`."
    invocation.output.done({"name": name, "path": str(path)}, message)


@verbs.add("remove", "kodik mcp remove git")
def remove(invocation: Invocation, name: ServerArgument, workspace: InWorkspace = False) -> None:
    """Remove a server."""
    profile, root = invocation.profile, invocation.workspace.root
    known = server_files(profile, root, other_agents=workspace)
    files = [path for path, in_workspace in known.items() if in_workspace == workspace]
    named = [each for path in files for each in read_file(path, root).servers(root)]
    path = next((Path(each.source) for each in reversed(named) if each.name == name), None)
    if path is None:
        hint = "" if workspace else " For one of the workspace, pass --workspace."
        place = "workspace" if workspace else "profile"
        raise NotFoundError(f"The {place} has no MCP server {name!r}.{hint}")
    write_server(profile, root, path, name, None)
    invocation.output.done({"name": name, "path": str(path)}, f"Removed {name} from {path}.")


@verbs.add("list", "kodik mcp list")
def list_(invocation: Invocation) -> None:
    """Show the servers in force, without starting any."""
    entries = []
    for server in load_setup(invocation)[1]:
        try:
            entry = written_entry(server)
        except UsageError as error:
            invocation.output.warn(str(error))
            continue
        listing = cached_listing(invocation.profile, server)
        entries.append(
            {
                "name": server.name,
                "transport": entry.transport,
                "target": entry.target,
                "tools": len(by_full_name(server, listing)) if listing else None,
                "source": server.source,
            }
        )
    rows = (["?" if cell is None else cell for cell in entry.values()] for entry in entries)
    invocation.output.table(entries, ("server", "transport", "target", "tools", "source"), rows)


@verbs.add("tools", "kodik mcp tools", "kodik mcp tools git --json")
def tools(invocation: Invocation, name: OneOrAll = None) -> int:
    """Ask the servers for their tools, and renew the cached lists.

    The exit code is 1 if a server fails. The others' tools are shown all the same.
    """

    def entries_of(server: Server, connection: "Connection") -> Iterator[dict[str, Any]]:
        for full_name, tool in by_full_name(server, connection.listing(invocation.cancel)).items():
            yield {**tool._asdict(), "name": full_name, "server": server.name, "tool": tool.name}

    entries, has_failed = _gather(invocation, name, entries_of)
    rows = (
        (e["name"], "read-only" if e["read_only"] else "may write", one_line(e["description"]))
        for e in entries
    )
    invocation.output.table(entries, ("tool", "access", "description"), rows)
    return int(has_failed)


@verbs.add("resources", "kodik mcp resources docs")
def resources(invocation: Invocation, name: OneOrAll = None) -> int:
    """Ask the servers for their resources, which a message can mention as @SERVER:URI."""

    def entries_of(server: Server, connection: "Connection") -> Iterator[dict[str, Any]]:
        if connection.listing(invocation.cancel).has_resources:
            for each in connection.resources(invocation.cancel):
                yield {"server": server.name, **each}

    entries, has_failed = _gather(invocation, name, entries_of)
    rows = (
        (f"@{e['server']}:{e['uri']}", one_line(e["description"] or e["name"])) for e in entries
    )
    invocation.output.table(entries, ("mention", "description"), rows)
    return int(has_failed)


@verbs.add("prompts", "kodik mcp prompts docs")
def prompts(invocation: Invocation, name: OneOrAll = None) -> int:
    """Ask the servers for their prompts, which a message can call as /SERVER:NAME."""

    def entries_of(server: Server, connection: "Connection") -> Iterator[dict[str, Any]]:
        for each in connection.listing(invocation.cancel).prompts:
            command = f"/{each.command(server)} {each.hint}".strip()
            yield {"server": server.name, **each._asdict(), "command": command}

    entries, has_failed = _gather(invocation, name, entries_of)
    rows = ((entry["command"], one_line(entry["description"])) for entry in entries)
    invocation.output.table(entries, ("command", "description"), rows)
    return int(has_failed)


def _gather(
    invocation: Invocation,
    name: str | None,
    entries_of: Callable[[Server, "Connection"], Iterator[dict[str, Any]]],
) -> tuple[list[dict[str, Any]], bool]:
    """Return the entries of one server or of all, and whether any of all has failed."""
    env, servers = load_setup(invocation)
    entries: list[dict[str, Any]] = []
    has_failed = False
    for server in servers if name is None else [_find(servers, name)]:
        try:
            entries += entries_of(server, connect_to(server, env))
        except KodikError as error:
            if name is not None:
                raise
            invocation.output.error(str(error))
            has_failed = True
    return entries, has_failed


@verbs.add("call", """kodik mcp call git git_status '{"repo_path": "."}'""")
def call(
    invocation: Invocation,
    name: ServerArgument,
    tool: Annotated[str, argument("NAME", "One of the server's tools.")],
    arguments: JsonArgument = "{}",
    may_log_in: Annotated[
        bool, option("--login", "Open a browser if the server wants a login or more scopes.")
    ] = False,
) -> int:
    """Call a server's tool, and print its text.

    This is your own act: it needs no approval, and no checkpoint can take it back. The exit code
    is 1 if the tool reports an error.
    """
    from kodik_cli.mcp.content import content_of

    values = _json_object(sys.stdin.read() if arguments == "-" else arguments)
    env, servers = load_setup(invocation)
    server, output = _find(servers, name), invocation.output
    connection = connect_to(server, env, may_log_in=may_log_in)
    if not server.allows(tool) and not tool.startswith(server.prefix):
        raise UsageError(f"An entry of the MCP server {name} switches {tool} off.")
    listed = by_full_name(server, connection.listing(invocation.cancel))
    own_names = [each.name for each in listed.values()]
    if tool not in own_names and tool not in listed:
        near = did_you_mean(tool, own_names) or f" See `kodik mcp tools {name}`."
        raise NotFoundError(f"The MCP server {name} has no tool {tool!r}.{near}")
    chosen = next((each for each in listed.values() if each.name == tool), None) or listed[tool]
    if chosen is READ_RESOURCE:
        result = connection.read(values.get("uri"), invocation.cancel)
    else:
        result = connection.call(chosen.name, values, invocation.cancel)
    text, images = content_of(result.content, result.structured_content)
    if result.is_error and not output.json:
        raise ToolError(text or f"{tool} reported an error, and gave no reason.")
    sent = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    data = {"ok": not result.is_error, "text": text, "content": sent["content"]}
    output.result(data | {"structured": result.structured_content}, text)
    if images and not output.json:
        output.note(f"The result also has {counted(len(images), 'image')}, which --json gives.")
    return int(result.is_error)


@verbs.add("login", "kodik mcp login docs")
def login(invocation: Invocation, name: ServerArgument) -> None:
    """Log in to a server with OAuth, in your browser."""
    env, servers = load_setup(invocation)
    connection = connect_to(_find(servers, name), env, may_log_in=True)
    connection.log_in(invocation.cancel)
    count = len(connection.listing(invocation.cancel).tools)
    message = f"Logged in to {name}, which has {counted(count, 'tool')}."
    invocation.output.done({"name": name, "tools": count}, message)


@verbs.add("logout", "kodik mcp logout docs")
def logout(invocation: Invocation, name: ServerArgument) -> None:
    """Revoke and delete a server's OAuth tokens."""
    env, servers = load_setup(invocation)
    connect_to(_find(servers, name), env).log_out(invocation.cancel)
    invocation.output.done({"name": name}, f"Logged out of {name}.")


def _find(servers: list[Server], name: str) -> Server:
    by_name = {server.name: server for server in servers}
    if name not in by_name:
        near = did_you_mean(name, by_name) or " See `kodik mcp list`. A file may switch it off."
        raise NotFoundError(f"No MCP server {name!r} is in force.{near}")
    return by_name[name]


def _new_entry(
    target: list[str], variables: dict[str, str], headers: dict[str, str]
) -> dict[str, Any]:
    first, *rest = target
    if re.match(r"https?://", first, re.IGNORECASE):
        if rest or variables:
            raise UsageError("A URL takes neither further words nor --env.")
        return {"type": "http", "url": first} | ({"headers": headers} if headers else {})
    if headers:
        raise UsageError("--header needs a URL that starts with http:// or https://.")
    return {"command": first, "args": rest} | ({"env": variables} if variables else {})


def _pairs(given: list[str] | None, separator: str, option: str) -> dict[str, str]:
    parts = [text.partition(separator) for text in given or ()]
    if not all(name.strip() and found for name, found, _ in parts):
        raise UsageError(f"{option} takes NAME{separator}VALUE.")
    return {name.strip(): value.strip() for name, _, value in parts}


def _json_object(text: str) -> dict[str, Any]:
    values = parse_arguments(text.lstrip("\ufeff"))
    if not isinstance(values, dict):
        raise UsageError("""The arguments must be a JSON object, such as '{"path": "."}'.""")
    return values
