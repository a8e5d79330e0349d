"""The protocol's methods. They run on an event loop, and what blocks in threads."""

import asyncio
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import acp
from acp import RequestError, schema

from kodik_cli import __version__
from kodik_cli.acp.editor import Editor
from kodik_cli.acp.session import OpenSession
from kodik_cli.acp.stdio import Stdio
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import NotFoundError, UsageError, explain
from kodik_cli.events import ignore
from kodik_cli.options import TurnOptions
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.runtime.control import POLL_SECONDS
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.moves import follow
from kodik_cli.sessions.listing import list_sessions, timestamp
from kodik_cli.sessions.moves import moves_around
from kodik_cli.sessions.store import get_session, take_note
from kodik_cli.text import valid_unicode
from kodik_cli.workspace.bounds import find_root

T = TypeVar("T")

_CODES = {UsageError.code: -32602, NotFoundError.code: -32002}
_INTERNAL_ERROR = -32603
_AUTH_REQUIRED = -32000
# A failed turn leaves only its message.
_LOGIN_ADVICE = r"`kodik login`|(Check|Set) .*api_key\.$"

_PAGE = 50
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "additionalDirectories": {}},
}


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as cause:
        error = explain(cause)
        needs_login = re.search(_LOGIN_ADVICE, str(error))
        code = _AUTH_REQUIRED if needs_login else _CODES.get(error.code, _INTERNAL_ERROR)
        raise RequestError(code, valid_unicode(str(error))) from None


