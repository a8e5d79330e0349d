"""A batch on disk: its name, its tasks, and a small file for each task that has begun.

These are stored formats: keep the fields' names, and give a new one a default.
"""

import json
import os
import time
from contextlib import suppress
from dataclasses import field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from kodik_cli.atomic import write_atomically
from kodik_cli.codec import decode, dumps
from kodik_cli.errors import ConflictError, NotFoundError, StorageError
from kodik_cli.messages import Usage
from kodik_cli.options import Budget, TurnOptions
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.database import Database
from kodik_cli.profile.locks import is_locked, locked, try_lock
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.store import get_session, new_id
from kodik_cli.text import did_you_mean
from kodik_cli.values import value

T = TypeVar("T")
State = Literal["pending", "running", "passed", "unchanged", "failed", "skipped"]
GOOD: tuple[State, ...] = ("passed", "unchanged")


@value
class Task:
    id: str
    message: str
    options: TurnOptions
    needs: tuple[str, ...] = ()
    # The program that does the work, unless the agent does.
    command: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        """Return a digest of what it is to do, and of where its work is to go."""
        where = self.options.isolation.applies, self.options.isolation.branch
        return digest_of(dumps([self.message, self.command, *where]).encode())


@value
class Plan:
    """All that a run needs, so that a retry and a background process need no list."""

    tasks: tuple[Task, ...]
    # The folder that the tasks run in, from the workspace's root.
    folder: str = "."
    jobs: int = 1
    budget: Budget = field(default_factory=Budget)
    max_pause: float = 3600


@value
class Item:
    """What has become of a task. It is stored as `running` before its session is made.

    From then on the session and its attempts say what holds, until the ending is stored here too.
    """

    fingerprint: str
    state: State = "pending"
    reason: str | None = None
    session_id: str | None = None
    changed_files: tuple[str, ...] = ()
    branch: str | None = None
    commit: str | None = None
    # Of all its sessions. As it is stored, a running item goes without those of its last.
    usage: Usage = field(default_factory=Usage)
    steps: int = 0


@value
class _Label:
    name: str
    root: str
    # When it last got a plan. One that was refused has none.
    began_at: float = 0
    # One of its sessions, since those follow a project that moves.
    session_id: str = ""
    # Why it is paused, or why its last run left tasks undone.
    reason: str | None = None


class Batch:
    def __init__(self, profile: Profile, database: Database, folder: Path) -> None:
        self.profile, self.database, self.folder = profile, database, folder
        self.label = _read(_Label, folder / "label.json")
        self.name, self.root = self.label.name, Path(self.label.root)
        with suppress(NotFoundError):
            self.root = get_session(database, self.label.session_id).workspace

    @classmethod
    def all(cls, profile: Profile, database: Database, root: Path | None) -> list["Batch"]:
        """Return a workspace's batches, or everybody's: the running and then the latest first."""
        begun = (each for each in cls._stored(profile, database, root) if each.label.began_at)
        return sorted(begun, key=lambda it: (not it.is_running(), -it.label.began_at))

    @classmethod
    def _stored(cls, profile: Profile, database: Database, root: Path | None) -> list["Batch"]:
        labels = profile.root.glob("batches/*/label.json")
        found = (cls(profile, database, file.parent) for file in labels)
        return [batch for batch in found if root in (None, batch.root)]

    @classmethod
    def find(cls, profile: Profile, database: Database, root: Path, name: str | None) -> "Batch":
        batches = {batch.name: batch for batch in cls.all(profile, database, root)}
        if found := next(iter(batches.values()), None) if name is None else batches.get(name):
            return found
        hint = (name and did_you_mean(name, batches)) or " See `kodik batch list`."
        raise NotFoundError(f"This workspace has no batch{f' {name}' if name else ''}.{hint}")

    @classmethod
    def open(cls, profile: Profile, database: Database, root: Path, name: str) -> "Batch":
        """Return the workspace's batch of that name, which is made if there is none."""
        with locked(profile.root / "batches" / "lock"):
            for batch in cls._stored(profile, database, root):
                if batch.name == name:
                    return batch
            folder = profile.root / "batches" / new_id()
            _write(folder / "label.json", _Label(name, str(root)))
            return cls(profile, database, folder)

    def is_running(self) -> bool:
        return is_locked(self.folder / "lock")

    def lock(self) -> int:
        """Return the descriptor that makes this process the batch's one runner."""
        if (descriptor := try_lock(self.folder / "lock")) is None:
            raise ConflictError(
                f"The batch {self.name} is running. See `kodik batch status`, or stop it."
            )
        return descriptor

    def plan(self) -> Plan:
        return _read(Plan, self.folder / "plan.json")

    def save_plan(self, plan: Plan) -> None:
        _write(self.folder / "plan.json", plan)
        self.relabel(root=str(self.root), began_at=time.time(), reason=None)

    def item(self, task: Task) -> Item:
        file = self._item_file(task)
        return _read(Item, file) if file.exists() else Item(task.fingerprint)

    def save_item(self, task: Task, item: Item) -> None:
        _write(self._item_file(task), item)

    def relabel(self, **changes: Any) -> None:
        self.label = replace(self.label, **changes)
        _write(self.folder / "label.json", self.label)

    def _item_file(self, task: Task) -> Path:
        # Some disks take names that differ only in case for one.
        return self.folder / "items" / f"{digest_of(os.fsencode(task.id))[:24]}.json"


def _read(kind: type[T], file: Path) -> T:
    try:
        return decode(kind, json.loads(file.read_bytes()))
    except (ValueError, TypeError, AttributeError):
        raise StorageError(f"{file} is damaged. Mend it, or move its batch away.") from None


def _write(file: Path, content: object) -> None:
    write_atomically(file, dumps(content).encode(), mode=0o600)
