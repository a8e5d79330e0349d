"""Taking snapshots of one workspace, and running workers and checks in copies of them."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, NamedTuple, cast

from kodik_cli.atomic import remove_tree
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.snapshots import WorkspaceSnapshots, workspace_snapshots
from kodik_cli.events import Emit, Notice
from kodik_cli.isolation.attempts import Attempts
from kodik_cli.isolation.copies import INCLUDE_FILE, Copy, Method, Use
from kodik_cli.isolation.link import Child
from kodik_cli.isolation.pool import Lease, copy_in, idle_copies
from kodik_cli.options import TurnOptions
from kodik_cli.processes.programs import start_python, system_program
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.disk import size_on_disk
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sandbox.choice import detect_backend
from kodik_cli.sessions.store import new_id
from kodik_cli.text import byte_size, counted, some_of
from kodik_cli.tree.policy import Required
from kodik_cli.tree.snapshot import Snapshot
from kodik_cli.tree.store import Store
from kodik_cli.workspace.root import Workspace

Purpose = Literal["attempt", "check"]
# Starts a worker behind a wrapper, with its descriptors.
Start = Callable[[Sequence[str], Sequence[int]], None]

_METHODS = {
    "overlay": "A copy appears at the workspace's path, with its dependencies.",
    "read-only": (
        "A copy appears at the workspace's path, with its dependencies read-only. Writing to them "
        "takes Linux 5.11, and a profile on a disk that can hold an overlay."
    ),
    "elsewhere": f"Without bubblewrap, a copy gets dependencies from {INCLUDE_FILE} or --setup.",
}


class Base(NamedTuple):
    """What copies are made of."""

    snapshot: Snapshot
    began_ns: int


class Starter:
    """The turn's handle on the process that forks its workers."""

    def __init__(self, profile: Profile, root: Path) -> None:
        # It has the process's log, and is where mounts are tried out.
        self._lease = lease = Lease.take(profile, root, "trial")
        self.log = lease.folder / "errors.log"
        self._socket, theirs = socket.socketpair()
        self.wrapper, probe = [], []
        if (backend := detect_backend()) and backend.name == "bubblewrap":
            # Where only bubblewrap may make user namespaces, what it starts may too.
            self.wrapper = [system_program("bwrap"), "--dev-bind", "/", "/", "--"]
            probe = [str(root), str(lease.folder)]
        with theirs:
            self._process = start_python(
                f"{__package__}.starter",
                *(str(theirs.fileno()), *probe),
                log=self.log,
                wrapper=self.wrapper,
                cwd=Path("/"),
                pass_fds=[theirs.fileno()],
            )

    @cached_property
    def method(self) -> Method:
        with self._socket.makefile() as answer:
            return cast(Method, answer.readline().strip() or "elsewhere")

    def fork(self, descriptors: Sequence[int]) -> None:
        # If it has died, the worker's line ends at once, and the log says why.
        with suppress(BrokenPipeError):
            socket.send_fds(self._socket, [b"."], descriptors)

    def close(self) -> None:
        self._socket.close()
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        with closing(self._lease):
            self._lease.remove()


