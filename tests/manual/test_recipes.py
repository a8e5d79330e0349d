"""The recipes of docs/scripting.md, as they stand there, in a real shell."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.generate.markdown import code_blocks, section
from tests.support.cli import KODIK, TIMEOUT
from tests.support.helpers import git, require, write_files
from tests.support.model_server import call, failure

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(root, server, monkeypatch):
    require("jq")
    monkeypatch.setenv("PATH", f"{Path(KODIK).parent}:{os.environ['PATH']}")
    write_files(root, {"a.py": "x = 1 / 0\n", "my b.py": "one\ntwo\nthree\n"})
    git(root, "init")
    git(root, "add", ".")


def recipe(heading):
    [script] = code_blocks(section("scripting.md", heading), "bash")
    return script


def run(heading, *arguments, code=0):
    command = [require("bash"), "-c", recipe(heading), "recipe", *arguments]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == code, done
    return done.stdout


def write_program(root, name, text):
    write_files(root, {name: text})
    (root / name).chmod(0o755)


def test_the_hook_stops_a_commit_with_bugs_and_no_other(root, server):
    write_program(root, ".git/hooks/pre-commit", recipe("A git hook"))
    bug = {"path": "a.py", "line": 1, "severity": "high", "message": "It divides by zero."}
    server.script(*(call("report_findings", findings=found) for found in ([bug], [])))
    server.script(failure(400, "no"))
    with pytest.raises(subprocess.CalledProcessError) as stopped:
        git(root, "commit", "-m", "buggy")
    assert "a.py:1: high: It divides by zero." in stopped.value.stderr
    assert "+x = 1 / 0" in server.requests[0].text
    git(root, "commit", "-m", "approved")
    write_files(root, {"a.py": "x = 1\n"})
    git(root, "commit", "-am", "unreviewed")
    assert git(root, "log", "--format=%s").split() == ["unreviewed", "approved"]


def test_ci_leaves_a_patch_only_when_the_tests_pass(root, server, monkeypatch):
    monkeypatch.setenv("KODIK_SANDBOX_BACKEND", "none")
    write_program(root, "run-tests", "#!/bin/sh\ngrep -q '1 / 1' a.py\n")
    server.script(*["All is well."] * 4)
    run("CI", code=8)
    assert not (root / "fix.patch").exists()
    fix = call("edit_file", path="a.py", old_string="1 / 0", new_string="1 / 1")
    server.script([fix, call("shell", command="./run-tests")], "Fixed.")
    run("CI")
    assert json.loads((root / "result.json").read_text())["status"] == "done"
    git(root, "apply", "--reverse", "fix.patch")
    assert (root / "a.py").read_text() == "x = 1 / 0\n"


def test_the_loop_sends_each_line_to_one_session_until_one_fails(root, server):
    write_files(root, {"tasks.txt": "--yes is a word\nsecond\nthird\n"})
    server.script("One.", failure(400, "no"))
    assert run("A list of tasks", code=1) == "One.\n"
    assert [request.last for request in server.requests] == ["--yes is a word", "second"]
    assert "One." in server.requests[1].text


def test_the_editors_script_sends_the_selected_lines(server):
    server.script("It counts.")
    assert run("An editor", "my b.py", "2", "3", "what is this?") == "It counts.\n"
    assert "2|two\n3|three" in server.requests[0].last and "1|one" not in server.requests[0].last
