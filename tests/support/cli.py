"""Running the installed `kodik` command as a script would."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

KODIK = str(Path(sys.executable).with_name("kodik"))
TIMEOUT = 60


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def events(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Process(subprocess.Popen):
    def finish(self, code=0, stdin=None):
        """Wait for the end, and require the exit code unless it is None."""
        out, err = self.communicate(stdin, timeout=TIMEOUT)
        run = Run(self.returncode, out.decode(errors="surrogateescape"), err.decode())
        assert "Traceback" not in run.err and "A bug in kodik" not in run.err, run.err
        assert code is None or run.code == code, run
        return run


class Kodik:
    def __init__(self, cwd):
        self.cwd = cwd
        self._started = []

    def __call__(self, *arguments, code=0, stdin=None, **options):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        pipe = subprocess.DEVNULL if data is None else subprocess.PIPE
        return self.start(*arguments, stdin=pipe, **options).finish(code, data)

    def start(self, *arguments, stdin=subprocess.DEVNULL, env=None, cwd=None, **options):
        process = Process(
            [KODIK, *arguments],
            cwd=cwd or self.cwd,
            env=os.environ | (env or {}),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            **options,
        )
        self._started.append(process)
        return process

    def end_processes(self):
        for process in self._started:
            with process:
                process.kill()
