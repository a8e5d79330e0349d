"""A workspace as one scan saw it, and how two such views differ."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from kodik_cli.atomic import write_atomically
from kodik_cli.tree.state import ABSENT, REBUILDABLE, Change, State, ancestors

# "extra" is ignored or denied. It and "git" are covered within bounds of their own, so that their
# bulk cannot crowd the project out. In "rebuildable", only what git tracks is covered.
Zone = Literal["project", "extra", "git", "rebuildable"]


class Entry(NamedTuple):
    # Empty when the file was too fresh for its stamp to vouch for its content.
    stamp: str
    state: State


class Folder(NamedTuple):
    """One folder's listing. It stays packed in strings until something in the folder changes."""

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
    # Only in snapshots of 0.1.0: the folders that were not entered, each with a stamp.
    samples: Sequence[Sequence[str]] = ()
    zone: Zone = "project"
    # The size of those of its copies that count against the bound for extras.
    extra_bytes: int = 0
    # In the rebuildable zone, the stamp of git's index.
    git_index: int = 0
    # Of a folder too large to enter, the paths whose stamps make up its state.
    watched: Sequence[str] = ()
    # Of the root, the generation of the store that has the snapshot's copies.
    generation: int = 0

    def zone_of(self, subfolder: str) -> Zone:
        if subfolder == ".git":
            return "git"
        return "extra" if subfolder in self.ignored else self.zone

    def entries(self) -> dict[str, Entry]:
        words = (word.split("=") for word in self.packed.split())
        return {
            name: Entry(stamp, State.decode(state))
            for name, (stamp, state) in zip(self.names.split("/"), words, strict=False)
        }

    def with_entries(self, entries: dict[str, Entry]) -> "Folder":
        packed = " ".join(f"{stamp}={state.encode()}" for stamp, state in entries.values())
        return self._replace(names="/".join(entries), packed=packed)

    def states(self, path: str) -> Iterator[tuple[str, State]]:
        yield path, State.decode(self.state)
        for name, entry in self.entries().items():
            yield os.path.join(path, name), entry.state
        for name, stamp in self.samples:
            yield os.path.join(path, name), State("unknown_folder", key=stamp)


# By absolute path. A folder in which nothing changed is the same object in the next snapshot.
Snapshot = dict[str, Folder]


def load_snapshot(file: Path) -> Snapshot:
    """Empty when the file is missing or damaged."""
    try:
        return {path: Folder(*fields) for path, fields in json.loads(file.read_bytes()).items()}
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return {}


def save_snapshot(file: Path, snapshot: Snapshot) -> None:
    write_atomically(file, json.dumps(snapshot, separators=(",", ":")).encode(), mode=0o600)


def generation_of(snapshot: Snapshot) -> int:
    """That of the store which has its copies. The root is a snapshot's first folder."""
    return next((folder.generation for folder in snapshot.values()), -1)


def digests_in(snapshot: Snapshot) -> set[str]:
    states = (entry.state for folder in snapshot.values() for entry in folder.entries().values())
    return {state.key for state in states if state.has_content}


def uncopied_in(snapshot: Snapshot) -> dict[str, State]:
    """The files and folders that are worth a copy and have none."""
    return {
        path: state
        for top, folder in snapshot.items()
        if "=unknown:1" in folder.packed or folder.watched
        for path, state in folder.states(top)
        if state.is_uncopied_file or (state.kind == "unknown_folder" and state.mode)
    }


def differences(old: Snapshot, new: Snapshot) -> list[Change]:
    before, after = _states_apart(old, new), _states_apart(new, old)
    # What lies in a folder that one scan did not enter is unknown there, not absent.
    closed = {
        path
        for states in (before, after)
        for path, state in states.items()
        if state.kind == "unknown_folder"
    }
    return [
        Change(path, before.get(path, ABSENT), after.get(path, ABSENT))
        for path in sorted({path for path, _ in before.items() ^ after.items()})
        if not closed or closed.isdisjoint(ancestors(path))
        if before.get(path, ABSENT) not in REBUILDABLE
        if after.get(path) not in REBUILDABLE or path in before
    ]


def _states_apart(snapshot: Snapshot, other: Snapshot) -> dict[str, State]:
    states: dict[str, State] = {}
    for path, folder in snapshot.items():
        if folder is not other.get(path):
            states.update(folder.states(path))
    return states
