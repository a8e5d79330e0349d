"""Keeping track of many sessions: outcomes, dates, waits and usage."""

import time
from datetime import date

import pytest

from kodik_cli.commands.session import parse_since
from kodik_cli.messages import AssistantMessage, Usage
from kodik_cli.sessions.records import Outcome, Response, Setup
from kodik_cli.sessions.search import search_sessions
from tests.support.helpers import git
from tests.support.model_server import call
from tests.support.sessions import Conversation


def test_a_list_tells_outcomes_apart_and_takes_a_date(cli, database, root):
    for status in ("done", "unverified"):
        Conversation(database, root, status).user("go").end(status)
    Conversation(database, root, "stopped").user("go").end().user("killed here").aged(3)
    listed = cli("session", "list", "--json").json
    assert [each["outcome"] for each in listed] == [each["title"] for each in listed]
    assert len(listed) == 3 and len(cli("session", "list", "--since", "2d", "--json").json) == 2
    assert "such as 7d" in cli("session", "list", "--since", "01/02/2026", code=2).err


@pytest.mark.parametrize(
    ("text", "hours"), [("90m", 1.5), ("12 hours ago", 12), ("2D", 48), ("1 week", 168)]
)
def test_an_age_counts_back_from_now(text, hours):
    assert time.time() - parse_since(text) == pytest.approx(hours * 3600, abs=60)


def test_a_date_may_be_spelled_in_several_ways():
    assert parse_since("today") == parse_since(date.today().isoformat())
    assert parse_since("1970-01-02t00:00z") == 86400


def test_usage_counts_each_paid_turn_once(cli, database, root):
    def result(model, cost):
        return Outcome({"status": "done", "model": model, "usage": Usage(100, 10, 5, cost)})

    reply = Response(AssistantMessage("…"), Usage(7, 1, 0, 0.25))
    talk = Conversation(database, root, "one").user("a").add(Setup("code", "big", "", ()))
    talk.add(reply, result("big", 1.0)).user("b").add(reply, result("small", None))
    talk.user("killed").add(Setup("code", "big", "", ()), reply, reply, result(None, None))
    cli("session", "duplicate", talk.id)
    cli("checkpoint", "restore", "last", "--chat-only", "-s", talk.id)
    run = cli("usage", "--by", "model", "--json")
    assert [list(row.values()) for row in run.json] == [
        ["big", 114, 12, 5, 1.5],
        ["small", 100, 10, 5, None],
    ]
    assert "1 turn of unknown price" in run.err
    assert cli("usage").out == f"{date.today()}\t214\t22\t10\t1.5000\n"
    assert cli("usage", "--by", "project", "--json").json[0]["project"] == str(root)
    assert cli("usage", "--since", "2999-01-01", "--json").json == []


def test_piped_input_names_its_session_and_can_be_searched(kodik, cli, server):
    server.script("Looked.")
    log = "== run ==\nzebrafish\nE  KeyError: 'sk-0123456789012345678901234'\n"
    kodik("ask", "fix this", stdin=log)
    [hit] = cli("session", "search", "zebrafish", "--json").json
    assert hit["title"] == "fix this: E KeyError: '…'" and "zebrafish" in hit["snippet"]


def test_a_person_gets_one_hit_for_each_session(database, root):
    many = Conversation(database, root, "many").user("retry").assistant("retry").user("retry")
    one = Conversation(database, root, "one").user("retry")
    found = search_sessions(database, "retry", None, 20)
    assert sorted(hit.title for hit in found.hits) == ["many", "one"]
    assert found.folded == {many.id: 3, one.id: 1}


def test_a_wait_for_several_tells_of_an_approval(kodik, server):
    server.script("First.", call("read_file", path=".env"), "Second.")
    first = kodik("ask", "a", "--json").json["session_id"]
    second = kodik("ask", "--detach", "b").out.strip()
    waiting = kodik.start("session", "wait", first, second, "--json")
    assert waiting.stderr.readline().decode().strip().endswith("awaits approval: Read .env")
    kodik("session", "deny", second)
    assert [result["answer"] for result in waiting.finish().json] == ["First.", "Second."]


@pytest.mark.parametrize("commits", [False, True])
def test_a_restore_across_a_commit_says_that_it_stays(cli, server, root, commits):
    git(root, "init")
    git(root, "commit", "--allow-empty", "-m", "Start")
    server.script(call("edit_file", path="a.md", old_string="", new_string="x"), "Done.")
    cli("ask", "go")
    if commits:
        git(root, "add", ".")
        git(root, "commit", "-m", "Add a")
    assert "a.md" in cli("checkpoint", "diff", "last").out
    told = cli("checkpoint", "restore", "last").err
    assert ("(Add a) stays" in told) == ("stays" in told) == commits
