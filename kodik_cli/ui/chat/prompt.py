"""The bottom of the chat's screen: live rows, the input with its keys, and the menu or status.

Nothing here spans the terminal for looks. A narrower terminal wraps a rule onto more rows, and
pushes what is above it into the scrollback, where it can no longer be erased.
"""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any, Protocol

from prompt_toolkit import Application
from prompt_toolkit.application import get_app, run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.data_structures import Point
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus, is_searching
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input.vt100 import Vt100Input, cooked_mode
from prompt_toolkit.key_binding import ConditionalKeyBindings, KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.layout.screen import Char, Screen
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar
from rich.text import Text

from kodik_cli.atomic import write_atomically
from kodik_cli.encoding import read_text
from kodik_cli.text import printable
from kodik_cli.ui.chat.input import (
    Choice,
    Highlighter,
    Menu,
    Pastes,
    Waiting,
    dropped_files,
    status_rows,
    waiting_rows,
)
from kodik_cli.ui.live import ERASE, FRAME_SECONDS, as_ansi
from kodik_cli.ui.scrollback import ScrollbackRenderer

STYLE = Style.from_dict(
    {
        "dim": "ansibrightblack",
        "mark": "ansicyan bold",
        "mention": "ansicyan underline",
        "command": "ansimagenta",
    }
)
_INPUT_ROWS = 10

_SECOND_ESCAPE_SECONDS = 2
_IDLE_FRAMES = 10
# The input and the status line.
_OWN_ROWS = 6


def chat_layout(
    buffer: Buffer,
    above: Callable[[], str],
    below: Callable[[], str],
    placeholder: Callable[[], str],
) -> Layout:
    """Lay the input out between `above` and `below`, which give lines with ANSI styles."""
    search = SearchToolbar()
    invitation = AfterInput(placeholder, "class:dim")
    control = BufferControl(
        buffer,
        [ConditionalProcessor(invitation, Condition(lambda: not buffer.text) & ~is_searching)],
        lexer=Highlighter(),
        search_buffer_control=search.control,
        preview_search=True,
    )
    field = Window(
        control,
        height=Dimension(min=1, max=_INPUT_ROWS),
        dont_extend_height=True,
        wrap_lines=True,
        get_line_prefix=lambda line, wraps: [("class:mark", "  " if line or wraps else "› ")],
    )
    parts: list[AnyContainer] = [_rows(above), field, search, Window(height=1), _rows(below)]
    return Layout(_ParkedCursor(parts, align=VerticalAlign.TOP), field)


def _rows(text: Callable[[], str]) -> Window:
    return Window(FormattedTextControl(lambda: ANSI(text())), dont_extend_height=True)


class ChatOutput(Vt100_Output):
    def erase_down(self) -> None:
        self.write_raw(ERASE)


class _ParkedCursor(HSplit):
    """Draws the cursor, and leaves the real one on the first row for the reason in `LiveRegion`."""

    def write_to_screen(self, screen: Screen, *arguments: Any, **options: Any) -> None:
        super().write_to_screen(screen, *arguments, **options)
        window = get_app().layout.current_window
        x, y = screen.get_cursor_position(window)
        cell = screen.data_buffer[y][x]
        screen.data_buffer[y][x] = Char(cell.char, f"{cell.style} reverse")
        screen.set_cursor_position(window, Point(0, 0))
        screen.show_cursor = False


class Chat(Protocol):
    """Says what the prompt steers. None of these may block, except `complete`."""

    def submit(self, text: str, *, is_plain: bool, steers: bool) -> None:
        """Take what was entered. A plain text is no command, however it begins."""

    def stop(self) -> None: ...

    def send_queued(self) -> bool:
        """Send what is queued, or return False when no message is pending."""

    def steer_queued(self) -> None: ...

    def next_mode(self) -> None: ...

    def follow_others(self) -> None:
        """Show a turn that another process runs in this session, if the chat is idle."""

    def is_busy(self) -> bool: ...

    def hint(self) -> str:
        """Return what to enter, when something is asked."""

    def waiting(self) -> Sequence[Waiting]: ...

    def status(self) -> Sequence[str]: ...

    def complete(self, command: str, typed: str) -> Iterable[Choice]: ...


class _RawInput(Vt100Input):
    def cooked_mode(self) -> AbstractContextManager[None]:
        """Stay raw at each print. In line mode, Enter would break the line and Ctrl-D be lost."""
        return nullcontext()


def _suspend() -> None:
    with cooked_mode(sys.stdin.fileno()):
        os.kill(0, signal.SIGTSTP)


