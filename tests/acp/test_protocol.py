"""Each test serves several sessions from one process, since the SDK takes a second to load."""

import base64
import json
import os

import pytest

from kodik_cli.acp import stdio
from tests.support.helpers import wait_until, write_files
from tests.support.images import PNG
from tests.support.mcp_servers import Faulty, use
from tests.support.model_server import call, failure, stall, thought

pytestmark = pytest.mark.slow

MALFORMED = {
    b"{not json": (None, -32700),
    b"\xff\xfe\xfd": (None, -32700),
    b"[" * 100_000: (None, -32700),
    b"7": (None, -32600),
    b'[{"jsonrpc":"2.0","id":1,"method":"session/list"}]': (None, -32600),
    b'{"jsonrpc":"2.0","id":"a"}': ("a", -32600),
    b'{"id":"b","method":"session/list"}': ("b", -32600),
    b'{"jsonrpc":"2.0","id":[],"method":"session/list"}': (None, -32600),
    b'{"jsonrpc":"2.0","id":"c","method":{}}': ("c", -32600),
    b'{"jsonrpc":"2.0","id":0,"error":"no"}': (0, -32600),
    b'{"jsonrpc":"2.0","id":"d","method":"nothing"}': ("d", -32601),
    b'{"jsonrpc":"2.0","id":"e","method":"session/new","params":{"cwd":5}}': ("e", -32602),
    b'{"jsonrpc":"2.0","id":"f","method":"session/prompt","params":[]}': ("f", -32602),
}


def current(config_options):
    return {option["id"]: option["currentValue"] for option in config_options}


def test_a_turn_is_shown_live_and_again_when_it_is_loaded(open_editor, server, root, cli):
    write_files(root, {"a.py": "one = 1\ntwo = 2\n"})
    server.script(
        [
            thought("Look first."),
            "Looking.",
            call("read_file", path="a.py"),
            call("rg", pattern="t"),
        ],
        call("todo_write", todos=[{"text": "Fix it", "status": "in_progress"}]),
        call("edit_file", path="a.py", old_string="two = 2", new_string="two = 22"),
        call("todo_write", todos=[{"text": "Fix it", "status": "completed"}]),
        "Fixed.",
        "Untested.",
    )
    editor = open_editor()
    session = editor.new(root)
    assert editor.prompt(session, "fix @a.py") == "end_turn"
    assert editor.text(session).startswith("Looking.Fixed.\n\n> kodik: Sent back: Nothing has")
    assert editor.text(session, "agent_thought_chunk") == "Look first."
    calls = editor.updates(session, "tool_call")
    assert [each["kind"] for each in calls] == ["read", "search", "think", "edit", "think"]
    assert calls[0]["locations"] == [{"path": str(root / "a.py")}]
    edit = editor.updates(session, "tool_call_update")[3]
    assert edit["toolCallId"] == calls[3]["toolCallId"] and edit["status"] == "completed"
    assert edit["locations"] == [{"path": str(root / "a.py"), "line": 2}]
    assert edit["content"][0] == {
        "type": "diff",
        "path": str(root / "a.py"),
        "oldText": "one = 1\ntwo = 2\n",
        "newText": "one = 1\ntwo = 22\n",
    }
    plans = [plan["entries"][0]["status"] for plan in editor.updates(session, "plan")]
    assert plans == ["in_progress", "completed"]
    *_, usage = editor.updates(session, "usage_update")
    assert 0 < usage["used"] < usage["size"] == 200_000

    assert [each["id"] for each in cli("session", "list", "--json").json] == [session]
    [listed] = editor.call("session/list", cwd=str(root))["sessions"]
    assert (listed["sessionId"], listed["title"]) == (session, "fix @a.py")
    kinds = "tool_call_update", "plan"
    live = editor.updates(session, *kinds)
    editor.call("session/close", sessionId=session)
    editor.load(session, root)
    assert editor.updates(session, *kinds) == live * 2
    assert editor.text(session).endswith("Untested.Looking.Fixed.\n\nUntested.")
    assert editor.text(session, "user_message_chunk").startswith("fix @a.py")

    # What a shell adds meanwhile is shown ahead of the next answer.
    server.script("From the shell.", "Back.")
    cli("ask", "-s", session, "more")
    editor.prompt(session, "and?")
    assert editor.text(session).endswith("Untested.From the shell.Back.")


