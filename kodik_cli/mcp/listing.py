"""Each server's tools as it last listed them, so that a turn can name them and start nothing."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.atomic import write_atomically
from kodik_cli.codec import load_json
from kodik_cli.mcp.config import Server
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.paths import Profile

# The least that any provider takes.
_LONGEST_NAME = 64


class ServerTool(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]
    # By the server's own word.
    read_only: bool


class ToolListing(NamedTuple):
    # Whether the server needed the handshake of the revisions before 2026.
    is_legacy: bool
    tools: list[ServerTool]


def fingerprint(server: Server) -> str:
    return digest_of(json.dumps([server.name, server.entry, str(server.root)]).encode())


def cached_listing(profile: Profile, server: Server) -> ToolListing | None:
    try:
        is_legacy, tools = load_json(_file(profile, server).read_bytes())
        return ToolListing(is_legacy, [ServerTool(*tool) for tool in tools])
    except (OSError, ValueError, TypeError):
        return None


def save_listing(profile: Profile, server: Server, listing: ToolListing) -> None:
    with suppress(OSError):
        profile.create()
        data = json.dumps(listing).encode()
        write_atomically(_file(profile, server), data, mode=0o600, durable=False)


def by_full_name(server: Server, tools: Iterable[ServerTool]) -> dict[str, ServerTool]:
    """By `mcp__SERVER__TOOL`. A name that is too long, or is taken, ends in a digest."""
    prefix, named = server.prefix, dict[str, ServerTool]()
    by_name = {tool.name: tool for tool in tools}
    for own, tool in by_name.items():
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", own)
        name = prefix + plain
        if len(name) > _LONGEST_NAME or name in named or (plain != own and plain in by_name):
            name = f"{name[: _LONGEST_NAME - 9]}_{digest_of(ascii(own).encode())[:8]}"
        named[name] = tool
    return named


def _file(profile: Profile, server: Server) -> Path:
    return profile.cache / "mcp" / f"{fingerprint(server)}.json"
