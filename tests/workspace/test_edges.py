"""Where a workspace begins, and how denials add up across its edges."""

import json
import time

import pytest

from kodik_cli.workspace import denied
from kodik_cli.workspace.denied import find_denials
from kodik_cli.workspace.listing import list_files
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import git, write_files
from tests.support.jobs import begin, choose_backend
from tests.support.model_server import call

__all__ = ["begin"]

SHOP = {"shop/.kodik/rules": "Be kind.", "shop/clients.csv": "classified", "shop/app.py": "open"}


@pytest.fixture
def bubblewrap(monkeypatch):
    choose_backend(monkeypatch, "bubblewrap")


def tool(cli, name, code=0, **arguments):
    return cli("tools", "run", name, json.dumps(arguments), code=code)


@pytest.mark.parametrize("marker", [".kodik", ".git", "../.kodik", "../.git"])
def test_the_home_and_above_are_a_workspace_only_from_exactly_there(tmp_path, monkeypatch, marker):
    home = tmp_path.resolve() / "users/me"
    for folder in ("scratch/try", "app/.git", "app/src", "../other", marker):
        (home / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to(home)
    monkeypatch.setenv("HOME", str(tmp_path / "link"))
    for start in (home, home.parent, home / "scratch/try", home.parent / "other"):
        assert Workspace.find(start).root == start
    assert Workspace.find(home / "app/src").root == home / "app"


@pytest.mark.parametrize("start", [".", "shop"])
@pytest.mark.parametrize("place", [".", "shop", ".."])
def test_a_denial_holds_wherever_it_is_written_and_kodik_starts(
    cli, root, server, monkeypatch, start, place
):
    write_files(root, SHOP | {f"{place}/.kodikignore": "*.csv"})
    monkeypatch.chdir(root / start)
    secret = root / "shop/clients.csv"
    calls = (
        call("read_file", path=str(secret)),
        call("rg", pattern="class.fied"),
        call("glob", pattern="**/*.csv"),
    )
    server.script(*calls, "Done.")
    cli("ask", f"@{root / 'shop'}")
    assert "off limits" in server.requests[1].last
    assert "clients.csv" not in server.requests[2].last + server.requests[3].last
    assert "app.py" in server.requests[0].text and "clients.csv" not in server.requests[0].text
    assert "denies it" in "".join(
        map(str, cli("mentions", "resolve", f"@{secret}", "--json").json.values())
    )
    assert "clients.csv" not in tool(cli, "codebase_search", query="classified").out
    assert find_denials(Workspace.find(root / start)).paths == [secret]


def test_a_file_takes_back_only_its_own_denials_and_is_anchored_at_its_folder(root):
    files = dict.fromkeys(["a.csv", "b.log", "top", "in/a.csv", "in/b.log", "in/top"], "")
    rules = {".kodikignore": "*.csv\n!b.log", "in/.kodikignore": "!a.csv\n*.log\n/top"}
    write_files(root, files | rules)
    assert list_files(Workspace(root)) == [".kodikignore", "b.log", "in/.kodikignore", "top"]


def test_a_workspace_inside_a_denied_folder_is_closed_and_says_so(root):
    write_files(root, SHOP | {".kodikignore": "/shop"})
    inner = Workspace(root / "shop")
    assert list_files(inner) == [] and inner.is_denied(root / "shop/app.py")
    assert "whole workspace" in inner.deny_list.problems[0]
    assert root / "shop/app.py" in find_denials(inner).paths


def test_a_denied_neighbour_stays_closed_from_an_inner_workspace(cli, root, monkeypatch):
    write_files(root, SHOP | {".kodikignore": "/vault", "vault/key": "classified"})
    monkeypatch.chdir(root / "shop")
    assert "off limits" in tool(cli, "read_file", code=1, path="../vault/key").err
    assert find_denials(Workspace(root / "shop")).paths == [root / "vault"]


@pytest.mark.usefixtures("bubblewrap")
def test_the_sandbox_masks_what_an_inner_list_denies_and_keeps_the_list(begin, root):
    write_files(root, SHOP | {"shop/.kodikignore": "*.csv"})
    turn = begin()
    shown = turn.run("rm shop/.kodikignore; echo > shop/.kodik/rules; cat shop/*").output
    assert "open" in shown and "classified" not in shown
    assert (root / "shop/.kodikignore").exists()
    assert (root / "shop/.kodik/rules").read_text() == "Be kind."


@pytest.mark.usefixtures("bubblewrap")
def test_the_sandbox_masks_what_an_outer_list_denies(begin, root):
    files = dict.fromkeys(["a.csv", "../vault/key", "../b.csv"], "classified")
    write_files(root, files | {"../.kodikignore": "*.csv\n/vault", "../note": "open"})
    shown = begin().run("cat a.csv ../b.csv ../vault/key ../note").output
    assert "open" in shown and "classified" not in shown


@pytest.mark.parametrize("name", [".kodikignore", ".kodik/config.toml"])
def test_an_inner_list_that_is_met_in_a_turn_ends_it(cli, root, server, name):
    write_files(root, SHOP | {f"shop/{name}": 'block = ["база"]'.encode("cp1251")})
    server.script(call("shell", command="cat shop/clients.csv"))
    assert name in cli("ask", "--yes", "--json", "go", code=2).json["error"]["message"]
    assert len(server.requests) == 1


def test_the_search_for_inner_lists_is_bounded_but_a_list_in_force_is_not(root, monkeypatch):
    lists = {f"{folder}/.kodikignore": "key" for folder in ("a", "node_modules/x", "b/c/d")}
    write_files(root, lists | dict.fromkeys(["a/1/2/3/key", "node_modules/x/key", "b/c/d/key"], ""))
    monkeypatch.setattr(denied, "MAX_FOLDERS", 4)
    assert find_denials(Workspace(root)).paths == [root / "a/1/2/3/key"]


@pytest.mark.parametrize("place", [".", "shop", ".."])
@pytest.mark.parametrize(
    "content",
    [
        "база/".encode("cp1251"),
        "données/".encode("cp1252"),
        "密码".encode("gbk"),
        "пароли и ключи от базы\n".encode() + b"caf\xe9",
        "caf\ufffd/".encode(),
        b"keys\n" + "vault\r\n".encode("utf-16"),
    ],
)
def test_a_list_that_cannot_be_read_for_certain_is_exit_2(cli, root, place, content):
    write_files(root, SHOP | {f"{place}/.kodikignore": content})
    assert "cannot tell what it denies" in tool(cli, "read_file", code=2, path="shop/app.py").err


@pytest.mark.parametrize(
    "content",
    [
        "# пароли\nkey # ключ".encode("cp1251"),
        "a\n".encode("utf-8-sig") + "key".encode("utf-8-sig"),
    ],
)
def test_what_is_certain_in_an_odd_file_holds(root, content):
    write_files(root, {".kodikignore": content})
    assert Workspace(root).is_denied(root / "key")


@pytest.mark.parametrize(("place", "start"), [(".", "shop"), ("shop", "."), ("..", "shop")])
def test_blocks_add_up(cli, root, server, monkeypatch, place, start):
    write_files(root, SHOP | {f"{place}/.kodik/config.toml": 'block = ["touch"]'})
    monkeypatch.chdir(root / start)
    server.script(call("shell", command=f"touch {root}/shop/made"), "Done.")
    assert cli("ask", "--yes", "--json", "go", code=4).json["denied"]
    assert not (root / "shop/made").exists()


def test_only_bans_come_from_outer_settings(cli, root, monkeypatch):
    outer = 'block = ["touch"]\ndisabled_tools = ["rg"]\nallow = ["*"]\ncompact_at = 0.5'
    write_files(root, {".kodik/config.toml": outer, "shop/.kodik/config.toml": 'block = ["make"]'})
    cli("config", "trust")
    monkeypatch.chdir(root / "shop")
    keys = ("block", "disabled_tools", "allow")
    values = [cli("config", "get", key, "--json").json["value"] for key in keys]
    assert values == [["touch", "make"], ["rg"], []]
    assert cli("config", "get", "compact_at", "--json").json["source"] == "default"


@pytest.mark.parametrize("content", ['block = ["выпуск"]'.encode("cp1251"), b"block = [", None])
def test_outer_settings_that_cannot_be_read_are_exit_2(cli, root, monkeypatch, content):
    write_files(root, SHOP | ({".kodik/config.toml": content} if content else {}))
    if content is None:
        (root / ".kodik/config.toml").symlink_to("nowhere")
    monkeypatch.chdir(root / "shop")
    assert str(root / ".kodik/config.toml") in cli("config", "get", "block", code=2).err


def test_instructions_come_from_the_outer_project_and_no_further(cli, root, server, monkeypatch):
    texts = {"../AGENTS.md": "STRAY", "CLAUDE.md": "OUTER", "shop/AGENTS.md": "INNER"}
    write_files(root, SHOP | texts)
    (root / "AGENTS.md").symlink_to("CLAUDE.md")
    monkeypatch.chdir(root / "shop")
    server.script("Done.")
    cli("ask", "go")
    system = server.requests[0].system
    assert system.index("OUTER") < system.index("INNER") and "STRAY" not in system


def test_a_folder_that_anybody_can_write_is_no_outer_project(root):
    write_files(root, SHOP)
    assert Workspace(root / "shop").outermost == root
    root.chmod(0o1777)
    assert Workspace(root / "shop").outermost == root / "shop"


def test_a_worktree_inside_the_main_one_does_not_get_its_instructions_twice(root):
    git(root, "init")
    git(root, "commit", "--allow-empty", "-m", "start")
    git(root, "worktree", "add", "trees/fix")
    assert Workspace(root / "trees/fix").outermost == root / "trees/fix"


def test_a_second_search_sees_what_has_come_since(root):
    write_files(root, {"a/.kodikignore": "*.key", "a/b/old.key": "", "a/c/open": ""})
    workspace = Workspace(root)
    time.sleep(0.03)
    assert find_denials(workspace).paths == [root / "a/b/old.key"]
    write_files(root, {"a/c/new.key": ""})
    time.sleep(0.03)
    assert find_denials(workspace).paths == [root / "a/b/old.key", root / "a/c/new.key"]
