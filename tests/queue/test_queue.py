import json
import shutil
import signal
import subprocess
import sys

import pytest

from kodik_cli.runtime.control import take_over
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.records import ApprovalAsked
from tests.support.cli import TIMEOUT
from tests.support.helpers import wait_until, write_files
from tests.support.model_server import call, failure, stall
from tests.support.sessions import Conversation


@pytest.fixture
def echo(server):
    server.respond = lambda request: f"re: {request.last}"


@pytest.fixture
def idle(cli, echo):
    return cli("ask", "start", "--json").json["session_id"]


@pytest.fixture
def busy(kodik, server, echo):
    """A piped `ask` whose model has not answered yet."""
    server.script(stall("First."))
    process = kodik.start("ask", "start")
    assert server.stalled.wait(TIMEOUT)
    return process


def queued(cli):
    return [(item["text"], item["state"]) for item in cli("queue", "list", "--json").json]


def typed(cli):
    messages = cli("session", "read", "last", "--json").json["messages"]
    return [message["content"] for message in messages if message["role"] == "user"]


def test_items_wait_on_an_idle_session_and_then_run_in_order(cli, idle, profile):
    assert "queue run" in cli("queue", "add", "one").err
    cli("queue", "add", "-s", idle, "two")
    stored = json.loads((profile.root / "tasks" / idle / "queued_messages.json").read_text())
    assert [item["draft"]["text"] for item in stored["items"]] == ["one", "two"]
    assert cli("queue", "add", "three", "--run").out == "re: one\nre: two\nre: three\n"
    assert queued(cli) == []


def test_items_can_be_edited_removed_and_cleared(cli, idle, root):
    write_files(root, {"a.py": "", "b.py": "", "c.py": ""})
    first = cli("queue", "add", "see", "@a.py", "-a", "b.py").out.strip()
    cli("queue", "add", "two")
    edited = cli("queue", "edit", first, "look at", "@c.py", "--json").json
    assert sorted(each["target"] for each in edited["attachments"]) == ["b.py", "c.py"]
    cli("queue", "remove", "2")
    assert queued(cli) == [("look at @c.py", "pending")]
    cli("queue", "remove", "2", code=3)
    cli("queue", "clear")
    cli("queue", "send", code=3)


def test_a_key_makes_adding_idempotent_even_after_a_run_a_removal_or_a_restore(cli, idle):
    for _ in range(2):
        cli("queue", "add", "--id", "k1", "once")
    cli("queue", "add", "--id", "k1", "other", code=6)
    cli("queue", "add", "--id", "", "no key", code=2)
    cli("queue", "add", "--id", "k2", "never")
    cli("queue", "remove", "k2")
    cli("queue", "run")
    assert typed(cli) == ["start", "once"]
    cli("checkpoint", "restore", "2")
    assert cli("queue", "add", "--id", "k1", "once", "--json").json["added"] is False
    cli("queue", "add", "--id", "k2", "never")
    assert queued(cli) == []


@pytest.mark.parametrize(
    ("reply", "code"),
    [(failure(400, "no"), 1), (call("ask_questions", questions=[{"question": "Eh?"}]), 5)],
)
def test_a_failed_or_questioning_turn_leaves_the_rest_waiting(cli, idle, server, reply, code):
    cli("queue", "add", "one")
    cli("queue", "add", "two")
    server.script(reply)
    cli("queue", "run", code=code)
    assert queued(cli) == [("two", "pending")]


@pytest.mark.slow
def test_a_turn_that_fails_its_check_leaves_the_rest_waiting(cli, idle):
    cli("queue", "add", "add the new API", "--check", "false")
    cli("queue", "add", "remove the old API")
    cli("queue", "run", code=8)
    assert queued(cli) == [("remove the old API", "pending")]
    cli("session", "wait", idle, code=8)


def test_an_item_that_cannot_be_sent_is_held_with_the_reason(cli, idle):
    source = cli("ask", "--name", "source", "hello", "--json").json["session_id"]
    item = cli("queue", "add", "-s", idle, "as in", f"@session:{source}").out.strip()
    cli("session", "delete", source, "--yes")
    assert "retry" in cli("queue", "run", code=3).err.lower()
    assert cli("queue", "list", "--json").json[0]["state"] == "held"
    cli("session", "wait", idle, "--item", item, code=3)


