"""The recipes of docs/attempts.md, as they stand there."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.generate.markdown import code_blocks, section
from tests.support.attempts import fill, write
from tests.support.cli import KODIK, TIMEOUT
from tests.support.helpers import git, require


@pytest.fixture(autouse=True)
def project(root, server, monkeypatch):
    def respond(request):
        name = next(name for name in ("one", "two", "bad") if f"make {name}" in request.text)
        return (
            write(name, "x\n") if all(each.role == "user" for each in request.messages) else "Done."
        )

    server.respond = respond
    fill(root, {"run-tests": "#!/bin/sh\n! test -e bad\n"})
    fill(root, {"tasks.txt": "--yes, make one; it's $HOME\nmake two\nmake bad\n"})
    (root / "run-tests").chmod(0o755)
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "Start")
    monkeypatch.setenv("PATH", f"{Path(KODIK).parent}:{os.environ['PATH']}")


def recipe(heading, language="bash"):
    [script] = code_blocks(section("attempts.md", heading), language)
    return script


def run(script, **variables):
    command, env = [require("bash"), "-e", "-c", script], os.environ | variables
    return subprocess.call(command, stdin=subprocess.DEVNULL, env=env, timeout=2 * TIMEOUT)


def bundled(root, bundles):
    heads = (git(root, "bundle", "list-heads", each) for each in bundles if each.stat().st_size)
    return {word.rpartition("/")[2] for text in heads for word in text.split()[1::2]}


@pytest.mark.peers
def test_parallel_brings_the_passed_tasks_back(root):
    require("parallel")
    git(root, "config", "user.name", "test")
    git(root, "config", "user.email", "test@example.com")
    fill(root, {"logins.txt": "2/:\n"})
    assert run(recipe("Over ssh")) == 0 and not (root / "one").exists()
    bundles = root.parent.glob("bundles/*.bundle")
    assert bundled(root, bundles) == {"yes-make-one-it-s-HOME", "make-two"}


@pytest.mark.peers
def test_the_workflow_is_valid():
    workflow = recipe("A GitHub Actions matrix", "yaml")
    subprocess.run([require("actionlint"), "-"], input=workflow.encode(), check=True)


@pytest.mark.peers
def test_the_workflows_step_bundles_what_passed_even_if_a_task_fails(cli, server, root, tmp_path):
    steps = yaml.safe_load(recipe("A GitHub Actions matrix", "yaml"))["jobs"]["tasks"]["steps"]
    [step] = [each for each in steps if "name" in each]
    fill(root, {"tasks.txt": "make one\nmake two\nmake two again\nmake bad\n"})
    # Its --max-cost needs a price.
    cli("config", "set", "providers.work.base_url", server.url)
    cli("config", "set", "providers.work.api_key_env", "KODIK_API_KEY")
    cli("config", "set", "providers.work.price", "{ input = 1, output = 1 }")
    priced = {"KODIK_MODEL": f"work/{server.model}", "KODIK_BASE_URL": ""}
    assert run(step["run"], SHARD="1", RUNNER_TEMP=str(tmp_path), **priced) == 8
    assert bundled(root, [tmp_path / "tasks.bundle"]) == {"make-one"}
