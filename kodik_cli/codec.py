"""JSON and TOML: parsed within limits, and turned into dataclasses without pydantic's import."""

import json
import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin

T = TypeVar("T")

DEEPEST = 100
# For a dotted key, tomllib takes a kilobyte of memory for every two characters.
LONGEST_TOML = 200_000

# All of a TOML text but the dots of its keys and what separates one key from the next.
_NOT_DOTS = (
    r'"""(?:[^"\\]|\\.?|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]|\\.?)*+"?'
    r"|'[^'\n]*'?|#[^\n]*|[^.\n=,\"'#]+"
)


def dumps(value: object, *, indent: int | None = None) -> str:
    """Return JSON with its text unescaped. Bytes that were not UTF-8 stay `\\udcNN` escapes."""
    separators = None if indent else (",", ":")
    text = json.dumps(
        value, default=_members, ensure_ascii=False, indent=indent, separators=separators
    )
    return text.encode("utf-8", "backslashreplace").decode()


def decode(kind: type[T], data: object) -> T:
    """Rebuild a dataclass from parsed JSON. A missing field takes its default."""
    return cast(T, _decoder(cast(Any, kind))(data))


def _members(value: Any) -> dict[str, Any]:
    members: dict[str, Any] = vars(value)
    if getattr(value, "is_sparse", False):
        return {name: each for name, each in members.items() if each != getattr(type(value), name)}
    return members


@cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    if isinstance(kind, type) and is_dataclass(kind):
        members = {field.name: _decoder(cast(Any, field.type)) for field in fields(kind)}
        return lambda data: kind(**{k: members[k](v) for k, v in data.items() if k in members})
    if get_origin(kind) is tuple:
        item = _decoder(get_args(kind)[0])
        return lambda data: tuple(map(item, data))
    if get_origin(kind) in (Union, UnionType):
        present = _decoder(next(part for part in get_args(kind) if part is not NoneType))
        return lambda data: None if data is None else present(data)
    return lambda data: data


class TooDeepError(ValueError):
    def __init__(self, deepest: int = DEEPEST) -> None:
        super().__init__(f"it is nested more than {deepest} levels deep")


def load_json(text: str | bytes, *, deepest: int = DEEPEST, **options: Any) -> Any:
    """Parse as `json.loads` does, with its options. Every fault is a `ValueError`."""
    try:
        document = json.loads(text, **options)
    except RecursionError:
        raise TooDeepError(deepest) from None
    _check_depth(document, deepest)
    return document


def load_toml(text: str) -> dict[str, Any]:
    """Parse as `tomllib.loads` does. Every fault is a `ValueError`."""
    import tomllib

    if len(text) > LONGEST_TOML:
        raise ValueError(f"it is longer than {LONGEST_TOML:,} characters")
    # A key costs the square of its parts, so these are counted before it is parsed.
    if text.count(".") >= DEEPEST and "." * DEEPEST in re.sub(_NOT_DOTS, "", text, flags=re.S):
        raise TooDeepError
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise TooDeepError from None
    _check_depth(document, DEEPEST)
    return document


def _check_depth(document: object, deepest: int) -> None:
    level: list[Any] = [[document]]
    for _ in range(deepest + 1):
        level = [
            member
            for parent in level
            for member in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(member, (dict, list))
        ]
        if not level:
            return
    raise TooDeepError(deepest)
