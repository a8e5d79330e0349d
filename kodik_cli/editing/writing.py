"""Changing files all or none, beside other writers, in a process that may be killed."""

import json
import os
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kodik_cli.atomic import sync_directory, write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.editing import file_locks
from kodik_cli.editing.file_locks import InPlace, Lock, has_identity, is_named, lock_files, try_lock
from kodik_cli.editing.write_steps import Overwrite, StaleError, Swap, Write
from kodik_cli.errors import ToolError
from kodik_cli.events import Emit, Notice
from kodik_cli.text import some_of
from kodik_cli.workspace.root import Workspace

# Before the first of these, no file has been touched.
BEGUN, MADE, UNDONE = b"b", b"m", b"u"

LOCK_SECONDS = 30

Step = Swap | Overwrite


class WriteLog(NamedTuple):
    """Logs a change ahead: a line of JSON, the old and new bytes, and a letter for each stage.

    It lives in the profile, since one in the workspace could come with a clone and name any file.
    """

    file: BinaryIO
    path: Path
    writes: Sequence[Write]
    in_place: list[bool]
    # Those that the change creates, outermost first.
    folders: list[Path]

    @classmethod
    def begin(
        cls, logs: Path, root: Path, writes: Sequence[Write], in_place: list[bool], stack: ExitStack
    ) -> "WriteLog":
        parents = {parent for write in writes for parent in write.path.parents}
        folders = sorted(parent for parent in parents if not os.path.lexists(parent))
        contents = [data for write in writes for data in (write.old, write.new)]
        header = {
            "root": str(root),
            "paths": [str(write.path) for write in writes],
            "in_place": in_place,
            "sizes": [None if data is None else len(data) for data in contents],
            "folders": list(map(str, folders)),
        }
        file, path = _create(logs, stack)
        try:
            file.writelines([json.dumps(header).encode() + b"\n", *filter(None, contents)])
            file.flush()
        except OSError:
            path.unlink()
            raise
        return cls(file, path, writes, in_place, folders)

    @classmethod
    def adopt(cls, path: Path, stack: ExitStack) -> "tuple[WriteLog, bytes] | None":
        """Take over a log whose process is gone, and return it with its last stage."""
        try:
            file = stack.enter_context(path.open("r+b"))
        except FileNotFoundError:
            return None
        if not (try_lock(file.fileno()) and is_named(file.fileno(), path)):
            return None
        try:
            header = json.loads(file.readline())
        except ValueError:
            path.unlink()
            return None
        contents = [None if size is None else file.read(size) for size in header["sizes"]]
        writes = list(map(Write, map(Path, header["paths"]), contents[::2], contents[1::2]))
        folders = list(map(Path, header["folders"]))
        return cls(file, path, writes, header["in_place"], folders), file.read()[-1:]

    def steps(self, locks: dict[Path, Lock]) -> list[Step]:
        return [
            Overwrite(write, locks.get(write.path))
            if self.in_place[number]
            else Swap(write, write.path.with_name(f".kodik-{self.path.name}-{number}.tmp"))
            for number, write in enumerate(self.writes)
        ]

    def reach(self, stage: bytes, *, durable: bool = False) -> None:
        os.write(self.file.fileno(), stage)
        if durable:
            os.fsync(self.file.fileno())
            sync_directory(self.path.parent)


def logs_about(folder: Path, paths: Sequence[Path], root: Path | None = None) -> Iterator[Path]:
    """Yield the logs that name one of `paths`, or belong to the workspace at `root`."""
    for name in os.listdir(folder) if folder.is_dir() else ():
        with suppress(FileNotFoundError), (folder / name).open("rb") as file:
            try:
                header = json.loads(file.readline())
            except ValueError:
                # Being written, or cut off before anything else was done.
                header = {"root": str(root), "paths": []}
            is_inside = root and header["root"] == str(root)
            if is_inside or any(Path(path) in paths for path in header["paths"]):
                yield folder / name


def _create(folder: Path, stack: ExitStack) -> tuple[BinaryIO, Path]:
    for directory in (folder.parent, folder):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    while True:
        path = folder / os.urandom(6).hex()
        file = stack.enter_context(path.open("xb"))
        # Until it is locked, another process may take it for abandoned.
        if try_lock(file.fileno()) and is_named(file.fileno(), path):
            return file, path


