"""`kodik checkpoint`, run as a script would."""

import json

import pytest

from kodik_cli.commands.main import run
from kodik_cli.tree import policy as budget
from tests.support.cli import Run
from tests.support.helpers import wait_until, write_files
from tests.support.jobs import choose_backend
from tests.support.model_server import call, stall


@pytest.fixture
def checkpoint(root, capfd):
    """In this process, which is quicker."""

    def checkpoint(*arguments, code=0):
        capfd.readouterr()
        result = Run(run(["checkpoint", *arguments]), *capfd.readouterr())
        assert result.code == code, result
        return result

    return checkpoint


@pytest.fixture
def two_turns(history, root):
    write_files(root, {"a": "0\n"})
    history.edit({"a": "1\n"}, message="first")
    history.run("mkdir dir empty; echo 2 | tee a dir/b; mkfifo pipe")


def write(name, text):
    return call("edit_file", path=name, old_string="", new_string=text)


def test_list_and_diff(checkpoint, two_turns):
    first, second = checkpoint("list", "--json").json
    assert (first["number"], first["message"], first["files"]) == (1, "first", ["a"])
    assert (second["files"], second["not_covered"]) == (["a", "dir/b"], ["pipe"])
    assert checkpoint("list").out.splitlines()[0] == f"1\t{first['id']}\tfirst\ta"

    diff = checkpoint("diff", second["id"][:8])
    assert "-1\n+2\n" in diff.out and "pipe" in diff.err
    assert checkpoint("diff", "2", "--json").json["patch"] == diff.out


def test_restore_prints_the_message_and_a_dry_run_agrees(checkpoint, two_turns, root):
    rehearsal = checkpoint("restore", "1", "--dry-run", "--json").json
    assert "delete\tdir/b" in checkpoint("restore", "1", "--dry-run").out
    assert (root / "a").read_text() == "2\n"

    done = checkpoint("restore", "1", "--json").json
    assert done == rehearsal
    assert (done["restored"], done["deleted"]) == (["a"], ["dir/b", "empty/"])
    assert (done["conflicts"], done["not_covered"], done["message"]) == ([], ["pipe"], "first")
    assert checkpoint("undo", "--json").json["restored"] == ["a", "dir/b", "empty/"]
    assert checkpoint("restore", "1").out == "first\n"
    assert checkpoint("gc", "--json").json["expired"] == 0


def test_a_conflict_is_exit_6_and_names_the_file(checkpoint, two_turns, root):
    write_files(root, {"a": "mine"})
    refused = checkpoint("restore", "1", code=6)
    assert refused.out == "" and "a: somebody else" in refused.err and "--force" in refused.err
    document = checkpoint("restore", "1", "--json", code=6).json
    assert (document["status"], document["exit_code"]) == ("failed", 6)
    assert (document["conflicts"], document["restored"]) == (["a"], [])
    assert "undo" in checkpoint("restore", "1", "--force").err


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["restore", "0"], 3),
        (["restore", "3"], 3),
        (["diff", ""], 3),
        (["undo"], 3),
        (["restore", "1", "--files-only", "--chat-only"], 2),
        (["restore", "1", "--files-only", "--message", "x"], 2),
        (["restore", "1", "--message", " "], 2),
        (["restore", "1", "--message", "x", "--mode", "nonsense"], 2),
        (["restore", "1", "--edit", "--no-input"], 2),
    ],
)
def test_a_wrong_request_touches_nothing(checkpoint, two_turns, history, root, arguments, code):
    assert checkpoint(*arguments, code=code).err.startswith("error: ")
    assert ((root / "a").read_text(), len(history.messages)) == ("2\n", 2)


def test_an_edited_message_is_sent_in_the_old_ones_mode(kodik, server, root):
    server.script(write("a", "old"), "Done.", "It is old.", "It is short.")
    kodik("ask", "write a")
    kodik("ask", "-c", "--mode", "ask", "how old is it")
    # The editor saves as Notepad does.
    editor = r"""sh -c 'printf "\357\273\277%s\r\n" "$(sed s/old/long/ "$0")" > "$0"'"""
    result = kodik("checkpoint", "restore", "2", "--edit", "--json", env={"EDITOR": editor}).json
    assert (result["answer"], result["mode"]) == ("It is short.", "ask")
    messages = [entry["message"] for entry in kodik("checkpoint", "list", "--json").json]
    assert messages == ["write a", "how long is it"]


@pytest.mark.parametrize("editor", ["false", "cp /dev/null"])
def test_a_failed_or_emptied_edit_restores_nothing(kodik, two_turns, root, editor):
    kodik("checkpoint", "restore", "1", "--edit", env={"EDITOR": editor}, code=2)
    assert (root / "a").read_text() == "2\n"


def test_an_edited_message_outlives_a_conflict(kodik, two_turns, root):
    write_files(root, {"a": "mine"})
    editor = {"EDITOR": "echo much thought >"}
    assert "much thought" in kodik("checkpoint", "restore", "1", "--edit", env=editor, code=6).err


def test_a_new_message_stops_the_running_turn_and_the_queue_is_held(kodik, server, root):
    server.script(write("a", "wrong"), stall(), write("b", "right"), "Done.")
    running = kodik.start("ask", "write a")
    wait_until(server.stalled.is_set)
    kodik("queue", "add", "then test it")

    assert kodik("checkpoint", "restore", "1", "--message", "write b").out == "Done.\n"
    running.finish(130)
    assert [path.name for path in root.iterdir() if path.is_file()] == ["b"]
    assert "write a" not in json.dumps(server.requests[-1].body)
    assert [item["state"] for item in kodik("queue", "list", "--json").json] == ["held"]


def test_a_turn_with_checkpoints_off_is_never_passed_off_as_restored(
    kodik, checkpoint, server, root
):
    server.script(call("shell", command="echo x > a"), "Done.")
    kodik("ask", "--yes", "write a", env={"KODIK_CHECKPOINTS": "false"})
    assert checkpoint("list", "--json").json[0]["recorded"] is False
    assert "checkpoints were off" in checkpoint("restore", "1", code=6).err
    assert "checkpoints were off" in checkpoint("diff", "1").err
    checkpoint("restore", "1", "--chat-only")
    assert (root / "a").exists()


def test_a_copy_of_a_session_cannot_take_back_the_originals_files(
    kodik, checkpoint, two_turns, history, root
):
    copy = kodik("session", "duplicate", history.id, "--json").json["id"]
    assert "a copy" in checkpoint("restore", "1", "-s", copy, code=6).err
    assert checkpoint("restore", "1", "-s", copy, "--force", "--json").json["restored"] == []
    assert ((root / "a").read_text(), len(history.messages)) == ("2\n", 2)


@pytest.mark.parametrize("cause", ["too large", "switched off"])
def test_with_no_checkpoint_a_removal_asks_and_the_rest_runs(cli, server, root, monkeypatch, cause):
    choose_backend(monkeypatch, "auto")
    write_files(root, {f"Documents/{number}": "x" for number in range(10)})
    if cause == "too large":
        monkeypatch.setattr(budget, "PROJECT_BOUNDS", budget.Bounds(entries=5, bytes=1000))
    else:
        cli("config", "set", "checkpoints", "false")
    server.script(call("shell", command="rm -rf Documents"), "I could not.")
    result = cli("ask", "--json", "tidy up", code=4).json
    assert (root / "Documents/1").exists() and result["not_covered"] == []
    server.script(call("shell", command="ls Documents > list"), "Done.")
    cli("ask", "list them")
    assert (root / "list").exists()
