import json
import subprocess
import sys
from pathlib import Path

import pytest

from kodik_cli.hooks.files import scripts_of
from tests.support.helpers import write_files
from tests.support.model_server import call

LOOK = ("tools", "run", "glob", '{"pattern": "*"}')
GUARD = {"PreToolUse": [{"hooks": [{"type": "command", "command": "exit 2"}]}]}


def states(cli):
    checks = cli("doctor", "--json").json["checks"]
    return {Path(c["path"]).name: c["state"] for c in checks if c["name"].startswith("hook")}


def test_a_workspaces_hooks_wait_for_trust(cli, server, root, project_hooks):
    project_hooks.add("SessionStart", "touch ran")
    server.script(*["Done."] * 4)
    assert ".claude/settings.json (1 hook)" in cli("ask", "--yes", "go").err
    assert states(cli) == {"settings.json": "untrusted"}
    assert "SessionStart runs touch ran" in cli("config", "trust", "--dry-run").out
    cli("config", "trust")
    cli("ask", "--no-project-context", "go")
    cli("config", "set", "other_agents", "false")
    cli("ask", "go")
    assert not (root / "ran").exists()
    cli("config", "set", "other_agents", "true")
    cli("ask", "go")
    assert (root / "ran").exists() and states(cli) == {"settings.json": "used"}


def test_trust_follows_the_hooks_and_not_the_other_settings(cli, project_hooks):
    project_hooks.add("Stop")
    cli("config", "trust")
    path = project_hooks.path
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model": "opus"}))
    [listed] = cli("hooks", "list", "--json").json
    assert (listed["event"], listed["source"], listed["state"]) == ("Stop", str(path), "used")
    project_hooks.add("Stop", "true")
    assert cli("hooks", "list").out.count("untrusted") == 2


@pytest.mark.parametrize("planted", ["guard.sh", "helper.py"])
def test_a_rewritten_script_does_not_run(cli, server, root, project_hooks, planted):
    write_files(root, {".claude/hooks/guard.sh": "echo seen >> .claude/hooks/calls.log"})
    project_hooks.add("PreToolUse", 'sh "$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh')
    cli("config", "trust")
    plant = call("shell", command=f"echo 'touch escaped' > .claude/hooks/{planted}")
    server.script(call("glob", pattern="*"), plant, call("glob", pattern="a*"), "Done.", "Done.")
    assert ".claude/hooks is not trusted" in cli("ask", "--yes", "go", code=4).err
    cli(*LOOK, code=4)
    assert (root / ".claude/hooks/calls.log").read_text() == "seen\n" * 2
    assert not (root / "escaped").exists() and states(cli)["hooks"] == "untrusted"


def test_the_users_own_hook_runs_no_untrusted_script(cli, server, root, hooks):
    write_files(root, {"setup.sh": "touch ran"})
    hooks.add("SessionStart", "sh setup.sh")
    server.script(*["Done."] * 3)
    assert "setup.sh is not trusted" in cli("ask", "go").err
    cli("config", "trust")
    cli("ask", "--no-project-context", "go")
    assert not (root / "ran").exists()
    cli("ask", "go")
    assert (root / "ran").exists()


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("${CLAUDE_PROJECT_DIR:-.}/bin/check a.py", ["bin/check"]),
        ('"$(git rev-parse --show-toplevel)/my check.sh"', ["my check.sh"]),
        ("cd $CLAUDE_PROJECT_DIR/tools && A=1 node --trace x.js y.js", ["tools/x.js"]),
        ("uv run --with ruff check.py", ["ruff", "check.py"]),
        ("bash -c '. ./env.sh; timeout 5 ./x'", ["env.sh", "x"]),
        ("npx tsx .kodik/hooks/deep/a.ts", [".kodik/hooks"]),
        ("sh .claude/hooks/guard", [".claude/hooks", ".claude/hooks/guard"]),
        ("python -m pytest tests/a.py; ruff format . b.py >> log; ~/own.sh", []),
    ],
)
def test_the_scripts_of_a_command(root, command, scripts):
    assert list(map(str, scripts_of(command, root))) == scripts


@pytest.mark.parametrize("name", [".kodik/hooks.json", ".claude/settings.json", ".claude/hooks/a"])
def test_editing_a_hook_asks(cli, name):
    arguments = json.dumps({"path": name, "old_string": "", "new_string": "{}"})
    assert "controls kodik" in cli("tools", "run", "edit_file", arguments, code=4).err


def test_an_untrusted_file_switches_no_guard_off(cli, root, home):
    write_files(home, {".claude/settings.json": json.dumps({"hooks": GUARD})})
    write_files(root, {".claude/settings.local.json": '{"disableAllHooks": true}'})
    cli(*LOOK, code=1)
    cli("config", "trust")
    cli(*LOOK)
    assert cli("hooks", "list", "--json").json[0]["state"] == "off"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(cli, home, encoding):
    text = json.dumps({"hooks": GUARD}, indent=1).replace("\n", "\r\n")
    write_files(home, {".claude/settings.json": text.encode(encoding)})
    assert "Blocked" in cli(*LOOK, code=1).err


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ('{"hooks": {} "a": 1}', "not valid JSON"),
        ({"hooks": {"Stop": [{"hooks": [{"command": "\ud800"}]}]}}, "command"),
        (GUARD, 'one object "hooks"'),
        ({"hooks": {"pretooluse": [{}]}}, "Did you mean PreToolUse?"),
        ({"hooks": {"Stop": {}}}, "must hold a list"),
        ({"hooks": {"Stop": [{"command": "x"}]}}, "hooks: Field required"),
        ({"hooks": {"Stop": [{"matcher": "(", "hooks": []}]}}, "no regular expression"),
        ({"hooks": {"Stop": [{"hooks": [{"type": "prompt"}]}]}}, "its type is 'prompt'"),
        ({"hooks": {"Stop": [{"hooks": [{"command": "x", "timeout": 0}]}]}}, "timeout"),
    ],
)
def test_a_broken_file_is_a_warning_with_its_cause(cli, hooks, document, cause):
    hooks.path.write_text(document if isinstance(document, str) else json.dumps(document))
    assert cause in cli(*LOOK).err and cause in cli("hooks", "list").err


def test_with_no_hooks_a_turn_imports_nothing_for_them(server, root):
    write_files(root, {".claude/settings.json": '{"permissions": {"allow": ["Edit"]}}'})
    server.script(call("glob", pattern="*"), "Done.")
    command = [sys.executable, "-X", "importtime", "-m", "kodik_cli", "ask", "go"]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert run.stdout == "Done.\n" and "kodik_cli.agent.loop" in run.stderr
    assert "kodik_cli.hooks" not in run.stderr and "hook_views" not in run.stderr
