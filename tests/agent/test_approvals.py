import pytest

from kodik_cli.errors import ConflictError
from kodik_cli.ports import Decision
from kodik_cli.profile.locks import locked
from kodik_cli.runtime.channel import listening
from kodik_cli.runtime.control import decide
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.records import ApprovalAsked, ApprovalGiven
from kodik_cli.sessions.store import run_lock_file
from tests.support.cli import KODIK, TIMEOUT
from tests.support.helpers import wait_until, write_files
from tests.support.model_server import call, stall
from tests.support.sessions import Conversation
from tests.support.terminal import Terminal

UNCONFINED = call("shell", command="touch made", unsandboxed=True)


def test_with_nobody_there_the_model_is_told_and_the_exit_code_is_4(cli, server, root):
    server.script(UNCONFINED, "I could not.")
    run = cli("ask", "go", code=4)
    assert run.out == "I could not.\n" and "--allow" in run.err
    assert "Denied" in server.requests[1].last
    assert not (root / "made").exists()


@pytest.mark.parametrize("consent", [["--yes"], ["--allow", "touch *"]])
def test_a_flag_gives_the_approval(cli, server, root, consent):
    server.script(UNCONFINED, "Done.")
    cli("ask", *consent, "go")
    assert (root / "made").exists()


def test_yes_does_not_approve_a_blocked_command(cli, server, root, monkeypatch):
    monkeypatch.setenv("KODIK_BLOCK", "touch *")
    server.script(UNCONFINED, "I could not.")
    cli("ask", "--yes", "go", code=4)
    assert not (root / "made").exists()


def test_a_mention_outside_the_workspace_grants_reading_for_the_session(cli, server, root):
    write_files(root.parent, {"given.txt": "given words", "other.txt": "other words"})
    reads = [call("read_file", path=f"../{name}.txt") for name in ("given", "other")]
    server.script("Noted.", reads, "Done.")
    cli("ask", "see", "@../given.txt")
    cli("ask", "-c", "read both", code=4)
    assert "given words" in server.requests[-1].text
    assert "other words" not in server.requests[-1].text


def waiting_request(cli, session):
    return wait_until(lambda: cli("session", "status", session, "--json").json["request"])


def test_a_detached_run_waits_for_approve_and_deny(cli, kodik, server, root):
    refused = call("shell", command="touch refused", unsandboxed=True)
    server.script(UNCONFINED, refused, "Half done.")
    session = kodik("ask", "--detach", "go").out.strip()
    first = waiting_request(cli, session)
    assert (first["tool"], first["summary"]) == ("shell", "Run touch made")
    assert cli("session", "list", "--json").json[0]["status"] == "awaiting_approval"
    cli("session", "wait", session, "--timeout", "0.05", code=7)
    cli("session", "approve", session, "--request", first["id"])
    assert waiting_request(cli, session)["id"] != first["id"]
    cli("session", "approve", session, "--request", first["id"], code=6)
    cli("session", "deny", session)
    assert cli("session", "wait", session).out == "Half done.\n"
    assert (root / "made").exists() and not (root / "refused").exists()
    cli("session", "approve", session, code=3)


def test_a_message_at_an_approval_replaces_the_turn_and_holds_the_queue(cli, kodik, server, root):
    server.script(UNCONFINED, "Changed course.")
    session = kodik("ask", "--detach", "go").out.strip()
    waiting_request(cli, session)
    cli("queue", "add", "older")
    assert cli("ask", "-c", "do this instead").out == "Changed course.\n"
    cli("session", "wait", session)
    cli("queue", "run")
    assert [item["state"] for item in cli("queue", "list", "--json").json] == ["held"]
    assert not (root / "made").exists()
    server.script("At last.")
    assert cli("queue", "send").out == "At last.\n"


def test_a_waiting_ask_puts_its_turns_approvals_to_its_own_terminal(cli, server, root):
    server.script(stall(), UNCONFINED, UNCONFINED, "Made.")
    session = cli("ask", "--detach", "first").out.strip()
    assert server.stalled.wait(TIMEOUT)
    with Terminal(KODIK, "ask", "-c", "--now", "second") as terminal:
        terminal.wait_for("[y]es")
        terminal.type("ask me again\n")
        terminal.wait_for(lambda text: text.count("[y]es") == 2)
        assert "ask me again" in server.requests[-1].last
        cli("session", "approve", session)
        assert terminal.exit_code() == 0
    assert (root / "made").exists()


def test_an_answer_that_comes_too_late_is_not_reported_as_given(database, profile, root, cancel):
    talk = Conversation(database, root, "asking").user("go").add(ApprovalAsked("r", "shell", "x"))
    handle = SessionHandle(profile, database, talk.id)
    handle.directory.mkdir(parents=True)
    denial = ApprovalGiven("r", approved=False)
    with (
        locked(run_lock_file(profile, talk.id)),
        listening(handle.directory, lambda signal: talk.add(denial)),
        pytest.raises(ConflictError, match="was denied"),
    ):
        decide(handle, Decision("yes"), None, cancel)


def test_a_message_that_its_terminal_left_behind_waits_for_nobody(cli, kodik, server):
    server.script(stall(), UNCONFINED, "I could not.")
    kodik.start("ask", "first")
    assert server.stalled.wait(TIMEOUT)
    with Terminal(KODIK, "ask", "-c", "second") as terminal:
        terminal.wait_for("is busy")
        cli("session", "stop")
        assert terminal.exit_code() == 6
    cli("queue", "run", code=4)
