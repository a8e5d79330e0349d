"""A line of plain text and flags is read without pydantic. It must mean what typer would read."""

from dataclasses import replace
from functools import wraps
from types import SimpleNamespace

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from kodik_cli.commands.tree import COMMANDS, build_command, invoke, verbs_of

VERBS = [(command, name) for command in COMMANDS for name in verbs_of(command)]
WORDS = ["a", "", " b ", "7", "-1", "-", "--", "--nope", "ё\udcff", "x=y", "@a.py", "true"]


def outcome(parse):
    try:
        return parse()
    except typer.TyperException as error:
        return type(error), error.format_message()


@pytest.mark.parametrize(("command", "name"), VERBS)
def test_the_short_way_agrees_with_typer(command, name):
    verb, shared = verbs_of(command)[name], []
    invocation = SimpleNamespace(configure=shared.append)

    @wraps(verb.method)
    def echo(command, /, **arguments):
        return shared.pop(), getattr(command, "session_id", None), arguments

    parser = build_command(replace(verb, method=echo), invocation)
    flags = [flag for each in parser.params for flag in each.opts if flag.startswith("-")]
    pieces = st.sampled_from([*WORDS, *flags, *(f"{flag}=v" for flag in flags)])

    @settings(max_examples=25)
    @given(st.lists(pieces, max_size=5))
    def check(line):
        def by_typer():
            with parser.make_context("kodik", list(line)) as context:
                return parser.invoke(context)

        assert outcome(lambda: invoke(parser, "kodik", line)) == outcome(by_typer)

    check()
