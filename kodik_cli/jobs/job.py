"""One command of the agent's, and what there is to say about it."""

import math
import os
import re
import signal
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError
from kodik_cli.processes.process import Process, end_processes
from kodik_cli.processes.programs import system_program
from kodik_cli.sandbox.backend import Layout
from kodik_cli.sandbox.tampering import TamperWatch
from kodik_cli.terminals.clean import clean_output, decode_output
from kodik_cli.terminals.store import Recording
from kodik_cli.text import byte_size

HEAD_BYTES = 1024 * 1024
TAIL_BYTES = 1024 * 1024
# A character or an escape code whose end has not arrived yet.
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[[0-?]*)?|[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z"
)

_ROWS_AND_COLUMNS = (40, 120)

_TYPING_SECONDS = 5
_SHOWING_SECONDS = 0.2
_SHOWN_BYTES, _SHOWN_LINES, _SHOWN_WIDTH = 16_000, 8, 200


class Capture:
    """It keeps the start, where the first error is, and the end, where the verdict is."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._dropped = 0

    def write(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > HEAD_BYTES + 2 * TAIL_BYTES:
            self._drop_middle()

    def tail(self, size: int = TAIL_BYTES) -> bytes:
        return bytes(self._data[-size:])

    def take(self, *, final: bool) -> tuple[str, bool]:
        """Return the text that has come since the last call, and whether that has a gap."""
        self._drop_middle()
        data, self._data = self._data, bytearray()
        if not final and (unfinished := _UNFINISHED.search(data, max(0, len(data) - 32))):
            data, self._data = data[: unfinished.start()], data[unfinished.start() :]
        if has_gap := self._dropped > 0:
            gap = f"\n[{byte_size(self._dropped)} of output were not kept]\n"
            data[HEAD_BYTES:HEAD_BYTES] = gap.encode()
            self._dropped = 0
        return clean_output(decode_output(bytes(data))), has_gap

    def _drop_middle(self) -> None:
        self._dropped += max(0, len(self._data) - HEAD_BYTES - TAIL_BYTES)
        del self._data[HEAD_BYTES:-TAIL_BYTES]


class PseudoTerminal:
    def __init__(self) -> None:
        master, self.slave = os.openpty()
        termios.tcsetwinsize(master, _ROWS_AND_COLUMNS)
        # As files, both are closed even if the command fails to start.
        self.master = os.fdopen(master, "r+b", buffering=0)
        self._slave = os.fdopen(self.slave, "wb", buffering=0)

    def attach(self, arguments: list[str], *, wrapped: bool) -> list[str]:
        """Make it the program's input and its controlling terminal, so that Ctrl-C works.

        A program that is `wrapped` needs a session of its own, or Ctrl-C would end the wrapper.
        """
        shell = [system_program("bash", "/bin/sh"), "-c"]
        if not wrapped:
            return [*shell, 'exec "$@" <>"$0"', os.ttyname(self.slave), *arguments]
        # macOS has no setsid.
        session = [system_program("setsid"), "-c"] if sys.platform == "linux" else []
        return [*shell, 'exec "$@" <&1', "kodik", *session, *arguments]

    def hand_over(self) -> IO[bytes]:
        """Return the program's output. Call it once the program has started."""
        self._slave.close()
        return self.master

    def hang_up(self) -> None:
        """Send SIGHUP, since an interactive shell ignores SIGTERM."""
        with suppress(OSError, ValueError):
            if (group := os.tcgetpgrp(self.master.fileno())) > 1 and group != os.getpgrp():
                os.killpg(group, signal.SIGHUP)


class Command(NamedTuple):
    text: str
    unsandboxed: bool = False
    tty: bool = False
    keep: bool = False
    # Its writes to git, which open `.git` to it.
    git_verbs: tuple[str, ...] = ()
    # What the shell is given, if that is not `text`.
    script: str | None = None
    variables: Mapping[str, str] = {}
    # Gets all of its output, as that comes.
    on_output: Callable[[bytes], None] | None = None


