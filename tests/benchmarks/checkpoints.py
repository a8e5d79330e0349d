"""What checkpoints cost on a large git repository, against git itself.

python -m tests.benchmarks.checkpoints TREE

The tree is only read, but for one file that is made in it and removed again. With
KODIK_SANDBOX_BACKEND=landlock, its `.git` is covered too.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.recorder import Recorder
from kodik_cli.events import Progress, ignore
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.sandbox.choice import detect_backend
from kodik_cli.sessions.store import create_session, new_id
from kodik_cli.text import byte_size
from kodik_cli.tree.store import Store
from kodik_cli.workspace.root import Workspace
from tests.benchmarks.measure import interleaved, report


@contextmanager
def turn(profile, root, emit=ignore):
    """It shares nothing with earlier turns but the disk, as in a new process."""
    database, session_id = Database.open(profile), new_id()
    create_session(database, session_id, root, "benchmark", "code")
    recorder = Recorder(
        database,
        profile,
        Workspace(root),
        session_id,
        new_id(),
        busy=lambda: False,
        cancel=CancelToken(),
        emit=emit,
        git_is_read_only=lambda: bool((found := detect_backend()) and "git" in found.read_only),
    )
    yield recorder
    recorder.finish()
    database.close()


def git(*arguments):
    subprocess.run(["git", "--no-optional-locks", *arguments], check=True, capture_output=True)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def first_command(profile, root, scratch):
    def ours():
        with turn(profile, root, events.append) as recorder, recorder.observing():
            pass

    events = []
    # Both then read the tree from the cache.
    git("-C", root, "grep", "--count", "")
    git("init", "--bare", scratch / "empty.git")
    baseline = seconds(
        lambda: git("--git-dir", scratch / "empty.git", "--work-tree", root, "add", "-A")
    )
    os.sync()
    holds = report("first command / git add -A", seconds(ours), baseline, 1)
    reports = sum(isinstance(event, Progress) for event in events)
    print(f"{reports} progress reports; the store holds {byte_size(Store(profile).size)}")
    return holds and reports > 0


def later_steps(profile, root, probe):
    def step(recorder, writes):
        with recorder.observing():
            if writes:
                probe.write_text(new_id())

    def in_new_turn(writes):
        with turn(profile, root) as recorder:
            step(recorder, writes)
            assert recorder.changed_files() == [probe.name] * writes

    def edit_only():
        with turn(profile, root) as recorder, recorder.editing([probe]):
            probe.write_text(new_id())

    with turn(profile, root) as running:
        times = interleaved(
            {
                "git status": lambda: git("-C", root, "status"),
                "step that writes": lambda: step(running, True),
                "step that only reads": lambda: step(running, False),
            }
        )
    holds = compare(times, 3)
    times = interleaved(
        {
            "git status": lambda: git("-C", root, "status"),
            "new turn's step that writes": lambda: in_new_turn(True),
            "new turn's step that only reads": lambda: in_new_turn(False),
        }
    )
    holds &= compare(times, 3)
    times = interleaved({"git status": lambda: git("-C", root, "status"), "edit alone": edit_only})
    return holds & compare(times, 0.25)


def compare(times, limit):
    baseline = times.pop("git status")
    verdicts = [report(f"{name} / git status", times[name], baseline, limit) for name in times]
    return all(verdicts)


def main(tree):
    root = Path(tree).resolve()
    probe = root / f"benchmark-{new_id()}.txt"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        profile = Profile(scratch / "profile", scratch / "profile/cache")
        try:
            return first_command(profile, root, scratch) & later_steps(profile, root, probe)
        finally:
            probe.unlink(missing_ok=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(0 if main(sys.argv[1]) else 1)
