"""A workspace as one scan saw it, and how two such views differ."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast, get_args

from kodik_cli.atomic import write_atomically
from kodik_cli.tree.state import ABSENT, Change, State, ancestors, hash_content
from kodik_cli.workspace.generated import Role

# "extra" is ignored or denied, and "granted" is outside the workspace. A "worktree" is another
# checkout of the same repository, and is never entered. A folder of any zone but the project's may
# be left closed, for its bulk.
Zone = Literal["project", "extra", "git", "worktree", "granted"] | Role
ROLES: tuple[Role, ...] = get_args(Role)

MEMORY = ".kodik/memory"
_FORMAT = 2


class Entry(NamedTuple):
    # Empty when the file was too fresh for its stamp to vouch for its content.
    stamp: str
    state: State
    # Set for what seems to be generated, unless git tracks it.
    role: Role | None = None


class Folder(NamedTuple):
    """One folder's listing. It stays packed in strings until something in the folder changes."""

    # An "unknown_folder" is closed: it was not entered, and lists nothing.
    state: str
    # Covers the stamps of the folder and of its files. None when one of them was too fresh.
    signature: int | None = None
    # Stands for the ignore rules from above that the listing was made under, and its own.
    outer_rules: int = 0
    rules: int = 0
    # Joined by slashes, which no name holds. `packed` has a word for each.
    names: str = ""
    packed: str = ""
    subfolders: Sequence[str] = ()
    # The subfolders that are ignored or denied.
    ignored: Sequence[str] = ()
    zone: Zone = "project"
    # The size of its copies, by the allowance that they count against.
    charges: Mapping[str, int] = {}
    # It did not fit its allowance, so only what is tracked or required in it has a copy.
    is_sparse: bool = False
    # Of a generated folder: whether git tracks something in it, as of which stamp of the index.
    has_tracked: bool = False
    git_index: int = 0
    # Stands for what the scan had to copy, which matters where something has no copy.
    demands: int = 0
    # Of an ignored folder too large to enter, the paths whose stamps make up its state.
    watched: Sequence[str] = ()
    # Of the root, the generation of the store that has the snapshot's copies.
    generation: int = 0

    @property
    def is_closed(self) -> bool:
        return self.state.startswith("unknown")

    @property
    def has_uncopied(self) -> bool:
        return self.is_closed or "=unknown" in self.packed

    @property
    def role(self) -> Role | None:
        return self.zone if self.zone in ROLES and not self.has_tracked else None

    def zone_of(self, subfolder: str) -> Zone:
        """Return the zone that a subfolder has, unless its own name or contents tell another."""
        if subfolder == ".git":
            return "git"
        return "extra" if subfolder in self.ignored else self.zone

    def entries(self) -> dict[str, Entry]:
        words = (word.split("=") for word in self.packed.split())
        return {
            name: Entry(stamp, State.decode(state), cast(Role, role) or None)
            for name, (stamp, state, role) in zip(self.names.split("/"), words, strict=False)
        }

    def with_entries(self, entries: dict[str, Entry]) -> "Folder":
        words = (
            f"{stamp}={state.encode()}={role or ''}" for stamp, state, role in entries.values()
        )
        return self._replace(names="/".join(entries), packed=" ".join(words))

    def paths(self, path: str) -> Iterator[tuple[str, Entry]]:
        """Yield the folder itself, which is at `path`, and then its files."""
        yield path, Entry("", State.decode(self.state), self.role)
        for name, entry in self.entries().items():
            yield os.path.join(path, name), entry

    def states(self, path: str) -> Iterator[tuple[str, State]]:
        return ((each, entry.state) for each, entry in self.paths(path))


# By absolute path. A folder in which nothing changed is the same object in the next snapshot.
Snapshot = dict[str, Folder]

_NO_ENTRY = Entry("", ABSENT)
_content = attrgetter("state", "names", "packed")


