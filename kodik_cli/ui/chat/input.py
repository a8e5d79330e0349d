"""What is typed or pasted into the chat: what stands out in it, and what is folded away."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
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


class Pastes:
    """A long paste stands in the input as a short label, until the message is sent."""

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
    """A terminal pastes a dropped file's path: bare, quoted for a shell, or as a URL."""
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
    """A message that the model does not have yet, or something attached to the next one."""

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
    """The first part stands out. A narrow terminal gets more rows, so that nothing is left out."""
    first, *others = map(printable, parts)
    rows = [Text.assemble((first, "cyan"))]
    for part in others:
        if rows[-1].cell_len + cell_len(part) + 3 < width:
            rows[-1].append(f" · {part}", "dim")
        else:
            rows.append(Text.assemble((part, "dim")))
    return rows
