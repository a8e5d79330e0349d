"""Conflicts, the conversation, and restores that follow one another."""

import os
import shutil
import sqlite3
import zlib
from contextlib import closing

import pytest

from kodik_cli.errors import ConflictError, NotFoundError, StorageError, UsageError
from kodik_cli.profile.blobs import digest_of
from kodik_cli.runtime import restore
from kodik_cli.runtime.restore import RefusedError
from kodik_cli.sessions.log import SessionLog
from kodik_cli.sessions.records import Outcome, Prompt
from tests.support.helpers import write_files
from tests.support.history import tree


@pytest.fixture
def three_turns(history, root):
    write_files(root, {"a": "0"})
    for number in "123":
        history.edit({"a": number, f"only{number}": number}, message=number)


def contents(root):
    return {path.name: path.read_text() for path in root.iterdir() if path.is_file()}


def test_a_restore_rewinds_files_and_conversation(history, root, three_turns):
    assert history.restore(2).checkpoint.prompt.typed == "2"
    assert (contents(root), history.messages) == ({"a": "1", "only1": "1"}, ["1"])
    history.restore(1)
    assert (contents(root), history.messages) == ({"a": "0"}, [])


def test_a_file_in_somebody_elses_folder_is_restored_in_place(history, root, monkeypatch):
    write_files(root, {"a": "old"})
    history.edit({"a": "longer and new"})
    inode, stranger = (root / "a").stat().st_ino, os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: stranger)
    monkeypatch.setattr(os, "access", lambda path, mode: path != str(root))
    history.restore(1)
    assert (contents(root), (root / "a").stat().st_ino) == ({"a": "old"}, inode)


def test_undos_go_back_through_restores_until_there_is_none(history, root, three_turns):
    end = tree(root)
    history.restore(3)
    history.restore(1)
    history.undo()
    assert (contents(root)["a"], history.messages) == ("2", ["1", "2"])
    history.undo()
    assert (tree(root), history.messages) == (end, ["1", "2", "3"])
    with pytest.raises(NotFoundError):
        history.undo()


def test_changes_left_by_chat_only_belong_to_the_earlier_checkpoints(history, root, three_turns):
    history.restore(2, files=False)
    assert (contents(root)["a"], history.messages) == ("3", ["1"])
    history.edit({"a": "4"})
    history.restore(2)
    assert contents(root)["a"] == "3"
    history.restore(1)
    assert contents(root) == {"a": "0"}


def test_after_files_only_a_later_checkpoint_brings_the_files_forward(history, root, three_turns):
    history.restore(1, chat=False)
    assert (contents(root), history.messages) == ({"a": "0"}, ["1", "2", "3"])
    history.restore(3)
    assert contents(root) == {"a": "2", "only1": "1", "only2": "2"}


def test_a_restore_that_does_nothing_does_not_hide_the_last_one(history, root, three_turns):
    history.restore(1, chat=False)
    history.restore(1, chat=False)
    history.undo()
    assert contents(root)["a"] == "3"


def test_an_undo_takes_newer_turns_with_it_and_can_bring_them_back(history, root, three_turns):
    old = tree(root)
    history.restore(2)
    history.edit({"a": "new", "b": "new"}, message="new")
    new = tree(root)
    for _ in range(2):
        history.undo()
        assert (tree(root), history.messages) == (old, ["1", "2", "3"])
        history.undo()
        assert (tree(root), history.messages) == (new, ["1", "new"])


def test_undoing_files_only_keeps_newer_turns(history, root, three_turns):
    history.restore(3, chat=False)
    history.edit({"b": "4"}, message="4")
    history.undo()
    assert (contents(root)["a"], contents(root)["b"], history.messages[-1]) == ("3", "4", "4")


@pytest.mark.parametrize("meddle", ["echo mine > a", "rm a", "chmod 600 a", "rm a; mkdir a"])
def test_a_change_since_stops_everything_and_force_can_be_undone(
    history, root, three_turns, meddle
):
    os.system(meddle)
    mine = tree(root)
    with pytest.raises(RefusedError):
        history.restore(1)
    assert (tree(root), len(history.messages)) == (mine, 3)

    history.restore(1, force=True)
    assert contents(root) == {"a": "0"}
    history.undo()
    assert tree(root) == mine
    assert list(history.conflicts(1)) == ["a"]


def test_a_change_between_two_turns_is_a_conflict_only_for_the_earlier(history, root):
    history.edit({"a": "1"})
    write_files(root, {"a": "1 mine"})
    history.edit({"a": "1 mine 2"})
    assert (list(history.conflicts(1)), history.conflicts(2)) == (["a"], {})


