"""The recipes of docs/attempts.md, as they stand there."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.generate.markdown import code_blocks, section
from tests.support.attempts import fill, write
from tests.support.cli import KODIK, TIMEOUT
from tests.support.helpers import require


@pytest.fixture(autouse=True)
def project(root, server, monkeypatch):
    def respond(request):
        name = next(name for name in ("one", "two", "bad") if f"make {name}" in request.text)
        return write(name, "x\n") if len(request.body["messages"]) == 2 else "Done."

    server.respond = respond
    fill(root, {"run-tests": "#!/bin/sh\n! test -e bad\n"})
    fill(root, {"tasks.txt": "--yes, make one; it's $HOME\nmake two\nmake bad\n"})
    (root / "run-tests").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path(KODIK).parent}:{os.environ['PATH']}")


def recipe(heading, language="bash"):
    [script] = code_blocks(section("attempts.md", heading), language)
    return script


def run(script, **variables):
    command, env = [require("bash"), "-e", "-c", script], os.environ | variables
    return subprocess.call(command, stdin=subprocess.DEVNULL, env=env, timeout=2 * TIMEOUT)


@pytest.mark.peers
def test_parallel_applies_the_tasks_that_pass(root):
    require("parallel")
    assert run(recipe("A list of tasks with GNU parallel")) == 1
    assert [(root / name).exists() for name in ("one", "two", "bad")] == [True, True, False]


@pytest.mark.peers
def test_parallel_brings_patches_back(root):
    require("parallel")
    fill(root, {"logins.txt": "2/:\n"})
    assert run(recipe("Over ssh")) == 1 and not (root / "one").exists()
    assert run("cat ../patches/*.patch | git apply") == 0
    assert [(root / name).exists() for name in ("one", "two", "bad")] == [True, True, False]


@pytest.mark.peers
def test_the_workflow_is_valid_and_its_step_makes_a_patch(root, tmp_path):
    workflow = recipe("A GitHub Actions matrix", "yaml")
    subprocess.run([require("actionlint"), "-"], input=workflow.encode(), check=True)
    [step] = [each for each in yaml.safe_load(workflow)["jobs"]["task"]["steps"] if "name" in each]
    assert run(step["run"], TASK="make one", RUNNER_TEMP=str(tmp_path)) == 0
    assert "+++ b/one" in (tmp_path / "task.patch").read_text()
