"""The two ends of the line between a turn and a worker, which is a process that lives in a copy."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from kodik_cli.cancel import Cancelled, CancelToken, Reason
from kodik_cli.errors import KodikError, explain
from kodik_cli.events import Emit, Event
from kodik_cli.isolation.orders import Order
from kodik_cli.text import one_line

# For a worker to end its commands once it is stopped.
_GRACE_SECONDS = 10
# As in kodik's own entry point, imports make many objects and no garbage.
_WORKER = f"import gc; gc.set_threshold(100_000); from {__package__}.worker import main; main()"

# What a worker may call on its turn, by name.
Services = Mapping[str, Callable[..., object]]


class _Line:
    def __init__(self, descriptor: int) -> None:
        self.connection = Connection(descriptor)
        self._lock = threading.Lock()

    def send(self, kind: str, *values: object) -> None:
        """If the other end has gone, the reader finds out."""
        with self._lock, suppress(OSError):
            self.connection.send((kind, values))

    def receive(self) -> tuple[str, Any]:
        try:
            kind, values = self.connection.recv()
        except (EOFError, OSError):
            return "gone", ()
        return kind, values


class Child:
    """The turn's end. The worker loads while its copy is being filled, and waits for an order."""

    def __init__(
        self, wrapper: Sequence[str], variables: Mapping[str, str], errors: Path, lock: int | None
    ) -> None:
        """It shares `lock`, which so outlasts a kill of this process."""
        ours, theirs = socket.socketpair()
        descriptors = [theirs.fileno(), *([] if lock is None else [lock])]
        program = [sys.executable, "-P", "-c", _WORKER, *map(str, descriptors)]
        with ours, theirs, errors.open("wb") as log:
            self._process = subprocess.Popen(
                [*wrapper, *program],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
                start_new_session=True,
            )
            self._line = _Line(ours.detach())
        self._errors = errors
        self._overdue = threading.Timer(_GRACE_SECONDS, self._kill)
        self._overdue.daemon = True

    def run(self, order: Order, services: Services, cancel: CancelToken, emit: Emit) -> Any:
        """The worker's answer. Until then, its calls are served."""
        self._line.send("order", order)
        with cancel.on_cancel(lambda: self._stop(cancel.reason)):
            while (message := self._line.receive())[0] not in ("end", "gone"):
                kind, values = message
                if kind == "event":
                    emit(*values)
                else:
                    self._line.send("reply", *outcome_of(services[kind], *values))
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        if message[0] == "gone":
            cancel.check()
            words = self._errors.read_text(errors="replace").strip().splitlines() or ["killed"]
            raise KodikError(f"The process in the copy ended early: {one_line(words[-1], 300)}")
        answer, failure = message[1]
        if failure:
            raise failure
        return answer

    def close(self) -> None:
        self._overdue.cancel()
        self._line.connection.close()
        self._kill()
        self._process.wait()

    def _stop(self, reason: Reason | None) -> None:
        threading.Thread(target=self._line.send, args=("stop", reason), daemon=True).start()
        self._overdue.start()

    def _kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)


def outcome_of(work: Callable[..., object], *values: object) -> tuple[object, BaseException | None]:
    """An answer or a failure, in a form that can be sent."""
    try:
        return work(*values), None
    except Cancelled as stop:
        return None, stop
    except Exception as error:
        known = explain(error)
        # A subclass may take other arguments than its message, and would not unpickle.
        kind = next(each for each in type(known).__mro__ if each.__module__ == "kodik_cli.errors")
        return None, kind(str(known))


class Parent:
    """The worker's end. Its token is cancelled when the turn says so, or dies."""

    def __init__(self, descriptor: int) -> None:
        self.cancel = CancelToken()
        self._line = _Line(descriptor)
        self._calling = threading.Lock()
        self._replies: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._is_gone = False

    def listen(self) -> Order | None:
        kind, values = self._line.receive()
        threading.Thread(target=self._read, daemon=True).start()
        return values[0] if kind == "order" else None

    def emit(self, event: Event) -> None:
        self._line.send("event", event)

    def call(self, service: str, *values: object) -> Any:
        with self._calling:
            if self._is_gone:
                raise Cancelled("terminate")
            self._line.send(service, *values)
            answer, failure = self._replies.get()
        if failure:
            raise failure
        return answer

    def end(self, answer: object, failure: BaseException | None) -> None:
        self._line.send("end", answer, failure)

    def _read(self) -> None:
        while (message := self._line.receive())[0] != "gone":
            kind, values = message
            if kind == "stop":
                self.cancel.cancel(*values)
            else:
                self._replies.put(values)
        self._is_gone = True
        self.cancel.cancel("terminate")
        self._replies.put((None, Cancelled("terminate")))
