"""What a checkpoint covers, and what it names as not covered."""

import os
import subprocess
import sys
import threading

import pytest

from kodik_cli import stamps as signatures
from kodik_cli.cancel import Cancelled
from kodik_cli.events import Notice, Progress
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.runtime.restore import RefusedError
from kodik_cli.tree import policy as budget
from kodik_cli.tree import scan
from kodik_cli.tree.store import Store
from tests.support.helpers import git, write_files
from tests.support.history import History, tree

NOT_UTF8 = os.fsdecode(b"caf\xe9")
COMMANDS = {
    "change": "echo more >> a.txt",
    "create": "mkdir -p new/deep && echo x > new/deep/file",
    "delete": "rm -r a.txt src",
    "rename": "mv src lib && mv a.txt b.txt",
    "chmod": "chmod 751 a.txt && chmod 700 src",
    "empty folders": "rmdir empty && mkdir -p hollow/inside",
    "file to folder": "rm a.txt && mkdir a.txt && echo x > a.txt/inner",
    "folder to file": "rm -r src && echo x > src",
    "folder to link": "mv src lib && ln -s lib src",
    "links": "rm link a.txt && echo x > link && ln -s nowhere a.txt && ln -s .. up",
    "odd names": "rm caf* && echo x > \"$(printf 'a\\nb \\377')\" && echo y > ./-rf",
    "same size and time": "cp -p a.txt t && echo two > a.txt && touch -r t a.txt && rm t",
    "read-only folder": "echo x > src/new && rm src/main.py && chmod 555 src",
    "hidden as it is deleted": "echo src > .gitignore && rm src/main.py",
    "tagged as it is emptied": "touch src/CACHEDIR.TAG && rm src/main.py",
    "everything": "rm -r ./* .kodik",
}


@pytest.fixture
def project(root):
    files = {"a.txt": "one\n", "src/main.py": b"\xef\xbb\xbfx\r\n", "src/sub/bin": b"\0\1"}
    write_files(root, files | {NOT_UTF8: "latin"})
    (root / "empty").mkdir()
    (root / "link").symlink_to("a.txt")
    return root


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_command_is_taken_back_and_brought_again(history, project, command):
    before = tree(project)
    history.run(command)
    after = tree(project)
    assert after != before

    history.restore(1)
    assert tree(project) == before
    history.undo()
    assert tree(project) == after


def test_edits_are_covered_wherever_they_go(history, root, tmp_path):
    outside = tmp_path.resolve() / "elsewhere"
    write_files(root, {".gitignore": ".env\nbuild/\n", ".env": "KEY=1", "huge": bytes(11 << 20)})
    before = tree(tmp_path)
    files = {".env": "KEY=2", "build/deep/x": "", "huge": "", str(outside / "note"): "x"}
    recorder = history.edit(files)
    assert set(recorder.changed_files()) == set(files)

    history.restore(1)
    assert tree(tmp_path) == before


@pytest.mark.parametrize("granted", [["lib", "lib/deep", "new"], ["."]])
def test_a_granted_folder_is_covered_from_its_grant_on(history, root, tmp_path, granted):
    outside = tmp_path.resolve() / "outside"
    write_files(outside, {"lib/deep/a": "1", "lib/b": "1", "project/own": "1"})
    history = History(history.database, history.profile, outside / "project")
    before = tree(outside)
    with history.turn() as turn:
        turn.busy = True
        turn.run("true")
        history.granted = [outside / name for name in granted]
        turn.busy = False
        turn.run("rm -r ../lib/deep own; mkdir ../new; touch ../new/c")
    assert turn.recorder.changed_files() == [f"{outside}/lib/deep/a", f"{outside}/new/c", "own"]
    history.restore(1)
    assert tree(outside) == before


def test_an_edit_that_fails_halfway_is_recorded_as_it_went(history, root):
    write_files(root, {"a": "1", "b": "1"})
    with (
        history.turn() as turn,
        pytest.raises(OSError),
        turn.recorder.editing([root / "a", root / "b"]),
    ):
        (root / "a").write_text("2")
        raise OSError
    assert turn.recorder.changed_files() == ["a"]


def test_a_file_that_grew_past_the_limit_comes_back(history, root):
    write_files(root, {"data": "small"})
    history.run("head -c 11000000 /dev/zero >> data")
    history.restore(1)
    assert (root / "data").read_text() == "small"
    history.undo()
    assert (root / "data").stat().st_size == 11_000_005


