"""The processor time of every command, in a small setting and a large one.

    python -m tests.benchmarks.every_command [--keep DIR] TREE [COMMAND]...

The large project is a copy of TREE. A time is the better of two runs after a warm-up, and covers
every process that the command starts. COMMAND is a name such as `queue` or "session read".
"""

import argparse
import ctypes
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from kodik_cli.agent.result import TurnResult
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.recorder import Recorder
from kodik_cli.commands.tree import COMMANDS, verbs_of
from kodik_cli.events import ignore
from kodik_cli.messages import Draft, ToolData
from kodik_cli.options import TurnOptions
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.queue.store import Item, Queue
from kodik_cli.sessions.records import Outcome
from kodik_cli.sessions.store import new_id
from kodik_cli.workspace.root import Workspace
from tests.benchmarks import sessions
from tests.benchmarks.prompt_context import PROSE, standing_files
from tests.support.attempts import shell, write
from tests.support.chat import CTRL_D, open_chat, say
from tests.support.cli import KODIK, Kodik
from tests.support.editor import Editor
from tests.support.helpers import git, wait_until, write_files
from tests.support.mcp_servers import Faulty, configure
from tests.support.model_server import ModelServer
from tests.support.sessions import Conversation

LIMIT = 20
PR_SET_CHILD_SUBREAPER = 36
# The lines of a row go together, and can be run again. Those with a `$` first are not timed.
SCRIPT = """
ask hello; ask -s long hello; ask edit; ask edit --check true; ask edit --isolate --check true
chat; acp; init; $ rm AGENTS.md
$ echo $MARK > work.txt; verify --check true; run --check true -- touch $MARK.txt
batch run ../tasks.txt --name $MARK --check true --no-apply -- true; batch retry
batch status first; batch list; batch stop
checkpoint list -s long; checkpoint diff 1 -s long; checkpoint gc
checkpoint restore 1 -s long; checkpoint undo -s long
attempt list -s kept; attempt diff 1 -s kept
ask edit --isolate --no-apply --name $MARK; attempt apply 1 -s $MARK; attempt drop 1 -s $MARK
session list; session search retry bug; session watch; usage
session read long; session plan long; session snapshot long; session export long
session status long; session follow long; session wait long; session stop long
session pin long; session unpin long; session archive long; session unarchive long
session duplicate long $MARK; session rename $MARK $MARK; session compact $MARK
session export long --json > ../all; session import ../all > ../id; session delete $(cat ../id) -y
queue add -s busy hello; queue edit 1 hi -s busy; queue remove 1 -s busy
queue list -s busy; queue clear -s busy
queue send -s busy
queue run -s busy
terminal hook bash; terminal list; terminal show build; terminal stop build
terminal record pipe < ../output; terminal run cat -- cat ../output; terminal remove cat
mentions resolve @src/ @terminal:build; mentions complete @conf
memory add $MARK $MARK; memory update $MARK new$MARK; memory restore $MARK; memory forget $MARK
memory list; memory show fact-0; memory search database; memory history; memory import
memory consolidate -y; rules list; skills list; hooks list
index build; index status; index search where is the total parsed
tools list; tools disable web_fetch; tools enable web_fetch; tools run rg '{"pattern": "total"}'
mcp add more -- true; mcp remove more; mcp list
mcp tools; mcp resources; mcp prompts; mcp call some ok
config set max_steps 90; config get max_steps; config unset max_steps; config list; config path
config trust; doctor; completion bash; models list; login -m scripted < ../key; logout
"""
UNTIMED = {
    "session approve, session deny, session answer": "it signals a turn in another process",
    "session relocate": "it needs a project that has gone",
    "models pull, models remove, index enable": "it needs a download",
    "models test, mcp login, mcp logout": "it only talks to a server",
}
VERBS = {f"{name} {verb}".strip() for name in COMMANDS for verb in verbs_of(name)}


def verb_of(line):
    return next((verb for verb in VERBS if f"{line} ".startswith(f"{verb} ")), None)


def respond(request):
    if "Write AGENTS.md" in request.text and not request.step:
        return write("AGENTS.md", PROSE)
    if request.last.endswith("edit"):
        return [write(f"src/{new_id()}.py", "X = 1\n"), shell("true")]
    return '{"merges": []}' if '"merges"' in request.text else "All done."


def add_long_session(profile, root, turns):
    with closing(Database.open(profile)) as database:
        Conversation(database, root, "busy", session_id="busy").user("hello").assistant("Hello.")
        talk, idle = Conversation(database, root, "long"), {"busy": bool, "emit": ignore}
        for number in range(turns):
            talk.user(f"Do step {number}.")
            place = database, profile, Workspace(root), talk.id, talk.turn
            recorder, file = Recorder(*place, cancel=CancelToken(), **idle), f"src/{number % 50}.py"
            with recorder.editing([root / file]):
                write_files(root, {file: f"# {PROSE}\n" * 50 + f"total = {number}\n"})
            recorder.finish()
            talk.call("read_file", {"path": file}, PROSE * 8)
            talk.call("generate_plan", {}, "Saved.", data=ToolData(plan={"a": 1}, answer=PROSE))
            result = TurnResult(talk.id, "code", answer=PROSE, model="scripted")
            talk.assistant(PROSE).add(Outcome(result.to_json()))


