"""The globs that select files: gitignore's syntax, which pathspec reads, and `{a,b}`."""

import re
import warnings
from collections.abc import Iterable
from itertools import product

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from kodik_cli.errors import ToolError
from kodik_cli.workspace.patterns import composed, expand_braces, expand_classes

_MAX_ALTERNATIVES = 200
# No name is longer, and with no bound each of many `[` would search to the end.
_BRACKETS = re.compile(r"(?<!\\)(\[[^\]/]{0,255}+\]+)")
_MAX_MIXED_BRACKETS = 4
# In pathspec's regex, a star and all that lies before the next star of the same name.
_INNER_STAR = re.compile(r"\[\^/\]\*((?:\[\^/\]|[^/])*?)(?=\[\^/\]\*)")
# Likewise a `**` and all that lies before the next.
_INNER_FOLDERS = re.compile(r"\(\?:(/?)\.\+(/?)\)\?(.*?)(?=\(\?:/\.\+\)\?)")


class Globs:
    """A list of globs, read as the lines of a `.gitignore`. Paths are relative."""

    def __init__(self, globs: Iterable[str]) -> None:
        # Why each broken glob, which matches nothing, is broken.
        self.problems: list[str] = []
        self._patterns: list[GitIgnoreSpecPattern] = []
        for glob in globs:
            try:
                self._patterns += map(_compile, expand_braces(composed(glob)))
            except (ValueError, re.error) as error:
                self.problems.append(f"The glob {glob} is broken: {error}.")
        self._spec = GitIgnoreSpec(self._patterns, backend="simple")

    def covers(self, path: str) -> bool:
        """Tell whether it or a folder above it matches, and no `!` glob takes it out again."""
        return self._spec.match_file(composed(path))

    def matches(self, path: str) -> bool:
        """Tell whether the path itself matches one of the globs, of which none has a `!`."""
        path = composed(path)
        found = (pattern.match_file(path) for pattern in self._patterns)
        return any(each and not each.match[0].endswith("/") for each in found)


def tool_globs(pattern: str, *, anchored: bool = False) -> Globs:
    """Read globs as models write them. One with no slash matches at any depth, unless anchored."""
    # `*.py, *.md` is a list too.
    listed = "{" + pattern + "}" if re.search(r"^[^{]*, ?\*", pattern) else pattern
    # `{py}` is a list of one, but the braces of `{{name}}`, a template's, are plain characters.
    listed = re.sub(r"(?<!\\)\{([^{},]++)(?!\}\})\}", r"\1", listed)
    choices = expand_braces(re.sub(r", +(?=[^{]*\})", ",", listed))
    if len(choices) > _MAX_ALTERNATIVES:
        raise ToolError(f"The glob {pattern} has more than {_MAX_ALTERNATIVES} alternatives.")
    lines = [
        # `src/**.py` is meant as `src/**/*.py`. The prefix keeps a first `#` or `!` plain.
        ("/" if anchored or "/" in choice else "**/")
        + re.sub(r"(?<![^/])\*\*(?![/*])", "**/*", re.sub(r"^\.?/", "", choice))
        for choice in filter(None, choices)
    ]
    readings = [_bracket_readings(line) for line in lines]
    # `[user-id]` is no character class, but it is a name.
    if problems := Globs(each[-1] for each in readings).problems:
        raise ToolError(problems[0])
    return Globs(reading for each in readings for reading in each)


def _bracket_readings(glob: str) -> list[str]:
    """Return the readings of `[id]`: a class, or a name as in a Next.js route. Names come last."""
    parts = _BRACKETS.split(glob)
    named = [re.sub(r"[][]", r"\\\g<0>", part) if at % 2 else part for at, part in enumerate(parts)]
    if len(parts) // 2 > _MAX_MIXED_BRACKETS:
        return [glob, "".join(named)]
    pairs = (dict.fromkeys(pair) for pair in zip(parts, named, strict=True))
    return ["".join(reading) for reading in product(*pairs)]


def _compile(glob: str) -> GitIgnoreSpecPattern:
    line = expand_classes(re.sub(r"^(!?)\./", r"\1/", glob))
    regex, include = GitIgnoreSpecPattern.pattern_to_regex(line)
    if regex is None:
        raise ValueError("its [ is never closed" if "[" in line else "it names no file")
    # Atomic groups keep a glob with many stars from backtracking for ever.
    regex = _INNER_STAR.sub(r"(?>[^/]*?\1)", regex)
    regex = _INNER_FOLDERS.sub(r"(?>(?:\1.+?\2)??\3(?=/))", regex)
    with warnings.catch_warnings(action="ignore"):
        return GitIgnoreSpecPattern(re.compile(regex, re.DOTALL), include)
