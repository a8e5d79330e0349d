"""The two ends of the line between a turn and a worker, which is a process that lives in a copy."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from kodik_cli.cancel import Cancelled, CancelToken, Reason
from kodik_cli.errors import KodikError, explain
from kodik_cli.events import Emit
from kodik_cli.isolation.copies import Copy
from kodik_cli.options import TurnOptions
from kodik_cli.profile.paths import Profile
from kodik_cli.runtime.caller import Program
from kodik_cli.sessions.records import Note, Prompt, Record
from kodik_cli.text import one_line
from kodik_cli.tree.state import Change

# For a worker to end its commands once it is stopped.
_GRACE_SECONDS = 10


class Seed(NamedTuple):
    """Changes to merge into a copy before the work, and the store that has their contents."""

    changes: list[Change]
    store: Path
    # The commits that have them already.
    commits: tuple[str, ...] = ()


class Task(NamedTuple):
    """An attempt at a turn."""

    # The conversation, with the turn's own first records.
    records: list[Record]
    prompt: Prompt
    inline_commands: tuple[str, ...]
    mcp_servers: dict[str, dict[str, Any]]
    has_person: bool
    agent: str
    # What the model is told after the message. The worker withholds their secrets.
    notes: Sequence[Note] = ()


class Order(NamedTuple):
    """What a worker is to do. Both ends run the same kodik, so it goes as a pickle."""

    profile: Profile
    session_id: str
    copy: Copy
    options: TurnOptions
    seed: Seed | None
    # The label of a check that is run alone, a task, or a program with its folder.
    work: str | Task | tuple[Program, str]
    # What /tmp is to mean, unless it is the session's.
    tmp: Path | None
    # The log of the paths that edit tools write.
    edits: Path | None = None


class _Line:
    def __init__(self, descriptor: int) -> None:
        self._connection, self._lock = Connection(descriptor), threading.Lock()

    def send(self, kind: str, *values: object) -> None:
        """Send a message. If the other end has gone, the reader finds out."""
        with self._lock, suppress(OSError):
            self._connection.send((kind, values))

    def receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            return "gone", ()


class Child(_Line):
    """The turn's end of the line."""

    def __init__(
        self, start: Callable[[Sequence[int]], None], locks: Sequence[int], log: Path
    ) -> None:
        """Start a worker with its descriptors. It shares the locks, so they outlast a kill."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            start([theirs.fileno(), *locks])
            super().__init__(ours.detach())
        self._log = log
        self._pid: int | None = None
        self._overdue = threading.Timer(_GRACE_SECONDS, self._kill)
        self._overdue.daemon = True

    def run(self, order: Order, services: object, cancel: CancelToken, emit: Emit) -> Any:
        """Return the worker's answer. Until then, it may call the methods of `services`."""
        self.send("order", order)
        with cancel.on_cancel(lambda: self._stop(cancel.reason)):
            while (message := self.receive())[0] not in ("end", "gone"):
                kind, values = message
                if kind == "pid":
                    [self._pid] = values
                elif kind == "event":
                    emit(*values)
                else:
                    self.send("reply", *outcome_of(getattr(services, kind), *values))
        # The line ends when the worker does.
        self._connection.poll(_GRACE_SECONDS)
        if message[0] == "gone":
            cancel.check()
            lines = self._log.read_text(errors="replace").strip().splitlines() or ["killed"]
            raise KodikError(f"The process in the copy ended early: {one_line(lines[-1], 300)}")
        answer, failure = message[1]
        if failure:
            raise failure
        return answer

    def close(self) -> None:
        self._overdue.cancel()
        self._connection.close()
        self._kill()
        self._pid = None

    def _stop(self, reason: Reason | None) -> None:
        threading.Thread(target=self.send, args=("stop", reason), daemon=True).start()
        self._overdue.start()

    def _kill(self) -> None:
        if self._pid:
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)


def outcome_of(work: Callable[..., object], *values: object) -> tuple[object, BaseException | None]:
    """Return an answer or a failure, in a form that can be sent."""
    try:
        return work(*values), None
    except Cancelled as stop:
        return None, stop
    except Exception as error:
        known = explain(error)
        # A subclass may take other arguments than its message, and would not unpickle.
        kind = next(each for each in type(known).__mro__ if each.__module__ == "kodik_cli.errors")
        return None, kind(str(known))


class Parent(_Line):
    """The worker's end. Its token is cancelled when the turn says so, or dies."""

    def __init__(self, descriptor: int) -> None:
        self.cancel = CancelToken()
        super().__init__(descriptor)
        self._calling = threading.Lock()
        self._replies: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._is_gone = False

    def call(self, service: str, *values: object) -> Any:
        with self._calling:
            if self._is_gone:
                raise Cancelled("terminate")
            self.send(service, *values)
            answer, failure = self._replies.get()
        if failure:
            raise failure
        return answer

    def listen(self) -> None:
        """Take in replies and stops until the turn has gone. It needs a thread of its own."""
        while (message := self.receive())[0] != "gone":
            kind, values = message
            if kind == "stop":
                self.cancel.cancel(*values)
            else:
                self._replies.put(values)
        self._is_gone = True
        self.cancel.cancel("terminate")
        self._replies.put((None, Cancelled("terminate")))
