"""JSON files that people write by hand."""

import re
from pathlib import Path
from typing import Any

from kodik_cli.encoding import read_text
from kodik_cli.errors import UsageError
from kodik_cli.text import one_line

_LARGEST_FILE = 1_000_000
_STRING = r'("(?:[^"\\]|\\.)*+"?)'


def mentions(path: Path, *keys: str) -> bool:
    """Look quickly for one of the keys, in any case. A file that cannot be read may hold them."""
    try:
        if not path.is_file():
            return True
        with path.open("rb") as file:
            # Without its NULs, UTF-16 is searched too.
            data = file.read(2 * _LARGEST_FILE).replace(b"\0", b"").lower()
    except OSError:
        return True
    return any(re.search(rb"\b%s[^\w\s]{0,3}\s*:" % key.lower().encode(), data) for key in keys)


def read_json_file(path: Path) -> tuple[str, Any]:
    """Return its text and its value. A blank file is an empty object."""
    from kodik_cli.codec import load_json

    try:
        if not path.is_file():
            raise UsageError(f"{path} is not a file.")
        if path.stat().st_size > _LARGEST_FILE:
            raise UsageError(f"{path} is larger than {_LARGEST_FILE:,} bytes.")
        plain = without_comments(text := read_text(path))
        plain = re.sub(rf"{_STRING}|,(?=\s*+[]}}])", _blank, plain)
        return text, load_json(plain if plain.strip() else "{}", object_pairs_hook=_without_repeats)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}{_hint(error)}.") from None


def without_comments(text: str) -> str:
    """Put spaces in their place, so that an error still names the right line and column."""
    return re.sub(rf"(?s){_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", _blank, text)


def _blank(found: re.Match[str]) -> str:
    return found[1] or re.sub(".", " ", found[0])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members and members[key] != value:
            raise ValueError(f"{one_line(key)!r} is given twice")
        members[key] = value
    return members


def _hint(error: ValueError) -> str:
    rest = getattr(error, "doc", "")[getattr(error, "pos", 0) :]
    if rest.startswith("```"):
        return ". Remove the Markdown fence around it"
    return ". A comment starts with //" if rest.startswith("#") else ""