def load_snapshot(file: Path) -> Snapshot:
    """Return the saved snapshot, or an empty one when the file is missing or damaged."""
    try:
        stored = json.loads(file.read_bytes())
        if stored.get("format") != _FORMAT:
            return dict(each for path in stored for each in _converted(path, stored[path]))
        return {path: Folder(*fields) for path, fields in stored["folders"].items()}
    except (FileNotFoundError, ValueError, TypeError, AttributeError, LookupError):
        return {}


def _converted(path: str, fields: list[Any]) -> Iterator[tuple[str, Folder]]:
    """Convert a folder that 0.1.0 or 0.2.0 saved. It may be all that is left of a killed turn."""
    state, _, _, _, names, packed, subfolders, ignored, closed, *later = fields
    zone, _, _, watched, generation = later or ("project", 0, 0, (), 0)
    words = (word + ("=cache" if word.endswith(":rebuildable") else "=") for word in packed.split())
    folder = Folder(state, None, 0, 0, names, " ".join(words), subfolders, ignored)
    folder = folder._replace(watched=watched, generation=generation)
    yield path, folder._replace(zone="cache" if zone == "rebuildable" else cast(Zone, zone))
    for name, stamp in closed:
        yield os.path.join(path, name), Folder(State("unknown_folder", key=stamp).encode())


def save_snapshot(file: Path, snapshot: Snapshot) -> None:
    text = json.dumps({"format": _FORMAT, "folders": snapshot}, separators=(",", ":"))
    write_atomically(file, text.encode(), mode=0o600)


def generation_of(snapshot: Snapshot) -> int:
    """Return the generation of the store that has its copies. The root is its first folder."""
    return next((folder.generation for folder in snapshot.values()), -1)


def is_memory(path: str) -> bool:
    """Tell whether a path from the root is the project's memory, in it, or the folder above it."""
    return f"{path}/".startswith(f"{MEMORY}/") or path == os.path.dirname(MEMORY)


def fingerprint_of(snapshot: Snapshot) -> str:
    """Return a digest that stays the same while nothing that a check could read is touched."""
    parts = [
        f"{path}\0{folder.state}\0{folder.names}\0{folder.packed}"
        for path, folder in snapshot.items()
        if folder.zone not in ("git", "cache") and not path.endswith(MEMORY)
    ]
    return hash_content(os.fsencode("\0".join(sorted(parts))))


def roots_of(snapshot: Snapshot) -> list[str]:
    """Return the workspace's root, and then the granted folders that were scanned beside it."""
    granted = (path for path, folder in snapshot.items() if folder.zone == "granted")
    return [*islice(snapshot, 1), *(p for p in granted if os.path.dirname(p) not in snapshot)]


def digests_in(snapshot: Snapshot) -> set[str]:
    states = (entry.state for folder in snapshot.values() for entry in folder.entries().values())
    return {state.key for state in states if state.has_content}


def differences(old: Snapshot, new: Snapshot) -> list[Change]:
    """Return the changes, sorted. A path that was there keeps the role that it had."""
    before, after = _paths_apart(old, new), _paths_apart(new, old)
    # What lies in a folder that one scan did not enter is unknown there, not absent.
    entries = chain(before.items(), after.items())
    closed = {path for path, entry in entries if entry.state.kind == "unknown_folder"}
    changes = []
    for path in before.keys() | after.keys():
        was, now = before.get(path, _NO_ENTRY), after.get(path, _NO_ENTRY)
        if was.state != now.state and (not closed or closed.isdisjoint(ancestors(path))):
            role = now.role if was is _NO_ENTRY else was.role
            changes.append(Change(path, was.state, now.state, role=role))
    return sorted(changes)


def _paths_apart(snapshot: Snapshot, other: Snapshot) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for path, folder in snapshot.items():
        twin = other.get(path)
        if folder is not twin and not (twin and _content(folder) == _content(twin)):
            entries.update(folder.paths(path))
    return entries
