"""Running real test runners, and reading what they report."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from kodik_cli.reports.reporting import Reporting
from tests.support.cli import TIMEOUT
from tests.support.helpers import write_files


def runner_variables():
    """What a check needs to find the runners, whatever the home is."""
    return {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}


def run_reported(root, command, files=None, globs=(), **variables):
    """Return the report of a shell command, and its process with the merged output."""
    write_files(root, files or {})
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    environment |= runner_variables() | variables
    with tempfile.TemporaryDirectory(prefix="a report ") as folder:
        reporting = Reporting(Path(folder), folder, root, environment, globs)
        process = subprocess.run(
            ["bash", "-c", command],
            cwd=root,
            env=environment | reporting.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=4 * TIMEOUT,
        )
        for start in range(0, len(process.stdout), 7):
            reporting.feed(process.stdout[start : start + 7])
        return reporting.read(), process
