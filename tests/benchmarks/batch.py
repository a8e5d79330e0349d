"""Whether a batch does each task exactly once under kills and rate limits, and grows in step."""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.benchmarks.measure import report
from tests.support.attempts import fill, shell
from tests.support.cli import KODIK
from tests.support.helpers import git
from tests.support.model_server import ModelServer, failure

# The tasks take these in turn: each one's own options, and the state that it must end in.
KINDS = (
    ("apply", {}, "passed"),
    ("commit", {"commit": True}, "passed"),
    ("branch", {"branch": "kodik/{id}"}, "passed"),
    ("bad", {"check": "false"}, "failed"),
    ("after-bad", {}, "skipped"),
    ("idle", {"check": "true"}, "unchanged"),
    ("apply", {}, "passed"),
    ("after-apply", {"commit": True}, "passed"),
)


class Project:
    """A repository with a file for each task. A task appends a line, so doing it twice shows."""

    def __init__(self, top, server, files):
        self.root, self.asked = top / "project", Counter()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(top), **server.env()}
        self.env["KODIK_HOME"] = str(top / "profile")
        fill(self.root, {f"{number % 20}/{number}.txt": "start\n" for number in range(files)})
        for words in ("init", "config user.name test", "config user.email test@example.com"):
            git(self.root, *words.split())
        git(self.root, "add", ".")
        git(self.root, "commit", "-m", "Start")

    def answer(self, request):
        kind, number = re.search(r"task: ([\w-]+) (\d+)", request.text).groups()
        self.asked[number] += 1
        if kind == "idle" or any(each.role == "tool" for each in request.messages):
            return "Done."
        return shell(f"echo done >> {int(number) % 20}/{number}.txt")

    def start(self, tasks, jobs):
        (file := self.root.with_name("tasks.jsonl")).write_text("\n".join(map(json.dumps, tasks)))
        command = [KODIK, "batch", "run", file, "-q", "--jobs", str(jobs)]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen(command, cwd=self.root, env=self.env, **quiet)

    def items(self):
        command = [KODIK, "batch", "status", "--json"]
        done = subprocess.run(
            command, cwd=self.root, env=self.env, capture_output=True, check=False
        )
        return json.loads(done.stdout).get("items", [])


@contextmanager
def project_with(files):
    with tempfile.TemporaryDirectory() as top, ModelServer() as server:
        project = Project(Path(top).resolve(), server, files)
        server.respond = project.answer
        yield project, server


def task(number, kind="apply", options=None):
    check = f"grep -q done {number % 20}/{number}.txt"
    needs = [number - 1] if kind.startswith("after") else []
    own = {"id": number, "message": f"task: {kind} {number}", "check": check, "needs": needs}
    return own | (options or {})


def soak(count, jobs, chance):
    kinds = [KINDS[number % len(KINDS)] for number in range(count)]
    tasks, totals = [task(number, *kind[:2]) for number, kind in enumerate(kinds)], Counter()
    with project_with(count) as (project, server):

        def respond(request):
            # The client waits for the first kind by itself. The second pauses the batch.
            for share, wait in ((0.1, "0.05"), (0.02, "9999")):
                if chance.random() < share:
                    totals[f"rate limits of {wait} s"] += 1
                    return failure(429, "Slow down.", {"retry-after": wait})
            return project.answer(request)

        server.respond, asked_when_done, longest = respond, {}, 3.0
        while True:
            process, done_before = project.start(tasks, jobs), len(asked_when_done)
            with suppress(subprocess.TimeoutExpired):
                totals["exit code"] = process.wait(chance.uniform(0.1, longest))
                break
            process.kill()
            process.wait()
            totals["kills"] += 1
            for item in project.items():
                if item["state"] in ("passed", "unchanged"):
                    asked_when_done.setdefault(item["id"], project.asked[item["id"]])
            # On a slow machine, the runs get longer until they achieve something.
            longest *= 0.9 if len(asked_when_done) > done_before else 1.2
        faults = list(_faults(project, kinds))
        faults += [f"{n} ran again" for n, was in asked_when_done.items() if project.asked[n] > was]
        faults += ["the exit code is not 8"] * (totals["exit code"] != 8)
    print(f"{count} tasks: {dict(totals)}, {len(faults)} faults", *faults, sep="\n  ")
    return not faults


def _faults(project, kinds):
    root, subjects = project.root, git(project.root, "log", "--format=%s").splitlines()
    for number, (item, (kind, options, state)) in enumerate(
        zip(project.items(), kinds, strict=True)
    ):
        path = f"{number % 20}/{number}.txt"
        is_applied = state == "passed" and kind != "branch"
        if item["state"] != state:
            yield f"{number} is {item['state']} and not {state}: {item['reason']}"
        elif (root / path).read_text() != "start\n" + "done\n" * is_applied:
            yield f"{path} holds {(root / path).read_text()!r}"
        elif subjects.count(item["message"]) != ("commit" in options):
            yield f"{number} has {subjects.count(item['message'])} commits"
        elif item["commit"] and git(root, "show", f"{item['commit']}:{path}") != "start\ndone\n":
            yield f"the commit of {number} is wrong"
        elif (
            kind == "branch" and git(root, "rev-parse", f"kodik/{number}").strip() != item["commit"]
        ):
            yield f"the branch of {number} is wrong"
    if staged := git(root, "diff", "--cached", "--name-only").split():
        yield f"{staged} were left staged"


def seconds_for(count, files, jobs):
    with project_with(files) as (project, _):
        began = time.perf_counter()
        assert project.start([task(number) for number in range(count)], jobs).wait() == 0
        return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=200, help="under kills; 0 leaves that out")
    parser.add_argument("--small", type=int, default=100, help="against ten times as many; or 0")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    holds = not given.items or soak(given.items, given.jobs, random.Random(given.seed))
    if small := given.small:
        # The tree is the same for both.
        few, many = (seconds_for(n, 10 * small, given.jobs) for n in (small, 10 * small))
        holds &= report(f"{10 * small:,} tasks / {small:,}", many, few, 12)
    return not holds


if __name__ == "__main__":
    sys.exit(main())
