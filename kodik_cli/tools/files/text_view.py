"""A text file as `read_file` shows it, in numbered pages, and how much of it the model has seen."""

import re
import sys
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Literal

from kodik_cli.encoding import guess_note
from kodik_cli.errors import ToolError
from kodik_cli.messages import ToolOutput
from kodik_cli.profile.blobs import digest_of
from kodik_cli.text import byte_size, counted, head, valid_unicode
from kodik_cli.tools.context import RESULT_LINES, ToolContext
from kodik_cli.workspace.lines import TextStream, numbered

# Kept free for the note that says how to get the rest.
_NOTE_BYTES = 400
_NOTE_LINES = 4

_RANGE = r"(?i)(?:lines? *|#?L)?(\d{1,12})(?: *(-|–|:|\.\.+|to) *(?:L?(\d{1,12})|end|\$|-1)?)?"
EVERYTHING = range(1, sys.maxsize)

_LINE_BYTES = 2000
# A larger file is not read to its end only to count its lines.
_COUNTED_BYTES = 64 * 1024 * 1024


def knowledge(
    read_hashes: Mapping[str, str], path: Path, digest: str
) -> Literal["whole", "part", "stale", "none"]:
    """Tell how much of a file the model has seen. A digest has `:LINES` while it is in pages."""
    known, paged, _ = read_hashes.get(str(path), "").partition(":")
    if known != digest:
        return "stale" if known else "none"
    return "part" if paged else "whole"


def after_reading(
    read_hashes: Mapping[str, str], path: Path, digest: str, shown: list[int], total: int
) -> dict[str, str]:
    """Return the entry for `read_hashes` once the lines numbered `shown` have been seen in full."""
    known, _, lines = read_hashes.get(str(path), "").partition(":")
    seen = int(lines or total) if known == digest else 0
    for number in shown:
        seen += number == seen + 1
    if seen >= total:
        return {str(path): digest}
    return {str(path): f"{digest}:{seen}"} if seen else {}


class Page:
    def __init__(self, context: ToolContext) -> None:
        self.lines: list[str] = []
        self.room = max(context.result_bytes - _NOTE_BYTES, _NOTE_BYTES)
        self.is_full = False

    def add(self, line: str) -> bool:
        """Add a line, or return False when it does not fit. No later one is taken then."""
        # A stray byte becomes U+FFFD on its way out, which is as long as the surrogate.
        size = len(line if line.isascii() else line.encode(errors="surrogatepass")) + 1
        if self.is_full or size > self.room or len(self.lines) >= RESULT_LINES - _NOTE_LINES:
            self.is_full = True
            return False
        self.lines.append(line)
        self.room -= size
        return True

    def text(self, *notes: str) -> str:
        return valid_unicode("\n".join([*self.lines, *(f"[{note}]" for note in notes if note)]))


def spelled_ranges(value: object) -> object:
    """Turn "10-50", [10, 50], [[10, 50]] and [{"start": 10, "end": 50}] into ["10-50"]."""
    if isinstance(value, str):
        parts = (part.strip("[]\"' ") for part in value.split(","))
        value = [int(part) if re.fullmatch(r"\d{1,12}", part) else part for part in parts if part]
    if not isinstance(value, list) or _is_pair(value):
        value = [value]
    return [_spelled(item) for item in value]


