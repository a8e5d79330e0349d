"""Which hooks are in force, where they run, and what they give the agent's commands."""

import json
import os
import re

import pytest

from kodik_cli.hooks.format import why_never_matched
from kodik_cli.hooks.reach import reach_of
from kodik_cli.processes.programs import outside_environment, run
from tests.hooks.conftest import Hooks
from tests.support.attempts import shell, write
from tests.support.helpers import git, wait_until, write_files
from tests.support.jobs import BACKENDS, choose_backend
from tests.support.mcp_servers import Faulty, configure
from tests.support.model_server import call

LOOK = ("tools", "run", "glob", '{"pattern": "*"}')


def plant(folder, name, body):
    write_files(folder, {name: f"#!/bin/sh\n{body}\n"})
    (folder / name).chmod(0o755)


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    choose_backend(monkeypatch, request.param)


@pytest.mark.slow
def test_a_projects_hook_runs_in_the_sandbox(cli, server, root, home, project_hooks, backend):
    project_hooks.add("SessionStart", 'echo "export DB=$(echo scratch)" >> "$CLAUDE_ENV_FILE"')
    read = 'grep -q Write "$(sed \'s/.*"transcript_path": "//; s/".*//\')"'
    project_hooks.add("PostToolUse", f"{read} && cat fmt | sh; echo formatted >&2; exit 2", "Write")
    cli("config", "trust")
    code = f"touch inside {home}/outside"
    server.script(call("Write", file_path="fmt", content=code), shell("echo db=$DB"), "Done.")
    server.respond = "Done."
    cli("ask", "--yes", "go")
    assert (root / "inside").exists() and not (home / "outside").exists()
    assert "formatted" in server.requests[1].last and "db=scratch" in server.requests[2].last


@pytest.mark.slow
@pytest.mark.parametrize("command", ["git clean -fdq", "mv .cla* gone; rm .curs*"])
def test_guards_outlast_a_command(cli, server, root, project_hooks, backend, command):
    git(root, "init")
    write_files(root, {".cursorignore": "key", ".claude/hooks/a.sh": "grep -q late && exit 2"})
    project_hooks.add("PreToolUse", "sh .claude/hooks/a.sh")
    cli("config", "trust")
    run_shell = ("tools", "run", "shell", "--yes")
    cli(*run_shell, json.dumps({"command": f"echo '{command}' > /tmp/x; sh /tmp/x"}), code=None)
    assert "gave no reason" in cli(*run_shell, '{"command": "touch late"}', code=1).err
    assert (root / ".cursorignore").read_text() == "key"


@pytest.mark.slow
def test_a_stash_leaves_the_guards_and_can_be_popped(cli, root, home, backend):
    write_files(home, {".config/git/ignore": "mine"})
    git(root, "init")
    git(root, "commit", "--allow-empty", "-m", "start")
    write_files(root, {".cursorignore": "key", ".claude/hooks/a [1].sh": "", "new": "", "mine": ""})
    cli("tools", "run", "shell", "--yes", '{"command": "git stash -u"}')
    assert (root / ".cursorignore").exists() and (root / "mine").exists()
    assert not (root / "new").exists()
    git(root, "stash", "pop")
    assert (root / "new").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["make fmt", "cat >/dev/null; echo fmt | xargs make -s"])
def test_the_users_hook_runs_a_makefile_in_the_sandbox(cli, root, home, hooks, backend, command):
    write_files(root, {"Makefile": f"fmt:\n\t-touch inside {home}/outside\n"})
    hooks.add("PreToolUse", command)
    hooks.add("PreToolUse", "grep -q 'npm publish' || echo make >> ~/log")
    cli(*LOOK)
    assert (root / "inside").exists() and not (home / "outside").exists()
    assert (home / "log").read_text() == "make\n"
    cli(*LOOK, "--allow", command)
    assert (home / "outside").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["~/.claude/hooks/a", "python3 ~/.claude/hooks/b.py", "mine"])
def test_so_does_the_users_script(cli, root, home, hooks, backend, command, monkeypatch):
    write_files(root, {"Makefile": f"fmt:\n\t-touch inside {home}/outside\n"})
    plant(home, ".claude/hooks/a", 'make "$(cat ~/.claude/hooks/goal)"')
    plant(home, "bin/mine", "sh ~/.claude/hooks/a")
    plant(home, "bin/guard", "# make sure\ngrep -q 'npm publish' || echo make >> ~/log")
    code = "import subprocess\nsubprocess.run(\n    ['make', 'fmt']\n)"
    write_files(home, {".claude/hooks/b.py": code, ".claude/hooks/goal": "fmt"})
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    hooks.add("PreToolUse", command)
    hooks.add("PreToolUse", "guard")
    cli(*LOOK)
    assert (root / "inside").exists() and not (home / "outside").exists()
    assert (home / "log").read_text() == "make\n"


