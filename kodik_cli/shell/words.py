"""The words of a simple command, as the shell will pass them.

tree-sitter finds a script's structure, but it misplaces the edges of some words and lets a
command run on over a newline. So the text of each simple command is split again here.
"""

import codecs
import os
import re
import shlex
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kodik_cli.workspace.patterns import expand_braces

# Marks a word whose value is only known at run time. It survives `eval` and `bash -c`.
UNSURE = "\ue000"
UNKNOWN = UNSURE + "…"
# What `mktemp` prints.
TEMPORARY = UNSURE + "$TMPDIR/tmp"

_VARIABLE = r"\$(?:\w+|\{[^{}]*\}|[@*#?$!-])"
_SUBSTITUTION = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|`(?:\\.|[^`\\])*`"
TOKEN = re.compile(
    rf"""(?P<joint>\\\n)
      | (?P<space>[ \t]+)
      | (?P<redirection>&>>?|<<<|<<-?|>>|>[&|]?|<[&>]?)
      | (?P<separator>[\n;&|()])
      | (?P<escape>\\.)
      | (?P<single>'[^']*')
      | (?P<ansi>\$'(?:\\.|[^'\\])*')
      | (?P<double>\$?"(?:\\.|[^"\\])*")
      | (?P<expansion>{_SUBSTITUTION}|{_VARIABLE})
      | (?P<plain>[^\s\\'"$`;&|()<>]+|.)""",
    re.VERBOSE | re.DOTALL,
)
_IN_DOUBLE_QUOTES = re.compile(rf"""\\[$`"\\\n]|{_SUBSTITUTION}|{_VARIABLE}""", re.DOTALL)
_HERE_DOCUMENT = re.compile(
    r"""<<(?P<dash>-?)[ \t]*(?P<quote>['"]?)(?P<name>[A-Za-z_][\w.-]*)(?P=quote)(?=[\s;&|<>)])"""
)
_COMMENT = re.compile("#.*")


class Word(NamedTuple):
    marked: str
    # It has a wildcard outside quotes.
    wild: bool = False

    @property
    def text(self) -> str:
        """Return the value, or the best guess at it."""
        return self.marked.replace(UNSURE, "")

    @property
    def exact(self) -> bool:
        return UNSURE not in self.marked

    @property
    def is_temporary(self) -> bool:
        """Return whether it seems to lie in the folder for temporary files."""
        is_there = re.match(r"\$(TMPDIR|\{TMPDIR(:?-/tmp)?\})/", self.text)
        return bool(is_there) and not self.exact and ".." not in self.text


@dataclass
class Simple:
    words: list[Word] = field(default_factory=list)
    # Each operator with its target.
    redirections: list[tuple[str, Word]] = field(default_factory=list)


class Lexer:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.commands = [Simple()]
        # The scripts of the substitutions that were met.
        self.nested: list[str] = []
        self.expands = False
        self._variables = variables
        # The word so far, with a backslash before each special character that was quoted.
        self._word: str | None = None
        self._operator: str | None = None

    def split(self, source: str) -> None:
        position = 0
        while token := TOKEN.match(source, position):
            position = token.end()
            if self._word is None and token[0].startswith("#"):
                position = (source + "\n").index("\n", token.start())
            else:
                self._take(token.lastgroup, token[0])
        self._end_word()

    def interpolate(self, text: str) -> str:
        """Return the value of what stands in double quotes or in a here-document."""
        return _IN_DOUBLE_QUOTES.sub(
            lambda found: (
                found[0][1:].strip("\n") if found[0][0] == "\\" else self._expand(found[0])
            ),
            text,
        )

    def _take(self, kind: str | None, text: str) -> None:
        if kind == "redirection":
            if self._word and self._word.isdigit() and self._operator is None:
                self._word = None
            self._end_word()
            self._operator = text
        elif kind in ("space", "separator"):
            self._end_word()
            if kind == "separator":
                self.commands.append(Simple())
        elif kind != "joint":
            value = text if kind == "plain" else _protect(self._unquote(kind, text))
            self._word = (self._word or "") + value

    def _unquote(self, kind: str | None, text: str) -> str:
        if kind == "expansion":
            return self._expand(text)
        if kind == "escape":
            return text[1]
        inside = text.removeprefix("$")[1:-1]
        if kind == "double":
            return self.interpolate(inside)
        return _unescape(inside) if kind == "ansi" else inside

    def _expand(self, text: str) -> str:
        self.expands = True
        if text.startswith("`"):
            self.nested.append(re.sub(r"\\([`\\$])", r"\1", text[1:-1]))
        elif text.startswith("$("):
            self.nested.append(text[2:-1])
        else:
            name = text.strip("${}")
            self.interpolate(name)
            return self._variables.get(name, UNSURE + text)
        return printed_by(self.nested[-1])

    def _end_word(self) -> None:
        if self._word is None:
            return
        words = [_word(choice) for choice in expand_braces(self._word)]
        if self._operator:
            self.commands[-1].redirections.append((self._operator, words[0]))
        else:
            self.commands[-1].words += words
        self._word = self._operator = None


def printed_by(script: str) -> str:
    """Return the value of a substitution, as far as it can be told."""
    is_temporary = re.fullmatch(r"\s*mktemp( +-[dqu]+| +--directory)*( +-t +[\w.-]+)?\s*", script)
    return TEMPORARY if is_temporary else UNKNOWN


def inline_here_documents(source: str) -> str:
    """Return the script with each here-document as a here-string, which parsers can place."""
    pieces: list[str] = []
    # The openers on this line, each with its place in `pieces`.
    waiting: list[tuple[int, re.Match[str]]] = []
    position = 0
    while token := TOKEN.match(source, position):
        if opener := _HERE_DOCUMENT.match(source, position):
            waiting.append((len(pieces), token := opener))
        elif not pieces or re.fullmatch(r"\s+|[;&|(]", pieces[-1]):
            token = _COMMENT.match(source, position) or token
        is_nested = token.lastgroup == "expansion" and token[0].startswith("$(")
        pieces.append(f"$({inline_here_documents(token[0][2:-1])})" if is_nested else token[0])
        position = token.end()
        while token[0] == "\n" and waiting:
            place, opener = waiting.pop(0)
            indent = "\t*" if opener["dash"] else ""
            closer = re.compile(f"(?m)^{indent}{re.escape(opener['name'])}$\n?")
            if end := closer.search(source, position):
                body, position = source[position : end.start()], end.end()
                pieces[place] = "<<< " + _as_word(body, is_literal=bool(opener["quote"]))
    return "".join(pieces)


def _as_word(body: str, *, is_literal: bool) -> str:
    if is_literal:
        return shlex.quote(body)
    escaped = re.sub(rf'(?s)\\.|{_SUBSTITUTION}|(")', lambda at: '\\"' if at[1] else at[0], body)
    return f'"{escaped}"'


def _protect(text: str) -> str:
    return re.sub(r"[\\*?\[{},~]", r"\\\g<0>", text)


def _word(protected: str) -> Word:
    text = re.sub(r"(?s)\\(.)", r"\1", protected).partition("\0")[0]
    if protected.startswith("~"):
        text = os.path.expanduser(text)
        text = UNSURE + text if text.startswith("~") else text
    return Word(text, bool(re.search(r"[*?\[]", re.sub(r"(?s)\\.", "", protected))))


def _unescape(text: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            return os.fsdecode(codecs.escape_decode(os.fsencode(text))[0])
    except ValueError:
        return UNSURE + text
