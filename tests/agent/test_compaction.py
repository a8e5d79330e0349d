import json
from itertools import count

import pytest

from tests.support.cli import TIMEOUT
from tests.support.helpers import write_files
from tests.support.model_server import APIS, call, failure, stall, verbatim

SUMMARY = "## Goal\nRead them all.\n## Next steps\nGo on."
TASK = "Прочитай все файлы, word for word."


def is_summary_request(request):
    return "Critical context" in request.system


@pytest.fixture
def small_window(server, monkeypatch):
    server.window = 8000
    monkeypatch.setenv("KODIK_CONTEXT_WINDOW", "8000")


def work(server, root, steps, *, chatter="", summary=SUMMARY):
    """Have the model read `steps` files, one a reply."""
    write_files(root, {f"f/{n}.txt": f"файл {n} строка текста\n" * 40 for n in range(steps)})
    numbers = count()

    def respond(request):
        if is_summary_request(request):
            return summary
        number = next(numbers)
        return [chatter, call("read_file", path=f"f/{number}.txt")] if number < steps else "Done."

    server.respond = respond


def test_three_hundred_steps_fit_a_window_of_8000(small_window, cli, server, root):
    work(server, root, 300)
    assert cli("ask", TASK, "--max-steps", "400").out == "Done.\n"
    assert server.overflows == 0
    working = [request for request in server.requests if not is_summary_request(request)]
    assert all(TASK in request.text for request in working)
    assert all(f"файл {n} " in request.last for n, request in enumerate(working[1:]))
    assert 0 < len(server.requests) - len(working) < 30
    assert "web_fetch" not in working[0].tools and "tool_search" in working[0].tools
    assert "файл 0 " in cli("session", "read", "last").out


@pytest.mark.parametrize("api", APIS)
def test_rules_come_first_and_need_no_request(small_window, cli, server, root, monkeypatch, api):
    monkeypatch.setenv("KODIK_API", api)
    work(server, root, 15)
    cli("ask", TASK)
    assert not any(map(is_summary_request, server.requests))
    assert "Cleared to save room" in server.requests[-1].text


@pytest.mark.parametrize("api", APIS)
def test_after_a_summary_the_context_comes_from_its_source(
    small_window, cli, server, root, monkeypatch, api
):
    monkeypatch.setenv("KODIK_API", api)
    rule = "---\nglobs: '*.txt'\n---\nText is sacred."
    write_files(root, {"AGENTS.md": "Use tabs.", ".kodik/rules/text.md": rule})
    work(server, root, 12, chatter="Thinking aloud. " * 120)
    cli("ask", "--mode", "ask", TASK)
    last = server.requests[-1]
    assert SUMMARY in last.text and '"f/0.txt"' in last.text
    assert "Use tabs." in last.system and "Ask mode" in last.system
    assert last.text.count("Text is sacred.") == 1


@pytest.mark.parametrize("summary", ["", failure(400, "no summaries today")])
def test_a_failed_summary_drops_nothing_and_does_not_loop(small_window, cli, server, root, summary):
    work(server, root, 60, chatter="Thinking aloud. " * 120, summary=summary)
    run = cli("ask", TASK, code=1)
    assert "nothing was dropped" in run.err
    assert sum(map(is_summary_request, server.requests)) == 1
    replies = [message for message in server.requests[-1].messages if message.role == "assistant"]
    assert len(replies) == len(server.requests) - 2


def test_an_overflow_is_compacted_once_and_a_long_history_goes_in_pieces(cli, server):
    server.script(*(f"Part {n}. " + "Lorem ipsum dolor. " * 600 for n in range(5)))
    for _ in range(5):
        cli("ask", "--name", "long", "write")
    server.window = 8000
    server.respond = lambda request: SUMMARY if is_summary_request(request) else "Done."
    assert cli("ask", "-c", TASK).out == "Done.\n"
    pieces = [request.text for request in server.requests if is_summary_request(request)]
    assert len(pieces) > 1 and all(f"Part {n}." in "".join(pieces) for n in range(5))
    assert server.requests[-1].last == TASK


def test_a_window_too_small_for_the_first_request_is_explained(cli, server, monkeypatch):
    monkeypatch.setenv("KODIK_CONTEXT_WINDOW", "500")
    assert "has a window of 500" in cli("ask", "hi", code=1).err
    assert not server.requests


@pytest.mark.parametrize(
    "command", [("session", "compact", "last"), ("ask", "/compact"), ("queue", "add", "/compact")]
)
def test_compacting_by_hand_keeps_the_history_and_restarts_nothing(cli, server, root, command):
    work(server, root, 3)
    cli("ask", TASK)
    assert cli(*command, "--json").json["compacted"] is True
    assert is_summary_request(server.requests[-1])
    cli("ask", "-c", "next")
    texts = [message.text for message in server.requests[-1].messages]
    assert texts[0] == TASK and SUMMARY in texts[1] and texts[-2:] == ["Done.", "next"]
    assert "файл 0 " not in server.requests[-1].text and "/compact" not in server.requests[-1].text
    assert cli("session", "search", "файл", "--json").json
    cli("checkpoint", "restore", "1")
    cli("ask", "-c", "afresh")
    assert [message.text for message in server.requests[-1].messages] == ["afresh"]


