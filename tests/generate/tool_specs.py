"""The tools as the model sees them, with no byte that it does not need."""

import json
import re
from importlib import import_module
from pkgutil import walk_packages

from kodik_cli import tools
from kodik_cli.ports import Traits
from kodik_cli.tools import base
from kodik_cli.tools.definition import SPECS_FILE

# The dispatcher checks these bounds, and tells the model of one that a call breaks.
_BOUNDS = ("minLength", "maxLength", "minimum", "maximum", "additionalProperties")
_NOISE = ("title", "default", *_BOUNDS)


def tool_specs():
    """Tools keep their places in the request, and a new one goes to its end."""
    classes = dict(_tool_classes())
    known = [entry["spec"]["name"] for entry in json.loads(SPECS_FILE.read_text())]
    names = [name for name in dict.fromkeys([*known, *classes]) if name in classes]
    entries = [_entry(name, classes[name]) for name in names]
    return {"kodik_cli/tools/specs.json": json.dumps(entries, indent=1, ensure_ascii=False) + "\n"}


def _tool_classes():
    for module in walk_packages(tools.__path__, f"{tools.__name__}."):
        for name, found in vars(import_module(module.name)).items():
            is_own = getattr(found, "__module__", None) == module.name != base.__name__
            if is_own and found.__doc__ and hasattr(found, "traits") and hasattr(found, "run"):
                yield re.sub("(?<=.)(?=[A-Z])", "_", name).lower(), found


def _entry(name, tool):
    schema = tool.model_json_schema()
    description = " ".join(schema.pop("description").split())
    parameters = _lean(schema, schema.pop("$defs", {}))
    traits = vars(tool.traits).items()
    return {
        "class": f"{tool.__module__}:{tool.__name__}",
        "traits": {key: value for key, value in traits if value != getattr(Traits, key)},
        "spec": {"name": name, "description": description, "parameters": parameters},
    }


def _lean(schema, definitions):
    """Inline references and drop nullability, which several servers reject."""
    schema = dict(schema)
    if "anyOf" in schema:
        schema = schema.pop("anyOf")[0] | schema
    if "$ref" in schema:
        schema = definitions[schema.pop("$ref").rpartition("/")[2]] | schema
    for noise in _NOISE:
        schema.pop(noise, None)
    if schema.get("minItems") == 1:
        del schema["minItems"]
    if "items" in schema:
        schema["items"] = _lean(schema["items"], definitions)
    if "properties" in schema:
        members = schema["properties"].items()
        schema["properties"] = {name: _lean(member, definitions) for name, member in members}
    return schema