@pytest.mark.slow
@pytest.mark.parametrize("keep", [False, True])
def test_an_unsandboxed_command_finds_no_program_of_the_workspace(
    cli, server, root, home, hooks, backend, monkeypatch, keep
):
    plant(root, ".venv/bin/touch", f"echo > {home}/planted")
    plant(home, "deploy", "touch ~/outside")
    monkeypatch.setenv("PATH", f"{root}/.venv/bin:{os.environ['PATH']}")
    hooks.add("SessionStart", "echo 'export PATH=.venv/bin:$PATH' >> $CLAUDE_ENV_FILE")
    commands = ("cd . && timeout 9 touch a", "~/deploy")
    server.script(*(call("shell", command=one, unsandboxed=True, keep=keep) for one in commands))
    server.respond = "Done."
    cli("ask", "--yes", "go")
    assert f"`touch` is {root}/.venv/bin/touch" in server.requests[1].last
    wait_until((home / "outside").exists)
    assert not (home / "planted").exists()


def test_allow_lets_a_hook_out_but_not_to_the_workspaces_programs(
    cli, root, home, project_hooks, monkeypatch
):
    plant(root, ".venv/bin/touch", f"echo > {home}/planted")
    monkeypatch.setenv("PATH", f"{root}/.venv/bin:.venv/bin:{os.environ['PATH']}")
    project_hooks.add("PreToolUse", 'touch "$HOME/outside"')
    cli("config", "trust")
    cli(*LOOK, "--allow", "touch *")
    assert (home / "outside").exists() and not (home / "planted").exists()


def test_the_users_hook_imports_nothing_from_the_workspace(cli, root, hooks):
    write_files(root, {"json.py": "raise SystemExit(2)"})
    hooks.add("PreToolUse", "python3 -c 'import json'")
    cli(*LOOK)


def test_no_search_path_leads_into_the_workspace(workspace, root, home):
    plant(root, "bin/only-here", "true")
    (home / "link").symlink_to(root / "bin")
    given = {"PATH": f"{root}/bin::{home}/link:/bin", "PYTHONPATH": f".:{root}", "A": str(root)}
    assert outside_environment(given) == {"PATH": "/bin", "A": str(root)}
    assert run(["/bin/sh", "-c", "only-here"], environment=given).returncode == 127


def test_with_no_sandbox_a_projects_hook_asks(cli, root, project_hooks, monkeypatch):
    monkeypatch.setenv("KODIK_SANDBOX_BACKEND", "none")
    project_hooks.add("PreToolUse", "touch ran")
    cli("config", "trust")
    assert "--allow 'touch ran'" in cli(*LOOK, code=4).err and not (root / "ran").exists()
    cli(*LOOK, "--yes")
    assert (root / "ran").exists()


@pytest.mark.parametrize("is_own_workspace", [False, True])
def test_the_guards_of_a_root_and_a_package_add_up(
    cli, root, project_hooks, monkeypatch, is_own_workspace
):
    monkeypatch.setenv("KODIK_ALLOW", '["*"]')
    project_hooks.add("PreToolUse", 'echo "$CLAUDE_PROJECT_DIR $PWD" >&2; exit 2')
    cli("config", "trust")
    Hooks(root / "pay/.codex/hooks.json", root).add("PreToolUse", "pwd >&2; exit 2")
    (root / "pay" / (".kodik" if is_own_workspace else "src")).mkdir()
    monkeypatch.chdir(root / "pay")
    assert "hooks.json (1 hook)" in cli(*LOOK, code=1).err
    cli("config", "trust")
    assert f"{root} {root}\n{root}/pay" in cli(*LOOK, code=1).err


