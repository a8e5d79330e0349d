import json

import pytest

from kodik_cli.messages import ToolCall
from kodik_cli.tools.definition import builtin_tools
from kodik_cli.tools.hook_views import view_of
from tests.support.helpers import require, write_files
from tests.support.model_server import call

CREATE = call("edit_file", path="new.txt", old_string="", new_string="text\n")
PATCH = """*** Begin Patch
*** Add File: b.py
+b
*** Update File: a.py
*** Move to: c.py
@@
-one
+two
*** Delete File: d.py
*** End Patch"""


def edit(path, old, new):
    return {"file_path": path, "old_string": old, "new_string": new, "replace_all": False}


def rewrite(change):
    return f"{require('jq')} '{{hookSpecificOutput: {{updatedInput: (.tool_input | {change})}}}}'"


def run_tool(cli, name, arguments, *options, code=0):
    return cli("tools", "run", name, json.dumps(arguments), *options, code=code)


@pytest.mark.parametrize(
    ("name", "arguments", "uses"),
    [
        (
            "shell",
            {"command": "ls", "block_until_ms": 5000},
            [("Bash", {"command": "ls", "timeout": 5000})],
        ),
        ("read_git", {"command": "log"}, [("Bash", {"command": "git log"})]),
        (
            "read_file",
            {"path": "a.py", "ranges": ["2-4"]},
            [("Read", {"file_path": "/a.py", "offset": 2, "limit": 3})],
        ),
        (
            "rg",
            {"pattern": "x", "ignore_case": True},
            [("Grep", {"pattern": "x", "-i": True, "output_mode": "content"})],
        ),
        (
            "edit_files",
            {"edits": [edit("a.py", "one", "1"), edit("b.py", "", "b")]},
            [
                ("Edit", edit("/a.py", "one", "1")),
                ("Write", {"file_path": "/b.py", "content": "b"}),
            ],
        ),
        (
            "apply_patch",
            {"input": PATCH},
            [
                ("Write", {"file_path": "/b.py", "content": "b\n"}),
                ("Edit", edit("/a.py", "one\n", "two\n")),
                ("Write", {"file_path": "/c.py", "content": "two\n"}),
                ("Edit", edit("/d.py", "", "")),
            ],
        ),
    ],
)
def test_a_call_is_shown_in_claude_codes_terms(cli, root, hooks, name, arguments, uses):
    write_files(root, {"a.py": "one\n", "d.py": ""})
    hooks.add("PreToolUse")
    cli("tools", "run", name, json.dumps(arguments), "--yes", code=int(name[:4] == "read"))
    seen = json.dumps(hooks.seen("tool_name", "tool_input")).replace(str(root), "")
    assert [tuple(use) for use in json.loads(seen)] == uses


@pytest.mark.parametrize(
    ("matcher", "condition", "fires"),
    [
        *(
            (matcher, "", True)
            for matcher in ("*", "Edit|Write", "Edit, Write", "^Wr", "edit_file")
        ),
        *((matcher, "", False) for matcher in ("Edit", "Writ", "write", "^(?!Write)")),
        ("", "Edit(*.txt)", True),
        ("", "Write(/new.txt)", True),
        ("", "Write(src/**)", False),
        ("", "Bash(*)", False),
    ],
)
def test_matchers_and_conditions(cli, hooks, matcher, condition, fires):
    hooks.add("PreToolUse", matcher=matcher, **{"if": condition})
    cli("tools", "run", CREATE.name, CREATE.arguments)
    assert bool(hooks.seen()) is fires


@pytest.mark.parametrize(("command", "code"), [("true && A=1 git push x", 1), ("echo git push", 0)])
def test_a_condition_looks_at_each_part_of_a_command(cli, hooks, command, code):
    hooks.add("PreToolUse", "exit 2", **{"if": "Bash(git push:*)"})
    result = run_tool(cli, "shell", {"command": command}, "--yes", code=code)
    assert ("Blocked" in result.err) is bool(code)


