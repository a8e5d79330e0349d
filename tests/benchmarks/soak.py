"""Kills at random instants, among writers that race for the same files.

python -m tests.benchmarks.soak [KILLS] [SEED]

Agents are forks of this process. In two profiles they edit through the gate, as `tools run` does,
or in a checkpointed turn that they then restore. A person appends to files and saves over them.
Every write adds a line of its own, and goes into a ledger once it has been reported done.
Agents also apply attempts, and whole isolated runs are killed at the end: see `soak_attempts`.
To soak another kind of write, add it to `ACTIONS` and say in `faults` what must hold after it.
"""

import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.editing.write_steps import StaleError, Write, content
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import ConflictError, ToolError
from kodik_cli.events import Notice
from kodik_cli.messages import ToolCall
from kodik_cli.options import Permissions
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.runtime.single_call import run_single_call
from kodik_cli.tools.context import Environment
from kodik_cli.workspace.root import Workspace
from tests.benchmarks.soak_attempts import apply_an_attempt, attempt_faults, kill_whole_runs
from tests.support.history import History
from tests.support.tools import Toolbox

AGENTS = 3
KILLS_A_ROUND = 100
# Agents change these together. One with a hard link is written in place.
TOGETHER = ("left", "linked", "right")
# The person appends to these, and rewrites the last from what they have just read.
APPENDED, REWRITTEN = ("shared", "shared-linked"), "notes"
# Long enough that writing one takes several pages.
START = "END\n" + "padding\n" * 1500


class World:
    def __init__(self, top):
        self.root, self._ledger = top / "project", top / "ledger"
        (self.root / ".kodik").mkdir(parents=True)
        for name in (*TOGETHER, *APPENDED, REWRITTEN, "here"):
            (self.root / name).write_text(START)
        for name in ("linked", "shared-linked"):
            (top / name).hardlink_to(self.root / name)
        self._ledger.touch()
        self.workspace = Workspace(self.root)
        self.profiles = [Profile(top / "home", top / "cache", name) for name in (None, "other")]
        for profile in self.profiles:
            Database.open(profile).close()

    def record(self, *fields):
        with self._ledger.open("ab", 0) as file:
            file.write(b"\n" + json.dumps(fields).encode())

    def records(self, kind):
        for line in self._ledger.read_text().splitlines():
            with suppress(ValueError):
                if (fields := json.loads(line))[0] == kind:
                    yield fields[1:]

    def emit(self, event):
        if isinstance(event, Notice):
            self.record("notice", event.text)

    def call(self, profile, tool, **arguments):
        env = Environment(profile, self.workspace, Settings(), self.root)
        call = ToolCall("1", tool, json.dumps(arguments))
        return run_single_call(env, "code", Permissions(), call, None, CancelToken(), self.emit)[0]


def adding(line, name):
    return {"path": name, "old_string": "END\n", "new_string": f"{line}\nEND\n"}


def edit_together(world, profile, line, chance):
    output = world.call(profile, "edit_files", edits=[adding(line, name) for name in TOGETHER])
    assert output.ok, output.content
    for name in TOGETHER:
        world.record("done", name, line)


def edit_beside_the_person(world, profile, line, chance):
    name = chance.choice([*APPENDED, REWRITTEN])
    # A person who saves what they read before an edit drops it, which nobody can prevent.
    if world.call(profile, "edit_file", **adding(line, name)).ok and name != REWRITTEN:
        world.record("done", name, line)


def edit_and_restore(world, profile, line, chance):
    """The restore may take this line away, and no other."""
    name = chance.choice(["shared", REWRITTEN])
    history = History(Database.open(profile), profile, world.root)
    with suppress(ToolError, ConflictError):
        with history.turn() as turn, turn.recorder.editing([world.root / name]):
            hooks = {"emit": world.emit, "expect_writes": turn.recorder.expect}
            Toolbox(world.workspace, profile, **hooks)("edit_file", **adding(line, name))
        history.restore(1)
        world.record("restored")
    history.database.close()


def move(world, profile, line, chance):
    writer = Writer(world.workspace, profile.write_logs, CancelToken(), world.emit)
    paths = [world.root / "here", world.root / "folder/there"]
    with suppress(StaleError), writer.locked(paths):
        found = list(map(content, paths))
        if found.count(None) == 1:
            writer.write(list(map(Write, paths, found, reversed(found))))