def test_bad_messages_and_failures_get_errors_and_the_server_goes_on(open_editor, server, root):
    editor = open_editor("--max-steps", "1")
    for line, (number, code) in MALFORMED.items():
        editor.write(line)
        assert editor.response(number)["error"]["code"] == code, line[:80]
    for cwd in ("project", str(root / "nothing")):
        assert editor.error("session/new", cwd=cwd, mcpServers=[])["code"] == -32602
    assert editor.error("session/load", sessionId="a1", cwd="/", mcpServers=[])["code"] == -32002
    assert editor.error("session/prompt", sessionId="a1", prompt=[])["code"] == -32002
    assert editor.error("session/list", cursor="-1")["code"] == -32602
    session = editor.new(root)
    for block, cause in (
        ({"type": "text", "text": " "}, "empty"),
        ({"type": "text", "text": "/compact"}, "Nothing has been sent"),
        ({"type": "audio", "data": "", "mimeType": "audio/wav"}, "no audio"),
        ({"type": "image", "data": "?", "mimeType": "image/png"}, "base64"),
    ):
        assert cause in editor.error("session/prompt", sessionId=session, prompt=[block])["message"]
    assert editor.error("session/set_mode", sessionId=session, modeId="fly")["code"] == -32602
    assert editor.call("session/list")["sessions"] == []

    server.script(failure(400, "out of credit"), call("glob", pattern="*"), "Fine.")
    assert "out of credit" in editor.response(editor.begin_prompt(session, "a"))["error"]["message"]
    assert editor.prompt(session, "b") == "max_turn_requests"
    assert editor.prompt(session, "c \ud800") == "end_turn"
    last = editor.begin("session/list")
    editor.close()
    assert editor.wait() == 0 and editor.result(last)["sessions"]


def test_sessions_run_at_once_in_their_own_folders(open_editor, server, root, tmp_path, cli):
    other = tmp_path.resolve() / "other"
    write_files(other, {"sub/keep": "", ".kodik/keep": ""})
    editor = open_editor("--yes")
    first, second = editor.new(root), editor.new(other / "sub")
    server.script(stall("Slow"), call("shell", command="pwd > where"), "Done.")
    slow = editor.begin_prompt(first, "wait")
    assert server.stalled.wait(60)
    assert editor.prompt(second, "write") == "end_turn"
    assert (other / "where").read_text() == f"{other}\n"
    editor.cancel(first)
    assert editor.result(slow) == {"stopReason": "cancelled"}
    assert (editor.text(first), editor.text(second)) == ("Slow", "Done.")
    assert cli("session", "list", "--json").json[0]["outcome"] == "stopped"
    assert [s["sessionId"] for s in editor.call("session/list", cwd=str(other))["sessions"]] == [
        second
    ]
    assert len(editor.call("session/list")["sessions"]) == 2


def test_modes_models_and_commands(open_editor, server, root):
    skill = "---\nname: greet\ndescription: Say hello\n---\nGreet warmly."
    write_files(root, {".kodik/skills/greet/SKILL.md": skill})
    server.pages["/v1/models"]["data"].append({"id": "bigger"})
    editor = open_editor()
    made = editor.call("session/new", cwd=str(root), mcpServers=[])
    session = made["sessionId"]
    assert current(made["configOptions"]) == {
        "mode": "code",
        "model": "scripted",
        "reasoning": "default",
    }
    assert "bigger" in [option["value"] for option in made["configOptions"][1]["options"]]
    [offered] = wait_until(lambda: editor.updates(session, "available_commands_update"))
    assert editor.received()[1]["result"] == made
    commands = {each["name"]: each["description"] for each in offered["availableCommands"]}
    assert commands["greet"] == "Say hello" and {"compact", "review"} <= {*commands}

    editor.call("session/set_mode", sessionId=session, modeId="plan")
    for key, value in (("model", "bigger"), ("reasoning", "low")):
        chosen = editor.call(
            "session/set_config_option", sessionId=session, configId=key, value=value
        )
    assert current(chosen["configOptions"]) == {
        "mode": "plan",
        "model": "bigger",
        "reasoning": "low",
    }
    server.script(call("generate_plan", title="Hello", steps=["Wave"]))
    assert editor.prompt(session, "/greet Ann") == "end_turn"
    request = server.requests[0]
    assert "Greet warmly." in request.last
    assert (request.body["model"], request.body["reasoning_effort"]) == ("bigger", "low")
    assert "# Hello\n\n## Steps\n\n1. Wave" in editor.text(session)

    # This editor shows no forms, so a question ends the turn.
    server.script(call("ask_questions", questions=[{"question": "Which?", "options": ["a", "b"]}]))
    assert editor.prompt(session, "ask me") == "end_turn"
    assert editor.text(session).endswith("1. Which?\n   - a\n   - b")
    server.script("A summary.", "Another.")
    editor.prompt(session, "/newtask")
    newest = editor.call("session/list")["sessions"][0]["sessionId"]
    assert f"Session {newest} starts from a summary" in editor.text(session)
    editor.prompt(session, "/compact")
    assert "Compacted from" in editor.text(session)


