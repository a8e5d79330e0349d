"""Commands on a large profile against an empty one.

    python -m tests.benchmarks.sessions [--keep DIR] [SESSIONS]...

Each session has 50 messages of made-up words in Zipf's distribution, and all are in one workspace.
The searches are for the commonest word, which is the worst case, and for ordinary ones.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from itertools import accumulate
from pathlib import Path

from kodik_cli.agent.result import TurnResult
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.records import Outcome
from tests.benchmarks.measure import interleaved, report
from tests.support.cli import KODIK
from tests.support.model_server import ModelServer
from tests.support.sessions import Conversation

LIMIT = 1.5
TURNS = 5
# With the user's message and the answer, that is ten messages a turn.
CALLS = 4
# By their ranks in the vocabulary.
PLANTED = {0: "the", 20: "ошибка", 21: "ошибками", 60: "retry", 300: "bug", 5000: "parseHeader"}
COMMANDS = {
    "list": ["session", "list"],
    "list --all TEXT": ["session", "list", "--all", "retry", "bug"],
    "search, the commonest word": ["session", "search", "the"],
    "search, two words": ["session", "search", "retry bug"],
    "search, an identifier": ["session", "search", "parseHeader"],
    "search, a common Russian word": ["session", "search", "ошибки"],
    "search --project": ["session", "search", "retry", "--project", "."],
    "ask": ["ask", "hello"],
    "ask -c": ["ask", "-c", "hello"],
}


def fill(home, root, sessions):
    rng = random.Random(1)
    letters = "etaoinshrdlucmfw"
    words = [
        PLANTED.get(rank) or "".join(rng.choices(letters, k=rng.randint(4, 9)))
        for rank in range(50_000)
    ]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(length):
        return " ".join(rng.choices(words, cum_weights=weights, k=length))

    profile = Profile(home, home / "cache")
    with closing(Database.open(profile)) as database:
        for _ in range(sessions):
            with database.transaction():
                talk = Conversation(database, root, text(8))
                for _ in range(TURNS):
                    talk.user(text(20))
                    for _ in range(CALLS):
                        talk.call("rg", {"pattern": text(2)}, text(80))
                    result = TurnResult(talk.id, "code", answer=text(50), model="scripted")
                    talk.assistant(result.answer).add(Outcome(result.to_json()))


def run(arguments, home, root, env):
    subprocess.run(
        [KODIK, *arguments],
        cwd=root,
        env=os.environ | env | {"KODIK_HOME": str(home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )


def compare(folder, sessions, env):
    root, full = folder / "project", folder / f"profile-{sessions}"
    (root / ".kodik").mkdir(parents=True, exist_ok=True)
    if not full.exists():
        fill(full, root, sessions)
    with tempfile.TemporaryDirectory() as empty:
        for label, arguments in COMMANDS.items():
            homes = {"full": full, "empty": empty}
            times = interleaved(
                {k: partial(run, arguments, h, root, env) for k, h in homes.items()}
            )
            yield report(f"{sessions:,} sessions, {label}", times["full"], times["empty"], LIMIT)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("sessions", nargs="*", type=int, default=[1000, 10_000])
    parser.add_argument("--keep", type=Path, help="build the profiles here, or reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as server:
        server.respond = "Hello."
        folder = (options.keep or Path(scratch)).resolve()
        results = [ok for size in options.sessions for ok in compare(folder, size, server.env())]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
