"""Where in a file an edit's old text is. Similarity plays no part in it."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from kodik_cli.editing.respelling import respelled_spans
from kodik_cli.workspace.diff import split_lines

SPELLING = "the form of quotes, accents or tabs"


class Shift(NamedTuple):
    """The indentation that the old text has too much of, or too little of."""

    surplus: str = ""
    lacking: str = ""


class Match(NamedTuple):
    start: int
    end: int
    ignoring: str | None = None
    shift: Shift | None = None


def find_matches(text: str, old: str, *, whole_lines: bool = False) -> list[Match]:
    """Those of the strictest kind that there are, overlapping ones included."""

    def fitting(matches: Iterator[Match]) -> list[Match]:
        return [m for m in matches if not (whole_lines and m.start and text[m.start - 1] != "\n")]

    if exact := fitting(_exact_matches(text, old)):
        return exact
    if loose := list(_line_matches(text, old)):
        return [match for match in loose if match.ignoring == "trailing space"] or loose
    return fitting(Match(*span, SPELLING) for span in respelled_spans(text, old))


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _exact_matches(text: str, old: str) -> Iterator[Match]:
    start = text.find(old)
    while start >= 0:
        yield Match(start, start + len(old))
        start = text.find(old, start + 1)


def _line_matches(text: str, old: str) -> Iterator[Match]:
    wanted = [line.rstrip(" \t\n") for line in split_lines(old)]
    if not any(wanted):
        return
    lines = split_lines(text)
    offsets = [0, *accumulate(map(len, lines))]
    wanted_margin, wanted_body = _dedented(wanted)
    anchor = max(range(len(wanted)), key=lambda index: len(wanted[index].strip()))
    for first in range(len(lines) - len(wanted) + 1):
        if wanted[anchor].strip() not in lines[first + anchor]:
            continue
        stop = first + len(wanted)
        margin, body = _dedented([line.rstrip(" \t\n") for line in lines[first:stop]])
        if body != wanted_body:
            continue
        start, end = offsets[first], offsets[stop]
        if lines[stop - 1].endswith("\n") and not old.endswith("\n"):
            end -= 1
        if margin == wanted_margin:
            yield Match(start, end, "trailing space")
        elif margin.endswith(wanted_margin):
            yield Match(
                start, end, "indentation", Shift(lacking=margin.removesuffix(wanted_margin))
            )
        elif wanted_margin.endswith(margin):
            yield Match(
                start, end, "indentation", Shift(surplus=wanted_margin.removesuffix(margin))
            )


def _dedented(lines: list[str]) -> tuple[str, list[str]]:
    margins = [indentation(line) for line in lines if line]
    margin = min(margins, key=len)
    while not all(other.startswith(margin) for other in margins):
        margin = margin[:-1]
    return margin, [line[len(margin) :] for line in lines]
