"""A session that an editor has open. Its messages are sent as `ask` would send them."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from acp import schema

from kodik_cli.acp.buffers import EditorBuffers
from kodik_cli.acp.editor import Editor, EditorPerson
from kodik_cli.acp.message import draft_of
from kodik_cli.acp.updates import Updates
from kodik_cli.acp.view import BUILT_IN_COMMANDS, Choices, View
from kodik_cli.agent.result import Result
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.errors import KodikError, UsageError, explain
from kodik_cli.events import CallEnded, Event, Finished, Notice, SessionStarted, Text
from kodik_cli.messages import Draft
from kodik_cli.options import TurnOptions
from kodik_cli.runtime.control import stop_turn
from kodik_cli.runtime.delivery import Sender, SendOptions
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.runtime.slash import compact, new_task
from kodik_cli.sessions.store import get_session, rename_session
from kodik_cli.text import one_line


@dataclass(eq=False)
class Work:
    """A prompt, from its arrival to its response."""

    cancel: CancelToken
    person: EditorPerson
    # Its own, as each process would have.
    handle: SessionHandle
    is_accepted: bool = False

    @property
    def runs_elsewhere(self) -> bool:
        return self.is_accepted and not self.handle.is_held


class OpenSession:
    def __init__(self, editor: Editor, target: Target, cwd: Path, options: TurnOptions) -> None:
        self.id = target.handle.id
        self.choices = Choices(target, cwd, options)
        self.view = View(editor, target, self.choices)
        self._mcp_servers: dict[str, dict[str, Any]] = {}
        self._buffers = EditorBuffers(editor, target)
        self._person = partial(EditorPerson, editor, self.id, target.root)
        self._target = target
        self._cwd = cwd
        self._works: list[Work] = []
        # Held by the prompt that is being served.
        self._serving = threading.Lock()
        self._following = CancelToken()

    def reopen(self, servers: dict[str, dict[str, Any]], *, replays: bool) -> None:
        self._following.cancel("stop")
        self._following, self._mcp_servers = CancelToken(), servers
        self.view.start_over(replays=replays)

    def greet(self) -> None:
        """Tell the editor the session's state, once it knows of the session."""
        # Not the follower's token: a followed turn that is stopped still has its end to show.
        person, following = self._person(CancelToken()), self._following
        try:
            self.view.show_state()
            self.view.show_usage()
            if self._target.handle.is_running():
                self.view.follow(person, following, lambda: bool(self._works))
        except Cancelled:
            pass
        except Exception as error:
            self.view.warn(str(explain(error)))

    def expect_prompt(self) -> Work:
        """Register a prompt as it arrives, so that a cancellation right behind it finds it."""
        cancel, old = CancelToken(), self._target.handle
        handle = SessionHandle(old.profile, old.database, old.id)
        handle.mcp_servers, handle.buffers = self._mcp_servers, self._buffers
        self._works.append(work := Work(cancel, self._person(cancel), handle))
        return work

    def prompt(self, work: Work, blocks: Sequence[Any]) -> schema.StopReason:
        with ExitStack() as stack:
            stack.callback(self._works.remove, work)
            stack.enter_context(self._serving)
            self._buffers.emit = updates = self.view.updates()
            try:
                work.cancel.check()
                draft, question = draft_of(blocks, self._cwd, self._target, updates)
                if draft.text.startswith("/") and draft.text.split()[0][1:] in BUILT_IN_COMMANDS:
                    updates(Text(self._run_command(work, draft, updates)))
                    reason: schema.StopReason = "end_turn"
                else:
                    reason = _stop_reason(self._send(work, draft, question, updates), work.cancel)
            except Cancelled:
                return "cancelled"
            self.view.show_state()
            return reason

    def cancel(self) -> None:
        """Stop what the editor shows as running, in whichever process."""
        for work in list(self._works):
            work.cancel.cancel("stop")
        if turn := self.view.followed:
            arguments = self._target.handle, turn, CancelToken()
            threading.Thread(target=stop_turn, args=arguments, daemon=True).start()

    def leave(self, *, at_once: bool) -> None:
        """Stop the editor's work. A queued message stays, and so may a wait for approval."""
        self._following.cancel("stop")
        for work in list(self._works):
            if not work.runs_elsewhere and (at_once or not work.person.is_asked):
                work.cancel.cancel("stop")

    def is_working(self) -> bool:
        return any(not work.runs_elsewhere for work in list(self._works))

    def _send(self, work: Work, draft: Draft, question: str, updates: Updates) -> Result:
        has_ended, turn = False, ""

        def on_accept(target: Target) -> None:
            if self._target.is_new and question and not draft.text.startswith(question):
                rename_session(work.handle.database, self.id, one_line(question, 60))
            self._target, work.is_accepted = self._target._replace(is_new=False), True

        def emit(event: Event) -> None:
            nonlocal has_ended, turn
            may_have_written = isinstance(event, CallEnded) and event.kind != "read"
            if may_have_written or isinstance(event, Finished):
                self._buffers.follow(turn)
            if isinstance(event, SessionStarted):
                self.view.begin(turn := event.turn)
                if has_ended:
                    updates.show_message(event.message)
            if isinstance(event, Finished) and not has_ended:
                has_ended = True
                if event.result["status"] in ("failed", "stopped"):
                    # The prompt's response tells of these.
                    event = Finished(event.result | {"error": None})
            updates(event)

        target = self._target._replace(handle=work.handle)
        sender = Sender(target, work.person, work.cancel, emit, on_accept)
        # The queue is run here, where the editor's MCP servers are and its person is.
        return sender.deliver(draft, self.choices.options, SendOptions(stays=True))[0]

    def _run_command(self, work: Work, draft: Draft, updates: Updates) -> str:
        name, *rest = draft.text.split()
        if rest:
            raise UsageError(f"{name} takes no text. Send your next message after it.")
        if self._target.is_new:
            raise UsageError("Nothing has been sent yet.")

        def tell(event: Event) -> None:
            if isinstance(event, Notice):
                updates(event)

        session = get_session(work.handle.database, self.id)
        run = new_task if name == "/newtask" else compact
        done = run(work.handle, session, self.choices.options, work.cancel, tell)
        if run is new_task:
            return f"Session {done['session_id']} starts from a summary. Open it from the history."
        self.view.show_usage()
        if not done["compacted"]:
            return "A summary would be no shorter, so nothing was changed."
        return f"Compacted from {done['tokens_before']:,} to {done['tokens_after']:,} tokens."


def _stop_reason(result: Result, cancel: CancelToken) -> schema.StopReason:
    if cancel.reason or result["status"] == "stopped":
        return "cancelled"
    if result["status"] == "failed":
        if result["error"]["message"].startswith("The model refused"):
            return "refusal"
        raise KodikError(result["error"]["message"])
    if result["status"] == "limit":
        return "max_turn_requests" if "--max-steps" in result["error"]["message"] else "max_tokens"
    return "end_turn"
