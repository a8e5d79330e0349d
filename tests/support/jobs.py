"""A turn's commands, in process, under a chosen back end."""

import os
import re
import shlex
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from kodik_cli.cancel import CancelToken
from kodik_cli.jobs.jobs import Jobs
from kodik_cli.sandbox.choice import detect_backend
from kodik_cli.sandbox.srt import srt_program
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import do_without
from tests.support.tools import Toolbox

BACKENDS = ["bubblewrap", "landlock", pytest.param("srt", marks=pytest.mark.slow)]
# Found before the tests clear the environment.
_SRT = srt_program()


def choose_backend(monkeypatch, backend):
    monkeypatch.setenv("KODIK_SRT", _SRT)
    monkeypatch.setenv("KODIK_SANDBOX_BACKEND", backend)
    if backend != "none" and detect_backend() is None:
        do_without(f"{backend} does not work here")


def python(code):
    """A command line that runs Python code, and starts quickly."""
    return shlex.join([os.path.realpath(sys.executable), "-S", "-c", code])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def terminal_id(result):
    return re.search(r"terminal_id: (\S+)", result.content)[1]


class Turn:
    def __init__(self, root, profile, **options):
        workspace = Workspace(root)
        self.notices = []
        self.files = profile.task_files("session")
        defaults = {
            "sandboxed": True,
            "network": False,
            # The tests' own Python may be under /tmp, which bubblewrap replaces.
            "readable": [Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()],
            "hidden_variables": frozenset(),
            "output_directory": self.files,
            "emit": self.notices.append,
        }
        self.jobs = Jobs(workspace, profile, **defaults | options)
        self.tools = Toolbox(workspace, profile, jobs=lambda: self.jobs)

    def run(self, command, **options):
        return self.jobs.run(command, CancelToken(), **options)

    def output(self, command, **options):
        """What a command that has to succeed prints."""
        finished = self.run(command, **options)
        assert finished.exit_code == 0, finished.output
        return finished.output


@pytest.fixture
def begin(root, profile):
    """Begins a turn, which ends with the test at the latest."""
    with ExitStack() as stack:

        def begin(root=root, **options):
            turn = Turn(root, profile, **options)
            stack.callback(turn.jobs.close)
            return turn

        yield begin
