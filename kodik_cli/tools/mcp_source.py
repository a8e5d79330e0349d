"""MCP servers as a source of tools. Nothing starts, and the SDK stays unloaded, until a call."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError, UsageError
from kodik_cli.mcp import pool
from kodik_cli.mcp.config import Server
from kodik_cli.mcp.listing import ServerTool, by_full_name, cached_listing, fingerprint
from kodik_cli.messages import ToolSpec
from kodik_cli.options import MODES
from kodik_cli.ports import Traits
from kodik_cli.providers.keys import masker, secret_variables
from kodik_cli.text import did_you_mean
from kodik_cli.tools.context import Environment
from kodik_cli.tools.definition import WRITING_MODES, ToolDefinition, ToolSource

if TYPE_CHECKING:
    from kodik_cli.mcp.connection import Connection
    from kodik_cli.tools.base import Tool

_LONGEST_DESCRIPTION = 2000


def mcp_tools(servers: Iterable[Server], env: Environment) -> ToolSource:
    tools: dict[str, ToolDefinition] = {}
    for server in servers:
        listing = cached_listing(env.profile, server)
        tools |= _definitions(server, listing.tools) if listing else _stand_in(server, env)
    return tools


def unmatched(patterns: Iterable[str], tools: ToolSource) -> Iterator[str]:
    """A sentence for each name or pattern of MCP tools that can mean none of these."""
    for pattern in patterns:
        if pattern.startswith("mcp__") and not any(
            fnmatchcase(name, pattern) or fnmatchcase(pattern, name) for name in tools
        ):
            names = [name for name in tools if name.startswith("mcp__")]
            wildcards = (f"mcp__{name.split('__')[1]}__*" for name in names)
            near = did_you_mean(pattern, sorted({*wildcards, *names}))
            yield f"No MCP tool matches {pattern!r}.{near or ' See `kodik tools list`.'}"


def connect_to(server: Server, env: Environment, *, may_log_in: bool = False) -> "Connection":
    from kodik_cli.mcp.connection import Connection

    hidden = secret_variables(env.settings)
    fresh = Connection(server, env.profile, hidden, masker, may_log_in=may_log_in)
    return pool.shared(fingerprint(server), fresh)


def _definitions(server: Server, tools: Iterable[ServerTool]) -> ToolSource:
    return {
        name: ToolDefinition(
            ToolSpec(name, tool.description[:_LONGEST_DESCRIPTION], tool.parameters),
            Traits(modes=MODES if tool.read_only else WRITING_MODES, deferred="always"),
            partial(_load, server, tool),
        )
        for name, tool in by_full_name(server, tools).items()
    }


def _stand_in(server: Server, env: Environment) -> ToolSource:
    def expand(cancel: CancelToken) -> ToolSource:
        try:
            return _definitions(server, connect_to(server, env).tools(cancel))
        except UsageError as error:
            raise ToolError(str(error)) from None

    def load() -> type["Tool"]:
        raise ToolError(f"Name one of the tools of the MCP server {server.name}.")

    description = f"The tools of the MCP server {server.name}, which has not listed them yet."
    spec = ToolSpec(f"{server.prefix}*", description, {"type": "object"})
    traits = Traits(deferred="always")
    return {spec.name: ToolDefinition(spec, traits, load, expand, server.program)}


def _load(server: Server, tool: ServerTool) -> type["Tool"]:
    from kodik_cli.tools.mcp_call import tool_class

    return tool_class(server, tool, partial(connect_to, server))
