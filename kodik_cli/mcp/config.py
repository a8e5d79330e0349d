"""The files that name MCP servers. A turn reads only the names; `entry.py` checks the rest."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.config import read_json_file
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.text import one_line, some_of
from kodik_cli.values import value

# Of two servers with one name, that of the later file counts.
WORKSPACE_FILES = (".cursor/mcp.json", ".mcp.json")
_LONGEST_NAME = 32


@value
class Server:
    name: str
    # As the file has it, with no variable filled in.
    entry: Any
    # The workspace that it serves, and where it was named.
    root: Path
    source: str

    @property
    def prefix(self) -> str:
        """What its tools' names start with. No other server's can, as no `__` is left inside."""
        word = re.sub(r"[^A-Za-z0-9-]+", "_", self.name)[:_LONGEST_NAME].strip("_")
        return f"mcp__{word or 'server'}__"

    @property
    def program(self) -> str:
        """The command line as it is written, for a person. Empty if the entry names none."""
        if not isinstance(self.entry, dict) or not self.entry.get("command"):
            return ""
        arguments = self.entry.get("args")
        words = [self.entry["command"], *(arguments if isinstance(arguments, list) else ())]
        return " ".join(map(str, words))

    @property
    def is_off(self) -> bool:
        entry = self.entry if isinstance(self.entry, dict) else {}
        return entry.get("disabled") is True or entry.get("enabled") is False


@value
class ServerFile:
    path: Path
    text: str
    document: dict[str, Any]

    @property
    def entries(self) -> dict[str, Any]:
        """VS Code's files call them `servers`."""
        key = "servers" if "servers" in self.document else "mcpServers"
        entries: dict[str, Any] = self.document.setdefault(key, {})
        return entries

    def servers(self, root: Path) -> list[Server]:
        return [Server(name, entry, root, str(self.path)) for name, entry in self.entries.items()]


def profile_file(profile: Profile) -> Path:
    return profile.root / "mcp.json"


def server_files(profile: Profile, root: Path | None) -> list[Path]:
    paths = [profile_file(profile), *(root / name for name in WORKSPACE_FILES if root)]
    return list(filter(os.path.lexists, paths))


def load_servers(
    profile: Profile, root: Path, trust: Trust | None, emit: Emit, extra: Mapping[str, Any] = {}
) -> list[Server]:
    """The servers in force. With no `trust`, the workspace's files are not read at all.

    `extra` holds a front end's own entries by name, in the form that the files have.
    """
    found: list[Server] = []
    for path in server_files(profile, root if trust else None):
        try:
            file = read_file(path)
        except UsageError as error:
            emit(Notice(f"{error} Its MCP servers are left out.", "warning"))
            continue
        names = [one_line(server.name, 40) for server in file.servers(root) if not server.is_off]
        what = f"MCP server{'s' if len(names) > 1 else ''} {some_of(names, 5)}"
        if path == profile_file(profile) or (
            names and trust and trust.admits(path, file.text, what)
        ):
            found += file.servers(root)
        else:
            # Switching a server off needs no trust.
            found += [server for server in file.servers(root) if server.is_off]
    found += [Server(name, entry, root, "this session") for name, entry in extra.items()]
    return _distinct(found, emit)


def read_file(path: Path) -> ServerFile:
    text, document = read_json_file(path)
    keys = document.keys() & {"mcpServers", "servers"} if isinstance(document, dict) else ()
    if document != {} and [type(document[key]) for key in keys] != [dict]:
        raise UsageError(f'{path} must hold one object "mcpServers", with each server by name.')
    return ServerFile(path, text, document)


def _distinct(servers: list[Server], emit: Emit) -> list[Server]:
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
    return [server for server in by_prefix.values() if not server.is_off]
