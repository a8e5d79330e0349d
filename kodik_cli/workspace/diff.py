"""The difference between two texts, by lines."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

_CONTEXT = 3
# difflib can take the longer side times the square of the shorter, so more is split first.
_MAX_WORK = 400**3


class Block(NamedTuple):
    """Old lines and the new lines in their place, as indexes."""

    old: range
    new: range


def split_lines(text: str) -> list[str]:
    """Return the lines with their endings, counted as editors and git do, unlike `splitlines`."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def changed_blocks(old: list[str], new: list[str]) -> list[Block]:
    blocks: list[Block] = []
    for left, right in _compare(old, new, range(len(old)), range(len(new))):
        if blocks and (blocks[-1].old.stop, blocks[-1].new.stop) == (left.start, right.start):
            last = blocks.pop()
            left, right = range(last.old.start, left.stop), range(last.new.start, right.stop)
        blocks.append(Block(left, right))
    return blocks


def _compare(old: list[str], new: list[str], left: range, right: range) -> Iterator[Block]:
    same = _equal_run(old, new, left, right)
    left, right = left[same:], right[same:]
    same = _equal_run(old, new, left[::-1], right[::-1])
    left, right = left[: len(left) - same], right[: len(right) - same]
    ours, theirs = old[left.start : left.stop], new[right.start : right.stop]
    if not ours or not theirs or len(ours) == len(theirs) == 1:
        if ours or theirs:
            yield Block(left, right)
    elif len(ours) * len(theirs) * min(len(ours), len(theirs)) <= _MAX_WORK:
        for tag, a, b, c, d in SequenceMatcher(None, ours, theirs).get_opcodes():
            if tag != "equal":
                yield Block(left[a:b], right[c:d])
    elif anchor := _anchor(ours, theirs):
        a, b = anchor
        yield from _compare(old, new, left[:a], right[:b])
        yield from _compare(old, new, left[a + 1 :], right[b + 1 :])
    elif len(ours) == len(theirs):
        half = len(ours) // 2
        yield from _compare(old, new, left[:half], right[:half])
        yield from _compare(old, new, left[half:], right[half:])
    else:
        yield Block(left, right)


def _equal_run(old: list[str], new: list[str], left: range, right: range) -> int:
    unequal = (
        count for count, (a, b) in enumerate(zip(left, right, strict=False)) if old[a] != new[b]
    )
    return next(unequal, min(len(left), len(right)))


def _anchor(old: list[str], new: list[str]) -> tuple[int, int] | None:
    """Return the middle one of the lines that each side has exactly once."""
    in_old, in_new = Counter(old), Counter(new)
    unique = [line for line, count in in_old.items() if count == in_new[line] == 1]
    if not unique:
        return None
    middle = unique[len(unique) // 2]
    return old.index(middle), new.index(middle)


class Diff:
    """The difference between two texts. None for one means that the file does not exist."""

    def __init__(self, before: str | None, after: str | None) -> None:
        self._existed, self._exists = before is not None, after is not None
        self._old, self._new = split_lines(before or ""), split_lines(after or "")
        self.blocks = changed_blocks(self._old, self._new)
        self.removed = sum(len(block.old) for block in self.blocks)
        self.added = sum(len(block.new) for block in self.blocks)

    def unified(self, name: str) -> str:
        if not self.blocks:
            return ""
        hunks = [[self.blocks[0]]]
        for block in self.blocks[1:]:
            if block.old.start - hunks[-1][-1].old.stop > 2 * _CONTEXT:
                hunks.append([])
            hunks[-1].append(block)
        source = f"a/{name.lstrip('/')}" if self._existed else "/dev/null"
        target = f"b/{name.lstrip('/')}" if self._exists else "/dev/null"
        return f"--- {source}\n+++ {target}\n" + "".join(map(self._hunk, hunks))

    def _hunk(self, blocks: list[Block]) -> str:
        first, last = blocks[0], blocks[-1]
        lead = min(_CONTEXT, first.old.start)
        trail = min(_CONTEXT, len(self._old) - last.old.stop)
        old = _span(first.old.start - lead, last.old.stop + trail)
        new = _span(first.new.start - lead, last.new.stop + trail)
        lines = [f"@@ -{old} +{new} @@\n"]
        position = first.old.start - lead
        for block in blocks:
            lines += [" " + line for line in self._old[position : block.old.start]]
            lines += ["-" + self._old[index] for index in block.old]
            lines += ["+" + self._new[index] for index in block.new]
            position = block.old.stop
        lines += [" " + line for line in self._old[position : position + trail]]
        unfinished = "\n\\ No newline at end of file\n"
        return "".join(line if line.endswith("\n") else line + unfinished for line in lines)


def _span(start: int, stop: int) -> str:
    return f"{start + (stop > start)},{stop - start}"
