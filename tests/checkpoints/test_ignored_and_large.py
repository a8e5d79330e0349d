"""Ignored, denied, large and generated files, and those for which there is no room."""

import os
import subprocess
import sys

import pytest

from kodik_cli.profile.database import Database
from kodik_cli.runtime.restore import RefusedError
from kodik_cli.tree import policy as budget
from kodik_cli.tree import scan
from kodik_cli.tree.store import Store
from kodik_cli.workspace.listing import list_files
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import git, require, write_files
from tests.support.history import History, tree

LARGE = bytes(11 << 20)
# Too much for the `tight` budget.
BULK = os.urandom(5000)


@pytest.fixture
def tight(monkeypatch):
    bounds = budget.Bounds(1000, 10**6, 20, 1000, 10, 1000, 5, 1000)
    monkeypatch.setattr(budget, "PROJECT_BOUNDS", bounds)


@pytest.mark.parametrize(
    "command",
    [
        "rm -r data secret large .env",
        "find . -name '*.csv' -delete",
        "mv data/a.csv .",
        "tar cf all.tar data && rm -r data",
        "for f in data/a.csv secret large new.log; do echo 2 >> $f; done",
    ],
)
def test_ignored_denied_and_large_files_come_back(history, root, command):
    rules = {".gitignore": "data/\n.env\n*.log\n", ".kodikignore": "secret\n"}
    write_files(root, rules | {"data/a.csv": "1", "secret": "hush", ".env": "KEY", "large": LARGE})
    before = tree(root)
    recorder = history.run(command)
    after = tree(root)
    assert recorder.changed_files() and recorder.not_covered() == []
    history.restore(1)
    assert tree(root) == before
    history.undo()
    assert tree(root) == after


def test_a_large_file_is_kept_without_a_trace_on_it(history, root):
    write_files(root, {"large": LARGE})
    before = (root / "large").stat()
    history.run("true")
    after = (root / "large").stat()
    assert (after.st_nlink, after.st_ctime_ns) == (1, before.st_ctime_ns)
    assert len(LARGE) in Store(history.profile).sizes().values()


def test_a_patch_shows_no_secret_and_nothing_denied(history, root):
    write_files(root, {".kodikignore": "private/\n", "private/a": "hush", ".env": "hush", "b": "x"})
    history.run("rm -r private .env b")
    report, patch = history.restorer.diff(history.restorer.find("1"))
    assert b"hush" not in patch and b"a/b" in patch
    assert report.withheld == [str(root / ".env"), str(root / "private/a")]


def test_what_is_generated_comes_back_and_is_not_named(history, root):
    made = ["node_modules/a/b", ".venv/x", "target/x", "tagged/CACHEDIR.TAG", "src/__pycache__/x"]
    write_files(root, dict.fromkeys(made, "made") | {".gitignore": "target\n"})
    before = tree(root)
    recorder = history.run("rm -r node_modules .venv target tagged; mkdir .pytest_cache")
    assert (recorder.changed_files(), recorder.not_covered(), recorder.revision) == ([], [], 0)
    assert history.diff(1) == b""
    history.restore(1)
    assert tree(root) == before
    assert (root / "target/x").stat().st_mtime < 1e9 < (root / ".venv/x").stat().st_mtime


@pytest.mark.parametrize("hiding", ["echo build/ > .gitignore", "touch build/CACHEDIR.TAG"])
def test_hiding_a_folder_first_changes_nothing(history, root, tight, hiding):
    notes = {f"build/{number}": "mine" for number in range(30)}
    write_files(root, notes | {"package.json": "{}"})
    before = tree(root)
    with history.turn() as turn:
        turn.run(hiding)
        turn.run("true")
        turn.run("rm -r build")
    assert notes.keys() <= set(turn.recorder.changed_files())
    history.restore(1)
    assert tree(root) == before


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("touch target/new node_modules/new; echo 2 > .next/big", []),
        ("rm -r target node_modules", ["target/"]),
        ("rm target/*", ["target/"]),
        ("rm -r .next .venv", [".next/big", ".venv/big"]),
    ],
)
def test_uncopied_output_is_named_only_when_it_is_removed(history, root, tight, command, named):
    bulk = {f"{top}/{number}": "" for top in ("target", "node_modules") for number in range(30)}
    write_files(root, bulk | {".gitignore": "target\n", ".next/big": BULK, ".venv/big": BULK})
    with history.turn() as turn:
        assert turn.recorder.uncopied() == {
            **dict.fromkeys((root / "target", root / ".next/big"), "output"),
            **dict.fromkeys((root / "node_modules", root / ".venv/big"), "dependencies"),
        }
        turn.run(f"{command}; echo 1 > new")
    assert turn.recorder.not_covered() == named
    assert history.conflicts(1) == {}


