"""What users have denied other agents holds here too, with no trust."""

import json

import pytest

from kodik_cli.agent.suspects import Finder
from kodik_cli.workspace.ignore import UnreadableDenialsError
from kodik_cli.workspace.listing import list_files
from kodik_cli.workspace.root import Workspace
from tests.support.chat import open_chat, say
from tests.support.helpers import git, write_files
from tests.support.model_server import call

FILES = ("data/a.csv", "src/data/b.csv", "src/c.py", "c.py")


def rules(folder, *denied, name=".claude/settings.json", **more):
    write_files(folder, {name: json.dumps({"permissions": {"deny": denied, **more}})})


def run_tool(cli, name, code, **arguments):
    return cli("tools", "run", name, json.dumps(arguments), "--yes", code=code)


def hidden(root):
    write_files(root, dict.fromkeys(FILES, "x"))
    workspace = Workspace(root)
    denied = [name for name in FILES if workspace.is_denied(root / name)]
    assert set(FILES) - set(list_files(workspace)) == set(denied)
    return denied


@pytest.mark.parametrize(
    ("pattern", "denied"),
    [
        *((each, ["data/a.csv"]) for each in ("./data/**", "/data", ".\\data\\*", "/{root}/data/")),
        *((each, ["data/a.csv"]) for each in ("{root}/data/**", "../project/data/**")),
        *((each, list(FILES[:2])) for each in ("data/**", "**/*.csv", "*.{{csv,tsv}}")),
        ("c.py", ["src/c.py", "c.py"]),
        ("/{top}/**", []),
    ],
)
def test_the_paths_of_a_rule(root, pattern, denied):
    pattern = pattern.format(root=root, top=root.parts[1])
    rules(root, f"Read({pattern})")
    assert hidden(root) == denied


@pytest.mark.parametrize("name", [".cursorignore", ".aiexclude", ".geminiignore"])
def test_ignore_files_add_up(root, name):
    write_files(root, {name: "\ufeff/data/\r\n", f"src/{name}": "*.py"})
    assert hidden(root) == ["data/a.csv", "src/c.py"]


def test_the_users_own_rules_the_projects_and_a_packages(root, home, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "moved"))
    rules(home, "Read(~/notes/**)", "Read(a.csv)", name="moved/settings.json")
    rules(root.parent, "Read(./project/c.py)")
    git(root.parent, "init")
    rules(root / "src", "Read(./data)", name=".claude/settings.local.json")
    assert hidden(root) == ["data/a.csv", "src/data/b.csv", "c.py"]
    assert Workspace(root).denier(home / "notes/a") == str(home / "moved/settings.json")


def test_denials_follow_into_a_worktree(cli, root, monkeypatch):
    git(root, "init")
    git(root, "commit", "--allow-empty", "-m", "start")
    git(root, "worktree", "add", "../second")
    rules(root, "Read(./data/**)", name=".claude/settings.local.json")
    write_files(root, {".kodikignore": "/c.py", ".kodik/config.toml": 'block = ["touch"]'})
    assert hidden(root.parent / "second") == ["data/a.csv", "c.py"]
    monkeypatch.chdir(root.parent / "second")
    run_tool(cli, "shell", 4, command="touch made")


@pytest.mark.parametrize(
    ("rule", "name", "arguments"),
    [
        ("Bash(touch:*)", "shell", {"command": "true && A=$(pwd) /usr/bin/touch made"}),
        ("bash(git push *)", "shell", {"command": "git -C . push"}),
        ("Bash(npm run deploy:*)", "shell", {"command": "npm run deploy:prod"}),
        ("Bash(git log:*)", "read_git", {"command": "log"}),
        ("Bash", "shell", {"command": "ls"}),
        ("Edit(./made)", "shell", {"command": "echo > made"}),
        ("Write(*.py)", "edit_file", {"path": "c.py", "old_string": "x", "new_string": "y"}),
        ("Edit", "edit_file", {"path": "made", "old_string": "", "new_string": "y"}),
        ("WebFetch(domain:*.invalid)", "web_fetch", {"url": "https://a.invalid/b"}),
    ],
)
def test_a_denied_call_is_refused_even_with_yes(cli, root, rule, name, arguments):
    rules(root, rule)
    write_files(root, {"c.py": "x"})
    assert f".claude/settings.json denies {rule}" in run_tool(cli, name, 1, **arguments).err
    assert not (root / "made").exists() and (root / "c.py").read_text() == "x"


def test_ask_needs_a_person_and_other_commands_run(cli, root):
    rules(root, "Bash(rm:*)", "Bash(timeout:*)", ask=["Bash(touch a*)", "Read(c.py)"])
    write_files(root, {"c.py": "x"})
    assert "asks before Bash(touch a*)" in run_tool(cli, "shell", 4, command="touch a").err
    run_tool(cli, "shell", 4, command="cat c.py")
    run_tool(cli, "shell", 0, command="touch b$(echo rm)")
    run_tool(cli, "shell", 0, command="ls c.py")
    assert (root / "brm").exists()


