"""Where in a file an edit's old text is. Similarity plays no part in it.

Models straighten curly quotes, compose letters and turn tabs into spaces without knowing it. Such
text is found token by token, and the edit is then put into the file's own spelling.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from kodik_cli.workspace.diff import changed_blocks, split_lines

_QUOTES = {"'": "\u2018\u2019\u201a\u201b", '"': "\u201c\u201d\u201e\u201f"}
_CURLY = "".join(_QUOTES.values())
_STRAIGHTEN = {ord(curly): plain for plain, curlies in _QUOTES.items() for curly in curlies}
_BLANKS = " \t\xa0"
# A word takes in all beyond ASCII, so that a letter and its accents stay together.
_TOKEN = re.compile(rf"[{_BLANKS}]+|(?:\w|[^\0-\x7f\xa0{_CURLY}])+|.", re.S)
_TAB_WIDTHS = (4, 8, 2, 3)

SPELLING = "the form of quotes, accents or tabs"


def respelled_spans(text: str, old: str) -> Iterator[tuple[int, int]]:
    is_plain = all(each.isascii() and "\t" not in each for each in (old, text))
    if is_plain or not old.strip():
        return
    tokens = _TOKEN.findall(old)
    start = f"(?<![{_BLANKS}])" if old[0] in _BLANKS else ""
    pattern, position = re.compile(start + "".join(map(_pattern, tokens))), 0
    while match := pattern.search(text, position):
        splits_a_letter = any(map(unicodedata.combining, text[match.end() : match.end() + 1]))
        if not splits_a_letter and _tab_width(tokens, _TOKEN.findall(match[0])):
            yield match.span()
        position = match.start() + 1


def respell(old: str, new: str, actual: str) -> str:
    """Return `new`, with all that it shares with `old` spelled as in `actual`."""
    width = _tab_width(_TOKEN.findall(old), _TOKEN.findall(actual)) or _TAB_WIDTHS[0]
    # What the model did to the text that it copied, it did to its own too.
    straightens = old != old.translate(_STRAIGHTEN) and actual == actual.translate(_STRAIGHTEN)
    old_lines, new_lines, lines = split_lines(old), split_lines(new), split_lines(actual)
    margins = {
        _margin(ours): _margin(theirs) for ours, theirs in zip(old_lines, lines, strict=True)
    }
    for block in reversed(changed_blocks(old_lines, new_lines)):
        place = slice(block.old.start, block.old.stop)
        fresh = new_lines[block.new.start : block.new.stop]
        merged = _merged(old_lines[place], fresh, lines[place])
        lines[place] = [
            _indent(_margin(given), margins, width) + line.removeprefix(_margin(line))
            for given, line in zip(fresh, merged, strict=True)
        ]
    result = "".join(lines)
    return result.translate(_STRAIGHTEN) if straightens else result


def _pattern(token: str) -> str:
    if token[0] in _BLANKS:
        return f"[{_BLANKS}]++"
    if (plain := token.translate(_STRAIGHTEN)) in _QUOTES:
        return f"[{plain}{_QUOTES[plain]}]"
    if token.isascii():
        return re.escape(token)
    forms = {token, unicodedata.normalize("NFC", token), unicodedata.normalize("NFD", token)}
    return f"(?:{'|'.join(map(re.escape, forms))})"


def _tab_width(ours: list[str], theirs: list[str]) -> int | None:
    """Return a tab width at which both are indented alike, if they differ only by tabs."""
    if len(ours) != len(theirs):
        return None
    margins = []
    for index, pair in enumerate(zip(ours, theirs, strict=True)):
        one, other = (token.replace("\xa0", " ") for token in pair)
        if one[0] not in _BLANKS or one == other:
            continue
        if "\t" not in one + other:
            return None
        if index == 0 or ours[index - 1] == "\n":
            margins.append((one, other))
    fitting = (
        w for w in _TAB_WIDTHS if all(a.expandtabs(w) == b.expandtabs(w) for a, b in margins)
    )
    return next(fitting, None)


def _merged(old: list[str], new: list[str], actual: list[str]) -> list[str]:
    """Merge changed lines by token, so that there too a token that stays keeps its bytes."""
    old_tokens, new_tokens, tokens = (_TOKEN.findall("".join(each)) for each in (old, new, actual))
    for block in reversed(changed_blocks(old_tokens, new_tokens)):
        tokens[block.old.start : block.old.stop] = new_tokens[block.new.start : block.new.stop]
    return split_lines("".join(tokens))


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(_BLANKS))]


def _indent(margin: str, known: dict[str, str], width: int) -> str:
    """Spell a margin as the file does. `known` has its spelling of the old text's margins."""
    if margin in known or all(ours == theirs for ours, theirs in known.items()):
        return known.get(margin, margin)
    spaces = margin.expandtabs(width)
    uses_tabs = any("\t" in theirs for theirs in known.values())
    return spaces.replace(" " * width, "\t") if uses_tabs else spaces


class Shift(NamedTuple):
    """Holds the indentation that the old text has too much of, or too little of."""

    surplus: str = ""
    lacking: str = ""


class Match(NamedTuple):
    start: int
    end: int
    ignoring: str | None = None
    shift: Shift | None = None


def find_matches(text: str, old: str, *, whole_lines: bool = False) -> list[Match]:
    """Return the matches of the strictest kind that there are, overlapping ones included."""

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