def test_what_is_no_longer_ignored_was_not_created(history, root):
    write_files(root, {".gitignore": ".env\nvendor/\n", ".env": "KEY", "vendor/lib": "code"})
    before = tree(root)
    history.run("rm .gitignore")
    history.restore(1)
    assert tree(root) == before


def test_repositories_are_never_written_and_nested_ones_are_covered(history, root):
    write_files(root, {"a": "committed", "nested/b": "committed"})
    for repository, name in ((root / "nested", "b"), (root, "a")):
        git(repository, "init", "-q")
        git(repository, "add", name)
    write_files(root, {"a": "unstaged"})
    gits = tree(root / ".git"), tree(root / "nested/.git")
    before = tree(root)

    history.run("echo x > a; echo x > nested/b")
    history.restore(1)
    assert tree(root) == before
    assert (tree(root / ".git"), tree(root / "nested/.git")) == gits


def test_a_users_change_between_two_commands_is_not_the_sessions(history, root):
    write_files(root, {"mine": "1", "shared": "1"})
    with history.turn() as turn:
        turn.run("true")
        write_files(root, {"mine": "2", "shared": "2"})
        turn.run("echo 3 > shared")
    history.restore(1)
    assert (root / "mine").read_text() == (root / "shared").read_text() == "2"


def test_a_write_in_the_same_tick_as_a_scan_is_seen(history, root, monkeypatch):
    class Frozen:
        """A file system whose clock has not moved on."""

        def __init__(self, status):
            self.st_mode, self.st_size, self.st_ino = status.st_mode, status.st_size, status.st_ino
            self.st_ctime_ns = self.st_mtime_ns = now

    write_files(root, {"a": "1"})
    now, lstat = (root / "a").stat().st_ctime_ns, os.lstat
    with history.turn() as turn, monkeypatch.context() as patch:
        patch.setattr(scan.time, "time_ns", lambda: now)
        patch.setattr(os, "lstat", lambda *path, **at: Frozen(lstat(*path, **at)))
        turn.run("printf 2 > a")
    assert turn.recorder.changed_files() == ["a"]


def test_a_command_that_changes_nothing_commits_nothing(history, project):
    with history.turn() as turn:
        turn.run("true")
        files = [
            history.profile.root / name for name in ("kodik.db-wal", "checkpoints/contents.db")
        ]
        contents = [file.read_bytes() for file in files]
        turn.run("cat a.txt; touch a.txt")
        assert [file.read_bytes() for file in files] == contents
        assert turn.recorder.revision == 0


def test_a_background_command_is_covered_but_needs_force(history, root):
    write_files(root, {"a": "1", "b": "1"})
    before = tree(root)
    with history.turn() as turn:
        turn.busy = True
        turn.run("true")
        write_files(root, {"a": "by the job"})
        turn.edit({"a": "edited", "b": "edited"})
        write_files(root, {"late": "by the job"})
    assert list(history.conflicts(1)) == ["a", "late"]
    with pytest.raises(RefusedError):
        history.restore(1)
    history.restore(1, force=True)
    assert tree(root) == before


def test_another_sessions_edit_during_a_command_is_left_to_it(history, other, root):
    write_files(root, {"both": "1"})
    with history.turn() as turn, turn.recorder.observing():
        other.edit({"dir/theirs": "x", "both": "2"})
        write_files(root, {"ours": "x", "both": "3"})
    assert turn.recorder.changed_files() == ["both", "ours"]
    assert list(history.conflicts(1)) == ["both"]


def test_commands_of_two_sessions_at_once_are_in_doubt_for_both(history, other, root):
    with history.turn() as turn, turn.recorder.observing():
        other.run("echo x > whose")
    assert list(history.conflicts(1)) == list(other.conflicts(1)) == ["whose"]
    history.run("echo x > alone")
    assert history.conflicts(2) == {}


