"""A tool as data, which a request can list with no import of the tool's code."""

import json
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kodik_cli.cancel import CancelToken
from kodik_cli.messages import ToolSpec
from kodik_cli.ports import Traits
from kodik_cli.values import value

if TYPE_CHECKING:
    from kodik_cli.tools.base import Tool

WRITING_MODES = ("code", "debug")

SPECS_FILE = Path(__file__).with_name("specs.json")


@value
class ToolDefinition:
    spec: ToolSpec
    traits: Traits
    # Gives the class that validates and runs a call. Until then, a tool costs no import.
    load: Callable[[], type["Tool"]]
    # For a stand-in, named like `mcp__git__*`: finds out which tools it stands for.
    expand: "Callable[[CancelToken], ToolSource] | None" = None
    # The program that `expand` starts, if any. No sandbox holds it, so it passes the gate first.
    starts: str = ""
    # Gives the tools that its server has now, if that is running.
    renew: "Callable[[CancelToken], ToolSource] | None" = None
    # An MCP tool's name before it was made to fit. What limits a tool may use either.
    full_name: str = ""


# By name, in the order that a request lists them.
ToolSource = Mapping[str, ToolDefinition]


@cache
def builtin_tools() -> ToolSource:
    """Read `specs.json`, which is generated so that a request needs no tool's code or pydantic."""
    tools = {}
    for entry in json.loads(SPECS_FILE.read_bytes()):
        traits = {k: tuple(v) if isinstance(v, list) else v for k, v in entry["traits"].items()}
        spec, load = ToolSpec(**entry["spec"]), partial(_load, entry["class"])
        tools[spec.name] = ToolDefinition(spec, Traits(**traits), load)  # type: ignore[arg-type]
    return tools


def _load(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(import_module(module), name)
