"""Taking snapshots of one workspace, and putting workers to work in copies of them."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path

from kodik_cli.agent.checking import CheckResult
from kodik_cli.atomic import remove_tree
from kodik_cli.attempts.copies import Copy, Method, choose_method
from kodik_cli.attempts.listing import list_tree
from kodik_cli.attempts.snapshot import Changes, Snapshot
from kodik_cli.attempts.store import Attempts
from kodik_cli.cancel import CancelToken
from kodik_cli.events import Emit, Notice
from kodik_cli.isolation.link import Child
from kodik_cli.isolation.orders import CopyProfile, Order, Task
from kodik_cli.options import TurnOptions
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.locks import locked
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.text import some_of


class Copier:
    """For the holder of the session. Close it when the turn ends."""

    def __init__(self, handle: SessionHandle, root: Path, cancel: CancelToken, emit: Emit) -> None:
        self.root, self.profile, self.cancel, self.emit = root, handle.profile, cancel, emit
        self.attempts = Attempts(handle.directory)
        self._session_id = handle.id
        self._folder = self.attempts.folder / "scratch"
        self._names = map(str, count())
        self._snapshots: list[Snapshot] = []
        self.attempts.clear_scraps()
        self._folder.mkdir(mode=0o700, parents=True)
        # For what waits on other programs or on the disk, while the turn goes on.
        self._background = ThreadPoolExecutor(1)
        self._method = self._background.submit(choose_method, self._folder / "probe")

    @property
    def method(self) -> Method:
        return self._method.result()

    def lock(self, purpose: str, *, shared: bool = False) -> AbstractContextManager[None]:
        """One that all profiles share, for this workspace."""
        name = f"{digest_of(os.fsencode(self.root))[:32]}.{purpose}"
        (folder := self.profile.base / "applying").mkdir(mode=0o700, exist_ok=True)
        return locked(folder / name, self.cancel, shared=shared, emit=self.emit)

    def snapshot(self) -> Snapshot:
        """Never of a tree to which another attempt is half applied."""
        with ExitStack() as stack:
            stack.enter_context(self.lock("write", shared=True))
            listing = list_tree(self.root, self.profile.own_folders)
            has_outer_list = any((each / ".kodikignore").exists() for each in self.root.parents)
            if has_outer_list and self.method == "elsewhere":
                from kodik_cli.attempts.elsewhere import leave_out_denied

                leave_out_denied(self.root, listing)
            file = self._folder / f"{next(self._names)}.pack"
            self._snapshots.append(snapshot := Snapshot(self.root, listing, file, self.cancel))
            held = stack.pop_all()
        snapshot.reading.add_done_callback(lambda _: held.close())
        return snapshot

    def name_limits(self, snapshot: Snapshot, options: TurnOptions) -> None:
        if self.method == "elsewhere" and not options.isolation.setup:
            from kodik_cli.attempts.elsewhere import INCLUDE_FILE, left_behind

            if names := some_of(left_behind(snapshot)):
                hint = f"List what it needs in {INCLUDE_FILE}, or give --setup a command."
                text = f"Without bubblewrap, the copy goes without {names}. {hint}"
                self.emit(Notice(text, "warning"))

    @contextmanager
    def worker(
        self,
        copy: Copy,
        snapshot: Snapshot,
        changes: Changes,
        cancel: CancelToken,
        lock: int | None = None,
    ) -> Iterator[Child]:
        """One that is ready in a copy of the snapshot, with the changes made to it."""
        copy.tree.mkdir(parents=True)
        variables: Mapping[str, str] = os.environ
        if self.method == "elsewhere":
            from kodik_cli.attempts.elsewhere import furnish, moved_variables

            wrapper, variables = [], moved_variables(self.root, copy.tree)
        else:
            wrapper = copy.mounting(snapshot, self.method)
        with closing(Child(wrapper, variables, copy.folder / "errors.log", lock)) as child:
            copy.fill(snapshot, changes, cancel)
            if self.method == "elsewhere":
                furnish(copy.tree, snapshot)
            yield child

    def order(self, copy: Copy, options: TurnOptions, work: str | Task) -> Order:
        tmp: Path | None = copy.folder / "tmp"
        if isinstance(work, Task):
            # It may hold what the user asked for, so it lasts as long as the attempt.
            tmp = copy.folder.with_name("tmp") if options.isolation.has_several else None
        profile = CopyProfile(self.profile, copy.folder, tmp)
        tree = copy.tree if self.method == "elsewhere" else self.root
        return Order(profile, self._session_id, self.root, tree, options, work)

    def check(
        self, options: TurnOptions, snapshot: Snapshot, changes: Changes, label: str
    ) -> CheckResult:
        """Run the check in a copy of its own."""
        copy = Copy(self._folder / next(self._names))
        try:
            with self.worker(copy, snapshot, changes, self.cancel) as worker:
                order = self.order(copy, options, label)
                checked: CheckResult = worker.run(order, {}, self.cancel, self.emit)
                return checked
        finally:
            self._background.submit(remove_tree, copy.folder)

    def close(self) -> None:
        self._background.shutdown()
        for snapshot in self._snapshots:
            snapshot.discard()
        remove_tree(self._folder)