def test_output_that_is_covered_keeps_its_share(history, root, tight):
    write_files(root, {f"z/.next/{number}": "mine" for number in range(6)})
    history.run("true")
    write_files(root, {f"a/.next/{number}": "mine" for number in range(6)})
    assert history.run("rm -r a z").not_covered() == ["a/.next/"]


def test_output_that_was_written_since_holds_up_no_restore(history, root):
    history.run("mkdir .next __pycache__; touch a .next/a .next/b __pycache__/a")
    write_files(root, {".next/a": "mine", "__pycache__/a": "mine"})
    assert history.restore(1).plan.not_covered == [f"{root}/.next/a"]
    assert set(tree(root)) == {".kodik", ".next", ".next/a", "__pycache__", "__pycache__/a"}


@pytest.mark.parametrize(
    "later", ["echo 2 > env/lib/a", "touch env/lib/b", "cd env; touch $(seq 9)"]
)
def test_dependencies_are_restored_whole_or_not_at_all(history, root, tight, later):
    history.run("mkdir -p env/lib node_modules; touch a env/pyvenv.cfg env/lib/a")
    subprocess.run(later, shell=True, cwd=root, check=True)
    installed = tree(root / "env")
    assert history.restore(1).plan.not_covered == [f"{root}/env/"]
    assert tree(root / "env") == installed
    assert sorted(os.listdir(root)) == [".kodik", "env"]


def test_without_copies_all_but_the_turns_own_files_are_at_risk(profile, root):
    write_files(root, {"a": "mine"})
    with History(Database.in_memory(), profile, root).turn() as turn:
        turn.run("echo 1 > made")
        assert turn.recorder.uncopied() == {root / "a": None}
        turn.run("mv a moved")
        assert root / "moved" in turn.recorder.uncopied()


def test_another_worktree_is_neither_restored_nor_listed(history, root):
    write_files(root, {"a": "1"})
    for arguments in ("init -q", "add a", "commit -qm a", "worktree add -q trees/fix"):
        git(root, *arguments.split())
    assert history.run("echo 2 | tee a trees/fix/a").changed_files() == ["a"]
    history.restore(1)
    assert (root / "trees/fix/a").read_text() == "2\n"
    assert list_files(Workspace(root)) == ["a"]
    assert list_files(Workspace(root), root / "trees/fix") == ["trees/fix/a"]


@pytest.mark.parametrize("rules", ["", "build\n"])
def test_a_folder_that_is_only_named_like_output_is_covered(history, root, rules):
    write_files(root, {".gitignore": rules, "build/notes": "mine", "target/list": "mine"})
    assert history.run("rm -r build target").changed_files() == ["build/notes", "target/list"]


def test_a_folder_is_not_output_for_lying_in_an_ignored_one(history, root):
    files = {"data/target/de.txt": "mine", "data/crate/target/x": "", "data/crate/Cargo.toml": ""}
    write_files(root, files | {".gitignore": "data\n"})
    assert history.run("rm -r data/target data/crate/target").changed_files() == [
        "data/target/de.txt"
    ]


@pytest.mark.parametrize(("version", "bulk"), [("2", 1), ("4", 30)])
def test_a_tracked_file_is_never_output(history, root, tight, version, bulk):
    made = {f"target/out/{number}": "made" for number in range(bulk)}
    write_files(root, made | {".gitignore": "target\n", "target/deep/own": "mine"})
    git(root, "init", "-q")
    git(root, "add", ".gitignore")
    history.run("true")
    git(root, "add", "-f", "target/deep/own")
    git(root, "update-index", "--index-version", version)
    recorder = history.run("rm -r target")
    assert recorder.changed_files() == ["target/deep/own"]
    assert recorder.not_covered() == ([] if bulk == 1 else ["target/out/"])
    history.restore(2)
    assert (root / "target/deep/own").read_text() == "mine"


