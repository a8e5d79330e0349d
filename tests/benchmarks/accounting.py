"""What learning each test's outcome adds to a suite of 2,000 tests that each take a millisecond."""

import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.measure import report, typical
from tests.support.helpers import write_files
from tests.support.runners import run_plainly, run_reported

FILES, TESTS, LIMIT = 20, 100, 1.05
# The command, a file's name, its start, and a test.
SUITES = {
    "pytest": ("pytest -q", "test_{}.py", "", "def test_{}(): assert sum(range(50_000))\n"),
    "node": (
        "node --test",
        "{}.test.js",
        'const test = require("node:test");\n',
        'test("{}", () => {{ Array.from({{ length: 20000 }}, Math.random); }});\n',
    ),
}


def processor_seconds(work):
    """Those of this process and its children, which other work on the machine changes least."""

    def used():
        whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        return sum(sum(resource.getrusage(each)[:2]) for each in whose)

    before = used()
    work()
    return used() - before


def holds_for(runner, root):
    command, name, start, test = SUITES[runner]
    source = start + "".join(map(test.format, range(TESTS)))
    write_files(root, {name.format(number): source for number in range(FILES)})

    def accounted():
        assert len(run_reported(root, command, piece=4096)[0].outcomes) == FILES * TESTS

    contenders = {"accounted": accounted, "plain": partial(run_plainly, root, command)}
    times = typical({key: partial(processor_seconds, work) for key, work in contenders.items()}, 11)
    return report(runner, times["accounted"], times["plain"], LIMIT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        results = [holds_for(runner, Path(folder, runner)) for runner in sys.argv[1:] or SUITES]
    sys.exit(not all(results))
