"""One run of a server: the SDK's asynchronous client behind calls that can be cancelled."""

import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError
from mcp.types import Implementation, ToolListChangedNotification
from pydantic import ValidationError

from kodik_cli import __version__
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError
from kodik_cli.mcp.config import as_table
from kodik_cli.mcp.listing import Listing, ServerPrompt, ServerTool
from kodik_cli.mcp.transports import Program, Remote
from kodik_cli.text import one_line

T = TypeVar("T")

# Many servers log a line on stdout and then answer all the same.
_TIMEOUT_AFTER_RUBBISH = 5
_MAX_RUBBISH_LINES = 1000
# Progress renews a call's time, but not for ever.
_MAX_RENEWALS = 30
_MAX_PAGES = 100
_NO_SUCH_METHOD = -32601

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
        self._progressed_at = 0.0
        self._wake = threading.Event()
        self._ready: Future[None] = Future()
        self._client = Client(
            peer.transport,
            mode="legacy" if is_legacy else "auto",
            client_info=Implementation(name="kodik", version=__version__),
            message_handler=self._hear,
            # The call has happened by then, so its result is worth more than a complaint.
            validate_tool_results=False,
            cache=None,
            middleware=[_mend_tools],
        )
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._stop = self._portal.call(anyio.CancelScope)
        self._life = self._portal.start_task_soon(self._hold_open)
        self._life.add_done_callback(lambda _: self._wake.set())

    @property
    def is_open(self) -> bool:
        return not (self._life.done() or (isinstance(self.peer, Program) and self.peer.has_ended))

    def await_start(self, seconds: float, cancel: CancelToken) -> None:
        # A launcher such as `npm start` may print a banner long before the server is up.
        self._wait(self._ready, seconds, seconds, cancel)

    def run(self, work: Callable[[Client], Awaitable[T]], seconds: float, cancel: CancelToken) -> T:
        self._rubbish_lines, self._rubbish_since = 0, None
        is_over = threading.Event()

        async def run_to_end() -> T:
            try:
                return await work(self._client)
            finally:
                is_over.set()

        task = self._portal.start_task_soon(run_to_end)
        try:
            return self._wait(task, seconds, _TIMEOUT_AFTER_RUBBISH, cancel)
        finally:
            # If it is still under way, the SDK tells the server to drop it.
            task.cancel()
            is_over.wait(0.5)

    def note_progress(self) -> None:
        self._progressed_at, self._rubbish_lines, self._rubbish_since = time.monotonic(), 0, None

    def close(self, grace: float) -> None:
        """Close the server's input, and give it `grace` seconds to end by itself."""
        self._portal.call(self._stop.cancel)
        if isinstance(self.peer, Program):
            self.peer.end(grace)
        wait([self._life], 6)
        self._stack.close()

    async def _hold_open(self) -> None:
        with self._stop:
            async with self._client:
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
        start = time.monotonic()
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
                renewed = min(max(start, self._progressed_at), start + _MAX_RENEWALS * seconds)
                deadline = renewed + seconds
                left = min(deadline, since + timeout if since else deadline) - time.monotonic()
                if left <= 0 or self._rubbish_lines > _MAX_RUBBISH_LINES:
                    if since:
                        raise ToolError(f"it printed {self._rubbish!r}, which is not MCP")
                    raise ToolError(f"it did not answer within {seconds:g} s")
                self._wake.wait(left)


async def all_pages(fetch: Callable[..., Awaitable[Any]], member: str) -> list[Any]:
    """Return a whole list, which is empty if the server does not know the method."""
    items, cursor = [], None
    for _ in range(_MAX_PAGES):
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            if error.code == _NO_SUCH_METHOD:
                return []
            raise
        items += getattr(page, member)
        if not (cursor := page.next_cursor):
            return items
    raise ToolError(f"its list of {member} goes on for more than {_MAX_PAGES} pages")


async def list_offers(client: Client) -> Listing:
    able, tools, prompts = client.server_capabilities, [], []
    for each in await all_pages(client.list_tools, "tools"):
        is_read_only = bool(each.annotations and each.annotations.read_only_hint)
        tools.append(ServerTool(each.name, each.description or "", each.input_schema, is_read_only))
    # A fault here must not cost the tools.
    with suppress(MCPError, ValidationError):
        for each in await all_pages(client.list_prompts, "prompts") if able.prompts else ():
            arguments = {given.name: bool(given.required) for given in each.arguments or ()}
            prompts.append(ServerPrompt(each.name, each.description or "", arguments))
    is_legacy = client.session.initialize_result is not None
    return Listing(is_legacy, tools, prompts, client.instructions or "", bool(able.resources))


async def _mend_tools(message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """Keep of each tool what kodik uses, in a valid form. The SDK refuses a list for one flaw."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(tools := result.get("tools"), list):
        return result
    named = (tool for tool in tools if isinstance(as_table(tool).get("name"), str))
    return result | {"tools": list(map(_mended, named))}


def _mended(tool: dict[str, Any]) -> dict[str, Any]:
    schema = as_table(tool.get("inputSchema")) | {"type": "object"}
    if "properties" in schema:
        schema["properties"] = {k: as_table(v) for k, v in as_table(schema["properties"]).items()}
    for key, kind in (("required", list), ("$schema", str)):
        if not isinstance(schema.get(key), kind):
            schema.pop(key, None)
    if "required" in schema:
        schema["required"] = list(map(str, schema["required"]))
    is_read_only = as_table(tool.get("annotations")).get("readOnlyHint") is True
    return {
        "name": tool["name"],
        "description": str(tool.get("description") or ""),
        "inputSchema": schema,
        "annotations": {"readOnlyHint": is_read_only},
    }
