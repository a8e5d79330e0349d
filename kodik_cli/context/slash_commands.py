"""Commands: a Markdown file NAME.md is the message that `/NAME` stands for."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kodik_cli.context.skills import SearchPath, Skill, load_named, load_skills, places
from kodik_cli.errors import UsageError
from kodik_cli.memory.sources import Sources

# Every front end takes these for its own.
_RESERVED = ("compact", "newtask")
# Describes `/review`, unless the user has a command so named.
REVIEW = "Review the uncommitted changes, or the branch"

# A block that opens with ```!, any other block, which is only an example, or !`command`.
_INLINE = re.compile(
    r"(?ms)^[ \t]*```![ \t]*\n(?P<block>.*?)\n[ \t]*```[ \t]*$"
    r"|^[ \t]*(?P<fence>`{3,}+|~{3,}+)[^`\n]*\n.*?(?:^[ \t]*(?P=fence)|\Z)"
    r"|(?<!\S)!`(?P<line>[^`\n]+)`"
)
# `$5.00` and `$100` are prices.
_PLACEHOLDER = re.compile(
    r"\\?\$(?:ARGUMENTS\[(?P<index>\d{1,3})\]|(?P<number>\d)(?!\w|[.,]\d)|(?P<name>[^\W\d]\w*)"
    r"|\{(?P<braced>\w{1,64})(?::-(?P<default>[^{}\n]*))?\})"
)
# The program in single quotes that one of these is given, after its options.
_PROGRAM = re.compile(
    r"""\b(?:[gmn]?awk|perl|ruby|(?:ba|z)?sh)(?:[ \t]++(?:(?:-F|-v)[ \t]*+(?:[^\s'"]|'[^'\n]*+'"""
    r"""|"[^"\n]*+")++|-[\w.-]++))*+[ \t]++('[^']{0,2000}+')"""
)
# Only a whole word is quoted, so the apostrophe in "don't" opens nothing.
_WORD = re.compile(r"""(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)')(?!\S)|\S+""")
# Beyond these, a scan for quotes no longer tells how the shell will read a word.
_INTRICATE = re.compile(r"\$[('\[]|`|<<|\(\(|(?<!\S)#|\$\{[^}]*$")


def _command(place: SearchPath, path: Path, text: str) -> Skill:
    """Read `git/commit.md` as the command `git:commit`."""
    command = Skill(place, path, text, ":".join(path.relative_to(place.path).with_suffix("").parts))
    if command.name in _RESERVED:
        raise UsageError(f"/{command.name} is built in, so give the file another name")
    if not command.body:
        raise UsageError("it has no text to send")
    return command


def load_invocable(sources: Sources, *, project: bool, cwd: Path | None) -> dict[str, Skill]:
    """Return skills and commands. Of one name the project's wins, and within a scope the skill."""
    found = load_skills(sources, project=project, cwd=cwd)
    commands = load_named(sources, places(sources, "commands", project, cwd), _command)
    for name, command in commands.items():
        skill = found.setdefault(name, command)
        if (skill.scope, command.scope) == ("global", "project"):
            found[name] = command
        elif skill is not command:
            sources.replaced[command.path] = skill.path
    return found


def slash_words(sources: Sources, *, project: bool, cwd: Path) -> dict[str, str]:
    """Return each `/name` that the user may type, with its arguments and description."""
    return {"/review": REVIEW} | {
        f"/{name}": ": ".join(filter(None, (argument_hint(each), each.description)))
        for name, each in load_invocable(sources, project=project, cwd=cwd).items()
        if each.for_user
    }


def argument_hint(command: Skill) -> str:
    """Return the hint as it was written, since `[file] [line]` is not meant as a list."""
    written = command.document.written.get("argument-hint", "").partition(":")[2].strip()
    is_bracketed = written.startswith("[")
    return " ".join(written.split()) if is_bracketed else command.document.text("argument-hint")


def is_command(found: Skill) -> bool:
    return found.path.name != "SKILL.md"


def inline_commands(body: str) -> list[str]:
    return [command for _, command in _parts(body) if command]


def keep_quotes(words: Sequence[str]) -> Sequence[str]:
    """Put back the quotes that make `a b` one argument in `kodik ask /name "a b" c`."""
    if not re.fullmatch(r"/[\w:.-]+", words[0]) or os.path.lexists(words[0]):
        return words
    return [
        '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'
        if re.search(r"\s|^$", word) and not word.startswith("@")
        else word
        for word in words
    ]


def whole_text(arguments: str) -> str:
    """Return what `$ARGUMENTS` stands for: all as it was typed, but one argument unquoted."""
    words = _split(arguments)
    return words[0] if len(words) == 1 else arguments


class Template:
    def __init__(
        self, body: str, arguments: str, names: Sequence[str], variables: Mapping[str, str]
    ) -> None:
        """Take the arguments, for which `names` stand in turn."""
        self._body = body
        self._words = _split(arguments)
        named = dict.fromkeys(names, "") | dict(zip(names, self._words, strict=False))
        self._named = {**named, **variables, "ARGUMENTS": whole_text(arguments)}
        # Claude Code counts from $0, but pi, the shell and its own older versions from $1.
        placeholders = filter(_is_ours, _PLACEHOLDER.finditer(body))
        self._first = int(all("0" not in found.group("number", "braced") for found in placeholders))

    def fill(self) -> tuple[str, list[str]]:
        """Return the text and its commands. These are found first, so no argument can add one."""
        text, commands = "", []
        for prose, command in _parts(self._body):
            text += _PLACEHOLDER.sub(self._in_prose, prose)
            if command:
                commands.append(shown := _PLACEHOLDER.sub(self._in_command, command))
                text += f"```\n{shown}\n```" if "\n" in shown else f"`{shown}`"
        return text, list(dict.fromkeys(commands))

    def _value(self, found: re.Match[str]) -> str | None:
        """Return a variable's value, or None for one such as `$HOME`, or `$2` with one argument."""
        if not _is_ours(found):
            return None
        key = found["index"] or found["number"] or found["name"] or found["braced"]
        if not key.isdecimal():
            return (self._named[key] or found["default"] or "") if key in self._named else None
        position = int(key) - (0 if found["index"] else self._first)
        if 0 <= position < len(self._words):
            return self._words[position]
        return "" if found["index"] else found["default"]

    def _in_prose(self, found: re.Match[str]) -> str:
        value = self._value(found)
        if value is None:
            return found[0]
        return found[0][1:] if found[0].startswith("\\") else value

    def _in_command(self, found: re.Match[str]) -> str:
        """Fill a variable in a command, so that the shell takes it as text and never as code."""
        value = self._value(found)
        if value is None or found[0].startswith("\\"):
            return found[0]
        before = found.string[: found.start()]
        is_all = "ARGUMENTS" in (found["name"], found["braced"]) and self._words
        words = self._words if is_all else [value]
        if not value or all(shlex.quote(word) == word for word in words):
            return " ".join(words)
        if _INTRICATE.search(before):
            raise UsageError(
                f"The argument {value!r} cannot be put safely into the command `{found.string}`. "
                "Give one without spaces or special characters."
            )
        unclosed = re.sub(r"""(?s)\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(['"]).*|.""", r"\1", before)
        return unclosed + shlex.quote(value) + unclosed if unclosed else shlex.join(words)


def _is_ours(found: re.Match[str]) -> bool:
    """Tell an argument from a field or a group in a program, as in `awk '{print $1}'`."""
    start = found.string.rfind("\n\n", 0, found.start()) + 1
    programs = _PROGRAM.finditer(found.string, start) if found["number"] else ()
    return not any(each.start(1) < found.start() < each.end(1) for each in programs)


def _parts(body: str) -> Iterator[tuple[str, str]]:
    """Yield each stretch of prose, and the command after it."""
    start = 0
    for found in _INLINE.finditer(body):
        if command := (found["block"] or found["line"] or "").strip():
            yield body[start : found.start()], command
            start = found.end()
    yield body[start:], ""


def _split(arguments: str) -> list[str]:
    return [
        re.sub(r'\\(["\\])', r"\1", found[1]) if found[1] is not None else found[2] or found[0]
        for found in _WORD.finditer(arguments)
    ]
