"""Messages that join a running turn."""

import random
import time

import pytest

from kodik_cli.messages import AssistantMessage
from kodik_cli.sessions.records import Prompt, Record, Response, Summary
from kodik_cli.sessions.request import build_request
from tests.support.cli import TIMEOUT
from tests.support.helpers import wait_until, write_files
from tests.support.model_server import APIS, call, stall

WAITING = "touch began; until test -f go; do sleep 0.02; done; echo finished"


@pytest.fixture
def running(kodik, server):
    def start(*arguments):
        server.script(stall("Half"))
        process = kodik.start("ask", *arguments)
        assert server.stalled.wait(TIMEOUT)
        return process

    server.respond = "Done."
    return start


def typed(cli):
    messages = cli("session", "read", "last", "--json").json["messages"]
    return [message["content"] for message in messages if message["role"] == "user"]


def turns(cli):
    return [each["message"] for each in cli("checkpoint", "list", "--json").json]


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
def test_it_arrives_after_the_running_command_and_before_the_queue(cli, kodik, server, root, api):
    server.script(call("shell", command=WAITING), "Renamed.")
    asking = kodik.start("ask", "-y", "--events", "add it", env=server.env(api))
    wait_until((root / "began").exists)
    cli("queue", "add", "later")
    item = cli("queue", "add", "--steer", "call it joinurl", "--json").json
    cli("queue", "remove", "1")
    (root / "go").touch()
    events = asking.finish().events
    assert item["steer"] and events[-1]["answer"] == "Renamed."
    assert {"type": "steer", "item": item["id"], "message": "call it joinurl"} in events
    text = server.requests[-1].text
    assert text.count("call it joinurl") == 1
    assert text.index("Exit code 0") < text.index("call it joinurl")
    assert typed(cli) == ["add it", "call it joinurl"] and turns(cli) == ["add it"]


def test_it_has_the_turns_check_and_permissions_and_not_its_own(cli, kodik, running, server, root):
    first = running("--check", "test -f DONE", "make it")
    server.script(call("shell", command="touch DONE", unsandboxed=True))
    steering = kodik.start("ask", "-c", "--steer", "--yes", "--check", "true", "--json", "so")
    wait_until(lambda: cli("queue", "list", "--json").json)
    server.release()
    run = steering.finish(8)
    assert "the turn's options, so without --check true, --yes." in run.err
    assert run.json["denied"] and not (root / "DONE").exists()
    first.finish(8)


@pytest.mark.slow
def test_it_joins_an_attempt_and_the_next_attempt_begins_with_it(cli, kodik, running, server, root):
    write_files(root, {".kodik/commands/name.md": "call it !`echo join$((1 + 1))`"})
    cli("config", "trust")
    first = running("--attempts", "2", "--check", "test -f b", "--json", "make it")
    server.script(*["No."] * 4, call("edit_file", path="b", old_string="", new_string="x"))
    steering = kodik.start("ask", "-c", "--steer", "--json", "/name")
    wait_until(lambda: cli("queue", "list", "--json").json)
    server.release()
    run = steering.finish()
    assert "at its next step" in run.err and run.json == first.finish().json
    assert [each["applied"] for each in run.json["attempts"]] == [False, True]
    for request in server.requests[1:]:
        assert request.text.count("while you were working") == request.text.count("join2") == 1
    assert server.requests[-1].text.count("No.") == server.requests[-1].text.count("It said: No.")
    assert typed(cli) == ["make it", "/name"] and turns(cli) == ["make it"]


@pytest.mark.slow
def test_after_attempts_that_ran_at_once_it_is_still_isolated_checked_and_protected(
    cli, kodik, running, server, root
):
    guards = "--check", "test ! -e bad", "--protect", "kept"
    server.script(stall("Half"))
    first = running("--attempts", "2", "--jobs", "2", *guards, "make it")
    wait_until(lambda: len(server.requests) == 2)
    writes = (call("edit_file", path=p, old_string="", new_string="x") for p in ("kept", "bad"))
    server.script(*writes)
    steering = kodik.start("ask", "-c", "--steer", "--json", "so")
    wait_until(lambda: cli("queue", "list", "--json").json)
    server.release()
    first.finish()
    run = steering.finish(8)
    assert "next step" not in run.err and run.json["attempts"][0]["changed_files"] == ["bad"]
    assert not (root / "bad").exists()


