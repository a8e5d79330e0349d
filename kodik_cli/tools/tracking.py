"""What a turn's calls change."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.cancel import CancelToken
from kodik_cli.events import Emit
from kodik_cli.ports import Effects
from kodik_cli.profile.database import Database
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import create_session
from kodik_cli.tools.context import Environment

if TYPE_CHECKING:
    from kodik_cli.checkpoints.protected import Protection
    from kodik_cli.checkpoints.recorder import Recorder
    from kodik_cli.editing.write_steps import Write
    from kodik_cli.sandbox.backend import Sandbox
    from kodik_cli.workspace.generated import Role


class ChangeTracker:
    def __init__(
        self,
        env: Environment,
        log: TurnLog,
        protection: "Protection | None",
        backend: Callable[[], "type[Sandbox] | None"],
        writable: Callable[[], list[Path]],
        busy: Callable[[], bool],
        cancel: CancelToken,
        emit: Emit,
    ) -> None:
        self._env, self._log, self._cancel, self._emit = env, log, cancel, emit
        self._backend, self._writable, self._busy = backend, writable, busy
        self._protection = protection
        # With checkpoints off, a recorder is started only for the sake of protection.
        self._is_on = env.settings.checkpoints
        self._lock = threading.Lock()
        self._recorder: Recorder | None = None
        # The threads whose edit is being recorded. One of scratch files alone is not.
        self._editing: set[int] = set()
        self._written: set[str] = set()
        self._git_was_opened = False
        # How many calls may have changed something that no snapshot of the workspace shows.
        self.outside_effects = 0

    @contextmanager
    def recording(self, effects: Effects, writes: list[Path], *, observes: bool) -> Iterator[None]:
        """Record what a call changes. With `observes`, that may be more than `writes`."""
        is_outside, root = effects.unsandboxed or effects.unknown, self._env.workspace.root
        is_elsewhere = effects.keep or not all(path.is_relative_to(root) for path in writes)
        self.outside_effects += (is_outside and effects.may_write) or is_elsewhere
        if not ((self._is_on and (writes or observes)) or (self._protection and observes)):
            yield
            self._written.update(map(self._env.workspace.display, writes))
            return
        self._git_was_opened |= effects.writes_git or is_outside
        with ExitStack() as stack:
            if observes:
                stack.enter_context(self._observing(None if is_outside else self._backend()))
            else:
                stack.enter_context(self._start_recorder().editing(writes))
                self._editing.add(threading.get_ident())
                stack.callback(self._editing.discard, threading.get_ident())
            yield

    @contextmanager
    def observing_hooks(self, is_spared: Callable[[str], bool]) -> Iterator[None]:
        with ExitStack() as stack:
            if self._is_on or self._protection:
                stack.enter_context(self._start_recorder().sparing(is_spared))
                stack.enter_context(self._observing(None))
            yield

    def expect_writes(self, writes: Sequence["Write"]) -> None:
        if self._recorder and threading.get_ident() in self._editing:
            self._recorder.expect(writes)

    @property
    def revision(self) -> int:
        """Return a number that grows whenever a file is seen to change."""
        return self._journal.revision if self._journal else len(self._written)

    def changed_files(self) -> list[str]:
        return self._journal.changed_files() if self._journal else sorted(self._written)

    def doubtful_files(self) -> list[str]:
        return self._journal.doubtful_files() if self._journal else []

    def not_covered(self) -> list[str]:
        return self._journal.not_covered() if self._journal else []

    def read_only(self) -> list[Path]:
        return self._start_recorder().read_only() if self._protection else []

    def uncopied(self) -> dict[Path, "Role | None"]:
        if not self._is_on:
            own = [] if self._env.profile.origin else [self._env.workspace.root]
            return dict.fromkeys((*own, *self._writable()))
        return self._start_recorder().uncopied()

    def finish(self) -> None:
        if self._recorder:
            self._recorder.finish()

    @property
    def _journal(self) -> "Recorder | None":
        return self._recorder if self._is_on else None

    def _observing(self, sandbox: "type[Sandbox] | None") -> AbstractContextManager[object]:
        recorder = self._start_recorder()
        if self._protection and not (sandbox and "protected" in sandbox.read_only):
            self._protection.is_sealed = False
        return recorder.observing(confined=bool(sandbox))

    def _git_is_read_only(self) -> bool:
        backend = self._backend()
        return bool(backend and "git" in backend.read_only and not self._git_was_opened)

    def _start_recorder(self) -> "Recorder":
        from kodik_cli.checkpoints.recorder import Recorder

        with self._lock:
            self._recorder = self._recorder or Recorder(
                self._log.session.database if self._is_on else self._unkept_database(),
                self._env.profile,
                self._env.workspace,
                self._log.session.session_id,
                self._log.turn,
                busy=self._busy,
                git_is_read_only=self._git_is_read_only,
                granted=self._writable if self._is_on else tuple,
                protection=self._protection,
                only_protects=not self._is_on,
                cancel=self._cancel,
                emit=self._emit,
            )
            return self._recorder

    def _unkept_database(self) -> Database:
        database, session_id = Database.in_memory(), self._log.session.session_id
        create_session(database, session_id, self._env.workspace.root, "", "code")
        return database
