"""A terminal that is closed ends its screen in good order, whether or not SIGHUP says so."""

import pytest

from tests.support.cli import KODIK
from tests.support.helpers import wait_until, write_files
from tests.support.model_server import call, stall
from tests.support.terminal import Terminal

# What is typed, and what then shows.
STATES = {
    "idle": ("", "›"),
    "streaming": ("stall\r", "Half"),
    "approval": ("read\r", "[y]es"),
    "menu": ("/comp", "/compact"),
    "watch": ("", "q "),
}


@pytest.mark.slow
@pytest.mark.parametrize("trap", ["-", "''"], ids=["SIGHUP", "ignored"])
@pytest.mark.parametrize("state", STATES)
def test_it_ends_as_if_terminated(cli, server, root, state, trap):
    write_files(root, {".env": "A=1"})
    server.script(stall("Half") if state == "streaming" else call("read_file", path=".env"))
    command, (keys, shown) = "session watch" if state == "watch" else "chat", STATES[state]
    with Terminal("sh", "-c", f"trap {trap} HUP; exec {KODIK} {command}") as terminal:
        terminal.wait_for(shown if state == "watch" else "›")
        terminal.type(keys)
        terminal.wait_for(shown)
        terminal.child.ptyproc.fileobj.close()
        wait_until(lambda: not terminal.child.isalive())
        assert terminal.child.exitstatus == 143
    if state in ("streaming", "approval"):
        assert [each["state"] for each in cli("session", "watch", "--json").json] == ["stopped"]
