"""Finding an edit's old text, putting the new in its place, and leaving all else as it was.

The old text is sought in the file as the model sees it: with `\\n` for every line ending, and
U+FFFD for a stray byte. The new text is then spliced into the file as it really is.

Similarity plays no part in a match. But models straighten curly quotes, compose letters and turn
tabs into spaces, so such text is found token by token, and the edit takes the file's own spelling.
"""

import os
import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from kodik_cli.errors import ToolError
from kodik_cli.text import valid_unicode
from kodik_cli.workspace.diff import changed_blocks, split_lines
from kodik_cli.workspace.lines import numbered

_QUOTES = {"'": "\u2018\u2019\u201a\u201b", '"': "\u201c\u201d\u201e\u201f"}
_CURLY = "".join(_QUOTES.values())
_STRAIGHTEN = {ord(curly): plain for plain, curlies in _QUOTES.items() for curly in curlies}
_BLANKS = " \t\xa0"
# A word takes in all beyond ASCII, so that a letter and its accents stay together.
_TOKEN = re.compile(rf"[{_BLANKS}]+|(?:\w|[^\0-\x7f\xa0{_CURLY}])+|.", re.S)
_TAB_WIDTHS = (4, 8, 2, 3)

SPELLING = "the form of quotes, accents or tabs"

_MAX_LINES = 30
_MAX_PLACES = 5
_LINE_WIDTH = 300

_UNREADABLE = "[\ud800-\udfff\ufffd]"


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
    margins = dict(zip(map(_margin, old_lines), map(_margin, lines), strict=True))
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
    for width in _TAB_WIDTHS:
        if all(one.expandtabs(width) == other.expandtabs(width) for one, other in margins):
            return width
    return None


def _merged(old: list[str], new: list[str], actual: list[str]) -> list[str]:
    """Merge changed lines by token, so that there too a token that stays keeps its bytes."""
    old_tokens, new_tokens, tokens = (_TOKEN.findall("".join(each)) for each in (old, new, actual))
    for block in reversed(changed_blocks(old_tokens, new_tokens)):
        tokens[block.old.start : block.old.stop] = new_tokens[block.new.start : block.new.stop]
    return split_lines("".join(tokens))


def _margin(line: str, blanks: str = _BLANKS) -> str:
    return line[: len(line) - len(line.lstrip(blanks))]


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
    shift: Shift = Shift()


def find_matches(text: str, old: str, *, whole_lines: bool = False) -> list[Match]:
    """Return the matches of the strictest kind that there are, overlapping ones included."""

    def fitting(matches: Iterator[Match]) -> list[Match]:
        return [m for m in matches if not (whole_lines and m.start and text[m.start - 1] != "\n")]

    if exact := fitting(_exact_matches(text, old)):
        return exact
    if loose := list(_line_matches(text, old)):
        return [match for match in loose if match.ignoring == "trailing space"] or loose
    return fitting(Match(*span, SPELLING) for span in respelled_spans(text, old))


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
            yield Match(start, end, "indentation", Shift("", margin.removesuffix(wanted_margin)))
        elif wanted_margin.endswith(margin):
            yield Match(start, end, "indentation", Shift(wanted_margin.removesuffix(margin), ""))


def _dedented(lines: list[str]) -> tuple[str, list[str]]:
    margin = os.path.commonprefix([_margin(line, " \t") for line in lines if line])  # noqa: RUF071
    return margin, [line[len(margin) :] for line in lines]


def excerpt(lines: list[str], start: int, stop: int) -> str:
    """Return the lines between two indexes, as `read_file` shows them."""
    shown = range(max(start, 0), min(stop, len(lines)))[:_MAX_LINES]
    return "\n".join(numbered(index + 1, _clipped(lines[index])) for index in shown)


def explain_miss(text: str, old: str, new: str) -> str:
    return f"old_string was not found. {_slip(text, old, new) or _nearest(text, old)}"


