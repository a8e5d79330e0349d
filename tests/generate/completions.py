"""The command tree as data, so that completion imports neither the commands nor typer.

A node has `help`, and either `commands` or its `options` and `arguments`. A parameter that has a
value says what it `takes`: a metavar, or a list of choices.
"""

import json
from dataclasses import fields
from enum import Enum
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin

from typer.core import TyperArgument

from kodik_cli.commands.base import GlobalOptions
from kodik_cli.commands.tree import COMMANDS
from tests.generate.command_tree import described_verbs

_GLOBAL_NAMES = {field.name for field in fields(GlobalOptions)}
_HELP = {"flags": ["-h", "--help"], "help": "Show the help."}


def completion_tree():
    commands = {name: {"help": summary} for name, summary in COMMANDS.items()}
    for command, name, verb, parser in described_verbs():
        node = commands[command]
        if name:
            node = node.setdefault("commands", {}).setdefault(name, {})
            node["help"] = verb.summary.rstrip(".")
        global_options = []
        for parameter in parser.params:
            if isinstance(parameter, TyperArgument):
                node.setdefault("arguments", []).append(_argument(parameter))
            elif parameter.name in _GLOBAL_NAMES:
                global_options.append(_option(parameter))
            elif not parameter.hidden:
                node.setdefault("options", []).append(_option(parameter))
    tree = {"global_options": [*global_options, _HELP], "commands": commands}
    return {"kodik_cli/commands/completers/tree.json": _layout(tree, 0) + "\n"}


def _argument(parameter):
    return {"takes": _takes(parameter)} | ({"repeats": True} if parameter.nargs == -1 else {})


def _option(parameter):
    flags = sorted([*parameter.opts, *parameter.secondary_opts], key=len)
    option = {"flags": flags, "help": parameter.help or ""}
    return option if parameter.is_flag else option | {"takes": _takes(parameter)}


def _takes(parameter):
    kind = parameter.type_descriptor.annotation
    if get_origin(kind) in (Union, UnionType):
        kind = next(part for part in get_args(kind) if part is not NoneType)
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    if isinstance(kind, type) and issubclass(kind, Enum):
        return [member.value for member in kind]
    metavar = (parameter.metavar or "").strip("[].")
    return metavar.split("|") if "|" in metavar and metavar.islower() else metavar.split("|")[0]


def _layout(value, depth):
    """JSON with a line for each parameter, which keeps diffs short."""
    if isinstance(value, dict) and not {"flags", "takes"} & value.keys():
        items, brackets = [f'"{key}": {_layout(v, depth + 1)}' for key, v in value.items()], "{}"
    elif isinstance(value, list):
        items, brackets = [_layout(item, depth + 1) for item in value], "[]"
    else:
        return json.dumps(value, ensure_ascii=False)
    body = ",\n".join(" " * (depth + 1) + item for item in items)
    return f"{brackets[0]}\n{body}\n{' ' * depth}{brackets[1]}"
