"""The part of the kill soak that is about attempts.

Whenever the kill comes, work that was done in a copy is kept. The workspace has none of it or all
of it, unless the attempt says that it is half applied. Then applying or restoring makes it so.
"""

import json
import os
import subprocess
import time
from contextlib import closing

from kodik_cli.cancel import CancelToken
from kodik_cli.isolation.applying import apply_by_hand
from kodik_cli.isolation.attempts import AttemptFacts, Attempts
from kodik_cli.isolation.delivery import Delivered
from kodik_cli.options import TurnOptions
from kodik_cli.profile.database import Database
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.runtime.restore import Restorer
from kodik_cli.sessions.store import create_session, get_session, new_id
from kodik_cli.tree.state import ABSENT, Change, State
from tests.support.attempts import fill, shell, tree_of
from tests.support.cli import KODIK
from tests.support.model_server import ModelServer

PARTS = [f"part {number}" for number in range(8)]


def apply_an_attempt(world, profile, line, chance):
    """With no worker, whose start alone would outlast most agents."""
    cancel = CancelToken()
    with closing(Database.open(profile)) as database:
        handle = SessionHandle(profile, database, new_id())
        create_session(database, handle.id, world.root, line, "code")
        attempt = Attempts(profile, handle.id, world.root).add()
        with attempt.open_store() as store:
            content = State("file", 0o644, store.put(line.encode()))
            store.commit()
        attempt.save(AttemptFacts("", "", TurnOptions()))
        changes = [Change(f"{line}/{part}", ABSENT, content) for part in PARTS]
        attempt.seal(Delivered(changes, [], [], False))
        world.record("attempt", profile.name, handle.id, line)
        apply_by_hand(handle, world.root, attempt, cancel, world.emit, checks=False)


def attempt_faults(world, totals):
    cancel = CancelToken()
    for name, session_id, line in list(world.records("attempt")):
        [profile] = [each for each in world.profiles if each.name == name]
        attempt = Attempts(profile, session_id, world.root).find("1")
        facts, found = attempt.facts, len(list(world.root.glob(f"{line}/part*")))
        totals["attempts"] += 1
        totals["kills inside an apply"] += facts.applying
        if not facts.applying and found != len(PARTS) * facts.applied:
            yield f"{line}: {found} files, and applied is {facts.applied}"
        with closing(Database.open(profile)) as database:
            if facts.applying and totals["kills inside an apply"] % 2:
                session = get_session(database, session_id)
                restorer = Restorer(database, profile, session, cancel, world.emit)
                restorer.restore(restorer.find("last"))
                yield from [f"{line} was not taken back"] * (world.root / line).exists()
            handle = SessionHandle(profile, database, session_id)
            apply_by_hand(handle, world.root, attempt, cancel, world.emit, checks=False)
        if [path.read_text() for path in (world.root / line).iterdir()] != [line] * len(PARTS):
            yield f"{line} is not whole after a second apply"


def kill_whole_runs(top, kills, chance, totals):
    """The real command with its workers, which changes, removes and replaces files."""
    root = top / "project"
    names = [f"{number}.txt" for number in range(100)]
    fill(root, dict.fromkeys([*names, "gone", "kind", ".kodik/config.toml"], "#\n"))
    work = shell("sed -i s/#/new/ *.txt; rm gone kind; ln -s 0.txt kind")
    with ModelServer() as server:
        server.respond = lambda request: "Done." if request.step else work
        home = {"HOME": str(top), "KODIK_HOME": str(top / "profile")}
        variables = {"PATH": os.environ["PATH"], **server.env(), **home}

        def start(*arguments):
            streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            command = [KODIK, *arguments, "--json"]
            return subprocess.Popen(
                command, cwd=root, env=variables, stdout=subprocess.PIPE, **streams
            )

        def kodik(*arguments):
            return json.loads(start(*arguments).communicate()[0])

        ask = "ask", "go", "--isolate", "--check", "test -L kind", "--yes", "--name"
        before, began = tree_of(root), time.monotonic()
        kodik(*ask, "whole")
        seconds, after = time.monotonic() - began, tree_of(root)
        kodik("checkpoint", "restore", "1")
        for number in range(kills):
            session = "-s", f"run {number}"
            with start(*ask, session[1]) as run:
                time.sleep(chance.uniform(0.2, 1) * seconds)
                run.kill()
            totals["kills of whole runs"] += 1
            kodik("attempt", "diff", "1", *session)
            attempts = kodik("attempt", "list", *session)
            if isinstance(attempts, list) and any(a["status"] == "done" for a in attempts):
                totals["of which half applied"] += tree_of(root) not in (before, after)
                kodik("attempt", "apply", "1", *session)
                yield from [f"{session[1]} could not be finished"] * (tree_of(root) != after)
                kodik("checkpoint", "restore", "1", *session)
            if tree_of(root) != before:
                yield f"{session[1]} left the workspace changed"
                return