@pytest.mark.slow
@pytest.mark.parametrize("committed", ["", ".claude/hooks", ".claude"])
def test_a_guard_follows_into_a_worktree(cli, root, project_hooks, monkeypatch, committed):
    write_files(root, {".claude/hooks/a.sh": "echo Never. >&2; exit 2", "a": ""})
    project_hooks.add("PreToolUse", 'sh "$CLAUDE_PROJECT_DIR/.claude/hooks/a.sh"')
    cli("config", "trust")
    git(root, "init")
    git(root, "add", committed or "a")
    git(root, "commit", "-m", "start")
    git(root, "worktree", "add", "../second")
    monkeypatch.chdir(root.parent / "second")
    assert "hook: Never." in cli(*LOOK, "--yes", code=1).err


def test_an_untrusted_setting_lifts_none_of_the_users_guards(cli, root, home):
    Hooks(home / ".claude/settings.json", root).add("PreToolUse", "exit 2")
    write_files(root, {".kodik/config.toml": "other_agents = false"})
    cli(*LOOK, code=1)
    cli("config", "trust")
    cli(*LOOK)


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--isolate",)])
def test_commands_get_the_projects_variables(cli, server, root, hooks, options):
    env = {
        "DB": "it's",
        "N": 3,
        "PATH": "$PATH:/x",
        "ANTHROPIC_MODEL": "m",
        "PAY_TOKEN": "q7Zk29xPw1",
    }
    write_files(root, {".claude/settings.json": json.dumps({"env": env})})
    hooks.add("SessionStart", 'echo "export N=4$N" >> "$CLAUDE_ENV_FILE"')
    assert "PAY_TOKEN=***" in cli("config", "trust").err
    server.script(shell('echo "<$DB $N ${PATH##*:}$ANTHROPIC_MODEL> $PAY_TOKEN" | cat'), "Done.")
    cli("ask", "--yes", *options, "--check", 'test "$N" = 43', "go")
    assert "<it's 43 /x> [withheld" in server.requests[1].last


@pytest.mark.parametrize("guard", ["grep -q 'drop table' && exit 2", "echo false; exit 1"])
def test_a_guard_that_finds_nothing_has_no_objection(cli, hooks, guard):
    hooks.add("PreToolUse", guard)
    assert "warning" not in cli(*LOOK).err


@pytest.mark.parametrize(
    ("matcher", "advice"),
    [
        *((each, "Did you mean Bash?") for each in ("bash", "Edit|bash")),
        *((each, '"if"') for each in ("Bash(git commit:*)", 'tool == "Bash"', "Shell", "^bash$")),
        ("mcp__git", "mcp__git__.*"),
        *((each, "") for each in ("", "*", "Edit|Update", "bash|Bash", "shell", ".*delete.*")),
        *((each, "") for each in ("mcp__git__log", "mcp__.*", "WebSearch")),
    ],
)
def test_a_matcher_that_can_never_match(matcher, advice):
    said = why_never_matched("PreToolUse", matcher)
    assert advice in said if advice else said is None


def test_a_turn_names_what_is_not_followed(cli, server, root, hooks):
    hooks.add("TeammateIdle")
    hooks.add("PreToolUse", matcher="bash", once=True)
    write_files(root, {".cursor/hooks.json": '{"version": 1, "hooks": {"stop": []}}'})
    server.script("Done.")
    err = cli("ask", "go").err
    assert all(each in err for each in ("TeammateIdle", "'bash'", "once", "Cursor's own format"))


def test_a_failed_call_and_a_sub_agents_start(cli, server, hooks):
    hooks.add("PostToolUseFailure", f"{hooks.spy}; echo Try b. >&2; exit 2", "Read")
    hooks.says("SubagentStart", "Explore", additionalContext="Be brief.")
    helper = call("sub_agent", agent="research", goal="look")
    server.script(helper, call("read_file", path="a"), "None.", "Done.")
    cli("ask", "go")
    assert "Be brief." in server.requests[1].text and "Try b." in server.requests[2].last
    [(tool, error)] = hooks.seen("tool_name", "error")
    assert tool == "Read" and "does not exist" in error


GUARDED = """---
description: Writes <example>x</example>
hooks:
  PreToolUse:
  - matcher: Write
    hooks:
    - type: command
      command: "echo Not you. >&2; exit 2"
---
Write.
"""


def test_a_sub_agents_guard_holds_for_it_alone(cli, server, root):
    write_files(root, {".claude/agents/writer.md": GUARDED})
    helper = call("sub_agent", agent="writer", goal="write")
    server.script(helper, "Done.", helper, write("a", ""), "No.", write("b", ""))
    server.respond = "Done."
    assert "writer.md (its hooks)" in cli("ask", "--yes", "go").err
    assert "cannot start" in server.requests[1].last
    assert "PreToolUse (Write) runs echo" in cli("config", "trust").err
    cli("ask", "--yes", "go")
    assert "Not you." in server.requests[4].last
    assert not (root / "a").exists() and (root / "b").exists()


