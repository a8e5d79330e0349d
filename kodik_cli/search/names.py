"""The names in a query, and the hits that define and use them."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.search.index import MAX_LINES, query_words, read_source, split_words
from kodik_cli.search.symbols import KEYWORDS, Occurrence, occurrences
from kodik_cli.workspace.root import Workspace

QUERY_CHARACTERS = 2000
_MAX_NAMES = 3
_MAX_DEFINITIONS = 3
_MAX_PARSED_FILES = 30
_LINES_AROUND_A_USE = 2

_NAME = r"\w+(?:(?:\.|::|#)\w+)*"
_USES = r"us(?:es?|ed|ages?)|call(?:s|ed|ers?)|references?|использ\w+|вызыва\w+|вызов\w*"
# The words around a name that only say what is wanted of it.
_ASKING = (
    rf"(?i){_USES}|defin\w+|declar\w+|where|who|what|is|are|of|to|the|all|and|find|method|"
    rf"где|кто|определ\w+|объявл\w+|{KEYWORDS}"
)


class Hit(NamedTuple):
    path: str
    start_line: int
    end_line: int
    # From 0 to 1, and comparable only among the hits of one search.
    score: float
    lines: list[str]
    # The full name that it defines, as `Cart.save`.
    defines: str = ""
    # For a use of a name: the function or class that it is in, which is empty at the top level.
    used_in: str | None = None

    @property
    def place(self) -> str:
        return f"{self.path}#L{self.start_line}-L{self.end_line}"

    @property
    def role(self) -> str:
        if self.used_in is None:
            return self.defines and f"defines {self.defines}"
        return f"a use in {self.used_in}" if self.used_in else "a use"

    def repeats(self, other: "Hit") -> bool:
        return self.path == other.path and self.start_line <= other.start_line <= self.end_line

    def telling_lines(self, query: str, count: int) -> list[tuple[int, str]]:
        """Return the lines that share the most with the query, in order and with their numbers."""
        # The first letters of a word stand in for its stem.
        stems = {word[:5] for word in query_words(query[:QUERY_CHARACTERS])}

        def shared(line: tuple[int, str]) -> int:
            if self.defines and line[0] == self.start_line:
                return len(stems) + 1
            return len(stems.intersection(word[:5] for word in split_words(line[1]).split()))

        numbered = [line for line in enumerate(self.lines, self.start_line) if line[1].strip()]
        return sorted(sorted(numbered, key=shared, reverse=True)[:count])


class Name(NamedTuple):
    own: str
    # The classes or modules before it, as in `shop.Cart.save`.
    owners: tuple[str, ...]
    # It is no ordinary word.
    is_code: bool

    def is_defined_by(self, hit: Hit) -> bool:
        """Tell whether the hit defines this name in the class or the module that was asked for."""
        *around, own = hit.defines.split(".")
        if own != self.own or not self.owners:
            return own == self.own
        # `cart.save` may name an instance as well as a module.
        module = re.findall(r"\w+", hit.path.lower())
        owner = self.owners[-1]
        return owner.lower() in ([around[-1].lower()] if around else module * owner.islower())


def names_in(query: str) -> tuple[list[Name], bool]:
    """Return a query's one name, or else the words that only code has. Tell if it asks for uses."""
    words = list(dict.fromkeys(re.findall(_NAME, query)))
    rest = [word for word in words if len(words) == 1 or not re.fullmatch(_ASKING, word)]
    # After a dot, a letter or two are a file's suffix or the end of "e.g".
    code = [word for word in rest if re.search(r"_|[a-z][A-Z]|[.:#][^\W\d]\w\w", word)]
    is_quoted = "`" in query or "(" in query
    names = []
    for word in rest if len(rest) == 1 else code[:_MAX_NAMES]:
        *owners, own = re.split(r"\W+", word)
        names.append(Name(own, tuple(owners), word in code or is_quoted or word[0].isupper()))
    asks = any(re.fullmatch(_USES, word, re.I) for word in words if word not in rest)
    return names, asks and len(rest) <= len(names) + 1


def look_up(
    name: Name, paths: Iterable[str], workspace: Workspace, cancel: CancelToken, *, wants_uses: bool
) -> list[Hit]:
    """Return the best definitions in the files, and if they are wanted the uses after the first."""
    definitions, uses, parsed = list[Hit](), list[Hit](), 0
    word = rf"\b{re.escape(name.own)}\b"
    # Only a file that might define the name is worth parsing for that.
    worth = word if wants_uses else rf"(?m)(?:{KEYWORDS}|const|let|var|mod|\)|}}) +{word}|{word} *="
    worth += "" if wants_uses else rf"|^[\w\s<>\[\](),:*&#]*{word}\??\s*[(<:]"
    for path in paths:
        cancel.check()
        lines = read_source(workspace, os.fsencode(path)).lines
        if not any(re.search(worth, line[:400]) for line in lines if name.own in line):
            continue
        for found in occurrences(path, lines, name.own):
            (definitions if found.is_definition else uses).append(_hit(path, lines, found))
        if (parsed := parsed + 1) == _MAX_PARSED_FILES:
            break
    exact = list(filter(name.is_defined_by, definitions))
    # A class may have it in a way that is not followed here, so the others are better than none.
    chosen = sorted(exact or definitions, key=lambda hit: "." in hit.defines and not name.owners)
    if not wants_uses:
        return chosen[:_MAX_DEFINITIONS]
    owner = "".join(name.owners[-1:]).lower()
    uses = list({hit.place: hit for hit in uses}.values())
    uses.sort(key=lambda hit: owner not in f"{hit.used_in} {hit.lines}".lower())
    return [*chosen[:1], *uses, *chosen[1:_MAX_DEFINITIONS]]


def _hit(path: str, lines: list[str], found: Occurrence) -> Hit:
    line, names, first, last, is_definition = found
    if is_definition:
        last = min(last, first + MAX_LINES - 1)
        return Hit(path, first, last, 1.0, lines[first - 1 : last], ".".join(names))
    first, last = max(first, line - _LINES_AROUND_A_USE), min(last, line + _LINES_AROUND_A_USE)
    return Hit(path, first, last, 1.0, lines[first - 1 : last], used_in=".".join(names))
