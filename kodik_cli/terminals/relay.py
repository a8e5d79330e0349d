"""Passing a command's output on to the user while it is recorded."""

import fcntl
import os
import select
import signal
import subprocess
import termios
import tty
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from kodik_cli.processes.process import shell_status

_STDIN, _STDOUT = 0, 1
_CHUNK = 65536
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# More than a pseudo-terminal holds, so that a process left behind cannot keep kodik reading.
_READS_AFTER_EXIT = 64

Sink = Callable[[bytes], None]


def pass_through(record: Sink) -> None:
    """Copy stdin to stdout, byte for byte and as it comes."""
    while select.select([_STDIN], [], []) and (data := os.read(_STDIN, _CHUNK)):
        _pass_on(data, record)


class PtyCommand:
    """It runs a command on a pseudo-terminal, so that it behaves as it does for a person."""

    def __init__(self, arguments: Sequence[str], name: str) -> None:
        self._master, self._slave = os.openpty()
        self._typed = b""
        if not os.isatty(_STDOUT):
            # What goes on to a pipe or a file keeps its line endings.
            modes = termios.tcgetattr(self._slave)
            modes[tty.OFLAG] &= ~termios.OPOST
            termios.tcsetattr(self._slave, termios.TCSANOW, modes)
        self._resize()
        self._child = subprocess.Popen(
            arguments,
            stdin=self._slave if os.isatty(_STDIN) else None,
            stdout=self._slave,
            stderr=self._slave,
            env=os.environ | {"KODIK_TERMINAL": name},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(_STDOUT, termios.TIOCSCTTY, 0),
        )

    def relay(self, record: Sink) -> int:
        """Relay until the command exits, and return its status as a shell gives it."""
        os.set_blocking(self._master, False)
        with ExitStack() as stack:
            # Closing the terminal hangs up on whatever still runs there.
            stack.callback(os.close, self._master)
            stack.callback(os.close, self._slave)
            signals = _signal_pipe(stack)
            sources = [self._master, signals, *([_STDIN] if _take_keyboard(stack) else [])]
            while self._child.poll() is None:
                self._step(sources, signals, record)
            for _ in range(_READS_AFTER_EXIT):
                self._copy_output(record)
        return shell_status(self._child.returncode)

    def _step(self, sources: list[int], signals: int, record: Sink) -> None:
        ready, writable, _ = select.select(sources, [self._master] if self._typed else [], [])
        if self._master in ready:
            self._copy_output(record)
        if writable:
            with suppress(BlockingIOError):
                self._typed = self._typed[os.write(self._master, self._typed) :]
        if _STDIN in ready:
            if keys := os.read(_STDIN, _CHUNK):
                self._typed += keys
            else:
                sources.remove(_STDIN)
        for number in os.read(signals, _CHUNK) if signals in ready else ():
            if number == signal.SIGWINCH:
                self._resize()
            elif number in _FORWARDED:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._child.pid, number)

    def _copy_output(self, record: Sink) -> None:
        try:
            data = os.read(self._master, _CHUNK)
        except OSError:
            return
        _pass_on(data, record)

    def _resize(self) -> None:
        screen = next(filter(os.isatty, (_STDOUT, _STDIN)), None)
        size = (24, 80) if screen is None else termios.tcgetwinsize(screen)
        termios.tcsetwinsize(self._master, size)


def _pass_on(data: bytes, record: Sink) -> None:
    record(data)
    while data:
        try:
            data = data[os.write(_STDOUT, data) :]
        except BlockingIOError:
            select.select([], [_STDOUT], [])


def _take_keyboard(stack: ExitStack) -> bool:
    """Make it raw until the stack ends, unless that would suspend this job in the background."""

    def restore() -> None:
        with suppress(termios.error):
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, saved)

    try:
        if os.tcgetpgrp(_STDIN) != os.getpgrp():
            return False
    except OSError:
        return False
    saved = termios.tcgetattr(_STDIN)
    stack.callback(restore)
    tty.setraw(_STDIN, termios.TCSANOW)
    if not os.isatty(_STDOUT):
        # Another program of the pipeline writes to this screen, and its lines need their returns.
        modes = termios.tcgetattr(_STDIN)
        modes[tty.OFLAG] = saved[tty.OFLAG]
        termios.tcsetattr(_STDIN, termios.TCSANOW, modes)
    return True


def _signal_pipe(stack: ExitStack) -> int:
    """Return a descriptor that has the number of each signal as a byte, until the stack ends."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    stack.callback(os.close, reader)
    stack.callback(os.close, writer)
    stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
    for number in (*_FORWARDED, signal.SIGWINCH, signal.SIGCHLD):
        # Under nohup a hang-up stays ignored.
        if number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN:
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
    return reader
