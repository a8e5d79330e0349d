"""A store that is deleted, damaged or locked, a disk that is full, and a home on NFS."""

import errno
import fcntl
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from kodik_cli.checkpoints import cleanup
from kodik_cli.errors import StorageError, explain
from kodik_cli.events import Notice
from kodik_cli.profile import locks
from kodik_cli.profile.database import Database
from tests.support.helpers import write_files
from tests.support.model_server import call

DAMAGE = {
    "deleted": lambda file: file.unlink(),
    "emptied": lambda file: os.truncate(file, 0),
    "halved": lambda file: os.truncate(file, file.stat().st_size // 2),
    "a byte short": lambda file: os.truncate(file, file.stat().st_size - 1),
    "overwritten": lambda file: file.write_bytes(b"x" * 8192),
}


@pytest.fixture
def contents(history, root, profile):
    write_files(root, {"a": "first", "b": os.urandom(50_000)})
    # Long enough for the snapshot to trust the files' stamps.
    time.sleep(0.03)
    history.run("echo second > a")
    return profile.root / "checkpoints/contents.db"


def checks(cli, code):
    found = cli("doctor", "--json", code=code).json["checks"]
    return {check["name"]: check["status"] for check in found}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_store_is_named_and_work_goes_on(history, root, contents, damage, cli, server):
    content = (root / "b").read_bytes()
    damage(contents)
    assert checks(cli, 1)["checkpoints"] == "broken"
    assert history.run("rm b").changed_files() == ["b"]
    [warning] = [event.text for event in history.events if isinstance(event, Notice)]
    assert f"are gone: {root / 'a'}" in warning

    assert history.restore(1).plan.not_covered == [str(root / "a")]
    assert (root / "b").read_bytes() == content
    assert checks(cli, 0)["checkpoints"] == "ok"


def test_a_store_that_goes_during_a_command_covers_nothing_falsely(history, contents):
    recorder = history.run(f"rm b {contents}")
    assert (recorder.changed_files(), recorder.not_covered()) == ([], ["b"])


def test_damage_deep_inside_fails_once_and_is_then_set_aside(history, root, contents, cli):
    with contents.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * (contents.stat().st_size - 4096))
    with pytest.raises(StorageError, match="Try again"):
        history.edit({"a": "third"})
    history.edit({"a": "third"})
    assert list(contents.parent.glob("*.damaged-*"))
    cli("checkpoint", "gc")
    assert not list(contents.parent.glob("*.damaged-*"))


@pytest.fixture
def holder(contents, monkeypatch):
    monkeypatch.setattr(locks, "_QUIET_SECONDS", 0.05)
    code = "import fcntl, sys; fcntl.flock(f := open(sys.argv[1]), fcntl.LOCK_SH); print(); input()"
    command = [sys.executable, "-uSc", code, contents.with_suffix(".lock")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who holds a lock")
def test_a_suspended_process_is_named_and_nothing_is_deleted(history, root, holder, cli):
    holder.send_signal(signal.SIGSTOP)
    for command in (("checkpoint", "gc"), ("session", "delete", history.id, "--yes")):
        assert f"Process {holder.pid} is suspended" in cli(*command, code=6).err
    history.restore(1)
    assert (root / "a").read_text() == "first"


def test_the_wait_for_a_busy_process_is_told_and_ends(holder, cli, monkeypatch):
    monkeypatch.setattr(cleanup, "TIMEOUT_SECONDS", 0.1)
    err = cli("checkpoint", "gc", code=6).err
    assert "Waiting for" in err and "Gave up" in err


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """The profile and a workspace on a real file system of 24 MB."""
    mount = tmp_path.resolve() / "disk"
    mount.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", mount]
    if sys.platform != "linux" or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs takes root")
    write_files(mount, {"project/a": "first", "project/b": os.urandom(3_000_000)})
    monkeypatch.setenv("KODIK_HOME", str(mount / "profile"))
    yield mount / "project"
    subprocess.run(["umount", "--lazy", mount], check=True)


@pytest.mark.parametrize("way_out", ["restore", "gc", "delete"])
def test_there_is_a_way_out_of_a_full_disk(small_disk, cli, server, monkeypatch, way_out):
    monkeypatch.chdir(small_disk)
    server.script(call("shell", command="echo second > a; cat /dev/zero > filler"), "Done.")
    result = cli("ask", "--json", "--yes", "fill it").json
    assert result["changed_files"] == ["a", "filler"]
    assert checks(cli, 0)["checkpoints"] == "warning"
    if way_out == "restore":
        assert "too full for a copy of filler" in cli("checkpoint", "restore", "1").err
        assert (small_disk / "a").read_text() == "first" and not (small_disk / "filler").exists()
    elif way_out == "gc":
        assert cli("checkpoint", "gc", "--json").json["freed_bytes"] > 2_900_000
    else:
        assert cli("session", "delete", result["session_id"], "--yes", "--json").json["deleted"]


def test_locks_keep_to_the_rules_of_nfs(history, root, monkeypatch, cli):
    def flock(file, operation):
        access = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
        refused = {fcntl.LOCK_SH: os.O_WRONLY, fcntl.LOCK_EX: os.O_RDONLY}
        if refused.get(operation & ~fcntl.LOCK_NB) == access:
            raise OSError(errno.EBADF, "Bad file descriptor")
        real(file, operation)

    real = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", flock)
    history.run("echo x > a")
    history.edit({"a": "edited"})
    cli("checkpoint", "gc")
    history.restore(1)
    assert not (root / "a").exists()


def test_a_profile_that_moves_to_nfs_leaves_wal(profile, monkeypatch):
    Database.open(profile).close()
    device = profile.root.stat().st_dev
    mount = f"36 35 {os.major(device)}:{os.minor(device)} / /home rw - nfs4 host:/home rw\n"
    monkeypatch.setattr("kodik_cli.profile.disk._mount_table", lambda: mount)
    with closing(Database.open(profile)) as database:
        assert database.query("PRAGMA journal_mode")[0][0] == "delete"


def test_a_sqlite_without_fts5_is_named_and_the_disk_is_not_blamed():
    message = str(explain(sqlite3.OperationalError("no such module: fts5")))
    assert "without FTS5" in message and "free space" not in message
