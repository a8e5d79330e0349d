"""acpx, a client that we did not write, as `.ci/peers` installs it."""

import json
import shlex
import subprocess
import sys

import pytest

from tests.support.acp_schema import validate_conversation
from tests.support.cli import KODIK, TIMEOUT
from tests.support.helpers import require, write_files
from tests.support.mcp_servers import Faulty, use
from tests.support.model_server import call

pytestmark = pytest.mark.peers

# It stands between the two, and notes each line before it passes it on.
TAP = """
import subprocess, sys, threading
agent = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
def copy(sender, source, sink):
    for line in source:
        with open(sys.argv[1], "ab", buffering=0) as log:
            log.write(sender + line)
        sink.write(line)
        sink.flush()
    sink.close()
editor = b"editor ", open(0, "rb"), agent.stdin
threading.Thread(target=copy, args=editor, daemon=True).start()
copy(b"agent ", agent.stdout, sys.stdout.buffer)
"""


@pytest.fixture
def acpx(root, tmp_path, server):
    program, log = require("acpx"), tmp_path / "conversation"
    write_files(tmp_path, {"tap.py": TAP})
    agent = shlex.join([sys.executable, str(tmp_path / "tap.py"), str(log), KODIK, "acp"])

    def run(*arguments, code=0):
        command = [program, "--agent", agent, "--ttl", "1", *arguments]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert done.returncode == code, done
        return done.stdout

    yield run
    lines = (line.split(" ", 1) for line in log.read_text().splitlines())
    validate_conversation((sender, json.loads(message)) for sender, message in lines)


@pytest.mark.parametrize(("policy", "code"), [("--approve-all", 0), ("--deny-all", 5)])
def test_an_edit_and_an_approval(acpx, server, root, tmp_path, policy, code):
    server.script(
        call("edit_file", path="a.txt", old_string="", new_string="inside\n"),
        call("edit_file", path=str(tmp_path / "b.txt"), old_string="", new_string="outside\n"),
        "That is all.",
    )
    shown = acpx(policy, "exec", "write both", code=code)
    assert "That is all." in shown and "a.txt" in shown
    assert (root / "a.txt").exists() and (tmp_path / "b.txt").exists() == (code == 0)


def test_its_mcp_servers_and_its_choice_of_model(acpx, server, tmp_path):
    server.pages["/v1/models"]["data"].append({"id": "bigger"})
    config = {"mcpServers": [{"name": "ide", **Faulty(tmp_path).entry()}]}
    write_files(tmp_path, {"mcp.json": json.dumps(config)})
    server.script(use("mcp__ide__ok", word="echoed"), "Done.")
    options = "--approve-all", "--model", "bigger", "--mcp-config", str(tmp_path / "mcp.json")
    acpx(*options, "exec", "call it")
    assert "echoed" in server.requests[1].last and server.requests[1].body["model"] == "bigger"


def test_its_session_goes_on_in_a_shell_and_comes_back(acpx, server, cli):
    server.script("One.", "Two.", "Three.")
    acpx("sessions", "new")
    assert "One." in acpx("prompt", "first")
    [session] = cli("session", "list", "--json").json
    assert session["id"] in acpx("sessions", "list")
    cli("ask", "-s", session["id"], "second")
    assert "Three." in acpx("prompt", "third")
    acpx("sessions", "close")
    history = json.dumps(server.requests[2].body)
    assert "One." in history and "Two." in history
