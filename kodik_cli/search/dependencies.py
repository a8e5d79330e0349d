"""The packages that are installed in the workspace, which the index leaves out."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.editing.file_locks import open_plain_file
from kodik_cli.editing.grammars import GRAMMARS
from kodik_cli.events import Emit, Notice
from kodik_cli.search.index import MAX_FILE_BYTES, read_source
from kodik_cli.search.names import Hit, Name, look_up
from kodik_cli.workspace.root import Workspace

# Beside the root's own, those of a monorepo's packages.
_PLACES = ("", "*/", "*/*/")
_SOURCES = (".py", ".pyi", ".php", ".rb", *GRAMMARS)
_SECONDS = 3
_MAX_IMPORTERS = 20


def _stores(workspace: Workspace) -> Iterator[Path]:
    """Yield the folders that hold packages by name."""
    for place in _PLACES:
        environments = (each.parent for each in workspace.root.glob(f"{place}pyvenv.cfg"))
        yield from (path for each in environments for path in each.glob("lib/*/site-packages"))
        for name in ("node_modules", "vendor"):
            found = workspace.root.glob(place + name)
            yield from (each for each in found if each.parent.parent.name != "node_modules")


def _open_to_search(workspace: Workspace, paths: Iterator[Path]) -> list[Path]:
    real = (Path(os.path.realpath(path)) for path in paths if os.path.exists(path))
    return [p for p in dict.fromkeys(real) if workspace.contains(p) and not workspace.is_denied(p)]


def package_path(workspace: Workspace, name: str) -> Path | None:
    """Return the folder or the module of an installed package."""
    if not re.fullmatch(r"@?\w[\w.-]*(/\w[\w.-]*)*/?", name):
        return None
    module = re.sub("[-.]", lambda mark: "/" if mark[0] == "." else "_", name)
    forms = (name, module, module.lower(), f"{module}.py", f"@types/{name}")
    paths = (store / form for store in _stores(workspace) for form in forms)
    return next(iter(_open_to_search(workspace, paths)), None)


def in_dependencies(
    name: Name, users: Sequence[str], workspace: Workspace, cancel: CancelToken, emit: Emit
) -> list[Hit]:
    """Find a name's definition in the packages that the query or the `users` name, or in any."""
    if not (stores := _open_to_search(workspace, _stores(workspace))):
        return []
    packages = dict.fromkeys([*name.owners[:1], *_imported(name, users, workspace)])
    named = filter(None, (package_path(workspace, each) for each in packages))
    deadline = time.monotonic() + _SECONDS
    # An ordinary word that the project has is not worth a look at every package.
    for folders in chain(([each] for each in named), [stores] * (name.is_code or not users)):
        files = (path for each in folders for path in _holding(name, each, cancel, deadline))
        paths = (workspace.display(path) for path in files if not workspace.is_denied(path))
        hits = look_up(name, paths, workspace, cancel, wants_uses=False)
        if exact := list(filter(name.is_defined_by, hits)):
            is_guess = folders is stores and bool(users) and not name.owners
            return [hit._replace(score=0.5) for hit in exact] if is_guess else exact
    if time.monotonic() > deadline:
        text = f"Not all installed packages were searched for {name.own}. Give one as the path."
        emit(Notice(text))
    return []


def _imported(name: Name, users: Sequence[str], workspace: Workspace) -> Iterator[str]:
    """Yield the packages from which these files import the name or its class."""
    word = rf"\b{re.escape([*name.owners, name.own][0])}\b"
    python = rf"from (\w+)[\w.]* import (?:\([^()]*|.*){word}"
    script = rf"""{word}[\w\s,}}]{{0,400}}(?:from |= require\()["']((?:@[\w.-]+/)?\w[\w.-]*)"""
    for path in users[:_MAX_IMPORTERS]:
        text = "\n".join(read_source(workspace, os.fsencode(path)).lines)
        yield from re.findall(python if path.endswith(".py") else script, text)


def _holding(name: Name, place: Path, cancel: CancelToken, deadline: float) -> Iterator[Path]:
    """Yield the source files that have the name, and its class if it has one."""
    classes = [each for each in name.owners[-1:] if not each.islower()]
    words = [word.encode() for word in (name.own, *classes)]
    listed = os.walk(place) if place.is_dir() else [(str(place.parent), [], [place.name])]
    for folder, folders, files in listed:
        folders[:] = sorted(set(folders) - {"__pycache__", "test", "tests", "_vendor"})
        cancel.check()
        if time.monotonic() > deadline:
            return
        for path in (Path(folder, file) for file in sorted(files) if file.endswith(_SOURCES)):
            with suppress(OSError), open(path, "rb", opener=open_plain_file) as file:
                data = file.read(MAX_FILE_BYTES) or b""
                if all(word in data for word in words):
                    yield path
