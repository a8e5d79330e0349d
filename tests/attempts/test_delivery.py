"""What an attempt delivers, what it leaves behind, and what its check gets to see."""

import os
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from kodik_cli.profile.disk import size_on_disk
from tests.support.attempts import fill, give_up, meanwhile, shell, tree_of, write
from tests.support.helpers import git
from tests.support.model_server import call, stall

slow = pytest.mark.slow
ISOLATED = "ask", "go", "--isolate", "--json"


@pytest.fixture(autouse=True)
def agreeable(server):
    """Some answers are sent back, since nothing has run after an edit."""
    server.respond = "Done."


def commit(root, files):
    fill(root, files)
    git(root, "init", "-qb", "main")
    git(root, "config", "user.name", "test")
    git(root, "config", "user.email", "test@example.com")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "start")


def sql(database, script):
    """A command that runs the script."""
    code = f"import sqlite3; sqlite3.connect({database!r}).executescript({script!r})"
    return f'{os.path.realpath(sys.executable)} -Sc "{code}"'


def rows(file, query):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(query).fetchall()


@contextmanager
def connected(file, mode):
    """Another process, which has written to the database and keeps it open."""
    script = f"pragma journal_mode={mode}; create table t(x); insert into t values(1)"
    code = f"import sqlite3; (c := sqlite3.connect('{file}')).executescript({script!r}); input(1)"
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1) as process:
        process.stdout.read(1)
        yield process
        process.stdin.write(b"\n" if process.poll() is None else b"")


def test_sources_and_edits_are_delivered_and_by_products_are_named(cli, server, root):
    commit(root, {".gitignore": "build/\n*.log\n", "build/old": "old\n", "old/a": ""})
    script = "mkdir -m 700 keys __pycache__; touch __pycache__/a.pyc; chmod 750 old"
    more = "echo new | tee build/old run.log keys/k"
    server.script([shell(f"{script}; {more}"), write("build/notes.md", "mine\n")], "Done.")
    result = cli(*ISOLATED, "--yes").json

    assert result["changed_files"] == ["build/notes.md", "keys/k"]
    assert result["left_behind"] == ["build/old", "run.log"]
    assert [(root / name).stat().st_mode & 0o777 for name in ("keys", "old")] == [0o700, 0o750]
    assert (root / "build/old").read_text() == "old\n" and not (root / "__pycache__").exists()


@slow
def test_deliver_brings_a_rebuilt_folder_whole(cli, server, root, method):
    commit(root, {".gitignore": "dist\n*.log\n", "package.json": "{}"})
    fill(root, {"dist/stale.js": "old\n", "dist/lib/a.js": "old\n"})
    build = "rm -rf dist && mkdir -p dist/lib && echo new | tee dist/lib/a.js build.log"
    server.script(shell(build), "Done.")
    check = "grep new dist/lib/a.js && test ! -e dist/stale.js"
    result = cli(*ISOLATED, "--yes", "--deliver", f"{root}/dist", "--check", check).json
    assert result["changed_files"] == ["dist/lib/a.js", "dist/stale.js"]
    assert result["left_behind"] == ["build.log"]
    assert subprocess.run(check, shell=True, cwd=root).returncode == 0


@slow
@pytest.mark.parametrize(
    ("work", "check", "left_behind"),
    [
        ("echo 2 > node_modules/lru-cache/a", "grep 2 node_modules/*/a", ["node_modules/"]),
        ("echo 2 > dist/a", "grep 2 dist/a", ["dist/"]),
        ("echo 2 > /tmp/a; ln -s /tmp/a a", "grep 2 a", []),
        ("echo 2 > a; echo a >> .gitignore", "grep 2 a", ["a"]),
    ],
)
def test_a_check_sees_nothing_that_is_not_delivered(
    cli, server, root, mounted, work, check, left_behind
):
    commit(root, {".gitignore": "dist\nnode_modules\n"})
    fill(root, {"dist/a": "1\n", "node_modules/lru-cache/a": "1\n"})
    server.script(shell(f"{work} && {check}"), *give_up())
    assert cli(*ISOLATED, "--check", check, code=8).json["left_behind"] == left_behind
    assert "[exit code" not in server.requests[1].last
    assert all(name in server.requests[2].last for name in ("fresh copy", *left_behind))


