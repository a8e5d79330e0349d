"""MCP servers as a source of tools. Nothing starts, and the SDK stays unloaded, until a call."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError, UsageError
from kodik_cli.mcp import pool
from kodik_cli.mcp.config import Server
from kodik_cli.mcp.listing import Listing, ServerTool, by_full_name, cached_listing, fingerprint
from kodik_cli.messages import ToolSpec
from kodik_cli.options import MODES
from kodik_cli.ports import Traits
from kodik_cli.providers.keys import masker, secret_variables
from kodik_cli.text import did_you_mean
from kodik_cli.tools.context import Environment
from kodik_cli.tools.definition import WRITING_MODES, ToolDefinition, ToolSource
from kodik_cli.values import value

if TYPE_CHECKING:
    from kodik_cli.mcp.connection import Connection
    from kodik_cli.tools.base import Tool

_LONGEST_DESCRIPTION = 2000


@value
class ServerSpec(ToolSpec):
    # What the tool's server says about the use of all its tools.
    guide: str = ""


class McpServers:
    """Holds the servers of one turn."""

    def __init__(self, servers: Iterable[Server], env: Environment, cancel: CancelToken) -> None:
        self.servers, self.env, self.cancel = list(servers), env, cancel
        # Why each server that was needed could not be used, by its name.
        self.failures: dict[str, str] = {}

    def tools(self) -> ToolSource:
        tools: dict[str, ToolDefinition] = {}
        for server in self.servers:
            listing = cached_listing(self.env.profile, server)
            tools |= self._definitions(server, listing) if listing else self._stand_in(server)
        return tools

    @contextmanager
    def using(self, server: Server) -> Iterator["Connection"]:
        try:
            connection = connect_to(server, self.env)
        except UsageError as error:
            self.failures[server.name] = str(error)
            raise ToolError(str(error)) from None
        try:
            yield connection
        finally:
            if connection.failure:
                self.failures[server.name] = connection.failure

    def _definitions(self, server: Server, listing: Listing) -> ToolSource:
        guide, renew = listing.guide(server), partial(self._renew, server)
        return {
            name: ToolDefinition(
                ServerSpec(name, tool.description[:_LONGEST_DESCRIPTION], tool.parameters, guide),
                Traits(modes=MODES if tool.read_only else WRITING_MODES, deferred="always"),
                partial(self._load, server, tool),
                renew=renew,
                full_name=server.full_name(tool.name),
            )
            for name, tool in by_full_name(server, listing).items()
        }

    def _renew(self, server: Server, cancel: CancelToken) -> ToolSource:
        if pool.is_running(fingerprint(server)):
            with suppress(ToolError), self.using(server) as connection:
                return self._definitions(server, connection.listing(cancel, renew=True))
        return {}

    def _stand_in(self, server: Server) -> ToolSource:
        def expand(cancel: CancelToken) -> ToolSource:
            with self.using(server) as connection:
                return self._definitions(server, connection.listing(cancel))

        def load() -> type["Tool"]:
            raise ToolError(f"Name one of the tools of the MCP server {server.name}.")

        description = f"The tools of the MCP server {server.name}, which has not listed them yet."
        spec = ToolSpec(f"{server.prefix}*", description, {"type": "object"})
        traits = Traits(deferred="always")
        full = server.full_name("*")
        return {spec.name: ToolDefinition(spec, traits, load, expand, server.program, None, full)}

    def _load(self, server: Server, tool: ServerTool) -> type["Tool"]:
        from kodik_cli.tools.mcp_call import tool_class

        return tool_class(server, tool, partial(self.using, server))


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
