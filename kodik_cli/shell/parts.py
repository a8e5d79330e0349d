"""A shell command taken apart: every program that it starts, and the folders it starts in."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from kodik_cli.shell.words import UNKNOWN, Word
from kodik_cli.shell.wrappers import ASSIGNMENT, program_of

# Every folder that the shell may be in at some point. None is a folder that cannot be told.
Folders = frozenset[Path | None]

_MAX_FOLDERS = 8


class Part(NamedTuple):
    words: Sequence[Word]
    # The words that do not belong to `inner`.
    own: Sequence[Word]
    folders: Folders
    redirections: Sequence[tuple[str, Word]] = ()
    stdin: str | None = None
    # What it runs in its turn, and whether it adds nothing to that.
    inner: Sequence["Part"] = ()
    transparent: bool = False

    @property
    def program(self) -> str:
        is_named = self.words and not ASSIGNMENT.match(self.words[0].text)
        return program_of(self.words[0]) if is_named else ""

    def walk(self) -> Iterator["Part"]:
        yield self
        for part in self.inner:
            yield from part.walk()


class Statement(NamedTuple):
    """A simple command, where it stands in the syntax tree of its own script."""

    node: Node
    parts: Sequence[Part]
    # The words that started its shell, and that shell's script. None within backquotes.
    shell: str | None


class Script(NamedTuple):
    source: str
    parts: Sequence[Part]
    # Plain: no expansion, no redirection to a file, and nothing but lists and pipelines.
    plain: bool
    too_deep: bool = False
    # Those of inner scripts too. None if the parser could not make out all of them.
    statements: Sequence[Statement] | None = None

    def walk(self) -> Iterator[Part]:
        for part in self.parts:
            yield from part.walk()


class Outcome(NamedTuple):
    """Where a command leaves the shell."""

    succeeded: Folders
    failed: Folders

    @property
    def either(self) -> Folders:
        folders = self.succeeded | self.failed
        return folders if len(folders) <= _MAX_FOLDERS else frozenset({None})


def moved(folders: Folders, target: Word) -> Folders:
    """Where `cd target` leads. After a link, `..` means one thing to cd and another to the OS."""
    if not target.exact or target.wild or target.text == "-":
        return folders | {None}
    starts = {Path("/")} if os.path.isabs(target.text) else folders
    return frozenset(
        Path(spell(start / target.text)) if start else None
        for start in starts
        for spell in (os.path.normpath, os.path.realpath)
    )


def outcome_of(part: Part) -> Outcome:
    if part.program not in ("cd", "pushd", "popd"):
        return Outcome(part.folders, part.folders)
    targets = [word for word in part.words[1:] if not re.fullmatch(r"-[-LPe]+", word.text)]
    default = os.path.expanduser("~") if part.program == "cd" else UNKNOWN
    there = moved(part.folders, targets[0] if targets else Word(default))
    cannot_fail = all(folder and os.path.isdir(folder) for folder in there)
    return Outcome(there, frozenset() if cannot_fail else part.folders)
