"""Commands that run other commands: `env`, `xargs`, `bash -c`, `find -exec` and the like."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from kodik_cli.shell.words import UNKNOWN, Word

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[.*?\])?\+?=(.*)", re.DOTALL)


class Wrapped(NamedTuple):
    # The wrapper's own words.
    own: Sequence[Word]
    commands: Sequence[Sequence[Word]] = ()
    script: str | None = None
    # The folders that it moves through first.
    moves: Sequence[Word] = ()
    # It adds no power, so an allow pattern for what it runs covers it too.
    transparent: bool = False


class _Syntax(NamedTuple):
    # Options that take a value, and how many operands come before the command.
    valued: str = ""
    operands: int = 0
    # Options whose value is the folder to run in.
    moving: str = ""
    transparent: bool = False


_KEYWORDS = ("!", "{", "if", "then", "elif", "else", "while", "until", "do", "coproc")
_PLAIN = (
    *("builtin", "busybox", "setsid", "caffeinate", "chronic", "unbuffer", "npx", "bunx"),
    *("pipenv run", "poetry run", "pdm run", "bundle exec", "npm exec", "pnpm exec", "yarn exec"),
)
_PREFIXES = dict.fromkeys((*_KEYWORDS, *_PLAIN), _Syntax()) | {
    "command": _Syntax(transparent=True),
    "nohup": _Syntax(transparent=True),
    "time": _Syntax("-f -o", transparent=True),
    "nice": _Syntax("-n --adjustment", transparent=True),
    "ionice": _Syntax("-c -n", transparent=True),
    "stdbuf": _Syntax("-i -o -e", transparent=True),
    "timeout": _Syntax("-s -k --signal --kill-after", operands=1, transparent=True),
    "env": _Syntax("-u --unset", moving="-C --chdir", transparent=True),
    "exec": _Syntax("-a"),
    "flock": _Syntax("-w -E --timeout", operands=1),
    "taskset": _Syntax(operands=1),
    "sudo": _Syntax("-u -g", moving="-D"),
    "uv run": _Syntax("-p --python --with --extra --group --package --project", 0, "--directory"),
    "watch": _Syntax("-n --interval"),
    "xargs": _Syntax("-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs"),
    "git": _Syntax("-c --git-dir --work-tree --namespace --config-env", moving="-C"),
}


def program_of(word: Word) -> str:
    # Some file systems ignore case.
    return os.path.basename(word.text).lower()


def unwrap(words: Sequence[Word], stdin: str | None) -> Wrapped | None:
    """Return what the command runs in its turn. `stdin` is its input, if that is spelled out."""
    assignments = list(takewhile(lambda word: ASSIGNMENT.match(word.text), words))
    if assignments:
        return Wrapped(assignments, [words[len(assignments) :]])
    if not words[0].exact and re.fullmatch(r"…|\$[^/]*", words[0].text):
        # `$SUDO rm` runs rm whether or not the variable is set.
        return Wrapped(words, [words[1:]])
    program = program_of(words[0])
    if program in _SHELLS:
        return _shell(words, stdin)
    if program == "find":
        return _find(words)
    if program in ("eval", "trap"):
        script = " ".join(word.marked for word in (words[1:] if program == "eval" else words[1:2]))
        return Wrapped(words[:1], script=script)
    if program == "command" and any(word.text in ("-v", "-V") for word in words[1:2]):
        return None
    for name in (program, " ".join((program, *(word.text for word in words[1:2])))):
        if name in _PREFIXES:
            return _prefixed(name, words)
    return None


def find_roots(words: Sequence[Word]) -> list[Word]:
    """Return words for whatever `find` may come upon."""
    if any(word.text in ("-L", "-follow") for word in words):
        return [Word(UNKNOWN)]
    operands = (word for word in words[1:] if word.text not in ("-H", "-P", "-E"))
    roots = list(takewhile(lambda word: not word.text.startswith(("-", "(", "!")), operands))
    return [Word(root.marked + "/…", root.wild) for root in roots or [Word(".")]]


def _prefixed(name: str, words: Sequence[Word]) -> Wrapped | None:
    syntax = _PREFIXES[name]
    options, end = _options(words, len(name.split()), f"{syntax.valued} {syntax.moving}".split())
    own, inner = words[: end + syntax.operands], list(words[end + syntax.operands :])
    moves = [value for option, value in options if option in syntax.moving.split()]
    spelled_plainly = words[0].text == name
    if name == "git":
        transparent = spelled_plainly and all(o in ("-C", "--no-pager") for o, _ in options)
        return Wrapped(own, [[words[0], *inner]], None, moves, transparent) if options else None
    if name == "watch" or (name == "env" and any(option == "-S" for option, _ in options)):
        return Wrapped(own, script=" ".join(word.marked for word in inner), moves=moves)
    if name == "xargs" and inner:
        slot = dict(options).get("-I", Word("{}")).text or "{}"
        inner = [*_filled(inner, slot, Word(UNKNOWN)), Word(UNKNOWN)]
    # `time -o FILE` writes a file.
    transparent = syntax.transparent and spelled_plainly and not (name == "time" and options)
    return Wrapped(own, [inner], None, moves, transparent) if inner else None


def _options(
    words: Sequence[Word], index: int, valued: Sequence[str]
) -> tuple[list[tuple[str, Word]], int]:
    """Return the options from `index` on, each with its value, and where they end."""
    options = []
    while index < len(words) and (marked := words[index].marked).startswith("-"):
        index += 1
        if marked == "--":
            break
        if marked in valued and index < len(words):
            options.append((marked, words[index]))
            index += 1
        elif marked.startswith("--"):
            option, _, value = marked.partition("=")
            options.append((option, Word(value)))
        else:
            options.append((marked[:2], Word(marked[2:])))
    return options, index


def _shell(words: Sequence[Word], stdin: str | None) -> Wrapped | None:
    index, flags = 1, ""
    while index < len(words) and (option := words[index].text).startswith(("-", "+")):
        flags += "-" if option.startswith("--") else option[1:]
        index += 2 if re.fullmatch(r"[-+]\w*[oO]|--rcfile|--init-file", option) else 1
    if "c" in flags and index < len(words):
        transparent = words[0].text in _SHELLS and set(flags) <= set("ceuxo")
        own = [*words[:index], *words[index + 1 :]]
        return Wrapped(own, script=words[index].marked, transparent=transparent)
    reads_stdin = index >= len(words) or "s" in flags
    return Wrapped(words, script=stdin) if reads_stdin and stdin is not None else None


def _find(words: Sequence[Word]) -> Wrapped | None:
    own, commands = [], []
    rest = iter(words)
    for word in rest:
        own.append(word)
        if word.text in ("-exec", "-execdir", "-ok", "-okdir"):
            inner = list(takewhile(lambda word: word.text not in (";", "+"), rest))
            commands += [_filled(inner, "{}", root) for root in find_roots(words)]
    return Wrapped(own, commands) if commands else None


def _filled(words: Sequence[Word], slot: str, value: Word) -> list[Word]:
    return [
        Word(word.marked.replace(slot, value.marked), value.wild) if slot in word.marked else word
        for word in words
    ]
