"""Each reader of outside text, with the pieces that its language is made of."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.agent.prepared import parse_answer
from kodik_cli.codec import load_toml
from kodik_cli.context import mention_syntax
from kodik_cli.editing.notebook import Notebook
from kodik_cli.editing.replace import find_matches
from kodik_cli.errors import KodikError
from kodik_cli.memory import sources
from kodik_cli.memory.facts import find_secret
from kodik_cli.permissions.commands import find_block
from kodik_cli.permissions.verdict import Confinement
from kodik_cli.providers.wire.base import EventParser
from kodik_cli.search.index import split_words
from kodik_cli.shell.script import parse_script
from kodik_cli.terminals.clean import clean_output
from kodik_cli.tools.edit.syntax import first_error
from kodik_cli.tools.files.text_view import parse_ranges, spelled_ranges
from kodik_cli.tools.lints import read_findings
from kodik_cli.workspace.diff import Diff
from kodik_cli.workspace.globs import tool_globs
from kodik_cli.workspace.patterns import Patterns, expand_braces

_COMMON = ("a", "1", " ", "\n", "\\", '"', "'", "é", "\0", "\udcff", "²", "\r")
_GLOB = "* ** / **/ a/ ? [ ] ! - [: :] [:alpha:] { } , # ."


class Parser(NamedTuple):
    function: Callable
    words: str

    @property
    def pieces(self):
        return [*_COMMON, *(word.replace("␣", " ") for word in self.words.split(" "))]

    def read(self, text):
        """Raises only what kodik would report as a bug."""
        with suppress(KodikError):
            self.function(text)


def _mentions(text):
    position = 0
    while (position := mention_syntax.next_at_sign(text, position)) is not None:
        position += 1
        for reading in mention_syntax.readings(text, position):
            mention_syntax.looks_like_path(reading.name)


def _front_matter(text):
    for block in (f"---\nglobs: {text}\n---\n", f"---\n{text}\n---\n", f"{text}---\n"):
        with suppress(KodikError):
            sources.parse(block).items("globs")


def _events(text):
    parser, data = EventParser(), text.encode(errors="surrogateescape")
    for start in range(0, len(data), 7):
        parser.feed(data[start : start + 7])
    parser.end()


def _notebook(text):
    cell = {"cell_type": "code", "source": text}
    for document in (json.dumps({"cells": [cell]}), f'{{"cells": [{{}}, {{"a": {text}}}]}}'):
        edited = Notebook(document).edit(0, "markdown", text)
        assert Notebook(Notebook(edited).insert(1, "code", text)).cells[1]["cell_type"] == "code"


def _lenient(function):
    def read(text):
        with suppress(ValueError):
            function(text)

    return read


def _syntax(name):
    return lambda text: first_error(Path(name), text)


def _script(text):
    hold = Confinement(confined=False, keeps_modes=False, writable=(), restorable=lambda _: False)
    find_block(parse_script(text, Path("/project")), Path("/project"), hold)


PARSERS = {
    "mentions": Parser(_mentions, "@ ␣@ ` `` ``` ~~~ > #L : - . / , ( ) 's \t"),
    "front matter": Parser(_front_matter, "--- : a: -␣ [ ] { } , # | > \\x \\U \\U99999999 \t"),
    "ignore file": Parser(
        lambda text: Patterns(text.split("\n")).judge("a/" * 25, ["a" * 50], are_folders=True),
        _GLOB,
    ),
    "glob": Parser(lambda text: tool_globs(text).matches("a/" * 25 + "a" * 50), _GLOB),
    "braces": Parser(expand_braces, "{ } , $ {a,b} \\,"),
    "ranges": Parser(
        lambda text: parse_ranges(spelled_ranges(text)), "- .. : , L # lines to end $ [ ] ٣"
    ),
    "events": Parser(_events, "data: event: : \r\n \n\n \ufeff"),
    "shell": Parser(
        _script,
        "$( ( ) ` ${ $ { } , ; | && < > << <<a # = $' cd␣a; cd␣ sh␣-c␣ eval␣ env␣ sudo␣ xargs␣ "
        "rm␣-r␣ if␣a;then␣ ;fi * ~ {a,b} / -",
    ),
    "terminal": Parser(clean_output, "\x1b \x1b[ \x1b] \x08 \x07 ; m A K J G abc \x1b[A \x1b[2K"),
    "notebook": Parser(_notebook, '[ ] { } , : "a" NaN "cells"'),
    "diff": Parser(lambda text: Diff(text, f"b\n{text[::-1]}c\n").unified("a"), "a\n b\n c\n"),
    "edit": Parser(lambda text: find_matches(text, " a\n\ta\n b"), "a\n b\n \t"),
    "secrets": Parser(find_secret, "token password ␣for = : :// @ sk- eyJ Bearer - . / ( A _ *"),
    "findings": Parser(lambda text: list(read_findings(text)), ": ( ) , - :1 a.py vet:"),
    "words": Parser(split_words, "A _ - Aa . Я"),
    "answer": Parser(_lenient(parse_answer), "``` ` json [ ] { } \n```"),
    "toml": Parser(_lenient(load_toml), "a. . = a= [ ] { } , # ''' \"\"\" {a="),
    "yaml": Parser(_syntax("a.yaml"), "[ ] { } , : -␣ ?␣ a:␣ & * ! | # --- % \\U"),
    "python": Parser(_syntax("a.py"), '( ) [ ] { } , : f" {a} lambda␣ - . not␣ # ='),
    "xml": Parser(_syntax("a.xml"), "<a> </a> <a < > = & ; <!-- <![CDATA[ <?xml"),
}
