"""/tmp for a command that has no view of its own, and so would find the machine's there."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from kodik_cli.shell.operands import named_paths
from kodik_cli.shell.parts import Script
from kodik_cli.shell.script import parse_script
from kodik_cli.shell.words import UNSURE
from kodik_cli.workspace.braces import expand_braces
from kodik_cli.workspace.scratch import TMP, Scratch

_IN_TMP = re.compile(r"(?:(?<![\w./~$})-])|(?<=\s-\w))/tmp(?:/[^/\s'\"`;&|<>()]*)?(?![\w.-])")
_HERE_TEXT = re.compile(r"""(?ms)<<-?[ \t]*['"\\]?(\w+)[^\n]*\n(.*?)^\t*\1$""")


def with_scratch_paths(command: str, root: Path, scratch: Scratch, *, confined: bool) -> str:
    """The command, with the files that it names in /tmp spelled by where they really are.

    Outside the sandbox that goes only for those which the session has made.
    """
    folder = str(scratch.folder)
    if not _IN_TMP.search(command) or shlex.quote(folder) != folder:
        return command
    script = parse_script(command, root)
    paths = [*(operand.path for operand in named_paths(script)), *_unspelled(script)]
    named = {_start(str(Path(*path.parts[:3]))) for path in paths if path.is_relative_to(TMP)}
    texts = [range(*found.span(2)) for found in _HERE_TEXT.finditer(command)]

    def respell(found: re.Match[str]) -> str:
        rest = re.match(r"[^\s'\"`;&|<>()]*", command[found.start() :])
        real = scratch.locate(Path(rest[0] if rest else found[0]))
        is_made = Path(found[0]) != TMP and os.path.lexists(folder + found[0].removeprefix("/tmp"))
        forms = [found[0]] if "$" in found[0] else expand_braces(found[0])
        is_named = not named.isdisjoint(map(_start, forms))
        is_file = is_named and not any(found.start() in text for text in texts)
        is_moved = is_file and scratch.contains(real) and (confined or is_made)
        return folder + found[0].removeprefix("/tmp") if is_moved else found[0]

    return _IN_TMP.sub(respell, command)


def _unspelled(script: Script) -> Iterator[Path]:
    """Such as `/tmp/*.log`, `/tmp/$name` and `-o/tmp/x`, which are no sure paths to the policy."""
    for part in script.walk():
        for word in part.own if part.program not in ("echo", "printf") else ():
            if word.wild or not word.exact or re.match(r"-\w/", word.text):
                yield Path(re.sub(r"^-\w", "", word.marked))


def _start(path: str) -> str:
    """With one `*` for all from the first piece that the shell fills in."""
    return re.sub(rf"[*?\[${UNSURE}…].*", "*", path).rstrip("/")
