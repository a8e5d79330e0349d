"""The worker's side of a program's attempt: it runs the program, and ends all that it leaves."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.processes.process import shell_status
from kodik_cli.runtime.caller import Program

_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS, _POLL_SECONDS = 5, 0.01


def run_program(program: Program, cwd: Path, cancel: CancelToken, emit: Emit) -> int:
    """Return the exit code. A daemon that stayed would take the copy for the workspace."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    variables = {**os.environ, "PWD": str(cwd), **program.variables}
    cancel.check()
    try:
        child = subprocess.Popen(program.words, cwd=cwd, env=variables)
    except OSError as error:
        raise UsageError(f"{program.words[0]} cannot be run: {error.strerror}.") from None
    try:
        exit_code = shell_status(cancel.wait_for(child.wait))
    finally:
        has_left_some = _end_children(child)
    if has_left_some:
        emit(Notice("What the program left running has ended with its attempt.", "warning"))
    return exit_code


def _end_children(program: "subprocess.Popen[bytes]") -> bool:
    """Tell whether there were any. As each ends, its own children become this process's."""
    deadline = time.monotonic() + _GRACE_SECONDS
    told: set[int] = set()
    while children := {*_children(), *([program.pid] if program.poll() is None else ())}:
        is_late = time.monotonic() > deadline
        for pid in children if is_late else children - told:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL if is_late else signal.SIGTERM)
        told |= children
        time.sleep(_POLL_SECONDS)
    return bool(told)


def _children() -> Iterator[int]:
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, parent = file.read_bytes().rpartition(b") ")[2].split()[:2]
            if int(parent) == os.getpid() and state != b"Z":
                yield int(file.parent.name)


def outlast_signals() -> None:
    """Leave the terminal's signals to kodik, which gets them too and says when to stop."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        # The program would inherit an ignored signal, but not a handler.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
