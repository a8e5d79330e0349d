"""The built-in stand-in for ripgrep, which prints what ripgrep would.

It is a program of its own because a regular expression that backtracks cannot be interrupted
inside a process. Arguments: `count` or the most lines to report of a file, a pattern, files.
"""

import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from kodik_cli.errors import ToolError
from kodik_cli.workspace.lines import read_blocks
from kodik_cli.workspace.patterns import composed, expand_classes

TIMEOUT_SECONDS = 120
# What matches differently, or far more slowly, when a line's neighbours are in sight.
_NEEDS_SINGLE_LINES = r"\[\^|\(\?[!<>s]|\\[AZzDWS]|[*+?}]\+"


def compile_pattern(pattern: str) -> re.Pattern[str]:
    with warnings.catch_warnings(action="ignore"):
        return re.compile(expand_classes(pattern), re.MULTILINE)


def _matches(regex: re.Pattern[str], path: str) -> Iterator[tuple[int, int]]:
    """Yield the number of each matching line, and the column of the match in bytes."""
    may_skip = not re.search(_NEEDS_SINGLE_LINES, regex.pattern)
    start = 1
    with suppress(OSError, ToolError):
        for block in read_blocks(path):
            # `й` may be stored as a letter and a mark, and a pattern may ask for either.
            search = regex.search if composed(block) == block else partial(_either_form, regex)
            if not may_skip or search(block):
                for number, match in enumerate(map(search, block.split("\n")), start):
                    if match:
                        before = match.string[: match.start()]
                        yield number, len(before.encode(errors="replace")) + 1
            start += block.count("\n") + 1


def _either_form(regex: re.Pattern[str], text: str) -> re.Match[str] | None:
    return regex.search(text) or regex.search(composed(text))


def _main(most: str, pattern: str, *paths: str) -> None:
    # The alarm ends a runaway search, also when kodik is no longer there to do it.
    signal.alarm(TIMEOUT_SECONDS)
    regex, write = compile_pattern(pattern), sys.stdout.buffer.write
    for path in paths:
        if most != "count":
            for number, column in islice(_matches(regex, path), int(most)):
                write(b"%s\0%d:%d:\n" % (os.fsencode(path), number, column))
        elif count := sum(1 for _ in _matches(regex, path)):
            write(b"%s\0%d\n" % (os.fsencode(path), count))


if __name__ == "__main__":
    _main(*sys.argv[1:])
