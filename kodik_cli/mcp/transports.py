"""The ways to a server: a program's stdin and stdout, or an address."""

import os
import shutil
import signal
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from mcp import StdioServerParameters, stdio_client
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

from kodik_cli.atomic import write_atomically
from kodik_cli.errors import ToolError
from kodik_cli.mcp.entry import OAuth, ServerEntry
from kodik_cli.processes.process import Watchdog
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.paths import Profile

_KEPT_BYTES = 4000
# The SDK does not tell which process it started, so the process says so before it turns into the
# server. A shell would drop the variables whose names are not its kind of word.
_LAUNCH = """\
import os, sys, _signal
os.write(2, b"%d\\n" % os.getpid())
_signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
try:
    os.execv(sys.argv[1], sys.argv[1:])
except OSError as error:
    sys.exit(f"{sys.argv[1]}: {error.strerror}")
"""


class Program:
    def __init__(self, entry: ServerEntry, root: Path, hidden_variables: Collection[str]) -> None:
        inherited = {k: v for k, v in os.environ.items() if k not in hidden_variables}
        environment = inherited | entry.variables
        cwd = root / os.path.expanduser(entry.cwd)
        arguments = [_locate(entry.command, cwd, environment.get("PATH")), *entry.args]
        parameters = StdioServerParameters(
            command=sys.executable,
            args=["-I", "-S", "-c", _LAUNCH, *arguments],
            env=environment,
            cwd=cwd,
        )
        self._pid: int | None = None
        self._said = b""
        self._lock = threading.Lock()
        self._watchdog: Watchdog | None = Watchdog(None)
        reader, writer = os.pipe()
        self._stderr = os.fdopen(writer, "w")
        self._listener = threading.Thread(target=self._listen, args=[reader], daemon=True)
        self._listener.start()
        self.transport = stdio_client(parameters, self._stderr)

    @property
    def stderr(self) -> str:
        """Return the end of what it has written there."""
        return self._said.decode(errors="replace").strip()

    @property
    def has_ended(self) -> bool:
        try:
            if self._pid:
                os.kill(self._pid, 0)
        except ProcessLookupError:
            return True
        return False

    def terminate(self) -> None:
        with self._lock, suppress(ProcessLookupError, PermissionError):
            if self._pid and self._watchdog:
                os.killpg(self._pid, signal.SIGTERM)

    def kill(self) -> None:
        """Kill the program, with all that it has started."""
        with self._lock:
            watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            watchdog.close()
            self._stderr.close()
            self._listener.join(0.5)

    def _listen(self, descriptor: int) -> None:
        with open(descriptor, "rb") as pipe:
            first = pipe.readline()
            with self._lock:
                if first.strip().isdigit() and self._watchdog:
                    self._pid = int(first)
                    self._watchdog.watch(self._pid)
            while data := pipe.read1():
                self._said = (self._said + data)[-_KEPT_BYTES:]


def _locate(command: str, cwd: Path, path: str | None) -> str:
    if not cwd.is_dir():
        raise ToolError(f"there is no folder {cwd}")
    name = os.path.expanduser(command)
    found = shutil.which(str(cwd / name) if "/" in name else name, path=path)
    if found is None:
        hint = ', and its arguments belong in "args"' if " " in command else ""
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
        auth = None
        if not has_own_token(entry):
            auth = await user_auth(entry, profile, may_log_in=may_log_in)
        if entry.transport == "sse":
            async with sse_client(entry.url, entry.headers, auth=auth) as streams:
                yield streams
            return
        # The caller keeps the time.
        client = httpx2.AsyncClient(headers=entry.headers, auth=auth, timeout=None)
        client.event_hooks["response"].append(self._note_status)
        async with client, streamable_http_client(entry.url, http_client=client) as streams:
            yield streams

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code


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
    # Some browsers return only when they are closed.
    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
