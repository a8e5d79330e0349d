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
_MAX_PYTHON_TOKENS = 200_000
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
    is_loose = check is _json and (
        path.name.startswith(_LOOSE_JSON) or path.parent.name == ".vscode"
    )
    if check is None or is_loose or len(text) > _LARGEST_TEXT or not text.strip():
        return None
    try:
        return check(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    except (RecursionError, MemoryError, ValueError):
        return None


def _python(text: str) -> Problem | None:
    if text.count("{") * len(text) > _MAX_BRACES_TIMES_LENGTH or (
        len(text) > _MAX_PYTHON_TOKENS and len(re.findall(r"\w+|\S", text)) > _MAX_PYTHON_TOKENS
    ):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except SyntaxError as error:
        version = "{}.{}".format(*sys.version_info)
        return Problem(error.lineno or 1, error.offset or 1, f"{error.msg} (Python {version})")
    return None


def _json(text: str) -> Problem | None:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return Problem(error.lineno, error.colno, error.msg)
    return None


def _toml(text: str) -> Problem | None:
    try:
        load_toml(text)
    except tomllib.TOMLDecodeError as error:
        message, _, place = str(error).rpartition(" (at ")
        line, column = map(int, re.findall(r"\d+", place) or (text.count("\n") + 1, 1))
        return Problem(line, column, message)
    return None


def _yaml(text: str) -> Problem | None:
    if len(text) > _LARGEST_YAML or "{{" in text.replace("${{", "") or "{%" in text:
        return None
    import yaml

    depth = 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST_YAML:
                break
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line, column = (mark.line, mark.column) if mark else (0, 0)
        return Problem(line + 1, column + 1, str(error.problem))
    except yaml.YAMLError as error:
        return Problem(1, 1, str(error).partition("\n")[0])
    return None


def _xml(text: str) -> Problem | None:
    # Entities that are made of entities grow without bound.
    if "<!ENTITY" in text:
        return None
    try:
        expat.ParserCreate().Parse(text, True)
    except expat.ExpatError as error:
        return Problem(error.lineno, error.offset + 1, expat.ErrorString(error.code))
    return None


CHECKS: dict[str, Callable[[str], Problem | None]] = {
    ".py": _python,
    ".pyi": _python,
    ".json": _json,
    ".toml": _toml,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".xml": _xml,
    ".svg": _xml,
}
