"""The ways to a server: a program's stdin and stdout, or an address."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.oauth import (
    FileOAuthStore,
    OAuthApp,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter
from pydantic import TypeAdapter

from kodik_cli.atomic import write_atomically
from kodik_cli.errors import ToolError
from kodik_cli.mcp.entry import OAuth, ServerEntry
from kodik_cli.processes.process import Watchdog
from kodik_cli.processes.programs import outside_environment, python_command
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.paths import Profile

_KEPT_BYTES = 4000
_LONGEST_MESSAGE = 32 << 20
_TOO_LONG = f"it sent a message of more than {_LONGEST_MESSAGE >> 20} MiB"
# How long output may trail the exit, since a child of the server may hold the pipe open.
_TRAILING_SECONDS = 0.25


class Program:
    def __init__(self, entry: ServerEntry, root: Path, environment: Mapping[str, str]) -> None:
        environment = {**environment, **entry.variables}
        cwd, pipe = root / entry.cwd, subprocess.PIPE
        program = _locate(entry.command, cwd, environment.get("PATH"))
        self._child = subprocess.Popen(
            [program, *entry.args],
            **dict.fromkeys(("stdin", "stdout", "stderr"), cast(Any, pipe)),
            bufsize=0,
            cwd=cwd,
            env=environment,
            start_new_session=True,
        )
        # Why kodik itself ended the connection.
        self.fault = ""
        self._said = b""
        self._lock = threading.Lock()
        self._watchdog: Watchdog | None = Watchdog(None)
        self._watchdog.watch(self._child.pid)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self.transport = self._open()

    @property
    def stderr(self) -> str:
        """Return the end of what it has written there."""
        return self._said.decode(errors="replace").strip()

    @property
    def has_ended(self) -> bool:
        return self._child.poll() is not None

    def end(self, grace: float) -> None:
        """Give it `grace` seconds to end by itself. Then stop it, with all that it has started."""
        with self._lock:
            watchdog, self._watchdog = self._watchdog, None
        if watchdog is None:
            return
        try:
            self._child.wait(grace)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(self._child.pid, signal.SIGTERM)
                self._child.wait(1)
        watchdog.close()
        self._listener.join(0.5)

    def _listen(self) -> None:
        with cast(IO[bytes], self._child.stderr) as pipe:
            while data := pipe.read(65536):
                self._said = (self._said + data)[-_KEPT_BYTES:]

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Any]:
        heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        stdin, stdout = cast(IO[bytes], self._child.stdin), cast(IO[bytes], self._child.stdout)
        # It outlasts the rest, since the last message may be the one that cancels a call.
        sending = anyio.CancelScope(shield=True)
        with stdin, stdout, heard, incoming, outgoing, to_send:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._receive, stdout.fileno(), heard)
                tasks.start_soon(_send, stdin.fileno(), to_send, sending)
                tasks.start_soon(self._await_exit, heard)
                try:
                    yield incoming, outgoing
                finally:
                    outgoing.close()
                    sending.deadline = anyio.current_time() + _TRAILING_SECONDS
                    tasks.cancel_scope.cancel()

    async def _await_exit(self, heard: MemoryObjectSendStream[Any]) -> None:
        await anyio.to_thread.run_sync(self._child.wait, abandon_on_cancel=True)
        await anyio.sleep(_TRAILING_SECONDS)
        heard.close()

    async def _receive(
        self, pipe: int, heard: MemoryObjectSendStream[SessionMessage | Exception]
    ) -> None:
        line = bytearray()
        with heard, suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            while True:
                await anyio.wait_readable(pipe)
                if not (data := os.read(pipe, 1 << 20)):
                    return
                *ends, rest = data.split(b"\n")
                for end in ends:
                    await heard.send(_parse(line + end))
                    line.clear()
                line += rest
                if len(line) > _LONGEST_MESSAGE:
                    self.fault = _TOO_LONG
                    return


def _parse(line: bytearray) -> SessionMessage | Exception:
    text = line.decode("utf-8-sig", errors="replace")
    try:
        return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
    except ValueError as error:
        return error


async def _send(
    pipe: int, messages: MemoryObjectReceiveStream[SessionMessage], scope: anyio.CancelScope
) -> None:
    os.set_blocking(pipe, False)
    with scope:
        async for each in messages:
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            data = memoryview(f"{text}\n".encode())
            # The end of its output, or its exit, tells the caller.
            with suppress(BrokenPipeError):
                while data:
                    await anyio.wait_writable(pipe)
                    data = data[os.write(pipe, data) :]


def _locate(command: str, cwd: Path, path: str | None) -> str:
    if not cwd.is_dir():
        raise ToolError(f"there is no folder {cwd}")
    found = shutil.which(str(cwd / command) if "/" in command else command, path=path)
    if found is None:
        hint = ', and its arguments belong in "args"' if " " in command else ""
        if own := shutil.which(command):
            hint = f" outside the workspace. To run {own}, give that path"
        raise ToolError(f"there is no program {command!r}{hint}")
    return os.path.abspath(found)


class Remote:
    def __init__(self, entry: ServerEntry, profile: Profile, *, may_log_in: bool) -> None:
        # Of the latest message that was sent. The SDK's errors leave it out.
        self.status = 200
        self.transport = self._open(entry, profile, may_log_in)

    @asynccontextmanager
    async def _open(
        self, entry: ServerEntry, profile: Profile, may_log_in: bool
    ) -> AsyncIterator[Any]:
        auth, limit = None, cast(Any, {"max_sse_event_size": _LONGEST_MESSAGE})
        if not has_own_token(entry):
            auth = await user_auth(entry, profile, may_log_in=may_log_in)
        if entry.transport == "sse":
            async with sse_client(entry.url, entry.headers, auth=auth, **limit) as streams:
                yield streams
            return
        # The caller keeps the time.
        client = httpx2.AsyncClient(headers=entry.headers, auth=auth, timeout=None)
        client.event_hooks["response"].append(self._note_status)
        transport = streamable_http_client(entry.url, http_client=client, **limit)
        async with client, transport as streams:
            yield streams

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code
        if "event-stream" not in response.headers.get("content-type", ""):
            response.stream = _Bounded(cast(httpx2.AsyncByteStream, response.stream))


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            if (size := size + len(chunk)) > _LONGEST_MESSAGE:
                raise ToolError(_TOO_LONG)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


def helper_headers(command: str, root: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the headers that an entry's `headersHelper` prints as a JSON object."""
    options: Any = {"stdin": subprocess.DEVNULL, "cwd": root, "env": environment, "timeout": 10}
    try:
        printed = subprocess.run(command, shell=True, capture_output=True, check=True, **options)
        return TypeAdapter(dict[str, str]).validate_json(printed.stdout)
    except subprocess.SubprocessError as error:
        raise ToolError(f"its headersHelper failed: {error}") from None
    except ValueError:
        raise ToolError("its headersHelper printed no JSON object of texts") from None


