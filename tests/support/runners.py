"""Running real test runners, and reading what they report."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from kodik_cli.reports.reporting import Reporting
from tests.support.cli import TIMEOUT
from tests.support.helpers import do_without, write_files

# `.ci/run` installs Jest, Vitest and Mocha here.
NODE_MODULES = Path(sys.prefix, "runners", "node_modules")
_OF_THIS_RUN = ("PYTEST_XDIST", "PYTEST_CURRENT")
# These are read before a test gets its scratch home.
_RUSTUP = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
_GO_CACHE = str(Path(tempfile.gettempdir(), f"kodik-tests-go-{os.getuid()}"))


def runner_variables():
    """What a check needs to find the runners, and to stay offline, whatever the home is."""
    folders = [str(Path(sys.executable).parent), str(NODE_MODULES / ".bin"), os.environ["PATH"]]
    return {
        "PATH": os.pathsep.join(folders),
        "RUSTUP_HOME": _RUSTUP,
        "CARGO_NET_OFFLINE": "true",
        "GOCACHE": _GO_CACHE,
        "GOPROXY": "off",
        "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    }


def require_runner(name):
    if not shutil.which(name, path=runner_variables()["PATH"]):
        do_without(f"{name} is not installed")


def _run(root, command, variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_OF_THIS_RUN)}
    return subprocess.run(
        ["bash", "-c", command],
        cwd=root,
        env=environment | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=4 * TIMEOUT,
    )


def run_reported(root, command, files=None, globs=(), piece=7, **variables):
    """Return the report of a shell command, and its process with the merged output."""
    write_files(root, files or {})
    variables = runner_variables() | variables
    with tempfile.TemporaryDirectory(prefix="a report ") as folder:
        reporting = Reporting(Path(folder), folder, root, os.environ | variables, globs)
        process = _run(root, command, variables | reporting.variables)
        for start in range(0, len(process.stdout), piece):
            reporting.feed(process.stdout[start : start + piece])
        return reporting.read(), process


def run_plainly(root, command):
    return _run(root, command, runner_variables())


def assert_same_output(root, process):
    """The command prints the same without the reporting, but for its times and threads."""
    plain = run_plainly(root, process.args[-1])
    ours, theirs = (
        re.sub(r" \(\d+ ms\)|, estimated.*|[\d.]*\d", "", each.stdout) for each in (process, plain)
    )
    assert (ours, process.returncode) == (theirs, plain.returncode), f"{ours}\n\n{theirs}"
