"""What an isolated turn costs, and whether many isolated runs get along.

python -m tests.benchmarks.attempts DJANGO_SOURCE [ROUNDS]

Each turn makes one edit and runs one command, and its check takes no time.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from kodik_cli.sessions.store import new_id
from tests.benchmarks.measure import report, typical
from tests.support.attempts import fill, shell, tree_of, write
from tests.support.cli import KODIK
from tests.support.helpers import git
from tests.support.model_server import ModelServer

RUNS = 16
PROTECT = "--protect", "tests/**"
ISOLATE = "--isolate", *PROTECT


def kodik(server, root, *arguments, **more):
    home = {"HOME": str(root.parent), "KODIK_HOME": str(root.parent / "profile")}
    variables = {"PATH": os.environ["PATH"], **server.env(), **home, **more}
    command = [KODIK, *arguments, "--json"]
    done = subprocess.run(
        command, cwd=root, env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    assert done.returncode == 0, done
    return json.loads(done.stdout)


def turn(server, root, *options, **variables):
    mark = new_id()
    server.script(write(f"django/{mark}.py", "X = 1\n"), shell("true"), "Done.")
    os.sync()
    started = time.perf_counter()
    result = kodik(
        server, root, "ask", "go", "--check", f"ls django/{mark}.py", *options, **variables
    )
    seconds = time.perf_counter() - started
    assert result["verified"] and result["changed_files"] == [f"django/{mark}.py"], result
    return seconds


def first_turn(server, root, *options):
    with tempfile.TemporaryDirectory(dir=root.parent) as profile:
        return turn(server, root, *options, KODIK_HOME=profile)


def add_and_remove_worktree(root):
    folder = str(root.with_name(new_id()))
    os.sync()
    started = time.perf_counter()
    git(root, "worktree", "add", "-q", "--detach", folder)
    git(root, "worktree", "remove", folder)
    return time.perf_counter() - started


def costs_its_changes(server, django, scratch, rounds):
    root = scratch / "django"
    shutil.copytree(django, root, ignore=shutil.ignore_patterns(".git", "__pycache__"))
    fill(root, {".gitignore": "node_modules\n", "node_modules/only/index.js": "x"})
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "-c", "gc.auto=0", "commit", "-qm", "Django")
    git(root, "gc", "-q")
    heavy, other = (shutil.copytree(root, scratch / name) for name in ("heavy", "other"))
    fill(heavy, {f"node_modules/p{at // 50}/lib/{at}.js": "x" for at in range(50_000)})
    contenders = {
        "git": partial(add_and_remove_worktree, root),
        "plain": partial(turn, server, root),
        "protected": partial(turn, server, root, *PROTECT),
        "isolated": partial(turn, server, root, *ISOLATE),
        "heavy": partial(turn, server, heavy, *ISOLATE),
        "elsewhere": partial(turn, server, other, *ISOLATE, KODIK_SANDBOX_BACKEND="landlock"),
    }
    times = typical(contenders, rounds)
    first = typical({"first": partial(first_turn, server, root, *ISOLATE)}, 2)["first"]
    git_time, isolated = times["git"], times["isolated"]
    return all(
        [
            report("Isolated, against git worktree add and remove", isolated, git_time, 1.25),
            report("With --protect, against without", times["protected"], times["plain"], 1.15),
            report("With 50,000 files in node_modules, against one", times["heavy"], isolated, 1.2),
            report("Isolated with no overlay, against git", times["elsewhere"], git_time, 1.5),
            report("The first isolated turn, against git", first, git_time, 10),
        ]
    )


def get_along(server, root):
    """Each run's check fails if it sees another's half-done work."""
    fill(root, {f"{number}.txt": "old\n" for number in range(RUNS)} | {".kodik/config.toml": ""})

    def respond(request):
        number, step = re.search(r"task (\d+)", request.text)[1], request.step
        finish = shell(f"rm {number}.half; echo new > {number}.txt")
        return {0: write(f"{number}.half", "x"), 1: finish}.get(step, "Done.")

    def run(number):
        check = f"grep new {number}.txt && ! ls *.half"
        return kodik(server, root, "ask", f"task {number}", "--isolate", "--yes", "--check", check)

    server.respond, started = respond, time.perf_counter()
    with ThreadPoolExecutor(RUNS) as pool:
        results = list(pool.map(run, range(RUNS)))
    seconds = time.perf_counter() - started
    applied = sum((root / f"{number}.txt").read_text() == "new\n" for number in range(RUNS))
    alone = 0
    for number, result in enumerate(results):
        expected, name = tree_of(root), f"{number}.txt"
        expected[name] = expected[name][0], b"old\n"
        kodik(server, root, "checkpoint", "restore", "1", "-s", result["session_id"])
        alone += tree_of(root) == expected
    print(f"{RUNS} runs at once in {seconds:.1f} s: {applied} applied, {alone} restored alone")
    return applied == alone == RUNS


def main(django, rounds="21"):
    with tempfile.TemporaryDirectory() as name, ModelServer() as server:
        scratch = Path(name).resolve()
        is_quick = costs_its_changes(server, django, scratch, int(rounds))
        return not (get_along(server, scratch / "many") and is_quick)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