@pytest.mark.parametrize(
    ("command", "told", "code"),
    [
        ("echo not here >&2; exit 2", "not here", 0),
        ("""echo '{"decision": "block", "reason": "not here"}'""", "not here", 0),
        ("""echo hi; echo '{"hookSpecificOutput": {"permissionDecision": "deny"}}'""", "reason", 0),
        ("echo oops >&2; exit 1", "code 1: oops", 4),
        ("./missing.sh", "code 127", 4),
        ("kill -9 $$", "code 137", 4),
        ("""echo '{"decision": '""", "not understood", 4),
        ("""echo '{"hookSpecificOutput": {"permissionDecision": "no"}}'""", "not understood", 4),
    ],
)
def test_a_guard_blocks_and_so_does_its_failure(cli, server, root, hooks, command, told, code):
    hooks.says("PreToolUse", permissionDecision="allow")
    hooks.add("PreToolUse", command)
    server.script(CREATE, "Stopped.")
    cli("ask", "--yes", "go", code=code)
    assert told in server.requests[1].last and not (root / "new.txt").exists()


def test_a_guard_that_hangs_blocks_unless_it_says_otherwise(cli, root, hooks):
    hooks.add("PreToolUse", "sleep 60", "Write", timeout=0.05)
    hooks.add("PreToolUse", "sleep 61", "Glob", timeout=0.05, onFailure="continue")
    assert "0.05 s" in cli("tools", "run", CREATE.name, CREATE.arguments, code=4).err
    assert not (root / "new.txt").exists()
    assert "did not finish" in run_tool(cli, "glob", {"pattern": "*"}).err


def test_one_guarded_file_stops_a_whole_patch(cli, root, hooks):
    write_files(root, {"a.py": "one\n", "d.py": ""})
    hooks.add("PreToolUse", "grep -q /d.py && exit 2; true", "Edit|Write")
    run_tool(cli, "apply_patch", {"input": PATCH}, code=1)
    assert sorted(path.name for path in root.glob("*.py")) == ["a.py", "d.py"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("edit_file", edit("a.py", "one", "two")),
        ("edit_files", {"edits": [edit("a.py", "one", "two")]}),
        ("apply_patch", {"input": PATCH}),
    ],
)
def test_a_changed_input_is_translated_back(cli, root, hooks, name, arguments):
    write_files(root, {"a.py": "one\n", "d.py": ""})
    hooks.add("PreToolUse", rewrite(".new_string |= ascii_upcase"), "Edit")
    assert "A hook changed this call" in run_tool(cli, name, arguments).out
    assert (root / ("c.py" if name == "apply_patch" else "a.py")).read_text() == "TWO\n"


@pytest.mark.parametrize(
    ("target", "code"), [("../out.txt", 4), ("secret.txt", 1), ("guarded.txt", 1), ("ok.txt", 0)]
)
def test_a_changed_input_is_gated_again(cli, root, hooks, target, code):
    write_files(root, {".kodikignore": "secret.txt"})
    changed = {"file_path": str(root / target), "content": "x"}
    hooks.says("PreToolUse", permissionDecision="allow", updatedInput=changed)
    hooks.add("PreToolUse", "grep -q guarded.txt && exit 2; true")
    cli("tools", "run", CREATE.name, CREATE.arguments, code=code)
    assert (root / target).exists() is (code == 0) and not (root / "new.txt").exists()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("shell", {"command": "ls", "block_until_ms": 50, "unsandboxed": True, "tty": True}),
        ("command_status", {"terminal_id": "t", "input": "ls\n"}),
        ("read_file", {"path": "/a", "ranges": ["2-4"]}),
        ("rg", {"pattern": "x", "context": 2, "ignore_case": True, "files_only": True}),
        ("edit_notebook", {"path": "/a.ipynb", "action": "edit", "cell": 2, "source": "x"}),
        ("todo_write", {"todos": [{"text": "a", "status": "pending"}]}),
        ("sub_agent", {"agent": "research", "goal": "look"}),
        ("skill", {"name": "a"}),
    ],
)
def test_a_translation_loses_nothing_on_the_way_back(workspace, name, arguments):
    tool = builtin_tools()[name].load().model_validate(arguments)
    view = view_of(ToolCall("1", name, json.dumps(arguments)), tool, workspace)
    assert view.uses[0].name != name
    assert json.loads(view.rewritten([None]).arguments) == arguments


@pytest.fixture(params=["PreToolUse", "PermissionRequest"])
def approving(request, hooks):
    if request.param == "PreToolUse":
        hooks.says("PreToolUse", permissionDecision="allow")
    else:
        hooks.says("PermissionRequest", decision={"behavior": "allow"})


def test_a_hook_approves_what_would_ask(cli, root, approving):
    run_tool(cli, "shell", {"command": "touch ../made", "unsandboxed": True})
    assert (root.parent / "made").exists()