def test_an_item_runs_with_its_own_options_and_never_the_runners(
    cli, idle, server, root, monkeypatch
):
    touch = call("shell", command="touch made", unsandboxed=True)
    cli("queue", "add", "plain")
    cli("queue", "add", "--mode", "ask", "-m", "other", "read only")
    cli("queue", "add", "--yes", "trusted")
    monkeypatch.setenv("KODIK_ALLOW", "*")
    server.script(touch, "Denied.", "Read.", touch, "Made.")
    turns = cli("queue", "run", "--json", code=4).json["turns"]
    assert [(turn["status"], turn["mode"], turn["model"]) for turn in turns] == [
        ("denied", "code", "scripted"),
        ("done", "ask", "other"),
        ("done", "code", "scripted"),
    ]
    assert turns[2]["changed_files"] == ["made"]


def test_a_busy_session_queues_an_ask_and_each_prints_its_own_answer(cli, kodik, server, busy):
    cli("ask", "-c", "--no-queue", "no", code=6)
    cli("ask", "-c", "--timeout", "0.01", "too late", code=7)
    cli("queue", "add", "second")
    third = kodik.start("ask", "-c", "third", "--events")
    wait_until(lambda: len(queued(cli)) == 2)
    detached = cli("ask", "-c", "--detach", "fourth", "--json").json
    assert cli("session", "status", "last", "--json").json["queued"] == 3
    server.release()
    assert busy.finish().out == "First.\n"
    events = third.finish().events
    assert (events[0]["type"], events[-1]["answer"]) == ("session", "re: third")
    assert cli("session", "wait", "last", "--item", detached["item"]).out == "re: fourth\n"
    cli("session", "wait", "last")
    assert typed(cli) == ["start", "second", "third", "fourth"]


def test_stop_leaves_the_queue_and_frees_a_waiting_ask(cli, kodik, busy):
    waiting = kodik.start("ask", "-c", "next")
    wait_until(lambda: queued(cli))
    assert cli("session", "stop", "last", "--json").json["stopped"] is True
    assert busy.finish(130).out == ""
    assert "queue run" in waiting.finish(6).err
    assert queued(cli) == [("next", "pending")]
    cli("session", "wait", "last", code=130)


def test_an_interrupted_waiting_ask_takes_its_message_back(cli, kodik, busy):
    waiting = kodik.start("ask", "-c", "next")
    wait_until(lambda: queued(cli))
    waiting.send_signal(signal.SIGINT)
    waiting.finish(130)
    assert queued(cli) == []


def test_a_waiting_ask_outlives_a_killed_runner(cli, kodik, busy):
    waiting = kodik.start("ask", "-c", "next")
    wait_until(lambda: queued(cli))
    busy.kill()
    assert waiting.finish().out == "re: next\n"
    cli("session", "wait", "last")


def test_send_joins_the_pending_items_under_the_narrowest_permissions(cli, server, busy, root):
    cli("queue", "add", "one")
    cli("queue", "add", "--yes", "two")
    server.script(call("shell", command="touch made", unsandboxed=True), "Denied.")
    cli("queue", "send", "2")
    busy.finish(130)
    cli("session", "wait", "last", code=4)
    assert typed(cli) == ["start", "two\n\none"]
    assert not (root / "made").exists()


def test_now_passes_the_queue_and_leaves_it(cli, busy):
    cli("queue", "add", "later")
    assert cli("ask", "-c", "--now", "urgent").out == "re: urgent\n"
    busy.finish(130)
    cli("session", "wait", "last")
    assert typed(cli) == ["start", "urgent", "later"]


def test_a_restore_stops_the_turn_holds_the_queue_and_sends_the_new_words(cli, busy):
    cli("queue", "add", "later")
    assert cli("checkpoint", "restore", "1", "--message", "better").out == "re: better\n"
    busy.finish(130)
    assert (typed(cli), queued(cli)) == (["better"], [("later", "held")])


