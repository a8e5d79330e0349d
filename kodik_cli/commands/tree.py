"""The command tree. Only the module of the command that runs is imported."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from kodik_cli.commands.invocation import GlobalOptions, Invocation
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

Handler = Callable[..., int | None]
H = TypeVar("H", bound=Handler)
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
# A command with more options than this has them in groups, and these few first.
_LONGEST_LIST = 24
_MOST_USED = ("attach", "mode", "model", "continue_", "yes", "check", "isolate")


class Parser(TyperCommand):
    verb: "Verb"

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


@value
class Verb:
    handler: Handler
    examples: tuple[str, ...]
    # Whether all that follows its first word is another program's, options included.
    takes_command: bool = False

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.handler) or "").partition("\n")[0]


class Verbs(dict[str, Verb]):
    """A command module's `verbs`. A command that has none registers the name "".

    A handler takes the `Invocation`, then typer's annotated parameters, and may return an exit
    code. A parameter whose type is a dataclass stands for that dataclass's fields, so that
    commands can share a group of options. Groups may nest.
    """

    def add(self, name: str, *examples: str, takes_command: bool = False) -> Callable[[H], H]:
        def register(handler: H) -> H:
            self[name] = Verb(handler, examples, takes_command)
            return handler

        return register


def group_titles(verb: Verb) -> dict[str, str]:
    """Return a title by option's name: "Message" for each member of `MessageOptions`."""
    groups = [each.annotation for each in inspect.signature(verb.handler).parameters.values()]
    titles = dict.fromkeys(inspect.signature(verb.handler).parameters, "Other")
    for group in groups:
        for field in fields(group) if is_dataclass(group) else ():
            groups.append(field.type)
            titles[field.name] = group.__name__.removesuffix("Options").removesuffix("Choice")
    return titles


def verbs_of(command: str) -> Verbs:
    return cast(Verbs, import_module(f"kodik_cli.commands.{command}").verbs)


def build_command(verb: Verb, invocation: Invocation) -> TyperCommand:
    own = list(inspect.signature(verb.handler).parameters.values())[1:]

    def call(**values: Any) -> int | None:
        invocation.configure(_gather(GlobalOptions, values))
        arguments = {each.name: _value_of(each.name, each.annotation, values) for each in own}
        return verb.handler(invocation, **arguments)

    flat = [*(leaf for parameter in own for leaf in _spread(parameter)), *_members(GlobalOptions)]
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(
        help=inspect.getdoc(verb.handler),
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
    assert parser.callback is not None
    values = _plain_values(parser, path, arguments)
    if values is not None:
        return cast(int | None, parser.callback(**values))
    with parser.make_context(path, list(arguments)) as context:
        return cast(int | None, parser.invoke(context))


def _plain_values(parser: TyperCommand, path: str, arguments: list[str]) -> dict[str, Any] | None:
    """Return the parameters' values, if the line is valid and all it gives is text and flags.

    typer converts even text with pydantic, whose import would be a third of a turn's time.
    """
    context = parser.context_class(parser, info_name=path, **parser.context_settings)
    given, extra, _ = parser.make_parser(context).parse_args(list(arguments))
    values = {}
    for parameter in cast(list[TyperOption], parser.params):
        value = given.pop(parameter.name, None)
        if value is None or value == ():
            if parameter.required:
                return None
            values[parameter.name] = parameter.default
        elif parameter.type_descriptor.annotation in (str, bool, list[str]):
            values[parameter.name] = value
        else:
            return None
    return None if given or extra else values


def _spread(parameter: inspect.Parameter) -> Iterator[inspect.Parameter]:
    if is_dataclass(parameter.annotation):
        yield from _members(parameter.annotation)
    else:
        yield parameter.replace(kind=_KEYWORD)


def _members(group: Any) -> Iterator[inspect.Parameter]:
    for field in fields(group):
        kind = Annotated[field.type, field.metadata["typer"]] if field.metadata else field.type
        parameter = inspect.Parameter(field.name, _KEYWORD, default=field.default, annotation=kind)
        yield from _spread(parameter)


def _gather(group: Any, values: dict[str, Any]) -> Any:
    return group(*(_value_of(field.name, field.type, values) for field in fields(group)))


def _value_of(name: str, kind: Any, values: dict[str, Any]) -> Any:
    return _gather(kind, values) if is_dataclass(kind) else values[name]
