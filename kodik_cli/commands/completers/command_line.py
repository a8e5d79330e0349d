"""Reading a command line, perhaps an unfinished one, against the generated command tree."""

import json
import re
from pathlib import Path
from typing import Any

from kodik_cli.context.mention_syntax import unescape

_TREE_FILE = Path(__file__).with_name("tree.json")
_PIECE = re.compile(
    r"""(?s)(?P<space>\s+)|\\(?P<escaped>.?)|'(?P<single>[^']*)(?P<end1>'?)"""
    r"""|"(?P<double>(?:[^"\\]|\\.?)*)(?P<end2>"?)|(?P<plain>[^\s\\'"]+)"""
)


def split_words(line: str) -> tuple[list[str], str]:
    """Return the unquoted words, and a quote that is still open, which `shlex` would refuse.

    The last word is the one being typed, and may be empty.
    """
    words, open_quote = [""], ""
    for piece in _PIECE.finditer(line):
        if piece["space"]:
            words += [""] if piece.start() else []
        elif piece["single"] is not None:
            words[-1] += piece["single"]
            open_quote = "" if piece["end1"] else "'"
        elif piece["double"] is not None:
            words[-1] += unescape(piece["double"])
            open_quote = "" if piece["end2"] else '"'
        elif piece["escaped"] != "\n":
            words[-1] += piece["escaped"] or piece["plain"] or ""
    return words, open_quote


class CommandLine:
    """The finished words after `kodik`. tests/generate/completions.py describes the tree."""

    def __init__(self, words: list[str]) -> None:
        tree = json.loads(_TREE_FILE.read_bytes())
        self._global_options: list[dict[str, Any]] = tree.pop("global_options")
        self._node: dict[str, Any] = tree
        self.path: list[str] = []
        self.positionals: list[str] = []
        # By each option's last flag. An option that takes no value has "".
        self.given: dict[str, str] = {}
        # The option whose value comes next.
        self.awaiting: dict[str, Any] | None = None
        self.options_ended = False
        self.is_valid = True
        for word in words:
            self._take(word)

    @property
    def commands(self) -> dict[str, str]:
        """The commands or verbs that may come next, with their summaries."""
        return {name: node["help"] for name, node in self._node.get("commands", {}).items()}

    @property
    def options(self) -> list[dict[str, Any]]:
        return [*self._node.get("options", []), *self._global_options]

    @property
    def next_argument(self) -> dict[str, Any] | None:
        arguments: list[dict[str, Any]] = self._node.get("arguments", [])
        if len(self.positionals) < len(arguments):
            return arguments[len(self.positionals)]
        return arguments[-1] if arguments and arguments[-1].get("repeats") else None

    def option(self, flag: str) -> dict[str, Any] | None:
        return next((option for option in self.options if flag in option["flags"]), None)

    def _take(self, word: str) -> None:
        if self.awaiting:
            self.given[self.awaiting["flags"][-1]] = word
            self.awaiting = None
        elif word == "--" and not self.options_ended:
            self.options_ended = True
        elif word.startswith("-") and word != "-" and not self.options_ended:
            flag, equals, value = word.partition("=")
            option = self.option(flag)
            if option is None or (equals and "takes" not in option):
                self.is_valid = False
            elif "takes" in option and not equals:
                self.awaiting = option
            else:
                self.given[option["flags"][-1]] = value
        elif "commands" in self._node:
            self.is_valid &= word in self._node["commands"]
            self._node = self._node["commands"].get(word, {})
            self.path.append(word)
        else:
            self.positionals.append(word)
