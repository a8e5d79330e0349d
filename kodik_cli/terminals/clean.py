"""From what a program wrote for a terminal to the text that a person would have read there."""

import re
from contextlib import suppress
from itertools import groupby

from kodik_cli.encoding import decode_text, decode_utf8

# The codes that decide which text stays: to another row, to the row's start, and erasing.
_MOVES = re.compile(r"([\n\r\x08]|\x1b\[(?:[0-9]{0,4}[ABEF]|[01]?G|[012]?K|0?J))")
_REDRAWS = re.compile(r"[\r\x08]|\x1b\[[0-9]*[AFGK]")
_WORD = re.compile(r"[^\W\d]{3,}")
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]?"
    r"|\x1b[\]P_^X][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    r"|\x1b[ -/]*[0-~]?"
    r"|[\x00-\x08\x0b\x0e-\x1f\x7f]"
)


def clean_output(text: str) -> str:
    """Remove colours, fold CRLF, and keep only the last state of whatever was redrawn."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    if "\r" in text and "\n" not in text and "\x1b" not in text:
        text = _split_at_returns(text)
    return _replay(text) if _REDRAWS.search(text) else _ESCAPES.sub("", text)


def decode_output(data: bytes) -> str:
    """Decode the lines that are not UTF-8 apart from the rest, since programs mix encodings."""
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8-sig")
    lines = [(line, decode_utf8(line)) for line in data.split(b"\n")]
    # A NUL would make all of them pass for binary.
    rest = decode_text(b"\n".join(line for line, utf8 in lines if not utf8 and b"\0" not in line))
    other = rest.encoding if rest else "utf-8"
    return "\n".join(line.decode("utf-8" if utf8 else other, "replace") for line, utf8 in lines)


def _split_at_returns(text: str) -> str:
    # With no newline anywhere, a return ends a line unless the same words are drawn again.
    runs = groupby(filter(None, text.split("\r")), key=_WORD.findall)
    return "\n".join(list(run)[-1] for _, run in runs)


def _replay(text: str) -> str:
    screen = _Screen()
    for index, part in enumerate(_MOVES.split(text)):
        if index % 2:
            screen.obey(part)
        elif visible := _ESCAPES.sub("", part):
            screen.write(visible)
    return screen.text()


class _Screen:
    """It has rows and no columns: text that is written from a row's start replaces the row."""

    def __init__(self) -> None:
        self._rows: list[list[str]] = [[]]
        self._row = 0
        self._at_start = True

    def write(self, text: str) -> None:
        if self._at_start:
            self._rows[self._row].clear()
        self._rows[self._row].append(text)
        self._at_start = False

    def obey(self, code: str) -> None:
        action, number, row = code[-1], int(code[2:-1] or 0), self._rows[self._row]
        if action == "\n":
            self._row += 1
            if self._row == len(self._rows):
                self._rows.append([])
        elif action in "AF":
            self._row = max(self._row - (number or 1), 0)
        elif action in "BE":
            self._row = min(self._row + (number or 1), len(self._rows) - 1)
        elif action == "\x08" and row:
            last = row.pop()
            row += last[:-1]
        elif action in "JK" and (self._at_start or number):
            row.clear()
        if action == "J":
            del self._rows[self._row + 1 :]
        self._at_start |= action in "\n\rEFG"

    def text(self) -> str:
        while len(self._rows) > self._row + 1 and not self._rows[-1]:
            self._rows.pop()
        return "\n".join(map("".join, self._rows))
