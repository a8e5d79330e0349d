"""Brace expansion, as shells and globs have it."""

import re

_LIST = re.compile(r"(?<![\\$])\{((?:\\.|[^{}\\,])*(?:,(?:\\.|[^{}\\,])*)+)\}")
_MAX_STEPS = 500
_MAX_CHARACTERS = 1_000_000


def expand_braces(text: str) -> list[str]:
    """`a{b,c}` is `ab` and `ac`. A backslash escapes. An absurd product is left unfinished."""
    done, waiting, room = [], [text], _MAX_CHARACTERS
    for _ in range(_MAX_STEPS):
        if not waiting:
            break
        word = waiting.pop()
        found = _LIST.search(word)
        if found and (room := room - len(word) * found[1].count(",")) >= 0:
            choices = reversed(re.split(r"(?<!\\),", found[1]))
            waiting += (word[: found.start()] + choice + word[found.end() :] for choice in choices)
        else:
            done.append(word)
    return list(dict.fromkeys(done + waiting))
