"""Making tasks for `solve_rate` from other people's repositories. None is kept in this one.

    python -m tests.benchmarks.solve_tasks quixbugs CLONE TASKS
    python -m tests.benchmarks.solve_tasks history CLONE TASKS

The first takes 20 programs of jkoppel/QuixBugs, each with its first six cases, or with all if those
miss the bug. The second takes a Python project's last four small fixes that came with a test. Such
a task is the code from before the fix with the tests from after it, and its message names no file.
Every other one is held out.
"""

import json
import re
import shutil
import subprocess
import sys
from itertools import islice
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
    signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it does not end"))
    signal.setitimer(signal.ITIMER_PROF, 0.5)
    assert {name}(*arguments) == expected
"""


def git(clone, *arguments):
    return subprocess.check_output(["git", "-C", clone, *arguments])


def exit_code_of(check, project):
    quiet = "PYTHONDONTWRITEBYTECODE=1 PYTEST_ADDOPTS='-x -p no:cacheprovider'"
    words = ["timeout", "20", "sh", "-c", f"{quiet} {check}"]
    return subprocess.run(words, cwd=project, capture_output=True).returncode


def describe(folder, message, check, is_held_out):
    task = {"message": message, "check": check, "held_out": is_held_out}
    (folder / "task.json").write_text(json.dumps(task))


def quixbugs(clone, tasks):
    for name in (*TUNING, *HELD_OUT):
        lines = git(clone, "show", f"HEAD:json_testcases/{name}.json").splitlines()
        # Two cases of levenshtein take too long, even when the program is right.
        cases = [
            json.loads(line) for line in lines if not re.search(b"amanaplan|rosettacode", line)
        ]
        program, folder = f"{name}.py", Path(tasks, f"quixbugs-{name}")
        code = git(clone, "show", f"HEAD:python_programs/{program}").decode()
        for chosen in (cases[:6], cases):
            test = TEST.format(name=name, cases=chosen)
            write_files(folder / "project", {program: code, f"test_{program}": test})
            if exit_code_of("pytest -q", folder / "project"):
                break
        describe(folder, f"Fix the bug in {name}.py.", "pytest -q", name in HELD_OUT)


def small_fixes(clone):
    """Yield each fix that changed one test file, and at most four lines of one other module."""
    log = git(clone, "log", "--no-merges", "-i", "--grep=fix", "--format=%x00%H", "--numstat")
    for entry in log.decode().split("\0")[1:]:
        files = re.findall(r"(?m)^(\d+)\t(\d+)\t(\S+\.py)$", entry)
        tests = [path for _, _, path in files if has_test_name(path)]
        sizes = [int(added) + int(removed) for added, removed, path in files if path not in tests]
        if len(tests) == len(sizes) == 1 and sizes[0] <= 4:
            yield entry[:8], tests[0]


def reproduced(clone, tasks):
    """Yield the folder and the check of each fix whose tests fail before it and pass after it."""
    for digest, test in small_fixes(clone):
        project, codes = Path(tasks, f"commit-{digest}", "project"), []
        for revision in (digest, f"{digest}^"):
            shutil.rmtree(project, ignore_errors=True)
            write_files(project, {test: git(clone, "show", f"{digest}:{test}").decode()})
            archive = git(clone, "archive", revision)
            subprocess.run(["tar", "-x", "--skip-old-files"], input=archive, cwd=project)
            check = f"PYTHONPATH={'src' if (project / 'src').exists() else '.'} pytest -q {test}"
            codes.append(exit_code_of(check, project))
        if codes == [0, 1]:
            yield project.parent, check
        else:
            shutil.rmtree(project.parent)


def history(clone, tasks):
    for number, (folder, check) in enumerate(islice(reproduced(clone, tasks), 4)):
        describe(folder, "A test fails. Fix the bug.", check, number % 2 == 1)


if __name__ == "__main__":
    {"quixbugs": quixbugs, "history": history}[sys.argv[1]](*sys.argv[2:])
