"""The menu under the chat's input: mentions, commands, and what a command can take."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from kodik_cli.text import one_line, printable

_ROWS = 7
_TIMEOUT_SECONDS = 2
_WORD = re.compile(r'(?:^/\S*|(?<!\S)@(?:\w+:)?(?:"[^"\n]*|\S*))\Z')
_ARGUMENT = re.compile(r"(/\S+) +(.*)\Z")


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
        """What is typed and what is to replace it. A quick key gets what a slow one would."""
        if self._search and wait([self._search], _TIMEOUT_SECONDS).not_done:
            return None
        typed, choices = self._current()
        is_typed = not self._place and any(typed == choice.text for choice in choices)
        return (
            (typed, choices[self._place]) if choices and not (unless_typed and is_typed) else None
        )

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
