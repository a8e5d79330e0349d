"""Edits beside other writers, and processes that die at any line of one."""

import fcntl
import os
import resource
import signal
import sys
import threading
from itertools import count

import pytest

from kodik_cli.cancel import CancelToken
from kodik_cli.editing import write_steps, writing
from kodik_cli.editing.residue import clear_residue
from kodik_cli.editing.write_steps import Write
from kodik_cli.editing.write_steps import exchange as real_exchange
from kodik_cli.editing.write_steps import move as real_move
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import ConflictError, ToolError
from kodik_cli.profile.paths import Profile
from tests.support.helpers import write_files
from tests.support.history import History, tree
from tests.support.tools import Toolbox

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs leases and renameat2")
EDIT = {"path": "a", "old_string": "one", "new_string": "one edited"}


@pytest.fixture
def said():
    return []


@pytest.fixture
def tools(workspace, profile, said):
    return Toolbox(workspace, profile, emit=lambda notice: said.append(notice.text))


@pytest.fixture
def next_run(workspace, profile, tools):
    return lambda: clear_residue(workspace, profile.write_logs, CancelToken(), tools.context.emit)


@pytest.fixture
def history(database, profile, root):
    return History(database, profile, root)


def fork(action):
    if pid := os.fork():
        return pid
    try:
        action()
        os._exit(0)
    finally:
        os._exit(1)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def around_exchange(monkeypatch, before=lambda: None, after=lambda: None):
    """Another program acts in the very instant of the first exchange."""

    def exchange(scratch, path):
        monkeypatch.setattr(write_steps, "exchange", real_exchange)
        before()
        real_exchange(scratch, path)
        after()

    monkeypatch.setattr(write_steps, "exchange", exchange)


def save_by_rename(path, text):
    path.with_name("swap").write_text(text)
    path.with_name("swap").replace(path)


def kept(profile):
    return [path.read_text() for path in profile.base.glob("replaced/*/*")]


@pytest.mark.parametrize("is_linked", [False, True])
def test_edits_from_several_profiles_all_land(root, workspace, tmp_path, is_linked):
    def edit(name):
        tools = Toolbox(workspace, Profile(tmp_path / name, tmp_path / "cache"))
        for number in range(10):
            tools("edit_file", path="a", old_string="end", new_string=f"{name}{number} end")

    write_files(root, {"a": "end"})
    if is_linked:
        (root / "twin").hardlink_to(root / "a")
    children = [fork(lambda name=name: edit(name)) for name in "pqrs"]
    assert list(map(exit_code, children)) == [0] * 4
    assert len(set((root / "a").read_text().split())) == 41


@pytest.mark.parametrize("has_exchange", [True, False])
@pytest.mark.parametrize("save", [save_by_rename, lambda path, text: path.write_text(text)])
def test_a_save_in_the_last_instant_is_built_upon(root, tools, monkeypatch, save, has_exchange):
    write_files(root, {"a": "one"})
    if not has_exchange:
        monkeypatch.setattr(write_steps, "_renameat2", None)
    around_exchange(monkeypatch, before=lambda: save(root / "a", "one saved"))
    tools("edit_file", **EDIT)
    assert (root / "a").read_text() == "one edited saved"
    assert set(tree(root)) == {".kodik", "a"}


@on_linux
def test_a_save_that_has_only_opened_the_file_is_waited_for(root, tools, monkeypatch):
    def begin_saving():
        descriptor = os.open(root / "a", os.O_WRONLY | os.O_APPEND)
        threading.Timer(
            0.1, lambda: (os.write(descriptor, b" saved"), os.close(descriptor))
        ).start()

    write_files(root, {"a": "one"})
    around_exchange(monkeypatch, before=begin_saving)
    tools("edit_file", **EDIT)
    assert (root / "a").read_text() == "one edited saved"


@on_linux
def test_a_file_that_stays_open_keeps_its_writer(root, tools):
    write_files(root, {"a": "one"})
    with (root / "a").open("a") as log:
        tools("edit_file", **EDIT)
        log.write(" logged")
    assert (root / "a").read_text() == "one edited logged"


