"""The chat's input: its place, what stands out in it, what is folded away, and its menu."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple
from urllib.parse import unquote

from prompt_toolkit import layout
from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.data_structures import Point
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.layout.screen import Char, Screen
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.widgets import SearchToolbar
from rich.cells import cell_len
from rich.text import Text

from kodik_cli.context.mention_syntax import next_at_sign, quote, readings
from kodik_cli.text import counted, one_line, printable

_LONG_LINES, _LONG_CHARACTERS = 10, 1000
_FOLD = re.compile(r"\[Pasted #\d+: [\d,]+ \w+\]")
_COMMAND = re.compile(r"/[^\s/]+(?!\S)|!(?!\[).*")

_QUEUE_LINES, _INPUT_ROWS, _MENU_ROWS = 5, 10, 7
_TIMEOUT_SECONDS = 2
_WORD = re.compile(r'(?:^/\S*|(?<!\S)@(?:\w+:)?(?:"[^"\n]*|\S*))\Z')
_ARGUMENT = re.compile(r"(/\S+) +(.*)\Z")


class Pastes:
    """Keeps each long paste behind a short label in the input, until the message is sent."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def fold(self, text: str) -> str:
        lines = len(text.splitlines())
        if lines <= _LONG_LINES and len(text) <= _LONG_CHARACTERS:
            return text
        size = counted(lines, "line") if lines > 1 else counted(len(text), "character")
        label = f"[Pasted #{len(self._texts) + 1}: {size}]"
        self._texts[label] = text
        return label

    def unfold(self, text: str) -> str:
        return _FOLD.sub(lambda label: self._texts.get(label[0], label[0]), text)

    def label_ending(self, text: str) -> str:
        return next((label for label in self._texts if text.endswith(label)), "")


def dropped_files(pasted: str) -> str | None:
    """Mention dropped files, whose paths a terminal pastes bare, quoted for a shell, or as URLs."""
    if len(pasted) > _LONG_CHARACTERS * _LONG_LINES:
        return None
    try:
        words = shlex.split(pasted)
    except ValueError:
        words = []
    for names in (pasted.strip().splitlines(), words):
        paths = [_path_of(name) for name in names]
        if paths and all(os.path.isabs(path) and os.path.exists(path) for path in paths):
            near = (p if os.path.relpath(p).startswith("..") else os.path.relpath(p) for p in paths)
            return "".join(f"@{quote(path)} " for path in near)
    return None


def _path_of(name: str) -> str:
    if url := re.match(r"file://(?:localhost)?(/.*)", name):
        return unquote(url[1], errors="surrogateescape")
    # A lone slash is a word of the message far more often than the root folder.
    return name if name.strip("/") else ""


def chat_layout(
    buffer: Buffer,
    above: Callable[[], str],
    below: Callable[[], str],
    placeholder: Callable[[], str],
) -> layout.Layout:
    """Lay the input out between `above` and `below`, which give lines with ANSI styles.

    Nothing spans the terminal for looks. A narrower terminal wraps a rule onto more rows, and
    pushes what is above it into the scrollback, where it can no longer be erased.
    """

    def rows(text: Callable[[], str]) -> layout.Window:
        control = layout.FormattedTextControl(lambda: ANSI(text()))
        return layout.Window(control, dont_extend_height=True)

    search, is_empty = SearchToolbar(), Condition(lambda: not buffer.text) & ~is_searching
    invitation = ConditionalProcessor(AfterInput(placeholder, "ansibrightblack"), is_empty)
    control = layout.BufferControl(
        buffer,
        [invitation],
        lexer=_Highlighter(),
        search_buffer_control=search.control,
        preview_search=True,
    )
    field = layout.Window(
        control,
        height=layout.Dimension(min=1, max=_INPUT_ROWS),
        dont_extend_height=True,
        wrap_lines=True,
        get_line_prefix=lambda line, wraps: [("ansicyan bold", "  " if line or wraps else "› ")],
    )
    parts = rows(above), field, search, layout.Window(height=1), rows(below)
    return layout.Layout(_ParkedCursor(parts, align=layout.VerticalAlign.TOP), field)


class _ParkedCursor(layout.HSplit):
    """Draws the cursor, and leaves the real one on the first row for the reason in `LiveRegion`."""

    def write_to_screen(self, screen: Screen, *arguments: Any, **options: Any) -> None:
        super().write_to_screen(screen, *arguments, **options)
        window = get_app().layout.current_window
        x, y = screen.get_cursor_position(window)
        cell = screen.data_buffer[y][x]
        screen.data_buffer[y][x] = Char(cell.char, f"{cell.style} reverse")
        screen.set_cursor_position(window, Point(0, 0))
        screen.show_cursor = False


