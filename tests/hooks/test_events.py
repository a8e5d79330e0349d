import json
from pathlib import Path

import pytest

from tests.agent.test_compaction import work
from tests.support.chat import CTRL_D, ENTER, open_chat
from tests.support.cli import TIMEOUT
from tests.support.helpers import wait_until, write_files
from tests.support.mcp_servers import use
from tests.support.model_server import call, stall

LOOK = call("glob", pattern="*")
ONCE = """grep -q '"stop_hook_active": true' || { echo Not yet. >&2; exit 2; }"""


def test_the_events_of_a_run(cli, server, root, hooks):
    events = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"]
    for event in events:
        hooks.add(event)
    server.script(LOOK, "Done.", "Again.")
    session = cli("ask", "--json", "go").json["session_id"]
    start, prompt, before, after, stop, end = hooks.seen()
    assert hooks.seen("hook_event_name", "session_id", "cwd") == [
        (event, session, str(root)) for event in events
    ]
    assert (start["source"], prompt["prompt"], end["reason"]) == ("startup", "go", "other")
    assert before["tool_use_id"] == after["tool_use_id"]
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "Done.")
    lines = list(map(json.loads, Path(end["transcript_path"]).read_text().splitlines()))
    assert [line["type"] for line in lines] == ["user", "assistant"] * 2
    assert lines[-1]["message"]["content"] == [{"type": "text", "text": "Done."}]
    cli("ask", "-c", "more")
    assert hooks.seen()[6]["source"] == "resume"