def has_own_token(entry: ServerEntry) -> bool:
    return "authorization" in map(str.lower, entry.headers)


async def user_auth(entry: ServerEntry, profile: Profile, *, may_log_in: bool) -> UserAuth:
    """Return what sends the stored token and renews it. Only `may_log_in` opens a browser."""
    oauth, folder = entry.oauth or OAuth(), profile.root / "mcp"
    profile.create()

    def auth_with(settings: ServerSettings) -> UserAuth:
        app = OAuthApp(
            "kodik",
            store=FileOAuthStore(folder, encryption_key=None),
            authorization_handler=partial(authorize_in_browser, open_url=_open_browser)
            if may_log_in
            else None,
            client_metadata_url=oauth.client_metadata_url,
            server_settings={entry.url: settings},
        )
        return app.auth(entry.url, user_id="local")

    port = oauth.callback_port
    settings = ServerSettings(
        issuer=oauth.issuer,
        scopes=oauth.scopes.split() if isinstance(oauth.scopes, str) else oauth.scopes,
        redirect_uri=f"http://localhost:{port}/callback" if port else None,
        allow_fixed_redirect_uri=bool(port),
    )
    if not oauth.client_id:
        return auth_with(settings)
    # The first login fixes the issuer, so that the server cannot send the secret elsewhere later.
    pin = folder / f"issuer-{digest_of(f'{entry.url} {oauth.client_id}'.encode())}"
    issuer = oauth.issuer or (pin.read_text() if pin.exists() else None)
    if issuer is None:
        if not may_log_in:
            return auth_with(settings)
        issuer = (await auth_with(settings).discover()).authorization_server.issuer
        write_atomically(pin, issuer.encode(), mode=0o600)
    client = RegisteredClient(
        issuer=issuer, client_id=oauth.client_id, client_secret=oauth.client_secret
    )
    return auth_with(replace(settings, client=client))


async def _open_browser(url: str) -> None:
    sys.stderr.write(f"To log in, open {url}\n")
    # In a process of its own, so that it finds no browser in the workspace.
    command, nothing = python_command("webbrowser", url), subprocess.DEVNULL
    opener = subprocess.Popen(command, stdin=nothing, stdout=nothing, env=outside_environment())
    threading.Thread(target=opener.wait, daemon=True).start()
