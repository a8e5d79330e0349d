import json

import pytest

from kodik_cli.messages import ToolCall
from kodik_cli.tools.definition import builtin_tools
from kodik_cli.tools.spellings import real_call
from tests.support.helpers import write_files
from tests.support.model_server import call

EDIT = {"path": "a", "old_string": "x", "new_string": "y"}
WRITE = "edit_file", EDIT | {"old_string": ""}
LINES = "read_file", {"path": "a", "ranges": ["10-14"]}
WAIT = "shell", {"command": "ls", "block_until_ms": 30_000}
TODOS = "todo_write", {"todos": [{"text": "t", "status": "pending"}]}
CURSOR_READ = {
    "target_file": "a",
    "start_line_one_indexed": 10,
    "end_line_one_indexed_inclusive": 14,
}
PATCH = "*** Begin Patch\n*** Add File: a\n+y\n*** End Patch"
PATCHED = "apply_patch", {"input": PATCH}


def in_files(glob):
    return "rg", {"pattern": "p", "glob": glob}


@pytest.mark.parametrize(
    ("name", "arguments", "meant"),
    [
        ("Bash", {"command": "ls", "timeout": 30_000, "description": "List"}, WAIT),
        ("bash", {"command": "ls", "timeout": 30}, WAIT),
        ("exec_command", {"cmd": "ls", "yield_time_ms": 30_000, "max_output_tokens": 9}, WAIT),
        ("shell", {"command": ["bash", "-lc", "ls"], "timeout_ms": 30_000, "workdir": "."}, WAIT),
        ("shell", {"command": ["ls", "a b"]}, ("shell", {"command": "ls 'a b'"})),
        ("bash", {"command": "ls", "workdir": "a b"}, ("shell", {"command": "cd 'a b' && ls"})),
        ("Read", {"file_path": "a", "offset": 10, "limit": 5}, LINES),
        ("functions.read", {"filePath": "a", "offset": "10", "limit": "5"}, LINES),
        ("read_file<|channel|>json", {"path": "a", "line_start": 10, "line_end": 14}, LINES),
        ("str_replace_editor", {"command": "view", "path": "a", "view_range": [10, 14]}, LINES),
        ("list_directory", {"dir_path": "a"}, ("read_file", {"path": "a"})),
        ("list_dir", {"relative_workspace_path": "a"}, ("read_file", {"path": "a"})),
        ("list_files", {"recursive": False}, ("read_file", {"path": "."})),
        ("read_file", CURSOR_READ | {"should_read_entire_file": False}, LINES),
        (
            "read_file",
            CURSOR_READ | {"should_read_entire_file": True},
            ("read_file", {"path": "a"}),
        ),
        ("repo_browser.open_file", {"path": "a", "line_start": 10, "line_end": 14}, LINES),
        ("exec_command", {"cmd": "ls", "shell": "bash", "yield_time_ms": 30_000}, WAIT),
        ("KillShell", {"shell_id": "t"}, ("command_status", {"terminal_id": "t", "kill": True})),
        ("replace", EDIT | {"allow_multiple": True}, ("edit_file", EDIT | {"replace_all": True})),
        ("Grep", {"pattern": "p", "type": "c", "multiline": False}, in_files("*.{c,h}")),
        ("search_files", {"regex": "p", "file_pattern": "*.c"}, in_files("*.c")),
        ("rg", {"pattern": "p", "glob": ["*.c", "*.h"], "max_results": 9}, in_files("{*.c,*.h}")),
        ("rg", {"pattern": "p", "glob": ["!*.c"]}, in_files("!*.c")),
        ("Skill", {"skill": "s", "args": ""}, ("skill", {"name": "s"})),
        ("patch", {"patchText": PATCH}, PATCHED),
        ("apply_patch", {"command": ["apply_patch", PATCH]}, PATCHED),
        ("apply_patch", {"operation": {"type": "create_file", "path": "a", "diff": "+y"}}, PATCHED),
        ("shell", {"command": f"apply_patch '{PATCH}'"}, PATCHED),
        (
            "write_todos",
            {
                "todos": [{"description": "t", "status": s} for s in ("pending", "cancelled")],
                "merge": False,
            },
            TODOS,
        ),
        ("ls", {}, ("read_file", {"path": "."})),
        ("Write", {"file_path": "a", "content": "y"}, WRITE),
        ("write_file", {"path": "a", "content": "y"}, WRITE),
        ("str_replace_editor", {"command": "create", "path": "a", "file_text": "y"}, WRITE),
        ("str_replace", {"path": "a", "old_str": "x", "new_str": "y"}, ("edit_file", EDIT)),
        ("edit", {"filePath": "a", "oldString": "x", "newString": "y"}, ("edit_file", EDIT)),
        (
            "edit",
            {"path": "a", "edits": [{"oldText": "x", "newText": "y"}]},
            ("edit_files", {"edits": [EDIT]}),
        ),
        ("edit_files", {"edits": json.dumps([EDIT])}, ("edit_files", {"edits": [EDIT]})),
        ("edit_files", {"edits": EDIT}, ("edit_files", {"edits": [EDIT]})),
        (
            "Grep",
            {"pattern": "p", "-i": True, "-n": True, "-A": 2, "output_mode": "content"},
            ("rg", {"pattern": "p", "ignore_case": True, "context": 2}),
        ),
        ("grep", {"pattern": "f(", "literal": True}, ("rg", {"pattern": r"f\("})),
        ("find", {"pattern": "*.c", "limit": 9}, ("glob", {"pattern": "*.c"})),
        ("WebFetch", {"url": "u", "prompt": "p"}, ("web_fetch", {"url": "u"})),
        ("TodoWrite", {"todos": [{"content": "t", "status": "pending", "activeForm": ""}]}, TODOS),
        ("update_plan", {"plan": [{"step": "t", "status": "pending"}], "explanation": ""}, TODOS),
        (
            "Task",
            {"description": "d", "prompt": "p", "subagent_type": "Explore"},
            ("sub_agent", {"agent": "Explore", "goal": "p"}),
        ),
        (
            "memory",
            {"action": "save", "name": "n", "description": "d"},
            ("memory", {"action": "save", "name": "n", "description": "d"}),
        ),
    ],
)
def test_another_agents_call_is_kodiks_own(name, arguments, meant):
    tools = builtin_tools()
    real = real_call(ToolCall("1", name, json.dumps(arguments)), tools)
    tool = tools[meant[0]].load()
    assert real.name == meant[0]
    assert tool.model_validate_json(real.arguments) == tool.model_validate(meant[1])
    assert real_call(real, tools) == real


