"""What each server last said it offers, so that a turn can name that and start nothing."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.atomic import write_atomically
from kodik_cli.codec import load_json
from kodik_cli.mcp.config import Server
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.paths import Profile
from kodik_cli.text import fence

# The least that any provider takes.
_LONGEST_NAME = 64
_LONGEST_INSTRUCTIONS = 4000


class ServerTool(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]
    # By the server's own word.
    read_only: bool


class ServerPrompt(NamedTuple):
    name: str
    description: str
    # For each argument, in order, whether it is required.
    arguments: dict[str, bool]

    @property
    def word(self) -> str:
        return re.sub(r"\s", "-", self.name)

    @property
    def hint(self) -> str:
        return " ".join(
            n.upper() if must else f"[{n.upper()}]" for n, must in self.arguments.items()
        )

    def command(self, server: Server) -> str:
        return f"{server.prefix.split('__')[1]}:{self.word}"


class Listing(NamedTuple):
    # Whether the server needed the handshake of the revisions before 2026.
    is_legacy: bool
    tools: list[ServerTool]
    prompts: Sequence[ServerPrompt] = ()
    instructions: str = ""
    has_resources: bool = False

    def guide(self, server: Server) -> str:
        """Return the instructions as the model gets them."""
        text = self.instructions.strip()[:_LONGEST_INSTRUCTIONS]
        return text and f"The MCP server {server.name} says this of its tools:\n{fence(text)}"


# It stands beside the tools of a server that has resources.
READ_RESOURCE = ServerTool(
    "read_resource",
    "Read one of this server's resources by its uri. With no uri, list them.",
    {"type": "object", "properties": {"uri": {"type": "string"}}},
    True,
)


def fingerprint(server: Server) -> str:
    return digest_of(json.dumps([server.name, server.entry, str(server.root)]).encode())


def cached_listing(profile: Profile, server: Server) -> Listing | None:
    try:
        is_legacy, tools, prompts, *rest = load_json(_file(profile, server).read_bytes())
        tools, prompts = [ServerTool(*t) for t in tools], [ServerPrompt(*p) for p in prompts]
        return Listing(is_legacy, tools, prompts, *rest)
    except (OSError, ValueError, TypeError):
        return None


def save_listing(profile: Profile, server: Server, listing: Listing) -> None:
    with suppress(OSError):
        profile.create()
        data = json.dumps(listing).encode()
        write_atomically(_file(profile, server), data, mode=0o600, durable=False)


def by_full_name(server: Server, listing: Listing) -> dict[str, ServerTool]:
    """The tools that are on, by `mcp__SERVER__TOOL`. A long or taken name ends in a digest."""
    prefix, named = server.prefix, dict[str, ServerTool]()
    by_name = {tool.name: tool for tool in [READ_RESOURCE] * listing.has_resources + listing.tools}
    for own, tool in by_name.items():
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", own)
        name = prefix + plain
        if len(name) > _LONGEST_NAME or name in named or (plain != own and plain in by_name):
            name = f"{name[: _LONGEST_NAME - 9]}_{digest_of(ascii(own).encode())[:8]}"
        named[name] = tool
    return {name: tool for name, tool in named.items() if server.allows(tool.name)}


def _file(profile: Profile, server: Server) -> Path:
    return profile.cache / "mcp" / f"{fingerprint(server)}.json"
