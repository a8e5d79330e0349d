"""The bottom of the chat's screen: live rows, the input with its keys, and the menu or status.

Nothing here spans the terminal for looks. A narrower terminal wraps a rule onto more rows, and
pushes what is above it into the scrollback, where it can no longer be erased.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.data_structures import Point
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.input.posix_utils import PosixStdinReader
from prompt_toolkit.input.vt100 import Vt100Input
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
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from kodik_cli.ui.chat import codes
from kodik_cli.ui.chat.input import (
    Highlighter,
)
from kodik_cli.ui.live import ERASE

STYLE = Style.from_dict(
    {
        "dim": "ansibrightblack",
        "mark": "ansicyan bold",
        "mention": "ansicyan underline",
        "command": "ansimagenta",
    }
)
_INPUT_ROWS = 10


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


class _KeyReader(PosixStdinReader):
    def read(self, count: int = 1024) -> str:
        return codes.plain_keys(super().read(count))


class RawInput(Vt100Input):
    def __init__(self) -> None:
        super().__init__(sys.stdin)
        self.stdin_reader = _KeyReader(sys.stdin.fileno(), encoding=sys.stdin.encoding)

    def cooked_mode(self) -> AbstractContextManager[None]:
        """Stay raw at each print. In line mode, Enter would break the line and Ctrl-D be lost."""
        return nullcontext()