class Writer:
    """Writes files through the logs in `logs`. What must not be lost is kept beside that folder."""

    def __init__(self, workspace: Workspace, logs: Path, cancel: CancelToken, emit: Emit) -> None:
        self._workspace, self._logs, self._cancel, self._emit = workspace, logs, cancel, emit
        self._locks: dict[Path, Lock] = {}

    @contextmanager
    def locked(self, paths: Sequence[Path], in_place: InPlace = has_identity) -> Iterator[None]:
        """Lock these real paths from reading to writing, so that no edit undoes another."""
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            with ExitStack() as stack:
                self.unlink_from_outside(paths)
                try:
                    self._locks = lock_files(paths, stack, in_place)
                except BlockingIOError as error:
                    busy = Path(error.filename)
                else:
                    # The last holder may have died half-way.
                    if not any(logs_about(self._logs, paths)):
                        yield
                        return
                    busy = paths[0]
            for file in logs_about(self._logs, paths):
                self._settle(file)
            if time.monotonic() > deadline:
                raise ToolError(
                    f"{self._names([busy])} has been locked by another process for "
                    f"{LOCK_SECONDS} s. No file was changed."
                )
            self._cancel.sleep(random.uniform(0.001, 0.01))

    def unlink_from_outside(self, paths: Iterable[Path]) -> None:
        """Keep a change to these files from reaching their hard links outside the workspace."""
        root = self._workspace.root
        if copied := [path for path in paths if file_locks.unlink_from_outside(path, root)]:
            names = some_of(map(self._workspace.display, copied))
            self._emit(Notice(f"Copied {names} to spare the hard links outside the workspace."))

    def write(self, writes: Sequence[Write], *, durable: bool = True) -> None:
        """Write within `locked`. After `StaleError` nothing has changed: lock and plan again."""
        if not writes:
            return
        in_place = list(map(self._is_in_place, writes))
        with ExitStack() as stack:
            try:
                log = WriteLog.begin(self._logs, self._workspace.root, writes, in_place, stack)
            except OSError as error:
                raise ToolError(
                    f"{self._logs} cannot be written: {error.strerror}. No file was changed."
                ) from error
            self._carry_out(log, stack, durable)

    def recover(self) -> None:
        """Settle what killed processes left in the workspace, and say so."""
        for file in logs_about(self._logs, (), self._workspace.root):
            try:
                self._settle(file)
            except OSError as error:
                self._warn(f"What a killed edit left could not be cleaned up: {error}. See {file}.")

    def _is_in_place(self, write: Write) -> bool:
        lock = self._locks.get(write.path)
        if (lock is None) != (write.old is None):
            raise StaleError(write.path)
        return lock is not None and lock.in_place and write.new is not None

    def _carry_out(self, log: WriteLog, stack: ExitStack, durable: bool) -> None:
        steps = log.steps(self._locks)
        step, begun = steps[0], []
        try:
            for folder in log.folders:
                folder.mkdir(exist_ok=True)
            for step in _swaps(steps):
                step.stage(stack, durable=durable)
            # One swap is whole by itself, even if the power fails.
            log.reach(BEGUN, durable=durable and (len(steps) > 1 or log.in_place[0]))
            for step in steps:
                begun.append(step)
                step.apply()
            for folder in {step.path.parent for step in steps if durable}:
                sync_directory(folder)
            for step in _swaps(steps):
                step.confirm()
            log.reach(MADE)
        except BaseException as error:
            if isinstance(error, StaleError) and isinstance(step, Overwrite):
                begun.remove(step)
            standing = [done.path for done in reversed(begun) if not self._undo(done)]
            kept = self._close(log, steps, UNDONE if begun else b"")
            if standing:
                raise ToolError(
                    f"Another program changed {self._names(standing)} during the edit, which may "
                    f"or may not be in it now. Read it again. No other file was changed.{kept}"
                ) from error
            if isinstance(error, OSError):
                raise ToolError(
                    f"{self._names([step.path])} cannot be written: {error.strerror}. "
                    "No file was changed."
                ) from error
            raise
        self._close(log, steps, MADE)

    def _settle(self, file: Path) -> None:
        with ExitStack() as stack:
            if not (adopted := WriteLog.adopt(file, stack)):
                return
            log, stage = adopted
            steps = log.steps(self._lock_soon(log, stack))
            if stage == BEGUN and all(step.is_made() for step in steps):
                stage = MADE
            outcome = "The edit is complete." if stage == MADE else "The edit was not made."
            if stage == BEGUN:
                stage, outcome = UNDONE, self._roll_back(steps)
            self._close(log, steps, stage)
        names = self._names([step.path for step in steps])
        self._warn(f"kodik was killed while it wrote {names}, and has cleaned up. {outcome}")

    def _lock_soon(self, log: WriteLog, stack: ExitStack) -> dict[Path, Lock]:
        in_place = dict(zip((write.path for write in log.writes), log.in_place, strict=True))
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            with ExitStack() as attempt:
                try:
                    locks = lock_files(in_place, attempt, in_place.__getitem__)
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise
                else:
                    stack.push(attempt.pop_all())
                    return locks
            self._cancel.sleep(random.uniform(0.001, 0.01))

    def _roll_back(self, steps: list[Step]) -> str:
        outcome = "The part that was written is taken back."
        for step in reversed(steps):
            # A folder on the way may have become a link since.
            if step.path.parent.resolve() == step.path.parent and self._undo(step):
                continue
            outcome += f" {self._names([step.path])} has changed since, and was left alone."
            if step.old is not None:
                outcome += f" What it held before is in {self._keep(step.path, step.old)}."
        return outcome

    def _undo(self, step: Step) -> bool:
        if isinstance(step, Overwrite):
            return step.undo()
        # A program that read the file while a save was displaced will write without that save.
        unseen = step.unseen()
        is_undone = step.undo()
        if unseen and unseen != step.unseen():
            self._keep(step.path, unseen)
        return is_undone

    def _close(self, log: WriteLog, steps: list[Step], stage: bytes) -> str:
        """Remove every trace, and return what was said of saves that had to be kept."""
        with suppress(OSError):
            log.reach(stage)
        said = ""
        for step in _swaps(steps):
            if stage and (unseen := step.unseen()) is not None:
                said += (
                    f" {self._names([step.path])} was saved at the instant that kodik replaced it."
                    f" That version is in {self._keep(step.path, unseen)}."
                )
            step.clean()
        for folder in reversed(log.folders if stage != MADE else []):
            with suppress(OSError):
                folder.rmdir()
        log.path.unlink()
        if said:
            self._warn(said.lstrip())
        return said

    def _keep(self, path: Path, data: bytes) -> Path:
        folder = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(3).hex()}"
        copy = self._logs.with_name("replaced") / folder / path.name
        write_atomically(copy, data, mode=0o600)
        return copy

    def _names(self, paths: list[Path]) -> str:
        return ", ".join(map(self._workspace.display, paths))

    def _warn(self, text: str) -> None:
        self._emit(Notice(text, "warning"))


def _swaps(steps: list[Step]) -> list[Swap]:
    """Return the steps that have a scratch file to make, check and remove."""
    return [step for step in steps if isinstance(step, Swap)]
