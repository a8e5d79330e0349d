import signal
import socket

import pytest

from tests.support.helpers import wait_until
from tests.support.mcp_servers import configure, serving, use

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("tool", "cause", "starts"),
    [
        ("die", "closed the connection", 2),
        ("desert", "closed the connection", 2),
        ("endless", "a message of more than 32 MiB", 2),
        ("wait", "did not answer within 0.3 s", 2),
        ("rubbish", "printed 'Listening on stdio', which is not MCP", 2),
        ("flood", "which is not MCP", 2),
        ("malformed", "is not valid MCP", 2),
        ("refuse", "bad arguments", 1),
    ],
)
def test_a_failure_is_that_of_one_call(
    cli, server, profile, faulty, monkeypatch, tool, cause, starts
):
    monkeypatch.setattr("kodik_cli.mcp.link._TIMEOUT_AFTER_RUBBISH", 0.1)
    monkeypatch.setenv("SECRET", "hunter2-hunter2")
    entry = faulty.entry(tool_timeout_sec=0.3 if tool == "wait" else 60, env={"TOKEN": "${SECRET}"})
    configure(profile.root / "mcp.json", f=entry)
    server.script(use(f"mcp__f__{tool}"), use("mcp__f__ok", second=True), "Done.")
    run = cli("ask", "--yes", "--json", "go")
    failed = [
        (each["name"], cause in each["message"]) for each in run.json.get("failed_servers", ())
    ]
    assert failed == [("f", True)] * (starts - 1)
    assert cause in server.requests[1].last
    assert starts == 1 or f"working on {tool} [redacted]" in server.requests[1].last
    assert '{"second": true}' in server.requests[2].last
    assert faulty.noted("tools/call") == [tool, "ok"]
    assert len(faulty.noted("start")) == starts and not faulty.survivors()
    assert "Traceback" not in run.err


def test_a_stray_line_before_an_answer_does_no_harm(cli, faulty):
    assert cli("mcp", "call", "f", "chatter", '{"a": 1}').out == '{"a": 1}\n'


def test_progress_keeps_a_call_alive(cli, profile, faulty):
    configure(profile.root / "mcp.json", f=faulty.entry(tool_timeout_sec=1))
    assert cli("mcp", "call", "f", "work").out == "{}\n"


def test_an_odd_tool_drops_no_other(cli, profile, faulty):
    configure(profile.root / "mcp.json", f=faulty.entry("odd"))
    assert {"ok", "union", "loose", "bare"} < {
        t["tool"] for t in cli("mcp", "tools", "--json").json
    }


def test_an_endless_answer_over_http_is_refused(cli, profile):
    from starlette.responses import StreamingResponse

    async def endless(scope, receive, send):
        body = StreamingResponse([b" " * 2**20] * 40, media_type="application/json")
        await body(scope, receive, send)

    with serving(endless) as address:
        configure(profile.root / "mcp.json", big={"url": address})
        assert "more than 32 MiB" in cli("mcp", "tools", code=1).err


def test_a_server_that_dies_of_the_new_greeting_gets_the_old_from_then_on(cli, profile, faulty):
    configure(profile.root / "mcp.json", f=faulty.entry("fragile"))
    cli("mcp", "call", "f", "ok")
    cli("mcp", "call", "f", "ok")
    assert len(faulty.noted("server/discover")) == 1


def test_servers_that_cannot_start_hide_no_other(cli, profile, root, faulty):
    (root / "notes.txt").write_text("no program")
    (root / "notes.txt").chmod(0o755)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failing = {
            "no licence": faulty.entry("stillborn"),
            "did not answer within 0.2 s": faulty.entry("mute", startup_timeout_sec=0.2),
            'belong in "args"': {"command": "no-such-program --stdio", "args": ["a"]},
            "there is no folder": faulty.entry(cwd="nowhere"),
            "Exec format error": {"command": "./notes.txt"},
            "connection attempts failed": {"url": f"http://127.0.0.1:{closed.getsockname()[1]}"},
        }
        named = {f"s{number}": entry for number, entry in enumerate(failing.values())}
        configure(profile.root / "mcp.json", **named, f=faulty.entry())
        run = cli("mcp", "tools", code=1)
    assert [cause for cause in failing if cause not in run.err] == []
    assert "mcp__f__grow" in run.out and not faulty.survivors()


def test_a_server_that_wants_a_login_opens_no_browser(cli, profile):
    from starlette.responses import Response

    with serving(Response(status_code=401, headers={"www-authenticate": "Bearer"})) as address:
        own_token = {"url": address, "headers": {"Authorization": "Bearer old"}}
        configure(profile.root / "mcp.json", docs={"url": address}, keyed=own_token)
        assert "kodik mcp login docs" in cli("mcp", "tools", "docs", code=1).err
        assert "401" in cli("mcp", "tools", "keyed", code=1).err
        assert "takes no login" in cli("mcp", "login", "keyed", code=2).err


def test_a_stop_cancels_the_call(kodik, server, faulty):
    server.script(use("mcp__f__wait"))
    turn = kodik.start("ask", "--yes", "go")
    wait_until(lambda: faulty.noted("tools/call"))
    turn.send_signal(signal.SIGINT)
    turn.finish(130)
    assert faulty.noted("notifications/cancelled") and not faulty.survivors()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_server_outlives_kodik(kodik, faulty, number):
    process = kodik.start("mcp", "call", "f", "hang")
    wait_until(lambda: faulty.noted("child"))
    assert len(faulty.survivors()) == 2
    process.send_signal(number)
    process.finish(None)
    wait_until(lambda: not faulty.survivors())