class Copier:
    """For the holder of the session. Close it when the turn ends."""

    def __init__(self, handle: SessionHandle, root: Path, cancel: CancelToken, emit: Emit) -> None:
        self.root, self.profile, self.cancel, self.emit = root, handle.profile, cancel, emit
        self.attempts = Attempts(handle.profile, handle.id, root)
        self.attempts.clear_scraps()
        self.session_id = handle.id
        self._handle, self._stack = handle, ExitStack()
        self._background = ThreadPoolExecutor(1)
        # By purpose, a copy that is being filled ahead of its use, and what with.
        self._ahead: dict[str, tuple[Base, Future[tuple[Lease, Copy]]]] = {}
        self._ahead_lock = threading.Lock()
        self._has_named_limits = False

    @property
    def store(self) -> Store:
        """Return the store that has the contents of the snapshots."""
        return self._snapshots.store

    def lock(self, purpose: str, *, shared: bool = False) -> AbstractContextManager[None]:
        """Return a lock that all profiles share, for this workspace."""
        name = f"{digest_of(os.fsencode(self.root))[:32]}.{purpose}"
        (folder := self.profile.base / "applying").mkdir(mode=0o700, exist_ok=True)
        return locked(folder / name, self.cancel, shared=shared, emit=self.emit)

    def take_base(self, options: TurnOptions) -> Base:
        """Return the workspace as it is, but never with another attempt half applied to it."""
        # It loads while the tree is read.
        starter, required = self._starter, [options.isolation.deliver]
        if (self.root / INCLUDE_FILE).exists() and starter.method == "elsewhere":
            from kodik_cli.isolation.elsewhere import included

            required.append(included(self.root))
        with self.lock("write", shared=True):
            began_ns = time.time_ns()
            return Base(self._snapshots.take(Required(required)), began_ns)

    def fill_ahead(self, purpose: Purpose, base: Base) -> None:
        """Get a copy ready while the turn waits for something else."""
        with self._ahead_lock:
            if purpose not in self._ahead:
                filling = self._background.submit(self._fill, purpose, base, self.cancel)
                self._ahead[purpose] = base, filling

    @contextmanager
    def worker(
        self,
        purpose: Purpose,
        base: Base,
        cancel: CancelToken,
        *locks: int,
        start: Start | None = None,
    ) -> Iterator[tuple[Copy, Child]]:
        """Give a copy of the base, and a worker that waits for its order. `start` makes that."""
        lease, copy = self._take_ahead(purpose, base) or self._fill(purpose, base, cancel)
        try:
            wrapper = self._starter.wrapper if copy.path == self.root else ()
            begin = partial(start, wrapper) if start else self._starter.fork
            with closing(Child(begin, [lease.lock, *locks], self._starter.log)) as child:
                yield copy, child
        finally:
            self._release(lease, copy)

    def name_limits(self, copy: Copy, options: TurnOptions) -> None:
        if copy.missing and not (options.isolation.setup or self._has_named_limits):
            self._has_named_limits = True
            hint = f"List what it needs in {INCLUDE_FILE}, or give --setup a command."
            text = f"Without bubblewrap, the copy goes without {some_of(copy.missing)}. {hint}"
            self.emit(Notice(text, "warning"))

    def close(self) -> None:
        with self._stack:
            self._background.shutdown()
            for purpose in list(self._ahead):
                self._take_ahead(purpose, None)
            for lease in idle_copies(self.profile):
                if lease.is_stale and not lease.is_unsealed:
                    lease.remove()

    def _fill(self, purpose: str, base: Base, cancel: CancelToken) -> tuple[Lease, Copy]:
        kind = purpose if self._handle.is_kept else f"ephemeral-{purpose}"
        lease = Lease.take(self.profile, self.root, kind)
        copy = copy_in(lease.folder, Use(str(self.root), self._starter.method, base.began_ns))
        try:
            copy.fill(base.snapshot, self.store, self.profile, cancel)
        except BaseException:
            with closing(lease):
                lease.remove()
            raise
        return lease, copy

    def _take_ahead(self, purpose: str, base: Base | None) -> tuple[Lease, Copy] | None:
        """Return the copy that was filled ahead. One of another base goes back to the pool."""
        with self._ahead_lock:
            filled_with, filling = self._ahead.pop(purpose, (None, None))
        if filling is None or filling.exception():
            return None
        if filled_with is base:
            return filling.result()
        self._release(*filling.result())
        return None

    def _release(self, lease: Lease, copy: Copy) -> None:
        with closing(lease):
            if lease.is_unsealed:
                return
            if self._handle.is_kept and not lease.is_spare:
                copy.checkout.clean()
                remove_tree(copy.folder / "tmp")
            else:
                lease.remove()

    @cached_property
    def _starter(self) -> Starter:
        return self._stack.enter_context(closing(Starter(self.profile, self.root)))

    @cached_property
    def _snapshots(self) -> WorkspaceSnapshots:
        how = self.profile, Workspace(self.root), new_id(), self.cancel, self.emit
        return self._stack.enter_context(workspace_snapshots(self._handle.database, *how))


def describe_attempts(profile: Profile, root: Path) -> tuple[bool, str]:
    """Return whether isolation works in full, and what `kodik doctor` says of it."""
    with closing(Starter(profile, root)) as starter:
        method = starter.method
    kept = [file.parent for file in profile.tasks.glob("*/attempts/*/facts.json")]
    size = byte_size(sum(map(size_on_disk, kept)))
    text = f"{_METHODS[method]} {counted(len(kept), 'attempt')} kept, in {size}."
    return method == "overlay", text
