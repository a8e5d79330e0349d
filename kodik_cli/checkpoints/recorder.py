"""Journalling what one turn changes: exactly around an edit, by scans around a command."""

import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints import journal
from kodik_cli.checkpoints.cleanup import collect_if_due, repair_store
from kodik_cli.checkpoints.journal import Batch, JournalledEdit
from kodik_cli.checkpoints.observe import (
    HeldFiles,
    at_risk,
    attributed_changes,
    changes_between,
    doubt_moves,
    recover,
    unscanned,
    without_memory_writes,
)
from kodik_cli.checkpoints.repositories import damaged_repositories
from kodik_cli.checkpoints.turn_lock import CopyLock, TurnLock, folder_for
from kodik_cli.editing.write_steps import Write
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.database import Database
from kodik_cli.profile.disk import is_on_network, make_reserve, release_reserve_if_needed
from kodik_cli.profile.paths import Profile
from kodik_cli.text import some_of
from kodik_cli.tree.policy import PROJECT_BOUNDS, Required, ScanPolicy, bounds_for
from kodik_cli.tree.scan import Scan, TooLargeError
from kodik_cli.tree.snapshot import Snapshot, differences, generation_of, roots_of
from kodik_cli.tree.state import Change, Doubt, Keep, display, hash_content
from kodik_cli.tree.store import Store
from kodik_cli.workspace.denied import bears_on_search
from kodik_cli.workspace.generated import Role
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.checkpoints.protected import Protection

# A folder may have to be made readable again before what changed in it can be seen.
_MAX_REPAIRS = 3
# Once something has been written, recording it must not stop with the turn.
_NEVER = CancelToken()


