"""The patterns of `.gitignore` and `.kodikignore`, and the braces of globs and shells.

A deny list must agree with git, and pathspec does not: it lets `!` bring a file back from under an
excluded folder. It also judges one path at a time, which takes seconds on a large tree.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from kodik_cli.encoding import decode_text

_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "cntrl": "\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": '"-~!',
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": " \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_WILDCARDS = frozenset("*?[\\")
_TOKEN = r"(?s)\*+|\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]\\])*+\]|."
_ANY_FOLDERS = "(?:[^/]+/)*"
_LIST = re.compile(r"(?<![\\$])\{((?:\\.|[^{}\\,])*(?:,(?:\\.|[^{}\\,])*)+)\}")
_MAX_STEPS = 500
_MAX_CHARACTERS = 1_000_000


class Rule:
    """One line, split into what it asks of an entry's folder and of its name."""

    def __init__(self, line: str) -> None:
        self.negated = line.startswith("!")
        pattern = line.removeprefix("!")
        self.folders_only = pattern.endswith("/")
        pattern = pattern.removesuffix("/")
        folder, slash, self.name = pattern.rpartition("/")
        # None stands for any folder.
        self.folder_regex: str | None = None
        if slash:
            parts = folder.removeprefix("/").split("/") if folder else []
            self.folder_regex = _folder_regex([*parts, "**"] if self.name == "**" else parts)
        self.name_regex = None if _WILDCARDS.isdisjoint(self.name) else _name_regex(self.name)
        is_ending = self.name.startswith("*") and _WILDCARDS.isdisjoint(self.name[1:])
        self.ending = self.name[1:] if is_ending else None

    def matches(self, folder: str, name: str) -> bool:
        if self.name_regex is None:
            named = name == self.name
        elif self.ending is not None:
            named = name.endswith(self.ending)
        else:
            named = bool(re.fullmatch(self.name_regex, name))
        return named and bool(self.folder_regex is None or re.fullmatch(self.folder_regex, folder))


class Patterns:
    """The lines of one ignore file. A folder is given as "" or "a/b/", from that file's place."""

    def __init__(self, lines: Iterable[str], *, ignore_case: bool = False) -> None:
        self._ignore_case = ignore_case
        self._rules: list[Rule] = []
        for line in lines:
            pattern = line.rstrip(" ")
            if pattern.endswith("\\") and pattern != line:
                pattern += " "
            if pattern and not pattern.startswith("#"):
                # In git, too, a broken pattern matches nothing.
                with suppress(ValueError):
                    self._rules.append(Rule(self._fold(pattern)))
        self._rules.reverse()

        # A sieve that lets through, at the speed of C, the few names that some rule may match.
        self._names = {rule.name for rule in self._rules if rule.name_regex is None}
        wild = [rule for rule in self._rules if rule.name_regex is not None]
        anywhere = [rule for rule in wild if rule.folder_regex is None]
        self._endings = tuple(rule.ending for rule in anywhere if rule.ending is not None)
        self._wild_name = _any_of(rule.name_regex for rule in anywhere if rule.ending is None)
        self._wild_folder = _any_of(rule.folder_regex for rule in wild)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def judge(self, folder: str, names: Collection[str], *, are_folders: bool) -> dict[str, bool]:
        """Return whether each entry that a rule matches is excluded, or else brought back."""
        folder = self._fold(folder)
        if not (self._ignore_case or self._wild_folder(folder)):
            exact, endings, wild = self._names, self._endings, self._wild_name
            names = [
                name
                for name in names
                if name in exact or name.endswith(endings) or wild(name) or not name.isascii()
            ]
        verdicts = {}
        for name in names:
            folded = self._fold(name)
            for rule in self._rules:
                if (are_folders or not rule.folders_only) and rule.matches(folder, folded):
                    verdicts[name] = not rule.negated
                    break
        return verdicts

    def _fold(self, text: str) -> str:
        text = composed(text)
        return text.lower() if self._ignore_case else text


def read_patterns(file: str | Path) -> list[str] | None:
    """Return the lines of an ignore file. None: it is missing, unreadable or not text."""
    with suppress(OSError):
        if os.path.isfile(file) and (decoded := decode_text(Path(file).read_bytes())):
            return re.split("\r\n?|\n", decoded.text)
    return None


def composed(text: str) -> str:
    """Return the NFC form, since macOS may spell a name with separate accents."""
    if text.isascii():
        return text
    # Under an ASCII locale, each byte of a UTF-8 name arrives as a surrogate.
    with suppress(UnicodeError):
        text = text.encode("utf-8", "surrogateescape").decode()
    return normalize("NFC", text)


def expand_classes(pattern: str) -> str:
    """Spell `[[:digit:]]` as `[0-9]`, for a matcher that has no such names."""
    return re.sub(r"\[:(\w+):\]", lambda name: _CLASSES.get(name[1], name[0]), pattern)


def _any_of(regexes: Iterable[str | None]) -> Callable[[str], object]:
    choices = dict.fromkeys(regex for regex in regexes if regex is not None)
    return re.compile("|".join(choices) if choices else "(?!)").fullmatch


def _folder_regex(parts: list[str]) -> str:
    runs = [""]
    for part in parts:
        if part == "**":
            runs.append("")
        else:
            runs[-1] += _name_regex(part) + "/"
    if len(runs) == 1:
        return runs[0]
    # As with the stars of a name, the first place that fits is as good as any later one.
    middle = "".join(f"(?>{_ANY_FOLDERS}?{run})" for run in runs[1:-1] if run)
    return f"{runs[0]}{middle}{_ANY_FOLDERS}{runs[-1]}"


def _name_regex(pattern: str) -> str:
    if _WILDCARDS.isdisjoint(pattern):
        return re.escape(pattern)
    runs = [""]
    for found in re.finditer(_TOKEN, pattern):
        if (token := found[0]).startswith("*"):
            runs.append("")
        else:
            runs[-1] += _character_regex(token)
    if len(runs) == 1:
        return runs[0]
    # Atomic groups keep a pattern with many stars from backtracking for ever.
    middle = "".join(f"(?>[^/]*?{run})" for run in runs[1:-1])
    return f"{runs[0]}{middle}[^/]*{runs[-1]}"


def _character_regex(token: str) -> str:
    if token == "[":
        raise ValueError("its [ is never closed")
    if token == "\\":
        raise ValueError("it ends in a backslash")
    if token == "?":
        return "[^/]"
    return _class_regex(token[1:-1]) if token.startswith("[") else re.escape(token[-1])


def _class_regex(body: str) -> str:
    negated = body.startswith(("!", "^"))
    members = ""
    for name, low, high in re.findall(r"(?s)\[:(\w+):\]|\\?(.)(?:-\\?(.))?", body[negated:]):
        if name and name not in _CLASSES:
            raise ValueError(f"[:{name}:] is not a class of characters")
        members += _CLASSES[name] if name else re.escape(low)
        if high > low:
            members += "-" + re.escape(high)
    return f"(?!/)[{'^' if negated else ''}{members}]"


def expand_braces(text: str) -> list[str]:
    """Expand `a{b,c}` to `ab` and `ac`. A backslash escapes. An absurd product is cut short."""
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