def test_hooks_add_context_and_get_no_key(cli, server, root, hooks, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-a-long-secret")
    hooks.add("SessionStart", 'echo "in $CLAUDE_PROJECT_DIR<$OPENAI_API_KEY>"', "startup")
    hooks.add("UserPromptSubmit", "echo", args=["$HOME is text"])
    server.script("Done.")
    cli("ask", "go")
    assert f"in {root}<>" in server.requests[0].text and "$HOME is text" in server.requests[0].text


def test_a_refused_message_is_neither_sent_nor_kept(cli, server, hooks):
    hooks.add("UserPromptSubmit", "echo It holds a password. >&2; exit 2")
    error = cli("ask", "--json", "hunter2", code=1).json["error"]
    assert error["code"] == "hook" and "It holds a password." in error["message"]
    assert not server.requests and cli("session", "list", "--json").json == []


def test_the_time_limit_covers_a_hook_that_runs_before_the_turn(cli, server, hooks):
    hooks.add("SessionStart", "sleep 60")
    assert "--timeout" in cli("ask", "--timeout", "0.2", "go", code=7).err


def test_a_dry_run_and_a_hooks_own_kodik_run_no_hook(cli, server, hooks, monkeypatch):
    hooks.add("SessionStart")
    cli("ask", "--dry-run", "go")
    monkeypatch.setenv("KODIK_IN_HOOK", "1")
    server.script("Done.")
    cli("ask", "go")
    assert not hooks.seen()


def test_a_hook_can_end_the_turn(cli, server, root, hooks):
    hooks.add("PostToolUse", """echo '{"continue": false, "stopReason": "Enough."}'""")
    server.script([LOOK, call("Write", file_path="a", content="a")])
    assert "Enough." in cli("ask", "go", code=1).err and not (root / "a").exists()


def test_a_stop_hook_sends_an_answer_back(cli, server, hooks):
    hooks.add("Stop", ONCE)
    server.script("First.", "Second.")
    assert cli("ask", "go").out == "Second.\n" and "Not yet." in server.requests[1].last


def test_a_stop_hook_sends_a_plan_back(cli, server, hooks):
    hooks.add("Stop", ONCE)
    server.script(*(call("generate_plan", title=title, steps=["a"]) for title in "AB"))
    assert cli("ask", "--mode", "plan", "--json", "go").json["plan"]["title"] == "B"


def test_a_stop_hook_cannot_loop(cli, server, hooks):
    hooks.add("Stop", "exit 2")
    server.script(*["Done."] * 9)
    run = cli("ask", "--json", "go", code=8)
    assert "after 8 more rounds" in run.err and len(server.requests) == 9
    assert (run.json["status"], run.json["answer"]) == ("unverified", "Done.")


def test_what_a_stop_hook_changes_is_checked_and_checkpointed(cli, server, root, hooks):
    hooks.add("Stop", "touch broken")
    server.script(call("Write", file_path="a", content="a"), *["Done."] * 4)
    result = cli("ask", "--yes", "--check", "test ! -e broken", "--json", "go", code=8).json
    assert result["changed_files"] == ["a", "broken"]


def test_sub_agents_are_covered(cli, server, root, hooks):
    hooks.add("PreToolUse", f"{hooks.spy}; exit 2", "Write")
    hooks.add("SubagentStop", ONCE, "implement")
    hooks.add("SubagentStop", "exit 2", "research")
    write = call("Write", file_path="a", content="a")
    server.script(use("sub_agent", agent="implement", goal="do"), write, "One.", "Two.", "Done.")
    session = cli("ask", "--json", "go").json["session_id"]
    assert hooks.seen("session_id", "agent_type") == [(session, "implement")]
    assert server.requests[-1].last == "Two." and not (root / "a").exists()


def test_compaction(cli, server, root, hooks):
    hooks.add("PreCompact", f"{hooks.spy}; test ! -e keep || exit 2", "manual")
    hooks.add("SessionStart", "echo Remember me.", "compact")
    write_files(root, {"keep": ""})
    server.script("Look. " * 3000, "Short.", "The summary.", "Done.")
    cli("ask", "go")
    cli("ask", "-c", "more")
    assert cli("session", "compact", "--json").json["compacted"] is False
    (root / "keep").unlink()
    assert cli("session", "compact", "--json").json["compacted"] is True
    cli("ask", "-c", "next")
    assert hooks.seen("trigger") == [("manual",)] * 2 and "Remember me." in server.requests[-1].text


def test_a_full_window_overrules_a_hook(cli, server, root, hooks, monkeypatch):
    monkeypatch.setenv("KODIK_CONTEXT_WINDOW", "8000")
    hooks.add("PreCompact", "exit 2", "auto")
    work(server, root, 14, chatter="Thinking aloud. " * 120)
    err = cli("ask", "go").err
    assert err.index("put compaction off") < err.index("is overruled") < err.index("Summarising")


def test_a_steering_message_is_vetted_too(cli, kodik, server, root, hooks):
    hooks.add("UserPromptSubmit", "grep -q hunter2 && exit 2; true")
    server.script(stall("Half"))
    running = kodik.start("ask", "go")
    assert server.stalled.wait(TIMEOUT)
    cli("queue", "add", "--steer", "hunter2")
    server.release()
    assert "A hook refused the message" in running.finish().err and len(server.requests) == 1


def test_a_chat_starts_and_ends_once(server, root, hooks):
    hooks.add("SessionStart")
    hooks.add("SessionEnd")
    server.script("First.", "Second.")
    with open_chat() as chat:
        for answer in ("First.", "Second."):
            chat.type("go" + ENTER)
            chat.wait_for(answer)
        chat.type(CTRL_D)
        wait_until(lambda: len(hooks.seen()) == 2)
    assert hooks.seen("source", "reason") == [("startup", None), (None, "prompt_input_exit")]


def test_a_hook_in_the_background_decides_nothing(cli, server, root, hooks):
    hooks.add(
        "PreToolUse", "until test -e a; do sleep .01; done; touch b; exit 2", **{"async": True}
    )
    server.script(call("Write", file_path="a", content="a"), "Done.", "Done.")
    cli("ask", "go")
    assert (root / "b").exists()


def test_a_hook_does_not_outlive_a_killed_kodik(kodik, server, root, hooks):
    hooks.add("SessionStart", "echo $$ > pid.new; mv pid.new pid; exec sleep 60")
    running = kodik.start("ask", "go")
    wait_until((root / "pid").exists)
    running.kill()
    stat = Path("/proc", (root / "pid").read_text().strip(), "cmdline")
    wait_until(lambda: not stat.exists() or not stat.read_bytes())


def test_a_hook_hears_of_the_summary(cli, server, hooks):
    hooks.add("PostCompact", matcher="manual")
    hooks.add("PostCompact", matcher="auto")
    server.script("Look. " * 3000, "Short.", "The summary.")
    cli("ask", "go")
    cli("ask", "-c", "more")
    cli("session", "compact")
    [(trigger, summary)] = hooks.seen("trigger", "compact_summary")
    assert trigger == "manual" and "The summary." in summary


@pytest.mark.slow
def test_a_hook_hears_that_a_person_must_approve(server, root, hooks):
    write_files(root, {".env": "A=1", "a": ""})
    hooks.add("Notification", matcher="permission_prompt")
    server.script(call("read_file", path="a"), call("read_file", path=".env"), "Done.")
    with open_chat() as chat:
        chat.type("go" + ENTER)
        chat.wait_for("[y]es")
        [(kind, message)] = hooks.seen("notification_type", "message")
    assert kind == "permission_prompt" and ".env" in message
