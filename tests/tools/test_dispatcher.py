import json
import subprocess
import sys

import pytest

from tests.support.model_server import call

EDIT = {"path": "a.txt", "old_string": "", "new_string": "x", "replace_all": None}


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("edit_file", EDIT),
        ("edit_files", {"edits": [EDIT]}),
        ("ask_questions", {"questions": [{"question": "Which?", "options": None}]}),
    ],
)
def test_null_stands_for_an_absent_argument_at_any_depth(cli, tool, arguments):
    assert cli("tools", "run", tool, json.dumps(arguments), "--json").json["ok"]


def test_a_sub_agents_approval_names_the_call_that_its_events_name(cli, server):
    delegate = call("sub_agent", agent="research", goal="look")
    server.script(delegate, call("read_file", path=".env"), "No.", "No.")
    events = cli("ask", "--events", "go", code=4).events
    [inner] = [each for each in events if each["type"] == "tool_call" and "/" in each["id"]]
    assert [each["call_id"] for each in events if each["type"] == "approval"] == [inner["id"]]


def test_an_unknown_kind_of_record_is_a_clear_error(cli, server, database):
    server.script("Hello.")
    cli("ask", "hi")
    database.query("UPDATE records SET kind = 'hologram' WHERE kind = 'response'")
    assert (
        "'hologram', which this kodik does not know" in cli("session", "read", "last", code=1).err
    )


def test_tools_load_while_the_model_is_slow_and_not_otherwise(root):
    script = """
import sys, time
from kodik_cli.profile.settings import Settings
from kodik_cli.tools.definition import builtin_tools
from kodik_cli.tools.toolset import Preloader, Toolset
preloader = Preloader(Toolset([builtin_tools()], "code", None, Settings()))
assert "pydantic" not in sys.modules
with preloader.waiting():
    while "kodik_cli.tools.files.read_file" not in sys.modules:
        time.sleep(0.01)
assert "kodik_cli.jobs.jobs" not in sys.modules
preloader.expect_changes()
with preloader.waiting():
    while "kodik_cli.jobs.jobs" not in sys.modules:
        time.sleep(0.01)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