def test_what_stops_being_generated_was_not_created(history, root):
    write_files(root, {"out/CACHEDIR.TAG": "", "out/a": "1", "node_modules/b": "1"})
    git(root, "init", "-q")
    history.run("rm out/CACHEDIR.TAG; git add -f node_modules")
    history.restore(1)
    assert (root / "out/a").exists() and (root / "node_modules/b").exists()


@pytest.mark.parametrize("command", ["rm x.bin", "mv x.bin y.bin", "echo > t; mv t x.bin"])
def test_a_file_past_the_budget_is_saved_as_it_goes(history, root, tight, command):
    write_files(root, {".gitignore": "*.bin\n", "x.bin": BULK})
    before = tree(root)
    with history.turn() as turn:
        assert turn.recorder.uncopied() == {root / "x.bin": None}
        turn.run(command)
    assert turn.recorder.not_covered() == []
    history.restore(1)
    assert tree(root) == before


def test_what_may_be_the_last_copy_is_not_removed(history, root, tight):
    write_files(root, {".gitignore": "*.bin\n", "x.bin": BULK})
    history.run("tar cf x.tar x.bin")
    assert history.run("echo > x.bin").not_covered() == ["x.bin"]
    assert "all that is left of x.bin" in history.conflicts(1)["x.tar"]
    with pytest.raises(RefusedError):
        history.restore(1)


def test_a_file_moved_in_from_outside_is_not_removed(history, root, tmp_path):
    write_files(tmp_path, {"report": "only", "project/a": "covered"})
    for path in (tmp_path / "report", root / "a"):
        os.utime(path, (1, 1))
    with history.turn() as turn:
        turn.run("mv ../report .; mv a b; echo x > fresh", confined=False)
    assert list(history.conflicts(1)) == ["report"]


def test_a_bulky_ignored_folder_is_watched_and_the_rest_stays_covered(history, root, tight):
    files = {f"data/{folder}/{name}": "x" for folder in range(15) for name in range(10)}
    write_files(root, files | {".gitignore": "data\nnotes\n", "notes/a": "mine"})
    with history.turn() as turn:
        assert turn.recorder.uncopied() == {root / "data": None}
        turn.run("rm notes/a")
        assert turn.recorder.not_covered() == []
        turn.run("rm data/14/9")
    assert (turn.recorder.changed_files(), turn.recorder.not_covered()) == (["notes/a"], ["data/"])


def test_a_touched_file_keeps_its_copy_when_there_is_no_room(history, root, monkeypatch):
    write_files(root, {"a": "x"})
    with history.turn() as turn:
        turn.run("true")
        monkeypatch.setattr(scan, "free_bytes", lambda _: 0)
        turn.run("touch a")
        assert (turn.recorder.changed_files(), turn.recorder.uncopied()) == ([], {})


def test_the_turn_may_remove_what_it_made_itself(history, root, tight):
    write_files(root, {".gitignore": "*.bin\n"})
    with history.turn() as turn:
        turn.run("head -c 5000 /dev/zero > x.bin")
        assert turn.recorder.uncopied() == {}
    assert turn.recorder.changed_files() == ["x.bin"]
    history.restore(1)
    assert not (root / "x.bin").exists()


