"""How other processes reach a running turn: requests come in by a FIFO, events go out by a file."""

import errno
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps
from kodik_cli.events import Event, Progress, event_from_json, event_to_json
from kodik_cli.values import value

# The target that stands for work outside any turn: getting a message ready, or compacting.
BETWEEN_TURNS = "-"
# In the session's folder: the last answer that was taken from another process, and the events,
# which last as long as the session stays locked.
ANSWER_FILE, EVENTS_FILE = "answer.json", "events.jsonl"


class Signal(NamedTuple):
    # A reason to cancel, a yes or no to an approval, or "answer".
    action: str
    # The turn, approval or question that is meant, so that a late signal cannot hit the next.
    target: str
    # What to do instead of an action that is refused, or the answer to a question.
    instruction: str = ""


@value
class OpenQuestion:
    id: str
    question: str
    options: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        options = (f"  {number}. {each}" for number, each in enumerate(self.options, 1))
        return "\n".join((self.question, *options))


def send_signal(directory: Path, signal: Signal) -> None:
    """Send a signal. It is lost if no turn listens, so a sender repeats it until it takes."""
    try:
        descriptor = os.open(directory / "control", os.O_WRONLY | os.O_NONBLOCK)
        with open(descriptor, "wb", buffering=0) as fifo:
            fifo.write(dumps(signal).encode() + b"\n")
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.ENOENT, errno.EPIPE):
            raise


@contextmanager
def listening(directory: Path, receive: Callable[[Signal], None]) -> Iterator[None]:
    path = directory / "control"
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)

    def listen() -> None:
        while line := fifo.readline().strip():
            with suppress(ValueError):
                receive(Signal(*json.loads(line)))

    # Open for writing too, it never reads as ended; an empty line ends the listener.
    with open(os.open(path, os.O_RDWR), "rb") as fifo:
        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            yield
        finally:
            os.write(fifo.fileno(), b"\n")
            listener.join()


@contextmanager
def between_turns(directory: Path, cancel: CancelToken) -> Iterator[CancelToken]:
    """Yield a token that `session stop` can reach while no turn is open."""

    def receive(signal: Signal) -> None:
        if signal.target == BETWEEN_TURNS:
            token.cancel("stop")

    with cancel.child() as token, listening(directory, receive):
        yield token


@contextmanager
def publishing(directory: Path) -> Iterator[Callable[[Event], None]]:
    descriptor = os.open(directory / EVENTS_FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def publish(event: Event) -> None:
        # The log is the record. A full disk may cost followers an event, and no more.
        if not isinstance(event, Progress):
            with suppress(OSError):
                file.write(dumps(event_to_json(event)).encode() + b"\n")

    with open(descriptor, "wb", buffering=0) as file:
        yield publish


class EventReader:
    def __init__(self, directory: Path) -> None:
        self._path = directory / EVENTS_FILE
        self._file: BinaryIO | None = None
        self._partial = b""

    def read(self) -> list[Event]:
        """Return what was published since the last call."""
        if self._file is None:
            try:
                self._file = self._path.open("rb")
            except FileNotFoundError:
                return []
        is_over = os.fstat(self._file.fileno()).st_nlink == 0
        *lines, self._partial = (self._partial + self._file.read()).split(b"\n")
        if is_over:
            self.close()
        events = []
        for line in lines:
            with suppress(ValueError):
                events.append(event_from_json(json.loads(line)))
        return events

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._partial = None, b""
