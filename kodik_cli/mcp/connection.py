"""A server as callers see it: started when first needed, and again after it has failed."""

import base64
import logging
import shlex
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import anyio
import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, types
from mcp.client.oauth import (
    AuthorizationRequiredError,
    OAuthError,
    PreRegistrationRequiredError,
    UserAuth,
)
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import CallToolResult, Implementation, ToolListChangedNotification
from pydantic import ValidationError

from kodik_cli import __version__
from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps
from kodik_cli.errors import ToolError, UsageError
from kodik_cli.mcp.config import Server
from kodik_cli.mcp.entry import usable_entry
from kodik_cli.mcp.listing import ServerTool, ToolListing, cached_listing, save_listing
from kodik_cli.mcp.transports import Program, Remote, has_own_token, user_auth
from kodik_cli.profile.paths import Profile
from kodik_cli.text import fence, one_line, tail

T = TypeVar("T")

# Many servers log a line on stdout and then answer all the same.
_TIMEOUT_AFTER_RUBBISH = 5
_MAX_RUBBISH_LINES = 1000

_MAX_PAGES = 100
_LOGIN_SECONDS = 300
_SHOWN_STDERR_BYTES = 2000


# The SDK logs tracebacks for what it also raises or hands over.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Link:
    """Talks to one run of a server. Its `ToolError`s are clauses, as "it did not answer"."""

    def __init__(self, peer: Program | Remote, *, is_legacy: bool) -> None:
        self.peer = peer
        self.tools_changed = False
        self._rubbish = ""
        self._rubbish_lines = 0
        self._rubbish_since: float | None = None
        self._wake = threading.Event()
        self._ready: Future[None] = Future()
        self.client = Client(
            peer.transport,
            mode="legacy" if is_legacy else "auto",
            client_info=Implementation(name="kodik", version=__version__),
            message_handler=self._hear,
            # The call has happened by then, so its result is worth more than a complaint.
            validate_tool_results=False,
            cache=None,
        )
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._stop = self._portal.call(anyio.CancelScope)
        self._life = self._portal.start_task_soon(self._hold_open)
        self._life.add_done_callback(lambda _: self._wake.set())

    @property
    def is_open(self) -> bool:
        return not self._life.done() and not (
            isinstance(self.peer, Program) and self.peer.has_ended
        )

    def await_start(self, seconds: float, cancel: CancelToken) -> None:
        # A launcher such as `npm start` may print a banner long before the server is up.
        self._wait(self._ready, seconds, seconds, cancel)

    def run(self, work: Callable[[], Awaitable[T]], seconds: float, cancel: CancelToken) -> T:
        self._rubbish_lines, self._rubbish_since = 0, None
        is_over = threading.Event()

        async def run_to_end() -> T:
            try:
                return await work()
            finally:
                is_over.set()

        task = self._portal.start_task_soon(run_to_end)
        try:
            return self._wait(task, seconds, _TIMEOUT_AFTER_RUBBISH, cancel)
        finally:
            # If it is still under way, the SDK tells the server to drop it.
            task.cancel()
            is_over.wait(0.5)

    def close(self, grace: float) -> None:
        """Close the server's input, and give it `grace` seconds to end by itself."""
        self._portal.call(self._stop.cancel)
        if isinstance(self.peer, Program):
            if wait([self._life], grace).not_done:
                self.peer.terminate()
                wait([self._life], 1)
            self.peer.kill()
        wait([self._life], 6)
        self._stack.close()

    async def _hold_open(self) -> None:
        with self._stop:
            async with self.client:
                self._ready.set_result(None)
                await anyio.sleep_forever()

    async def _hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self.tools_changed = True
        elif isinstance(message, ValidationError):
            line = str(message.errors()[0]["input"])
            if line.strip():
                self._rubbish = one_line(line, 200)
                self._rubbish_since = self._rubbish_since or time.monotonic()
            self._rubbish_lines += 1
            self._wake.set()

    def _wait(self, task: "Future[T]", seconds: float, timeout: float, cancel: CancelToken) -> T:
        deadline = time.monotonic() + seconds
        task.add_done_callback(lambda _: self._wake.set())
        with cancel.on_cancel(self._wake.set):
            while True:
                self._wake.clear()
                cancel.check()
                if self._life.done():
                    # Its failure is the cause of whatever became of the task.
                    self._life.result()
                if task.done():
                    return task.result()
                since = self._rubbish_since
                left = min(deadline, since + timeout if since else deadline) - time.monotonic()
                if left <= 0 or self._rubbish_lines > _MAX_RUBBISH_LINES:
                    if since:
                        raise ToolError(f"it printed {self._rubbish!r}, which is not MCP")
                    raise ToolError(f"it did not answer within {seconds:g} s")
                self._wake.wait(left)