def test_compact_stops_a_running_turn_and_drops_its_late_reply(cli, kodik, server, root):
    work(server, root, 3)
    cli("ask", TASK)
    server.script(stall("Too late"))
    running = kodik.start("ask", "-c", "more")
    assert server.stalled.wait(TIMEOUT)
    assert cli("ask", "/compact", "--json").json["compacted"] is True
    assert running.finish(130).out == ""
    assert "Too late" not in cli("session", "read", "last").out


def test_newtask_starts_a_session_from_the_summary(cli, server, root):
    work(server, root, 3)
    old = cli("ask", "--mode", "debug", TASK, "--json").json["session_id"]
    new = cli("ask", "/newtask").out.strip()
    write_files(root, {"new.json": cli("session", "export", new, "--format", "json").out})
    cli("session", "import", "new.json", "--profile", "other")
    result = cli("ask", "-c", "next", "--json").json
    assert (result["session_id"], result["mode"]) == (new, "debug") and new != old
    assert SUMMARY in server.requests[-1].text and "файл 0 " not in server.requests[-1].text


def test_of_too_many_parallel_results_the_first_are_kept(small_window, cli, server, root):
    unread = [f"f/{n}.txt" for n in range(12)]
    write_files(root, {name: f"in {name} is text\n" * 150 for name in unread})

    def respond(request):
        if is_summary_request(request):
            return SUMMARY
        unread[:] = [name for name in unread if f"150|in {name} is" not in request.text]
        return [call("read_file", path=name) for name in unread] or "Done."

    server.respond = respond
    assert cli("ask", TASK, "--max-steps", "12").out == "Done.\n"
    assert server.overflows == 0


def test_calls_with_huge_arguments_give_way_to_a_summary(small_window, cli, server, root):
    text = "a line of a long file\n" * 2000
    writes = [call("edit_file", path=name, old_string="", new_string=text) for name in "abc"]
    server.respond = lambda request: (
        SUMMARY if is_summary_request(request) else writes.pop() if writes else "Done."
    )
    assert cli("ask", TASK, "--json").json["changed_files"] == ["a", "b", "c"]
    assert server.overflows == 0


def test_a_long_message_is_not_summarised_around_at_every_step(small_window, cli, server, root):
    work(server, root, 30)
    cli("ask", "Keep to this. " * 600)
    assert sum(map(is_summary_request, server.requests)) <= 6


def test_a_window_that_turns_out_smaller_is_kept_to_from_then_on(cli, server, root):
    server.window = 8000
    work(server, root, 60)
    assert cli("ask", TASK).out == "Done.\n"
    assert server.overflows == 1


def without_usage(text, tool=None, number=0):
    function = {"name": tool, "arguments": json.dumps({"pattern": f"*{number}"})}
    calls = {"tool_calls": [{"index": 0, "id": f"c{number}", "function": function}]} if tool else {}
    choice = {"delta": {"content": text} | calls, "finish_reason": "stop"}
    return verbatim(f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n")


def test_the_window_and_the_budget_hold_when_no_usage_is_reported(small_window, cli, server):
    server.respond = lambda request: (
        without_usage(SUMMARY)
        if is_summary_request(request)
        else without_usage("Thinking aloud. " * 120, "glob", len(server.requests))
    )
    assert "--max-tokens" in cli("ask", TASK, "--max-tokens", "100000", code=7).err
    assert any(map(is_summary_request, server.requests)) and server.overflows == 0
    assert 50_000 < sum(request.tokens for request in server.requests) < 110_000


def test_compacting_twice_asks_once(cli, server, root):
    work(server, root, 3)
    cli("ask", TASK)
    write_files(root, {"command.txt": "/compact\n"})
    [line] = cli("ask", "--prompt-file", "command.txt", "--events").events
    assert (line["type"], line["compacted"]) == ("result", True)
    assert cli("session", "compact", "--json").json["compacted"] is False
    assert sum(map(is_summary_request, server.requests)) == 1


def test_stop_ends_a_compaction(cli, kodik, server, root):
    work(server, root, 3)
    cli("ask", TASK)
    server.script(stall())
    compacting = kodik.start("session", "compact")
    assert server.stalled.wait(TIMEOUT)
    cli("session", "stop")
    compacting.finish(130)


def test_a_window_with_no_room_for_one_result_is_an_error_and_no_loop(
    small_window, cli, server, root
):
    write_files(root, {"big.txt": "a line of text\n" * 500})
    server.respond = lambda request: call("read_file", path="big.txt")
    cli("ask", "Keep to this. " * 1650, code=1)
    assert 1 < len(server.requests) < 5
