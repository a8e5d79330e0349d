"""Starting the worker of an attempt that a program makes, in place of the agent.

That worker is a plain child of kodik, and not forked with the others, so that the program has the
user's terminal, with its keys, its size and job control.
"""

import os
import sys
import termios
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from subprocess import DEVNULL, Popen
from tempfile import TemporaryFile
from typing import IO, Any

from kodik_cli.errors import ProgramError
from kodik_cli.processes.programs import python_command
from kodik_cli.runtime.caller import Program
from kodik_cli.text import one_line

_CHUNK_BYTES = 65536
_OUTPUT_BYTES = 4000


class Replay:
    """Piped input, of which each attempt gets all. It is read only as far as one of them reads."""

    def __init__(self) -> None:
        self._kept, self._reading = TemporaryFile(buffering=0), threading.Lock()  # noqa: SIM115

    def open(self) -> IO[bytes]:
        reader, writer = os.pipe()
        threading.Thread(target=self._feed, args=(writer,), daemon=True).start()
        return open(reader, "rb")

    def _feed(self, descriptor: int) -> None:
        place = 0
        with suppress(OSError), open(descriptor, "wb") as pipe:
            while chunk := self._kept_at(place) or self._read_on(place):
                place += pipe.write(chunk)
                pipe.flush()

    def _kept_at(self, place: int) -> bytes:
        return os.pread(self._kept.fileno(), _CHUNK_BYTES, place)

    def _read_on(self, place: int) -> bytes:
        with self._reading:
            if not self._kept_at(place):
                self._kept.write(os.read(0, _CHUNK_BYTES))
            return self._kept_at(place)


class ProgramWorker(ExitStack):
    """One attempt's worker process. Close it once its line has ended."""

    def __init__(self, program: Program, replay: Replay | None, *, is_alone: bool) -> None:
        super().__init__()
        self.program, self._replay, self._is_alone = program, replay, is_alone
        self._output_start = 0

    def start(self, wrapper: Sequence[str], descriptors: Sequence[int]) -> None:
        command = [*wrapper, *python_command(f"{__package__}.worker", *map(str, descriptors))]
        sys.stdout.flush()
        with ExitStack() as streams:
            child = Popen(command, pass_fds=descriptors, **self._streams(streams))
        self.callback(child.wait)

    def failure(self, exit_code: int, redact: Callable[[str], str]) -> ProgramError:
        """Give the last line that it printed, unless that went to the user."""
        text = f"{os.path.basename(self.program.words[0])} exited with code {exit_code}."
        if log := self.program.log:
            with log.open("rb") as file:
                file.seek(max(self._output_start, file.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
                if lines := redact(file.read().decode(errors="replace")).strip().splitlines():
                    text += f" {one_line(lines[-1], 200)} (all in {log})"
        return ProgramError(text)

    def _streams(self, stack: ExitStack) -> dict[str, Any]:
        if log := self.program.log:
            log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = stack.enter_context(log.open("ab"))
            self._output_start = file.tell()
            return {"stdin": DEVNULL, "stdout": file, "stderr": file, "start_new_session": True}
        stdin: Any = None if self._is_alone else DEVNULL
        if self._replay:
            stdin = stack.enter_context(self._replay.open())
        elif os.isatty(0) and _is_in_foreground():
            # A program that is killed leaves the terminal raw.
            self.callback(_restore_terminal, termios.tcgetattr(0))
        return {"stdin": stdin, "stdout": 2 if self.program.uses_stderr else None}


def _is_in_foreground() -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return False


def _restore_terminal(modes: list[Any]) -> None:
    with suppress(termios.error):
        if _is_in_foreground():
            termios.tcsetattr(0, termios.TCSADRAIN, modes)