class _Highlighter(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        text, position = document.text, 0
        mentions = [label.span() for label in _FOLD.finditer(text)]
        while (sign := next_at_sign(text, position)) is not None:
            position = max((each.end for each in readings(text, sign + 1)), default=sign + 1)
            mentions.append((sign, position))
        styles = [""] * len(text)
        if command := _COMMAND.match(text):
            styles[: command.end()] = ["ansimagenta"] * command.end()
        for start, end in mentions:
            styles[start:end] = ["ansicyan underline"] * (end - start)

        def line(number: int) -> StyleAndTextTuples:
            start = document.translate_row_col_to_index(number, 0)
            return [(styles[at], each) for at, each in enumerate(document.lines[number], start)]

        return line


class Waiting(NamedTuple):
    """Is a message that the model does not have yet, or something attached to the next one."""

    state: str
    text: str


def waiting_rows(waiting: Sequence[Waiting], *, is_busy: bool) -> Iterator[Text]:
    for state, text in waiting[:_QUEUE_LINES]:
        style = "cyan" if state == "attached" else ""
        yield Text.assemble((f"{state}: ", "dim"), (one_line(printable(text), 300), style))
    if len(waiting) > _QUEUE_LINES:
        yield Text(f"and {len(waiting) - _QUEUE_LINES} more; see /queue", "dim")
    states = {each.state for each in waiting}
    if "queued" in states and is_busy:
        yield Text("Ctrl-S steers · Esc stops and sends", "dim")
    elif states & {"queued", "steering"}:
        yield Text("Esc stops and sends" if is_busy else "Esc sends the queue", "dim")


def status_rows(parts: Sequence[str], width: int) -> list[Text]:
    """Lay the parts out, the first standing out, in as many rows as a narrow terminal needs."""
    first, *others = map(printable, parts)
    rows = [Text.assemble((first, "cyan"))]
    for part in others:
        if rows[-1].cell_len + cell_len(part) + 3 < width:
            rows[-1].append(f" · {part}", "dim")
        else:
            rows.append(Text.assemble((part, "dim")))
    return rows


class Choice(NamedTuple):
    text: str
    label: str = ""
    # Nothing more is to be typed after it, so Enter also sends the line.
    is_final: bool = False
    # What the menu shows, if that is not `text`.
    title: str = ""


# From a command's name, or "" for a `/` or `@` word, and what is typed so far.
Complete = Callable[[str, str], Iterable[Choice]]


class Menu:
    def __init__(self, complete: Complete, on_change: Callable[[], None]) -> None:
        self._complete = complete
        self._on_change = on_change
        self._searcher = ThreadPoolExecutor(1)
        self._search: Future[list[Choice]] | None = None
        # What a choice replaces.
        self.typed = ""
        self._choices: list[Choice] = []
        self._place = 0

    @property
    def is_active(self) -> bool:
        return self._search is not None

    @property
    def choices(self) -> list[Choice]:
        """Return the last search's result until the next one is there."""
        if self._search and self._search.done():
            # Sending the line will name whatever is wrong, such as a broken settings file.
            self._choices = [] if self._search.exception() else self._search.result()
            # The arrows may have gone further in the result before it.
            self._place %= max(len(self._choices), 1)
        return self._choices

    def search(self, before_cursor: str) -> None:
        if word := _WORD.search(before_cursor):
            command, typed = "", word[0]
        elif argument := _ARGUMENT.match(before_cursor):
            command, typed = argument.groups()
        else:
            self.close()
            return
        if self._search:
            self._search.cancel()
        self._place, self.typed = 0, typed
        self._search = self._searcher.submit(lambda: list(self._complete(command, typed)))
        self._search.add_done_callback(lambda _: self._on_change())

    def close(self) -> None:
        self._search, self._choices, self._place = None, [], 0

    def move(self, steps: int) -> None:
        self._place = (self._place + steps) % max(len(self.choices), 1)

    def chosen(self, *, unless_typed: bool) -> Choice | None:
        """Wait for the search, so that a quick key gets what a slow one would."""
        if self._search and wait([self._search], _TIMEOUT_SECONDS).not_done:
            return None
        is_typed = not self._place and any(self.typed == choice.text for choice in self.choices)
        if not self.choices or (unless_typed and is_typed):
            return None
        return self.choices[self._place]

    def rows(self, width: int) -> list[Text]:
        choices = self.choices
        first = max(self._place - _MENU_ROWS + 1, 0)
        shown = choices[first : first + _MENU_ROWS]
        titles = [one_line(printable(choice.title or choice.text), width) for choice in shown]
        column = min(max(map(cell_len, titles), default=0), width * 3 // 5)
        rows = []
        for place, (choice, title) in enumerate(zip(shown, titles, strict=True), first):
            is_chosen = place == self._place
            row = Text(f"{'▸' if is_chosen else ' '} {title}", "bold cyan" if is_chosen else "")
            if choice.label:
                row.truncate(column + 2, overflow="ellipsis", pad=True)
                row.append(f"  {one_line(printable(choice.label), width)}", "not bold dim")
            rows.append(row)
        if len(choices) > _MENU_ROWS:
            rows.append(Text(f"  {self._place + 1} of {len(choices)}", "dim"))
        return rows
