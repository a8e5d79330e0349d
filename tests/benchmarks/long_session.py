"""What a long history adds to a step, and how soon `queue send` interrupts a reply.

python -m tests.benchmarks.long_session [ROUNDS]

A step's overhead is kodik's own CPU time from one request to the next: reading the reply, running
and recording a call, building and sending the request. The server's work is not in it.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from tests.benchmarks.measure import report
from tests.support.cli import KODIK, TIMEOUT
from tests.support.helpers import write_files
from tests.support.model_server import APIS, ModelServer, call, stall
from tests.support.sessions import Conversation

SOURCE = "".join(f"value_{line} = compute({line}, retries=3)\n" for line in range(12))
STEPS = 8
# The first steps of a process also load the tools.
WARM_UP = 3


def session_of(database, root, messages):
    talk = Conversation(database, root, "long")
    with database.transaction():
        for _ in range(messages // 10):
            talk.user("Find out why the retries are counted twice, and mend it.")
            for _ in range(4):
                talk.call("read_file", {"path": "source.py"}, SOURCE)
            talk.assistant("The counter was raised in two places. It is now raised in one.").end()
    return talk.id


def cpu_seconds(process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def step_overhead(server, start, session):
    marks = []

    def respond(_):
        marks.append(cpu_seconds(process))
        return call("read_file", path="source.py") if len(marks) <= STEPS else "Done."

    server.respond = respond
    process = start("ask", "-s", session, "once more")
    assert process.wait() == 0
    server.requests.clear()
    return statistics.median([after - before for before, after in pairwise(marks[WARM_UP:])])


def interruption(server, start, profile, session):
    """From the queue file's change to the moment that the server sees its client go."""
    server.stalled.clear()
    server.script(stall(), "Done.")
    running = start("ask", "-s", session, "go")
    assert server.stalled.wait(TIMEOUT)
    connection = server.connections[-1]
    start("queue", "add", "-s", session, "this instead").wait()
    sending = start("queue", "send", "-s", session)
    queue_file = profile.task_directory(session) / "queued_messages.json"
    while connection.fileno() != -1:
        time.sleep(0.001)
    seconds = time.time() - queue_file.stat().st_mtime
    assert (running.wait(), sending.wait()) == (130, 0)
    assert start("session", "wait", session).wait() == 0
    return seconds


def main(rounds=9):
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as server:
        root, home = Path(scratch).resolve() / "project", Path(scratch).resolve() / "profile"
        write_files(root, {".kodik/config.toml": "", "source.py": SOURCE})
        profile, environment = Profile(home, home / "cache"), {}

        def start(*arguments):
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            return subprocess.Popen([KODIK, *arguments], cwd=root, env=environment, **quiet)

        holds = []
        with closing(Database.open(profile)) as database:
            for api in APIS:
                environment |= server.env(api) | {"KODIK_CONTEXT_WINDOW": "2000000"}
                environment |= {"PATH": os.environ["PATH"], "KODIK_HOME": str(home)}
                pairs = [
                    [
                        step_overhead(server, start, session_of(database, root, n))
                        for n in (1000, 10)
                    ]
                    for _ in range(rounds)
                ]
                long, short = map(statistics.median, zip(*pairs, strict=True))
                holds.append(report(f"{api}: a step at message 1,000 / at 10", long, short, 3))
            session = session_of(database, root, 1000)
        slowest = max(interruption(server, start, profile, session) for _ in range(rounds))
        holds.append(report("queue send, slowest interruption / allowed", slowest, 0.2, 1))
    return 0 if all(holds) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
