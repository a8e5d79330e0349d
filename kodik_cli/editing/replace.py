"""Putting new text in the place of old, and leaving every other character as it was.

The old text is sought in the file as the model sees it: with `\\n` for every line ending, and
U+FFFD for a stray byte. The new text is then spliced into the file as it really is.
"""

import re
from bisect import bisect_left
from functools import cache

from kodik_cli.editing.matching import SPELLING, Match, Shift, find_matches
from kodik_cli.editing.near_miss import explain_ambiguity, explain_miss
from kodik_cli.editing.respelling import respell
from kodik_cli.errors import ToolError
from kodik_cli.text import valid_unicode
from kodik_cli.workspace.diff import changed_blocks, split_lines

_UNREADABLE = "[\ud800-\udfff\ufffd]"


def as_seen(text: str) -> str:
    return valid_unicode(text).replace("\r\n", "\n")


def replace_text(text: str, old: str, new: str, *, every: bool) -> tuple[str, list[Match]]:
    """The changed text, and the matches that were replaced."""
    seen, old, new = as_seen(text), as_seen(old), as_seen(new)
    if old == new:
        raise ToolError("old_string and new_string are the same, so there is nothing to change.")
    matches = find_matches(seen, old)
    if not matches:
        raise ToolError(explain_miss(seen, old, new))
    if len(matches) > 1 and not every:
        raise ToolError(explain_ambiguity(seen, matches))
    return replace_matches(text, old, new, matches)


def replace_matches(text: str, old: str, new: str, matches: list[Match]) -> tuple[str, list[Match]]:
    """The matches are places in the text as it is seen. Of two that overlap, the first counts."""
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
    """A whole new content, in the line endings of the old."""
    if "\n" not in text and not re.search(_UNREADABLE, text):
        return new
    return _splice(as_seen(text), as_seen(new), text, usual_newline(text), None)


def _splice(old: str, new: str, actual: str, newline: str, shift: Shift | None) -> str:
    """A line that `old` and `new` share is context, and keeps the form that it has in `actual`."""
    # Text that stops short of a line ending is lent one, so that its last line compares as others.
    is_open = not actual.endswith("\n")
    if is_open and not old.endswith("\n"):
        old, new = old + "\n", new + "\n"
    lines, new_lines = split_lines(actual + newline * is_open), split_lines(new)
    for block in reversed(changed_blocks(split_lines(old), new_lines)):
        replaced = "".join(lines[block.old.start : block.old.stop])
        fresh = "".join(_shifted(new_lines[index], shift) for index in block.new)
        fresh = fresh.replace("\n", usual_newline(replaced) if "\n" in replaced else newline)
        lines[block.old.start : block.old.stop] = [_with_stray_bytes(fresh, replaced)]
    result = "".join(lines)
    if is_open and result.endswith("\n"):
        return result[: -2 if result.endswith("\r\n") else -1]
    return result


def _shifted(line: str, shift: Shift | None) -> str:
    if shift is None or not line.strip():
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
