"""Sessions follow a project that moves, and are shared by its worktrees but not by a copy."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from kodik_cli.profile.locks import try_lock
from kodik_cli.sessions.store import run_lock_file
from kodik_cli.workspace import identity
from tests.data.make_profile import FOLDER, NOWHERE, relocate
from tests.support.helpers import do_without, git, wait_until, write_files
from tests.support.model_server import call


@pytest.fixture
def session(cli, root, server):
    """One named session that has changed a.py."""
    write_files(root, {"a.py": "one\n", "src/b.py": "bee\n"})
    edit = call("edit_file", path="a.py", old_string="one", new_string="two")
    server.script(call("read_file", path="a.py"), edit, "Done.", "Done.")
    return cli("ask", "--name", "work", "--json", "change the walrus").json["session_id"]


@pytest.fixture
def other_device(root):
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == root.stat().st_dev:
        do_without("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder).resolve()


@pytest.fixture
def worktree(root, session):
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "start")
    git(root, "worktree", "add", "../tree")
    return root.with_name("tree")


def move(old, new):
    new.parent.mkdir(exist_ok=True)
    os.chdir("/")
    subprocess.run(["mv", old, new], check=True)
    os.chdir(new)
    return new


def copy(old, new):
    os.chdir(shutil.copytree(old, new))
    return new


def listed(cli):
    return {each["id"]: each["workspace"] for each in cli("session", "list", "--json").json}


@pytest.mark.parametrize("where", ["renamed", "deep/er", "caf\udce9", "other device", "no birth"])
def test_sessions_and_checkpoints_follow_a_move(request, cli, root, server, monkeypatch, where):
    if where == "no birth":
        monkeypatch.setattr(identity, "_generation", lambda descriptor: 0)
    session = request.getfixturevalue("session")
    parent = request.getfixturevalue("other_device") if where == "other device" else root.parent
    new = move(root, parent / where)
    server.script("Still here.")
    run = cli("ask", "--name", "work", "--json", "go on")
    assert run.json["session_id"] == session and "1 session moved" in run.err
    assert f"root: {root}\n" not in server.requests[-1].system
    assert cli("session", "search", "walrus", "--project", ".", "--json").json
    cli("checkpoint", "restore", "1")
    assert (new / "a.py").read_text() == "one\n" and not root.exists()
    assert sorted(os.listdir(new)) == [".kodik", "a.py", "src"]


def test_a_rename_is_followed_from_anywhere(cli, root, session, home):
    new = move(root, root.with_name("renamed"))
    os.chdir(home)
    cli("checkpoint", "restore", "-s", session, "1")
    assert (new / "a.py").read_text() == "one\n"


def test_trust_the_queue_and_the_index_follow(cli, root, session, server, profile):
    write_files(root, {".kodik/config.toml": 'allow = ["make"]'})
    cli("config", "trust")
    cli("index", "build")
    os.chdir("src")
    cli("queue", "add", "look at @b.py")
    new = move(root, root.with_name("renamed"))
    server.script("Seen.")
    assert "not trusted" not in cli("queue", "run").err
    assert "src/b.py" in server.requests[-1].last and "folder src" in server.requests[-1].system
    assert cli("index", "status", "--json").json["files"] >= 2
    assert listed(cli) == {session: str(new)}


@pytest.mark.parametrize("original", ["stays", "renamed", "moved far"])
@pytest.mark.parametrize("across", [False, True])
def test_a_copy_takes_nothing_from_its_original(request, cli, root, session, original, across):
    twin = (request.getfixturevalue("other_device") if across else root.parent) / "twin"
    copy(root, twin)
    places = {"renamed": root.with_name("renamed"), "moved far": root.parent / "far/away"}
    place = move(root, places[original]) if original in places else root
    os.chdir(twin)
    # Across devices this cannot be told from a move, until the original turns up.
    assert bool(listed(cli)) == (across and original == "moved far")
    os.chdir(place)
    cli("checkpoint", "restore", "1")
    assert [(each / "a.py").read_text() for each in (place, twin)] == ["one\n", "two\n"]
    os.chdir(twin)
    assert listed(cli) == {}


def test_a_copy_in_the_original_s_place_takes_nothing(cli, root, session):
    kept = move(root, root.with_name("kept"))
    copy(kept, root)
    cli("checkpoint", "restore", "1", "--force", code=3)
    os.chdir(kept)
    assert listed(cli) == {session: str(kept)}


def test_a_new_folder_that_gets_a_deleted_one_s_inode_is_not_it(cli, root, session):
    os.chdir("/")
    shutil.rmtree(root)
    write_files(root.with_name("fresh"), {"a.py": "two\n"})
    os.chdir(root.with_name("fresh"))
    assert listed(cli) == {}


def test_a_fresh_clone_at_the_same_path_keeps_the_sessions_and_takes_them_on(
    cli, root, session, server
):
    os.chdir("/")
    shutil.rmtree(root)
    write_files(root, {"a.py": "two\n"})
    os.chdir(root)
    assert listed(cli) == {session: str(root)}
    new = move(root, root.with_name("renamed"))
    assert listed(cli) == {session: str(new)}


def test_a_folder_that_has_gone_is_never_made_again_and_can_be_named(cli, root, session):
    twin = copy(root, root.with_name("twin"))
    assert "still exists" in cli("session", "relocate", str(root), code=2).err
    shutil.rmtree(root)
    refused = cli("checkpoint", "restore", "-s", session, "1", "--force", code=2)
    assert f"kodik session relocate {root}" in refused.err and not root.exists()
    cli("session", "relocate", "nowhere", code=3)
    assert cli("session", "relocate", str(root), "--json").json["sessions"] == [session]
    cli("checkpoint", "restore", "1")
    assert (twin / "a.py").read_text() == "one\n"


def test_a_running_session_moves_once_it_has_stopped(cli, root, session, profile, server):
    lock = try_lock(run_lock_file(profile, session))
    new = move(root, root.with_name("renamed"))
    server.script("Done.")
    rival = cli("ask", "--name", "work", "--json", "meanwhile")
    assert f"once {session} has stopped" in rival.err
    os.close(lock)
    assert listed(cli) == dict.fromkeys([session, rival.json["session_id"]], str(new))


def test_what_a_killed_turn_did_is_restored_after_a_move(kodik, cli, root, server):
    write_files(root, {"a.py": "one\n"})
    server.script(call("shell", command="echo two > a.py; sleep 60"))
    process = kodik.start("ask", "--yes", "go")
    wait_until(lambda: (root / "a.py").read_text() == "two\n")
    process.kill()
    process.wait()
    new = move(root, root.with_name("renamed"))
    cli("checkpoint", "restore", "1", "--force")
    assert (new / "a.py").read_text() == "one\n"


def test_deleting_the_last_session_forgets_the_folder(cli, session, database):
    assert database.query("SELECT 1 FROM folders")
    cli("session", "delete", session, "--yes")
    assert not database.query("SELECT 1 FROM folders")


def test_worktrees_share_sessions_but_each_continues_its_own(cli, root, session, worktree, server):
    os.chdir(worktree)
    assert listed(cli) == {session: str(root)}
    assert session in cli("ask", "-c", "go on", code=3).err
    server.script("Done.")
    own = cli("ask", "--name", "work", "--json", "the narwhal").json["session_id"]
    os.chdir(root)
    assert listed(cli) == {session: str(root), own: str(worktree)}
    assert cli("session", "search", "narwhal", "--project", ".", "--json").json
    assert git(root, "status", "--porcelain") == git(worktree, "status", "--porcelain") == ""

    git(root, "worktree", "remove", str(worktree))
    new = move(root, root.with_name("renamed"))
    assert listed(cli) == {session: str(new), own: str(worktree)}
    server.script("Here.")
    assert "goes on in" in cli("ask", "-s", own, "go on").err
    assert listed(cli) == dict.fromkeys([session, own], str(new)) and not worktree.exists()


def test_a_worktree_that_was_moved_by_hand_rejoins_once_repaired(cli, root, worktree, server):
    os.chdir(worktree)
    server.script("Done.")
    own = cli("ask", "--json", "go").json["session_id"]
    new = move(worktree, worktree.with_name("renamed"))
    assert listed(cli) == {own: str(new)}
    git(new, "worktree", "repair")
    assert len(listed(cli)) == 2
    os.chdir(root)
    assert listed(cli)[own] == str(new)


def test_worktrees_share_memory(cli, root, worktree):
    cli("memory", "add", "db", "Start the database first.")
    write_files(worktree, {".kodik/memory/own.md": "Only on this branch."})
    os.chdir(worktree)
    cli("memory", "add", "port", "The port is 81.")
    cli("memory", "update", "db", "Start Postgres first.")
    cli("memory", "update", "own", "Still only here.")
    assert [each["name"] for each in cli("memory", "list", "--json").json] == ["db", "own", "port"]
    cli("memory", "forget", "port")
    assert sorted(os.listdir(root / ".kodik/memory")) == ["MEMORY.md", "db.md"]
    assert "Postgres" in (root / ".kodik/memory/MEMORY.md").read_text()
    assert "Still only" in (worktree / ".kodik/memory/own.md").read_text()


def test_a_copy_of_a_worktree_is_no_part_of_the_project(cli, worktree):
    cli("memory", "add", "db", "Start the database first.")
    copy(worktree, worktree.with_name("twin"))
    assert listed(cli) == {} and cli("memory", "list", "--json").json == []


@pytest.mark.parametrize("upgraded_first", [True, False])
def test_a_project_of_the_first_release_moves_whole(cli, tmp_path, monkeypatch, upgraded_first):
    folder = tmp_path.resolve() / "old"
    with tarfile.open(FOLDER / "profile-0.1.0.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    relocate(folder, NOWHERE, str(folder))
    monkeypatch.setenv("KODIK_HOME", str(folder / "profile"))
    if upgraded_first:
        assert listed(cli) == {}
    new = move(folder / "project", folder / "renamed")
    if not upgraded_first:
        cli("session", "relocate", str(folder / "project"))
    assert list(listed(cli).values()) == [str(new)] * 2
    assert len(cli("queue", "list", "-s", "work", "--json").json) == 1
    cli("checkpoint", "restore", "-s", "work", "1")
    assert (new / "retry.py").read_text() == "TRIES = 1\n"