@slow
def test_a_build_is_not_half_delivered_and_a_moved_source_is_built_again(cli, server, root):
    makefile = "test: run\n\t./run\nrun: a b\n\tcat a b > run; chmod +x run\n"
    commit(root, {".gitignore": "run\n", "Makefile": makefile, "a": "false\n", "b": ""})
    breaking = meanwhile(lambda: fill(root, {"b": "false\n"}), "Done.")
    server.script(shell("echo true > a; make test"), breaking)
    result = cli(*ISOLATED, "--check", "make test", code=8).json
    assert result["attempts"][0]["changed_files"] == ["a"] and result["left_behind"] == ["run"]


@slow
def test_an_edit_in_a_dependency_never_overwrites_a_newer_save(cli, server, root, method):
    fill(root, {"node_modules/m/a.js": "old\n"})
    change = call("edit_file", path="node_modules/m/a.js", old_string="old", new_string="new")
    save = meanwhile(lambda: fill(root, {"node_modules/m/a.js": "mine\n"}), "Done.")
    server.script(change, save)
    assert cli(*ISOLATED, "--yes", code=6).json["conflicts"] == ["node_modules/m/a.js"]
    fill(root, {"node_modules/m/a.js": "old\n"})
    server.script(change)
    assert cli(*ISOLATED, "--yes").json["changed_files"] == ["node_modules/m/a.js"]


@slow
@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_database_is_applied_whole_and_never_under_a_connection(cli, server, root, mode):
    with connected(root / "dev.db", mode):
        server.script(shell(sql("dev.db", "select * from t") + "; touch a"), "Done.")
        assert cli(*ISOLATED, "--yes").json["changed_files"] == ["a"]
        server.script(shell(sql("dev.db", "insert into t values(2)")), "Done.")
        assert cli(*ISOLATED, "--yes", code=6).json["conflicts"] == ["dev.db"]
    assert rows(root / "dev.db", "select * from t") == [(1,)]

    server.script(shell(sql("dev.db", "insert into t values(3)")), "Done.")
    assert cli(*ISOLATED, "--yes").json["changed_files"] == ["dev.db"]
    assert rows(root / "dev.db", "select * from t") == [(1,), (3,)]


@slow
def test_the_log_of_a_crashed_writer_is_folded_into_its_database(cli, server, root):
    commit(root, {".gitignore": "*-wal\n*-shm\n"})
    with connected(root / "dev.db", "wal") as writer:
        writer.kill()
        writer.wait()
    server.script(shell(sql("dev.db", "insert into t values(2)")), "Done.")
    cli(*ISOLATED, "--yes")
    assert [path.name for path in root.glob("dev.db*")] == ["dev.db"]
    assert rows(root / "dev.db", "select * from t") == [(1,), (2,)]


@slow
@pytest.mark.parametrize("is_linked", [False, True])
def test_git_is_the_attempts_own_and_frozen(cli, server, root, method, is_linked, monkeypatch):
    commit(root, {"a": "1\n", "b": "1\n"})
    if is_linked:
        git(root, "worktree", "add", "-q", str(root := root.with_name("linked")))
        monkeypatch.chdir(root)

    def users_commit():
        fill(root, {"b": "mine\n"})
        git(root, "commit", "-qam", "mine")

    work = "echo 2 > a; git stash -q; cat a; git stash pop -q; git commit -qam two"
    look = shell(f"{work}; git status --short; git log --format=%s")
    server.script(meanwhile(users_commit, look), "Done.")
    result = cli(*ISOLATED, *(["--yes"] if method == "none" else [])).json

    assert server.requests[1].last.split()[:3] == ["1", "two", "start"]
    assert (result["changed_files"], result["left_behind"]) == (["a"], [".git/"])
    assert git(root, "log", "--format=%s").split() == ["mine", "start"]
    assert git(root, "status", "--short") == " M a\n" and not git(root, "stash", "list")


@slow
def test_a_submodule_and_a_part_of_a_repository_have_their_git(
    cli, server, root, mounted, tmp_path, monkeypatch
):
    commit(library := tmp_path / "library", {"l": "1\n"})
    commit(root, {"part/a": "1\n", "part/.kodik/config.toml": ""})
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    git(root, "commit", "-qm", "library")
    server.script(
        shell("echo 2 > lib/l; git -C lib status --short; git log -1 --format=%s"), "Done."
    )
    assert cli(*ISOLATED).json["changed_files"] == ["lib/l"]
    assert server.requests[1].last.split()[:3] == ["M", "l", "library"]

    monkeypatch.chdir(root / "part")
    server.script(shell("echo 2 > a; git commit -qm two a; git log -1 --format=%s"), "Done.")
    asked = len(server.requests)
    assert cli(*ISOLATED).json["changed_files"] == ["a"]
    assert server.requests[asked + 1].last.split()[0] == "two"
    assert git(root, "log", "-1", "--format=%s") == "library\n"


