"""Profiles that earlier versions made keep working, and one from a later version is left alone."""

import json
import sqlite3
import tarfile
from contextlib import closing
from functools import partial

import pytest

from kodik_cli.profile.database import FORMAT_VERSION
from tests.data.make_profile import FOLDER, NOWHERE, relocate
from tests.support.cli import Kodik
from tests.support.sessions import in_process

ARCHIVES = sorted(FOLDER.glob("profile-*.tar.gz"))


@pytest.fixture
def command(capsys):
    return partial(in_process, capsys)


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def project(request, tmp_path, monkeypatch):
    folder = tmp_path.resolve()
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    relocate(folder, NOWHERE, str(folder))
    monkeypatch.setenv("KODIK_HOME", str(folder / "profile"))
    monkeypatch.chdir(folder / "project")
    return folder / "project"


def test_there_is_an_old_profile_to_open():
    assert "profile-0.1.0.tar.gz" in [archive.name for archive in ARCHIVES]


def test_its_sessions_are_listed_read_and_searched(project, command):
    listed = command("session", "list", "--json").json
    assert [(each["title"], each["status"], each["pinned"]) for each in listed] == [
        ("work", "idle", True),
        ("notes", "archived", False),
    ]
    notes = command("session", "read", "notes").out
    assert "image: screen.png" in notes and "The turn failed." in notes
    [child] = [word for word in notes.split("`") if word.startswith("kodik session read")]
    assert "They are in one file." in command(*child.split()[1:]).out
    assert command("session", "search", "ошибка", "--json").json[0]["title"] == "notes"
    assert "take back" not in command("session", "read", "work").out
    assert "Ошибки повторяются" in command("session", "export", "work").out


def test_its_checkpoints_are_restored(project, command):
    command("checkpoint", "undo", "-s", "work")
    assert (project / "oops.py").read_text() == "pass\n"
    command("checkpoint", "restore", "-s", "work", "1")
    assert (project / "retry.py").read_text() == "TRIES = 1\n"
    assert not (project / "oops.py").exists()


def test_its_sessions_go_on_with_their_queue_images_and_memory(project, server):
    kodik = Kodik(project)
    server.script("The docs are done.", "Five seconds.")
    assert kodik("queue", "run", "-s", "work").out.strip() == "The docs are done."
    assert "now the docs" in server.requests[0].last and "a piped note" in server.requests[0].last
    assert kodik("ask", "-s", "notes", "try again").out.strip() == "Five seconds."
    assert server.requests[1].images == 1
    assert "Tuesdays" in kodik("memory", "show", "release").out
    assert "short functions" in kodik("memory", "show", "--global", "style").out


def stored(project, kind, condition="1"):
    with closing(sqlite3.connect(project.with_name("profile") / "kodik.db")) as database:
        sql = f"SELECT body FROM records WHERE kind = ? AND {condition} ORDER BY id"
        return [json.loads(body) for [body] in database.execute(sql, [kind])]


def test_its_records_are_converted_once(project, command):
    before = [body["result"] for body in stored(project, "outcome")]
    command("session", "list")
    kinds = [body["tool_kind"] for body in stored(project, "call_start")]
    assert kinds == ["dialogue", "read", "edit", "edit"]
    for old, new in zip(before, stored(project, "outcome"), strict=True):
        assert new["result"].items() >= (old | {"doubtful_files": [], "kept": []}).items()


@pytest.mark.parametrize(("name", "exit_code"), [("notes", 0), ("work", 6)])
def test_a_turn_with_no_journal_is_judged_by_its_calls(project, command, name, exit_code):
    with closing(sqlite3.connect(project.with_name("profile") / "kodik.db")) as database, database:
        database.execute("DELETE FROM batches")
        database.execute("DELETE FROM changes")
        database.execute("UPDATE records SET body = json_set(body, '$.result.changed_files', '')")
    command("checkpoint", "restore", "-s", name, "1", code=exit_code)


@pytest.mark.parametrize("left_out", [{}, {"tool_kind": None}])
def test_an_old_export_is_converted_as_it_is_imported(project, command, left_out):
    export = command("session", "export", "work", "--json").json
    for record in export["sessions"][0]["records"]:
        body = record["body"]
        if record["kind"] == "call_start":
            record["body"] = {"call_id": body["call_id"]} | left_out
        elif record["kind"] == "call_result":
            body["output"]["data"]["loaded_tools"] = ["web_fetch"]
        elif record["kind"] == "outcome":
            del body["result"]["doubtful_files"], body["result"]["kept"]
    (project / "old.json").write_text(json.dumps(export | {"version": 1}))
    command("session", "import", "old.json")
    imported = partial(stored, project, condition="origin = 'imported'")
    assert [body["tool_kind"] for body in imported("call_start")] == ["read", "edit"]
    [outcome] = imported("outcome")
    assert (outcome["result"]["doubtful_files"], outcome["result"]["kept"]) == ([], [])


def test_a_field_that_is_no_longer_kept_does_not_stop_a_session(project, command):
    with closing(sqlite3.connect(project.with_name("profile") / "kodik.db")) as database, database:
        database.execute(
            "UPDATE records SET body = json_set(body, '$.output.data.loaded_tools', json('[1]'))"
            " WHERE kind = 'call_result'"
        )
    assert "three times" in command("session", "read", "work").out


def test_a_newer_format_is_refused_and_not_touched(command, root, database):
    database.query(f"PRAGMA user_version={FORMAT_VERSION + 1}")
    refused = command("session", "list", "--json", code=1)
    assert f"has format {FORMAT_VERSION + 1}" in refused.err and "Upgrade kodik" in refused.err
    assert refused.json["error"]["code"] == "storage"
    assert database.version == FORMAT_VERSION + 1
