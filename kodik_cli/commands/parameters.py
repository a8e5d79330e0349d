"""Declaring a command's options and arguments as its help spells them, and the shared ones."""

from dataclasses import field
from typing import Annotated, Any

import typer

from kodik_cli.errors import UsageError

# The values of an option that may be given several times.
Repeated = list[str] | None


def option(spelling: str, help: str, **bounds: Any) -> Any:
    """Declare an option that is spelled as `--json` or `-m, --model MODEL` is."""
    *short, last = spelling.split(", ")
    flag, _, metavar = last.partition(" ")
    return typer.Option(*short, flag, metavar=metavar or None, help=help, **bounds)


def argument(metavar: str, help: str, **bounds: Any) -> Any:
    return typer.Argument(metavar=metavar, help=help, **bounds)


def member(spelling: str, help: str) -> Any:
    """Declare an option as a field of a group. Unless given, it is None, or False for a flag."""
    takes_value = " " in spelling.replace(", ", "")
    return field(default=None if takes_value else False, metadata={"typer": option(spelling, help)})


def refuse_clashes(clashes: dict[str, bool]) -> None:
    """Raise the first complaint that applies."""
    for complaint, applies in clashes.items():
        if applies:
            raise UsageError(complaint)


SessionOption = Annotated[
    str | None, option("-s, --session ID", "The session; else $KODIK_SESSION, else the last.")
]
JsonArgument = Annotated[str, argument("JSON", "The tool's arguments; - reads them from stdin.")]
Steer = Annotated[
    bool, option("--steer", "Join a running turn at its next step, without stopping it.")
]
# The lock that a background process inherits.
LockOption = Annotated[int | None, typer.Option("--lock-fd", hidden=True)]