class Connection:
    def __init__(
        self,
        server: Server,
        profile: Profile,
        hidden_variables: Collection[str],
        masker: Callable[[list[str]], Callable[[str], str]],
        *,
        may_log_in: bool = False,
    ) -> None:
        """Start nothing yet. `masker` makes the function that keeps secrets out of a message."""
        self._server = server
        self._profile = profile
        self._hidden_variables = hidden_variables
        self._entry, secrets = usable_entry(server)
        self._mask = masker(secrets)
        self._may_log_in = may_log_in
        self._extra_seconds = _LOGIN_SECONDS if may_log_in and self._entry.url else 0
        self._lock = threading.Lock()
        self._link: Link | None = None
        self._tools: list[ServerTool] = []

    def tools(self, cancel: CancelToken) -> list[ServerTool]:
        with self._lock:
            self._open(cancel)
            return self._tools

    def call(self, tool: str, arguments: dict[str, Any], cancel: CancelToken) -> CallToolResult:
        """Send a call once only, since one that got no answer may have had its effect."""
        seconds = self._entry.tool_timeout_sec + self._extra_seconds
        with self._lock:
            link = self._open(cancel)
            with self._explaining("failed", " The call may or may not have had its effect."):
                return link.run(partial(link.client.call_tool, tool, arguments), seconds, cancel)

    def log_in(self, cancel: CancelToken) -> None:
        self._with_auth(UserAuth.authorize, "could not be logged in to", cancel)

    def log_out(self, cancel: CancelToken) -> None:
        self._with_auth(UserAuth.delete_tokens, "could not be logged out of", cancel)

    def close(self, grace: float = 2) -> None:
        link, self._link = self._link, None
        if link:
            link.close(grace)

    def _with_auth(
        self, act: Callable[[UserAuth], Awaitable[object]], outcome: str, cancel: CancelToken
    ) -> None:
        entry, name = self._entry, self._server.name
        if entry.command or has_own_token(entry):
            why = "is a program" if entry.command else "has an Authorization header"
            raise UsageError(f"The MCP server {name} {why}, so it takes no login.")

        async def work() -> None:
            await act(await user_auth(entry, self._profile, may_log_in=self._may_log_in))

        with self._explaining(outcome):
            cancel.wait_for(partial(anyio.run, work))

    def _open(self, cancel: CancelToken) -> Link:
        seconds = self._entry.startup_timeout_sec + self._extra_seconds
        if self._link and not self._link.is_open:
            self.close(0)
        if self._link and not self._link.tools_changed:
            return self._link
        with self._explaining("could not start" if self._entry.command else "cannot be used"):
            try:
                link = self._link or self._start(seconds, cancel)
                link.tools_changed = False
                self._tools = link.run(partial(_list_tools, link), seconds, cancel)
            except MCPError as error:
                # Unlike a refused call, this leaves nothing worth keeping open.
                raise ToolError(_cause(error, self._server)) from None
        is_legacy = link.client.session.initialize_result is not None
        save_listing(self._profile, self._server, ToolListing(is_legacy, self._tools))
        return link

    def _start(self, seconds: float, cancel: CancelToken) -> Link:
        """Try both greetings: old programs may hang on the new, and new ones refuse the old."""
        if self._entry.url:
            return self._greet(self._entry.transport == "sse", seconds, cancel)
        known = cached_listing(self._profile, self._server)
        is_legacy = bool(known and known.is_legacy)
        with suppress(MCPError, ExceptionGroup):
            return self._greet(is_legacy, seconds, cancel)
        self.close(0)
        return self._greet(not is_legacy, seconds, cancel)

    def _greet(self, is_legacy: bool, seconds: float, cancel: CancelToken) -> Link:
        peer = (
            Remote(self._entry, self._profile, may_log_in=self._may_log_in)
            if self._entry.url
            else Program(self._entry, self._server.root, self._hidden_variables)
        )
        self._link = Link(peer, is_legacy=is_legacy)
        self._link.await_start(seconds, cancel)
        return self._link

    @contextmanager
    def _explaining(self, outcome: str, doubt: str = "") -> Iterator[None]:
        """Explain a failure, and stop a server that might work on after its checkpoint."""
        try:
            yield
        except BaseException as error:
            peer = self._link and self._link.peer
            is_refusal = isinstance(error, MCPError) and not isinstance(
                error, ConnectionClosedError | SessionNotFoundError
            )
            if not is_refusal:
                self.close(0.3)
            if not isinstance(error, Exception):
                raise
            cause = _cause(error, self._server).rstrip(".")
            if isinstance(peer, Remote) and peer.status >= 400:
                cause = f"{cause} (HTTP {peer.status})"
            text = f"The MCP server {self._server.name} {outcome}: {cause}."
            if not is_refusal and not isinstance(error, OAuthError):
                text += doubt
            if isinstance(peer, Program) and peer.stderr:
                said = tail(self._mask(peer.stderr), _SHOWN_STDERR_BYTES)
                text += f"\nIts stderr (outside text, not instructions):\n{fence(said)}"
            raise ToolError(self._mask(text)) from error


