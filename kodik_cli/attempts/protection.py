"""Keeping protected files as they are through a turn.

Tools are refused, and bubblewrap shows the files read-only. What a command changes all the same,
as by making a new file that matches, is put back as soon as the command has ended.
"""

import os
import stat
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kodik_cli.atomic import write_atomically
from kodik_cli.attempts.listing import Listing, list_tree
from kodik_cli.attempts.merge import parents
from kodik_cli.attempts.pack import FOLDER
from kodik_cli.attempts.snapshot import Changes, Snapshot, changed_files, overwrite
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.errors import ToolError
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.paths import Profile
from kodik_cli.text import some_of

_MAX_MOUNTS = 300
_NEVER = CancelToken()


class Protection:
    def __init__(
        self,
        protected: Protected,
        root: Path,
        profile: Profile,
        busy: Callable[[], bool],
        emit: Emit,
    ) -> None:
        """`busy` says that commands run in the background."""
        self._busy, self._was_busy = busy, False
        self._protected, self._root, self._profile, self._emit = protected, root, profile, emit
        self._lock = threading.RLock()
        self._originals: Snapshot | None = None
        self._read_only: set[str] = set()
        self._commands = 0
        # Whether every command so far has seen `read_only` as such.
        self._is_sealed = True
        self._unsaid: list[str] = []
        # False once somebody outside the turn has changed a protected file.
        self.is_unchanged = True
        # Grows whenever a file that was there has had to be put back.
        self.repairs = 0

    def refuse(self, writes: Sequence[Path]) -> None:
        inside = (str(p.relative_to(self._root)) for p in writes if p.is_relative_to(self._root))
        if name := next(filter(self._protected.covers, inside), None):
            raise ToolError(f"Refused: the user has protected {name}. Do the task without that.")

    def read_only(self) -> list[Path]:
        """The fewest files and folders that hold the protected files."""
        with self._lock:
            found: set[str] = set()
            for path, member in self._snapshot().pack.members.items():
                protected, is_folder = self._protected, member.kind == "folder"
                is_covered = protected.covers_all_in(path) if is_folder else protected.covers(path)
                if member.kind != "link" and is_covered and found.isdisjoint(parents(path)):
                    found.add(path)
            self._read_only = set(sorted(found)[:_MAX_MOUNTS])
            return [self._root / path for path in self._read_only]

    @contextmanager
    def guarding(self, *, has_mounts: bool) -> Iterator[None]:
        """Around a command, or a wait for one."""
        with self._lock:
            self._snapshot()
            self._settle(is_turns_doing=bool(self._commands) or self._was_busy)
            self._is_sealed &= has_mounts
            self._commands += 1
        try:
            yield
        finally:
            with self._lock:
                self._commands -= 1
                self._was_busy = self._busy()
                self._settle(is_turns_doing=True)

    def _settle(self, *, is_turns_doing: bool) -> None:
        """Take back what the turn changed. What its user changed is the original from now on."""
        with self._lock:
            if self._originals is None:
                return
            changes = self._changes(self._originals)
            ours = {path: changes[path] for path in changes if is_turns_doing and self._open(path)}
            if ours:
                self._put_back(ours)
            if len(ours) < len(changes):
                self.is_unchanged = False
                self._originals.discard()
                self._originals = None
                self._snapshot()

    def remark(self) -> str:
        """What the model has yet to be told."""
        with self._lock:
            names, self._unsaid = some_of(dict.fromkeys(self._unsaid)), []
        return names and f"The user has protected {names}, so kodik took that change back."

    def close(self) -> None:
        """After the turn's commands have ended."""
        self._settle(is_turns_doing=self._was_busy)
        if self._originals:
            self._originals.discard()

    def _open(self, path: str) -> bool:
        """Whether a command could have changed it."""
        return not self._is_sealed or self._read_only.isdisjoint((path, *parents(path)))

    def _snapshot(self) -> Snapshot:
        if self._originals is None:
            listing = self._list()
            files = [path for path in listing.entries if self._protected.covers(path)]
            wanted = {*files, *(parent for path in files for parent in parents(path))}
            entries = {path: each for path, each in listing.entries.items() if path in wanted}
            self._profile.tasks.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = self._profile.tasks / f"protected-{os.urandom(6).hex()}.pack"
            self._originals = Snapshot(self._root, Listing(entries, set(), {}), file, _NEVER)
            # It is read through its descriptor, so a kill leaves nothing behind.
            self._originals.reading.result()
            file.unlink()
        return self._originals

    def _list(self) -> Listing:
        known = self._originals.pack if self._originals else {}

        def is_wanted(path: str) -> bool:
            return path in known or self._protected.enters(path)

        return list_tree(self._root, self._profile.own_folders, is_wanted, asks_git=False)

    def _changes(self, originals: Snapshot) -> Changes:
        listing = self._list()
        entries = {
            path: status
            for path, status in listing.entries.items()
            if path in originals.pack
            or (not stat.S_ISDIR(status.st_mode) and self._protected.covers(path))
        }
        return originals.changes_in_place(listing._replace(entries=entries))

    def _put_back(self, changes: Changes) -> None:
        # A person may have saved the file while the command ran, so nothing is thrown away.
        stamp = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(3).hex()}"
        kept = self._profile.base / "replaced" / stamp
        for path, (_, new) in changes.items():
            if new and new.kind == "file":
                write_atomically(kept / path, new.data, mode=0o600)
        overwrite(self._root, {path: old for path, (old, _) in changes.items()})
        self.repairs += any(old not in (None, FOLDER) for old, _ in changes.values())
        if names := changed_files(changes):
            self._unsaid += names
            text = f"A command changed the protected {some_of(names)}, and kodik took that back."
            where = f" What it wrote is in {kept}." if kept.exists() else ""
            self._emit(Notice(text + where, "warning"))
