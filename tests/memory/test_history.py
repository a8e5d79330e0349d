"""Forgetting or replacing a memory can be taken back."""

import os

import pytest

from kodik_cli.commands.completers.shells import reply
from tests.support.helpers import write_files
from tests.support.model_server import call

BY_HAND = "Выкладка\r\n\r\nТолько по вторникам.\r\n".encode("utf-16")


@pytest.fixture(params=[[], ["--global"]], ids=["project", "global"])
def scope(request):
    return request.param


@pytest.fixture
def file(scope, root, profile):
    file = (profile.root / "memory" if scope else root / ".kodik/memory") / "My Deploy.md"
    file.parent.mkdir(parents=True)
    file.write_bytes(BY_HAND)
    return file


def texts(cli, *arguments):
    versions = cli("memory", "history", "--json", *arguments).json
    return [(version["version"], version["content"]) for version in versions]


def test_a_private_entry_stays_private_when_it_is_changed(cli, file, scope):
    file.chmod(0o600)
    cli("memory", "update", "my deploy", "Any day", *scope)
    assert "Any day" in file.read_text() and file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("change", [["forget", "my deploy"], ["update", "my deploy", "Any day"]])
def test_the_users_change_is_taken_back_byte_for_byte(cli, file, scope, change):
    assert "kodik memory restore" in cli("memory", *change, *scope).err
    cli("memory", "restore", "My Deploy", *scope)
    assert file.read_bytes() == BY_HAND
    assert sorted(os.listdir(file.parent)) == ["MEMORY.md", file.name]
    assert "Выкладка" in file.with_name("MEMORY.md").read_text()


@pytest.mark.parametrize("change", [{"action": "forget"}, {"action": "save", "content": "Any day"}])
def test_the_models_change_is_taken_back(cli, server, file, scope, change):
    server.script(call("memory", name="My Deploy", **change), "Done.")
    told = cli("ask", "--mode", "ask", "go").err
    assert " ".join(["kodik memory restore", *scope, "'My Deploy'"]) in told
    cli("memory", "restore", "My Deploy", *scope)
    assert file.read_bytes() == BY_HAND


def test_any_version_comes_back_and_none_is_lost_by_it(cli):
    cli("memory", "add", "db", "Port 1")
    cli("memory", "update", "db", "Port 2")
    cli("memory", "update", "db", "Port 3")
    assert texts(cli, "db") == [(1, "Port 2"), (2, "Port 1")]
    cli("memory", "restore", "db", "2")
    assert cli("memory", "show", "db").out == "Port 1\n"
    assert texts(cli) == [(1, "Port 3"), (2, "Port 2")]
    assert "2 earlier versions" in cli("memory", "restore", "db", "3", code=3).err


def test_a_restore_spares_another_entry_that_took_the_files_name(cli, root):
    cli("memory", "add", "a b", "First")
    cli("memory", "forget", "a b")
    cli("memory", "add", "a: b", "Second")
    cli("memory", "restore", "a b")
    assert [cli("memory", "show", name).out for name in ("a b", "a: b")] == ["First\n", "Second\n"]


@pytest.mark.parametrize("forgotten_first", [False, True])
def test_a_purge_leaves_no_copy(cli, root, profile, forgotten_first):
    cli("memory", "add", "me", "PRIVATE one")
    cli("memory", "update", "me", "PRIVATE two")
    cli("memory", "add", "other", "Stays")
    cli("memory", "forget", "other")
    if forgotten_first:
        cli("memory", "forget", "me")
    cli("memory", "forget", "me", "--purge")
    files = [file for top in (root, profile.root) for file in top.rglob("*") if file.is_file()]
    assert not any(b"PRIVATE" in file.read_bytes() for file in files)
    assert texts(cli) == [(1, "Stays")]
    cli("memory", "forget", "me", "--purge", code=3)


def test_each_project_and_scope_has_its_own_history(cli, root, tmp_path, monkeypatch):
    for scope, name in (([], "ours"), (["--global"], "everyones")):
        cli("memory", "add", name, name, *scope)
        cli("memory", "forget", name, *scope)
    assert "Add --global" in cli("memory", "restore", "everyones", code=3).err
    write_files(tmp_path, {"other/.kodik/config.toml": ""})
    monkeypatch.chdir(tmp_path / "other")
    assert texts(cli) == [(1, "everyones")]
    cli("memory", "restore", "ours", code=3)
    assert not (tmp_path / "other/.kodik/memory").exists()


def test_the_history_follows_a_project_that_moves(cli, server, root, monkeypatch):
    cli("memory", "add", "db", "Port 1")
    server.script(call("memory", action="forget", name="db"), "Done.")
    cli("ask", "go")
    monkeypatch.chdir(root.rename(root.with_name("renamed")))
    cli("session", "list")
    assert texts(cli) == [(1, "Port 1")]


def test_tab_offers_the_names_that_can_be_restored(cli):
    cli("memory", "add", "kept", "Stays")
    cli("memory", "add", "db", "Port 1")
    cli("memory", "forget", "db")
    assert reply("fish", "kodik memory restore ") == ["words", "db\tPort 1"]