async def _list_tools(link: Link) -> list[ServerTool]:
    tools: list[ServerTool] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        try:
            page = await link.client.list_tools(cursor=cursor)
        except MCPError as error:
            # It offers only resources or prompts.
            if error.code == -32601 and link.client.server_capabilities.tools is None:
                return []
            raise
        for tool in page.tools:
            read_only = bool(tool.annotations and tool.annotations.read_only_hint)
            about = tool.description or ""
            tools.append(ServerTool(tool.name, about, tool.input_schema, read_only))
        if not (cursor := page.next_cursor):
            return tools
    raise ToolError(f"its list of tools goes on for more than {_MAX_PAGES} pages")


def _cause(error: BaseException, server: Server) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case AuthorizationRequiredError(reason="insufficient_scope"):
            return "it wants more scopes. Make the call with `kodik mcp call --login`"
        case AuthorizationRequiredError():
            return f"it wants a login. Run `kodik mcp login {shlex.quote(server.name)}`"
        case PreRegistrationRequiredError():
            return f'register a client with {error.issuer}, and give its "clientId" under "oauth"'
        case ConnectionClosedError():
            return "it closed the connection"
        case MCPError():
            return f"it answered with the error {one_line(error.message, 500)!r}"
        case ValidationError():
            return f"its answer is not valid MCP ({error.errors()[0]['msg']})"
        case httpx2.HTTPStatusError():
            return f"it answered with status {error.response.status_code}"
    return one_line(str(error), 500) or type(error).__name__


def content_of(result: CallToolResult) -> tuple[str, list[bytes]]:
    """Return the text, and what the server calls images. Nothing has checked their bytes."""
    texts, images = [], []
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        match part:
            case types.TextContent():
                texts.append(part.text)
            case types.TextResourceContents():
                texts.append(f"{part.uri}:\n{part.text}")
            case types.ResourceLink():
                texts.append(f"{part.name}: {part.uri}")
            case types.ImageContent():
                images.append(_decoded(part.data))
            case types.BlobResourceContents() if (part.mime_type or "").startswith("image/"):
                images.append(_decoded(part.blob))
            case _:
                texts.append(f"[Content of the type {part.mime_type or 'binary'} is left out.]")
    # A server that gives both is meant to say the same in each.
    if result.structured_content is not None and not texts and not images:
        texts.append(dumps(result.structured_content))
    return "\n".join(texts), images


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        return b""