def parse_ranges(texts: list[str]) -> list[range]:
    """Return the ranges sorted, with those that touch joined."""
    joined: list[range] = []
    for span in sorted(map(_parse, texts), key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined or [EVERYTHING]


def remaining(spans: list[range], start: int, total: int | None) -> str:
    """Return the `ranges` argument that asks for what is left, from `start` on."""
    end = EVERYTHING.stop if total is None else total + 1
    left = filter(None, (range(max(span.start, start), min(span.stop, end)) for span in spans))
    texts = [f'"{span[0]}-{"" if span.stop == EVERYTHING.stop else span[-1]}"' for span in left]
    return f"[{', '.join(texts[:5])}]"


def _parse(text: str) -> range:
    match = re.fullmatch(_RANGE, text.strip())
    if match is None:
        raise ToolError(f'{text!r} is not a range. Write "10-50", "10-" or "10", counting from 1.')
    start = max(1, int(match[1]))
    stop = int(match[3]) + 1 if match[3] else EVERYTHING.stop if match[2] else start + 1
    if stop <= start:
        raise ToolError(f"The range {text} ends before it begins.")
    return range(start, stop)


def _is_pair(value: object) -> bool:
    return isinstance(value, list) and [type(item) for item in value] == [int, int]


def _spelled(item: object) -> object:
    if isinstance(item, dict):
        item = [item[key] for key in ("start", "start_line", "end", "end_line") if key in item]
    if isinstance(item, list):
        return "-".join(map(str, item))
    return str(item) if isinstance(item, int) else item


class _Excerpt:
    """Gathers the wanted lines of a file that goes by in blocks."""

    def __init__(self, context: ToolContext, spans: list[range], size: int) -> None:
        self.page = Page(context)
        self.whole: list[int] = []
        self.cut: list[int] = []
        self.lines_passed = 0
        # The first wanted line that did not fit.
        self.resume_at: int | None = None
        self._spans = spans
        widest = self.page.room - 80
        is_one_line = len(spans) == 1 and len(spans[0]) == 1
        self._width = widest if is_one_line or size < widest else min(widest, _LINE_BYTES)

    @property
    def is_complete(self) -> bool:
        return self.page.is_full or self.lines_passed >= self._spans[-1][-1]

    def take(self, block: str) -> None:
        first = self.lines_passed + 1
        self.lines_passed += block.count("\n") + 1
        stop = self.lines_passed + 1
        wanted = [range(max(span.start, first), min(span.stop, stop)) for span in self._spans]
        if self.page.is_full or not any(wanted):
            return
        lines = block.split("\n")
        for number in chain(*wanted):
            line = lines[number - first]
            shown = line if len(line) * 4 <= self._width else head(valid_unicode(line), self._width)
            left_out = len(line) - len(shown)
            ending = f"… [{left_out:,} more characters]" if left_out else ""
            if not self.page.add(numbered(number, shown + ending)):
                self.resume_at = number
                return
            (self.cut if left_out else self.whole).append(number)


def show_text(context: ToolContext, path: Path, spans: list[range], file: TextStream) -> ToolOutput:
    excerpt = _Excerpt(context, spans, file.size)
    total: int | None = None
    for block in file.blocks():
        context.cancel.check()
        excerpt.take(block)
        if excerpt.is_complete and file.size > _COUNTED_BYTES:
            break
    else:
        total = excerpt.lines_passed

    extent = byte_size(file.size) if total is None else counted(total, "line")
    shown = len(excerpt.page.lines)
    if total and not shown:
        raise ToolError(f"Line {spans[0].start} is past the end: the file has {extent}.")
    notes = [f"{guess_note(file.guess)} If it reads wrong, give `encoding`."] if file.guess else []
    if excerpt.cut:
        notes.append(
            f'Long lines are cut. Read one alone for more, as ["{excerpt.cut[0]}"], or use rg.'
        )
    if excerpt.resume_at:
        rest = remaining(spans, excerpt.resume_at, total)
        notes.append(f"The file has {extent}. For the rest, read ranges {rest}.")
    elif shown != total:
        notes.append(f"The file has {extent}.")
    elif total == 0:
        notes.append("The file is empty.")
    hashes = {}
    if file.is_small:
        digest = digest_of(file.start)
        hashes = after_reading(context.read_hashes, path, digest, excerpt.whole, total or 0)
    return ToolOutput(excerpt.page.text(*notes), summary=counted(shown, "line"), read_hashes=hashes)