@slow
@pytest.mark.parametrize(
    ("work", "move", "words", "by_hand"),
    [
        ("true", "checkout -qb release", "the branch release", 0),
        ("true", "-c sequence.editor=: rebase -i --root --exec false", "rebase", 6),
        ("echo 2 > a; git stash -q", "status", "stash", 0),
    ],
)
def test_an_apply_waits_for_the_user(cli, server, root, work, move, words, by_hand):
    commit(root, {"a": "1\n"})
    moved = meanwhile(lambda: subprocess.run(["git", *move.split()], capture_output=True), "Done.")
    server.script(shell(f"{work}; touch b"), moved)
    assert words in cli(*ISOLATED, code=6).json["error"]["message"] and not (root / "b").exists()
    assert words in cli("attempt", "apply", "1", code=by_hand).err
    assert (root / "b").exists() == (by_hand == 0)


@slow
def test_memory_is_saved_whatever_becomes_of_the_attempt(cli, server, root, method):
    commit(root, {"a": "1\n"})
    server.script(call("memory", action="save", name="pg", content="We use pg 16"), *give_up())
    result = cli(*ISOLATED, "--yes", "--check", "false", code=8).json
    assert result["attempts"][0]["changed_files"] == [] and "pg 16" in cli("memory", "list").out


@slow
def test_gc_keeps_the_work_of_a_killed_attempt_and_frees_its_copy(
    kodik, cli, server, root, profile
):
    (root / "data").write_bytes(os.urandom(2**20))
    server.script(write("a", "x"), stall())
    process = kodik.start("ask", "go", "--isolate")
    assert server.stalled.wait(30)
    os.kill(process.pid, 9)
    process.finish(-9)
    server.script(write("b", "x"), "Done.")
    session = cli("session", "list", "--json").json[0]["id"]
    assert cli(*ISOLATED).json["changed_files"] == ["b"]

    assert cli("checkpoint", "gc", "--json").json["freed_bytes"] > 2 * 2**20
    assert size_on_disk(profile.copies) == 0
    assert cli("attempt", "apply", "1", "-s", session, "--json").json["changed_files"] == ["a"]


@slow
def test_a_large_file_is_never_whole_in_memory(server, root):
    server.script(shell("truncate -s 300M made.bin"), "Done.")
    command = [sys.executable, "-m", "kodik_cli", *ISOLATED, "--yes"]
    # A child of this process would start with this one's peak.
    measure = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdin=-3); "
        "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    printed = subprocess.check_output([sys.executable, "-c", measure, *command])
    assert int(printed.split()[-1]) < 200_000
    assert (root / "made.bin").stat().st_size == 300 * 2**20
    (root / "made.bin").unlink()


@pytest.mark.parametrize("kind", ["sealed", "killed"])
def test_an_attempt_of_0_2_0_still_applies(cli, server, root, profile, tmp_path, kind):
    """The archive has a project, and two attempts that 0.2.0 made of the same work on it."""
    with tarfile.open(Path(__file__).parents[1] / "data/attempts-0.2.0.tar.gz") as archive:
        archive.extractall(tmp_path, filter="tar")
    server.script("Hello.")
    attempts = profile.task_directory(cli("ask", "hi", "--json").json["session_id"]) / "attempts"
    attempts.mkdir()
    (tmp_path / kind).rename(attempts / "1")
    fill(root, {"a.txt": "one\ntwo\nthree\nmine\n", "run.log": "mine\n"})
    before = tree_of(root)

    assert "+ONE" in cli("attempt", "diff", "1").out
    applied = cli("attempt", "apply", "1", "--no-check", "--json").json
    assert applied["changed_files"] == ["a.txt", "gone/b.txt", "link", "new/run", "notes.log"]
    assert applied["left_behind"] == ["run.log"] and not (root / "gone").exists()
    assert (root / "link").read_text() == "ONE\ntwo\nthree\nmine\n"
    assert os.access(root / "new/run", os.X_OK) and not list(attempts.rglob("*.pack"))
    cli("checkpoint", "restore", "last")
    assert tree_of(root) == before
