"""Clearing up after killed processes, at the start of a run."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.events import Emit, Notice
from kodik_cli.workspace.root import Workspace

# Settings and memory are small, so a scratch file of this age is no longer being written.
_ABANDONED_SECONDS = 10


def clear_residue(workspace: Workspace, logs: Path, cancel: CancelToken, emit: Emit) -> None:
    if _names(logs):
        from kodik_cli.editing.writing import Writer

        Writer(workspace, logs, cancel, emit).recover()
    for folder in (workspace.root / ".kodik", workspace.root / ".kodik/memory"):
        for name in _names(folder):
            if re.fullmatch(r"\.kodik-[0-9a-f]{12}\.tmp", name):
                with suppress(OSError):
                    _remove_if_abandoned(workspace, folder / name, emit)


def _remove_if_abandoned(workspace: Workspace, path: Path, emit: Emit) -> None:
    if path.resolve() == path and time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
        path.unlink()
        emit(Notice(f"Removed {workspace.display(path)}, which a killed kodik left.", "warning"))


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
