"""Markdown as it streams: the lines that can go to the scrollback, and the few that still move."""

import re
import time

from rich.console import Console
from rich.text import Text

from kodik_cli.text import printable
from kodik_cli.ui.documents import Prose

_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")

# How many lines wait for the mark that closes bold text or code, which changes their look.
_UNCLOSED_LINES = 4
# A long block is drawn less often, so that drawing takes no more than this share of the time.
_DRAWING_SHARE = 0.2
_TABLE_ROW = re.compile(r"^[ >]*(\||:?-+:? *\|)", re.MULTILINE)


def split_finished(text: str) -> tuple[str, str]:
    """The finished blocks, and the one that is still growing."""
    open_fence, cut, offset, after_blank = "", 0, 0, False
    for line in text.split("\n"):
        # An indented line may belong to the list item before the blank line.
        if after_blank and not open_fence and line[:1].strip():
            cut = offset
        if fence := _FENCE.match(line):
            if not open_fence and "`" not in fence[2]:
                open_fence = fence[1]
            elif fence[1].startswith(open_fence) and not fence[2].strip():
                open_fence = ""
        after_blank = not line.strip()
        offset += len(line) + 1
    return text[:cut], text[cut:]


class StreamedProse:
    """Each character leaves once, however the width changes meanwhile."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._text = ""
        # The lines of the growing block that have left.
        self._gone: list[str] = []
        self._lines: list[Text] = []
        self._drawn = "", 0
        self._next_drawing = 0.0

    @property
    def has_begun(self) -> bool:
        """Whether the next lines continue a block."""
        return bool(self._gone)

    def add(self, text: str) -> list[Text]:
        """The rest of the blocks that `text` completes."""
        finished, self._text = split_finished(self._text + text)
        return self._end_block(finished) if finished else []

    def finish(self) -> list[Text]:
        text, self._text = self._text, ""
        return self._end_block(text)

    def advance(self) -> tuple[list[Text], list[Text]]:
        """The lines that have settled since the last call, and those that may still change."""
        lines = self._growing_lines()
        rest = _after(self._gone, lines)
        moving = _moving_lines(self._drawn[0]) or len(lines)
        if settled := rest[:-moving]:
            self._gone = [line.plain for line in lines[:-moving]]
        return settled, rest[len(settled) :]

    def _growing_lines(self) -> list[Text]:
        began, wanted = time.monotonic(), (self._text, self._console.width)
        if wanted[1] != self._drawn[1] or (wanted != self._drawn and began >= self._next_drawing):
            self._lines, self._drawn = self._draw(self._text), wanted
            self._next_drawing = began + (time.monotonic() - began) / _DRAWING_SHARE
        return self._lines

    def _end_block(self, text: str) -> list[Text]:
        rest = _after(self._gone, self._draw(text))
        self._gone, self._lines, self._drawn = [], [], ("", 0)
        return rest

    def _draw(self, text: str) -> list[Text]:
        if not text.strip():
            return []
        return Prose(printable(text)).lines(self._console, self._console.options)


def _moving_lines(block: str) -> int | None:
    """None for a table, whose columns are not known before its last row."""
    if block.count("```") % 2:
        return 1
    if _TABLE_ROW.search(block):
        return None
    return _UNCLOSED_LINES if block.count("**") % 2 or block.count("`") % 2 else 1


def _after(gone: list[str], lines: list[Text]) -> list[Text]:
    """`lines` without the text of `gone`, which may have been wrapped or marked up otherwise."""
    if [line.plain for line in lines[: len(gone)]] == gone:
        return lines[len(gone) :]
    # Letters and digits are what no wrapping and no late closing mark changes.
    left, rest = sum(len(_letters(line)) for line in gone), list(lines)
    while left and rest:
        line = rest.pop(0)
        letters = _letters(line.plain)
        if left < len(letters):
            ending = re.compile(r"(?:[^\w\s]|_)*\s*").match(line.plain, letters[left - 1] + 1)
            assert ending is not None
            return [line[ending.end() :], *rest]
        left -= len(letters)
    for old in reversed(gone):
        if _letters(old) or not rest or _letters(rest[0].plain):
            break
        rest.pop(0)
    return rest


def _letters(text: str) -> list[int]:
    return [place for place, character in enumerate(text) if character.isalnum()]
