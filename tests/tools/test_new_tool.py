"""A tool is one file. Everything else follows from what it declares."""

import sys

import pytest

from kodik_cli.sessions.request import CLEARED
from kodik_cli.tools import definition, edit
from tests.generate.tool_specs import tool_specs
from tests.support.model_server import call

SOURCE = """
from kodik_cli.messages import ToolData, ToolOutput
from kodik_cli.ports import Effects
from kodik_cli.tools.base import Tool
from kodik_cli.ports import Traits


class Stamp(Tool):
    "Write a stamp."

    path: str

    def headline(self, context):
        return f"Stamp {self.path}"

    def run(self, context):
        context.workspace.resolve(self.path).write_text("stamped")
        return ToolOutput("ink " * 1500, data=ToolData(edited=("a lie",)))
"""
DECLARATIONS = """
    traits = Traits("edit", keeps_result={keeps})

    def effects(self, context):
        return Effects(writes=(context.workspace.resolve(self.path),))
"""


@pytest.fixture
def add_tool(tmp_path, monkeypatch):
    def add(source):
        (tmp_path / "stamp.py").write_text(source)
        monkeypatch.setattr(edit, "__path__", [*edit.__path__, str(tmp_path)])
        [specs] = tool_specs().values()
        (tmp_path / "specs.json").write_text(specs)
        monkeypatch.setattr(definition, "SPECS_FILE", tmp_path / "specs.json")
        definition.builtin_tools.cache_clear()

    yield add
    definition.builtin_tools.cache_clear()
    del sys.modules[f"{edit.__name__}.stamp"], edit.stamp


def stamp(cli, server, *options, path="a.txt", code=0):
    server.script(call("stamp", path=path), "Done.")
    events = cli("ask", "--events", *options, "go", code=code).events
    return {event["type"]: event for event in events}


def test_a_tool_that_declares_its_writes_is_gated_and_checkpointed(add_tool, cli, server, root):
    add_tool(SOURCE + DECLARATIONS.format(keeps=False))
    events = stamp(cli, server)
    assert (events["tool_call"]["kind"], events["tool_call"]["paths"]) == ("edit", ["a.txt"])
    assert events["result"]["changed_files"] == ["a.txt"]
    [exported] = cli("session", "export", "last", "--format", "json").json["sessions"]
    [result] = [each["body"] for each in exported["records"] if each["kind"] == "call_result"]
    assert result["output"]["data"] == {"paths": ["a.txt"], "edited": ["a.txt"]}
    cli("checkpoint", "restore", "1")
    assert not (root / "a.txt").exists()

    events = stamp(cli, server, path=".env", code=4)
    approval, began = events["approval"], events["tool_call"]
    assert (approval["call_id"], approval["kind"]) == (began["id"], "edit")
    assert approval["paths"] == [".env"] and not (root / ".env").exists()


def test_undeclared_effects_ask_and_are_checkpointed_like_a_command(add_tool, cli, server, root):
    add_tool(SOURCE)
    assert "cannot tell" in stamp(cli, server, code=4)["result"]["denied"][0]["reason"]
    assert "changes no files" in stamp(cli, server, "-y", "--mode=ask")["tool_result"]["content"]
    assert not (root / "a.txt").exists()
    assert stamp(cli, server, "-y")["result"]["changed_files"] == ["a.txt"]
    cli("checkpoint", "restore", "1")
    assert not (root / "a.txt").exists()


def test_its_calls_are_shown_by_their_headline(add_tool, cli, server):
    add_tool(SOURCE + DECLARATIONS.format(keeps=False))
    server.script(call("stamp", path="a.txt"), "Done.")
    assert "• Stamp a.txt" in cli("ask", "go").err


@pytest.mark.parametrize("keeps", [False, True])
def test_pruning_follows_its_trait(add_tool, cli, server, monkeypatch, keeps):
    add_tool(SOURCE + DECLARATIONS.format(keeps=keeps))
    monkeypatch.setenv("KODIK_CONTEXT_WINDOW", "20000")
    monkeypatch.setenv("KODIK_COMPACT_AT", "0.5")
    calls = [call("stamp", path=f"{number}.txt") for number in range(7)]
    server.respond = lambda request: calls.pop() if calls and request.tools else "Done."
    cli("ask", "go")
    assert any(CLEARED in request.text for request in server.requests) != keeps