def test_approvals_questions_and_the_editors_mcp_servers(open_editor, server, root, tmp_path):
    can = {"elicitation": {"form": {}}, "session": {"notices": {}}}
    editor, entry = open_editor(capabilities=can), Faulty(tmp_path).entry()
    session = editor.new(root, {"name": "ide", "env": [], **entry})
    outside = tmp_path.resolve() / "outside.txt"
    server.script(
        call("ask_questions", questions=[{"question": "Which?", "options": ["a", "b"]}]),
        use("mcp__ide__ok", word="first"),
        use("mcp__ide__ok", word="second"),
        call("edit_file", path=str(outside), old_string="", new_string="new\n"),
        call("edit_file", path=str(outside), old_string="", new_string="newer\n"),
    )
    image = {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
    selection = {"type": "resource", "resource": {"uri": "zed:///untitled#L1:2", "text": "x = 1"}}
    prompt = editor.begin_prompt(session, "use @nothing.py and", selection, image)
    form = editor.asked("elicitation/create")
    assert form["params"]["requestedSchema"]["properties"]["choice"]["enum"] == ["a", "b"]
    editor.send(id=form["id"], result={"action": "accept", "content": {"choice": "b"}})
    editor.choose(editor.asked(), "always")
    edit = editor.asked()
    assert edit["params"]["toolCall"]["content"][0] == {
        "type": "diff",
        "path": str(outside),
        "newText": "new\n",
    }
    editor.choose(edit, "no")
    last = editor.asked()
    editor.cancel(session)
    editor.send(id=last["id"], result={"outcome": {"outcome": "cancelled"}})
    assert editor.result(prompt) == {"stopReason": "cancelled"}
    said = [request.last for request in server.requests]
    assert "x = 1" in said[0] and "image_url" in json.dumps(server.requests[0].body)
    assert "A: b" in said[1] and "first" in said[2] and "second" in said[3] and "said no" in said[4]
    assert not outside.exists() and "Do not try" not in json.dumps(editor.received())
    assert editor.updates(session, "tool_call_update")[-1]["status"] == "failed"
    assert "@nothing.py stays text" in editor.updates(session, "notice")[0]["title"]
    editor.close()
    assert editor.wait() == 0 and not Faulty(tmp_path).survivors()


def test_the_title_is_the_question_and_no_folder_is_a_location(open_editor, server, root):
    editor = open_editor()
    server.script(call("read_file", path="."), "Done.")
    editor.prompt(session := editor.new(root), "Be brief", "what is here?")
    assert editor.updates(session, "session_info_update")[-1]["title"] == "what is here?"
    assert not editor.updates(session, "tool_call")[0].get("locations")


def test_the_projects_other_folders_are_open(open_editor, server, root, tmp_path):
    editor, other = open_editor(), tmp_path / "library"
    other.mkdir()
    folders = {"cwd": str(root), "additionalDirectories": [str(other)]}
    session = editor.call("session/new", mcpServers=[], **folders)["sessionId"]
    server.script(call("edit_file", path=str(other / "a"), content="new"), "Done.")
    assert editor.prompt(session, "write") == "end_turn" and (other / "a").read_text() == "new"


def test_a_line_that_is_too_long_is_refused(open_editor, root):
    editor = open_editor()
    request = {"method": "session/list", "params": {}}
    editor.conversation.append(("editor", {"jsonrpc": "2.0", "id": 77, **request}))
    editor.write(b'{"jsonrpc":"2.0","id":77,"method":"session/list","params":"' + b"x" * 70_000_000)
    assert "64 MiB" in editor.response(77)["error"]["message"] and editor.new(root)


@pytest.mark.parametrize("given", [b"7", b'"a"', b"007", b"[]"])
def test_a_line_that_is_too_long_is_refused_whatever_its_id(monkeypatch, given):
    monkeypatch.setattr(stdio, "_LONGEST_LINE", 10)
    _, error = stdio._parse(b'{"id":%s,"method":"session/list"}' % given)
    assert "at most" in str(error)


def test_an_editor_that_has_a_terminal_is_offered_a_login(open_editor, kodik, server, root):
    assert open_editor().received()[0]["result"]["authMethods"] == []
    editor = open_editor(capabilities={"auth": {"terminal": True}})
    [method] = editor.received()[0]["result"]["authMethods"]
    server.script(failure(401, "No."), "OK", "Hello.")
    session, prompt = editor.new(root), [{"type": "text", "text": "hi"}]
    assert editor.error("session/prompt", sessionId=session, prompt=prompt)["code"] == -32000
    login = kodik("acp", *method["args"], stdin=os.environ["KODIK_API_KEY"])
    assert method["type"] == "terminal" and "key is in" in login.out + login.err
    editor.call("authenticate", methodId=method["id"])
    assert editor.prompt(session, "hi") == "end_turn"
