"""What a command visibly removes or overwrites. It matters only where no checkpoint has a copy."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain, filterfalse, pairwise, product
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
    for (target, names, recursive), (path, role) in product(removals, exposed.items()):
        if target is None:
            lost += [path] if not role and (recursive or path == root) else []
        elif _destroys(target, names, path, role):
            # Of two paths on one line of descent, the deeper says more.
            lost.append(max(target, path))
    return list(dict.fromkeys(lost))


def _destroys(target: Path, names: Sequence[str], uncopied: Path, role: Role | None) -> bool:
    """Tell whether a removal takes something of value from a file or folder that has no copy."""
    if not (target.is_relative_to(uncopied) or uncopied.is_relative_to(target)):
        return False
    deeper = max(target, uncopied)
    if role in ("cache", "dependencies") and not touches_repository(deeper, uncopied):
        return False
    inside = (name for _, folders, files in os.walk(deeper) for name in (*folders, *files))
    met = chain([target.name], deeper.relative_to(target).parts, inside)
    return not names or any(fnmatchcase(one.lower(), name.lower()) for one in met for name in names)


def _is_worth_keeping(path: Path, root: Path, writable: Sequence[Path]) -> bool:
    if not os.path.lexists(path):
        return False
    if path.is_relative_to(root):
        return not is_disposable(path, root)
    return any(path.is_relative_to(place) or path in place.parents for place in (root, *writable))


def _removals(part: Part) -> Iterator[Removal]:
    outputs = [to for how, to in part.redirections if how in (">", ">|", "&>") and to.exact]
    yield from _at([*outputs, *dd_outputs(part)], part, follows=True)
    program, texts = part.program, [word.text for word in part.own[1:]]
    operands = [word for word in part.own[1:] if not word.text.startswith("-")]
    if program == "find":
        yield from _found(part, texts)
    elif program in _REMOVERS or (program in _OVERWRITERS and not {"-a", "--append"} & {*texts}):
        recursive = any(re.fullmatch(r"-\w*[rR]\w*|--r\w*", text) for text in texts)
        for removal in _at(operands, part, follows=program in _OVERWRITERS):
            yield removal._replace(recursive=recursive and removal.path is None)
    elif edits_in_place(part):
        yield from _at(operands[1:], part, follows=False)
    elif program in (*COPIERS, "mv") and len(operands) > 1:
        yield from _replaced(part, operands, texts)
    if re.fullmatch(INTERPRETER, program):
        names = re.findall(_REMOVING_CALL, " ".join((*texts, part.stdin or "")))
        yield from _at(map(Word, names), part, follows=False)


def _at(words: Iterable[Word], part: Part, *, follows: bool) -> Iterator[Removal]:
    for word in words:
        # "/…" stands for what `find` comes upon, which `_found` knows better.
        if word.text.endswith("/…") or word.is_temporary:
            continue
        if not word.exact or (None in part.folders and not os.path.isabs(word.text)):
            yield Removal(None)
        yield from map(Removal, places_of(word, part.folders, follows=follows))


def _found(part: Part, texts: list[str]) -> Iterator[Removal]:
    commands = (inner for command in part.inner for inner in command.walk())
    if "-delete" in texts or any(map(_destroys_what_is_found, commands)):
        names = [name for test, name in pairwise(texts) if test in ("-name", "-iname")]
        roots = (Word(root.marked.removesuffix("/…"), root.wild) for root in find_roots(part.words))
        for removal in _at(roots, part, follows=True):
            yield Removal(removal.path, () if _FIND_ALTERNATIVES & {*texts} else names, True)


def _destroys_what_is_found(command: Part) -> bool:
    probed = [Word(os.devnull) if word.text.endswith("/…") else word for word in command.own]
    return Removal(Path(os.devnull)) in _removals(command._replace(own=probed))


def _replaced(part: Part, operands: list[Word], texts: list[str]) -> Iterator[Removal]:
    if {"-n", "--no-clobber"} & {*texts} or not operands[-1].exact:
        return
    deletes = any(text.startswith("--delete") for text in texts)
    sources = [source for word in operands[:-1] for source in paths_of(word, part.folders)]
    for place in places_of(operands[-1], part.folders, follows=True):
        if deletes or not place.is_dir():
            yield Removal(place)
        else:
            # A folder that is copied onto another is merged with it.
            yield from map(Removal, filterfalse(Path.is_dir, (place / s.name for s in sources)))
