"""kodik(1) and a page for each command, from the parsers and from tables in docs/."""

from dataclasses import fields
from itertools import groupby

from typer.core import TyperOption

from kodik_cli import __version__
from kodik_cli.commands.base import GlobalOptions
from kodik_cli.commands.tree import (
    COMMANDS,
    arguments_of,
    describe,
    group_titles,
    spell_argument,
    spell_option,
    spell_value,
)
from tests.generate.command_tree import described_verbs
from tests.generate.markdown import section, table
from tests.generate.roff import Page

_DATE = "2026-12-25"
_DESCRIPTION = """\
kodik is a coding agent: it reads a project, edits it and runs its commands, with a hosted or a
local model. Its sessions, queue, checkpoints and memory are subcommands with JSON output.

Stdout holds the result alone. Progress, warnings and errors go to stderr. Edits can be taken back
with `kodik checkpoint`, and commands run in a sandbox. An action that needs approval is
asked about on a terminal, and denied when nobody is there.

With no model chosen, kodik takes the first provider whose key is in the environment, else a
model server that runs on this machine. `kodik doctor` says what it finds."""
_TOUR = (
    'kodik ask "why is this slow?" @src/api.py#L34-L56',
    'pytest 2>&1 | kodik ask "fix this" --check "pytest -x"',
    "kodik checkpoint diff 1",
    "kodik checkpoint restore 1",
)
_TOPICS = {
    "ask": ("modes-and-tools", "mentions", "safety", "scripting"),
    "chat": ("chat",),
    "login": ("models",),
    "logout": ("models",),
    "run": ("attempts",),
    "batch": ("attempts",),
    "acp": ("chat",),
    "init": ("instructions",),
    "queue": ("sessions",),
    "session": ("sessions",),
    "usage": ("sessions",),
    "checkpoint": ("checkpoints",),
    "attempt": ("attempts",),
    "verify": ("checks",),
    "memory": ("instructions",),
    "mentions": ("mentions",),
    "terminal": ("mentions",),
    "tools": ("modes-and-tools",),
    "mcp": ("hooks-and-mcp",),
    "hooks": ("hooks-and-mcp",),
    "index": ("files",),
    "models": ("models",),
    "config": ("settings",),
    "rules": ("instructions",),
    "skills": ("instructions",),
    "doctor": ("models", "safety"),
    "completion": ("mentions",),
}
_TABLES = {
    "ask": {"MODES": ("modes-and-tools.md", "Modes"), "MENTIONS": ("mentions.md", "Mentions")},
    "chat": {"KEYS": ("chat.md", "Keys"), "SLASH COMMANDS": ("chat.md", "Commands")},
}
_GLOBAL_NAMES = {field.name for field in fields(GlobalOptions)}


def man_pages():
    verbs = list(described_verbs())
    pages = {"man/kodik.1": _main_page(verbs[0][3])}
    for command, own in groupby(verbs, lambda described: described[0]):
        pages[f"man/kodik-{command}.1"] = _command_page(command, list(own))
    return {name: page.text() for name, page in pages.items()}


def _main_page(any_parser):
    page = _new_page("kodik", "a coding agent for the command line that scripts can drive")
    page.synopsis({"kodik": "COMMAND [OPTIONS] [ARGUMENTS]", "kodik --version": ""})
    page.section("DESCRIPTION").paragraphs(_DESCRIPTION)
    page.section("COMMANDS")
    page.definitions((f"`kodik-{name}`(1)", summary) for name, summary in COMMANDS.items())
    page.section("OPTIONS").paragraphs("Every command takes these, before or after its name.")
    page.definitions(_option(o) for o in _options(any_parser) if o.name in _GLOBAL_NAMES)
    page.definitions([("`-h`, `--help`", "Show the command's options and examples.")])
    _add_exit_status(page)
    page.section("ENVIRONMENT").definitions(table("settings.md", "Environment"))
    page.section("FILES").paragraphs(section("settings.md", "Places").partition("\n|")[0])
    page.definitions(table("settings.md", "Places"))
    page.section("EXAMPLES").example(_TOUR)
    page.section("SEE ALSO").paragraphs("The full manual is `docs/` in kodik's source.")
    return page


def _command_page(command, verbs):
    summary = COMMANDS[command]
    page = _new_page(f"kodik-{command}", summary[0].lower() + summary[1:])
    page.synopsis({f"kodik {command} {name}".strip(): _usage(p) for _, name, _, p in verbs})
    has_verbs = bool(verbs[0][1])
    page.section("COMMANDS" if has_verbs else "DESCRIPTION")
    for _, name, verb, parser in verbs:
        if has_verbs:
            page.subsection(f"kodik {command} {name}")
        _add_verb(page, verb, parser, has_verbs)
    for title, source in _TABLES.get(command, {}).items():
        page.section(title).definitions(table(*source))
    if command == "config":
        rows = table("settings.md", "Every setting")
        page.section("SETTINGS")
        page.definitions((f"{key} = {default}" if default else key, m) for key, default, m in rows)
    if command == "ask":
        _add_exit_status(page)
    page.section("EXAMPLES").example([line for *_, verb, _ in verbs for line in verb.examples])
    topics = ", ".join(f"`docs/{topic}.md`" for topic in _TOPICS[command])
    page.section("SEE ALSO").paragraphs(
        "`kodik`(1) for the options of every command, exit status, environment and files.\n\n"
        f"In kodik's source: {topics}."
    )
    return page


def _add_verb(page, verb, parser, is_one_of_several):
    page.paragraphs(parser.help)
    page.definitions((spell_value(each), describe(each)) for each in arguments_of(parser))
    options = [option for option in _options(parser) if option.name not in _GLOBAL_NAMES]
    if is_one_of_several or not options:
        page.definitions(map(_option, options))
        return
    page.section("OPTIONS")
    titles = group_titles(verb)
    for title, group in groupby(options, lambda option: titles.get(option.name)):
        if title != "Other":
            page.subsection(title)
        page.definitions(map(_option, group))


def _add_exit_status(page):
    rows = table("scripting.md", "Exit codes")
    page.section("EXIT STATUS").definitions((code, meaning) for code, _, meaning in rows)


def _new_page(name, summary):
    return Page(name, summary, _DATE, f"kodik {__version__}")


def _usage(parser):
    return " ".join(("[OPTIONS]", *map(spell_argument, arguments_of(parser))))


def _options(parser):
    return [each for each in parser.params if isinstance(each, TyperOption) and not each.hidden]


def _option(option):
    words = spell_option(option).split()
    return " ".join(f"`{word}`" if word[0] == "-" else word for word in words), describe(option)