class Recorder:
    """Journals one turn, and is shared by its sub-agents.

    `busy` says that background commands run, and `git_is_read_only` that the sandbox keeps commands
    from the root's `.git`. Commands may also write in the `granted` folders. A recorder that
    `only_protects` reads no files but the protected ones.
    """

    def __init__(
        self,
        database: Database,
        profile: Profile,
        workspace: Workspace,
        session_id: str,
        turn: str,
        *,
        busy: Callable[[], bool],
        cancel: CancelToken,
        emit: Emit,
        git_is_read_only: Callable[[], bool] = lambda: False,
        granted: Callable[[], Sequence[Path]] = tuple,
        protection: "Protection | None" = None,
        only_protects: bool = False,
    ) -> None:
        # Grows whenever a change is seen.
        self.revision = 0
        self._database, self._profile, self._workspace = database, profile, workspace
        self._busy, self._cancel, self._emit = busy, cancel, emit
        self._lock = threading.RLock()
        # In an attempt's copy, this file has the last snapshot.
        self._copy = copy = profile.origin.snapshot if profile.origin else None
        # Nothing can be restored from a journal in memory, so such a turn keeps no copies, but
        # for those of protected files.
        self._is_kept = database.is_on_disk
        self._protection, self._only_protects = protection, only_protects
        self._temporary_store = None
        if protection and not (self._is_kept or copy):
            self._temporary_store = profile.task_directory(session_id) / "protected"
        self._store = Store(profile, copy.with_suffix(".store") if copy else self._temporary_store)
        self._keep: Keep = self._store.put if self._is_kept else hash_content
        self._git_is_read_only, self._granted = git_is_read_only, granted
        self._held = HeldFiles(self._store)
        with self._store.lock(cancel, emit):
            if self._is_kept:
                make_reserve(profile)
                recover(database, self._store, workspace, cancel, emit)
            self._batch = Batch.of_turn(database, turn) or Batch.begin(database, session_id, turn)
            if copy:
                self._turn_lock: TurnLock = CopyLock(copy)
            else:
                self._turn_lock = TurnLock.acquire(folder_for(Store(profile), workspace.root), turn)
        self._snapshot: Snapshot = {}
        # The journal's newest change, and the time, when the snapshot was begun.
        self._snapshot_change = self._snapshot_ns = 0
        self._foreground_commands = 0
        # Whether a command of the turn may have written since the snapshot.
        self._is_watching = False
        self._is_too_large = False
        # Whether a command of the turn could move files in from outside the workspace.
        self._was_unconfined = False
        # Those whose stamps, and nothing else, differ from the saved snapshot's.
        self._stale_folders: set[str] = set()
        self._edit: JournalledEdit | None = None
        self._spared: list[Callable[[str], bool]] = []

    @contextmanager
    def editing(self, paths: Iterable[Path]) -> Iterator[None]:
        """Record a write to these real paths. Their content is safe before the block begins."""
        with self._lock:
            if self._is_watching:
                self._scan(self._cancel)
            with self._store.lock(self._cancel, self._emit):
                self._prepare_store()
                self._edit = edit = JournalledEdit(self._batch, self._store, self._keep, paths)
            try:
                yield
            finally:
                with self._store.lock(_NEVER):
                    has_changed = edit.confirm()
                self.revision += has_changed
                if has_changed and not self._is_kept:
                    # Others cannot read this journal to tell these edits from their commands'.
                    self._turn_lock.mark_others_overlapped()
                if self._is_watching:
                    self._scan(_NEVER)

    def expect(self, writes: Sequence[Write]) -> None:
        """Say, within `editing`, that exactly these are the edit's doing, whatever others save."""
        assert self._edit is not None
        with self._store.lock(_NEVER):
            self._edit.expect(writes)

    @contextmanager
    def observing(self, *, confined: bool = True) -> Iterator[None]:
        """Record what a command changes while the block runs it, or waits for it."""
        with self._lock:
            self._scan(self._cancel, starting=1)
            self._foreground_commands += 1
            self._was_unconfined |= not confined
        try:
            yield
        finally:
            with self._lock:
                try:
                    self._scan(_NEVER, ending=1)
                    self._workspace.scanned = self._snapshot if self._has_seen_all() else None
                finally:
                    self._foreground_commands -= 1

    @contextmanager
    def sparing(self, is_spared: Callable[[str], bool]) -> Iterator[None]:
        """Leave these paths out of an `observing` within the block, if nothing else runs."""
        self._spared.append(is_spared)
        try:
            yield
        finally:
            self._spared.remove(is_spared)

    def finish(self) -> None:
        """End the record once the commands have ended. A later turn makes up for a failure."""
        with self._lock, ExitStack() as stack:
            if self._temporary_store:
                stack.callback(shutil.rmtree, self._temporary_store, ignore_errors=True)
            stack.enter_context(closing(self._store))
            with closing(self._turn_lock), closing(self._held):
                # The user may have changed a protected file since the last scan.
                guard = self._protection if self._snapshot_ns and not self._copy else None
                if self._is_watching or (guard and guard.may_have_changed(self._snapshot)):
                    self._scan(_NEVER)
                with self._store.lock(_NEVER):
                    # Listing a few folders again costs the next turn less than a large save.
                    if len(self._stale_folders) * 100 > len(self._snapshot):
                        self._turn_lock.save(self._snapshot)
                    self._turn_lock.release()
            if self._is_kept:
                collect_if_due(self._database, self._store, self._cancel, self._emit)

    def read_only(self) -> list[Path]:
        """Return the paths that a sandbox should keep from commands, as they are protected."""
        with self._lock:
            if not self._snapshot_ns:
                self._scan(self._cancel)
            return self._protection.read_only(self._snapshot) if self._protection else []

    def changed_files(self) -> list[str]:
        return self._displayed(journal.changed_files(self._batch.changes()))

    def doubtful_files(self) -> list[str]:
        return self._displayed(journal.doubtful_files(self._batch.changes()))

    def uncopied(self) -> dict[Path, Role | None]:
        """Return the files and folders that no checkpoint would bring back, as things stand now."""
        root, is_copy = self._workspace.root, self._profile.origin is not None
        if is_copy and not self._granted():
            return {}
        with self._lock:
            self._scan(self._cancel)
            entries = at_risk(self._snapshot, self._batch, has_copies=self._is_kept or is_copy)
            uncopied = {Path(path): entry.role for path, entry in entries.items()}
            if self._is_too_large:
                uncopied = dict.fromkeys((root, *self._granted()))
        # A copy is disposable.
        return {p: role for p, role in uncopied.items() if not (is_copy and p.is_relative_to(root))}

    def not_covered(self) -> list[str]:
        paths = self._displayed(journal.not_covered(self._batch.changes()))
        # Nothing in a copy can be lost.
        return [path for path in paths if not self._copy or path.startswith("/")]

    def _has_seen_all(self) -> bool:
        closed = (folder for folder in self._snapshot.values() if folder.is_closed)
        is_whole = all(each.zone in ("cache", "dependencies", "git", "granted") for each in closed)
        return is_whole and not (self._is_too_large or self._is_watching)

    def _displayed(self, paths: list[str]) -> list[str]:
        return [display(path, self._workspace.root) for path in paths]

    def _prepare_store(self) -> int:
        """Return its generation. A command may have filled the disk, or deleted the store."""
        if self._protection and not self._is_kept:
            return hash((self._store.generation, self._protection.protected.key))
        if not self._is_kept:
            # Such a turn needs no copies, so any snapshot will do.
            return 0 if self._copy else generation_of(self._snapshot)
        release_reserve_if_needed(self._profile)
        return repair_store(self._database, self._store, self._emit)

    def _scan(self, cancel: CancelToken, *, starting: int = 0, ending: int = 0) -> None:
        """Take a new snapshot. How it differs is the turn's doing only if the turn was watching."""
        # Asked first: a command that ends during the scan may write behind it.
        commands = self._foreground_commands + starting - ending
        stays_watching = commands > 0 or self._busy()
        if self._is_too_large:
            self.revision += 1
        else:
            try:
                with self._store.lock(cancel, self._emit):
                    self._advance(cancel)
            except TooLargeError as error:
                if self._protection:
                    self._protection.is_unchanged &= not self._is_watching
                    raise
                self._is_too_large = True
                text = (
                    f"No checkpoint covers what commands change in {self._workspace.root}: "
                    f"{error.reason}. Those that visibly remove or overwrite files will ask first. "
                    "Work in a smaller folder, or list the bulk in .gitignore."
                )
                self._emit(Notice(text, "warning"))
        if stays_watching or self._is_watching:
            self._batch.add(list(map(unscanned, self._unscanned_roots())))
        self._is_watching = stays_watching
        if stays_watching:
            self._turn_lock.mark_watching()
            self._hold_uncopied()
        else:
            self._held.close()
            self._turn_lock.mark_idle()

    def _hold_uncopied(self) -> None:
        own = {path: folder for path, folder in self._snapshot.items() if not folder.role}
        uncopied = at_risk(own, self._batch) if self._is_kept else {}
        files = [p for p, each in uncopied.items() if each.state.is_uncopied_file and not each.role]
        # NFS leaves a stub for an open file that is removed, which would make `rm -r` fail.
        self._held.hold(files if files and not is_on_network(self._workspace.root) else [])

    def _granted_roots(self) -> list[str]:
        folders = set(self._granted())
        own = {self._workspace.root, *self._profile.own_folders}
        outer = (folder for folder in folders - own if (folders | own).isdisjoint(folder.parents))
        return sorted(map(str, outer))

    def _unscanned_roots(self) -> list[str]:
        if self._is_too_large:
            return [str(self._workspace.root), *self._granted_roots()]
        return [root for root in roots_of(self._snapshot)[1:] if self._snapshot[root].is_closed]

    def _policy(self) -> ScanPolicy:
        bounds = bounds_for(self._workspace)
        if not self._is_kept:
            bounds = bounds._replace(
                bytes=0 if self._only_protects else bounds.bytes,
                extra_entries=0 if self._copy else bounds.extra_entries,
                extra_bytes=0,
                output_entries=0,
                output_bytes=0,
                cache_entries=0,
                cache_bytes=0,
            )
        return ScanPolicy(
            bounds._replace(entries=PROJECT_BOUNDS.entries) if self._protection else bounds,
            self._prepare_store(),
            with_git=self._is_kept and not self._git_is_read_only(),
            required=self._protection.protected if self._protection else Required(),
            complete=bool(self._copy),
            copies_only_required=not self._is_kept,
            granted=self._granted_roots(),
            recording=self._is_watching,
            keeps_zones=bool(self._snapshot_ns),
        )

    def _look(self, policy: ScanPolicy, cancel: CancelToken) -> tuple[Snapshot, list[Change]]:
        """Return a new snapshot and its changes, after those to protected files are taken back."""
        snapshot = last = self._snapshot
        for repairs_left in range(_MAX_REPAIRS, -1, -1):
            snapshot = Scan(self._workspace, self._store, snapshot, policy, cancel).run(self._emit)
            if self._is_watching:
                seen = changes_between(last, snapshot, self._keep)
            else:
                seen = differences(last, snapshot) if last else []
            self._store.commit()
            if not (self._snapshot_ns and self._protection):
                break
            others = without_memory_writes(seen, self._profile, self._snapshot_ns)
            self._protection.review(others, last, snapshot, is_turns_doing=self._is_watching)
            if not (self._is_watching and repairs_left and self._protection.put_back(self._store)):
                break
        return snapshot, seen

    def _advance(self, cancel: CancelToken) -> None:
        self._snapshot = last = self._snapshot or self._turn_lock.load_latest()
        last_change, began_ns = journal.last_change(self._database), time.time_ns()
        snapshot, seen = self._look(policy := self._policy(), cancel)
        if self._workspace.without_rules and any(bears_on_search(each.path) for each in seen):
            self._workspace.without_rules = ()
        if seen and self._is_watching:
            self._record(seen, last)
        # A copy starts afresh each time, so only its first snapshot is of use again.
        is_saved = self._is_kept or (self._copy and not self._snapshot_ns)
        if is_saved and (seen or policy.generation != generation_of(last)):
            self._turn_lock.save(snapshot)
            self._stale_folders.clear()
        elif is_saved:
            self._stale_folders.update(p for p in snapshot if snapshot[p] is not last.get(p))
        self._snapshot, self._snapshot_change, self._snapshot_ns = snapshot, last_change, began_ns

    def _record(self, seen: list[Change], last: Snapshot) -> None:
        doubt: Doubt | None = None if self._foreground_commands else "background"
        if self._turn_lock.overlapped:
            doubt = "overlap"
        if (spared := self._spared[:]) and self._foreground_commands <= len(spared):
            seen = [change for change in seen if not any(test(change.path) for test in spared)]
        seen = without_memory_writes(seen, self._profile, self._snapshot_ns)
        journalled = self._batch.accounted_for(self._snapshot_change)
        store = self._store if self._is_kept else None
        changes = attributed_changes(seen, last, store, journalled, doubt)
        changes = list(map(self._held.rescue, changes))
        if self._was_unconfined:
            changes = doubt_moves(changes, last, self._snapshot_ns)
        self._batch.add(changes)
        self.revision += any(change.covered and not change.role for change in changes)
        if harmed := some_of(self._displayed(damaged_repositories(changes))):
            text = f"A command damaged {harmed}. `kodik checkpoint restore` mends that."
            self._emit(Notice(text, "warning"))
