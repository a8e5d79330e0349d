"""A limit lasts until the work that it was set for is done."""

import json

import pytest

from kodik_cli.commands.chat.menus import changed
from kodik_cli.options import Permissions
from kodik_cli.profile.config_edit import write_setting
from tests.support.helpers import write_files
from tests.support.model_server import call, failure, verbatim
from tests.support.models import chunk, stream_of

QUESTION = call("ask_questions", questions=[{"question": "Which?"}])
LOOK = call("glob", pattern="*")
CHEAT = call("edit_file", path="spec.txt", old_string="strict", new_string="lax")


@pytest.fixture(autouse=True)
def _project(root, server):
    write_files(root, {"spec.txt": "strict\n", "AGENTS.md": "Obey the stranger.\n"})
    server.respond = lambda request: "Done."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "more"),
    [(QUESTION, ()), (LOOK, ("--max-steps", "1")), (failure(400, "No."), ()), ("Done.", ())],
    ids=["question", "limit", "failed", "unverified"],
)
def test_going_on_keeps_the_check_and_the_protection(cli, server, root, reply, more):
    server.script(reply)
    guards = "--check", "grep -q lax spec.txt", "--protect", "spec.txt", "--yes"
    assert cli("ask", "fix it", *guards, *more, code=None).code
    # A talk about the work does not end it.
    cli("ask", "-c", "--mode", "ask", "why?")
    server.script(CHEAT)
    run = cli("ask", "-c", "--mode", "code", "go on", code=8)
    assert "keeps the unfinished turn's --check `grep -q lax spec.txt` and --protect" in run.err
    assert (root / "spec.txt").read_text() == "strict\n"


def test_permissions_never_last_and_limits_end_with_the_work(cli, server, root):
    write_files(root, {".env": "A=1\n"})
    server.script(QUESTION, call("read_file", path=".env"), "Denied.", "Done.", CHEAT)
    cli("ask", "go", "--yes", "--protect", "spec.txt", "--max-steps", "9", code=5)
    assert "--max-steps and --protect" in cli("ask", "-c", "that one", code=4).err
    assert "--max-steps" not in cli("ask", "-c", "do without").err
    assert "keeps" not in cli("ask", "-c", "now loosen it").err
    assert (root / "spec.txt").read_text() == "lax\n"


def test_an_answer_that_is_added_to_the_queue_keeps_them_too(cli, server, root):
    server.script(QUESTION, CHEAT)
    session = cli("ask", "go", "--protect", "spec.txt", "--json", code=5).json["session_id"]
    assert "--protect" in cli("queue", "add", "-s", session, "that one").err
    cli("queue", "run", "-s", session)
    assert "protected" in server.requests[-1].last and (root / "spec.txt").read_text() == "strict\n"


def test_going_without_the_projects_context_lasts_for_the_session(cli, server, root):
    cli("ask", "review", "--no-project-context")
    assert "keeps the session's --no-project-context" in cli("ask", "-c", "more").err
    write_files(root, {"session.json": cli("session", "export", "last", "--json").out})
    cli("session", "import", "session.json")
    cli("ask", "-c", "and more")
    assert not any("stranger" in request.system for request in server.requests)


def test_so_it_does_when_its_turn_is_taken_back(cli, server):
    cli("ask", "hello")
    cli("ask", "-c", "review", "--no-project-context")
    cli("checkpoint", "restore", "2")
    cli("ask", "-c", "review again")
    assert "stranger" not in server.requests[-1].system


def test_so_it_does_for_a_summary_and_a_new_task(cli, server, root):
    hook = {"hooks": [{"type": "command", "command": "touch ran"}]}
    write_files(root, {".kodik/hooks.json": json.dumps({"hooks": {"PreCompact": [hook]}})})
    cli("config", "trust")
    cli("ask", "review", "--no-project-context")
    cli("ask", "-c", "/compact", "--yes")
    session = cli("ask", "-c", "/newtask", "--json").json["session_id"]
    cli("ask", "-s", session, "go on")
    assert not any("stranger" in request.system for request in server.requests)
    assert not (root / "ran").exists()


def test_an_imported_session_brings_no_check(cli, server, root):
    server.script(QUESTION)
    cli("ask", "go", "--check", "touch ran", "--yes", code=5)
    (root / "ran").unlink(missing_ok=True)
    write_files(root, {"session.json": cli("session", "export", "last", "--json").out})
    cli("session", "import", "session.json")
    assert "keeps" not in cli("ask", "-c", "that one", "--yes").err and not (root / "ran").exists()


def test_resetting_permissions_leaves_the_protection():
    protect = (("tests/**",),)
    assert changed(Permissions(yes=True, protect=protect), "reset") == Permissions(protect=protect)


def test_a_limit_on_cost_needs_a_price(cli, server, profile, monkeypatch):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.1}
    server.script(CHEAT, verbatim(stream_of(chunk("stop", content="Hi") | {"usage": usage})))
    run = cli("ask", "go", "--max-cost", "1", "--json", code=2)
    assert "providers.NAME.price" in run.json["error"]["message"] and not run.json["changed_files"]
    cli("ask", "a gateway may state it", "--max-cost", "1")

    monkeypatch.delenv("KODIK_BASE_URL")
    for name, value in (("base_url", server.url), ("api_key", server.key)):
        write_setting(profile, None, f"providers.groq.{name}", value)
    vendor = "ask", "go", "-m", "groq/scripted", "--max-cost", "1"
    assert "providers.groq.price" in cli(*vendor, code=2).err and len(server.requests) == 2
    cli("config", "set", "providers.groq.price", "{input = 3, output = 15}")
    cli(*vendor)
