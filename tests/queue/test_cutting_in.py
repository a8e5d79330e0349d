"""What a message takes over from the turn that it stops, and what an interruption reports."""

import signal

import pytest

from kodik_cli.cancel import Cancelled, CancelToken
from tests.support.cli import TIMEOUT
from tests.support.helpers import wait_until
from tests.support.model_server import call, failure, stall

STRICT = ("--check", "test -f DONE", "--reasoning", "high")


@pytest.fixture
def running(kodik, server):
    """Start an `ask` whose model does not answer."""

    def start(*arguments):
        server.script(stall())
        process = kodik.start("ask", *arguments)
        assert server.stalled.wait(TIMEOUT)
        return process

    server.respond = "Done."
    return start


def effort(server):
    return server.requests[-1].body.get("reasoning_effort")


def test_a_sent_item_keeps_the_check_and_reasoning_and_no_permission(cli, running, server, root):
    # A setting is neither kept nor lost: it applies to both turns.
    cli("config", "set", "max_steps", "50")
    running(*STRICT, "--yes", "--max-cost", "5", "make it")
    server.script(call("shell", command="touch DONE", unsandboxed=True))
    cli("queue", "add", "in Rust")
    told = cli("queue", "send").err
    assert "keeps the stopped turn's --check `test -f DONE` and --reasoning high" in told
    assert "warning: This message goes without the stopped turn's --max-cost, --yes." in told
    assert cli("session", "wait", "--json", code=8).json["denied"]
    assert effort(server) == "high" and not (root / "DONE").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "code", "reasoning", "warning"),
    [
        ((), 8, "high", ""),
        (("--check", "true", "--reasoning", "low"), 0, "low", ""),
        (("--mode", "ask"), 0, "high", "without the stopped turn's --check"),
    ],
)
def test_now_inherits_what_it_lacks_and_can_use(
    cli, running, server, own, code, reasoning, warning
):
    running(*STRICT, "make it")
    told = cli("ask", "-c", "--now", *own, "otherwise", code=code).err
    assert effort(server) == reasoning
    assert warning in told and ("goes without" in told) == bool(warning)


@pytest.mark.slow
def test_a_message_that_replaces_a_turn_at_an_approval_keeps_its_check(cli, kodik, server):
    server.script(call("shell", command="touch DONE", unsandboxed=True))
    server.respond = "Done."
    kodik("ask", "--detach", *STRICT, "make it")
    wait_until(lambda: cli("session", "status", "--json").json["request"])
    cli("ask", "-c", "another way", code=8)
    assert effort(server) == "high"


@pytest.mark.slow
def test_a_message_that_waits_its_turn_inherits_nothing(cli, running, server):
    running("--check", "true", "make it")
    cli("queue", "add", "later")
    server.release()
    result = cli("session", "wait", "--json").json
    assert server.requests[-1].last == "later" and "verified" not in result


@pytest.mark.slow
@pytest.mark.parametrize(("last", "code"), [("true", 0), ("test -f DONE", 8)])
def test_joined_messages_must_pass_all_their_checks(cli, server, last, code):
    server.respond = "Done."
    cli("ask", "start")
    cli("queue", "add", "one")
    cli("queue", "add", "two", "--check", "exit 0 # it's fine")
    cli("queue", "add", "three", "--check", last)
    cli("queue", "send", code=code)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_follower_prints_no_result(cli, kodik, running, number, code):
    running("work")
    follower = kodik.start("session", "follow")
    assert b'"session"' in follower.stdout.readline()
    follower.send_signal(number)
    run = follower.finish(code)
    assert '"result"' not in run.out and "Stopped" not in run.err
    assert cli("session", "status", "--json").json["status"] == "running"


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ("session", "wait"),
        ("session", "stop"),
        ("queue", "send"),
        ("ask", "-c", "--detach", "--now", "x"),
    ],
)
def test_an_interrupted_wait_does_not_say_stopped(cli, running, monkeypatch, command):
    running("work").send_signal(signal.SIGSTOP)
    cli("queue", "add", "later")

    def interrupt(*_):
        raise Cancelled("stop")

    monkeypatch.setattr(CancelToken, "sleep", interrupt)
    result = cli(*command, "--json", code=130).json
    assert (result["status"], result["exit_code"]) == ("detached", 130)


@pytest.mark.slow
def test_queue_run_names_the_item_that_a_kill_cut_off(cli, kodik, server):
    server.script("Done.", stall(), "Second.")
    cli("ask", "start")
    cli("queue", "add", "--id", "k1", "port the parser")
    cli("queue", "add", "then the docs")
    runner = kodik.start("queue", "run")
    assert server.stalled.wait(TIMEOUT)
    runner.kill()
    runner.wait()
    run = cli("queue", "run", "--json", "-q")
    assert 'k1, "port the parser", was cut off' in run.err
    assert (run.json["cut_off"], run.json["answer"]) == (["k1"], "Second.")
    assert cli("queue", "run", "--json").json["cut_off"] == []


@pytest.mark.slow
def test_a_long_queue_sends_each_item_once_across_runs(cli, server):
    server.respond = lambda request: request.last
    cli("ask", "start")
    for number in range(20):
        cli("queue", "add", str(number))
    server.script("0", failure(400, "no"))
    cli("queue", "run", code=1)
    assert len(cli("queue", "list", "--json").json) == 18
    assert cli("queue", "run").out.split() == list(map(str, range(2, 20)))
