"""From the command line to a handler, and from any failure to an exit code."""

import os
import re
import signal
import sys
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile

import typer
from typer.core import TyperCommand, TyperOption

from kodik_cli import __version__
from kodik_cli.cancel import Cancelled
from kodik_cli.commands import tree
from kodik_cli.commands.base import Invocation
from kodik_cli.errors import UsageError, explain
from kodik_cli.mcp.pool import close_servers
from kodik_cli.text import did_you_mean
from kodik_cli.ui.output import is_terminal

_GLOBALS_WITH_VALUE = ("-C", "--profile")
_HELP = ("-h", "--help")
_NOT_FOR_CHAT = {*_HELP, "--version", "--json", "--no-input"}
_PERMISSION = (
    r"-[cqh]*y[a-zA-Z]*|--(yes|network|no-sandbox|wait-approval|dangerously-allow-all"
    r"|allow(-read|-write|-host)?(=.*)?)"
)
_EXAMPLES = (
    "kodik login",
    'kodik ask --mode debug "why does this fail?" @src/api.py#L34-L56',
    'pytest 2>&1 | kodik ask "fix this"',
    "kodik checkpoint restore 1",
)


def run(arguments: list[str]) -> int:
    invocation = Invocation()
    # Until the options are parsed, this guess decides how a failure is printed.
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    invocation.output.json = "--json" in options
    invocation.output.events = "--events" in options
    previous_handler = signal.signal(signal.SIGTERM, _terminate)
    try:
        if _means_chat(invocation, arguments):
            arguments = ["chat", *arguments]
        exit_code = _dispatch(invocation, arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would try to flush the rest at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return invocation.output.stopped(Cancelled("stop"))
    except Cancelled as stop:
        return invocation.output.stopped(stop)
    except Exception as error:
        return invocation.output.failed(explain(error))
    finally:
        close_servers()
        # Only a turn with hooks has imported it.
        if sessions := sys.modules.get("kodik_cli.hooks.sessions"):
            reason = "prompt_input_exit" if _take_word(arguments)[0] == "chat" else "other"
            with suppress(KeyboardInterrupt, Cancelled, BrokenPipeError):
                sessions.end_sessions(reason, invocation.output.emit)
        signal.signal(signal.SIGTERM, previous_handler)
    return exit_code


def _terminate(*_: object) -> None:
    raise Cancelled("terminate")


def _means_chat(invocation: Invocation, arguments: list[str]) -> bool:
    """Tell whether a person has given nothing but options, as in `kodik` and `kodik -m NAME`."""
    if (arguments and not arguments[0].startswith("-")) or _NOT_FOR_CHAT.intersection(arguments):
        return False
    if not (sys.stdin and sys.stdin.isatty() and is_terminal(sys.stdout)):
        return False
    parser = tree.build_command(tree.verbs_of("chat")[""], invocation)
    return _take_word(arguments, _taking_values(parser))[0] is None


def _dispatch(invocation: Invocation, arguments: list[str]) -> int:
    command, arguments = _take_word(arguments)
    if command is None:
        text = tree.overview("kodik", tree.COMMAND_GROUPS, _EXAMPLES)
        return _overview(invocation, arguments, "kodik", text)
    if command not in tree.COMMANDS:
        near = did_you_mean(command, tree.COMMANDS) or " To talk to the agent: kodik ask MESSAGE"
        raise UsageError(f"There is no command {command!r}.{near}")
    verbs, path = tree.verbs_of(command), f"kodik {command}"
    name, arguments = ("", arguments) if "" in verbs else _take_word(arguments)
    if name is None:
        summaries = {name: verb.summary.rstrip(".") for name, verb in verbs.items()}
        examples = tuple(verb.examples[0] for verb in verbs.values())[:3]
        text = tree.overview(path, {"Commands": summaries}, examples)
        return _overview(invocation, arguments, path, text)
    if name not in verbs:
        near = did_you_mean(name, verbs) or f" It has {', '.join(verbs)}."
        raise UsageError(f"`{path}` has no {name!r}.{near}")
    parser, path = tree.build_command(verbs[name], invocation), f"{path} {name}".strip()
    if {"words", "allow"} <= {parameter.name for parameter in parser.params}:
        _refuse_stray_permissions(arguments, _taking_values(parser))
    try:
        return tree.invoke(parser, path, arguments) or 0
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        raise UsageError(f"{error.format_message()}\nSee `{path} --help`.") from None


def _take_word(
    arguments: list[str], take_values: Collection[str] = _GLOBALS_WITH_VALUE
) -> tuple[str | None, list[str]]:
    """Return the first word that is no global option, and all the others."""
    index = 0
    while index < len(arguments) and arguments[index].startswith("-"):
        index += 2 if arguments[index] in take_values else 1
    if index >= len(arguments):
        return None, arguments
    return arguments[index], arguments[:index] + arguments[index + 1 :]


def _taking_values(parser: TyperCommand) -> set[str]:
    options = [parameter for parameter in parser.params if isinstance(parameter, TyperOption)]
    return {name for option in options if not option.is_flag for name in option.opts}


def _refuse_stray_permissions(arguments: list[str], take_values: set[str]) -> None:
    """Refuse a permission among the words: in `ask what does rm -y do`, -y is no consent."""
    rest, has_begun, stray = iter(arguments), False, ""
    for argument in takewhile(lambda each: each != "--", rest):
        is_word = argument == "-" or not argument.startswith("-")
        if is_word and stray:
            raise UsageError(
                f"{stray} stands inside the message. Put it before the message if you mean the "
                "option; else quote the message, or begin it with --."
            )
        has_begun |= is_word
        if has_begun and re.fullmatch(_PERMISSION, argument, re.DOTALL):
            stray = stray or argument
        if argument in take_values:
            next(rest, None)


def _overview(invocation: Invocation, arguments: list[str], path: str, text: str) -> int:
    if "--version" in arguments:
        invocation.output.result({"version": __version__}, f"kodik {__version__}")
        return 0
    if any(flag in arguments for flag in _HELP):
        invocation.output.write(text)
        return 0
    if invocation.output.json:
        raise UsageError(f"`{path}` needs a command. See `{path} --help`.")
    sys.stderr.write(text)
    return UsageError.exit_code
