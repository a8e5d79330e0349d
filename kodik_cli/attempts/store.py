"""A session's attempts on disk, each in a numbered folder.

A running attempt has a whole copy of the tree. When it ends, or is found after a kill, it is
sealed: the two versions of each file that it changed are kept, and the copy is removed.
"""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import field, replace
from pathlib import Path

from kodik_cli.atomic import remove_tree, write_atomically
from kodik_cli.attempts.copies import Copy
from kodik_cli.attempts.listing import Bulk, list_tree
from kodik_cli.attempts.pack import Pack, version_at, write_pack
from kodik_cli.attempts.snapshot import Changes, Difference, changed_files, compare
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.codec import decode, dumps
from kodik_cli.errors import ConflictError, NotFoundError, StorageError
from kodik_cli.messages import Usage
from kodik_cli.options import TurnOptions
from kodik_cli.profile.locks import LockedError, locked
from kodik_cli.values import value

# For the process of a killed run, which has yet to end its commands.
_TIMEOUT_SECONDS = 3


@value
class Facts:
    """This is a stored format: keep field names, and give new ones defaults."""

    turn: str
    model: str
    options: TurnOptions
    # Of the tree that it started from.
    fingerprint: str
    # What the copy has only a stand-in for.
    bulk: dict[str, Bulk] = field(default_factory=dict)
    # The lists of globs that were in force.
    protected: tuple[tuple[str, ...], ...] = ()
    # Whether the copy was shown at the workspace's path, with the workspace's dependencies.
    mounted: bool = True
    status: str = "running"
    verified: bool = False
    applied: bool = False
    # Whether an apply has begun to write, and has not ended.
    applying: bool = False
    usage: Usage = field(default_factory=Usage)
    # Until it is sealed, all that git ignored. Then those of its changes.
    ignored: tuple[str, ...] = ()
    # The rest is known once it is sealed.
    sealed: bool = False
    changed_files: tuple[str, ...] = ()
    # The bulky folders and files that it changed, of which nothing is kept.
    left_out: tuple[str, ...] = ()


@value
class AttemptResult:
    """As scripts read it."""

    number: int
    model: str
    status: str
    verified: bool
    applied: bool
    changed_files: list[str]
    usage: Usage


