import threading

from tests.support.cli import TIMEOUT
from tests.support.helpers import write_files
from tests.support.model_server import call, failure, stall


def delegate(agent, goal):
    return call("sub_agent", agent=agent, goal=goal)


def test_sub_agents_run_at_once_in_histories_of_their_own(cli, server, root):
    both_started = threading.Barrier(2)

    def respond(request):
        goal = request.messages[0].text
        if "sub_agent" in request.tools:
            return "Both done."
        if len(request.messages) > 1:
            return f"Wrote {goal}."
        both_started.wait(TIMEOUT)
        return call("edit_file", path=goal, old_string="", new_string="x")

    server.script([delegate("implement", "a.txt"), delegate("implement", "b.txt")])
    server.respond = respond
    result = cli("ask", "the parent's task", "--json").json
    assert result["changed_files"] == ["a.txt", "b.txt"]
    assert result["usage"]["input_tokens"] == sum(request.tokens for request in server.requests)
    assert sum("the parent's task" in request.text for request in server.requests) == 2
    assert "Wrote a.txt." in server.requests[-1].text and "Wrote b.txt." in server.requests[-1].text
    assert len(cli("session", "list", "--json").json) == 1
    cli("checkpoint", "restore", "1")
    assert not list(root.glob("*.txt"))


def test_a_sub_agent_cannot_nest_ask_or_exceed_its_kind(cli, server, root):
    attempts = [
        delegate("research", "deeper"),
        call("ask_questions", questions=[{"question": "Well?"}]),
        call("edit_file", path="a", old_string="", new_string="x"),
    ]
    server.script(delegate("research", "look"), attempts, "Report.", "Done.")
    events = cli("ask", "-y", "go", "--events").events
    results = [event for event in events if event["type"] == "tool_result"]
    assert [event["ok"] for event in results] == [False, False, False, True]
    assert not (root / "a").exists()
    transcript = results[-1]["summary"].split()[-1]
    assert "Report." in cli("session", "read", transcript).out


def test_a_sub_agent_has_only_its_parents_approvals(cli, server, root):
    write_files(root.parent, {"outside.txt": "private words"})
    server.script(
        delegate("research", "look"), call("read_file", path="../outside.txt"), "No.", "No."
    )
    assert cli("ask", "go", "--json", code=4).json["denied"][0]["tool"] == "read_file"
    assert "private words" not in server.requests[2].text


def test_a_sub_agent_spends_its_parents_budget(cli, server):
    server.script(delegate("research", "look"))
    server.respond = lambda request: call("glob", pattern="*")
    cli("ask", "go", "--max-steps", "3", code=7)
    assert len(server.requests) == 3


def test_a_failed_sub_agent_is_reported_to_its_parent(cli, server):
    server.script(delegate("research", "look"), failure(400, "broken"), "It failed.")
    assert cli("ask", "go").out == "It failed.\n"
    assert "broken" in server.requests[-1].last


def test_stopping_the_turn_stops_its_sub_agents(cli, kodik, server):
    server.script(delegate("research", "look"), stall(), "Again.")
    running = kodik.start("ask", "go")
    assert server.stalled.wait(TIMEOUT)
    cli("session", "stop", "last")
    running.finish(130)
    assert cli("ask", "-c", "again").out == "Again.\n"
    messages = cli("session", "read", "last", "--json").json["messages"]
    [transcript] = [each["sub_session_id"] for each in messages if "sub_session_id" in each]
    assert "The turn was stopped." in cli("session", "read", transcript).out
    assert "only be read" in cli("ask", "-s", transcript, "hello", code=2).err