@pytest.mark.slow
def test_one_that_outlives_its_turn_and_its_sender_keeps_the_guards(cli, running, server, root):
    first = running("--check", "test ! -e kept", "--protect", "kept", "one")
    cli("ask", "-c", "--steer", "--detach", "two")
    cli("session", "stop")
    first.finish(130)
    server.script(call("edit_file", path="kept", old_string="", new_string="x"))
    result = cli("queue", "run", "--json").json
    assert result["verified"] and not (root / "kept").exists()


@pytest.mark.slow
def test_on_an_idle_session_it_is_an_ordinary_message(cli, server):
    server.respond = "Done."
    cli("ask", "--steer", "one")
    assert not cli("queue", "add", "--steer", "three", "--json").json["steer"]
    cli("ask", "-c", "--steer", "two")
    cli("session", "wait")
    assert turns(cli) == ["one", "two", "three"]


@pytest.mark.slow
def test_a_turn_with_no_step_left_leaves_it_at_the_front_of_the_queue(cli, running, server):
    first = running("--max-steps", "1", "one")
    cli("queue", "add", "three")
    cli("queue", "add", "--steer", "two")
    server.release()
    assert first.finish().out == "Half\n"
    cli("session", "wait")
    assert turns(cli) == ["one", "two", "three"]


@pytest.mark.slow
def test_it_reaches_a_turn_that_is_still_starting_and_leaves_an_approval_open(cli, server, root):
    server.script(call("shell", command="touch made", unsandboxed=True))
    server.respond = "Done."
    cli("ask", "--detach", "one")
    cli("queue", "add", "--steer", "two")
    wait_until(lambda: cli("session", "status", "--json").json["request"])
    cli("ask", "-c", "--steer", "--detach", "three")
    cli("session", "approve")
    cli("session", "wait")
    assert (root / "made").exists()
    assert typed(cli) == ["one", "two", "three"] and turns(cli) == ["one"]


@pytest.mark.slow
def test_one_that_cannot_be_sent_is_held_and_the_turn_goes_on(cli, running, server):
    other = cli("ask", "other", "--json").json["session_id"]
    first = running("one")
    cli("queue", "add", "--steer", f"see @session:{other}")
    cli("session", "delete", other, "--yes")
    server.release()
    assert "is held in the queue" in first.finish().err
    assert [item["state"] for item in cli("queue", "list", "--json").json] == ["held"]
    assert "holds 1 message back" in cli("queue", "run").err


@pytest.mark.slow
def test_each_is_recorded_once_whenever_the_runner_is_killed(cli, running, server):
    chance, sent = random.Random(1), []
    for attempt in range(4):
        process = running("--name", "n", f"turn {attempt}")
        for number in range(3):
            sent.append(f"steer {attempt}.{number}")
            cli("queue", "add", "--steer", sent[-1])
        server.release()
        time.sleep(chance.uniform(0, 0.01))
        process.kill()
        process.wait()
        cli("queue", "run")
    assert [text for text in typed(cli) if text.startswith("steer")] == sent
    assert all(server.requests[-1].text.count(text) == 1 for text in sent)


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_a_summary_keeps_the_task_and_what_steered_it_once(kept):
    reply = Response(AssistantMessage("working"))
    bodies = Prompt("", "task", ""), reply, Prompt("", "steer", "", steers=True), reply
    records = [Record(n, None, "t", "user", 0, body) for n, body in enumerate(bodies)]
    records.append(Record(9, None, "t", "kodik", 0, Summary("so far", kept)))
    texts = [message.text for message in build_request(records, vision=False).messages]
    assert [text for text in texts if text in ("task", "steer")] == ["task", "steer"]
