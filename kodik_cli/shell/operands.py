"""The paths and programs that a command names. What those open by themselves is not known here."""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from kodik_cli.shell.script import Folders, Part, Script, parse_script
from kodik_cli.shell.words import UNKNOWN, Word

_CHANGERS = (
    *("rm", "rmdir", "unlink", "shred", "mv", "tee", "touch", "truncate", "mkdir"),
    *("chmod", "chown"),
)
_RENAMERS = ("rm", "unlink", "mv", "ln")
COPIERS = ("cp", "ln", "install", "rsync")
_READERS = ("cat", "head", "tail", "less", "more", "source", ".", "base64")
_PRINTERS = ("echo", "printf")
# They tell of a file's name, size or state, and nothing of its content.
_INSPECTORS = (
    *("ls", "stat", "test", "[", "[[", "du", "find", "realpath", "readlink", "basename", "dirname"),
    *("git check-ignore", "git check-attr", "git ls-files", "git status"),
)
_INSPECTOR_READS = r"-files0-from|--files0-from.*|--exclude-from.*|-X|-f(print.*|ls)|-delete"
_SEARCHERS = ("grep", "egrep", "fgrep", "rg")
# Their first word is a verb or a task: `npm run build` does not name the folder `build`.
_TASK_RUNNERS = (
    *("git", "npm", "pnpm", "yarn", "bun", "deno", "cargo", "go", "docker", "uv", "pip", "poetry"),
    *("dotnet", "swift", "bazel", "next", "vite", "ng"),
)
_BUILDERS = ("make", "just", "gradle", "gradlew", "mvn", "rake", "ninja")
INTERPRETER = r"(python|node|ruby|perl|php|deno|bun)[\d.]*"
# Options whose value is a message, a module or something to leave out.
_NOT_A_PATH = r"--(exclude|ignore)(-dir|-glob)?|--message|-a?m|-k|-i?(name|path)"
_MAX_MATCHES = 2000
_MAX_WILD_LEVELS = 3
_MAX_SOURCE = 4 * 1024 * 1024

_BUILTINS = (
    *(":", "[", "[[", "!", "{", "}", "alias", "break", "builtin", "cd", "command", "continue"),
    *("declare", "echo", "eval", "exec", "exit", "export", "false", "for", "getopts", "hash"),
    *("jobs", "kill", "let", "local", "mapfile", "popd", "printf", "pushd", "pwd", "read"),
    *("readarray", "readonly", "return", "set", "shift", "shopt", "test", "time", "trap"),
    *("true", "type", "typeset", "ulimit", "umask", "unset", "wait"),
)


class Operand(NamedTuple):
    # Absolute, with its links not followed.
    path: Path
    changed: bool
    # False when the command only looks at the file from outside.
    opened: bool = True

    def forms(self) -> set[Path]:
        return {Path(os.path.normpath(self.path)), Path(os.path.realpath(self.path))}


def named_paths(script: Script) -> list[Operand]:
    found = [operand for part in script.walk() for operand in _operands(part)]
    # A name that is printed may be opened by whatever gets it, as in `ls .env | xargs cat`.
    words = (word for part in script.walk() for word in part.words)
    if any(UNKNOWN in word.marked or word.text in ("read", "mapfile") for word in words):
        found = [operand._replace(opened=True) for operand in found]
    return list(dict.fromkeys(found))


def rewritten_files(script: Script) -> Iterator[Path]:
    """Yield the real paths of the files that the script may visibly write into."""
    for part in script.walk():
        if part.program not in _RENAMERS:
            changed = [operand.path for operand in _operands(part) if operand.changed]
            # Code may only read what it names, and a large file is more likely data.
            in_code = (p for text in _strings(part) for p in paths_of(Word(text), part.folders))
            changed += (p for p in in_code if os.path.isfile(p) and p.stat().st_size < _MAX_SOURCE)
            yield from (Path(os.path.realpath(path)) for path in changed)


def paths_of(word: Word, folders: Folders) -> list[Path]:
    """Return the word as a path from each known folder, and whatever it matches there."""
    paths = []
    starts = [Path("/")] if os.path.isabs(word.text) else sorted(filter(None, folders))
    levels = sum(map(glob.has_magic, word.text.split("/")))
    for start in starts:
        paths.append(start / word.text)
        if word.wild and levels <= _MAX_WILD_LEVELS:
            matches = islice(glob.iglob(word.text, root_dir=start), _MAX_MATCHES)
            paths += (start / match for match in matches)
    return paths


def dd_outputs(part: Part) -> list[Word]:
    words = part.own[1:] if part.program == "dd" else ()
    return [Word(os.path.expanduser(w.marked[3:])) for w in words if w.marked.startswith("of=")]


def edits_in_place(part: Part) -> bool:
    options = (re.match(r"-[a-zA-Z]*i|--in-place", word.text) for word in part.own)
    return part.program in ("sed", "perl") and any(options)


