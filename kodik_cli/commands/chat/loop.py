"""Between the chat's prompt and the runner: each entered line is sent as `ask` would send it."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TextIO, cast

from prompt_toolkit.patch_stdout import StdoutProxy

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.commands.chat.builtins import Builtins
from kodik_cli.commands.chat.menus import BUILTINS, complete, refuse_unknown_command
from kodik_cli.commands.chat.state import ChatState
from kodik_cli.commands.sending import Sending, draft_for
from kodik_cli.context.mentions import unmentioned
from kodik_cli.errors import StorageError, explain
from kodik_cli.events import Emit, Event, Notice
from kodik_cli.options import MODES
from kodik_cli.profile.blobs import digest_of
from kodik_cli.runtime import control
from kodik_cli.runtime.approvals import relay_question, relaying
from kodik_cli.runtime.control import steering
from kodik_cli.runtime.delivery import Sender, SendOptions
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.runtime.runner import Runner
from kodik_cli.runtime.watch import follow, last_result
from kodik_cli.sessions.listing import typed_messages
from kodik_cli.sessions.log import latest_record
from kodik_cli.sessions.records import Prompt
from kodik_cli.ui.chat.input import Choice, Waiting
from kodik_cli.ui.chat.prompt import ChatPrompt
from kodik_cli.ui.chat.renderer import Asking, ChatPerson, ChatRenderer
from kodik_cli.ui.turn_ui import cancel_on_hangup, cancel_on_signals
from kodik_cli.workspace.root import Workspace

_PLAN_OFFER = "Carry out this plan in Code mode? [y]es, [n]o, or say what to change"
_CARRY_OUT = "Carry out the plan."


class Workers:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._running: dict[threading.Thread, CancelToken] = {}

    def __len__(self) -> int:
        return len(self._running)

    def start(
        self, work: Callable[[CancelToken], object], on_failure: Callable[[], None] = lambda: None
    ) -> threading.Thread:
        def run() -> None:
            try:
                work(cancel)
            except (Exception, Cancelled) as error:
                if isinstance(error, Exception):
                    self._emit(Notice(str(explain(error)), "warning"))
                on_failure()
            finally:
                del self._running[worker]

        cancel, worker = CancelToken(), threading.Thread(target=run)
        self._running[worker] = cancel
        worker.start()
        return worker

    def stop(self, *, but: threading.Thread | None = None) -> list[threading.Thread]:
        stopped = {each: cancel for each, cancel in dict(self._running).items() if each != but}
        for cancel in stopped.values():
            cancel.cancel("stop")
        return list(stopped)

    def end_others(self) -> None:
        for worker in self.stop(but=threading.current_thread()):
            worker.join()


class _Line(NamedTuple):
    text: str
    is_plain: bool
    steers: bool = False
    # It was written in reply to an approval, and so replaces the turn.
    is_reply: bool = False
    # Options for this message alone.
    changes: dict[str, Any] | None = None

    @property
    def is_command(self) -> bool:
        text = self.text
        return not self.is_plain and (text.startswith("!") or text.split()[0].lower() in BUILTINS)


def run_chat(invocation: Sending, state: ChatState, first: str) -> None:
    # Lines leave the live rows as they are printed, so a longer pause would show as a flicker.
    with StdoutProxy(sleep_between_writes=0.02, raw=True) as proxy:
        stream = cast(TextIO, proxy)
        with redirect_stdout(stream), redirect_stderr(stream):
            ChatLoop(invocation, state).run(first)
    if not state.target.is_new:
        invocation.output.note(f"Continue with: kodik chat -s {state.target.handle.id}")


class ChatLoop:
    def __init__(self, invocation: Sending, state: ChatState) -> None:
        self.state, self._invocation = state, invocation
        self.renderer = ChatRenderer(invocation.output, invocation.cancel, lambda: state.title)
        self._person = ChatPerson(self.renderer)
        # One line at a time, so that messages keep their order while the prompt stays free.
        self._intake = ThreadPoolExecutor(1)
        self._entered: list[_Line] = []
        self._workers = Workers(self.renderer)
        # It shows the turns that another process runs.
        self._follower: threading.Thread | None = None
        root = state.target.root
        draft_file = invocation.profile.root / "drafts" / digest_of(os.fsencode(root))
        history = typed_messages(invocation.database, root)
        self.prompt = ChatPrompt(self, self.renderer, history, draft_file)

    def run(self, first: str) -> None:
        self._introduce()
        self._intake.submit(self.state.measure)
        if first.strip():
            self._enter(_Line(first, is_plain=not first.startswith("/")))
        cancel = self._invocation.cancel
        # A terminal that is closed ends the chat's turn and commands in good order too.
        with (
            cancel_on_signals(cancel),
            cancel_on_hangup(cancel),
            cancel.on_cancel(self.prompt.leave),
        ):
            try:
                self.prompt.run()
            finally:
                self._intake.shutdown(wait=False, cancel_futures=True)
                self._workers.end_others()
        cancel.check()

    def submit(self, text: str, *, is_plain: bool, steers: bool, reply_to: Asking | None) -> None:
        line = _Line(text, is_plain, steers, is_reply=reply_to is not None)
        if line.is_command:
            self._enter(line)
        elif self.hint() == _PLAN_OFFER and text.lower() in ("y", "yes", "n", "no"):
            self.state.offers_plan = False
            if text.lower().startswith("y"):
                self.state.change(mode="code")
                self.send(_CARRY_OUT)
        elif steers or not (reply_to and self._person.takes(text, reply_to)):
            self._enter(line)

    def send(self, text: str, **changes: Any) -> None:
        self._enter(_Line(text, is_plain=True, changes=changes))

    def stop(self) -> None:
        self._workers.stop(but=self._follower)
        if self._is_following():
            self._workers.start(partial(control.stop, self._own_target().handle))

    def send_queued(self) -> bool:
        is_pending = bool(self.state.target.handle.queue.next_items())
        if is_pending:
            self.send_item(None)
        return is_pending

    def send_item(self, reference: str | None) -> None:
        def send(cancel: CancelToken) -> None:
            target = self._own_target()
            handle = target.handle
            with handle.queue.lock():
                item = handle.queue.hurry(reference)
                handle.acquire()
            if handle.is_held:
                Runner(target, self._person, cancel, self._emit).run_queue()
            else:
                control.push_through(handle, item.id, cancel, self._emit)

        self._workers.start(send)

    def steer_queued(self) -> None:
        def steer(cancel: CancelToken) -> None:
            handle = self._own_target().handle
            with handle.queue.lock():
                for item in handle.queue.items():
                    if item.state == "pending" and not item.urgent:
                        aimed = steering(handle, item, self._emit)
                        handle.queue.change(item.id, steers=aimed.steers, options=aimed.options)

        # After the lines that were entered before the key.
        if not self.state.target.is_new:
            self._intake.submit(lambda: self._workers.start(steer).join())

    def withdraw_queued(self) -> str:
        handle, root, is_new, _ = self._own_target()
        if is_new:
            return ""
        with handle.queue.lock():
            # One that is urgent has already stopped the turn, and its sender waits for it.
            last = [item for item in handle.queue.items() if not item.urgent][-1:]
            handle.queue.remove(last)
        for item in last:
            self.state.attach(unmentioned(item.draft, Workspace(root)))
        return "".join(item.draft.text for item in last)

    def next_mode(self) -> None:
        self.state.change(mode=MODES[(MODES.index(self.state.mode) + 1) % len(MODES)])

    def switch_to(self, target: Target) -> None:
        self._workers.end_others()
        self.state.switch_to(target)
        self.state.attached = []
        self._introduce()

    def follow_others(self) -> None:
        handle = self._own_target().handle

        def watch(cancel: CancelToken) -> None:
            follow(handle, cancel, relaying(handle, self._person, cancel, self._emit))

        if not self.is_busy() and handle.is_running() and handle.open_turn():
            self._follower = self._workers.start(watch)
        elif self._is_following() and len(self._workers) == 1 and handle.pending_question():
            self._workers.start(partial(relay_question, handle, self._person))

    def is_busy(self) -> bool:
        return bool(self._workers or self._entered)

    def asking(self) -> Asking | None:
        return self._person.asking

    def hint(self) -> str:
        offers_plan = self.state.offers_plan and not self._entered_messages()
        return _PLAN_OFFER if offers_plan else ""

    def waiting(self) -> list[Waiting]:
        rows = [Waiting("attached", each.title or each.target) for each in self.state.attached]
        try:
            items = self.state.target.handle.queue.items()
        except StorageError as error:
            return [*rows, Waiting("error", str(error))]
        for item in items:
            pending = "steering" if item.steers and self._workers else "queued"
            rows.append(Waiting("held" if item.state == "held" else pending, item.draft.text))
        return rows + [Waiting("sending", line.text) for line in self._entered_messages()]

    def status(self) -> list[str]:
        return self.state.status_line()

    def complete(self, command: str, typed: str) -> Iterable[Choice]:
        return complete(self.state, command, typed)

    def _emit(self, event: Event) -> None:
        self.renderer(event)
        self.state.observe(event)

    def _introduce(self) -> None:
        handle, _, is_new, name = self.state.target
        if is_new:
            self.renderer.show_heading(name or "New session", "/help lists the keys")
            return
        self.renderer.show_heading(self.state.session().title, "continued")
        record = latest_record(handle.database, handle.id, Prompt)
        if record and isinstance(record.body, Prompt) and not handle.is_running():
            result = last_result(handle)
            self.renderer.show_exchange(record.body.typed, result)
            self.state.offers_plan = bool(result and result.get("plan"))

    def _is_following(self) -> bool:
        return self._follower is not None and self._follower.is_alive()

    def _entered_messages(self) -> list[_Line]:
        return [line for line in list(self._entered) if not line.is_command]

    def _enter(self, line: _Line) -> None:
        if not self.is_busy():
            self.renderer.begin_work()
        self._entered.append(line)
        self._intake.submit(self._take_in, line)

    def _take_in(self, line: _Line) -> None:
        accepted = threading.Event()

        def give_back() -> None:
            if not accepted.is_set():
                looks_like_command = line.is_plain and line.text.startswith(("/", "!"))
                self.prompt.offer_draft(f" {line.text}" if looks_like_command else line.text)

        def work(cancel: CancelToken) -> None:
            if line.is_command:
                Builtins(self._invocation, self, cancel).run(line.text)
            else:
                self._send(line, accepted, cancel)

        worker = self._workers.start(work, give_back)
        while worker.is_alive() and not accepted.wait(control.POLL_SECONDS):
            pass
        self._entered.remove(line)

    def _send(self, line: _Line, accepted: threading.Event, cancel: CancelToken) -> None:
        state = self.state
        if not line.is_plain:
            refuse_unknown_command(state, line.text)
            if line.text.lower().startswith("/review"):
                # The next message is likely to ask for fixes, so the chat keeps its mode.
                state.change(mode=state.mode)
        own = self._own_target()
        draft = draft_for(own, (), self._emit, prompt_text=line.text, session_id=own.handle.id)
        attachments = dict.fromkeys((*draft.attachments, *state.attached))
        draft = replace(draft, attachments=tuple(attachments))
        options = replace(state.options, **line.changes or {})
        options = options.usable_in(options.mode or state.mode)

        def on_accept(target: Target) -> None:
            state.target, state.attached, state.offers_plan = target, [], False
            accepted.set()

        if self._is_following():
            options = options.with_values({"permissions.wait_approval": True})
        # When this chat already shows the session's turns, that is where the answer will appear.
        waits, replaces = len(self._workers) == 1, line.is_reply
        sending = SendOptions(waits=waits, stays=True, steers=line.steers, may_replace=replaces)
        sender = Sender(own, self._person, cancel, self._emit, on_accept)
        self._invocation.deliver(sender, draft, options, sending)

    def _own_target(self) -> Target:
        """Return the target with a handle for this thread alone, as a process would have."""
        old = self.state.target.handle
        return self.state.target._replace(handle=SessionHandle(old.profile, old.database, old.id))