def test_a_file_that_was_taken_back_is_the_users_again(history, root, three_turns):
    history.restore(1, chat=False)
    write_files(root, {"a": "mine", "only1": "mine"})
    history.edit({"a": "4"})
    history.restore(1)
    assert contents(root) == {"a": "mine", "only1": "mine"}


def test_a_conflict_that_was_forced_does_not_come_up_again(history, root, three_turns):
    write_files(root, {"a": "mine"})
    history.restore(3, force=True)
    assert history.conflicts(1) == {}


def test_an_undo_minds_changes_since_and_a_forced_one_can_be_undone(history, root, three_turns):
    history.restore(1)
    write_files(root, {"a": "mine"})
    with pytest.raises(RefusedError):
        history.undo()
    history.undo(force=True)
    assert contents(root)["a"] == "3"
    history.undo()
    assert contents(root) == {"a": "mine"}


def test_another_sessions_work_is_left_alone(history, other, root):
    history.edit({"ours": "1", "both": "1"})
    other.edit({"theirs": "2", "both": "2"})
    assert list(history.conflicts(1)) == ["both"]
    other.restore(1)
    other.edit({"theirs": "3"})
    history.restore(1)
    assert contents(root) == {"theirs": "3"}


def test_a_created_folder_stays_for_the_users_file_in_it(history, root):
    history.run("mkdir -p made/deep made/gone; echo x > made/deep/ours")
    write_files(root, {"made/deep/mine": "x"})
    history.restore(1)
    assert set(tree(root)) == {".kodik", "made", "made/deep", "made/deep/mine"}


def test_the_users_file_in_a_folder_that_must_go_is_a_conflict(history, root):
    write_files(root, {"a": "file"})
    history.run("rm a; mkdir a")
    write_files(root, {"a/deep/mine": "x"})
    mine = tree(root)
    assert list(history.conflicts(1)) == ["a/deep", "a/deep/mine"]
    history.restore(1, force=True)
    assert contents(root) == {"a": "file"}
    history.undo()
    assert tree(root) == mine


def test_a_restore_does_not_write_through_a_link(history, root, tmp_path):
    write_files(root, {"src/a": "1"})
    history.run("rm src/a")
    (root / "src").rmdir()
    (tmp_path / "elsewhere").mkdir()
    (root / "src").symlink_to(tmp_path / "elsewhere")
    assert list(history.conflicts(1)) == ["src"]
    history.restore(1, force=True)
    assert (root / "src/a").read_text() == "1"
    assert tree(tmp_path / "elsewhere") == {}


def test_a_workspace_that_is_gone_comes_back_only_into_a_new_folder(history, root):
    write_files(root, {"src/a": "1"})
    before = tree(root)
    history.run('rm -r "$PWD"')
    with pytest.raises(UsageError, match="is gone"):
        history.restore(1, force=True)
    root.mkdir()
    history.restore(1)
    assert tree(root) == before


def test_not_even_force_replaces_what_cannot_be_copied(history, root, three_turns):
    (root / "a").unlink()
    os.mkfifo(root / "a")
    with pytest.raises(RefusedError):
        history.restore(1, force=True)
    assert (root / "only1").exists()


@pytest.mark.parametrize("damage", [b"garbage", zlib.compress(b"another"), None])
def test_every_copy_is_checked_before_a_file_is_touched(history, root, three_turns, damage):
    with closing(sqlite3.connect(history.profile.root / "checkpoints/contents.db")) as store, store:
        if damage:
            store.execute(
                "UPDATE contents SET data = ? WHERE digest = ?", (damage, digest_of(b"0"))
            )
        else:
            store.execute("DELETE FROM contents")
    end = tree(root)
    with pytest.raises(StorageError, match="missing or damaged"):
        history.restore(1)
    assert (tree(root), len(history.messages)) == (end, 3)


def test_a_save_made_during_a_restore_is_not_overwritten(history, root, three_turns, monkeypatch):
    monkeypatch.setattr(restore, "verify_copies", lambda *_: write_files(root, {"a": "mine"}))
    with pytest.raises(ConflictError, match="has just changed"):
        history.restore(1)
    assert contents(root)["a"] == "mine"


def test_a_restore_does_not_need_the_snapshots(history, root):
    history.run("echo x > a")
    shutil.rmtree(history.profile.root / "checkpoints/snapshots")
    history.restore(1)
    assert contents(root) == {}


def test_an_undo_tells_of_newer_turns_that_it_could_not_take_back(history, three_turns):
    history.restore(3)
    log = SessionLog(history.database, history.id)
    log.append("unrecorded", Prompt("4", "4", "/"), Outcome({"changed_files": ["b"]}))
    assert history.undo().unrecorded == ["unrecorded"]
