"""The command tree. Only the module of the command that runs is imported."""

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from kodik_cli.commands.base import Command, GlobalOptions, Invocation
from kodik_cli.values import value

COMMAND_GROUPS = {
    "Start here": {
        "login": "Choose a provider and a model, and store the key",
        "chat": "Talk to the agent; a bare `kodik` does the same",
        "ask": "Run one turn of the agent",
        "init": "Have the agent write a short AGENTS.md",
    },
    "Work unattended": {
        "verify": "Judge anybody's changes by a check, with no model",
        "run": "Run any program on a copy, and apply its changes if a check passes",
        "batch": "Do a list of tasks, each isolated and checked",
    },
    "See and steer the work": {
        "checkpoint": "See and take back the agent's changes",
        "attempt": "See, apply and drop the attempts of isolated turns",
        "session": "Read, search, manage and control sessions",
        "queue": "Line messages up for a session",
        "usage": "Show tokens and cost",
    },
    "Give the agent context": {
        "terminal": "Hook your shell for @last, and record output",
        "mentions": "Resolve and complete @-mentions",
        "memory": "Keep facts for later sessions",
        "rules": "Show the rules and AGENTS.md files that apply",
        "skills": "Show the skills, commands and sub-agents",
        "index": "Build and search the code index",
    },
    "Extend it": {
        "tools": "List, switch and run the agent's tools",
        "mcp": "Add, list, call and log in to MCP servers",
        "hooks": "Show the hooks, and where each comes from",
        "acp": "Serve an editor over the Agent Client Protocol",
    },
    "Set it up": {
        "config": "Read and change settings",
        "models": "List models, and manage embedded ones",
        "logout": "Remove a stored key",
        "completion": "Print or install shell completion",
        "doctor": "Check the installation and say what is missing",
    },
}
COMMANDS = {name: text for group in COMMAND_GROUPS.values() for name, text in group.items()}
# The module of each command that has none of its own name.
_MODULES = {"logout": "login", "usage": "session", "run": "attempt", "verify": "attempt"}
_MODULES |= dict.fromkeys(("rules", "skills", "hooks"), "instructions")
# A command with more options than this has them in groups, and these few first.
_LONGEST_LIST = 24
_MOST_USED = ("attach", "mode", "model", "continue_", "yes", "check", "isolate")


@value
class Verb:
    command: type[Command]
    method: Callable[..., int | None]
    examples: tuple[str, ...]
    takes_command: bool

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.method) or "").partition("\n")[0]


class Parser(TyperCommand):
    verb: Verb

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *map(spell_argument, arguments_of(self))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, TyperOption)]
        options = [each for each in options if not each.hidden]
        titles = group_titles(self.verb) if len(options) > _LONGEST_LIST else {}
        sections = {
            "Arguments": [(spell_value(each), describe(each)) for each in arguments_of(self)],
            "Most used": [],
        }
        for each in options:
            title = f"{titles.get(each.name, 'Global')} options" if titles else "Options"
            title = "Most used" if titles and each.name in _MOST_USED else title
            sections.setdefault(title, []).append((spell_option(each), describe(each)))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"\n{self.epilog}\n")


def overview(path: str, groups: dict[str, dict[str, str]], examples: tuple[str, ...]) -> str:
    """Return the help of a command that has verbs, wrapped as a verb's own is."""
    formatter = Parser.context_class.formatter_class()
    formatter.write_usage(path, "COMMAND [OPTIONS]")
    width = max(len(name) for group in groups.values() for name in group)
    for title, summaries in groups.items():
        with formatter.section(title):
            formatter.write_dl([(name.ljust(width), text) for name, text in summaries.items()])
    with formatter.section("Every command takes"):
        formatter.write_text("-C DIR, --profile NAME, --json, -q, --verbose, --no-input and -h.")
    formatter.write("\n  ".join(("\nExamples:", *examples)) + "\n")
    return formatter.getvalue()


def arguments_of(parser: TyperCommand) -> list[TyperArgument]:
    return [each for each in parser.params if isinstance(each, TyperArgument)]


def spell_argument(argument: TyperArgument) -> str:
    name = spell_value(argument) if argument.required else f"[{spell_value(argument)}]"
    return name if argument.nargs == 1 else f"{name}..."


def spell_option(option: TyperOption) -> str:
    flags = ", ".join(sorted(option.opts, key=len))
    return flags if option.is_flag else f"{flags} {spell_value(option)}"


