"""The options that a read-only git command may have. What is not listed here is refused.

Git has options that write a file, read any file or start a program, and it takes abbreviations
of them, so only a list of the harmless ones can be complete.
"""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from kodik_cli.errors import ToolError


class _Options(NamedTuple):
    # These stand alone, or with a value that is attached, as in `--stat=80` and `-M90%`.
    flags: str
    # These need a value, which may be the next word.
    valued: str = ""


# Options that decide how changes are printed, and not which.
_LAYOUT = _Options(
    "-p -u --patch -s --no-patch --stat --numstat --shortstat --compact-summary --summary --raw "
    "--name-only --name-status --dirstat --check --word-diff -U --unified -W --function-context "
    "--patch-with-stat --minimal --patience --histogram --full-index --no-prefix --abbrev "
    "--oneline --pretty --format --decorate --no-decorate --abbrev-commit --graph --parents "
    "--relative-date --left-right --quiet --exit-code",
    "--date --diff-algorithm --inter-hunk-context",
)
_COMPARING = (
    "-w --ignore-all-space -b --ignore-space-change --ignore-blank-lines --ignore-space-at-eol "
    "--ignore-cr-at-eol -M --find-renames -C --find-copies --no-renames -R"
)
_OPTIONS = {
    "status": _Options(
        "-s --short -b --branch --long --porcelain -u --untracked-files --ignored --show-stash "
        "--no-renames"
    ),
    "diff": _Options(f"{_COMPARING} --cached --staged --merge-base", "--diff-filter"),
    "log": _Options(
        f"{_COMPARING} --all --branches --tags --remotes --merges --no-merges --first-parent -m "
        "--reverse --topo-order --date-order --follow --full-history --ancestry-path --no-walk "
        "--simplify-by-decoration --cherry-pick --left-only --right-only -g --walk-reflogs "
        "-i --regexp-ignore-case -E -F --all-match --invert-grep --pickaxe-regex",
        "-n --max-count --skip --since --after --until --before --author --committer --grep "
        "-S -G --diff-filter",
    ),
    "show": _Options(f"{_COMPARING} -m --first-parent"),
    "blame": _Options(
        "-w -M -C -s -e -l -t -n -p --porcelain --line-porcelain --show-email --show-number "
        "--root --first-parent --abbrev",
        "-L --date --since",
    ),
}
_WITH_LAYOUT = ("diff", "log", "show")
# They ask for what is done anyway.
_IDLE = ("--no-pager", "--no-color", "--color=never", "--no-ext-diff", "--no-textconv")
# The short flags that may have a value attached, and what it looks like.
_SHORT_WITH_VALUE = r"-[UMC]\d+%?|-u(no|normal|all)"


class GitCommand(NamedTuple):
    verb: str
    # What `-C` names.
    folder: str
    # Each option is one word, with its value attached.
    selecting: list[str]
    layout: list[str]
    # Revisions and paths, and then the paths that follow `--`.
    operands: list[str]
    paths: list[str]
    # There is a `--`, so every operand is a revision.
    is_separated: bool = False

    def has(self, *names: str) -> bool:
        return any(_name(option) in names for option in self.selecting)


def parse_command(text: str) -> GitCommand:
    words = [word for word in _split(text) if word not in _IDLE]
    words = words[1:] if words[:1] == ["git"] else words
    folder, words = (words[1], words[2:]) if words[:1] == ["-C"] and words[1:] else (".", words)
    if not words or words[0] not in _OPTIONS:
        raise ToolError(f"The command must begin with one of: {', '.join(_OPTIONS)}.")
    command = GitCommand(words[0], folder, [], [], [], [])
    rest = iter(words[1:])
    for word in rest:
        if word == "--":
            return command._replace(paths=list(rest), is_separated=True)
        if word.startswith("-"):
            _add_option(command, word, rest)
        else:
            command.operands.append(word)
    return command


def _split(text: str) -> list[str]:
    if re.search("[\0\ud800-\udfff]", text):
        raise ToolError("The command holds a NUL character, or is not valid Unicode.")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ToolError(f"The command cannot be split into words: {error}.") from None
    if any(re.fullmatch(r"\|\|?|&&|;|\d?>.*", word) for word in words):
        raise ToolError("No shell runs this: give one git command, with no pipe or redirection.")
    return words


def _add_option(command: GitCommand, word: str, rest: Iterator[str]) -> None:
    if command.verb in ("log", "show") and re.fullmatch(r"-\d+", word):
        command.selecting.append(f"-n{word[1:]}")
        return
    name = _name(word)
    groups = [(_OPTIONS[command.verb], command.selecting)]
    groups += [(_LAYOUT, command.layout)] * (command.verb in _WITH_LAYOUT)
    for options, taken in groups:
        if name in options.valued.split():
            if word == name:
                if not (value := next(rest, "")):
                    raise ToolError(f"{name} needs a value.")
                word += f"={value}" if name.startswith("--") else value
            taken.append(word)
            return
        if name in options.flags.split():
            is_whole = word == name or word[1] == "-" or re.fullmatch(_SHORT_WITH_VALUE, word)
            taken.append(word if is_whole else name)
            if not is_whole:
                _add_option(command, f"-{word[2:]}", rest)
            return
    allowed = " ".join(f"{options.flags} {options.valued}".strip() for options, _ in groups)
    raise ToolError(f"{command.verb} cannot take {name} here. It takes: {allowed}")


def _name(option: str) -> str:
    return option.partition("=")[0] if option.startswith("--") else option[:2]
