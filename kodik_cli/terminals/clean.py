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
        # With no newline anywhere, a return ends a line unless the same words are drawn again.
        runs = groupby(filter(None, text.split("\r")), key=_WORD.findall)
        text = "\n".join(list(run)[-1] for _, run in runs)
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


def _replay(text: str) -> str:
    """Play it on a screen with no columns: text that is written from a row's start replaces it."""
    rows: list[list[str]] = [[]]
    at, at_start = 0, True
    for index, part in enumerate(_MOVES.split(text)):
        row = rows[at]
        if index % 2 == 0:
            if visible := _ESCAPES.sub("", part):
                if at_start:
                    row.clear()
                row.append(visible)
                at_start = False
            continue
        action, number = part[-1], int(part[2:-1] or 0)
        if action == "\n":
            at += 1
            if at == len(rows):
                rows.append([])
        elif action in "AF":
            at = max(at - (number or 1), 0)
        elif action in "BE":
            at = min(at + (number or 1), len(rows) - 1)
        elif action == "\x08" and row:
            row += row.pop()[:-1]
        elif action in "JK" and (at_start or number):
            row.clear()
        if action == "J":
            del rows[at + 1 :]
        at_start |= action in "\n\rEFG"
    while len(rows) > at + 1 and not rows[-1]:
        rows.pop()
    return "\n".join(map("".join, rows))
