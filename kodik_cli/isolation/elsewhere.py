"""A copy that is used where it lies, since it cannot be shown at the workspace's path.

The model and the user still see the workspace's own path.
"""

import os
import re
import shutil
import site
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps, load_json
from kodik_cli.encoding import read_text
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit
from kodik_cli.isolation.copies import INCLUDE_FILE, Copy
from kodik_cli.messages import Reply, Request, ToolCall
from kodik_cli.options import TurnOptions
from kodik_cli.ports import Model
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.trusted_files import lending_trust
from kodik_cli.stamps import stamp_at
from kodik_cli.tree.checkout import Selection
from kodik_cli.tree.snapshot import Folder, Snapshot
from kodik_cli.tree.store import Store
from kodik_cli.workspace.globs import Globs
from kodik_cli.workspace.ignore import DenyList

T = TypeVar("T")

_POINTERS = ("*.pth", "*.egg-link", "__editable__*.py", "_*_editable.py")
# Any other argument may be a file's content, in which the workspace's path has to stay.
_PLACE_ARGUMENT = re.compile(r"path|file|dir|cwd|command|cmd", re.IGNORECASE)
_PATCH_HEADER = re.compile(r"^\*\*\* .*", re.MULTILINE)


class CopyElsewhere(Copy):
    _links: list[str]

    @property
    def path(self) -> Path:
        return self.tree

    @contextmanager
    def start(self, profile: Profile) -> Iterator[Path]:
        os.environ.update(
            {name: self.inward(text) for name, text in os.environ.items() if name[:6] != "KODIK_"}
        )
        with lending_trust(profile, self.root, self.tree):
            yield self.root

    def set_up(self, options: TurnOptions, changed: list[str], run: Callable[[str], None]) -> None:
        """Lead absolute links and PATH into the copy, and run the user's set-up command."""
        for link in filter(Path.is_symlink, {self.tree / path for path in self._links + changed}):
            if (target := self.inward(os.readlink(link))) != os.readlink(link):
                link.unlink()
                link.symlink_to(target)
        if options.isolation.setup:
            run(options.isolation.setup)
        programs = (str(prefix / "bin") for prefix in _environments(self.tree))
        os.environ["PATH"] = os.pathsep.join([*programs, *os.get_exec_path()])
        if options.check:
            _require_own_code(options.check, self.root, self.tree)

    def inward(self, value: T) -> T:
        return rewrite_paths(value, self.root, self.tree)

    def outward(self, value: T) -> T:
        return rewrite_paths(value, self.tree, self.root)

    def for_model(self, model: Model) -> Model:
        return _SeenAtRoot(model, self)

    def _selection(self, store: Store) -> Selection:
        globs, denials = Globs(included(self.root)), DenyList(self.root)
        # A `.kodikignore` above the workspace is not above the copy, and would deny nothing there.
        outer = [file for file in denials.outer_files if Path(file).parent != self.root]

        def takes_folder(path: str, folder: Folder) -> bool:
            # The scripts of a copied environment would start the original's Python.
            if "pyvenv.cfg" in folder.names.split("/") and folder.role:
                return globs.covers(f"{path}/")
            return folder.zone != "git" and not (outer and denials.denies(path, is_folder=True))

        def takes_file(path: str, _: object) -> bool:
            return os.path.basename(path) != ".git" and not (outer and denials.denies(path))

        return Selection(str(list(map(stamp_at, outer))), takes_folder, takes_file)

    def _furnish(
        self, gaps: list[str], borrowed: dict[Path, Path], snapshot: Snapshot, profile: Profile
    ) -> list[str]:
        for place, source in borrowed.items():
            place.parent.mkdir(exist_ok=True)
            place.symlink_to(source)
        self._links = self.checkout.links()
        self.missing = [path for path in gaps if _is_needed(self.root / path, snapshot)]
        return []


def included(root: Path) -> tuple[str, ...]:
    """Return the globs of `.worktreeinclude`, which names bulk that is copied all the same."""
    try:
        lines = map(str.strip, read_text(root / INCLUDE_FILE).splitlines())
    except FileNotFoundError:
        return ()
    globs = tuple(line for line in lines if line and not line.startswith("#"))
    for problem in Globs(globs).problems:
        raise UsageError(f"{INCLUDE_FILE}: {problem}")
    return globs


