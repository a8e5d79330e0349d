"""Earlier versions of memory entries, kept so that forgetting or replacing one can be undone.

They are in the profile, where no commit and no request takes them. Each is the entry's file as it
was, in a folder that is named for the time at which it was replaced.
"""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import remove_tree, write_atomically
from kodik_cli.memory.entries import Entry, load_entries, named
from kodik_cli.memory.sources import Scope, Sources
from kodik_cli.profile.blobs import digest_of


class EntryVersion(NamedTuple):
    # Its path is that of the copy.
    entry: Entry
    # Among the versions of its name, 1 is the newest.
    number: int
    replaced_at: float

    def erase(self) -> None:
        remove_tree(self.entry.path.parent)


def keep_version(sources: Sources, scope: Scope, path: Path) -> None:
    """Copy an entry's file into the history. Call it before the file is replaced or removed."""
    sources.profile.create()
    copy = _folder(sources, scope) / str(time.time_ns()) / path.name
    write_atomically(copy, sources.reach(path).read_bytes(), mode=0o600)


def load_versions(sources: Sources, scope: Scope, name: str | None = None) -> list[EntryVersion]:
    """Return the earlier versions of one entry, or of all, the newest first."""
    versions: list[EntryVersion] = []
    counts: dict[str, int] = {}
    for folder in reversed(sources.children(_folder(sources, scope), "global")):
        for entry in load_entries(sources, "global", folder) if folder.name.isdecimal() else ():
            if name is None or named([entry], name):
                key = (name or entry.name).casefold()
                counts[key] = counts.get(key, 0) + 1
                at = int(folder.name) / 1e9
                versions.append(EntryVersion(replace(entry, scope=scope), counts[key], at))
    return versions


def _folder(sources: Sources, scope: Scope) -> Path:
    key = digest_of(os.fsencode(sources.project)) if scope == "project" else scope
    return sources.profile.root / "memory-history" / key