def test_sub_agents_may_work_at_once(history, project):
    def work(name):
        turn.edit({f"{name}/edited": name})
        turn.run(f"echo x >> {name}/edited; echo x > {name}/made")

    before = tree(project)
    with history.turn() as turn:
        threads = [threading.Thread(target=work, args=[name]) for name in "pqr"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(turn.recorder.changed_files()) == 6
    history.restore(1)
    assert tree(project) == before


def test_a_stopped_turn_still_records_its_command(history, root):
    with history.turn() as turn, pytest.raises(Cancelled), turn.recorder.observing():
        write_files(root, {"a": "1"})
        turn.cancel.cancel("stop")
        turn.cancel.check()
    assert turn.recorder.changed_files() == ["a"]


def test_a_turn_without_a_command_copies_only_what_it_edits(history, project):
    history.edit({"a.txt": "two"})
    assert len(Store(history.profile).sizes()) == 2


def test_a_turn_that_keeps_no_session_keeps_no_copies(profile, project):
    recorder = History(Database.in_memory(), profile, project).run("echo x > a.txt")
    assert recorder.changed_files() == ["a.txt"]
    assert Store(profile).size == 0
    assert not list(Store(profile).snapshots.glob("*/*"))


def test_a_profile_inside_the_workspace_is_not_copied_into_itself(root):
    profile = Profile(root / "data/profile", root / "data/profile/cache")
    recorder = History(Database.open(profile), profile, root).run("echo x > data/a")
    assert (recorder.changed_files(), recorder.not_covered()) == (["data/a"], [])


def test_a_home_directory_is_copied_only_up_to_a_bound(history, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.setattr(budget, "HOME_BOUNDS", budget.Bounds(entries=100, bytes=1000))
    write_files(root, {"note": "small", "a.jpg": bytes(900), "b.jpg": bytes(950)})
    recorder = history.run("truncate -s0 note *.jpg")
    assert (recorder.changed_files(), recorder.not_covered()) == (["a.jpg", "note"], ["b.jpg"])


def test_too_large_a_tree_is_not_scanned_and_the_user_is_told(history, root, monkeypatch):
    monkeypatch.setattr(budget, "PROJECT_BOUNDS", budget.Bounds(entries=5, bytes=1000))
    write_files(root, {str(number): "x" for number in range(10)})
    with history.turn() as turn:
        turn.run("rm 1")
        turn.run("rm 2")
        turn.edit({"3": "edited"})
    assert (turn.recorder.changed_files(), turn.recorder.not_covered()) == (["3"], ["./"])
    assert [event.level for event in history.events if isinstance(event, Notice)] == ["warning"]
    history.restore(1)
    assert (root / "3").read_text() == "x"


def test_a_long_first_scan_shows_progress_and_the_next_reads_nothing(history, root, monkeypatch):
    monkeypatch.setattr(scan, "is_fresh", lambda *_: False)
    subprocess.run("touch $(seq 1200)", shell=True, cwd=root, check=True)
    history.run("true")
    assert history.events[-1] == Progress("Taking a checkpoint", 1200, 1200)
    history.events.clear()
    assert history.run("echo x > 7").changed_files() == ["7"]
    assert history.events == []


@pytest.mark.parametrize("python", [sys.executable, "/no/such/python"])
def test_a_scan_that_is_shared_among_processes_sees_the_same(project, monkeypatch, python):
    listings = [(str(project), f"a.txt/{NOT_UTF8}/link"), (str(project / "empty"), "")]
    alone = signatures.present_signatures(listings)
    monkeypatch.setattr(signatures, "_FILES_PER_PROCESS", 1)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(sys, "executable", python)
    if os.path.exists(python):
        monkeypatch.delattr(signatures, "_measure")
    assert len(alone) == 2
    assert signatures.present_signatures([*listings, (str(project / "src"), "gone")]) == alone


def test_a_name_changed_only_in_case_is_changed_back(history, root):
    """It bites where the file system ignores case, as on macOS."""
    write_files(root, {"readme": "x", "src/a": "x"})
    before = tree(root)
    history.run("mv readme t; mv t README; mv src t; mv t Src")
    after = tree(root)
    history.restore(1)
    assert tree(root) == before
    history.undo()
    assert tree(root) == after


def test_a_workspace_that_is_removed_and_made_again_is_followed(history, root):
    write_files(root, {"a": "1"})
    before = tree(root)
    with history.turn() as turn:
        turn.run('rm -r "$PWD"')
        with turn.recorder.observing():
            write_files(root, {"b": "2"})
    history.restore(1)
    assert tree(root) == before