class Sandboxed(NamedTuple):
    watch: TamperWatch
    # From a command's output and exit code to a word on the sandbox's part in them.
    hint: Callable[[str, int], str]
    layout: Layout
    # Closed when the command has ended.
    cleanup: ExitStack


class Job:
    def __init__(
        self,
        command: Command,
        child: subprocess.Popen[bytes],
        secrets: Sequence[bytes] = (),
        confinement: Sandboxed | None = None,
        terminal: PseudoTerminal | None = None,
    ) -> None:
        words = re.findall("[a-z0-9]+", command.text[:200].lower())[:3]
        self.id = "-".join([*(word[:12] for word in words), os.urandom(3).hex()])
        self.command, self.keep, self.tty = command.text, command.keep, command.tty
        self.unsandboxed = command.unsandboxed
        self.confinement = confinement
        # The hosts that it was refused, as far as that has not been reported.
        self.refused: list[str] = []
        self.terminal = terminal
        self._keyboard = terminal.master if terminal else child.stdin
        self._secrets, self._on_output = secrets, command.on_output
        self._lock = threading.Lock()
        self._capture = Capture()
        self._recording: Recording | None = None
        self._last_output = b""
        self._active_at = time.monotonic()
        self._shown = ""
        self.process = Process(child, self._receive)

    def wait(self, seconds: float | None, cancel: CancelToken, show: Callable[[str], None]) -> None:
        """Wait until it ends or the time is over. `show` gets its latest lines as they change."""
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        while True:
            self.process.wait(min(max(deadline - time.monotonic(), 0), _SHOWING_SECONDS), cancel)
            is_over = self.process.exit_code is not None or time.monotonic() >= deadline
            if (latest := self._latest_lines()) != self._shown:
                self._shown = latest
                show(latest)
            if is_over:
                return

    def take_output(self) -> tuple[str, bool]:
        final = not self.process.alive()
        with self._lock:
            return self._capture.take(final=final)

    def quiet_seconds(self) -> float:
        return time.monotonic() - self._active_at

    def shows_a_prompt(self) -> bool:
        """Return whether its output since the last input stops within a line."""
        return bool(clean_output(self._last_output.decode(errors="replace")).rpartition("\n")[2])

    def type(self, keys: bytes, cancel: CancelToken) -> None:
        assert self._keyboard is not None
        self._last_output, self._active_at = b"", time.monotonic()
        deadline = self._active_at + _TYPING_SECONDS
        try:
            os.set_blocking(self._keyboard.fileno(), False)
            while keys := keys[self._keyboard.write(keys) or 0 :]:
                if time.monotonic() > deadline:
                    raise ToolError(f"It stopped reading, with {len(keys)} bytes of input left.")
                cancel.sleep(0.01)
            # The keys may have ended the program already, and so closed its terminal.
            with suppress(ValueError):
                self._keyboard.flush()
        except (OSError, ValueError):
            raise ToolError("The command takes no more input.") from None

    def start_recording(self, recording: Recording) -> None:
        with self._lock:
            recording.write(self._capture.tail())
            self._recording = recording

    def stop_recording(self) -> None:
        with self._lock:
            if self._recording:
                self._recording.close()
            self._recording = None

    def _latest_lines(self) -> str:
        with self._lock:
            data = self._capture.tail(_SHOWN_BYTES)
        if len(data) == _SHOWN_BYTES:
            # The cut may have split a character or a secret.
            data = data.partition(b"\n")[2] or data
        lines = clean_output(decode_output(data)).rstrip().split("\n")[-_SHOWN_LINES:]
        return "\n".join(line[:_SHOWN_WIDTH] for line in lines)

    def _receive(self, data: bytes) -> None:
        for secret in self._secrets:
            data = data.replace(secret, b"[redacted]")
        with self._lock:
            self._last_output = (self._last_output + data[-1000:])[-1000:]
            self._active_at = time.monotonic()
            self._capture.write(data)
            if self._on_output:
                self._on_output(data)
            if self._recording:
                self._recording.write(data)


def end_jobs(jobs: Collection[Job]) -> None:
    for job in jobs:
        if job.terminal:
            job.terminal.hang_up()
    end_processes([job.process for job in jobs])