def test_a_folder_that_outgrows_the_bound_keeps_what_it_had(history, root, tight):
    write_files(root, {".gitignore": "data\n", "data/a": "mine", "data/deep/b": "mine"})
    recorder = history.run("cd data; echo 2 > a; rm -r deep; touch $(seq 30)")
    assert recorder.changed_files() == ["data/a", "data/deep/b"]
    assert recorder.not_covered() == ["data/"]
    history.restore(1)
    assert (root / "data/a").read_text() == (root / "data/deep/b").read_text() == "mine"


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads every folder")
@pytest.mark.parametrize("command", ["chmod -R 644 d; true", "chmod 300 d; echo 2 > d/e/f"])
def test_a_folder_that_was_made_unreadable_comes_back(history, root, command):
    write_files(root, {"d/e/f": "mine"})
    before = tree(root)
    assert history.run(command).not_covered() == ["d/"]
    history.restore(1)
    assert tree(root) == before


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads every file")
@pytest.mark.skipif(sys.platform != "linux", reason="it takes O_PATH")
@pytest.mark.parametrize(
    "command", ["chmod 0 a", "echo 2 > a; chmod 0 a", "echo 2 > a; chmod 200 a"]
)
def test_a_file_that_was_made_unreadable_comes_back(history, root, command):
    write_files(root, {"a": "mine"})
    before = tree(root)
    assert history.run(command).changed_files() == ["a"]
    mode = (root / "a").stat().st_mode
    assert not mode & 0o400 and history.run("true").changed_files() == []
    assert (b"+2" in history.diff(1)) == ("echo" in command)
    history.restore(1)
    assert tree(root) == before
    history.undo()
    assert (root / "a").stat().st_mode == mode
    (root / "a").chmod(0o600)
    assert (root / "a").read_text() == ("2\n" if "echo" in command else "mine")


@pytest.mark.parametrize(
    ("path", "is_output"),
    [
        ("coverage/lcov.info", True),
        ("coverage/sample.bam", False),
        ("cmake-build-debug/CMakeCache.txt", True),
        ("results/CMakeCache.txt", False),
        (".nyc_output/1.json", True),
    ],
)
def test_reports_and_build_trees_are_known_by_what_they_hold(history, root, path, is_output):
    write_files(root, {".gitignore": "*/\n", path: "made"})
    assert history.run("rm -r */ .nyc*; true").changed_files() == [path] * (not is_output)


def test_a_build_names_only_what_might_not_be_made_again(history, root):
    sources = {f"{number}.c": "" for number in range(60)}
    write_files(root, sources | {".gitignore": "*.o\n.coverage\n", "9.o": "tracked"})
    git(root, "init", "-q")
    git(root, "add", "-f", ".")
    recorder = history.run("for f in .coverage job.o $(seq -f %g.o 0 59); do echo 2 > $f; done")
    assert (recorder.changed_files(), recorder.not_covered()) == (["9.o", "job.o"], [])


@pytest.mark.parametrize("force", [False, True])
def test_the_users_own_run_does_not_hold_up_a_restore(history, root, force):
    write_files(root, {".gitignore": "logs\napp\n", "a.c": "old"})
    history.run("echo new > a.c; mkdir logs; echo 1 > logs/dev.log; echo 1 > app")
    write_files(root, {"logs/dev.log": "12", "app": b"\x7fELF"})
    left = history.restore(1, force=force).plan.not_covered
    assert left == ([] if force else [f"{root}/app", f"{root}/logs/dev.log"])
    assert (root / "a.c").read_text() == "old"
    assert (root / "app").exists() == (root / "logs").exists() == (not force)


def test_make_does_not_take_a_restored_program_for_current(history, root):
    program, rules = b"\x7fELF stale", "app: a.c\n\tcp a.c app\n"
    write_files(root, {".gitignore": "app\n*.log\n", "Makefile": rules, "a.c": "new"})
    write_files(root, {"app": program, "a.log": "1", "unignored": program})
    os.utime(root / "app", (1e9, 1e9))
    history.run(f"{require('make')}; rm a.log unignored")
    history.restore(1)
    assert (root / "app").read_bytes() == program
    for name in ("a.log", "unignored"):
        assert (root / name).stat().st_mtime >= (root / "a.c").stat().st_mtime
    history.run("make")
    assert (root / "app").read_text() == "new"


def test_other_ignored_files_and_unignored_logs_still_conflict(history, root):
    write_files(root, {".gitignore": "*.csv\n"})
    history.run("touch a.csv a.log")
    write_files(root, {"a.csv": "mine", "a.log": "mine"})
    assert list(history.conflicts(1)) == ["a.csv", "a.log"]