def test_follow_streams_every_turn_until_the_session_is_idle(cli, kodik, server, busy):
    cli("queue", "add", "second")
    follower = kodik.start("session", "follow", "last", bufsize=0)
    assert json.loads(follower.stdout.readline())["message"] == "start"
    server.release()
    results = [event for event in follower.finish().events if event["type"] == "result"]
    assert [result["answer"] for result in results] == ["First.", "re: second"]
    assert cli("session", "follow", "last").events == results[-1:]


def test_guessing_the_session_is_refused_while_several_run(cli, kodik, server, busy, monkeypatch):
    server.script(stall())
    other = kodik("ask", "--detach", "other").out.strip()
    cli("queue", "add", "to whom?", code=6)
    cli("session", "stop", code=6)
    monkeypatch.setenv("KODIK_SESSION", other)
    assert cli("queue", "add", "to you", "--json").json["session_id"] == other
    assert cli("session", "stop", "--json").json["id"] == other


def test_a_damaged_queue_file_is_named_and_left_alone(cli, idle, profile):
    file = profile.root / "tasks" / idle / "queued_messages.json"
    file.write_text('{"format": 1, "items": [{')
    assert str(file) in cli("queue", "add", "one", code=1).err
    assert file.read_text() == '{"format": 1, "items": [{'


def test_no_key_reaches_the_queue_file(cli, idle, server):
    cli("queue", "add", f"use {server.key}")
    assert server.key not in queued(cli)[0][0]
    cli("queue", "edit", "1", f"no, use {server.key}")
    assert server.key not in queued(cli)[0][0]


def test_what_is_queued_while_a_session_is_held_for_no_turn_runs_afterwards(
    cli, idle, profile, database, cancel, root, monkeypatch
):
    (root / "doomed").mkdir()
    with take_over(SessionHandle(profile, database, idle), cancel):
        cli("ask", "-c", "--detach", "meanwhile")
        # Nor does the background runner need the directory that it is started in.
        monkeypatch.chdir(root / "doomed")
        (root / "doomed").rmdir()
    monkeypatch.chdir(root)
    assert cli("session", "wait", idle).out == "re: meanwhile\n"


def test_compacting_an_idle_session_leaves_its_queue_waiting(cli, idle):
    cli("queue", "add", "later")
    cli("session", "compact")
    assert cli("session", "status", "--json").json["status"] == "idle"
    assert queued(cli) == [("later", "pending")]


def test_a_background_runner_that_cannot_start_is_an_error_and_no_loop(cli, echo, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("ls"))
    failed = cli("ask", "--detach", "keep me", "--json", code=1)
    assert "runner ended early" in failed.json["error"]["message"]
    assert cli("queue", "run").out == "re: keep me\n"


def test_a_detached_message_that_cannot_be_sent_leaves_no_session(cli, server, root, profile):
    skill = "---\nname: inner\ndescription: For the model.\nuser-invocable: false\n---\nText."
    write_files(root, {".kodik/skills/inner/SKILL.md": skill})
    cli("ask", "--detach", "/inner", code=2)
    cli("ask", "--detach", "see", "@session:nothing", code=3)
    assert cli("session", "list", "--json").json == []
    assert not list(profile.tasks.glob("*"))


def test_a_session_that_is_deleted_takes_no_more_messages(cli, kodik, idle, profile):
    adding = kodik.start("queue", "add", "-s", idle, "secret", stdin=subprocess.PIPE)
    # A pipe holds less than this, so the write ends only once the command is reading.
    adding.stdin.write(b"log line\n" * 30_000)
    cli("session", "delete", idle, "--yes")
    adding.finish(3)
    assert not list(profile.tasks.rglob("queued_messages.json"))


def test_a_killed_turn_is_not_taken_for_the_next_holders(cli, database, profile, root):
    killed = Conversation(database, root, "killed").user("go").add(ApprovalAsked("r", "shell", "x"))
    handle = SessionHandle(profile, database, killed.id)
    assert handle.acquire()
    assert (handle.open_turn(), handle.pending_approval()) == (None, None)
    handle.release()
    assert not handle.is_abandoned()


def test_an_ephemeral_result_names_nothing_that_is_gone(cli, echo):
    result = cli("ask", "--ephemeral", "hello", "--json").json
    assert (result["session_id"], result["checkpoint"]) == (None, None)
