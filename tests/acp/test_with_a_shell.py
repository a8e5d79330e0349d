"""One session, from the editor and from a shell."""

from pathlib import Path

import pytest

from tests.support.helpers import wait_until
from tests.support.model_server import call, stall

pytestmark = pytest.mark.slow


def status(cli):
    [session] = cli("session", "list", "--json").json
    return session["status"], session["outcome"]


def test_nothing_is_lost_when_the_editor_closes(open_editor, server, root, tmp_path, cli):
    outside = tmp_path / "outside.txt"
    server.script(call("edit_file", path="a.txt", old_string="", new_string="one\n"), stall("Half"))
    editor = open_editor()
    session = editor.new(root)
    editor.begin_prompt(session, "first")
    assert server.stalled.wait(60)
    cli("queue", "add", "-s", session, "second")
    editor.close()
    assert editor.wait() == 0 and status(cli) == ("idle", "stopped")
    server.script(
        call("edit_file", path="b.txt", old_string="", new_string="two\n"), "Second done."
    )
    cli("queue", "run", "-s", session)
    cli("checkpoint", "restore", "2", "-s", session, "--yes")
    assert (root / "a.txt").exists() and not (root / "b.txt").exists()

    # A turn that awaits an approval outlives the editor.
    editor = open_editor()
    editor.load(session, root)
    assert editor.text(session, "user_message_chunk") == "first"
    server.script(
        call("edit_file", path=str(outside), old_string="", new_string="yes\n"),
        "Third done.",
        "Fourth done.",
    )
    editor.begin_prompt(session, "third")
    editor.asked()
    editor.close()
    editor.asked("$/cancel_request")
    assert status(cli)[0] == "awaiting_approval"
    cli("session", "approve", session)
    assert editor.wait() == 0 and outside.read_text() == "yes\n"
    assert status(cli) == ("idle", "done")


def test_the_editor_joins_a_turn_that_runs_elsewhere(
    open_editor, server, root, tmp_path, kodik, cli
):
    outside = tmp_path / "outside.txt"
    server.script(
        ["Writing.", call("edit_file", path=str(outside), old_string="", new_string="yes\n")],
        stall("Wrote"),
    )
    shell = kodik.start("ask", "--wait-approval", "write it")
    editor = open_editor()
    wait_until(lambda: [s for s in cli("session", "list", "--json").json if "await" in s["status"]])
    [session] = [each["sessionId"] for each in editor.call("session/list")["sessions"]]
    editor.load(session, root)
    editor.choose(editor.asked(), "yes")
    assert server.stalled.wait(60)
    server.script("Mine.")
    prompt = editor.begin_prompt(session, "and mine")
    wait_until(lambda: "is queued" in editor.text(session))
    server.release()
    assert editor.result(prompt) == {"stopReason": "end_turn"}
    shell.finish()
    text = editor.text(session)
    assert [text.count(part) for part in ("Writing.", "Wrote", "Mine.")] == [1, 1, 1]
    assert editor.text(session, "user_message_chunk") == "write it" and outside.exists()

    # A signal stops even a turn that waits, and what waited has not run.
    wait_until(lambda: status(cli)[0] == "idle")
    server.script(call("edit_file", path=str(tmp_path / "never"), old_string="", new_string="no\n"))
    editor.begin_prompt(session, "again")
    editor.asked()
    editor.process.terminate()
    assert editor.process.wait(60) == 143 and status(cli) == ("idle", "stopped")
    assert editor.process.stderr.read() and not (tmp_path / "never").exists()


def test_a_shell_steers_and_queues_and_the_editor_stops_its_turn(
    open_editor, server, root, cli, kodik
):
    editor = open_editor("--yes")
    session = editor.new(root)
    waits = "echo started; until [ -e go ]; do sleep 0.05; done; rm go"
    server.script(call("shell", command=waits), "Steered.", "Queued.")
    prompt = editor.begin_prompt(session, "run")
    wait_until(lambda: "started" in str(editor.updates(session, "tool_call_update")))
    cli("queue", "add", "-s", session, "--steer", "this way")
    cli("queue", "add", "-s", session, "then that")
    (root / "go").touch()
    assert editor.result(prompt) == {"stopReason": "end_turn"}
    assert editor.text(session) == "Steered.Queued."
    assert editor.text(session, "user_message_chunk") == "this waythen that"

    server.script(stall("Elsewhere"))
    shell = kodik.start("ask", "-s", session, "slow")
    assert server.stalled.wait(60)
    editor.call("session/resume", sessionId=session, cwd=str(root))
    wait_until(lambda: editor.text(session) == "Steered.Queued.Elsewhere")
    editor.cancel(session)
    shell.finish(130)
    wait_until(lambda: "Stopped." in editor.text(session))

    server.script("Afresh.")
    cli("checkpoint", "restore", "1", "-s", session, "--yes")
    editor.prompt(session, "again")
    assert "A restore has taken messages back" in editor.text(session)

    # A message that waits behind another process's turn outlives the editor.
    server.stalled.clear()
    server.script(stall("Busy"), "Answered.")
    shell = kodik.start("ask", "-s", session, "slow")
    assert server.stalled.wait(60)
    editor.begin_prompt(session, "when you can")
    wait_until(lambda: "is queued" in editor.text(session))
    editor.close()
    assert editor.wait() == 0
    server.release()
    shell.finish()
    assert cli("session", "wait", session, "--json").json["answer"] == "Answered."


def test_a_killed_server_loses_nothing(open_editor, server, root, cli):
    server.script(call("edit_file", path="a.txt", old_string="", new_string="one\n"), stall())
    editor = open_editor()
    session = editor.new(root)
    editor.begin_prompt(session, "first")
    assert server.stalled.wait(60)
    editor.process.kill()
    editor = open_editor()
    editor.load(session, root)
    [edit] = editor.updates(session, "tool_call_update")
    assert edit["content"][0]["newText"] == "one\n"
    server.script("Going on.")
    assert editor.prompt(session, "go on") == "end_turn"
    cli("checkpoint", "restore", "1", "--yes")
    assert not (root / "a.txt").exists()


def test_an_answer_that_is_checked_is_shown_once(open_editor, server, root, profile):
    profile.root.mkdir(parents=True, exist_ok=True)
    (profile.root / "config.toml").write_text('check = "true"\n')
    server.script(call("edit_file", path="a.txt", old_string="", new_string="a\n"), "All done.")
    editor = open_editor()
    editor.prompt(session := editor.new(root), "go")
    assert "Verified" in editor.text(session) and editor.text(session).count("All done.") == 1


def test_a_mention_finds_a_file_of_the_sessions_tmp(open_editor, server, root, profile):
    server.respond = "Seen."
    editor = open_editor()
    editor.prompt(session := editor.new(root), "hello")
    profile.scratch(session).mkdir(parents=True, exist_ok=True)
    (notes := profile.scratch(session) / f"kodik-test-{session}.txt").write_text("notes\n")
    editor.prompt(session, f"see @/tmp/{notes.name}")
    # A file that the message names is delivered to the machine's /tmp.
    Path("/tmp", notes.name).unlink(missing_ok=True)
    assert str(notes) in server.requests[-1].last
