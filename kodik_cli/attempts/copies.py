"""One private copy of a workspace, and the way a process is started in it.

With bubblewrap the process gets a view of the machine in which the copy lies at the workspace's
own path. So kodik's tools, commands in and out of the sandbox, and servers all see the same tree,
and an editable install leads into it. Otherwise the copy is used where it lies.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from kodik_cli.attempts.pack import Version
from kodik_cli.attempts.snapshot import Changes, Snapshot, overwrite
from kodik_cli.cancel import CancelToken
from kodik_cli.git import git_folders, work_trees
from kodik_cli.processes.programs import succeeds, system_program
from kodik_cli.sandbox.choice import detect_backend

# Dependencies are overlays, or are read-only, or the copy stays elsewhere without them.
Method = Literal["overlay", "read-only", "elsewhere"]
# They are many, and Python does without them.
_PASSED_OVER = "__pycache__"
_CACHES = ("cache", "__pycache__", ".vite", ".vite-temp", ".vitest", ".tmp", ".hypothesis", ".lock")


class Copy:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tree = folder / "tree"
        # What it was made from.
        self.base = folder / "base.pack"
        # For each overlay, what was written to it.
        self._layers = folder / "layers"
        self._origin = folder / "origin"

    def fill(self, snapshot: Snapshot, changes: Changes, cancel: CancelToken) -> None:
        snapshot.copy_to(self.tree, cancel)
        overwrite(self.tree, {path: new for path, (_, new) in changes.items()})
        self._origin.symlink_to(snapshot.root)
        try:
            os.link(snapshot.file, self.base)
        except OSError:
            shutil.copyfile(snapshot.file, self.base)

    def mounting(self, snapshot: Snapshot, method: Method) -> list[str]:
        """The start of a command line that runs a program with the copy at the workspace's path."""
        root = snapshot.root
        command = [*_whole_machine(), "--bind", str(self.tree), str(root)]
        for path, bulk in list(snapshot.listing.bulk.items()):
            real = str(root / path)
            if os.path.basename(path) == _PASSED_OVER:
                continue
            (self.tree / path).parent.mkdir(parents=True, exist_ok=True)
            if bulk in ("rebuildable", "ignored") and method == "overlay" and os.path.isdir(real):
                command += _overlay(real, self._layers / path)
            else:
                command += ["--bind-try" if bulk == "profile" else "--ro-bind-try", real, real]
        for folder in {each for top in work_trees(root)[:1] for each in git_folders(top)}:
            if not folder.is_relative_to(root):
                command += ["--ro-bind-try", str(folder), str(folder)]
        return [*command, "--chdir", str(root), "--"]

    def as_in_workspace(self, version: Version) -> Version:
        """A copy that lies elsewhere has its absolute links lead into itself."""
        inside = os.fsencode(self.tree)
        if version.kind != "link" or not (version.data + b"/").startswith(inside + b"/"):
            return version
        root = os.readlink(os.fsencode(self._origin))
        return version._replace(data=root + version.data.removeprefix(inside))

    def changed_overlays(self) -> Iterator[str]:
        """Those in which more than caches changed."""
        for parent, folders, _ in os.walk(self._layers):
            if ".upper" in folders:
                folders.clear()
                if any(_written(f"{parent}/.upper")):
                    yield os.path.relpath(parent, self._layers)


def choose_method(scratch: Path) -> Method:
    """By trying, in a folder on the disk of the copies. The sandbox has to work inside."""
    backend = detect_backend()
    if backend is None or not backend.mounts:
        return "elsewhere"
    lower = scratch / "lower"
    lower.mkdir(parents=True)
    inner = [*_whole_machine(), "--unshare-pid", "--unshare-net", "--proc", "/proc", "/bin/true"]
    if succeeds([*_whole_machine(), *_overlay(str(lower), scratch), *inner]):
        return "overlay"
    return "read-only" if succeeds([*_whole_machine(), *inner]) else "elsewhere"


def _whole_machine() -> list[str]:
    return [system_program("bwrap"), "--dev-bind", "/", "/"]


def _overlay(folder: str, layer: Path) -> list[str]:
    upper, work = layer / ".upper", layer / ".work"
    for each in (upper, work):
        each.mkdir(parents=True)
    with suppress(OSError):
        shutil.copymode(folder, upper)
    return ["--overlay-src", folder, "--overlay", str(upper), str(work), folder]


def _written(upper: str) -> Iterator[str]:
    for _, folders, files in os.walk(upper):
        folders[:] = [name for name in folders if not name.endswith(_CACHES)]
        yield from (name for name in files if not name.endswith(_CACHES))
