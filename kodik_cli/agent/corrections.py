"""Showing a small model a function's bare code, and fitting its version of that into the source.

Such a model spends its reply on copying a docstring. So it sees none, and the old ones are kept.
"""

import re
import textwrap
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from kodik_cli.agent.suspects import Span, definitions, indentation

_LINE = re.compile(
    r"""((?:[ \t]*(?:(?:\#(?:\ .*)?|//.*))?\n)*+) (.+\n)
    ((?<=:\n) \s* [ru]? (?: "{3}(?s:.*?)"{3} | '{3}(?s:.*?)'{3} ) [ \t]*\n)?""",
    re.VERBOSE,
)
# The last block may have been cut off after its function.
_BLOCK = re.compile(r"(?ms)^ *```[^\n]*\n(.*?)(?:^ *```|\Z)")

_MOST_HUNKS = 5

# Definitions, each with the text to put in its place.
Correction = tuple[tuple[Span, str], ...]


class _Line(NamedTuple):
    # With the blank lines among them.
    comments: str
    code: str
    docstring: str

    @property
    def key(self) -> str:
        return re.sub(r"\s+(#|//).*", "", self.code.rstrip())


class _Hunk(NamedTuple):
    start: int
    old: list[_Line]
    new: list[_Line]

    @property
    def is_change(self) -> bool:
        return [line.key for line in self.old] != [line.key for line in self.new]

    def text(self, is_made: bool) -> str:
        """Docstrings stay, and so does a comment if a line takes the place of its own."""
        if not is_made:
            return "".join(map("".join, self.old))
        if len(self.old) == len(self.new):
            pairs = zip(self.old, self.new, strict=True)
            return "".join(old.comments + new.code + old.docstring for old, new in pairs)
        docstrings = (line.docstring for line in self.old if line.docstring)
        return "".join(
            line.code + (next(docstrings, "") if line.key.endswith(":") else "")
            for line in self.new
        )


def bare(text: str) -> str:
    return "".join(line.code for line in _lines(text))


def docstring_of(text: str) -> str:
    found = next((line.docstring for line in _lines(text) if line.docstring), "")
    return textwrap.dedent(found).strip()


def stub_of(text: str) -> str:
    found = re.match(r"(?s).*?[:{] *\n", bare(text))
    return f"{found[0]}{text[: indentation(text)]}    ..." if found else text


def corrections_in(reply: str, shown: list[Span]) -> list[Correction]:
    """Return what the reply changes in the shown definitions, and then each of its changes alone.

    A small model often mends the right line and spoils another.
    """
    hunks = {old: _hunks(old.text, new) for old, new in _versions(reply, shown)}
    changes = [(old, each) for old in hunks for each in hunks[old] if each.is_change]

    def making(*made: tuple[Span, _Hunk]) -> Correction:
        return tuple(
            (old, "".join(h.text((old, h) in made) for h in hunks[old])[:-1]) for old in dict(made)
        )

    alone = map(making, changes) if 1 < len(changes) <= _MOST_HUNKS else ()
    return [making(*changes), *alone] if changes else []


def _versions(reply: str, shown: list[Span]) -> Iterator[tuple[Span, str]]:
    """Yield each shown definition with the reply's first other version of it."""
    from rapidfuzz.fuzz import ratio

    taken: list[Span] = []
    for block in _BLOCK.findall(reply):
        end = 0
        for new in definitions("", block):
            if new.first > end and (same := [each for each in shown if each.name == new.name]):
                old, end = max(same, key=lambda each: ratio(bare(each.text), new.text)), new.last
                is_other = bare(new.text).split() != bare(old.text).split()
                if is_other and all(map(old.is_apart_from, taken)):
                    taken.append(old)
                    yield old, new.text


def _lines(text: str) -> list[_Line]:
    return [_Line(*found) for found in _LINE.findall(f"{text}\n")]


def _hunks(source: str, version: str) -> list[_Hunk]:
    margin = source[: indentation(source)]
    old, new = _lines(source), _lines(textwrap.indent(textwrap.dedent(version), margin))
    matcher = SequenceMatcher(None, [e.key for e in old], [e.key for e in new], autojunk=False)
    return [_Hunk(i, old[i:j], new[k:m]) for _, i, j, k, m in matcher.get_opcodes()]
