"""A text file as `read_file` shows it, in numbered pages, and how much of it the model has seen."""

import re
import sys
from collections.abc import Iterable, Mapping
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


def _after_reading(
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

    def extend(self, lines: Iterable[str]) -> bool:
        return all(map(self.add, lines))

    def text(self, *notes: str) -> str:
        return valid_unicode("\n".join([*self.lines, *(f"[{note}]" for note in notes if note)]))


def spelled_ranges(value: object) -> object:
    """Turn "10-50", [10, 50], [[10, 50]] and [{"start": 10, "end": 50}] into ["10-50"]."""
    if isinstance(value, str):
        parts = (part.strip("[]\"' ") for part in value.split(","))
        value = [int(part) if re.fullmatch(r"\d{1,12}", part) else part for part in parts if part]
    if not isinstance(value, list) or list(map(type, value)) == [int, int]:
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


def rest_note(spans: list[range], start: int | None, total: int | None) -> str:
    """Return a sentence to append that asks for what is left from `start` on, if anything is."""
    left = _between(spans, start, EVERYTHING.stop if total is None else total + 1) if start else []
    texts = [f'"{span[0]}-{"" if span.stop == EVERYTHING.stop else span[-1]}"' for span in left]
    return f" For the rest, read ranges [{', '.join(texts[:5])}]." if left else ""


def _between(spans: list[range], start: int, stop: int) -> list[range]:
    return list(filter(None, (range(max(s.start, start), min(s.stop, stop)) for s in spans)))


def _parse(text: str) -> range:
    match = re.fullmatch(_RANGE, text.strip())
    if match is None:
        raise ToolError(f'{text!r} is not a range. Write "10-50", "10-" or "10", counting from 1.')
    start = max(1, int(match[1]))
    stop = int(match[3]) + 1 if match[3] else EVERYTHING.stop if match[2] else start + 1
    if stop <= start:
        raise ToolError(f"The range {text} ends before it begins.")
    return range(start, stop)


def _spelled(item: object) -> object:
    if isinstance(item, dict):
        item = [item[key] for key in ("start", "start_line", "end", "end_line") if key in item]
    if isinstance(item, list):
        return "-".join(map(str, item))
    return str(item) if isinstance(item, int) else item


def show_text(context: ToolContext, path: Path, spans: list[range], file: TextStream) -> ToolOutput:
    page = Page(context)
    width = page.room - 80
    if file.size >= width and sum(map(len, spans)) > 1:
        width = min(width, _LINE_BYTES)
    # The numbers of the lines that are shown, and the first that did not fit.
    whole, cut, resume_at = list[int](), list[int](), None
    passed, total = 0, None
    for block in file.blocks():
        context.cancel.check()
        first, passed = passed + 1, passed + block.count("\n") + 1
        wanted = [] if page.is_full else _between(spans, first, passed + 1)
        lines = block.split("\n") if wanted else []
        for number in chain(*wanted):
            line = lines[number - first]
            shown = line if len(line) * 4 <= width else head(valid_unicode(line), width)
            left_out = len(line) - len(shown)
            ending = f"… [{left_out:,} more characters]" if left_out else ""
            if not page.add(numbered(number, shown + ending)):
                resume_at = number
                break
            (cut if left_out else whole).append(number)
        if file.size > _COUNTED_BYTES and (page.is_full or passed >= spans[-1][-1]):
            break
    else:
        total = passed

    extent = byte_size(file.size) if total is None else counted(total, "line")
    if total and not page.lines:
        raise ToolError(f"Line {spans[0].start} is past the end: the file has {extent}.")
    notes = [f"{guess_note(file.guess)} If it reads wrong, give `encoding`."] if file.guess else []
    if cut:
        notes.append(f'Long lines are cut. Read one alone for more, as ["{cut[0]}"], or use rg.')
    if len(page.lines) != total:
        notes.append(f"The file has {extent}.{rest_note(spans, resume_at, total)}")
    elif total == 0:
        notes.append("The file is empty.")
    digest = digest_of(file.start) if file.is_small else None
    hashes = _after_reading(context.read_hashes, path, digest, whole, total or 0) if digest else {}
    summary = counted(len(page.lines), "line")
    return ToolOutput(page.text(*notes), summary=summary, read_hashes=hashes)