def set_up(profile, root, tree, key):
    def size(large):
        return large if tree else 1

    if tree:
        shutil.copytree(
            tree, root, ignore=shutil.ignore_patterns(".git", "__pycache__"), dirs_exist_ok=True
        )
    standing = dict(list(standing_files().items())[: size(300)])
    write_files(root, standing | {".kodik/config.toml": "", "src/config.py": "total = 0\n"})
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "-c", "gc.auto=0", "commit", "-qm", "Begin")
    output = "".join(f"\x1b[32m{number}\x1b[0m {PROSE}\n" for number in range(size(100_000)))
    tasks = "".join(f"task {number}\n" for number in range(size(4)))
    write_files(root.parent, {"output": output, "tasks.txt": tasks, "key": key})
    sessions.fill(profile.root, root, size(1000))
    add_long_session(profile, root, size(300))
    configure(profile.root / "mcp.json", some=Faulty(root.parent).entry())
    run("terminal record build < ../output")
    run("batch run ../tasks.txt --name first --no-apply -- touch")
    for _ in range(size(5)):
        run("ask edit --isolate --no-apply --name kept")


def fill_queue(profile, root, count):
    with closing(Database.open(profile)) as database:
        queue = Queue(profile, database, "busy")
        with queue.lock():
            for _ in range(count - len(queue.items())):
                queue.add(Item.new(new_id(), Draft("hello", str(root)), TurnOptions()))


def all_have_ended():
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return True
    return False


def run(line):
    """Return the line's processor time. Chat and an editor go as far as the first answer."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    if line == "chat":
        with open_chat() as chat:
            say(chat, "hello", "All done.")
            chat.type(CTRL_D)
            assert chat.exit_code() == 0, chat.text
    elif line == "acp":
        editor = Editor(Kodik("."))
        assert editor.prompt(editor.new(Path.cwd()), "hello") == "end_turn"
        editor.close()
        assert editor.wait() == 0
    else:
        command = line[1:] if line.startswith("$") else f"kodik {line}"
        done = subprocess.run(command, shell=True, input=b"", capture_output=True, timeout=300)
        assert done.returncode == 0, (line, done.stdout[-2000:], done.stderr)
    wait_until(all_have_ended)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(folder, tree, rows):
    root, profile = folder / "project", Profile(folder / "profile", folder / "profile/cache")
    path = f"{Path(KODIK).parent}:{os.environ['PATH']}"
    # Nobody waits for an attempt's workers, so they count only if they fall to this process.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with ModelServer() as server:
        server.respond, times = respond, defaultdict(list)
        os.environ.clear()
        os.environ.update(server.env(), PATH=path, HOME=str(folder), KODIK_HOME=str(profile.root))
        root.mkdir(parents=True, exist_ok=True)
        os.chdir(root)
        if not profile.root.exists():
            set_up(profile, root, tree, server.key)
        for row in rows * 3:
            os.environ["MARK"] = f"mark-{new_id()}"
            if row[0].startswith("queue"):
                # Each item that runs is a turn, so `queue_drain` measures their number.
                fill_queue(profile, root, 10 if "run" in row[0] else 200 if tree else 1)
            for line in row:
                times[line].append(run(line))
                server.requests.clear()
    return {line: min(each[1:]) for line, each in times.items() if verb_of(line)}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("tree", type=lambda text: Path(text).resolve(strict=True))
    parser.add_argument("commands", nargs="*")
    parser.add_argument("--keep", type=Path, help="build the settings here, or reuse them")
    options, rows = parser.parse_args(), [row.split("; ") for row in SCRIPT.strip().splitlines()]
    listed = {verb_of(line) for row in rows for line in row} | {*", ".join(UNTIMED).split(", ")}
    if missing := VERBS - listed:
        sys.exit(f"Neither timed nor listed as untimed: {', '.join(sorted(missing))}")
    names = tuple(options.commands) or ""
    if not (rows := [row for row in rows if any(line.startswith(names) for line in row)]):
        parser.error("no such command is timed")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        small = measure(folder / "small", None, rows)
        large = measure(folder / "large", options.tree, rows)
    ratios = {line: large[line] / small[line] for line in small}
    for line in sorted(ratios, key=ratios.get, reverse=True):
        print(f"{small[line]:6.3f} s {large[line]:6.3f} s {ratios[line]:5.1f}  {line}")
    for verbs, reason in UNTIMED.items():
        print(f"Untimed, since {reason}: {verbs}")
    return max(ratios.values()) > LIMIT


if __name__ == "__main__":
    sys.exit(main())
