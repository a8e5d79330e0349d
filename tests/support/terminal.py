"""A program on a real pseudo-terminal, with the screen that a person would see."""

import os
import time

import pexpect
import pyte

from tests.support.cli import TIMEOUT


def says(*phrases):
    """Wherever the lines were broken."""
    return lambda text: all(phrase in " ".join(text.split()) for phrase in phrases)


class Terminal:
    def __init__(self, program, *arguments, cwd=None, env=None, rows=50, columns=80):
        self.screen = pyte.Screen(columns, rows)
        self.raw = b""
        self._stream = pyte.ByteStream(self.screen)
        self.child = pexpect.spawn(
            program,
            list(arguments),
            cwd=cwd,
            env=os.environ | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | (env or {}),
            dimensions=(rows, columns),
        )
        self.child.delaybeforesend = None
        self.child.ptyproc.delayafterclose = 0
        # Programs ask where the cursor is, and wait for the answer.
        self.screen.write_process_input = self.child.send

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.child.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def type(self, keys):
        self.child.send(keys)

    def wait_for(self, wanted):
        """Wait until the screen shows some text, or until a function of its text holds."""
        holds = wanted if callable(wanted) else lambda text: wanted in text
        deadline = time.monotonic() + TIMEOUT
        while not holds(self.text):
            assert self._read() and time.monotonic() < deadline, f"no {wanted!r} in:\n{self.text}"

    def exit_code(self):
        deadline = time.monotonic() + TIMEOUT
        while self._read():
            assert time.monotonic() < deadline, f"still running:\n{self.text}"
        return self.child.wait()

    def _read(self):
        try:
            data = self.child.read_nonblocking(65536, timeout=0.05)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        self._stream.feed(data)
        return True
