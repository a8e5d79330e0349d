"""Applying a patch's hunks to a file's text, each after the one before it."""

import re

from kodik_cli.editing.matching import Match, find_matches
from kodik_cli.editing.near_miss import explain_miss
from kodik_cli.editing.replace import as_seen, replace_matches, usual_newline
from kodik_cli.errors import ToolError
from kodik_cli.tools.edit.patch_format import Hunk
from kodik_cli.workspace.diff import split_lines


def apply_hunks(text: str, hunks: list[Hunk]) -> tuple[str, list[str]]:
    """The new text, and a note for each hunk that was not found exactly."""
    # A hunk is made of whole lines, so a last line without an ending is lent one.
    is_open = bool(text) and not text.endswith("\n")
    text += usual_newline(text) * is_open
    position, notes = 0, []
    for number, hunk in enumerate(hunks, 1):
        seen = as_seen(text)
        # Hunks that look alike take the places that look alike in order.
        alike = sum(later.old == hunk.old for later in hunks[number - 1 :])
        try:
            match = _locate(seen, hunk, position, alike)
            text = _apply(text, hunk, match)
        except ToolError as error:
            raise ToolError(f"hunk {number}: {error}") from None
        # The next hunk's context may overlap this one's.
        position = len(as_seen(text)) - (len(seen) - match.end)
        position = _lines_back(as_seen(text), position, _trailing_context(hunk))
        if match.ignoring:
            notes.append(f"hunk {number} matched only when {match.ignoring} was ignored.")
    if is_open:
        text = text.removesuffix("\r\n" if text.endswith("\r\n") else "\n")
    return text, notes


def _locate(seen: str, hunk: Hunk, position: int, alike: int) -> Match:
    below_anchor = len(seen)
    for anchor in hunk.anchors:
        position, below_anchor = _after_anchor(seen, anchor, position)
    if not hunk.old:
        place = len(seen) if hunk.is_at_end else below_anchor
        return Match(place, place)
    found = find_matches(seen[position:], hunk.old, whole_lines=True)
    matches = [m._replace(start=m.start + position, end=m.end + position) for m in found]
    if not matches and find_matches(seen, hunk.old, whole_lines=True):
        raise ToolError(
            "Its lines are above its @@ line or the hunk before. Keep the file's order."
        )
    if not matches:
        raise ToolError(
            explain_miss(seen, hunk.old, hunk.new).replace("old_string", "The old text")
        )
    if hunk.is_at_end and not seen[matches[-1].end :].strip():
        return matches[-1]
    if len(matches) > alike and not hunk.anchors:
        lines = ", ".join(str(seen.count("\n", 0, match.start) + 1) for match in matches[:8])
        raise ToolError(f"It fits at lines {lines}. Add context, or name its function after @@.")
    return matches[0]


def _after_anchor(seen: str, anchor: str, position: int) -> tuple[int, int]:
    """Where the search for a hunk begins, and where the anchor's line ends."""
    starts, offset = [], 0
    # Models often leave out the end of a long signature.
    opening = re.compile(rf"\s*{re.escape(anchor)}(?!(?<=\w)\w)")
    for line in split_lines(seen):
        if opening.match(line):
            starts.append((line.strip() != anchor, offset, offset + len(line)))
        offset += len(line)
    if not starts:
        raise ToolError(f"No line of the file is {anchor!r}. After @@, copy a line or give none.")
    # Several hunks may name the same function, which is then behind.
    _, start, end = min(starts, key=lambda found: (found[1] < position, found))
    return max(start, position), end


def _apply(text: str, hunk: Hunk, match: Match) -> str:
    if hunk.old:
        return replace_matches(text, hunk.old, hunk.new, [match])[0]
    lines, above = split_lines(text), as_seen(text).count("\n", 0, match.start)
    lines.insert(above, hunk.new.replace("\n", usual_newline(text)))
    return "".join(lines)


def _trailing_context(hunk: Hunk) -> int:
    pairs = zip(reversed(split_lines(hunk.old)), reversed(split_lines(hunk.new)), strict=False)
    return next((count for count, (old, new) in enumerate(pairs) if old != new), 0)


def _lines_back(seen: str, position: int, count: int) -> int:
    for _ in range(count):
        position = seen.rfind("\n", 0, position - 1) + 1
    return position
