"""The process that holds a kept command. `Jobs` starts it, and sends its orders on stdin."""

import os
import pickle
import signal
import sys
import threading
from contextlib import closing, suppress

from kodik_cli.atomic import write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps
from kodik_cli.errors import KodikError, ToolError
from kodik_cli.events import ignore
from kodik_cli.jobs.job import Job, end_jobs
from kodik_cli.jobs.kept import Kept
from kodik_cli.jobs.launcher import Launcher
from kodik_cli.terminals.store import Recording, keeper_file, remove_old_agent_buffers
from kodik_cli.workspace.root import Workspace

_POLL_SECONDS = 0.2


class _Echoing(Recording):
    """It also passes the output to the turn that started the command, while that listens."""

    def write(self, data: bytes) -> None:
        super().write(data)
        with suppress(BrokenPipeError):
            while data:
                data = data[os.write(sys.stdout.fileno(), data) :]


def main() -> int:
    stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as orders:
        name, root, profile, setup, command = pickle.load(orders)
    os.chdir("/")
    with (
        closing(_Echoing(profile, name, ignore, source="agent")) as recording,
        closing(Launcher(Workspace(root), profile, setup)) as launcher,
    ):
        job = launcher.launch(command)
        job.start_recording(recording)
        kept = Kept(name, command.text, str(setup.output_directory), os.getpid(), job.process.pid)
        write_atomically(keeper_file(profile, name), dumps(kept).encode(), mode=0o600)
        remove_old_agent_buffers(profile)
        if command.tty:
            threading.Thread(target=_pass_input, args=[job], daemon=True).start()
        while job.process.alive() and not stopped.wait(_POLL_SECONDS):
            pass
        end_jobs([job])
        job.process.wait(_POLL_SECONDS, CancelToken())
        launcher.forget(job)
    return 1 if job.process.exit_code is None else job.process.exit_code


def _pass_input(job: Job) -> None:
    while keys := os.read(sys.stdin.fileno(), 65536):
        with suppress(ToolError):
            job.type(keys, CancelToken())


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (KodikError, OSError) as error:
        sys.exit(f"kodik could not keep the command: {error}")
