"""A pseudo-terminal for a command that the model types into."""

import os
import signal
import sys
import termios
from contextlib import suppress
from typing import IO

from kodik_cli.processes.programs import system_program

_ROWS_AND_COLUMNS = (40, 120)


class PseudoTerminal:
    def __init__(self) -> None:
        master, self.slave = os.openpty()
        termios.tcsetwinsize(master, _ROWS_AND_COLUMNS)
        # As files, both are closed even if the command fails to start.
        self._master = os.fdopen(master, "r+b", buffering=0)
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
        """The program's output. Call it once the program has started."""
        self._slave.close()
        return self._master

    @property
    def keyboard(self) -> IO[bytes]:
        return self._master

    def hang_up(self) -> None:
        """An interactive shell ignores SIGTERM."""
        with suppress(OSError, ValueError):
            if (group := os.tcgetpgrp(self._master.fileno())) > 1 and group != os.getpgrp():
                os.killpg(group, signal.SIGHUP)
