"""Complete snapshots of a workspace, for the base of an attempt. They record nothing."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.cleanup import repair_store
from kodik_cli.checkpoints.observe import recover
from kodik_cli.checkpoints.turn_lock import TurnLock, folder_for
from kodik_cli.events import Emit
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.tree.policy import PROJECT_BOUNDS, Required, ScanPolicy, bounds_for
from kodik_cli.tree.scan import Scan
from kodik_cli.tree.snapshot import Snapshot
from kodik_cli.tree.store import Store, temporary_store
from kodik_cli.workspace.root import Workspace


class WorkspaceSnapshots(NamedTuple):
    # It has the contents of every snapshot that was taken.
    store: Store
    take: Callable[..., Snapshot]


@contextmanager
def workspace_snapshots(
    database: Database,
    profile: Profile,
    workspace: Workspace,
    turn: str,
    cancel: CancelToken,
    emit: Emit,
) -> Iterator[WorkspaceSnapshots]:
    """Offer snapshots whose contents stay in the store until the block ends.

    With a database in memory, the store is a private one that goes at the end.
    """
    # Each keeps one snapshot's contents from a clean-up.
    locks: list[TurnLock] = []
    last: Snapshot = {}
    is_kept = database.is_on_disk

    def add_lock() -> TurnLock:
        locks.append(TurnLock.acquire(folder_for(store, workspace.root), f"{turn}-{len(locks)}"))
        return locks[-1]

    def take(required: Required | None = None) -> Snapshot:
        """Return the workspace as it is now, without entering its `.git`.

        Every file of the project's zone has a copy, as has every tracked or required one, unless
        it cannot be read. Other files have one if they fit the bounds of a checkpoint, so ask a
        folder's `zone`, and not whether it was entered, to learn what it is.
        """
        nonlocal last
        with store.lock(cancel, emit):
            generation = repair_store(database, store, emit) if is_kept else store.generation
            if not locks:
                last = add_lock().load_latest()
            bounds = bounds_for(workspace)._replace(entries=PROJECT_BOUNDS.entries)
            policy = ScanPolicy(bounds, generation, required=required or Required(), complete=True)
            snapshot = Scan(workspace, store, last, policy, cancel).run(emit)
            store.commit()
            if snapshot != last:
                add_lock().save(snapshot)
            last = snapshot
        return snapshot

    with closing(Store(profile)) if is_kept else temporary_store(profile, turn) as store:
        if is_kept:
            # What a killed turn did must be journalled before an apply changes the same files.
            with store.lock(cancel, emit):
                recover(database, store, workspace, cancel, emit)
        try:
            yield WorkspaceSnapshots(store, take)
        finally:
            with store.lock(CancelToken()):
                for lock in locks:
                    with closing(lock):
                        lock.release()
