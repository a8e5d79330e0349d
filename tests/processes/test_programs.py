"""The one way to run a program on kodik's own behalf."""

import os
import signal
import threading

import pytest

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.processes.programs import run, start_python


def test_a_program_gets_its_input_and_no_key(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    ended = run(["sh", "-c", 'cat; echo "[$SOME_API_KEY]" >&2; exit 3'], stdin=b"given")
    assert (ended.returncode, ended.stdout, ended.stderr) == (3, b"given", b"[]\n")


def test_a_timeout_is_an_error():
    with pytest.raises(TimeoutError, match="sleep did not end"):
        run(["sleep", "600"], timeout=0.01)


def test_a_cancel_does_not_wait_for_children_that_hold_the_output(tmp_path):
    os.mkfifo(pipe := tmp_path / "pid")
    cancel, pids = CancelToken(), []

    def stop():
        pids.append(int(pipe.read_text()))
        cancel.cancel("stop")

    threading.Thread(target=stop).start()
    with pytest.raises(Cancelled):
        run(["sh", "-c", "sleep 600 & echo $! > pid; wait"], cancel=cancel, cwd=tmp_path)
    os.kill(pids[0], signal.SIGKILL)


def test_a_module_is_not_taken_from_the_project(tmp_path):
    (tmp_path / "base64.py").write_text("print('planted')")
    with start_python("base64", cwd=tmp_path) as child:
        assert child.communicate(b"a")[0] == b"YQ==\n"
