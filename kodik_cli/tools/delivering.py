"""At a turn's end: the scratch files that the user will look for in the machine's /tmp."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from kodik_cli.atomic import write_atomically
from kodik_cli.events import Emit, Notice
from kodik_cli.ports import Effects
from kodik_cli.workspace.scratch import TMP, Scratch

Checkpoint = Callable[[Effects], AbstractContextManager[None]]


def deliver(
    scratch: Scratch,
    message: str,
    edited: Collection[Path],
    checkpoint: Checkpoint | None,
    emit: Emit,
) -> None:
    """With a `checkpoint`, writes outside are approved. Without, the user is told where to look."""
    named = list(_named(scratch, message))
    for real in dict.fromkeys([*named, *(sorted(edited) if checkpoint else ())]):
        target, reason = TMP / real.relative_to(scratch.folder), "This session has its own /tmp"
        if checkpoint and _is_plain_file(real):
            try:
                _copy(real, Path(os.path.realpath(target.parent), target.name), checkpoint)
                continue
            except OSError as error:
                reason = f"The machine's /tmp did not take the file ({error.strerror})"
        elif real not in named:
            continue
        emit(Notice(f"{reason}, so {target} is at {real}."))


def _named(scratch: Scratch, message: str) -> Iterator[Path]:
    for path in re.findall(r"(?<![\w./])/tmp/[\w./+-]+", message):
        real = scratch.locate(Path(path.rstrip(".")))
        if scratch.folder in real.parents and os.path.exists(real):
            yield real


def _is_plain_file(path: Path) -> bool:
    """A command could have made it a link to something that the sandbox hides."""
    return os.path.isfile(path) and os.path.realpath(path) == str(path)


def _copy(real: Path, target: Path, checkpoint: Checkpoint) -> None:
    # Anybody can put a link in /tmp.
    if target.is_symlink():
        raise FileExistsError(0, "a link has its name")
    status = real.stat()
    with checkpoint(Effects(writes=(target,))):
        write_atomically(target, real.read_bytes(), mode=status.st_mode & 0o777)
        # While the copy is no newer, the session goes on with its own.
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
