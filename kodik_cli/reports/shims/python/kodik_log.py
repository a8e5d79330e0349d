"""The log of one run of a runner, in the form that `reports/logs.py` reads."""

import os
from json import dumps
from traceback import walk_tb

_VARIABLE = "KODIK_REPORTS"


class Log:
    """While one is open the variable is unset, so a runner that a test starts keeps no log."""

    def __init__(self, folder, runner):
        self._folder, self._process = folder, os.getpid()
        name = os.path.join(folder, os.urandom(8).hex() + ".jsonl")
        self._file = open(name, "ab", buffering=0)  # noqa: SIM115
        self.write("start", runner)

    def write(self, *event):
        self._file.write(dumps(event).encode() + b"\n")

    def skipped_by(self, traceback):
        for file in {frame.f_code.co_filename for frame, _ in walk_tb(traceback)}:
            self.write("skipper", os.path.abspath(file))

    def end(self, stopped_early):
        # A process that a test has forked may come this way too.
        if os.getpid() == self._process:
            self.write("end", bool(stopped_early))
            self._file.close()
            os.environ[_VARIABLE] = self._folder


def start(runner):
    """Return a new log, unless this runner runs inside another."""
    folder = os.environ.pop(_VARIABLE, None)
    return Log(folder, runner) if folder and os.access(folder, os.W_OK) else None
