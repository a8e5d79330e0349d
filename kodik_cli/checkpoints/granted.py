"""What commands change in the folders of `--allow-write`, which no scan of the workspace sees."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kodik_cli.checkpoints.edit import Edit
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.checkpoints.observe import unscanned
from kodik_cli.tree.state import ABSENT, Change, Keep, read_state
from kodik_cli.tree.store import Store

# All of a folder is read around each command, so it has to be small.
MAX_ENTRIES = 2000
MAX_BYTES = 64 * 1024**2


class GrantedFolders:
    """Journals one command as an edit of all that the folders hold, under the store's lock."""

    def __init__(
        self,
        batch: Batch,
        store: Store,
        keep: Keep,
        folders: Sequence[Path],
        left_out: Collection[Path],
    ) -> None:
        self._batch, self._store, self._keep, self._left_out = batch, store, keep, left_out
        outermost = (folder for folder in folders if set(folders).isdisjoint(folder.parents))
        self._before = {folder: entries_of(folder, left_out) for folder in outermost}
        paths = (path for entries in self._before.values() for path in entries or ())
        self._edit = Edit(batch, store, keep, paths)

    def confirm(self) -> bool:
        """Whether anything is known to have changed."""
        made: list[Change] = []
        unseen = []
        for folder, before in self._before.items():
            after = None if before is None else entries_of(folder, self._left_out)
            if before is None or after is None:
                unseen.append(unscanned(folder))
            else:
                new = map(str, sorted({*after} - {*before}))
                made += (Change(path, ABSENT, read_state(path, self._keep)) for path in new)
        self._store.commit()
        self._batch.add([*made, *unseen])
        return self._edit.confirm() or bool(made)


def uncopied_in(folders: Sequence[Path], left_out: Collection[Path]) -> Iterator[Path]:
    for folder in folders:
        entries = entries_of(folder, left_out)
        yield from [folder] if entries is None else (p for p in entries if p.name == ".git")


def entries_of(folder: Path, left_out: Collection[Path]) -> list[Path] | None:
    """The folder and all beneath it, short of what is in a `.git`. None when that is too much."""
    if any(map(folder.is_relative_to, left_out)):
        return []
    entries, size = [folder], 0
    for path in entries:
        with suppress(OSError):
            if path.is_dir() and not path.is_symlink() and path.name != ".git":
                entries += (each for each in path.iterdir() if each not in left_out)
            else:
                size += os.lstat(path).st_size
        if len(entries) > MAX_ENTRIES or size > MAX_BYTES:
            return None
    return entries
