"""One private copy of a workspace, and the way a worker comes to be in it.

With bubblewrap the worker gets a view of the machine in which the copy lies at the workspace's own
path. So kodik's tools, commands in and out of the sandbox, and servers all see the same tree, and
an editable install leads into it. Otherwise the copy is used where it lies: see `elsewhere`.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from kodik_cli.atomic import remove_tree, write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps
from kodik_cli.git import find_work_tree, git_folders
from kodik_cli.isolation.mounting import Bind, hide_lower_layer, mount_copy
from kodik_cli.isolation.repository import freeze
from kodik_cli.options import TurnOptions
from kodik_cli.ports import Model
from kodik_cli.profile.paths import Profile
from kodik_cli.tree.checkout import Checkout, Selection
from kodik_cli.tree.snapshot import Folder, Snapshot
from kodik_cli.tree.state import State, ancestors
from kodik_cli.tree.store import Store
from kodik_cli.values import value
from kodik_cli.workspace.denied import bears_on_search
from kodik_cli.workspace.generated import Tracked, is_cache

T = TypeVar("T")

INCLUDE_FILE = ".worktreeinclude"

# What is not copied shows through an overlay, or is read-only, or is missing from a copy elsewhere.
Method = Literal["overlay", "read-only", "elsewhere"]


@value
class Use:
    """What a copy is in use for. This is a stored format, since a kill leaves it to be sealed."""

    root: str
    method: Method
    began_ns: int
    # The folder of the attempt that works in it. A check has none.
    attempt: str = ""
    # The paths that kodik put there itself, which are no change.
    furnished: tuple[str, ...] = ()


class Copy:
    """The turn fills it, and its worker gets it as a pickle and starts it."""

    def __init__(self, folder: Path, use: Use) -> None:
        self.folder, self.use, self.root = folder, use, Path(use.root)
        self.tree = folder / "tree"
        # The dependencies and bulky ignored paths that it goes without, once it is filled.
        self.missing: list[str] = []
        self.without_rules: list[str] = []
        self._binds: list[Bind] = []

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "checkout"}

    @cached_property
    def checkout(self) -> Checkout:
        return Checkout(self.folder)

    @property
    def path(self) -> Path:
        """Return where the worker finds the copy."""
        return self.root

    def fill(self, snapshot: Snapshot, store: Store, profile: Profile, cancel: CancelToken) -> None:
        """Make it hold the snapshot, with a git state of its own."""
        remove_tree(self.folder / "tmp")
        self.checkout.refresh(snapshot, store, self._selection(store), cancel)
        self.without_rules = self.checkout.folders_without(bears_on_search)
        gaps = self.checkout.gaps()
        repositories = [path for path in gaps if os.path.basename(path) == ".git"]
        borrowed = self._freeze(repositories)
        rest = [path for path in gaps if path not in repositories and not is_cache(path)]
        furnished = self._furnish(rest, borrowed, snapshot, profile)
        self.note_use(furnished=(*repositories, *furnished))

    def note_use(self, **fields: Any) -> None:
        self.use = replace(self.use, **fields)
        write_atomically(self.folder / "use.json", dumps(self.use).encode(), durable=False)

    @contextmanager
    def start(self, profile: Profile) -> Iterator[Path]:
        """Enter the copy, in the worker, and give the path at which the workspace still is."""
        # To git, an overlay is another file system than the repository that it lies in.
        os.environ["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
        yield mount_copy(self.tree, self.root, self._binds, layered=self.use.method == "overlay")

    def set_up(self, options: TurnOptions, changed: list[str], run: Callable[[str], None]) -> None:
        """Get it ready for commands, in the worker. A mounted one has all dependencies already."""

    def inward(self, value: T) -> T:
        """Return the value with the workspace's paths spelled as the worker has to use them."""
        return value

    def outward(self, value: T) -> T:
        """Return the value with the worker's paths spelled as the workspace's."""
        return value

    def for_model(self, model: Model) -> Model:
        """Return a model that is told of the workspace's path, and whose calls act on the copy."""
        return model

    def _freeze(self, repositories: list[str]) -> dict[Path, Path]:
        outer = find_work_tree(self.root)
        trusted = [self.root, *(git_folders(outer) if outer else ())]
        borrowed: dict[Path, Path] = {}
        for path in repositories:
            top = (self.root / path).parent
            folders = git_folders(top)
            # A command could have written a `.git` that leads to any repository on the machine.
            if folders and all(any(map(each.is_relative_to, trusted)) for each in folders):
                borrowed |= freeze(top, self.tree / path, (self.path / path).parent)
        return borrowed

    def _selection(self, store: Store) -> Selection:
        is_layered, tracked = self.use.method == "overlay", Tracked()

        def takes_folder(path: str, folder: Folder) -> bool:
            if folder.zone in ("project", "cache", "git") or not is_layered:
                return folder.zone != "git"
            return tracked.holds(f"{self.root}/{path}")

        def takes_file(path: str, state: State) -> bool:
            is_large = is_layered and state.kind == "file" and store.large_size(state.key)
            return not is_large and os.path.basename(path) != ".git"

        return Selection(self.use.method, takes_folder, takes_file)

    def _furnish(
        self, gaps: list[str], borrowed: dict[Path, Path], snapshot: Snapshot, profile: Profile
    ) -> list[str]:
        """Supply what was not copied, as far as can be, and return the paths made for that."""
        root, is_layered = self.root, self.use.method == "overlay"
        own = [each for each in profile.own_folders if root in each.parents and each.is_dir()]
        binds = [Bind(each, each, is_writable=True) for each in sorted(own)]
        for place in (root / path for path in gaps):
            if is_layered:
                # An overlay does not reach into another file system.
                is_bound = os.path.ismount(place)
            else:
                # A build has to write its output, and can make it again.
                folder = snapshot.get(str(place))
                is_bound = folder.zone != "output" if folder else _is_bulky_file(place, snapshot)
            if is_bound and os.path.exists(place) and not place.is_symlink():
                binds.append(Bind(place, place))
        furnished = [str(bind.target.relative_to(root)) for bind in binds]
        for path in furnished:
            point, is_folder = self.tree / path, (root / path).is_dir()
            (point if is_folder else point.parent).mkdir(parents=True, exist_ok=True)
            if not is_folder:
                point.touch()
        if is_layered:
            above = (folder for path in gaps + furnished for folder in ancestors(path))
            hide_lower_layer(self.tree, {"", *above})
        # The repository that the workspace is only a part of.
        remove_tree(outer := self.folder / "git")
        places = {self.tree: root}
        if (top := find_work_tree(root)) and top != root:
            borrowed = borrowed | freeze(top, outer, top)
            places[outer] = git_folders(top)[0]
            binds.append(Bind(outer, places[outer], is_writable=True))
        for point, source in borrowed.items():
            point.mkdir(parents=True, exist_ok=True)
            copied = next(each for each in places if each in point.parents)
            binds.append(Bind(source, places[copied] / point.relative_to(copied)))
        self._binds = binds
        return furnished


def _is_bulky_file(place: Path, snapshot: Snapshot) -> bool:
    entry = snapshot[str(place.parent)].entries().get(place.name)
    return entry is not None and entry.state.is_uncopied_file