class ChatPrompt:
    def __init__(
        self, chat: Chat, renderer: ScrollbackRenderer, history: Sequence[str], draft_file: Path
    ) -> None:
        self._chat = chat
        self._renderer = renderer
        self._draft_file = draft_file
        self._escaped_at = float("-inf")
        self._pastes = Pastes()
        self._buffer = Buffer(history=InMemoryHistory([self._folded(text) for text in history]))
        layout = chat_layout(self._buffer, self._above, self._below, self._placeholder)
        keys = ConditionalKeyBindings(self._keys(), has_focus(self._buffer))
        assert sys.__stdout__ is not None
        output = ChatOutput.from_pty(sys.__stdout__, os.environ.get("TERM"), ColorDepth.from_env())
        self._app: Application[None] = Application(
            layout,
            STYLE,
            key_bindings=keys,
            erase_when_done=True,
            input=_RawInput(sys.stdin),
            output=output,
        )
        # Escape must not wait long to see whether it begins an Alt combination.
        self._app.ttimeoutlen = self._app.timeoutlen = 0.05
        self._menu = Menu(chat.complete, self._app.invalidate)

    def run(self) -> None:
        """Take input until the person leaves."""

        def start() -> None:
            if self._draft_file.exists():
                self._buffer.document = Document(self._folded(read_text(self._draft_file)))
            self._buffer.on_text_changed += self._on_change
            self._buffer.on_cursor_position_changed += self._follow_cursor
            self._buffer.on_text_insert += lambda _: self._open_menu()
            self._app.create_background_task(self._animate())

        self._app.run(start)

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
            if was_busy or frame % _IDLE_FRAMES == 0:
                self._app.invalidate()

    def _folded(self, text: str) -> str:
        return text if text.startswith(("/", "!")) else self._pastes.fold(text)

    def _on_change(self, buffer: Buffer) -> None:
        self._follow_cursor(buffer)
        with suppress(OSError):
            data = self._pastes.unfold(buffer.text).encode(errors="replace")
            write_atomically(self._draft_file, data, mode=0o600, durable=False)

    def _follow_cursor(self, buffer: Buffer) -> None:
        if self._menu.is_active:
            self._open_menu()

    def _open_menu(self) -> None:
        self._menu.search(self._buffer.document.text_before_cursor)

    def _keys(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self._buffer
        in_menu = Condition(lambda: self._menu.is_open)
        keys.add("enter")(self._enter)
        keys.add("tab")(lambda _: self._tab())
        keys.add("up", filter=in_menu)(lambda _: self._menu.move(-1))
        keys.add("down", filter=in_menu)(lambda _: self._menu.move(1))
        keys.add("c-j")(lambda _: buffer.newline(copy_margin=False))
        keys.add("escape", "enter")(lambda _: buffer.newline(copy_margin=False))
        keys.add("c-s")(lambda _: self._steer())
        keys.add("s-tab")(lambda _: self._chat.next_mode())
        keys.add("escape")(self._escape)
        keys.add("backspace")(self._backspace)
        keys.add(Keys.BracketedPaste)(self._paste)
        keys.add("c-c")(self._interrupt)
        keys.add("c-d")(lambda event: buffer.delete() if buffer.text else event.app.exit())
        keys.add("c-z")(lambda _: run_in_terminal(_suspend))
        return keys

    def _enter(self, event: KeyPressEvent) -> None:
        choice = self._choose(unless_typed=True)
        if choice is None or choice.is_final:
            self._submit(steers=False)

    def _tab(self) -> None:
        if not self._menu.is_active:
            self._open_menu()
        self._choose(unless_typed=False)

    def _choose(self, *, unless_typed: bool) -> Choice | None:
        chosen = self._menu.chosen(unless_typed=unless_typed)
        if chosen is None:
            return None
        typed, choice = chosen
        self._menu.close()
        self._buffer.delete_before_cursor(len(typed))
        goes_on = choice.is_final or choice.text.endswith(("/", ":"))
        self._buffer.insert_text(choice.text + ("" if goes_on else " "))
        return choice

    def _steer(self) -> None:
        if self._buffer.text.strip():
            self._submit(steers=True)
        else:
            self._chat.steer_queued()

    def _submit(self, *, steers: bool) -> None:
        shown = self._buffer.text
        if shown.strip():
            self._clear()
            is_plain = not shown.startswith(("/", "!")) or shown.startswith("![")
            self._chat.submit(self._pastes.unfold(shown).strip(), is_plain=is_plain, steers=steers)

    def _clear(self) -> None:
        self._menu.close()
        self._buffer.reset(append_to_history=True)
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
        if self._menu.is_open:
            self._menu.close()
        elif self._chat.send_queued() or not self._chat.is_busy():
            self._escaped_at = float("-inf")
        elif self._awaits_second_escape():
            self._escaped_at = float("-inf")
            self._chat.stop()
        else:
            self._escaped_at = time.monotonic()

    def _interrupt(self, event: KeyPressEvent) -> None:
        if self._chat.is_busy():
            self._chat.stop()
        elif self._buffer.text:
            self._clear()
        else:
            event.app.exit()

    def _awaits_second_escape(self) -> bool:
        return time.monotonic() - self._escaped_at < _SECOND_ESCAPE_SECONDS

    def _placeholder(self) -> str:
        if self._chat.hint():
            return ""
        if self._chat.is_busy():
            return "Enter queues · Ctrl-S steers"
        return "@ files · / commands · ! shell"

    def _above(self) -> str:
        chat, console = self._chat, self._renderer.console
        is_busy, hint = chat.is_busy(), chat.hint()
        rows = self._renderer.live_rows(with_activity=is_busy and not hint)
        if waiting := chat.waiting():
            rows += [Text(), *waiting_rows(waiting, is_busy=is_busy)]
        if is_busy and self._awaits_second_escape():
            rows.append(Text("Press Esc again to stop", "yellow"))
        if hint:
            rows += [Text(), *Text(printable(hint), "yellow").wrap(console, console.width - 1)]
        else:
            rows.append(Text())
        return as_ansi(console, rows[-max(console.height - _OWN_ROWS, 1) :])

    def _below(self) -> str:
        console = self._renderer.console
        rows = self._menu.rows(console.width) or status_rows(self._chat.status(), console.width)
        return as_ansi(console, rows)