def test_no_hook_lifts_a_mode_a_block_or_a_denial(cli, root, approving):
    write_files(root, {".kodikignore": "key", "key": "k", ".kodik/config.toml": 'block=["touch"]'})
    run_tool(cli, "shell", {"command": "touch made"}, code=4)
    run_tool(cli, "shell", {"command": "cat key"}, code=1)
    cli("tools", "run", CREATE.name, CREATE.arguments, "--mode", "ask", code=1)
    assert not (root / "made").exists() and not (root / "new.txt").exists()


def test_a_loosely_spelled_allow_neither_blocks_nor_approves(cli, root, hooks):
    hooks.add("PreToolUse", """echo '{"decision": "allow"}'""")
    cli("tools", "run", CREATE.name, CREATE.arguments)
    assert "outside" in run_tool(cli, "edit_file", edit("../out.txt", "", "x"), code=4).err


def test_ask_needs_a_person_even_with_yes(cli, root, hooks):
    hooks.says("PreToolUse", permissionDecision="ask", permissionDecisionReason="Sure?")
    assert "Sure?" in cli("tools", "run", CREATE.name, CREATE.arguments, "--yes", code=4).err


def test_a_permission_hook_approves_its_own_version_but_no_blocked_one(cli, root, hooks):
    write_files(root, {".kodik/config.toml": 'block = ["touch no"]'})
    arguments = {"command": "true", "unsandboxed": True}
    for name, code in (("no", 4), ("yes", 0)):
        changed = {"command": f"touch {name}", "dangerouslyDisableSandbox": True}
        hooks.says("PermissionRequest", decision={"behavior": "allow", "updatedInput": changed})
        run_tool(cli, "shell", arguments, code=code)
        assert (root / name).exists() is (name == "yes")


def test_permission_hooks_hear_only_of_what_would_ask(cli, root, hooks):
    hooks.says("PermissionRequest", decision={"behavior": "deny", "message": "Never."})
    cli("tools", "run", CREATE.name, CREATE.arguments)
    assert "Never." in run_tool(cli, "edit_file", edit("../out.txt", "", "x"), code=1).err


@pytest.mark.parametrize("name", ["a.py", "ignored/a.py"])
def test_a_formatter_is_checkpointed_and_leaves_no_stale_edit(cli, server, root, hooks, name):
    write_files(root, {name: "old\n", "other.py": "x  = 0\n", ".gitignore": "ignored/"})
    hooks.add(
        "PostToolUse", f"{require('jq')} -r .tool_input.file_path | xargs sed -i s/x/y/", "Write"
    )
    hooks.add("PostToolUse", "sed -i 's/  / /' other.py", "Write")
    writes = (call("Write", file_path=name, content=f"x = {n}\n") for n in (1, 2))
    server.script(call("read_file", path=name), *writes, "Done.", "Done.")
    assert cli("ask", "--json", "go").json["changed_files"] == [name, "other.py"]
    assert "-x = 1\n+y = 1" in server.requests[2].last
    assert (root / name).read_text() == "y = 2\n"
    cli("checkpoint", "restore", "1", "--yes")
    assert [(root / n).read_text() for n in (name, "other.py")] == ["old\n", "x  = 0\n"]


@pytest.mark.parametrize("log", ["events.log", "logs/events.json", ".claude/data/seen.txt"])
def test_a_hooks_log_stands_in_no_restores_way(cli, server, root, hooks, log):
    for event in ("PostToolUse", "Stop", "SessionEnd"):
        hooks.add(event, f"mkdir -p $(dirname {log}); echo {event} >> {log}")
    server.script(CREATE, "Done.")
    assert cli("ask", "--json", "go").json["changed_files"] == ["new.txt"]
    cli("checkpoint", "restore", "1", "--yes")
    assert (root / log).read_text().split() == ["PostToolUse", "Stop", "SessionEnd"]


def test_what_a_hook_says_after_a_call_reaches_the_model(cli, hooks):
    hooks.add("PostToolUse")
    hooks.add("PostToolUse", "echo lint failed >&2; exit 2")
    hooks.says("PostToolUse", additionalContext="Mind this.", updatedToolOutput={"stdout": "new"})
    out = run_tool(cli, "shell", {"command": "echo old"}, "--yes").out
    assert out.startswith("new\n") and "lint failed" in out and "Mind this." in out
    run_tool(cli, "shell", {"command": "false"}, "--yes", code=1)
    assert hooks.seen("tool_response") == [({"stdout": "old", "stderr": "", "interrupted": False},)]
