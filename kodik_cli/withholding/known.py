"""Secrets that are known by where they are kept: in a secret file, or in a variable.

A value that could be nothing else is withheld wherever it stands. One that may as well be a word
of the code, such as `letmein`, is withheld only after its name.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote

from kodik_cli.withholding.shapes import Span, find_shapes, is_plain, is_random, is_stock

_SURE = {"secret", "password", "passwd", "pass", "passphrase", "token", "apikey", "authtoken"}
_LIKELY = _SURE | {"key", "auth", "credentials", "salt", "pat", "pw", "pin", "cookie", "dsn"}
_HINTS = ("secret", "pass", "token", "key", "auth", "credential", "salt", "_pat", "_pw", "cookie")
# Those of dotenv, shell, INI, YAML, TOML and JSON, also where they are commented out.
_ASSIGNMENT = r"""(?x) (?<![\w.-]) ([\w.-]{1,100}+) ["']? [ \t]* (?: = | :(?!//|_) ) [ \t]*
    (?: "((?:[^"\\\n]|\\.)*+)" | '([^'\n]*+)' | ([^\s{\["'] (?:(?!,")\S|[ \t]++(?![#\r\n]))*+) )"""
_PASSWORDS = {".netrc": r"\bpassword\s+(\S+)", ".pgpass": r"(?m)^(?:[^:\n]*:){4}(\S+)"}
_CERTIFICATE = r"-----BEGIN (?:CERTIFICATE|PUBLIC KEY)-----[^-]*"
_PATH = r"[~.]{0,2}/[\w.-]+(/|\.\w+$)"
_LONGEST = 4000
_SHORTEST_PIECE = 12


class Known(NamedTuple):
    value: str
    # Empty if it is withheld wherever it stands.
    name: str = ""

    def find(self, text: str) -> Iterator[Span]:
        if not self.name and len(self.value) > _SHORTEST_PIECE:
            yield from _pieces(self.value, text)
        elif self.value in text and self.name in text:
            lead = rf"""{re.escape(self.name)}[\\"']{{0,2}} ?[:=] ?[\\"']{{0,2}}"""
            value = f"({re.escape(self.value)})"
            pattern = rf"{lead}{value}(?![\w.(])" if self.name else value
            yield from (found.span(1) for found in re.finditer(pattern, text))


def _pieces(value: str, text: str) -> list[Span]:
    """Return the value, and a start or an end of it that `cut`, `head` or a short `repr` left."""
    opening, closing, size = value[:_SHORTEST_PIECE], value[-_SHORTEST_PIECE:], len(value)
    if opening not in text and closing not in text:
        return []
    from rapidfuzz.distance import Postfix, Prefix

    starts = (found.start() for found in re.finditer(re.escape(opening), text))
    ends = (found.end() for found in re.finditer(re.escape(closing), text))
    spans = [(at, at + Prefix.similarity(value, text[at : at + size])) for at in starts]
    spans += ((at - Postfix.similarity(value, text[max(at - size, 0) : at]), at) for at in ends)
    # A vendor's prefix, or a word in a password, may well stand in the code too.
    return [span for span in spans if (piece := text[slice(*span)]) == value or is_random(piece)]


def in_variables(variables: Mapping[str, str]) -> set[Known]:
    hinted = (
        (name, value)
        for name, value in variables.items()
        if "@" in value or any(hint in name.lower() for hint in _HINTS)
    )
    # A password that is also the user's or the database's name is a word like any other.
    others = (value for name, value in variables.items() if not _LIKELY & set(_words(name)))
    pairs = list(hinted)
    return _judged(pairs, set(others) if pairs else set(), by_name_alone=True)


def in_file(name: str, text: str) -> set[Known]:
    text = re.sub(_CERTIFICATE, "", text)
    found = re.finditer(_ASSIGNMENT, text)
    pairs = [(each[1], each[2] or each[3] or each[4] or "") for each in found]
    if pattern := _PASSWORDS.get(name.rpartition("/")[2]):
        pairs = [("password", value) for value in re.findall(pattern, text)]
    others = {value for key, value in pairs if not _LIKELY & set(_words(key))}
    # Most of a state file is the ids of things, which the work needs.
    is_state = ".tfstate" in name
    known = _judged(pairs, others, by_name_alone=is_state)
    # A key may also stand alone on its line.
    alone = re.findall(r"(?m)^[ \t]*(?:\+|/)*([\w+/.-]{12,}=*)[\"']?\s*?$", text)
    known.update(Known(line) for line in alone if is_random(line) and not re.match(r"\w+=$", line))
    return known | {Known(text[start:end]) for start, end in find_shapes(text) if end - start > 11}


def _judged(pairs: Iterable[tuple[str, str]], others: set[str], by_name_alone: bool) -> set[Known]:
    known: set[Known] = set()
    for name, value in pairs:
        value, words = value.strip(), _words(name)
        if not 4 <= len(value) <= _LONGEST or value.lower() in name.lower():
            continue
        is_named, is_sure = not _LIKELY.isdisjoint(words), _is_sure(words)
        if "://" in value:
            parts = [value[start:end] for start, end in find_shapes(value)]
            known.update(Known(part) for part in parts if _is_telling(part) and part not in others)
            if is_named or not by_name_alone:
                known.update(map(Known, filter(is_random, re.findall(r"[\w-]{20,}", value))))
        elif is_stock(value) or (re.match(_PATH, value) and not is_sure):
            continue
        elif is_sure and _is_telling(value) and value not in others:
            known.update(map(Known, _spellings(value)))
        elif (is_named or not by_name_alone) and is_random(value) and _has_a_letter(value):
            is_telling = len(value) >= (8 if is_named else 16)
            known.update(map(Known, _spellings(value)) if is_telling else [Known(value, name)])
        elif is_sure or (words[-1:] and words[-1] in _LIKELY and len(words) > 1):
            known.add(Known(value, name))
    return known


def _words(name: str) -> list[str]:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return [re.sub(r".*(?=password$)", "", word.lower()) for word in words]


def _is_sure(words: list[str]) -> bool:
    """Tell `API_KEY` and `DB_PASSWORD` from `SORT_KEY` and `TOKEN_TYPE`."""
    before, last = ["", "", *words][-2:]
    return last in _SURE or (last == "key" and before in ("api", "secret", "access", "private"))


def _is_telling(value: str) -> bool:
    """Tell whether a text that holds it must have got it from the secret."""
    if value.isalpha() or value.isdigit():
        return len(value) >= (12 if is_plain(value) or value.isdigit() else 8)
    return len(value) >= (6 if re.search(r"\d", value) else 10)


def _has_a_letter(value: str) -> bool:
    return any(map(str.isalpha, value))


def _spellings(value: str) -> set[str]:
    """Return it as it stands, in JSON and in an address."""
    return {value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace")}