async def in_thread(work: Callable[[], T]) -> T:
    """Run the work in a new thread. A pool would limit the sessions, and hold up the exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            with explained():
                outcome.set_result(work())
        except RequestError as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


def serve(profile: Profile, options: TurnOptions) -> None:
    """Serve until the editor goes. This thread only waits, so that a signal interrupts nothing."""
    stdio, loop = Stdio(), asyncio.new_event_loop()
    server = Server(profile, options, loop)
    connection = acp.run_agent(cast(acp.Agent, server), stdio)
    threading.Thread(target=loop.run_until_complete, args=[connection], daemon=True).start()
    stdio.start(loop)
    try:
        stdio.ended.wait()
        server.finish(at_once=False)
    finally:
        server.finish(at_once=True)


class Server:
    def __init__(
        self, profile: Profile, options: TurnOptions, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._profile = profile
        self._options = options
        self._loop = loop
        self._presence = CancelToken()
        self._logins: list[schema.TerminalAuthMethod] = []
        self._sessions: dict[str, OpenSession] = {}
        # Closed ones too, whose turns may still be ending.
        self._opened: list[OpenSession] = []

    def on_connect(self, client: acp.Client) -> None:
        self._editor = Editor(client, self._loop, self._presence)

    def finish(self, *, at_once: bool) -> None:
        sessions = list(self._opened)
        for session in sessions:
            session.leave(at_once=at_once)
        self._presence.cancel("pipe")
        while any(session.is_working() for session in sessions):
            time.sleep(POLL_SECONDS)

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        self._editor.learn(can := client_capabilities or schema.ClientCapabilities())
        self._logins = _logins(can)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities.model_validate(_CAPABILITIES),
            agent_info=schema.Implementation(name="kodik", version=__version__),
            auth_methods=[*self._logins],
        )

    async def authenticate(self, **_: Any) -> None:
        """Do nothing: the login has run in a terminal, and a new session looks for its key."""

    async def new_session(self, **request: Any) -> schema.NewSessionResponse:
        return schema.NewSessionResponse(**await self._open(request, None))

    async def load_session(self, session_id: str, **request: Any) -> schema.LoadSessionResponse:
        return schema.LoadSessionResponse(**await self._open(request, session_id, replays=True))

    async def resume_session(self, session_id: str, **request: Any) -> schema.ResumeSessionResponse:
        return schema.ResumeSessionResponse(**await self._open(request, session_id))

    async def close_session(self, session_id: str, **_: Any) -> None:
        self._session(session_id).leave(at_once=True)
        del self._sessions[session_id]

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        return await in_thread(lambda: self._list(cwd, cursor or "0"))

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        changed = await self.set_config_option(session_id, "mode", mode_id)
        update = schema.ConfigOptionUpdate(config_options=changed.config_options)
        await self._editor.client.session_update(session_id, update)

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        session = self._session(session_id)
        # Not in a thread, or a prompt right behind it could overtake it.
        with explained():
            session.choices.choose(config_id, value)
            options = session.choices.config_options()
        if config_id == "mode":
            update = schema.CurrentModeUpdate(current_mode_id=session.choices.mode)
            await self._editor.client.session_update(session_id, update)
        return schema.SetSessionConfigOptionResponse(config_options=[*options])

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        session = self._session(session_id)
        work = session.expect_prompt()
        try:
            reason = await in_thread(lambda: session.prompt(work, prompt))
        except asyncio.CancelledError:
            work.cancel.cancel("stop")
            reason = "cancelled"
        return schema.PromptResponse(stop_reason=reason)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    def _session(self, session_id: str) -> OpenSession:
        with explained():
            if session_id not in self._sessions:
                raise NotFoundError(f"Session {session_id} is not open here. Load it first.")
        return self._sessions[session_id]

    async def _open(
        self, request: dict[str, Any], session_id: str | None, *, replays: bool = False
    ) -> dict[str, Any]:
        """Open a session, and return the members of the response."""

        def prepare() -> tuple[OpenSession, dict[str, Any]]:
            session = self._sessions.get(session_id or "") or self._find(request["cwd"], session_id)
            choices, servers = session.choices, request["mcp_servers"] or ()
            if self._logins and session_id is None:
                choices.require_model()
            choices.open_folders(map(_folder, request["additional_directories"] or ()))
            session.reopen({each.name: _mcp_entry(each) for each in servers}, replays=replays)
            return session, {"modes": choices.modes(), "config_options": choices.config_options()}

        session, state = await in_thread(prepare)
        if session.id not in self._sessions:
            self._sessions[session.id] = session
            self._opened.append(session)
        # Editors drop the updates that come before the response names the session.
        greeter = threading.Thread(target=session.greet, daemon=True)
        responding = cast(asyncio.Task[object], asyncio.current_task())
        responding.add_done_callback(lambda _: greeter.start())
        return state | {"session_id": session.id} if session_id is None else state

    def _find(self, cwd: str, session_id: str | None) -> OpenSession:
        folder = _folder(cwd)
        root, database = self._visit(folder), self._database
        if session_id is None:
            target = Target.start(self._profile, database, root)
        else:
            target = Target.of(self._profile, database, get_session(database, session_id))
        folder = folder if folder.is_relative_to(target.root) else target.root
        session = OpenSession(self._editor, target, folder, self._options)
        if target.root != root:
            session.view.warn(f"This session works in {target.root}.")
        return session

    def _list(self, cwd: str | None, cursor: str) -> schema.ListSessionsResponse:
        if not (cursor.isdecimal() and len(cursor) < 10):
            raise UsageError("That cursor is none of kodik's.")
        root, start = None if cwd is None else self._visit(_folder(cwd)), int(cursor)
        found = list_sessions(self._database, root=root, start=start, count=_PAGE + 1)
        sessions = [
            schema.SessionInfo(
                session_id=each.id,
                # The editor knows its folder by this spelling, which may be a link or lie deeper.
                cwd=cwd if cwd and each.workspace == root else str(each.workspace),
                title=each.title,
                updated_at=timestamp(each.updated_at),
            )
            for each in found[:_PAGE]
            if not each.archived
        ]
        more = str(start + _PAGE) if len(found) > _PAGE and not found[_PAGE].archived else None
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=more)

    def _visit(self, folder: Path) -> Path:
        """Return the folder's workspace. If that has moved, its sessions follow it here."""
        root = find_root(folder)
        for move in moves_around(self._database, root):
            follow(self._database, self._profile, move, ignore)
        take_note(self._database, root)
        return root

    @cached_property
    def _database(self) -> Database:
        return Database.open(self._profile)


def _logins(can: schema.ClientCapabilities) -> list[schema.TerminalAuthMethod]:
    """Offer `kodik login` to an editor that can run it, by the protocol or by its earlier draft."""
    if not ((can.auth and can.auth.terminal) or (can.field_meta or {}).get("terminal-auth")):
        return []
    arguments = ["-P", "-m", "kodik_cli", *sys.argv[1:], "--login"]
    draft = {"command": sys.executable, "args": arguments, "label": "kodik login"}
    login = schema.TerminalAuthMethod(
        id="login",
        name="Log in to a provider",
        description="Choose a provider and a model, and store the key",
        args=["--login"],
        field_meta={"terminal-auth": draft},
    )
    return [login]


def _folder(cwd: str) -> Path:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise UsageError(f"A session needs the absolute path of a folder, and {cwd!r} is none.")
    return Path(os.path.realpath(cwd))


def _mcp_entry(server: Any) -> dict[str, Any]:
    """Return the server's entry as mcp.json would have it."""
    if isinstance(server, schema.McpServerStdio):
        variables = {each.name: each.value for each in server.env}
        return {"command": server.command, "args": server.args, "env": variables}
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        headers = {each.name: each.value for each in server.headers}
        return {"type": server.type, "url": server.url, "headers": headers}
    raise UsageError(f"The MCP server {server.name} must use stdio, HTTP or SSE.")
