"""One session as any process can reach it: its queue, its lock and the turn that is running."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.agent.repair import close_killed_turn, killed_result
from kodik_cli.agent.result import Result
from kodik_cli.atomic import write_atomically
from kodik_cli.codec import DEEPEST, decode, dumps, load_json
from kodik_cli.errors import KodikError, UsageError
from kodik_cli.options import ResolvedOptions
from kodik_cli.profile.database import Database
from kodik_cli.profile.locks import try_lock
from kodik_cli.profile.paths import Profile
from kodik_cli.queue.store import Item, Queue
from kodik_cli.runtime.channel import EVENTS_FILE, OpenQuestion, Signal, send_signal
from kodik_cli.sessions import store
from kodik_cli.sessions.listing import question_file
from kodik_cli.sessions.log import SessionLog, last_where, latest_record
from kodik_cli.sessions.records import ApprovalAsked, Outcome, Prompt, Record, Setup
from kodik_cli.sessions.store import Session
from kodik_cli.workspace.root import Buffers


class SessionHandle:
    def __init__(
        self, profile: Profile, database: Database, session_id: str, *, is_kept: bool = True
    ) -> None:
        self.is_kept = is_kept
        self.profile = profile
        self.database = database
        self.id = session_id
        self.directory = profile.task_directory(session_id)
        self.queue = Queue(profile, database, session_id)
        # A front end's own MCP servers by name, each as an entry of mcp.json. They serve the turns
        # that run through this handle, and are not stored, since they may hold secrets.
        self.mcp_servers: dict[str, dict[str, Any]] = {}
        self.buffers = Buffers()
        # The open turn's options. It is written, read and removed under the queue's lock.
        self._options_file = self.directory / "options.json"
        self.question_file = question_file(profile, session_id)
        self._lock: int | None = None
        self._found_waiting: set[str] = set()
        self._handed_over: list[Item] | None = None

    @classmethod
    def of(cls, profile: Profile, database: Database, session: Session) -> "SessionHandle":
        if session.parent_id:
            raise UsageError(
                f"{session.id} is a sub-agent's transcript, which can only be read. "
                f"Its session is {session.parent_id}."
            )
        return cls(profile, database, session.id)

    @property
    def is_held(self) -> bool:
        return self._lock is not None

    def exists(self) -> bool:
        return bool(self.database.query("SELECT 1 FROM sessions WHERE id = ?", [self.id]))

    def is_running(self) -> bool:
        return store.is_running(self.profile, self.id)

    def is_abandoned(self) -> bool:
        """Tell whether its last holder died, and did not leave."""
        with self.queue.lock():
            return store.run_lock_file(self.profile, self.id).exists() and not self.is_running()

    def acquire(self) -> bool:
        """Try to take the session. A killed turn is closed, so that an open one is alive."""
        with self.queue.lock():
            self._found_waiting = {item.id for item in self.queue.items()}
            self._lock = try_lock(store.run_lock_file(self.profile, self.id))
            if not self.is_held:
                return False
            try:
                (self.directory / EVENTS_FILE).unlink(missing_ok=True)
                if self.open_turn():
                    self.question_file.unlink(missing_ok=True)
                    close_killed_turn(SessionLog(self.database, self.id))
            except BaseException:
                self.release()
                raise
        return True

    def adopt(self, descriptor: int) -> None:
        """Take the lock that `hand_over` passed to this process."""
        os.set_inheritable(descriptor, False)
        self._lock = descriptor

    def release(self) -> None:
        if self._lock is not None:
            with self.queue.lock():
                descriptor, self._lock = self._lock, None
                store.unlock(self.profile, self.id, descriptor)
                (self.directory / EVENTS_FILE).unlink(missing_ok=True)
                self._options_file.unlink(missing_ok=True)

    def publish_options(self, options: ResolvedOptions) -> None:
        # Renaming over a file would make ext4 flush it.
        self._options_file.unlink(missing_ok=True)
        write_atomically(self._options_file, dumps(options).encode(), mode=0o600, durable=False)

    def published_options(self) -> ResolvedOptions | None:
        """Return the open turn's options. An apply by hand is a turn that has none."""
        if not (self.open_turn() and self._options_file.exists()):
            return None
        document = load_json(self._options_file.read_bytes(), deepest=2 * DEEPEST)
        return decode(ResolvedOptions, document)

    def step_aside(self) -> None:
        """Let go after work that was no turn. Whoever queued meanwhile counts on a runner."""
        with self.queue.lock():
            pending = {item.id for item in self.queue.items() if item.state == "pending"}
            if self.is_held and pending - self._found_waiting:
                self.hand_over()
            self.release()

    def hand_over(self) -> None:
        """Pass the lock to a background process that runs the queue. It is never free meanwhile."""
        from kodik_cli.profile.detached import last_line, start_kodik

        assert self._lock is not None
        items, log = self.queue.next_items(), self.directory / "runner.log"
        try:
            if items == self._handed_over:
                raise KodikError(
                    f"The background runner ended early: {last_line(log) or 'it was stopped'}\n"
                    f"The message is still queued. Use `kodik queue run -s {self.id}`."
                )
            start_kodik(self.profile, ["queue", "run", "-q", "-s", self.id], self._lock, log)
        except BaseException:
            self.release()
            raise
        os.close(self._lock)
        self._lock, self._handed_over = None, items

    def signal(self, action: str, target: str, instruction: str = "") -> None:
        send_signal(self.directory, Signal(action, target, instruction))

    def open_turn(self) -> str | None:
        """Return the turn that has a prompt and no outcome yet: it is running, or was killed."""
        record = latest_record(self.database, self.id, Prompt, Outcome)
        return record.turn if record and isinstance(record.body, Prompt) else None

    def pending_approval(self) -> ApprovalAsked | None:
        record = latest_record(self.database, self.id)
        if record and isinstance(record.body, ApprovalAsked) and self.is_running():
            return record.body
        return None

    def pending_question(self) -> OpenQuestion | None:
        try:
            question = decode(OpenQuestion, load_json(self.question_file.read_bytes()))
        except FileNotFoundError:
            return None
        return question if self.is_running() else None

    def killed_prompt(self) -> Record | None:
        """Return the last message, if the process that ran its turn died."""
        record = latest_record(self.database, self.id, Prompt)
        result = record and self.result_of(record.turn)
        return record if result and result["error"] == killed_result(self.id)["error"] else None

    def result_of(self, turn: str) -> Result | None:
        own = "turn = ? AND origin != 'imported'"
        outcome = last_where(self.database, self.id, Outcome, own, turn)
        return outcome.result if outcome else None

    def last_mode(self) -> str:
        return store.get_session(self.database, self.id).mode if self.exists() else "code"

    def last_reasoning(self) -> str | None:
        record = latest_record(self.database, self.id, Prompt)
        prompt = record.body if record and record.origin != "imported" else None
        return prompt.reasoning if isinstance(prompt, Prompt) else None

    def last_model(self) -> str | None:
        """Return the model that was last used. This may walk the whole session."""
        record = latest_record(self.database, self.id, Setup)
        setup = record.body if record and record.origin != "imported" else None
        return setup.model if isinstance(setup, Setup) else None


class Target(NamedTuple):
    handle: SessionHandle
    root: Path
    # A new session is made together with its first message, so that none is ever empty.
    is_new: bool = False
    name: str | None = None

    @classmethod
    def of(cls, profile: Profile, database: Database, session: Session) -> "Target":
        return cls(SessionHandle.of(profile, database, session), session.workspace)

    @classmethod
    def start(
        cls, profile: Profile, database: Database, root: Path, name: str | None = None
    ) -> "Target":
        """Return a new session, unless the workspace already has one of that name."""
        name = None if name is None else store.checked_title(name)
        if name and (session := store.named_session(database, root, name)):
            return cls.of(profile, database, session)
        return cls(SessionHandle(profile, database, store.new_id()), root, True, name)
