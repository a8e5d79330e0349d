"""A call's arguments against the schema that the server gave."""

from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any

from jsonschema import ValidationError, validators
from referencing import Registry

from kodik_cli.codec import dumps, load_json
from kodik_cli.text import one_line

_MAX_ROUNDS = 3


def fit_arguments(given: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments in the types that the schema wants, or raise a `ValueError`."""
    faults = first = _faults(given, schema)
    arguments: Any = deepcopy(given)
    # What was decoded may hold further slips.
    for _ in range(_MAX_ROUNDS):
        if not faults:
            break
        for path, fault in {tuple(each.path): each for each in faults if each.path}.items():
            _mend(reduce(getitem, path[:-1], arguments), path[-1], fault)
        faults = _faults(arguments, schema)
    if faults:
        raise ValueError("; ".join(f"{f.json_path}: {one_line(f.message, 200)}" for f in first[:5]))
    return dict(arguments)


def _faults(arguments: dict[str, Any], schema: dict[str, Any]) -> list[ValidationError]:
    # A schema that is broken, or has a pattern that Python lacks, leaves it to the server.
    with suppress(Exception):
        # An empty registry keeps a `$ref` from being fetched over the network.
        validator = validators.validator_for(schema)(schema, registry=Registry())
        return [each for each in validator.iter_errors(arguments) if not _has_defaults(each)]
    return []


def _has_defaults(fault: Any) -> bool:
    """Servers that are written with zod call an argument required though it has a default."""
    return fault.validator == "required" and all(
        name in fault.instance or "default" in fault.schema.get("properties", {}).get(name, ())
        for name in fault.validator_value
    )


def _mend(parent: Any, key: str | int, fault: ValidationError) -> None:
    """Models write null for what they leave out, JSON as text, and an id as a number."""
    given = fault.instance
    if given is None and isinstance(parent, dict):
        del parent[key]
    elif isinstance(given, str):
        with suppress(ValueError):
            parent[key] = load_json(given)
    elif isinstance(given, int):
        parent[key] = dumps(given)