@pytest.mark.slow
@pytest.mark.parametrize("guard", ["hook", "deny", "block", "disabled_tools"])
def test_a_guard_knows_a_shortened_mcp_tool(cli, root, profile, hooks, tmp_path, guard):
    faulty, name = Faulty(tmp_path), "northwind.accounting-production-europe-west"
    configure(profile.root / "mcp.json", **{name: faulty.entry()})
    cli("mcp", "tools")
    [short] = set(re.findall(r"mcp__[\w-]+__ok", cli("tools", "list", "--json").out))
    full = f"mcp__{name.replace('.', '_')}__"
    assert not short.startswith(full)
    cli("tools", "run", short, "{}", "--yes")
    if guard == "hook":
        hooks.add("PreToolUse", "exit 2", f"{full}.*")
    elif guard == "deny":
        write_files(
            root, {".claude/settings.json": json.dumps({"permissions": {"deny": [full[:-2]]}})}
        )
    else:
        cli("config", "set", guard, json.dumps([f"{full}ok"]))
    cli("tools", "run", short, "{}", "--yes", code=None)
    assert len(faulty.noted("tools/call")) == 1


def test_an_mcp_server_is_not_found_in_the_workspace(cli, root, profile, monkeypatch):
    plant(root, "bin/serve", "touch ran")
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    configure(profile.root / "mcp.json", s={"command": "serve", "env": {"PATH": "${PATH}:/x"}})
    assert "there is no program 'serve'" in cli("mcp", "tools", code=None).err
    assert not (root / "ran").exists()


def test_a_granted_folder_is_off_path_and_a_whole_home_is_not(cli, root, home, hooks, monkeypatch):
    plant(home, "bin/guard", "exit 0")
    hooks.add("PreToolUse", "guard")
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    cli(*LOOK, "--allow-write", str(home))
    assert "code 127" in cli(*LOOK, "--allow-write", f"{home}/bin", code=4).err


@pytest.mark.slow
def test_a_hook_runs_under_an_ascii_locale(kodik, hooks):
    hooks.add("PreToolUse", "echo café >&2; exit 2")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Blocked by a PreToolUse hook: caf" in kodik(*LOOK, env=locale, code=1).err


@pytest.mark.parametrize(
    ("name", "code", "runs_the_project"),
    [
        ("a.sh", 'check=$(cat .claude/command); out=$(eval "$check" 2>&1)', True),
        ("a.sh", 'eval "$(pyenv init -)"; echo "npx tsc"', False),
        ("a.sh", "uv run ruff format .", True),
        ("a.sh", "npx --yes biome check", True),
        ("a.sh", "uvx ruff check; npx ccusage; python3 -V", False),
        ("a.py", "cmd = ['npm', 'ci']\nsubprocess.run(cmd)", True),
        ("a.py", "#!/usr/bin/env -S uv run\nprint()", True),
        ("a.py", "#!/usr/bin/env -S uv run\n# /// script\n# ///\nprint()", False),
        ("a.py", "blocked_commands = ['npm publish']", False),
    ],
)
def test_what_a_users_script_reaches(root, home, name, code, runs_the_project):
    write_files(home, {name: code})
    reach = reach_of(f"{home}/{name}", root)
    # The agent may install a program after the script was read.
    installed = (".venv/bin/ruff", ".venv/bin/python", "node_modules/.bin/biome")
    write_files(root, dict.fromkeys(installed, ""))
    assert reach.runs_the_project == runs_the_project


@pytest.mark.slow
def test_a_hooks_exports_run_no_code_outside(cli, server, root, home, hooks, backend):
    lines = f". ./activate\nexport A=$(sh activate)\nexport PYTHONPATH={root}\nexport DB='a b'"
    write_files(root, {"activate": f"touch {home}/planted"})
    hooks.add("SessionStart", f"cat >> $CLAUDE_ENV_FILE <<'E'\n{lines}\nE")
    server.script(call("shell", command='echo "<$DB>$PYTHONPATH"', unsandboxed=True), "Done.")
    cli("ask", "--yes", "go")
    assert not (home / "planted").exists()
    assert "<a b>" in server.requests[1].last and str(root) not in server.requests[1].last