ACTIONS = (edit_together, edit_beside_the_person, edit_and_restore, move, apply_an_attempt)


def agent(world, chance):
    for number in count():
        line = f"agent {os.getpid()} {number}"
        chance.choice(ACTIONS)(world, chance.choice(world.profiles), line, chance)


def person(world, chance):
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    for number in count():
        name, line = chance.choice([*APPENDED, REWRITTEN]), f"person {number}"
        path, draft = world.root / name, world.root.with_name("draft")
        if name != REWRITTEN:
            with path.open("a") as file:
                file.write(f"{line}\n")
        elif chance.random() < 0.5:
            path.write_text(f"{path.read_text()}{line}\n")
        else:
            draft.write_text(f"{path.read_text()}{line}\n")
            draft.replace(path)
        world.record("done", name, line)
        time.sleep(chance.uniform(0, 0.01))
        if stopping:
            return


def start(role, world, chance):
    seed = chance.random()
    if pid := os.fork():
        return pid
    try:
        role(world, random.Random(seed))
    except BaseException:
        world.record("crash", traceback.format_exc())
    finally:
        os._exit(0)


def end(pid, how=signal.SIGKILL):
    os.kill(pid, how)
    os.waitpid(pid, 0)


def faults(world, totals):
    """After one more run, as a user would make."""
    world.call(world.profiles[0], "glob", pattern="*")
    yield from attempt_faults(world, totals)
    lines = {
        name: Counter((world.root / name).read_text().splitlines())
        for name in (*TOGETHER, *APPENDED, REWRITTEN)
    }
    for name, line in world.records("done"):
        totals[f"writes by the {line.split()[0]}"] += 1
        if line not in lines[name]:
            copies = world.profiles[0].base.glob(f"replaced/*/{name}")
            if name in TOGETHER or not any(f"{line}\n" in copy.read_text() for copy in copies):
                yield f"{name} lost {line}"
            totals["writes found only in replaced/"] += 1
    for name in TOGETHER:
        rest = lines[name] - Counter(START.splitlines())
        if lines[name] != lines[TOGETHER[0]] or lines[name]["padding"] != START.count("padding"):
            yield f"{name} is torn, or holds half of an edit"
        yield from (f"{name} has {line} twice" for line in rest if rest[line] > 1)
    moved = [content(world.root / name) for name in ("here", "folder/there")]
    if set(moved) != {None, START.encode()}:
        yield "half of a move"
    residue = [*world.root.rglob(".kodik-*"), *world.profiles[0].write_logs.glob("*")]
    yield from (f"residue: {path}" for path in residue)
    yield from (text for (text,) in world.records("crash"))
    totals["restores"] += len(list(world.records("restored")))
    for (text,) in world.records("notice"):
        totals["kills inside a write"] += "was killed while" in text
        totals["of which taken back"] += "taken back" in text


def soak(kills, chance):
    totals, found = Counter(), []
    with tempfile.TemporaryDirectory() as top:
        world = World(Path(top).resolve())
        for action in ACTIONS:
            action(world, world.profiles[0], action.__name__, chance)
    while totals["kills"] < kills:
        with tempfile.TemporaryDirectory() as top:
            world = World(Path(top).resolve())
            saving = start(person, world, chance)
            agents = [start(agent, world, chance) for _ in range(AGENTS)]
            for _ in range(KILLS_A_ROUND - AGENTS):
                time.sleep(chance.uniform(0, 0.04))
                victim = chance.randrange(AGENTS)
                end(agents[victim])
                agents[victim] = start(agent, world, chance)
            for pid in agents:
                end(pid)
            end(saving, signal.SIGTERM)
            totals["kills"] += KILLS_A_ROUND
            found += faults(world, totals)
    with tempfile.TemporaryDirectory() as top:
        found += kill_whole_runs(Path(top).resolve(), kills // KILLS_A_ROUND, chance, totals)
    return totals, found


def main(kills=10_000, seed=0):
    started = time.monotonic()
    totals, found = soak(kills, random.Random(seed))
    print(*found[:20], *(f"{name}: {number:,}" for name, number in totals.items()), sep="\n")
    print(f"{len(found)} faults in {time.monotonic() - started:.0f} s")
    # A copy is the last resort: with no check of the bytes, one save in twenty would need it.
    often_aside = totals["writes found only in replaced/"] * 200 > totals["writes by the person"]
    return bool(found) or often_aside or not totals["kills inside a write"]


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
