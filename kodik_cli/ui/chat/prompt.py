"""The chat's input and its keys, with the live rows above it and the menu or status beneath."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Protocol

from prompt_toolkit import Application
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input.vt100 import cooked_mode
from prompt_toolkit.key_binding import ConditionalKeyBindings, KeyBindings, KeyPressEvent
from prompt_toolkit.key_binding.key_processor import KeyProcessor
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import ColorDepth
from rich.text import Text

from kodik_cli.atomic import write_atomically
from kodik_cli.encoding import read_text
from kodik_cli.errors import KodikError, UsageError, explain
from kodik_cli.events import Notice
from kodik_cli.text import printable
from kodik_cli.ui.chat import codes
from kodik_cli.ui.chat.input import (
    Choice,
    Menu,
    Pastes,
    Waiting,
    chat_layout,
    dropped_files,
    status_rows,
    waiting_rows,
)
from kodik_cli.ui.chat.renderer import Asking, ChatRenderer
from kodik_cli.ui.output import edit_text
from kodik_cli.ui.scrollback import FRAME_SECONDS, as_ansi

_SECOND_ESCAPE_SECONDS = 2
_ALT_SECONDS, _CHORD_SECONDS = 0.05, 10
_IDLE_FRAMES = 10
# The input and the status line.
_OWN_ROWS = 6


class Chat(Protocol):
    """Says what the prompt steers. None of these may block, except `complete`."""

    def submit(self, text: str, *, is_plain: bool, steers: bool, reply_to: Asking | None) -> None:
        """Take what was entered. A plain text is no command, however it begins."""

    def stop(self) -> None: ...

    def send_queued(self) -> bool:
        """Send what is queued, or return False when no message is pending."""

    def steer_queued(self) -> None: ...

    def withdraw_queued(self) -> str:
        """Take the last message out of the queue, and return its text if there was one."""

    def next_mode(self) -> None: ...

    def follow_others(self) -> None:
        """Show a turn that another process runs in this session, if the chat is idle."""

    def is_busy(self) -> bool: ...

    def asking(self) -> Asking | None: ...

    def hint(self) -> str:
        """Return what may be entered, when something is offered."""

    def waiting(self) -> Sequence[Waiting]: ...

    def status(self) -> Sequence[str]: ...

    def complete(self, command: str, typed: str) -> Iterable[Choice]: ...


class ChatPrompt:
    def __init__(
        self, chat: Chat, renderer: ChatRenderer, history: Sequence[str], draft_file: Path
    ) -> None:
        self._chat = chat
        self._renderer = renderer
        self._draft_file = draft_file
        self._escaped_at = float("-inf")
        self._pastes = Pastes()
        # What was being asked when the input's text was begun. It is a reply to nothing else.
        self._begun_at: Asking | None = None
        self._was_empty = True
        # The draft that has made way for a reply.
        self._aside: Document | None = None
        self._title = ""
        self._buffer = Buffer(history=InMemoryHistory([self._folded(text) for text in history]))
        layout = chat_layout(self._buffer, self._above, self._below, self._placeholder)
        keys = ConditionalKeyBindings(self._keys(), has_focus(self._buffer))
        assert sys.__stdout__ is not None
        output = codes.ChatOutput.from_pty(sys.__stdout__, os.getenv("TERM"), ColorDepth.from_env())
        self._app: Application[None] = Application(
            layout, key_bindings=keys, erase_when_done=True, input=codes.RawInput(), output=output
        )
        self._app.ttimeoutlen = _ALT_SECONDS
        self._app.key_processor.after_key_press += self._time_next_key
        self._menu = Menu(chat.complete, self._app.invalidate)

    def run(self) -> None:
        """Take input until the person leaves."""

        def start() -> None:
            if self._draft_file.exists():
                self._buffer.document = Document(self._folded(read_text(self._draft_file)))
                self._was_empty = not self._buffer.text
            self._buffer.on_text_changed += self._on_change
            self._buffer.on_cursor_position_changed += self._follow_cursor
            self._buffer.on_text_insert += lambda _: self._open_menu()
            self._app.create_background_task(self._animate())

        codes.set_modes(on=True)
        try:
            self._app.run(start)
        finally:
            codes.set_modes(on=False)

    def leave(self) -> None:
        self._in_loop(lambda: None if self._app.is_done else self._app.exit())

    def offer_draft(self, text: str, *, with_menu: bool = False) -> None:
        """Offer a text from any thread. A draft begun meanwhile stays; this is in the history."""

        def restore() -> None:
            if not self._buffer.text:
                self._buffer.document = Document(self._folded(text))
                if with_menu:
                    self._open_menu()
                self._app.invalidate()

        self._in_loop(restore)

    def _in_loop(self, action: Callable[[], None]) -> None:
        if loop := self._app.loop:
            loop.call_soon_threadsafe(action)

    async def _animate(self) -> None:
        """Redraw now and then. An idle chat still looks at what other processes are doing."""
        for frame in count():
            was_busy = self._chat.is_busy()
            await asyncio.sleep(FRAME_SECONDS)
            if frame % _IDLE_FRAMES == 0:
                self._chat.follow_others()
            if not (self._buffer.text or self._chat.asking()):
                self._restore_draft()
            self._show_title()
            if was_busy or frame % _IDLE_FRAMES == 0:
                self._app.invalidate()

    def _show_title(self) -> None:
        asking = self._chat.asking()
        state = f"[needs {asking.need}] " if asking else "[working] " * self._chat.is_busy()
        if (title := f"{state}{self._renderer.title()} · kodik") != self._title:
            codes.set_title(title)
            self._title = title

    def _time_next_key(self, processor: KeyProcessor) -> None:
        """Escape must not wait long to see whether it begins an Alt combination. Ctrl-X may."""
        is_chord = [press.key for press in processor.key_buffer] == [Keys.ControlX]
        self._app.timeoutlen = _CHORD_SECONDS if is_chord else _ALT_SECONDS

    def _behind_draft(self) -> Asking | None:
        """Return what was asked after the draft was begun, and so waits for it."""
        asking = self._chat.asking()
        return asking if self._buffer.text and asking is not self._begun_at else None

    def _restore_draft(self) -> None:
        if draft := self._aside:
            self._aside, self._buffer.document, self._begun_at = None, draft, None
            self._app.invalidate()

    def _lend_terminal(self, work: Callable[[], None]) -> None:
        def lend() -> None:
            codes.set_modes(on=False)
            try:
                with cooked_mode(sys.stdin.fileno()):
                    work()
            finally:
                codes.set_modes(on=True)
                self._title = ""

        run_in_terminal(lend)

    def _edit(self) -> None:
        self._menu.close()
        try:
            self._buffer.document = Document(edit_text(self._pastes.unfold(self._buffer.text)))
        except UsageError as error:
            self._renderer(Notice(f"{error} The draft is as it was.", "warning"))

    def _folded(self, text: str) -> str:
        return text if text.startswith(("/", "!")) else self._pastes.fold(text)

    def _on_change(self, buffer: Buffer) -> None:
        self._follow_cursor(buffer)
        if self._was_empty:
            self._begun_at = self._chat.asking()
        self._was_empty = not buffer.text
        with suppress(OSError):
            data = self._pastes.unfold((self._aside or buffer).text).encode(errors="replace")
            write_atomically(self._draft_file, data, mode=0o600, durable=False)

    def _follow_cursor(self, buffer: Buffer) -> None:
        if self._menu.is_active:
            self._open_menu()

    def _open_menu(self) -> None:
        self._menu.search(self._buffer.document.text_before_cursor)

    def _keys(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self._buffer
        in_menu = Condition(lambda: bool(self._menu.choices))
        keys.add("enter")(self._enter)
        keys.add("tab")(lambda _: self._tab())
        keys.add("up", filter=in_menu)(lambda _: self._menu.move(-1))
        keys.add("down", filter=in_menu)(lambda _: self._menu.move(1))
        keys.add("c-j")(lambda _: buffer.newline(copy_margin=False))
        keys.add("escape", "enter")(lambda _: buffer.newline(copy_margin=False))
        keys.add("c-s")(lambda _: self._submit(steers=True))
        keys.add("escape", "up")(lambda _: self._withdraw())
        keys.add("s-tab")(lambda _: self._chat.next_mode())
        keys.add("escape")(self._escape)
        keys.add("backspace")(self._backspace)
        keys.add(Keys.BracketedPaste)(self._paste)
        keys.add("c-c")(self._interrupt)
        keys.add("c-d")(lambda event: buffer.delete() if buffer.text else event.app.exit())
        keys.add("c-z")(lambda _: self._lend_terminal(lambda: os.kill(0, signal.SIGTSTP)))
        keys.add("c-g")(lambda _: self._lend_terminal(self._edit))
        keys.add("c-x", "c-e")(lambda _: self._lend_terminal(self._edit))
        keys.add("c-o")(lambda _: self._renderer.toggle_expanded())
        return keys

    def _enter(self, event: KeyPressEvent) -> None:
        if self._buffer.document.text_before_cursor.endswith("\\"):
            self._buffer.delete_before_cursor()
            self._buffer.newline(copy_margin=False)
        elif not (choice := self._choose(unless_typed=True)) or choice.is_final:
            self._submit(steers=False)

    def _tab(self) -> None:
        if not self._menu.is_active:
            self._open_menu()
        if not self._choose(unless_typed=False) and self._behind_draft() and not self._aside:
            self._aside = self._buffer.document
            self._clear(remembers=False)

    def _choose(self, *, unless_typed: bool) -> Choice | None:
        if not (choice := self._menu.chosen(unless_typed=unless_typed)):
            return None
        self._menu.close()
        self._buffer.delete_before_cursor(len(self._menu.typed))
        goes_on = choice.is_final or choice.text.endswith(("/", ":"))
        self._buffer.insert_text(choice.text + ("" if goes_on else " "))
        return choice

    def _withdraw(self) -> None:
        try:
            text = "" if self._buffer.text else self._chat.withdraw_queued()
        except (KodikError, OSError) as error:
            self._renderer(Notice(str(explain(error)), "warning"))
            return
        if text:
            # It was queued as a message, and must not come back as a command or as a reply.
            self._buffer.document = Document(" " * text.startswith(("/", "!")) + self._folded(text))
            self._begun_at = None

    def _submit(self, *, steers: bool) -> None:
        shown = self._buffer.text
        if shown.strip():
            asking = None if self._behind_draft() else self._chat.asking()
            self._clear()
            is_plain = not shown.startswith(("/", "!")) or shown.startswith("![")
            text = self._pastes.unfold(shown).strip()
            self._chat.submit(text, is_plain=is_plain, steers=steers, reply_to=asking)
            self._restore_draft()
        elif steers:
            self._chat.steer_queued()

    def _clear(self, *, remembers: bool = True) -> None:
        self._menu.close()
        self._buffer.reset(append_to_history=remembers)
        self._on_change(self._buffer)

    def _backspace(self, event: KeyPressEvent) -> None:
        label = self._pastes.label_ending(self._buffer.document.text_before_cursor)
        self._buffer.delete_before_cursor(len(label) or 1)

    def _paste(self, event: KeyPressEvent) -> None:
        text = event.data.replace("\r\n", "\n").replace("\r", "\n")
        before = self._buffer.document.text_before_cursor
        # After a command, or inside a word, a path is meant as a path.
        may_attach = not before.startswith(("/", "!")) and not before[-1:].strip()
        mentions = dropped_files(text) if may_attach else None
        self._menu.close()
        self._buffer.insert_text(mentions or self._pastes.fold(text), fire_event=False)

    def _escape(self, event: KeyPressEvent) -> None:
        if self._menu.choices:
            self._menu.close()
        elif self._chat.send_queued():
            self._escaped_at = float("-inf")
        elif not self._awaits_second_escape():
            self._escaped_at = time.monotonic()
        else:
            self._escaped_at = float("-inf")
            if self._chat.is_busy():
                self._chat.stop()
            elif not self._buffer.text:
                self._chat.submit("/rewind", is_plain=False, steers=False, reply_to=None)

    def _interrupt(self, event: KeyPressEvent) -> None:
        if self._chat.is_busy():
            self._chat.stop()
        elif self._buffer.text:
            self._clear()
        else:
            event.app.exit()

    def _awaits_second_escape(self) -> bool:
        return time.monotonic() - self._escaped_at < _SECOND_ESCAPE_SECONDS

    def _hint(self) -> str:
        if asking := self._behind_draft():
            return f"Waiting for your {asking.need}. Tab gives it first · Enter queues the draft"
        asking = self._chat.asking()
        return asking.hint if asking else self._chat.hint()

    def _placeholder(self) -> str:
        if self._hint():
            return "your draft comes back after this" if self._aside else ""
        if self._chat.is_busy():
            return "Enter queues · Ctrl-S steers"
        return "@ files · / commands · ! shell"

    def _above(self) -> str:
        chat, console = self._chat, self._renderer.console
        is_busy, hint = chat.is_busy(), self._hint()
        rows = self._renderer.live_rows(with_activity=is_busy and not hint)
        if waiting := chat.waiting():
            rows += [Text(), *waiting_rows(waiting, is_busy=is_busy)]
        if is_busy and self._awaits_second_escape():
            rows.append(Text("Press Esc again to stop", "yellow"))
        rows.append(Text())
        if hint:
            rows += Text(printable(hint), "yellow").wrap(console, console.width - 1)
        return as_ansi(console, rows[-max(console.height - _OWN_ROWS, 1) :])

    def _below(self) -> str:
        console = self._renderer.console
        status = [*self._chat.status(), *["expanded"] * self._renderer.is_expanded]
        rows = self._menu.rows(console.width) or status_rows(status, console.width)
        return as_ansi(console, rows)
