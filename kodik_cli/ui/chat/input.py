"""The chat's input: what stands out in it, what is folded away, and the menu beneath it."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple
from urllib.parse import unquote

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.lexers import Lexer
from rich.cells import cell_len
from rich.text import Text

from kodik_cli.context.mention_syntax import next_at_sign, quote, readings
from kodik_cli.text import counted, one_line, printable

_LONG_LINES, _LONG_CHARACTERS = 10, 1000
_FOLD = re.compile(r"\[Pasted #\d+: [\d,]+ \w+\]")
_COMMAND = re.compile(r"/[^\s/]+(?!\S)|!(?!\[).*")

_QUEUE_LINES = 5

_ROWS = 7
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
            return "".join(f"@{quote(_nearest_spelling(path))} " for path in paths)
    return None


class Highlighter(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        styles = [""] * len(document.text)
        for start, end, style in _spans(document.text):
            styles[start:end] = [f"class:{style}"] * (end - start)

        def line(number: int) -> StyleAndTextTuples:
            start = document.translate_row_col_to_index(number, 0)
            return [(styles[at], each) for at, each in enumerate(document.lines[number], start)]

        return line


def _spans(text: str) -> Iterator[tuple[int, int, str]]:
    if command := _COMMAND.match(text):
        yield *command.span(), "command"
    for label in _FOLD.finditer(text):
        yield *label.span(), "mention"
    position = 0
    while (sign := next_at_sign(text, position)) is not None:
        position = max((each.end for each in readings(text, sign + 1)), default=sign + 1)
        yield sign, position, "mention"


def _path_of(name: str) -> str:
    if url := re.match(r"file://(?:localhost)?(/.*)", name):
        return unquote(url[1], errors="surrogateescape")
    # A lone slash is a word of the message far more often than the root folder.
    return name if name.strip("/") else ""


def _nearest_spelling(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative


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


class _Found(NamedTuple):
    # What a choice replaces.
    typed: str = ""
    choices: tuple[Choice, ...] = ()


# From a command's name, or "" for a `/` or `@` word, and what is typed so far.
Complete = Callable[[str, str], Iterable[Choice]]


class Menu:
    def __init__(self, complete: Complete, on_change: Callable[[], None]) -> None:
        self._complete = complete
        self._on_change = on_change
        self._searcher = ThreadPoolExecutor(1)
        self._search: Future[_Found] | None = None
        # The last result stays on the screen until the next one is there.
        self._found = _Found()
        self._place = 0

    @property
    def is_active(self) -> bool:
        return self._search is not None

    @property
    def is_open(self) -> bool:
        return bool(self._current().choices)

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
        self._place = 0
        self._search = self._searcher.submit(
            lambda: _Found(typed, tuple(self._complete(command, typed)))
        )
        self._search.add_done_callback(lambda _: self._on_change())

    def close(self) -> None:
        self._search, self._found, self._place = None, _Found(), 0

    def move(self, steps: int) -> None:
        self._place = (self._place + steps) % max(len(self._current().choices), 1)

    def chosen(self, *, unless_typed: bool) -> tuple[str, Choice] | None:
        """Return what is typed and its replacement. A quick key gets what a slow one would."""
        if self._search and wait([self._search], _TIMEOUT_SECONDS).not_done:
            return None
        typed, choices = self._current()
        is_typed = not self._place and any(typed == choice.text for choice in choices)
        if not choices or (unless_typed and is_typed):
            return None
        return typed, choices[self._place]

    def rows(self, width: int) -> list[Text]:
        choices = self._current().choices
        first = max(self._place - _ROWS + 1, 0)
        shown = choices[first : first + _ROWS]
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
        if len(choices) > _ROWS:
            rows.append(Text(f"  {self._place + 1} of {len(choices)}", "dim"))
        return rows

    def _current(self) -> _Found:
        if self._search and self._search.done():
            # Sending the line will name whatever is wrong, such as a broken settings file.
            self._found = _Found() if self._search.exception() else self._search.result()
        return self._found