def spell_value(parameter: TyperArgument | TyperOption) -> str:
    kind = parameter.type_descriptor.annotation
    choices = [part for part in (kind, *get_args(kind)) if get_origin(part) is Literal]
    return (parameter.metavar or "|".join(get_args(choices[0]))).rstrip(".")


def describe(parameter: TyperArgument | TyperOption) -> str:
    default = f" Default: {parameter.default}." if parameter.default else ""
    return f"{parameter.help}{default}"


def verbs_of(name: str) -> dict[str, Verb]:
    """Return a command's verbs. If it has none, the command itself has the name ""."""
    module = import_module(f"kodik_cli.commands.{_MODULES.get(name, name)}")
    command = getattr(module, f"{name.title()}Command")
    return {
        key.replace("__call__", "").rstrip("_"): Verb(command, method, **vars(method))
        for base in command.__mro__
        for key, method in vars(base).items()
        if hasattr(method, "examples")
    }


def group_titles(verb: Verb) -> dict[str, str]:
    """Return a title by option's name: "Message" for each that `MessageOptions` declares."""
    titles = {}
    for each in (*_declared(verb.command), *_declared(verb.method)):
        titles[each.name], is_group = "Other", is_dataclass(each.annotation)
        for group in inspect.getmro(each.annotation) if is_group else ():
            title = group.__name__.removesuffix("Options").removesuffix("Choice")
            titles |= dict.fromkeys(inspect.get_annotations(group), title)
    return titles


def build_command(verb: Verb, invocation: Invocation) -> TyperCommand:
    shared, own = _declared(verb.command), _declared(verb.method)

    def call(**values: Any) -> int | None:
        def gather(name: str, kind: Any) -> Any:
            is_group = is_dataclass(kind)
            return kind(*(values[each.name] for each in fields(kind))) if is_group else values[name]

        invocation.configure(gather("", GlobalOptions))
        command = verb.command(invocation, *(values[each.name] for each in shared))
        try:
            exit_code = verb.method(command, **{p.name: gather(p.name, p.annotation) for p in own})
        except typer.Exit as stop:
            exit_code = stop.exit_code
        sys.stdout.flush()
        command.finish()
        return exit_code

    flat = [leaf for p in (*shared, *own) for leaf in _spread(p.name, p.annotation, p.default)]
    flat += _spread("", GlobalOptions, None)
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(
        help=inspect.getdoc(verb.method),
        epilog="\n  ".join(("Examples:", *verb.examples)),
        cls=Parser,
        context_settings={
            "help_option_names": ["-h", "--help"],
            "allow_interspersed_args": not verb.takes_command,
        },
    )(call)
    parser = cast(Parser, typer.main.get_command(app))
    parser.verb = verb
    return parser


def invoke(parser: TyperCommand, path: str, arguments: list[str]) -> int | None:
    """Run a line. A valid one of only text, choices and flags is read without typer's conversions.

    typer converts even text with pydantic, whose import would be a third of a turn's time.
    """
    context = parser.context_class(parser, info_name=path, **parser.context_settings)
    given, extra, _ = parser.make_parser(context).parse_args(list(arguments))
    values, is_plain = {}, not extra
    for parameter in cast(list[TyperOption], parser.params):
        value, kind = given.pop(parameter.name, None), parameter.type_descriptor.annotation
        if value is None or value == ():
            value, is_plain = parameter.default, is_plain and not parameter.required
        elif kind not in (str, bool, list[str]) and value not in get_args(kind):
            is_plain = False
        values[parameter.name] = value
    if is_plain and not given and parser.callback:
        return cast(int | None, parser.callback(**values))
    with parser.make_context(path, list(arguments)) as context:
        return cast(int | None, parser.invoke(context))


def _declared(function: Callable[..., object]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())[1:]


def _spread(name: str, kind: Any, declared: Any) -> Iterator[inspect.Parameter]:
    """Yield a parameter as typer takes it, or each member of a group."""
    if is_dataclass(kind):
        for member in fields(kind):
            yield from _spread(member.name, member.type, member)
    else:
        kind, keyword = Annotated[kind, declared.metadata["typer"]], inspect.Parameter.KEYWORD_ONLY
        yield inspect.Parameter(name, keyword, default=declared.default, annotation=kind)
