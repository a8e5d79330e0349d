"""Making tasks for `solve_rate` from other people's repositories. None is kept in this one.

    python -m tests.benchmarks.solve_tasks quixbugs CLONE TASKS
    python -m tests.benchmarks.solve_tasks commit CLONE TASKS REVISION CHECK

The first takes 20 programs of jkoppel/QuixBugs, each with its first six cases. The second takes the
code from before a commit that fixed a bug, with that commit's tests. Its message names no file.
"""

import json
import subprocess
import sys
from pathlib import Path

from kodik_cli.proof.sides import has_test_name
from tests.support.helpers import write_files

TUNING = [
    "gcd",
    "bitcount",
    "sieve",
    "to_base",
    "max_sublist_sum",
    "quicksort",
    "get_factors",
    "is_valid_parenthesization",
    "powerset",
    "find_in_sorted",
]
# The first ten others, by the alphabet, whose function returns a plain value.
HELD_OUT = [
    "bucketsort",
    "find_first_in_sorted",
    "knapsack",
    "kth",
    "lcs_length",
    "levenshtein",
    "lis",
    "longest_common_subsequence",
    "mergesort",
    "next_palindrome",
]
# Some of the bugs loop for ever.
TEST = """import signal

import pytest

from {name} import {name}

CASES = {cases!r}


@pytest.mark.parametrize("arguments, expected", CASES)
def test_{name}(arguments, expected):
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("it does not end"))
    signal.alarm(2)
    assert {name}(*arguments) == expected
"""


def git(clone, *arguments):
    return subprocess.check_output(["git", "-C", clone, *arguments])


def describe(folder, message, check, is_held_out):
    task = {"message": message, "check": check, "held_out": is_held_out}
    (folder / "task.json").write_text(json.dumps(task))


def quixbugs(clone, tasks):
    for name in (*TUNING, *HELD_OUT):
        lines = git(clone, "show", f"HEAD:json_testcases/{name}.json").splitlines()
        # One case of levenshtein takes minutes, even when the program is right.
        cases = [json.loads(line) for line in lines if b"amanaplan" not in line][:6]
        files = {
            f"{name}.py": git(clone, "show", f"HEAD:python_programs/{name}.py").decode(),
            f"test_{name}.py": TEST.format(name=name, cases=cases),
        }
        write_files((folder := Path(tasks, f"quixbugs-{name}")) / "project", files)
        describe(folder, f"Fix the bug in {name}.py.", "pytest -q", name in HELD_OUT)


def commit(clone, tasks, revision, check):
    digest = git(clone, "rev-parse", "--short=8", revision).decode().strip()
    (project := Path(tasks, f"commit-{digest}", "project")).mkdir(parents=True)
    subprocess.run(
        ["tar", "-x"], input=git(clone, "archive", f"{digest}^"), cwd=project, check=True
    )
    for path in git(clone, "diff", "--name-only", f"{digest}^", digest).decode().splitlines():
        if has_test_name(path):
            (project / path).write_bytes(git(clone, "show", f"{digest}:{path}"))
    describe(project.parent, "A test fails. Fix the bug.", check, int(digest, 16) % 2 == 1)


if __name__ == "__main__":
    {"quixbugs": quixbugs, "commit": commit}[sys.argv[1]](*sys.argv[2:])
