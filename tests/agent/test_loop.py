import re
from pathlib import Path

import pytest

from tests.support.helpers import write_files
from tests.support.model_server import APIS, call, cut_off, failure, raw_call, stall


@pytest.fixture(params=APIS)
def any_api(request, server, monkeypatch):
    monkeypatch.setenv("KODIK_API", request.param)


def test_a_turn_reads_edits_runs_and_continues(any_api, cli, server, root):
    write_files(root, {"hello.py": 'print("Helo")\n'})
    server.script(
        ["Let me look.", call("read_file", path="hello.py")],
        [
            call("edit_file", path="hello.py", old_string="Helo", new_string="Hello"),
            call("shell", command="cat hello.py"),
        ],
        "Fixed.",
        "You are welcome.",
    )
    first = cli("ask", "-y", "fix the typo", "--json").json
    assert (first["status"], first["answer"]) == ("done", "Fixed.")
    assert first["changed_files"] == ["hello.py"]
    assert first["usage"]["input_tokens"] == sum(request.tokens for request in server.requests)
    assert 'print("Hello")' in server.requests[2].last
    second = cli("ask", "-c", "thanks", "--json").json
    assert (second["session_id"], second["changed_files"]) == (first["session_id"], [])
    assert "Fixed." in server.requests[-1].text


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (call("teleport"), "no tool 'teleport'. The tools are: read_file"),
        (raw_call("read_file", '{"path": '), "not a valid JSON object"),
        (raw_call("read_file", "[1]"), "not a valid JSON object"),
        (call("read_file"), "path: Field required"),
        (call("read_file", path="a", colour="red"), "colour: Extra inputs"),
        (call("read_file", path="missing.py"), "missing.py"),
        (call("read_file", path="a\0b"), "NUL"),
        (call("generate_plan", title="t", steps=["s"]), "only in Plan mode"),
    ],
)
def test_a_bad_call_comes_back_as_an_error(cli, server, bad, complaint):
    server.script(bad, "Sorry.")
    assert cli("ask", "go").out == "Sorry.\n"
    assert complaint in server.requests[1].last


def test_a_test_may_keep_failing_while_the_code_changes(cli, server):
    for attempt in range(6):
        write = call("edit_file", path=f"{attempt}.txt", old_string="", new_string="x")
        server.script([write, call("shell", command="false")])
    server.script("No luck.")
    assert cli("ask", "-y", "go").out == "No luck.\n"


def test_only_the_call_that_was_cut_off_is_not_run(any_api, cli, server, root):
    writes = [call("edit_file", path=name, old_string="", new_string="half") for name in "ab"]
    server.script(cut_off(writes), "Done.")
    cli("ask", "go")
    assert (root / "a").exists() and not (root / "b").exists()
    assert "output limit" in server.requests[1].last


def test_a_cut_off_answer_is_finished(cli, server):
    server.script(cut_off("The answer "), "is 42.")
    assert cli("ask", "go").out == "The answer is 42.\n"


def test_silence_is_a_failure(any_api, cli, server):
    server.respond = lambda request: ""
    assert "empty replies" in cli("ask", "go", code=1).err


def test_reused_call_ids_are_told_apart(cli, server):
    server.script(*[raw_call("glob", '{"pattern": "*"}', "call_0")] * 2, "Done.")
    cli("ask", "go")
    ids = [m["tool_call_id"] for m in server.requests[-1].body["messages"] if m["role"] == "tool"]
    assert len(set(ids)) == 2


@pytest.mark.parametrize(
    ("budget", "requests"), [(["--max-steps", "2"], 2), (["--max-tokens", "100"], 1)]
)
def test_a_budget_ends_the_turn_and_the_session_goes_on(cli, server, budget, requests):
    server.respond = lambda request: ["Still looking.", call("glob", pattern="*")]
    run = cli("ask", "go", *budget, code=7)
    assert run.out == "" and budget[0] in run.err
    assert len(server.requests) == requests
    server.script("Done.")
    assert cli("ask", "-c", "finish").out == "Done.\n"


@pytest.mark.parametrize("reply", [stall("Hm"), call("shell", command="sleep 600")])
def test_the_timeout_ends_any_wait(cli, server, reply):
    server.script(reply)
    result = cli("ask", "-y", "go", "--timeout", "0.3", "--json", code=7).json
    assert (result["status"], result["answer"]) == ("limit", "")


def test_a_failed_turn_reports_its_changes_and_can_be_continued(any_api, cli, server):
    server.script(call("edit_file", path="a", old_string="", new_string="x"), failure(400, "nope"))
    result = cli("ask", "go", "--json", code=1).json
    assert (result["status"], result["changed_files"]) == ("failed", ["a"])
    assert "nope" in result["error"]["message"]
    server.script("Done.")
    assert cli("ask", "-c", "again").out == "Done.\n"


def test_the_key_stays_out_of_sessions(cli, server, root, profile):
    write_files(root, {"notes.txt": f"key={server.key}\n"})
    server.script(call("read_file", path="notes.txt"), "Done.")
    cli("ask", f"is {server.key} right?")
    assert server.key not in server.requests[-1].text
    stored = [path.read_bytes() for path in profile.root.rglob("*") if path.is_file()]
    assert stored and not any(server.key.encode() in data for data in stored)


def test_a_long_log_keeps_its_first_error_and_its_verdict(cli, server):
    build = "for n in $(seq 900); do echo a.c:$n: error: an undeclared name was used here; done"
    server.script(call("shell", command=f"{build}; echo FAILED"), "It fails.")
    cli("ask", "-y", "build")
    result = server.requests[1].last
    assert result.startswith("a.c:1: ") and "a.c:900: " in result and "FAILED" in result
    assert 15_000 < len(result) < 16_100
    assert Path(re.search(r"is in (\S+)\]", result)[1]).read_text().count("error") == 900


def test_a_line_that_rg_showed_can_be_cited(cli, server, root):
    write_files(root, {"src/a.py": "x = 1\nneedle = 2\n"})
    server.script(call("rg", pattern="needle"), "See src/a.py#L2.")
    assert "warning" not in cli("ask", "--mode", "ask", "where?").err
