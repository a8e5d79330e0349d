"""What it costs to run one command, against starting bash in a bare bubblewrap sandbox."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.events import ignore
from kodik_cli.jobs.jobs import Jobs
from kodik_cli.profile.paths import Profile
from kodik_cli.sandbox.choice import detect_backend
from kodik_cli.workspace.root import Workspace
from tests.benchmarks.measure import interleaved, report

BARE = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-pid --unshare-net bash -c"
LIMITS = {"bubblewrap": 3, "landlock": 1.5, "none": 1}


def open_jobs(backend, root, profile):
    os.environ["KODIK_SANDBOX_BACKEND"] = backend
    if backend != "none" and detect_backend() is None:
        sys.exit(f"{backend} does not work here.")
    return Jobs(
        Workspace(root),
        profile,
        sandboxed=True,
        network=False,
        readable=(),
        hidden_variables=frozenset(),
        output_directory=profile.task_files("benchmark"),
        emit=ignore,
    )


def echo(jobs):
    assert jobs.run("echo hi", CancelToken())[:2] == (0, "hi\n")


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        root = Path(sys.argv[1]) if sys.argv[1:] else folder / "project"
        root.mkdir(exist_ok=True)
        profile = Profile(folder / "profile", folder / "profile/cache")
        contenders = {
            backend: partial(echo, stack.enter_context(closing(open_jobs(backend, root, profile))))
            for backend in LIMITS
        }
        bare = partial(subprocess.run, [*BARE.split(), "echo hi"], capture_output=True, check=True)
        times = interleaved(contenders | {"bare": bare}, rounds=50)
    held = [report(name, times[name], times["bare"], limit) for name, limit in LIMITS.items()]
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
