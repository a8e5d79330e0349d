"""Noticing changes in an ignored folder that has too many files to copy."""

import os
import stat
from collections import deque
from contextlib import suppress
from itertools import islice

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.signatures import stamp_at
from kodik_cli.checkpoints.snapshot import Folder
from kodik_cli.checkpoints.state import State

_MAX_ENTRIES = 1_000_000
_MAX_FOLDERS = 20_000
_SAMPLED_FILES = 128


def survey(path: str, cancel: CancelToken) -> tuple[Folder, int]:
    """With the number of entries met.

    A folder's stamp tells of every file that comes, goes or is replaced there. Only a write in
    place needs the file's own, so a few files stand for the rest.
    """
    folders, entries = [path], 0
    files: list[str] = []
    waiting = deque(folders)
    while waiting and entries < _MAX_ENTRIES:
        cancel.check()
        with suppress(OSError), os.scandir(waiting.popleft()) as listing:
            for entry in islice(listing, _MAX_ENTRIES - entries):
                entries += 1
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                    waiting.append(entry.path)
                elif len(files) < _SAMPLED_FILES:
                    files.append(entry.path)
    watched = [*folders[:_MAX_FOLDERS], *files]
    return Folder(_state(watched), watched=watched), entries


def is_unchanged(surveyed: Folder) -> bool:
    return surveyed.state == _state(list(surveyed.watched))


def _state(watched: list[str]) -> str:
    return State("unknown_folder", stat.S_IFDIR, str(hash(tuple(map(stamp_at, watched))))).encode()
