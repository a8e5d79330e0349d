"""Complete snapshots of a workspace, for the base of an attempt. They record nothing."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.cleanup import repair_store
from kodik_cli.checkpoints.observe import recover
from kodik_cli.checkpoints.turn_lock import TurnLock, folder_for
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.tree.policy import PROJECT_BOUNDS, Required, ScanPolicy, bounds_for
from kodik_cli.tree.scan import Scan, TooLargeError
from kodik_cli.tree.snapshot import Snapshot
from kodik_cli.tree.store import Store, temporary_store
from kodik_cli.workspace.root import Workspace

_NEVER = CancelToken()


class WorkspaceSnapshots:
    def __init__(
        self,
        database: Database,
        store: Store,
        workspace: Workspace,
        turn: str,
        cancel: CancelToken,
        emit: Emit,
    ) -> None:
        # It has the contents of every snapshot that was taken.
        self.store = store
        self._database, self._workspace, self._turn = database, workspace, turn
        self._cancel, self._emit = cancel, emit
        # Each keeps one snapshot's contents from a clean-up.
        self._locks: list[TurnLock] = []
        self._last: Snapshot = {}

    def take(self, required: Required | None = None) -> Snapshot:
        """Return the workspace as it is now, without entering its `.git`.

        Every file of the project's zone has a copy, as has every tracked or required one, unless
        it cannot be read. Other files have one if they fit the bounds of a checkpoint, so ask a
        folder's `zone`, and not whether it was entered, to learn what it is.
        """
        store, workspace = self.store, self._workspace
        with store.lock(self._cancel, self._emit):
            generation = store.generation
            if self._database.is_on_disk:
                generation = repair_store(self._database, store, self._emit)
            if not self._locks:
                self._last = self._add_lock().load_latest()
            bounds = bounds_for(workspace)._replace(entries=PROJECT_BOUNDS.entries)
            policy = ScanPolicy(bounds, generation, required=required or Required(), complete=True)
            try:
                scan = Scan(workspace, store.profile, self._last, policy, self._cancel)
                snapshot = scan.run(store.put, self._emit)
            except TooLargeError as error:
                raise too_large(workspace.root, error) from None
            store.commit()
            if snapshot != self._last:
                self._add_lock().save(snapshot)
            self._last = snapshot
            return snapshot

    def close(self) -> None:
        with closing(self.store), self.store.lock(_NEVER):
            for lock in self._locks:
                with closing(lock):
                    lock.release()

    def _add_lock(self) -> TurnLock:
        folder = folder_for(self.store, self._workspace.root)
        self._locks.append(TurnLock.acquire(folder, f"{self._turn}-{len(self._locks)}"))
        return self._locks[-1]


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
    with ExitStack() as stack:
        if database.is_on_disk:
            store = Store(profile)
            # What a killed turn did must be journalled before an apply changes the same files.
            with store.lock(cancel, emit):
                recover(database, store, workspace, cancel, emit)
        else:
            store = stack.enter_context(temporary_store(profile, turn))
        snapshots = WorkspaceSnapshots(database, store, workspace, turn, cancel, emit)
        yield stack.enter_context(closing(snapshots))


def too_large(root: Path, error: TooLargeError) -> UsageError:
    return UsageError(
        f"{root} is too large to copy: {error}. Work in a smaller folder, or list the bulk in "
        ".gitignore."
    )
