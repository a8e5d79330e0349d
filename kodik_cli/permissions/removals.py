"""What a command visibly removes or overwrites. It matters only where no checkpoint has a copy."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from kodik_cli.shell.operands import (
    COPIERS,
    INTERPRETER,
    dd_outputs,
    edits_in_place,
    paths_of,
    places_of,
)
from kodik_cli.shell.script import Part, Script
from kodik_cli.shell.words import Word
from kodik_cli.shell.wrappers import find_roots
from kodik_cli.workspace.generated import Role, is_disposable, touches_repository

_REMOVERS = ("rm", "unlink", "trash")
_OVERWRITERS = ("shred", "truncate", "tee")
_REMOVING_CALL = r"\b(?:rmtree|remove|unlink|rm|rm_rf|rm_r)(?:Sync)?\(\s*['\"]([^'\"\0]+)['\"]"
_FIND_ALTERNATIVES = {"!", "-not", "-o", "-or", ","}


class Removal(NamedTuple):
    # None when it is known only as the command runs.
    path: Path | None
    # `find` takes only what has one of these names, and all beneath that.
    names: Sequence[str] = ()
    recursive: bool = False

    def destroys(self, uncopied: Path, role: Role | None) -> bool:
        """Tell whether it takes something of value from a file or folder that has no copy."""
        assert self.path is not None
        if not (self.path.is_relative_to(uncopied) or uncopied.is_relative_to(self.path)):
            return False
        deeper = max(self.path, uncopied)
        if role in ("cache", "dependencies") and not touches_repository(deeper, uncopied):
            return False
        on_the_way = (self.path.name, *deeper.relative_to(self.path).parts)
        inside = (name for _, folders, files in os.walk(deeper) for name in (*folders, *files))
        return not self.names or any(
            fnmatchcase(name.lower(), pattern.lower())
            for name in chain(on_the_way, inside)
            for pattern in self.names
        )


def irreversible(
    script: Script,
    root: Path,
    writable: Sequence[Path],
    uncopied: Callable[[], Mapping[Path, Role | None]],
) -> list[Path]:
    """Return what it would destroy for good, here or in `writable`. `uncopied` may scan."""
    removals = [
        removal
        for removal in (removal for part in script.walk() for removal in _removals(part))
        if removal.path is None or _is_worth_keeping(removal.path, root, writable)
    ]
    exposed = uncopied() if removals else {}
    lost: list[Path] = []
    for removal in removals:
        if removal.path is None:
            own = (path for path, role in exposed.items() if not role)
            lost += (path for path in own if removal.recursive or path == root)
        else:
            # Of two paths on one line of descent, the deeper says more.
            reached = (path for path, role in exposed.items() if removal.destroys(path, role))
            lost += (max(removal.path, path) for path in reached)
    return list(dict.fromkeys(lost))


def _is_worth_keeping(path: Path, root: Path, writable: Sequence[Path]) -> bool:
    if not os.path.lexists(path):
        return False
    if path.is_relative_to(root):
        return not is_disposable(path, root)
    return any(path.is_relative_to(place) or path in place.parents for place in (root, *writable))


def _removals(part: Part) -> Iterator[Removal]:
    for operator, target in part.redirections:
        if operator in (">", ">|", "&>") and target.exact:
            yield from _at(target, part, follows=True)
    program, texts = part.program, [word.text for word in part.own[1:]]
    operands = [word for word in part.own[1:] if not word.text.startswith("-")]
    if program == "find":
        yield from _found(part, texts)
    elif program in _REMOVERS or (program in _OVERWRITERS and not {"-a", "--append"} & {*texts}):
        recursive = any(re.fullmatch(r"-\w*[rR]\w*|--r\w*", text) for text in texts)
        for word in operands:
            for removal in _at(word, part, follows=program in _OVERWRITERS):
                yield removal._replace(recursive=recursive and removal.path is None)
    elif program == "dd":
        for word in dd_outputs(part):
            yield from _at(word, part, follows=True)
    elif edits_in_place(part):
        for word in operands[1:]:
            yield from _at(word, part, follows=False)
    elif program in (*COPIERS, "mv") and len(operands) > 1:
        yield from _replaced(part, operands, texts)
    if re.fullmatch(INTERPRETER, program):
        for name in re.findall(_REMOVING_CALL, " ".join((*texts, part.stdin or ""))):
            yield from _at(Word(name), part, follows=False)


def _at(word: Word, part: Part, *, follows: bool) -> Iterator[Removal]:
    if word.text.endswith("/…"):
        # It stands for what `find` comes upon, which `_found` knows better.
        return
    if word.is_temporary:
        return
    if not word.exact or (None in part.folders and not os.path.isabs(word.text)):
        yield Removal(None)
    yield from map(Removal, places_of(word, part.folders, follows=follows))


def _found(part: Part, texts: list[str]) -> Iterator[Removal]:
    # Stands in for `{}`, to tell whether the commands that `find` runs destroy what they get.
    probe = Word(os.devnull)
    destroys = "-delete" in texts or any(
        Removal(Path(os.devnull)) in _removals(_with_found(inner, probe))
        for command in part.inner
        for inner in command.walk()
    )
    if not destroys:
        return
    names = [name for test, name in pairwise(texts) if test in ("-name", "-iname")]
    for root in find_roots(part.words):
        folder = Word(root.marked.removesuffix("/…"), root.wild)
        for removal in _at(folder, part, follows=True):
            removal = removal._replace(recursive=True)
            yield removal if _FIND_ALTERNATIVES & {*texts} else removal._replace(names=names)


def _with_found(part: Part, found: Word) -> Part:
    return part._replace(own=[found if word.text.endswith("/…") else word for word in part.own])


def _replaced(part: Part, operands: list[Word], texts: list[str]) -> Iterator[Removal]:
    if {"-n", "--no-clobber"} & {*texts} or not operands[-1].exact:
        return
    deletes = any(text.startswith("--delete") for text in texts)
    for place in places_of(operands[-1], part.folders, follows=True):
        if deletes or not place.is_dir():
            yield Removal(place)
            continue
        for word in operands[:-1]:
            for source in paths_of(word, part.folders):
                # A folder that is copied onto another is merged with it.
                if not (place / source.name).is_dir():
                    yield Removal(place / source.name)
