"""A quick check, after an edit, for a syntax error that the edit introduced."""

import ast
import json
import re
import sys
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

from kodik_cli.codec import load_toml

_LARGEST_TEXT = 1_000_000
# Python's parser takes up to a kilobyte of memory for each.
_MAX_TOKENS = 200_000
# Python 3.11 reads an f-string anew for each of its fields.
_MAX_BRACES_TIMES_LENGTH = 1_000_000_000
# The YAML parser is written in Python, and far slower than the others.
_LARGEST_YAML = 100_000
# It looks at every open level for every token.
_DEEPEST_YAML = 30
# These go by the name of JSON, but take comments and trailing commas.
_LOOSE_JSON = ("tsconfig", "jsconfig", ".eslintrc", "devcontainer", ".devcontainer", "deno")


class Problem(NamedTuple):
    line: int
    column: int
    message: str


def new_errors(path: Path, before: str | None, after: str) -> str:
    """A line for the model, or nothing.

    A file that did not parse before says nothing: it may be a template, or in a dialect or a
    version of its language that the parser here does not know.
    """
    problem = first_error(path, after)
    if problem is None or (before is not None and first_error(path, before)):
        return ""
    place = f"{path.name}:{problem.line}:{problem.column}"
    return f"This edit introduced a syntax error: {place}: {problem.message}"


def first_error(path: Path, text: str) -> Problem | None:
    """None also for a kind of file that is not checked. Nothing is run."""
    check = CHECKS.get(path.suffix.lower())
    is_loose = path.name.startswith(_LOOSE_JSON) or path.parent.name == ".vscode"
    if check is json.loads and is_loose:
        return None
    if check is None or len(text) > _LARGEST_TEXT or not text.strip():
        return None
    try:
        check(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    except SyntaxError as error:
        version = " (Python {}.{})".format(*sys.version_info) if check is _python else ""
        return Problem(error.lineno or 1, error.offset or 1, error.msg + version)
    except json.JSONDecodeError as error:
        return Problem(error.lineno, error.colno, error.msg)
    except tomllib.TOMLDecodeError as error:
        message, _, place = str(error).rpartition(" (at ")
        line, column = map(int, re.findall(r"\d+", place) or (text.count("\n") + 1, 1))
        return Problem(line, column, message)
    except expat.ExpatError as error:
        return Problem(error.lineno, error.offset + 1, expat.ErrorString(error.code))
    except (RecursionError, MemoryError, ValueError):
        pass
    return None


def _python(text: str) -> None:
    is_long = len(text) > _MAX_TOKENS and len(re.findall(r"\w+|\S", text)) > _MAX_TOKENS
    if not is_long and text.count("{") * len(text) <= _MAX_BRACES_TIMES_LENGTH:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)


def _yaml(text: str) -> None:
    if len(text) > _LARGEST_YAML or "{{" in text.replace("${{", "") or "{%" in text:
        return
    import yaml

    depth = 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST_YAML:
                break
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line, column = (mark.line, mark.column) if mark else (0, 0)
        message = str(getattr(error, "problem", error)).partition("\n")[0]
        raise SyntaxError(message, (None, line + 1, column + 1, None)) from None


def _xml(text: str) -> None:
    # Entities that are made of entities grow without bound.
    if "<!ENTITY" not in text:
        expat.ParserCreate().Parse(text, True)


CHECKS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys((".py", ".pyi"), _python),
    **dict.fromkeys((".yaml", ".yml"), _yaml),
    **dict.fromkeys((".xml", ".svg"), _xml),
    ".json": json.loads,
    ".toml": load_toml,
}