def _slip(text: str, old: str, new: str) -> str | None:
    if not text:
        return "The file is empty: give an empty old_string to write it."
    unnumbered = re.sub(r"(?m)^ *\d+[|\t]", "", old)
    if unnumbered.strip() and unnumbered != old and find_matches(text, unnumbered):
        return 'Leave out the line numbers ("12|"): they are not part of the file.'
    unescaped = old.replace("\\n", "\n").replace("\\t", "\t").replace('\\"', '"')
    if unescaped != old and find_matches(text, unescaped):
        return "It is escaped twice: it holds backslashes that the file does not."
    if len(new.strip()) >= 10 and new not in old and text.count(new) == 1:
        line = text.count("\n", 0, text.index(new)) + 1
        return f"new_string is at line {line}, so this edit may have been made already."
    return None


def _nearest(text: str, old: str) -> str:
    lines, wanted = text.removesuffix("\n").split("\n"), old.strip("\n").split("\n")
    start = _likeliest_start(lines, wanted)
    if start is None:
        return "Nothing in the file is like it: read the file again."
    pairs = enumerate(zip(lines[start:], wanted, strict=False), start)
    # The first line may begin, and the last may end, part of the way through the file's line.
    differing = [
        (at, real, given)
        for at, (real, given) in pairs
        if real.rstrip() != given.rstrip()
        and not (at == start and real.endswith(given))
        and not (at == start + len(wanted) - 1 and real.startswith(given))
    ]
    cause, first = "", start
    if differing:
        at, real, given = next((d for d in differing if d[1].strip() != d[2].strip()), differing[0])
        cause, first = f"Line {at + 1} {_difference(real, given)}. ", max(start, at - 10)
    shown = excerpt(lines, first - 1, start + len(wanted) + 1)
    return f"{cause}Copy it from the nearest lines, without their numbers:\n{shown}"


def _likeliest_start(lines: list[str], wanted: list[str]) -> int | None:
    """Let each wanted line vote for the places where the block would begin if it matched there."""
    from rapidfuzz import fuzz, process

    stripped = [line.strip()[:_LINE_WIDTH] for line in lines]
    votes: Counter[int] = Counter()
    longest = sorted(enumerate(wanted), key=lambda pair: -len(pair[1].strip()))[:10]
    for offset, line in longest:
        query = line.strip()[:_LINE_WIDTH]
        alike = process.extract(query, stripped, scorer=fuzz.ratio, score_cutoff=60, limit=20)
        if len(wanted) == 1:
            # A single line may be a piece of a longer one. Only its best likeness counts.
            longer = {at: real for at, real in enumerate(stripped) if len(real) > len(query)}
            alike += process.extract(query, longer, scorer=fuzz.partial_ratio, score_cutoff=75)
            alike = sorted(alike, key=lambda found: -found[1])[:1]
        for _, score, at in alike:
            votes[max(0, at - offset)] += round(score**2) * len(query)
    return votes.most_common(1)[0][0] if votes.total() else None


def _difference(real: str, given: str) -> str:
    if real.strip() == given.strip():
        return f"is indented with {_margin(real)!r}, not {_margin(given)!r}"
    real, given = real.strip(), given.strip()
    unlike = [pair for pair in zip(real, given, strict=False) if pair[0] != pair[1]]
    if unlike and len(real) == len(given) and not "".join(unlike[0]).isascii():
        ours, theirs = (f"{character} (U+{ord(character):04X})" for character in unlike[0])
        return f"has {ours} where old_string has {theirs}"
    return "is the first that differs"


def _clipped(line: str) -> str:
    return line if len(line) <= _LINE_WIDTH else line[:_LINE_WIDTH] + "…"


def as_seen(text: str) -> str:
    return valid_unicode(text).replace("\r\n", "\n")


