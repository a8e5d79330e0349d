"""The JSON Schema of what `ask --json` and `ask --events` print."""

import json
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, Literal, TypedDict, Union, get_args, get_origin

from kodik_cli import errors
from kodik_cli.agent.result import OPTIONAL_MEMBERS, AttemptResult, Failure, TurnResult
from kodik_cli.agent.supervisor import DisobedienceError
from kodik_cli.events import FOR_SCREENS, Event, Finished, event_to_json
from kodik_cli.hooks.runner import HookError
from kodik_cli.tools.dialogue import Asked, Finding, GeneratePlan, Hypothesis


class _Kept(TypedDict):
    terminal_id: str
    command: str


class _Denial(TypedDict):
    tool: str
    summary: str
    reason: str


_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
# The shapes of the members that `TurnResult` keeps as plain dictionaries.
_LOOSE = {
    "denied": list[_Denial],
    "kept": list[_Kept],
    "questions": list[Asked],
    "plan": GeneratePlan | None,
    "findings": list[Finding],
    "hypotheses": list[Hypothesis],
    "attempts": list[AttemptResult],
}


def output_schema():
    members = {
        field.name: _LOOSE.get(field.name) or _printed(field) for field in fields(TurnResult)
    }
    failure = {"status": Literal["failed", "stopped"], "exit_code": int, "error": Failure}
    absent = ("left_behind", *OPTIONAL_MEMBERS)
    required = [name for name in members if name not in absent]
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The document of `kodik ask --json`, or a line of `kodik ask --events`",
        "anyOf": [_ref("result"), _ref("event")],
        "$defs": {
            "result": {"anyOf": [_ref("turn"), _ref("failure")]},
            "turn": _object(members) | {"required": required},
            "failure": {"description": "No turn began."} | _object(failure),
            "error": _object(_members(Failure) | {"code": Literal[_error_codes()]}),
            "event": {
                "oneOf": [_event(kind) for kind in get_args(Event) if kind not in FOR_SCREENS]
            },
        },
    }
    return {"docs/schema.json": _layout(schema, 0) + "\n"}


def _printed(field):
    """The type of a member of the result, without the default that is left out."""
    if field.name not in OPTIONAL_MEMBERS or field.type is Any:
        return field.type
    return reduce(or_, (part for part in get_args(field.type) if part is not type(field.default)))


def _event(kind):
    if kind is Finished:
        return _object({"type": Literal["result"]}) | _ref("result")
    name = event_to_json(kind(*kind.__match_args__))["type"]
    event = _object({"type": Literal[name]} | _members(kind))
    return event | {"required": [member for member in event["required"] if member != "attempt"]}


def _error_codes():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type)]
    return (
        *(kind.code for kind in (*kinds, DisobedienceError, HookError)),
        "stopped",
        "interrupted",
    )


def _schema(kind):
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any:
        return {}
    if kind is Failure:
        return _ref("error")
    if origin is Literal:
        return {"enum": list(parts)} if parts[1:] else {"const": parts[0]}
    if origin in (list, Sequence):
        return {"type": "array", "items": _schema(parts[0])}
    if origin in (Union, UnionType):
        return {"anyOf": list(map(_schema, parts))}
    return {"type": _SCALARS[kind]} if kind in _SCALARS else _object(_members(kind))


def _members(kind):
    if is_dataclass(kind):
        return {field.name: field.type for field in fields(kind)}
    return kind.__annotations__


def _object(members):
    properties = {name: _schema(kind) for name, kind in members.items()}
    return {"type": "object", "properties": properties, "required": list(members)}


def _ref(name):
    return {"$ref": f"#/$defs/{name}"}


def _layout(value, depth):
    """JSON in which what is short stays on one line."""
    line = json.dumps(value)
    if len(line) + 2 * depth <= 80 or isinstance(value, str):
        return line
    if isinstance(value, dict):
        items = [f'"{key}": {_layout(member, depth + 1)}' for key, member in value.items()]
    else:
        items = [_layout(item, depth + 1) for item in value]
    body = ",\n".join("  " * (depth + 1) + item for item in items)
    return f"{line[0]}\n{body}\n{'  ' * depth}{line[-1]}"