def test_a_save_that_cannot_be_put_back_is_kept(root, profile, tools, monkeypatch):
    write_files(root, {"a": "one"})
    saves = (lambda text=text: save_by_rename(root / "a", text) for text in ("first", "second"))
    around_exchange(monkeypatch, *saves)
    with pytest.raises(ToolError, match=r"changed a during the edit.*That version is in"):
        tools("edit_file", **EDIT)
    assert ((root / "a").read_text(), kept(profile)) == ("second", ["first"])


def test_a_file_that_appears_meanwhile_is_not_replaced(root, tools, monkeypatch):
    def move(source, target):
        target.write_text("mine")
        real_move(source, target)

    monkeypatch.setattr(write_steps, "move", move)
    with pytest.raises(ToolError, match="have not read it"):
        tools("edit_file", path="a", old_string="", new_string="new")
    assert (root / "a").read_text() == "mine"


def test_the_wait_for_a_lock_is_bounded(root, tools, monkeypatch):
    write_files(root, {"a": "one"})
    monkeypatch.setattr(writing, "LOCK_SECONDS", 0.05)
    with (root / "a").open() as file, pytest.raises(ToolError, match="locked by another process"):
        fcntl.flock(file, fcntl.LOCK_EX)
        tools("edit_file", **EDIT)


@pytest.mark.parametrize("has_exchange", [True, False])
def test_a_kill_at_any_system_call_leaves_all_or_nothing(
    root, workspace, profile, next_run, said, monkeypatch, has_exchange
):
    def write(writes, fatal=None):
        calls = count()

        def watch(frame, event, function):
            is_write = getattr(function, "__name__", "") in (
                *("open", "write", "pwrite", "ftruncate", "mkdir", "unlink", "replace", "link"),
                *("rename", "writelines", "flush"),
            )
            if event == "c_return" and is_write and next(calls) == fatal:
                die()

        writer = Writer(workspace, profile.write_logs, CancelToken(), said.append)
        with writer.locked([write.path for write in writes]):
            sys.setprofile(None if fatal is None else watch)
            writer.write(writes, durable=False)

    if not has_exchange:
        monkeypatch.setattr(write_steps, "_renameat2", None)
    write_files(root, {"swapped": "old", "linked": "old and long", "deleted": "old", "sub/x": ""})
    (root / "twin").hardlink_to(root / "linked")
    writes = [
        Write(root / "swapped", b"old", b"new"),
        Write(root / "linked", b"old and long", b"new"),
        Write(root / "deleted", b"old", None),
        Write(root / "sub/created", None, b"new"),
    ]
    before = tree(root)
    write(writes)
    after, endings = tree(root), set()
    for fatal in count():
        if tree(root) == after:
            write([Write(path, new, old) for path, old, new, *_ in writes])
        if exit_code(fork(lambda fatal=fatal: write(writes, fatal))) == 0:
            break
        was_clean = tree(root) in (before, after)
        said.clear()
        next_run()
        assert tree(root) in (before, after) and not any(profile.write_logs.iterdir())
        assert was_clean or "was killed while it wrote swapped, linked" in said[0]
        endings |= {(text.rpartition(". ")[2], tree(root) == after) for text in said}
    assert endings == {
        ("The edit was not made.", False),
        ("The part that was written is taken back.", False),
        ("The edit is complete.", True),
    }


def kill_half_way(root, tools, monkeypatch):
    def edit():
        around_exchange(monkeypatch, after=die)
        new = {"path": "new/c", "old_string": "", "new_string": "c"}
        tools("edit_files", edits=[EDIT, EDIT | {"path": "b"}, new])

    write_files(root, {"a": "one", "b": "one"})
    before = tree(root)
    assert exit_code(fork(edit)) == -signal.SIGKILL and (root / "a").read_text() == "one edited"
    return before


def test_the_next_edit_does_not_build_on_half_of_one(root, tools, monkeypatch, said):
    before = kill_half_way(root, tools, monkeypatch)
    tools("edit_file", **EDIT | {"new_string": "two"})
    assert (root / "a").read_text() == "two" and set(tree(root)) == set(before)
    assert "taken back" in said[0]


