"""What `--protect` adds to a whole turn of one edit and one command, on Django's tree.

python -m tests.benchmarks.protection DJANGO_SOURCE [ROUNDS]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from kodik_cli.sessions.store import new_id
from tests.benchmarks.measure import interleaved, report
from tests.support.cli import KODIK
from tests.support.helpers import git
from tests.support.model_server import ModelServer, call


def ask(server, root, *options):
    edit = call("edit_file", path=f"django/{new_id()}.py", old_string="", new_string="n = 1\n")
    server.script(edit, call("shell", command="true"), "Done.")
    home = {"HOME": str(root.parent), "KODIK_HOME": str(root.parent / "profile")}
    subprocess.run(
        [KODIK, "ask", "go", *options],
        cwd=root,
        env={"PATH": os.environ["PATH"], **server.env(), **home},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )


def main(django, rounds="21"):
    with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
        root = Path(folder, "django").resolve()
        shutil.copytree(django, root, ignore=shutil.ignore_patterns(".git", "__pycache__"))
        git(root, "init", "-q")
        git(root, "add", "-A")
        turns = {
            "plain": partial(ask, server, root),
            "protected": partial(ask, server, root, "--protect", "tests/**"),
        }
        times = interleaved(turns, int(rounds))
        return report("With --protect, against without", times["protected"], times["plain"], 1.15)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    sys.exit(0 if main(*sys.argv[1:]) else 1)
