"""Telling the model why an edit found no single place, so that its next try succeeds."""

import re
from collections import Counter

from kodik_cli.editing.matching import Match, find_matches, indentation
from kodik_cli.workspace.lines import numbered

_MOST_LINES = 30
_MOST_PLACES = 5
_LINE_WIDTH = 300


def excerpt(lines: list[str], start: int, stop: int) -> str:
    """The lines between two indexes, as `read_file` shows them."""
    shown = range(max(start, 0), min(stop, len(lines)))[:_MOST_LINES]
    return "\n".join(numbered(index + 1, _clipped(lines[index])) for index in shown)


def explain_ambiguity(text: str, matches: list[Match]) -> str:
    lines = text.split("\n")
    places = dict.fromkeys(text.count("\n", 0, match.start) for match in matches[:_MOST_PLACES])
    return (
        f"old_string matches {len(matches):,} places. Add neighbouring lines to pick one, "
        "or set replace_all. They begin at:\n"
        + "\n...\n".join(excerpt(lines, at - 1, at + 2) for at in places)
    )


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
    differing = [
        (at, real, given) for at, (real, given) in pairs if real.rstrip() != given.rstrip()
    ]
    # The first line may begin, and the last may end, part of the way through the file's line.
    differing = [
        (at, real, given)
        for at, real, given in differing
        if not (at == start and real.endswith(given))
        and not (at == start + len(wanted) - 1 and real.startswith(given))
    ]
    cause, first = "", start
    if differing:
        at, real, given = next((d for d in differing if d[1].strip() != d[2].strip()), differing[0])
        cause, first = f"Line {at + 1} {_difference(real, given)}. ", max(start, at - 10)
    shown = excerpt(lines, first - 1, start + len(wanted) + 1)
    return f"{cause}Copy it from the nearest lines, without their numbers:\n{shown}"


def _likeliest_start(lines: list[str], wanted: list[str]) -> int | None:
    """Each wanted line votes for the places where the block would begin if it matched there."""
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
        return f"is indented with {indentation(real)!r}, not {indentation(given)!r}"
    real, given = real.strip(), given.strip()
    unlike = [pair for pair in zip(real, given, strict=False) if pair[0] != pair[1]]
    if unlike and len(real) == len(given) and not "".join(unlike[0]).isascii():
        ours, theirs = (f"{character} (U+{ord(character):04X})" for character in unlike[0])
        return f"has {ours} where old_string has {theirs}"
    return "is the first that differs"


def _clipped(line: str) -> str:
    return line if len(line) <= _LINE_WIDTH else line[:_LINE_WIDTH] + "…"