def places_of(word: Word, folders: Folders, *, follows: bool) -> list[Path]:
    """Return its real paths. `rm -r link` removes a link, but `rm -r link/` goes through it."""
    follows = follows or os.path.basename(word.text) in ("", ".", "..")
    return [
        Path(os.path.realpath(path)) if follows else Path(os.path.realpath(path.parent), path.name)
        for path in (paths_of(word, folders) if word.text else ())
    ]


def _operands(part: Part) -> Iterator[Operand]:
    for operator, target in part.redirections:
        yield from (Operand(path, ">" in operator) for path in paths_of(target, part.folders))
    words = _arguments(part)
    changed, opened = _changed(part, words), not _only_inspects(part)
    yield from (Operand(p, True) for word in dd_outputs(part) for p in paths_of(word, part.folders))
    for word in words:
        is_file = word in changed or part.program in _READERS
        looks_like_one = "/" in word.text and not re.search(r"\s|://", word.text)
        is_spelled = word.exact and not word.wild and not word.text.endswith("…")
        for path in paths_of(word, part.folders):
            if (is_spelled and (is_file or looks_like_one)) or os.path.lexists(path):
                yield Operand(path, word in changed, opened)
    for text in _embedded({word.text for word in words}) | _strings(part):
        paths = filter(os.path.lexists, paths_of(Word(text), part.folders))
        yield from (Operand(path, False, opened) for path in paths)


def _only_inspects(part: Part) -> bool:
    texts = [word.text for word in part.words[1:]]
    with_verb = " ".join((part.program, *texts[:1]))
    is_inspector = part.program in _INSPECTORS or with_verb in _INSPECTORS
    # `git status -v` shows the staged changes.
    reads = _INSPECTOR_READS + (r"|-\w*v\w*|--v.*" if texts[:1] == ["status"] else "")
    return is_inspector and not part.inner and not any(re.fullmatch(reads, t) for t in texts)


def _arguments(part: Part) -> list[Word]:
    """Return the words that may be paths."""
    if not part.own or part.program in _PRINTERS:
        return [word for word in part.own if word.wild]
    program = part.own[0]
    words = [
        word
        for previous, word in pairwise(part.own)
        if word.text
        and not re.fullmatch(_NOT_A_PATH, previous.text)
        and not re.fullmatch(_NOT_A_PATH, word.text.partition("=")[0])
    ]
    operands = [word for word in words if not word.text.startswith("-")]
    if part.program in _BUILDERS and not {"-f", "-C"} & {word.text for word in words}:
        names = operands
    elif part.program in _TASK_RUNNERS and not part.inner:
        names = operands[: 2 if operands[:1] == [Word("run")] else 1]
    else:
        names = []
    if part.program in _SEARCHERS and not any(word.text.startswith(("-e", "-f")) for word in words):
        words = [word for word in words if not operands or word is not operands[0]]
    words = [word for word in words if word not in names or re.search("[./]", word.text)]
    return [program, *words] if re.search("[/=]", program.text) else words


def _changed(part: Part, words: list[Word]) -> list[Word]:
    operands = [word for word in words if word is not part.own[0] and word.text[0] != "-"]
    if edits_in_place(part):
        return operands[1:]
    if part.program in COPIERS:
        return operands[-1:]
    return operands if part.program in _CHANGERS else []


def _embedded(texts: set[str]) -> set[str]:
    """Return the paths inside words: `--file=x`, `-fx`, `HEAD:x` and `@x`."""
    found = {piece for text in texts for piece in re.split("[=:@]", text)[:4]} - texts
    found |= {text[2:] for text in texts if re.match(r"-\w.*[./]", text)}
    return {text for text in found if text and "\0" not in text}


def _strings(part: Part) -> set[str]:
    """Return the strings that look like paths in the code that an interpreter is given."""
    if not re.fullmatch(INTERPRETER, part.program):
        return set()
    code = " ".join((*(word.text for word in _arguments(part)), part.stdin or ""))
    strings = re.findall(r"""(?<=['"])[^\s'"\0]{1,255}(?=['"])""", code)
    return {string for string in strings if re.search("[./]", string)}


def missing_programs(command: str, root: Path) -> list[str]:
    """Return the programs that the command is sure not to find."""
    missing: list[str] = []
    waiting = list(parse_script(command, root).parts)
    while waiting:
        part = waiting.pop(0)
        changes_path = any(word.text.startswith("PATH=") for word in part.own)
        if changes_path or part.program in ("source", "."):
            break
        # `uv run` and its like look elsewhere for what they run.
        if part.transparent or part.program in ("", "eval"):
            waiting[:0] = part.inner
        if part.program and _is_missing(part, command):
            missing.append(part.words[0].text)
    return list(dict.fromkeys(missing))


def _is_missing(part: Part, command: str) -> bool:
    word = part.words[0]
    name = word.text
    is_function = f"{name}()" in command.replace(" ", "") or f"BASH_FUNC_{name}%%" in os.environ
    if not word.exact or word.wild or name in _BUILTINS or is_function:
        return False
    if "/" in name:
        return not any(folder is None or os.path.lexists(folder / name) for folder in part.folders)
    return shutil.which(name) is None
