"""The bytes sent over a whole task, with the same calls replayed through kodik and pi.

    python -m tests.benchmarks.task_bytes PEERS

PEERS is as for `turn`. The project is a copy of some of Python's standard library, with a C file
beside it. pi has no search tool by default, so it searches with grep, as its prompt tells it to.
"""

import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.turn import run_isolated
from tests.support.cli import KODIK
from tests.support.helpers import git, write_files
from tests.support.model_server import call

PACKAGES = ("asyncio", "email", "http", "json", "logging")
COUNTERS = "".join(f"int count_{n}(void) {{ return LIMIT_{n % 3} + {n}; }}\n" for n in range(900))
PROJECT = {
    "pyproject.toml": '[project]\nname = "library"\n[tool.pytest.ini_options]\n',
    "Makefile": "test:\n\tcc -fsyntax-only native/counters.c\n",
    "lib/test_json.py": (
        "import unittest\nfrom json import detect_encoding\n\n\nclass Test(unittest.TestCase):\n"
        "    def test_empty(self):\n        self.assertEqual(detect_encoding(b''), 'ascii')\n"
    ),
    "native/limits.h": "/* The limits of the counters. */\n",
    "native/counters.c": f'#include "limits.h"\n{COUNTERS}',
}


class Step(NamedTuple):
    kodik: object
    pi: object
    # Both results must hold this, or the agents did not do the same work.
    shows: str


def search(word, folder="lib"):
    grep = call("bash", command=f"grep -rnE {shlex.quote(word)} {folder}")
    return Step(call("rg", pattern=word, path=folder), grep, word)


def read(path, shows, first=None, count=None):
    if first is None:
        return Step(call("read_file", path=path), call("read", path=path), shows)
    ours = call("read_file", path=path, ranges=[f"{first}-{first + count - 1}"])
    return Step(ours, call("read", path=path, offset=first, limit=count), shows)


def edit(path, old, new):
    theirs = call("edit", path=path, edits=[{"oldText": old, "newText": new}])
    return Step(call("edit_file", path=path, old_string=old, new_string=new), theirs, path)


def run(command, shows):
    return Step(call("shell", command=command), call("bash", command=command), shows)


def python(code, shows):
    return run(f"cd lib && python3 -B -c {shlex.quote(code)}", shows)


def briefed(step):
    """Return a step that kodik saves, since its first message has the result."""
    return step._replace(kodik=None)


CHECK, CHECKED = "cd lib && python3 -B -m unittest test_json", "a fix with a check"
TASKS = {
    CHECKED: [
        briefed(run(CHECK, "AssertionError")),
        briefed(search("def detect_encoding")),
        briefed(read("lib/json/__init__.py", "return 'utf-8'", 240, 40)),
        edit("lib/json/__init__.py", "return 'utf-8'\n", "return 'utf-8' if b else 'ascii'\n"),
        run(CHECK, "OK"),
    ],
    "a small fix": [
        search("Extra data"),
        read("lib/json/decoder.py", "Extra data", 300, 60),
        edit("lib/json/decoder.py", '"Extra data"', '"Text after the value"'),
        python("import json; json.loads('1 2')", "Text after the value"),
    ],
    "a change in two files": [
        search("parseaddr", "lib/email"),
        read("lib/email/errors.py", "class MessageError"),
        read("lib/email/utils.py", "def parseaddr"),
        edit("lib/email/errors.py", "class BoundaryError(", "class BadBoundaryError("),
        edit("lib/email/utils.py", "COMMASPACE = ", "SEPARATOR = COMMASPACE = "),
        python("from email import errors, utils; print(errors.BadBoundaryError)", "BadBoundary"),
        run("git diff", "SEPARATOR"),
    ],
    "a long build log": [
        run("make test", "LIMIT_"),
        read("native/limits.h", "counters"),
        read("native/counters.c", "count_9", 1, 20),
        edit("native/limits.h", "*/", "*/\nenum { LIMIT_0, LIMIT_1, LIMIT_2 };"),
        run("make test && echo built", "built"),
    ],
    "wide searches": [
        search("_debug"),
        search("call_soon"),
        search("raise ValueError"),
        read("lib/asyncio/base_events.py", "def ", 700, 120),
        edit(
            "lib/asyncio/base_events.py",
            "MAXIMUM_SELECT_TIMEOUT = ",
            "MAXIMUM_SELECT_TIMEOUT = 2 * ",
        ),
        python("import asyncio; print(asyncio.base_events.MAXIMUM_SELECT_TIMEOUT)", "172800"),
    ],
}


def fill(project):
    library = Path(sysconfig.get_path("stdlib"))
    for name in PACKAGES:
        shutil.copytree(library / name, project / "lib" / name, ignore=lambda *_: ["__pycache__"])
    write_files(project, PROJECT)
    git(project, "add", ".")
    git(project, "commit", "-m", "Add the library")


def bytes_sent(bench, agent, task):
    git(bench.project, "checkout", ".")
    bench.server.requests.clear()
    steps = [step for step in TASKS[task] if getattr(step, agent)]
    bench.server.script(*(getattr(step, agent) for step in steps), "Done.")
    check = ["--check", CHECK] if (agent, task) == ("kodik", CHECKED) else []
    bench.run([*bench.agents[agent], *check])
    first, *later = bench.server.requests
    assert all(step.shows in first.last for step in TASKS[task] if step not in steps), first.last
    for step, request in zip(steps, later, strict=True):
        assert step.shows in request.last, (agent, step, request.last)
    return first.size + sum(request.size for request in later)


def measure(bench):
    bench.agents["kodik"] = [KODIK, "ask", "--yes", "say hi"]
    fill(bench.project)
    sizes = {task: [bytes_sent(bench, agent, task) for agent in ("kodik", "pi")] for task in TASKS}
    sizes["in all"] = [sum(column) for column in zip(*sizes.values(), strict=True)]
    for task, (kodik, pi) in sizes.items():
        print(f"{task}: {kodik / 1000:.1f} kB / {pi / 1000:.1f} kB = {kodik / pi:.2f}")
    holds = all(ours <= theirs for ours, theirs in (sizes[CHECKED], sizes["in all"]))
    print("At most 1 with a check and in all:", "ok" if holds else "MISSED")
    return holds


if __name__ == "__main__":
    sys.exit(run_isolated(measure, *sys.argv[1:]))
