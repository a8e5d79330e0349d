"""What is mounted over parts of `.git`, so that git works under the sandbox's other mounts."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.git import call_git, git_folders, text_of, work_trees
from kodik_cli.processes.programs import system_program
from kodik_cli.sandbox.backend import Layout
from kodik_cli.sandbox.git_writing import MaskedIndex, by_work_tree

# Where in the scratch store the real objects have to be mounted. Its own are links to there.
KEPT = "kept"


def find_store(top: Path) -> Path | None:
    """The work tree's LFS folder, if it uses one. Only what exists can be mounted over."""
    common = git_folders(top)[-1]
    store = common / "lfs"
    if "filter=lfs" in text_of(top / ".gitattributes"):
        with suppress(OSError):
            moved = call_git(system_program("git"), top, ["config", "--path", "lfs.storage"]).stdout
            if moved.strip():
                store = Path(os.path.realpath(common / os.fsdecode(moved.strip())))
            else:
                store.mkdir(exist_ok=True)
    return store if os.path.isdir(store) and not os.path.islink(store) else None


def make_scratch_store(store: Path, scratch: Path) -> Path:
    """Always a new folder, since commands may have left links in an earlier one."""
    folder = Path(tempfile.mkdtemp(prefix="lfs-", dir=scratch))
    (folder / KEPT).mkdir()
    for real in store.glob("objects/??/??/*"):
        name = real.relative_to(store / "objects")
        link = folder / "objects" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path("../../..", KEPT, name))
    return folder


class StandIn(NamedTuple):
    path: Path
    source: Path
    writable: bool = False


class GitView:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._indexes: dict[Path, MaskedIndex] = {}
        # By work tree: the time of the index that they were made for, and the stand-ins.
        self._stores: dict[Path, tuple[float, list[StandIn]]] = {}

    def stand_ins(self, layout: Layout) -> list[StandIn]:
        root, passed_over = layout.root, [*layout.denied]
        if "stash" in layout.git_verbs:
            # `stash -u` would stop halfway at what it cannot remove.
            passed_over += (path for path in layout.protected() if path.name != ".git")
        names = by_work_tree(root, passed_over)
        if layout.git_writable:
            found = [each for top in names for each in self._exclusions(top, names[top])]
        else:
            found = [each for top in names for each in self._index(top, names[top])]
            found += [each for top in work_trees(root) for each in self._lfs_store(top)]
        return [each for each in found if _is_direct(each.path)]

    def _index(self, top: Path, names: list[str]) -> Iterator[StandIn]:
        if top not in self._indexes:
            self._indexes[top] = MaskedIndex(top, self._scratch / f"index-{len(self._indexes)}")
        if index := self._indexes[top].prepare(names):
            yield StandIn(index, self._indexes[top].copy)

    def _exclusions(self, top: Path, names: list[str]) -> Iterator[StandIn]:
        """A mask is no regular file, so `git add -A` would stop at one that is not ignored."""
        file = git_folders(top)[-1] / "info" / "exclude"
        if not _is_direct(file):
            return
        patterns = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", name) for name in names)
        lines = [text_of(file), *(pattern.replace("\n", "?") for pattern in patterns), ""]
        copy = self._scratch / f"exclude-{os.urandom(4).hex()}"
        with suppress(OSError):
            if not file.exists():
                file.parent.mkdir(exist_ok=True)
                file.touch()
            copy.write_bytes(os.fsencode("\n".join(lines)))
            yield StandIn(file, copy)

    def _lfs_store(self, top: Path) -> list[StandIn]:
        index = git_folders(top)[0] / "index"
        changed = os.path.getmtime(index) if os.path.exists(index) else 0
        if top not in self._stores or self._stores[top][0] != changed:
            self._stores[top] = changed, list(self._make_lfs_store(top))
        return [each for each in self._stores[top][1] if os.path.exists(each.source)]

    def _make_lfs_store(self, top: Path) -> Iterator[StandIn]:
        if store := find_store(top):
            yield StandIn(store, make_scratch_store(store, self._scratch), writable=True)
            if _is_direct(objects := store / "objects"):
                yield StandIn(store / KEPT, objects)


def _is_direct(path: Path) -> bool:
    """A command could have made it a link to something that the sandbox hides."""
    return os.path.realpath(path) == str(path)