@pytest.mark.parametrize(
    "unclear",
    [
        call("read_file", path="a", file_path="b"),
        call("read_file", path="a", offset=-5),
        call("read_file", path="a", offset="soon"),
        call("edit_file", path="a", old_string="x", content="y"),
        call("str_replace_editor", command="insert", path="a", insert_line=1, new_str="y"),
        call("Grep", pattern="x", multiline=True),
        call("Grep", pattern="x", type="no-such-type"),
        call("rg", pattern="x", glob=["*.c", "!b.c"]),
        call("TodoWrite", todos=[], merge=True),
        call("exec_command", cmd="echo y > a", shell="fish"),
        call("bash", command={"a": 1}),
        call("MultiEdit", edits=[1]),
    ],
)
def test_what_has_no_one_reading_is_refused(cli, server, root, unclear):
    write_files(root, {"a": "x"})
    server.script(unclear, "Sorry.")
    cli("ask", "go")
    assert "Bad arguments" in server.requests[1].last and (root / "a").read_text() == "x"


def test_a_patch_may_be_piped(cli, server, root):
    server.script(call("shell", command=f"cat <<'EOF' | apply_patch\n{PATCH}\nEOF\n"), "Done.")
    cli("ask", "go")
    assert (root / "a").read_text() == "y\n"


def test_the_gate_sees_the_real_tool(cli, server, root):
    server.script(call("Bash", command="touch made"), call("Read", file_path=".env"), "Sorry.")
    write_files(root, {".env": "A=1\n"})
    result = cli("ask", "go", "--without", "shell", "--json", code=None).json
    assert "shell is not available" in server.requests[1].last and not (root / "made").exists()
    assert [denial["tool"] for denial in result["denied"]] == ["read_file"]


def test_a_command_runs_in_its_workdir_or_not_at_all(cli, server, root):
    (root / "sub").mkdir()
    calls = [call("bash", command="true; touch made # note", workdir=d) for d in ("sub", "nowhere")]
    server.script(calls, "Done.")
    cli("ask", "-y", "go")
    assert list(root.rglob("made")) == [root / "sub" / "made"]