def test_work_done_since_a_kill_is_left_alone(root, profile, tools, monkeypatch, next_run, said):
    kill_half_way(root, tools, monkeypatch)
    write_files(root, {"a": "one edited further", "b": "one edited"})
    next_run()
    assert [(root / name).read_text() for name in "ab"] == ["one edited further", "one edited"]
    assert "a has changed since" in said[0] and kept(profile) == ["one"]


def test_a_save_displaced_by_a_killed_edit_is_put_back(root, tools, monkeypatch, next_run):
    def edit():
        around_exchange(monkeypatch, lambda: save_by_rename(root / "a", "saved"), die)
        tools("edit_file", **EDIT)

    write_files(root, {"a": "one"})
    assert exit_code(fork(edit)) == -signal.SIGKILL
    next_run()
    assert (root / "a").read_text() == "saved"


def test_a_torn_file_is_mended(root, tools, next_run):
    def edit():
        pwrite = os.pwrite
        os.pwrite = lambda descriptor, data, at: die(pwrite(descriptor, data[:8], at))
        tools("edit_file", **EDIT)

    write_files(root, {"a": "one, and all the rest"})
    (root / "twin").hardlink_to(root / "a")
    assert exit_code(fork(edit)) == -signal.SIGKILL
    assert (root / "a").read_text() == "one edit all the rest"
    (root / "twin").unlink()
    next_run()
    assert (root / "a").read_text() == "one, and all the rest"


def test_only_an_old_scratch_file_of_settings_or_memory_is_removed(root, next_run, said):
    old, fresh = ".kodik/memory/.kodik-0123456789ab.tmp", ".kodik/.kodik-ba9876543210.tmp"
    write_files(root, {old: "", fresh: ""})
    os.utime(root / old, (0, 0))
    next_run()
    assert (root / fresh).exists() and not (root / old).exists() and old in said[0]


def test_the_next_run_says_what_it_cleaned_up(root, tools, monkeypatch, cli):
    before = kill_half_way(root, tools, monkeypatch)
    assert (
        "killed while it wrote a, b, new/c" in cli("tools", "run", "glob", '{"pattern": "*"}').err
    )
    assert tree(root) == before


def edit_in_a_turn(history, workspace, profile, **edit):
    with history.turn() as turn, turn.recorder.editing([history.root / "a"]):
        Toolbox(workspace, profile, expect_writes=turn.recorder.expect)("edit_file", **edit)


def test_a_restore_keeps_a_save_made_just_before_the_edit(
    root, history, workspace, profile, monkeypatch
):
    write_files(root, {"a": "one"})
    around_exchange(monkeypatch, before=lambda: save_by_rename(root / "a", "one saved"))
    edit_in_a_turn(history, workspace, profile, **EDIT)
    history.restore(1)
    assert (root / "a").read_text() == "one saved"


def test_a_save_just_after_the_edit_is_not_the_turns(
    root, history, workspace, profile, monkeypatch
):
    write_files(root, {"a": "one"})
    around_exchange(monkeypatch, after=lambda: save_by_rename(root / "a", "one edited saved"))
    edit_in_a_turn(history, workspace, profile, **EDIT)
    assert list(history.conflicts(1)) == ["a"]


def test_a_save_in_the_last_instant_of_a_restore_stays(root, history, monkeypatch):
    write_files(root, {"a": "one"})
    history.edit({"a": "two"})
    around_exchange(monkeypatch, before=lambda: save_by_rename(root / "a", "two saved"))
    with pytest.raises(ConflictError, match="just changed"):
        history.restore(1)
    assert (root / "a").read_text() == "two saved"


def test_an_edit_may_have_more_files_than_the_process_had_descriptors(root, workspace, profile):
    write_files(root, {str(number): "old" for number in range(150)})
    paths = sorted(root.glob("[0-9]*"))

    def edit_all():
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard))
        writer = Writer(workspace, profile.write_logs, CancelToken(), print)
        with writer.locked(paths):
            writer.write([Write(path, b"old", b"new") for path in paths], durable=False)

    assert exit_code(fork(edit_all)) == 0
    assert {path.read_text() for path in paths} == {"new"}
