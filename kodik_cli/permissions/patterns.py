"""`allow` and `block` patterns, such as `git status*`, against the parts of a command."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from kodik_cli.shell.script import Part, Script, moved
from kodik_cli.shell.wrappers import ASSIGNMENT

MCP_PREFIX = "mcp__"
_MAX_SUGGESTIONS = 3


def unmatched(script: Script, allow: Sequence[str], root: Path) -> list[Part] | None:
    """Return the parts that no pattern allows. None for a script that no pattern could."""
    if not script.plain or not script.parts:
        return None
    return [missed for part in script.parts for missed in _unmatched(part, allow, root)]


def blocking_pattern(script: Script, block: Sequence[str]) -> str | None:
    """Return the pattern that bans the script.

    A ban is read widely: it covers further arguments, and the program by any path.
    """
    lines = [" ".join(script.source.split())]
    for part in script.walk():
        texts = [word.text for word in part.words]
        lines += (_line(texts), _line([part.program, *texts[1:]]))
    for pattern in block:
        wanted = _line(_split(pattern))
        if any(_fits(line, wanted) or _fits(line, wanted + " *") for line in lines):
            return pattern
    return None


def tool_pattern(names: Iterable[str], patterns: Iterable[str]) -> str | None:
    """Return the first that names an MCP tool or its server. `*` alone is about commands."""
    pairs = product(names, (pattern for pattern in patterns if pattern.startswith(MCP_PREFIX)))
    return next((p for name, p in pairs if _fits(name, p) or _fits(name, f"{p}__*")), None)


def suggest(parts: Sequence[Part]) -> str:
    """Return the options that would allow these parts; none when it would take too many."""
    patterns = dict.fromkeys(map(_pattern_for, parts))
    if len(patterns) > _MAX_SUGGESTIONS:
        return ""
    return " ".join(f"--allow {shlex.quote(pattern)}" for pattern in patterns)


def _unmatched(part: Part, allow: Sequence[str], root: Path) -> Iterator[Part]:
    if any(_allows(pattern, part) for pattern in allow):
        return
    if len(part.words) == 2 and part.words[0].text == "cd":
        if _within(moved(part.folders, part.words[1]), root):
            return
    elif part.transparent and part.inner and _within(part.inner[0].folders, root):
        for inner in part.inner:
            yield from _unmatched(inner, allow, root)
        return
    yield part


def _allows(pattern: str, part: Part) -> bool:
    wanted, texts = _split(pattern), [word.text for word in part.words]
    if wanted == ["*"]:
        return True
    # `pytest*` must not be stretched over `pytest=1 other` or `pytest/../other`.
    for own, text in zip(wanted, texts[: _program_index(texts) + 1], strict=False):
        if any(mark in text and mark not in own for mark in ("=", "/", "..")):
            return False
    return _fits(_line(texts), _line(wanted)) or _fits(_line(texts) + " ", _line(wanted))


def _pattern_for(part: Part) -> str:
    texts = [word.text for word in part.words]
    end = _program_index(texts) + 1
    while end < min(len(texts), 3) and (texts[end].isalpha() or texts[end] == "-m"):
        end += 1
        if texts[end - 1] not in ("run", "-m"):
            break
    return _line(texts[:end]) + "*"


def _program_index(texts: Sequence[str]) -> int:
    return next((i for i, text in enumerate(texts) if not ASSIGNMENT.match(text)), len(texts))


def _within(folders: Iterable[Path | None], root: Path) -> bool:
    return all(folder and folder.is_relative_to(root) for folder in folders)


def _split(pattern: str) -> list[str]:
    try:
        return shlex.split(pattern)
    except ValueError:
        return pattern.split()


def _line(texts: Sequence[str]) -> str:
    """Join words into one line, in which a word with a space cannot pass for two."""
    return " ".join(f"'{text}'" if len(text.split()) != 1 else text for text in texts)


def _fits(line: str, pattern: str) -> bool:
    return fnmatchcase(line, pattern.replace("[", "[[]"))