class Attempt:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.number = int(folder.name)
        # All that sealing removes.
        self.work = folder / "work"
        self.lock_file = folder / "lock"

    @property
    def facts(self) -> Facts:
        file = self.folder / "facts.json"
        try:
            return decode(Facts, json.loads(file.read_bytes()))
        except (ValueError, TypeError, AttributeError):
            raise StorageError(f"{file} is damaged. Drop attempt {self.number}.") from None

    def save(self, facts: Facts) -> None:
        write_atomically(self.folder / "facts.json", dumps(facts).encode(), mode=0o600)

    def update(self, **changes: object) -> None:
        self.save(replace(self.facts, **changes))  # type: ignore[arg-type]

    @contextmanager
    def held(
        self, cancel: CancelToken, timeout: float = _TIMEOUT_SECONDS, *, seals: bool = True
    ) -> Iterator["Attempt"]:
        """Sealed, and safe from other processes."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.lock_file, cancel, timeout=timeout))
            except LockedError:
                raise ConflictError(f"Attempt {self.number} is still running.") from None
            if seals:
                self.seal()
            yield self

    def describe(self) -> AttemptResult:
        facts = self.facts
        state = facts.model, facts.status, facts.verified, facts.applied
        return AttemptResult(self.number, *state, list(facts.changed_files), facts.usage)

    def seal(self) -> None:
        """Call it with the lock, once nothing writes to the copy."""
        facts = self.facts
        if not facts.sealed:
            changes, ignored, left_out = self._read_copy(facts)
            versions = (
                (f"{side}/{path}", version)
                for path, difference in changes.items()
                for side, version in difference._asdict().items()
                if version
            )
            write_pack(self.folder / "changes.pack", versions, durable=True)
            self.update(
                status="stopped" if facts.status == "running" else facts.status,
                sealed=True,
                changed_files=tuple(changed_files(changes)),
                ignored=tuple(sorted(ignored & changes.keys())),
                left_out=tuple(left_out),
            )
        remove_tree(self.work)

    def changes(self) -> Changes:
        with closing(Pack(self.folder / "changes.pack")) as pack:
            paths = sorted({name.partition("/")[2] for name in pack})
            return {p: Difference(pack.get(f"old/{p}"), pack.get(f"new/{p}")) for p in paths}

    def state(self, root: Path) -> str:
        """A restore, or git, may have taken back what was applied."""
        facts = self.facts
        if not (facts.applied or facts.applying):
            return "kept"
        with suppress(OSError, StorageError):
            changes = self.changes()
            files = changed_files(changes)
            if files and all(changes[path].old == version_at(root / path) for path in files):
                return "taken back" if facts.applied else "kept"
        return "half applied" if facts.applying else "applied"

    def size(self) -> int:
        total = 0
        for parent, _, names in os.walk(self.folder):
            with suppress(OSError):
                total += sum(os.lstat(f"{parent}/{name}").st_blocks * 512 for name in names)
        return total

    def drop(self) -> None:
        # It is gone once its facts are.
        (self.folder / "facts.json").unlink(missing_ok=True)
        remove_tree(self.folder)

    def _read_copy(self, facts: Facts) -> tuple[Changes, set[str], list[str]]:
        copy = Copy(self.work)
        with closing(Pack(copy.base)) as base:
            now = list_tree(copy.tree, (), base.__contains__, asks_git=False)
            changes, known = compare(base, copy.tree, now), {*base, *facts.bulk}
        protected, bulk = Protected(facts.protected), tuple(f"{path}/" for path in facts.bulk)
        for path, (old, new) in list(changes.items()):
            new = new and copy.as_in_workspace(new)
            changes[path] = Difference(old, new)
            # A kill can come before a protected file is put back.
            is_barred = protected.covers(path) or os.path.basename(path) == ".git"
            if old == new or is_barred or f"{path}/".startswith(bulk):
                del changes[path]
        made = {path: kind for path, kind in now.bulk.items() if path not in known}
        changed = made | {path: facts.bulk[path] for path in copy.changed_overlays()}
        left_out = [path for path in changed if _matters(path, changed[path], facts.mounted)]
        # The copy has no git to ask which files are tracked in spite of a pattern.
        return changes, {*facts.ignored, *(now.ignored - known)}, sorted(left_out)


class Attempts:
    def __init__(self, task_directory: Path) -> None:
        self.folder = task_directory / "attempts"

    def all(self) -> list[Attempt]:
        found = (Attempt(file.parent) for file in self.folder.glob("[0-9]*/facts.json"))
        return sorted(found, key=lambda attempt: attempt.number)

    def get(self, number: object) -> Attempt | None:
        return next((each for each in self.all() if str(each.number) == str(number)), None)

    def find(self, reference: str) -> Attempt:
        """By its number, or `last`."""
        everything = self.all()
        found = everything[-1] if everything and reference == "last" else self.get(reference)
        if found is None:
            raise NotFoundError(f"There is no attempt {reference}. See `kodik attempt list`.")
        return found

    def add(self) -> Attempt:
        """For the holder of the session. No number is used twice, not even after a drop."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.folder / "count").open("ab") as count:
            count.write(b".")
            attempt = Attempt(self.folder / str(count.tell()))
        attempt.folder.mkdir()
        return attempt

    def clear_scraps(self) -> None:
        """For the holder of the session: remove what a kill left before any work was done."""
        for folder in self.folder.glob("*/"):
            if not (folder / "facts.json").exists():
                remove_tree(folder)


def _matters(path: str, kind: Bulk, mounted: bool) -> bool:
    """What a build writes does not, nor what a copy without dependencies has had to install."""
    name = os.path.basename(path)
    return kind != "rebuildable" or (mounted and (name == "node_modules" or "env" in name))
