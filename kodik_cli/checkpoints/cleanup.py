"""Keeping the store bounded. A copy stays while a journal entry or a snapshot refers to it."""

import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints import journal
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.errors import StorageError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.profile.database import Database
from kodik_cli.profile.disk import free_bytes, is_full
from kodik_cli.profile.locks import LockedError, is_locked, locked
from kodik_cli.profile.paths import Profile
from kodik_cli.text import byte_size, counted, some_of
from kodik_cli.tree.snapshot import digests_in, load_snapshot
from kodik_cli.tree.store import MISSING, Store

# History and workspace snapshots may each hold this much. Past it, the oldest go.
BUDGET_BYTES = 2 * 1024**3
SNAPSHOT_DAYS = 30
# A turn cleans up by itself when the store has grown by this much.
GROWTH_BYTES = 256 * 1024**2
# How long a clean-up waits for scans and restores that are under way.
TIMEOUT_SECONDS = 30
# The file that has the store's size after the last clean-up.
_LAST_SIZE = "collected"


def repair_store(database: Database, store: Store, emit: Emit, *, thorough: bool = False) -> int:
    """Return the generation of a sound store. The caller holds the store's lock."""
    if not store.damage(thorough=thorough):
        return store.generation
    with locked(store.directory / "repair.lock"):
        if damage := store.damage(thorough=thorough):
            store.set_aside()
            # Before the new database exists, so that a kill here is followed by another repair.
            lost = journal.forget_copies(database, store.lacking(journal.needed_copies(database)))
            if lost or damage != MISSING:
                emit(Notice(_account(store, damage, lost), "warning"))
        return store.generation


def describe_store(database: Database, profile: Profile) -> tuple[bool, str]:
    """Return whether all is well and what was found, for `doctor`. It changes nothing."""
    with closing(Store(profile)) as store:
        damage = store.damage(thorough=True)
        if damage and (damage != MISSING or store.lacking(journal.needed_copies(database))):
            raise StorageError(
                f"{store.file} cannot be used: {damage}. "
                "`kodik checkpoint gc` starts a new store and says what is gone."
            )
        if is_full(profile.root):
            return False, (
                f"Only {byte_size(free_bytes(profile.root))} are free on the disk of "
                f"{profile.root}, so new files get no copy. Try `kodik checkpoint gc`."
            )
        return True, f"{store.directory}, {byte_size(store.size)}"


def _account(store: Store, damage: str, lost: list[str]) -> str:
    action = "started a new one" if damage == MISSING else "set it aside and started a new one"
    gone = "No earlier version of a file was lost."
    if lost:
        gone = f"Earlier versions of {counted(len(lost), 'file')} are gone: {some_of(lost)}."
    return f"The checkpoint store {store.file} cannot be used: {damage}. kodik {action}. {gone}"


class Collected(NamedTuple):
    freed_bytes: int
    kept_bytes: int
    # Turns and restores that can no longer be taken back.
    expired: int


class _Budget:
    def __init__(self, sizes: dict[str, int], *, is_closed: bool = False) -> None:
        self.kept: set[str] = set()
        self._sizes = sizes
        self._spent = BUDGET_BYTES + 1 if is_closed else 0

    def admit(self, digests: set[str], *, regardless: bool) -> bool:
        """Offer the newest first. Once one does not fit, no older one does."""
        was_empty = not self._spent
        self._spent += sum(self._sizes.get(digest, 0) for digest in digests - self.kept)
        if fits := regardless or was_empty or self._spent <= BUDGET_BYTES:
            self.kept |= digests
        return fits


def collect(
    database: Database, store: Store, cancel: CancelToken, emit: Emit = ignore
) -> Collected:
    """Do all that `gc` does: check the whole store, and drop what is no longer needed."""
    with locked(store.lock_file, cancel, timeout=TIMEOUT_SECONDS, emit=emit):
        dropped = _drop_damaged(store)
        repair_store(database, store, emit, thorough=True)
        collected = _collect(database, store)
    return collected._replace(freed_bytes=collected.freed_bytes + dropped)


def collect_if_due(database: Database, store: Store, cancel: CancelToken, emit: Emit) -> None:
    mark = store.directory / _LAST_SIZE
    last_size = int(mark.read_text() or 0) if mark.exists() else 0
    if store.size > last_size + GROWTH_BYTES and cancel.reason is None:
        # A turn's end does not wait for other turns' scans. The next one will do it.
        with suppress(LockedError), locked(store.lock_file, cancel, timeout=1, emit=emit):
            repair_store(database, store, emit)
            _collect(database, store)


def forget_session(
    database: Database,
    profile: Profile,
    session_id: str,
    cancel: CancelToken | None = None,
    emit: Emit = ignore,
) -> None:
    """Drop a session's journal, and the copies that nothing else refers to."""
    if not database.query("SELECT 1 FROM batches WHERE session_id = ?", [session_id]):
        return
    store = Store(profile)
    with closing(store), locked(store.lock_file, cancel, timeout=TIMEOUT_SECONDS, emit=emit):
        database.query("DELETE FROM batches WHERE session_id = ?", [session_id])
        repair_store(database, store, emit)
        _drop_damaged(store)
        _collect(database, store)


def _collect(database: Database, store: Store) -> Collected:
    size_before, sizes = store.size, store.sizes()
    # On a full disk, the copy of a workspace gives way. The next command makes it again.
    history, snapshots = _Budget(sizes), _Budget(sizes, is_closed=is_full(store.directory))
    running = {lock.stem for lock in store.snapshots.glob("*/*.post") if is_locked(lock)}
    expired = _expire_history(database, history, running)
    _expire_snapshots(store, snapshots, running)
    store.keep_only(history.kept | snapshots.kept)
    with suppress(OSError):
        (store.directory / _LAST_SIZE).write_text(str(store.size))
    return Collected(max(0, size_before - store.size), store.size, expired)


def _drop_damaged(store: Store) -> int:
    freed = 0
    for file in store.directory.glob(f"{store.file.name}.damaged-*"):
        freed += file.stat().st_size
        file.unlink()
    return freed


def _expire_history(database: Database, budget: _Budget, running: set[str]) -> int:
    expired = []
    for batch_id, turn in database.query("SELECT id, turn FROM batches ORDER BY id DESC"):
        digests = {key for each in Batch(database, batch_id).changes() for key in each.digests}
        if not budget.admit(digests, regardless=turn in running):
            expired.append(batch_id)
    with database.transaction() as connection:
        connection.executemany("DELETE FROM batches WHERE id = ?", zip(expired))
    return len(expired)


def _expire_snapshots(store: Store, budget: _Budget, running: set[str]) -> None:
    oldest = time.time() - SNAPSHOT_DAYS * 86400
    files = *store.snapshots.glob("*/latest"), *store.snapshots.glob("*/*.snapshot")
    for used, file in sorted(((file.stat().st_ctime, file) for file in files), reverse=True):
        snapshot = load_snapshot(file)
        # A killed turn's snapshot is the only record of what its command overwrote.
        is_needed = file.stem in running or (file.name != "latest" and used > oldest)
        is_wanted = used > oldest and bool(snapshot) and Path(next(iter(snapshot))).is_dir()
        may_stay = is_needed or is_wanted
        if not (may_stay and budget.admit(digests_in(snapshot), regardless=is_needed)):
            file.unlink()
    for scrap in store.snapshots.glob("*/.kodik-*.tmp"):
        scrap.unlink()
    for folder in store.snapshots.iterdir():
        with suppress(OSError):
            folder.rmdir()