def _is_needed(place: Path, snapshot: Snapshot) -> bool:
    folder = snapshot.get(str(place))
    return folder.zone in ("dependencies", "extra") if folder else place.is_file()


def rewrite_paths(value: T, old: Path, new: Path) -> T:
    """Return the value with one folder's path in place of another's, in all of its texts."""
    pattern = _path_pattern(old)

    def walk(part: Any) -> Any:
        if isinstance(part, str):
            # The profile, and so the copy, may lie in the workspace.
            pieces = part.split(str(new)) if new.is_relative_to(old) else [part]
            return str(new).join(pattern.sub(lambda _: str(new), piece) for piece in pieces)
        if isinstance(part, dict):
            return {walk(key): walk(each) for key, each in part.items()}
        if isinstance(part, (list, tuple)):
            items = list(map(walk, part))
            return type(part)(*items) if hasattr(part, "_fields") else type(part)(items)
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{name: walk(each) for name, each in vars(part).items()})
        return part

    return cast(T, walk(value))


class _SeenAtRoot:
    def __init__(self, model: Model, copy: Copy) -> None:
        self.name, self.window, self.vision = model.name, model.window, model.vision
        self.writes_patches, self._model, self._copy = model.writes_patches, model, copy

    def complete(self, request: Request, cancel: CancelToken, emit: Emit) -> Reply:
        reply = self._model.complete(self._copy.outward(request), cancel, emit)
        calls = tuple(map(self._redirect, reply.message.calls))
        return replace(reply, message=replace(reply.message, calls=calls))

    def wire_body(self, request: Request) -> dict[str, Any]:
        return self._model.wire_body(self._copy.outward(request))

    def _redirect(self, call: ToolCall) -> ToolCall:
        with suppress(ValueError):
            arguments = load_json(call.arguments, strict=False)
            if (moved := self._move(arguments)) != arguments:
                return replace(call, arguments=dumps(moved))
        return call

    def _move(self, part: Any, is_place: object = False) -> Any:
        if isinstance(part, dict):
            return {key: self._move(part[key], _PLACE_ARGUMENT.search(key)) for key in part}
        if isinstance(part, list):
            return [self._move(each, is_place) for each in part]
        if isinstance(part, str) and not is_place:
            return _PATCH_HEADER.sub(lambda line: self._copy.inward(line[0]), part)
        return self._copy.inward(part)


def _path_pattern(folder: Path) -> "re.Pattern[str]":
    """Match the folder's path in a text, but not as a part of a longer name."""
    return re.compile(rf"(?<![\w.-]){re.escape(str(folder))}(?![\w-]|\.\w)")


def _require_own_code(check: str, root: Path, tree: Path) -> None:
    """Refuse a check that would test the workspace, and not the copy."""
    pattern, reason = _path_pattern(root), None
    if pattern.search(check.replace(str(tree), "")):
        reason = "it names the workspace's own path"
    for file in _pointers(root, tree):
        with suppress(OSError):
            if pattern.search(file.read_text(errors="replace").replace(str(tree), "")):
                reason = reason or f"{str(file).replace(f'{tree}/', '')} leads there"
    if reason:
        raise UsageError(
            f"The check would test the original in {root}, and not the attempt: {reason}. "
            "Install bubblewrap, or give --setup a command that makes a .venv in the copy, "
            "such as 'uv sync'."
        )


def _environments(tree: Path) -> list[Path]:
    return [file.parent for file in sorted(tree.glob("*/pyvenv.cfg"))]


def _pointers(root: Path, tree: Path) -> Iterator[Path]:
    """Yield the files by which a Python that the check may run could find the workspace."""
    own, found = _environments(tree), filter(None, map(shutil.which, ("python", "python3")))
    # With no environment of its own, the copy has only the workspace's to be tested with.
    prefixes = {*(own or _environments(root)), *(Path(each).parent.parent for each in found)}
    folders = [each for prefix in prefixes for each in prefix.glob("lib/python*/*-packages")]
    if not all((prefix / "pyvenv.cfg").exists() for prefix in prefixes):
        folders += Path(site.getuserbase()).glob("lib/python*/site-packages")
    yield from (file for folder in folders for kind in _POINTERS for file in folder.glob(kind))
    # The scripts of a copied environment start the original's Python.
    yield from (script for prefix in own for script in prefix.glob("bin/activate"))
