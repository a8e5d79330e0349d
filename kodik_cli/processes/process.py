"""A started command, with everything that it starts in turn."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kodik_cli.atomic import closing_descriptor
from kodik_cli.cancel import CancelToken
from kodik_cli.processes.programs import SYSTEM_FOLDERS, run, system_program

# How long output may trail the exit before it counts as that of a process left behind.
_TRAILING_SECONDS = 0.25
_GRACE_SECONDS = 1
# No pipe holds more, so one read empties it.
_READ_BYTES = 1024 * 1024
_EXITING = 0x4

_WATCH = r"""
trap '' HUP INT TERM
scratch=$1 leaders=' '
while read -r verb pid; do
    case $verb:$leaders in
        watch:*) leaders="$leaders$pid " ;;
        forget:*" $pid "*) leaders="${leaders%% $pid *} ${leaders#* $pid }" ;;
    esac
done
for pid in $leaders; do
    kill -s KILL -- "-$pid"
    [ -e /proc/self/stat ] || pkill -KILL -s "$pid"
done
[ "$leaders" = ' ' ] || for file in /proc/[0-9]*/stat; do
    read -r stat < "$file" && set -- ${stat##*) } || continue
    case $leaders in *" $4 "*) kill -s KILL "${stat%% *}" ;; esac
done
[ -z "$scratch" ] || rm -rf -- "$scratch" || { chmod -R u+rwx "$scratch"; rm -rf -- "$scratch"; }
"""
# A command signs in by itself, so that there is no instant at which it runs unwatched.
# It runs all the same if somebody has killed the watchdog.
_SIGN_IN = """trap '' PIPE; echo watch $$ >&0 2>&-; trap - PIPE; exec "$@" < /dev/null"""

_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
    "NO_COLOR": "1",
    # Or a server in the background would seem to print nothing.
    "PYTHONUNBUFFERED": "1",
}
# Each leads to a prompt in a window, or on the user's terminal.
_PROMPTERS = ("GIT_ASKPASS", "SSH_ASKPASS", "SUDO_ASKPASS", "GPG_TTY")


class Process:
    """It follows a session's leader, whose exit is the end, whoever still holds its output."""

    def __init__(self, child: "subprocess.Popen[bytes]", sink: Callable[[bytes], None]) -> None:
        assert child.stdout is not None
        self.pid = child.pid
        self.exit_code: int | None = None
        self._child, self._output, self._sink = child, child.stdout, sink
        self._reading = threading.Lock()
        self._changed = threading.Condition()
        self._output_ended = threading.Event()
        self._gone = False
        os.set_blocking(self._output.fileno(), False)
        for work in (self._pump, self._await_exit):
            threading.Thread(target=work, daemon=True).start()

    def wait(self, seconds: float | None, cancel: CancelToken) -> None:
        with cancel.on_cancel(self._wake), self._changed:
            self._changed.wait_for(lambda: self.exit_code is not None or cancel.reason, seconds)
        cancel.check()

    def alive(self) -> bool:
        """Return whether it, or anything that it left behind, still runs."""
        if self.exit_code is not None and not self._gone and not _groups(self.pid):
            self._read()
            self._gone = True
        return not self._gone

    def send(self, number: signal.Signals) -> None:
        for group in _groups(self.pid):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def _pump(self) -> None:
        poll = select.poll()
        poll.register(self._output, select.POLLIN)
        while not self._output_ended.is_set():
            poll.poll()
            self._read()
        with self._reading:
            self._output.close()

    def _read(self) -> None:
        with self._reading:
            if self._output.closed:
                return
            try:
                data = os.read(self._output.fileno(), _READ_BYTES)
            except BlockingIOError:
                return
            except OSError:
                # This is how a pseudo-terminal ends.
                data = b""
            if data:
                self._sink(data)
            else:
                self._output_ended.set()

    def _await_exit(self) -> None:
        status = self._child.wait()
        if not self._output_ended.wait(_TRAILING_SECONDS):
            self._read()
        self.exit_code = shell_status(status)
        self._wake()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


def end_processes(processes: Collection[Process]) -> None:
    """Ask the processes to end, so that they can clean up, and then kill them."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            if process.alive():
                process.send(number)
        deadline = time.monotonic() + _GRACE_SECONDS
        # Only a parent can wait for a process, and those left behind have lost theirs.
        while any(process.alive() for process in processes) and time.monotonic() < deadline:
            time.sleep(0.005)


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def _groups(session: int) -> set[int]:
    """Return a session's live process groups. `timeout` and job control start their own."""
    groups = set()
    if not os.path.exists("/proc/self/stat"):
        table = run([system_program("ps"), "-A", "-o", "pid=", "-o", "pgid=", "-o", "stat="]).stdout
        for process, group, state in map(bytes.split, table.splitlines()):
            with suppress(OSError):
                if os.getsid(int(process)) == session and not state.startswith(b"Z"):
                    groups.add(int(group))
        return groups
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            if os.getsid(int(pid)) == session:
                with open(f"/proc/{pid}/stat", "rb") as file:
                    fields = file.read().rpartition(b") ")[2].split()
                if not int(fields[6]) & _EXITING:
                    groups.add(int(fields[2]))
    return groups


class Watchdog:
    """It ends a turn's commands when kodik cannot, as after SIGKILL.

    It is a shell that reads a pipe. However kodik ends, the kernel closes that pipe.
    """

    def __init__(self, scratch: Path | None) -> None:
        """Start the shell, which removes the folder `scratch` at the end."""
        reader, self._pipe = os.pipe()
        with closing_descriptor(reader):
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, "kodik-watchdog", scratch or ""],
                stdin=reader,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PATH": os.pathsep.join(SYSTEM_FOLDERS)},
                start_new_session=True,
            )

    def start(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        pass_fds: Sequence[int] = (),
        output: int = subprocess.PIPE,
    ) -> "subprocess.Popen[bytes]":
        """Start a program in a session of its own: no terminal, no input, and one output."""
        return subprocess.Popen(
            [*_signing_shell(env), "-c", _SIGN_IN, "kodik", *arguments],
            stdin=self._pipe,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=cwd,
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,
        )

    def watch(self, pid: int) -> None:
        """Watch the leader of a session that something else has started."""
        self._tell("watch", pid)

    def forget(self, pid: int) -> None:
        """Forget a session once it is empty, since its number may go to another process."""
        self._tell("forget", pid)

    def close(self) -> None:
        os.close(self._pipe)
        self._shell.wait()

    def _tell(self, verb: str, pid: int) -> None:
        with suppress(BrokenPipeError):
            os.write(self._pipe, f"{verb} {pid}\n".encode())


def _signing_shell(environment: Mapping[str, str]) -> list[str]:
    # dash starts sooner, but drops exported functions and variables with names like `a.b`.
    if all(name.isidentifier() and name.isascii() for name in environment):
        return ["/bin/sh"]
    # With -p it runs no start-up file and no exported function, here outside the sandbox.
    bash = system_program("bash")
    return [bash, "-p"] if os.path.exists(bash) else ["/bin/sh"]


def command_environment(hidden: Collection[str]) -> dict[str, str]:
    dropped = {*hidden, *_PROMPTERS}
    return {name: value for name, value in os.environ.items() if name not in dropped} | _UNATTENDED
