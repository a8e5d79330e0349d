"""What withholding secrets adds to a step, and that its time is linear in the text.

python -m tests.benchmarks.withholding [PROJECT]

The model answers at once. Without a project, the steps run in a small one that has a `.env`.
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from kodik_cli.commands.main import run
from kodik_cli.sessions.state import TurnLog
from kodik_cli.withholding.withholder import Withholder
from kodik_cli.workspace.root import Workspace
from tests.benchmarks.measure import interleaved, report
from tests.support.helpers import git, write_files
from tests.support.model_server import ModelServer, call

# Ordinary text, and text that begins a match again and again.
TEXTS = {
    "code": "    token = session.get_token(user_key)  # https://example.com/@a\n",
    "secrets": f"API_TOKEN=ghp_{'a1B2' * 9} postgres://app:hunter22@db\n",
    "prefixes": "sk-eyJAKIA_KEY=://a:Bearer ",
    "one word": "eyJ",
    "keys": "-----BEGIN PRIVATE KEY-----\n",
    "diffs": "diff --git a/a b/a\nindex 1\n",
}
STEPS = {
    "read": lambda path: call("read_file", path=path),
    "shell": lambda path: call("shell", command=f"head -1 {path}"),
}


def step_share(server, step, paths):
    """Return the median time of a step, and of the withholding within it."""
    times, spent, withheld = [], [0], TurnLog.withheld

    def timed(log, bodies):
        started = time.perf_counter()
        kept = withheld(log, bodies)
        spent[-1] += time.perf_counter() - started
        return kept

    def reply(reply, request):
        times.append(time.perf_counter())
        spent.append(0)
        return reply

    server.script(*(partial(reply, each) for each in [*map(step, paths), "Done."]))
    with (
        patch.object(TurnLog, "withheld", timed),
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
    ):
        assert run(["ask", "--no-stdin", "look"]) == 0
    return statistics.median(b - a for a, b in pairwise(times)), statistics.median(spent[1:-1])


def main(project=None):
    verdicts = []
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch, ModelServer() as server:
        os.environ.update(server.env(), HOME=scratch, KODIK_HOME=f"{scratch}/profile")
        small = Path(scratch, "project")
        write_files(small, {f"src/m{n}.py": "marker = 42\n" * 40 for n in range(50)})
        write_files(small, {".env": "".join(f"KEY_{n}=x7Kq92mfLp{n}\n" for n in range(10))})
        git(small, "init")
        with chdir(project or small):
            paths = [str(path) for path in sorted(Path().rglob("*.py"))[:30]]
            for name, step in STEPS.items():
                whole, part = step_share(server, step, paths)
                verdicts.append(report(f"{name} step / without", whole, whole - part, 1.05))
        withhold = partial(Withholder(Workspace(small)).withhold, command="git log -p | grep a")
        for name, text in TEXTS.items():
            sized = {size: partial(withhold, text * (size // len(text))) for size in (10**5, 10**6)}
            short, long = interleaved(sized, 3).values()
            verdicts.append(report(f"{name}: 1 MB / 100 kB", long, short, 13))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