def test_a_packages_rules_hold_in_that_package(cli, root, monkeypatch):
    rules(root / "pay", "Bash(touch:*)")
    run_tool(cli, "shell", 0, command="touch a")
    run_tool(cli, "shell", 1, command="cd pay && touch a")
    monkeypatch.chdir(root / "pay")
    run_tool(cli, "shell", 1, command="touch b")


def test_programs_keep_what_only_the_model_is_denied(cli, root):
    files = {"node_modules/a.sh": "wc -c < $(echo a).lock", "a.lock": "four"}
    write_files(root, {".cursorignore": "node_modules/\n*.lock\n*.log", **files})
    assert "4" in run_tool(cli, "shell", 0, command="sh node_modules/a.sh | tee new.log").out
    assert ".cursorignore denies it" in run_tool(cli, "shell", 1, command="cat a.lock").err
    run_tool(cli, "read_file", 1, path="node_modules/a.sh")


def test_a_sub_agent_can_be_denied_and_what_cannot_be_followed_is_named(cli, server, root):
    rules(root, "Agent(Explore)", "WebSearch", "Frob(x)", "Bash(rm", "Read(../**)")
    server.script(call("sub_agent", agent="research", goal="look"), "Done.")
    err = cli("ask", "--no-project-context", "go").err
    assert "denies Agent(Explore)" in server.requests[1].last
    assert err.count("cannot follow") == 3 and "no tool Frob" in err


def test_rules_that_cannot_be_read_stop_kodik(root):
    write_files(root, {".claude/settings.json": '{"permissions": {"deny": ["Bash" "Read"]}}'})
    with pytest.raises(UnreadableDenialsError, match="not valid JSON"):
        Workspace(root)


@pytest.mark.slow
def test_no_search_or_history_shows_a_denied_files_lines(cli, server, root):
    write_files(root, {".cursorignore": "data/", "data/a.csv": "Ann,ROW_7731\n", "b": "ROW_1"})
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "start")
    server.script(call("shell", command="grep -rh ROW_ .; git show HEAD"), "Done.")
    assert ".cursorignore denies it" in cli("ask", "--yes", "go @data/a.csv", code=None).err
    assert "ROW_1" in server.requests[1].last and "7731" not in server.requests[1].text


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["", "pay/"])
def test_no_search_shows_a_file_that_a_rule_asks_for(cli, server, root, folder):
    rules(root / folder, ask=["Read(./data/**)"])
    git(root, "init")
    write_files(root, {f"{folder}data/a.csv": "Ann,ROW_7731\n", "b": "Bo,ROW_1\n"})
    git(root, "add", ".")
    grep, rg = call("shell", command="grep -rh ROW_ ."), call("rg", pattern="ROW_")
    server.script(grep, rg, call("codebase_search", query="ROW"), "Done.")
    cli("ask", "go")
    server.script(call("read_git", command="diff --cached"), "Done.")
    cli("ask", "--mode", "ask", "go")
    assert all("ROW_1" in server.requests[number].last for number in (1, 2, 3, 5))
    assert not any("7731" in request.text for request in server.requests)


def test_neither_an_import_nor_a_lint_shows_a_file_that_a_rule_asks_for(cli, server, root):
    rules(root, ask=["Read(./data/**)"])
    write_files(root, {"data/a.md": "ROW_7731", "b.md": "ROW_1", "AGENTS.md": "@data/a.md @b.md"})
    write_files(root, {"data/bad.json": "{", "bad.json": "{"})
    server.script("Done.")
    cli("ask", "go")
    assert "ROW_1" in server.requests[0].text and "7731" not in server.requests[0].text
    problems = run_tool(cli, "read_lints", 0, paths=["."]).out
    assert "bad.json" in problems and "data/" not in problems


def test_a_failure_leads_to_no_source_that_a_rule_asks_for(root, cancel):
    rules(root, ask=["Read(a.py)"])
    write_files(root, {"a.py": "def pin(): 7731\n", "b.py": "def add(): 1\n"})
    found = Finder(Workspace(root), cancel).find("a.py:1 b.py:1", {})
    assert [each.name for each in found.code] == ["add"]


@pytest.mark.slow
def test_a_read_that_a_rule_asks_for_is_whole_once_approved(server, root):
    rules(root, ask=["Read(a.csv)"])
    write_files(root, {"a.csv": "Ann,ROW_7731\n"})
    server.script(call("shell", command="cat a.csv"), "Done.")
    with open_chat() as chat:
        say(chat, "go", "[y]es")
        say(chat, "y", "Done.")
    assert "Ann,ROW_7731" in server.requests[1].last