def replace_text(text: str, old: str, new: str, *, every: bool) -> tuple[str, list[Match]]:
    """Return the changed text, and the matches that were replaced."""
    seen, old, new = as_seen(text), as_seen(old), as_seen(new)
    if old == new:
        raise ToolError("old_string and new_string are the same, so there is nothing to change.")
    matches = find_matches(seen, old)
    if not matches:
        raise ToolError(explain_miss(seen, old, new))
    if len(matches) > 1 and not every:
        lines = seen.split("\n")
        places = dict.fromkeys(seen.count("\n", 0, match.start) for match in matches[:_MAX_PLACES])
        shown = "\n...\n".join(excerpt(lines, at - 1, at + 2) for at in places)
        raise ToolError(
            f"old_string matches {len(matches):,} places. Add neighbouring lines to pick one, "
            f"or set replace_all. They begin at:\n{shown}"
        )
    return replace_matches(text, old, new, matches)


def replace_matches(text: str, old: str, new: str, matches: list[Match]) -> tuple[str, list[Match]]:
    """Replace the matches, which are places in the text as seen. Of two that overlap, the first."""
    # Where each line feed that has lost its carriage return is in the text as seen.
    folds = [fold.start() - count for count, fold in enumerate(re.finditer("\r\n", text))]
    usual = usual_newline(text)
    # Most matches are alike, and there may be thousands.
    splice = cache(_splice)
    pieces, replaced, position = [], [], 0
    for match in matches:
        start, end = (at + bisect_left(folds, at) for at in (match.start, match.end))
        if start >= position:
            line_end = text.find("\n", start)
            newline = usual if line_end < 0 else usual_newline(text[line_end - 1 : line_end + 1])
            actual, edit = text[start:end], (old, new)
            if match.ignoring == SPELLING:
                edit = as_seen(actual), respell(old, new, as_seen(actual))
            pieces += [text[position:start], splice(*edit, actual, newline, match.shift)]
            replaced.append(match)
            position = end
    return "".join(pieces) + text[position:], replaced


def rewrite_text(text: str, new: str) -> str:
    """Return a whole new content, in the line endings of the old."""
    if "\n" not in text and not re.search(_UNREADABLE, text):
        return new
    return _splice(as_seen(text), as_seen(new), text, usual_newline(text), Shift())


def _splice(old: str, new: str, actual: str, newline: str, shift: Shift) -> str:
    """Return `new` for the file. A line that it shares with `old` keeps its form in `actual`."""
    # Text that stops short of a line ending is lent one, so that its last line compares as others.
    is_open = not actual.endswith("\n")
    if is_open and not old.endswith("\n"):
        old, new = old + "\n", new + "\n"
    lines, new_lines = split_lines(actual + (newline if is_open else "")), split_lines(new)
    for block in reversed(changed_blocks(split_lines(old), new_lines)):
        replaced = "".join(lines[block.old.start : block.old.stop])
        fresh = "".join(_shifted(new_lines[index], shift) for index in block.new)
        fresh = fresh.replace("\n", usual_newline(replaced) if "\n" in replaced else newline)
        lines[block.old.start : block.old.stop] = [_with_stray_bytes(fresh, replaced)]
    result = "".join(lines)
    return without_line_end(result) if is_open else result


def without_line_end(text: str) -> str:
    return text.removesuffix("\r\n" if text.endswith("\r\n") else "\n")


def _shifted(line: str, shift: Shift) -> str:
    if not line.strip():
        return line
    if not line.startswith(shift.surplus):
        raise ToolError(
            "old_string is indented deeper than the file, and new_string cannot be moved left "
            "to fit. Give both with the file's own indentation."
        )
    return shift.lacking + line[len(shift.surplus) :]


def _with_stray_bytes(fresh: str, replaced: str) -> str:
    """Put back the bytes that the model could only copy as U+FFFD."""
    if "\ufffd" not in fresh or valid_unicode(replaced) == replaced:
        return fresh
    originals = re.findall(_UNREADABLE, replaced)
    if len(originals) != fresh.count("\ufffd"):
        raise ToolError(
            "Each \ufffd here stands for a byte that is not text, and this edit would damage it. "
            "Leave those characters out of both strings."
        )
    return re.sub("\ufffd", lambda _: str(originals.pop(0)), fresh)


def usual_newline(text: str) -> str:
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
