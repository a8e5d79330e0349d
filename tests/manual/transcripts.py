"""Running the `console` blocks of a page, in order, in a real shell and a small project.

`python -m tests.manual.transcripts [PAGE...]` writes the present output into the pages.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.generate.markdown import DOCS, code_blocks
from tests.manual.scenes import PROJECT, SCENES
from tests.support.cli import KODIK, TIMEOUT
from tests.support.helpers import git, require, write_files
from tests.support.model_server import ModelServer

_STEP = re.compile(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ |```).*\n)*)")
_CONSOLE = re.compile(r"(?ms)^```console\n.*?^```$")
# It ends a command's output, and passes the exit code on to an `echo $?`.
_END = "\nstatus=$?; printf '\\0'; (exit $status)\n"
# What differs between runs: ids, times, and sizes that follow the prompt's wording.
_VARYING = re.compile(
    r"\b[0-9a-f]{12}\b|\d{4}-\d\d-\d\d([T ][\d:.+]+Z?)?|[\d.,]+k? ?(m?s|tokens|in|out)\b"
)


def steps_of(page):
    """Each command of the page, with the output that the page shows."""
    blocks = code_blocks((DOCS / page).read_text(), "console")
    return [step for block in blocks for step in _STEP.findall(block)]


def comparable(output):
    return _VARYING.sub("…", output).split()


def run_page(page, home):
    """What each command of the page prints, on stdout and stderr together."""
    root = home / "shop"
    write_files(root, {**PROJECT, **SCENES[page].files})
    git(root, "init", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-m", "Add the cart")
    script = "".join(command + _END for command, _ in steps_of(page))
    with ModelServer() as server:
        server.model = "my-model"
        server.script(*SCENES[page].replies)
        variables = {
            "PATH": f"{Path(KODIK).parent}:{os.environ['PATH']}",
            "HOME": str(home),
            "PYTHONUNBUFFERED": "1",
        }
        shell = subprocess.run(
            [require("bash"), "-c", script],
            cwd=root,
            env=variables | server.env(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT,
        )
    assert not server.rejected, server.rejected
    return shell.stdout.replace(str(home), "/home/me").split("\0")[:-1]


def rewrite(page):
    with tempfile.TemporaryDirectory() as home:
        outputs = iter(run_page(page, Path(home).resolve()))

    def renew(step):
        output = next(outputs).replace("\t", "  ")
        return step[0] if comparable(output) == comparable(step[2]) else f"$ {step[1]}\n{output}"

    path = DOCS / page
    path.write_text(_CONSOLE.sub(lambda block: _STEP.sub(renew, block[0]), path.read_text()))


if __name__ == "__main__":
    for name in sys.argv[1:] or SCENES:
        rewrite(name)
