import json
import sys

import pytest

from tests.support.helpers import write_files
from tests.support.mcp_servers import SDK_PROGRAM, configure, serving
from tests.support.sdk_mcp_server import build


def test_add_call_and_remove_a_program_that_gets_only_the_keys_it_names(cli, profile, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "KODIK_API_KEY", "PLAIN"):
        monkeypatch.setenv(name, name.lower())
    variables = ("-e", "OPENAI_API_KEY=${OPENAI_API_KEY}", "--env", "odd.name=${NONE:-a=b}")
    cli("mcp", "add", "notes", *variables, "--", sys.executable, "-u", *SDK_PROGRAM["args"])
    assert (profile.root / "mcp.json").stat().st_mode & 0o077 == 0
    names = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "KODIK_API_KEY", "PLAIN", "odd.name"]
    run = cli("mcp", "call", "notes", "variables", json.dumps({"names": names}))
    assert run.out == "openai_api_key unset unset plain a=b\n"
    [listed] = cli("mcp", "list", "--json").json
    assert (listed["name"], listed["transport"], listed["tools"]) == ("notes", "stdio", 6)
    cli("mcp", "add", "notes", "other", code=6)
    cli("mcp", "remove", "notes")
    cli("mcp", "remove", "notes", code=3)
    assert cli("mcp", "list", "--json").json == []


def test_call_gives_scripts_the_result_and_an_exit_code(cli, notes):
    result = cli("mcp", "call", "notes", "mcp__notes__echo", '{"text": "hi"}', "--json").json
    assert (result["ok"], result["text"], result["structured"]) == (True, "hi", {"result": "hi"})
    assert "not today" in cli("mcp", "call", "notes", "refuse", code=1).err
    assert cli("mcp", "call", "notes", "refuse", "--json", code=1).json["ok"] is False
    assert "echo" in cli("mcp", "call", "notes", "ecko", code=3).err
    assert "notes" in cli("mcp", "call", "note", "echo", code=3).err
    cli("mcp", "call", "notes", "echo", "[]", code=2)


@pytest.mark.parametrize(("kind", "path"), [("http", "/mcp"), ("sse", "/sse"), (None, "/sse")])
def test_headers_are_sent_and_their_values_not_shown(cli, profile, monkeypatch, kind, path):
    app, keys = build().sse_app() if path == "/sse" else build().streamable_http_app(), set()

    async def noting(scope, receive, send):
        keys.update(value for name, value in scope.get("headers", ()) if name == b"x-key")
        await app(scope, receive, send)

    monkeypatch.setenv("KEY", "s3cret")
    with serving(noting) as address:
        entry = {
            "type": kind,
            "url": f"{address}{path}?k=${{KEY}}",
            "headers": {"X-Key": "${env:KEY}"},
        }
        configure(profile.root / "mcp.json", notes=entry)
        assert cli("mcp", "call", "notes", "echo", '{"text": "hi"}').out == "hi\n"
    assert keys == {b"s3cret"} and "s3cret" not in cli("mcp", "list").out


@pytest.mark.parametrize(
    "arguments",
    [
        ("a__b", "x"),
        ("", "x"),
        ("a", ""),
        ("a", "x", "--env", "NAME"),
        ("a", "x", "--header", "A: b"),
        ("a", "https://example.com", "more"),
    ],
)
def test_add_refuses_what_could_not_work(cli, profile, arguments):
    cli("mcp", "add", *arguments, code=2)
    assert not (profile.root / "mcp.json").exists()


@pytest.mark.parametrize(
    "words",
    [
        ("-H", "Authorization: Bearer {}", "https://a.test"),
        ("-H", "X-Api-Key: {}", "https://a.test"),
        ("https://a.test/mcp?v=1&api_key={}",),
        ("https://me:{}@a.test/mcp",),
        ("-e", "DB_PASSWORD={}", "db"),
        ("--", "db", "--token", "{}"),
        ("--", "docker", "run", "-e", "API_TOKEN={}"),
        ("--", "mcp-remote", "--header", "Authorization: Bearer {}"),
    ],
)
def test_add_puts_no_secret_in_the_workspace(cli, root, words):
    def add(secret, *options, code=0):
        return cli("mcp", "add", "a", *options, *(word.format(secret) for word in words), code=code)

    for secret in ("x7Kp2mQ9vL4w", "${KEY:-x7Kp2mQ9vL4w}"):
        assert "x7Kp" not in add(secret, "--workspace", code=2).err
    assert not (root / ".mcp.json").exists()
    add("x7Kp2mQ9vL4w")
    add("${KEY}", "--workspace")


def test_add_takes_ordinary_values_and_loses_no_comment(cli, root):
    words = ("-e", "PORT=3000", "-e", "KEY_FILE=key.pem", "--", "db", "--auth", "none", "--key")
    cli("mcp", "add", "a", "--workspace", *words)
    write_files(root, {".mcp.json": (text := "// Ours.\n" + (root / ".mcp.json").read_text())})
    assert "comments" in cli("mcp", "add", "b", "--workspace", "y", code=2).err
    assert (root / ".mcp.json").read_text() == text


def test_add_keeps_the_rest_of_a_file_and_leaves_a_broken_one_alone(cli, root):
    before = {"inputs": ["я"], "servers": {"old": {"command": "x", "own": 1}}}
    write_files(root, {".mcp.json": json.dumps(before)})
    cli("mcp", "add", "new", "--workspace", "y")
    cli("mcp", "remove", "new", "--workspace")
    assert json.loads((root / ".mcp.json").read_text()) == before
    write_files(root, {".mcp.json": "{oops"})
    cli("mcp", "add", "new", "--workspace", "y", code=2)
    assert (root / ".mcp.json").read_text() == "{oops"


def test_later_files_win_and_a_server_can_be_switched_off(cli, profile, root):
    own = {"command": "own"}
    configure(profile.root / "mcp.json", a=own, b=own, c=own, d=own)
    configure(root / ".cursor/mcp.json", b={"command": "cursor"}, c={"command": "cursor"})
    configure(root / ".mcp.json", c={"command": "claude"}, d={"disabled": True})
    assert [each["target"] for each in cli("mcp", "list", "--json").json] == ["own"] * 3
    cli("config", "trust")
    targets = [each["target"] for each in cli("mcp", "list", "--json").json]
    assert targets == ["own", "cursor", "claude"]


CLEAN = '{\n"mcpServers": {"a": {"command": "прог", "args": [8080], "env": null}}\n}'


@pytest.mark.parametrize(
    "data", [CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"), CLEAN.replace("\n", "\r\n")]
)
def test_a_file_is_read_as_editors_save_it(cli, profile, data):
    write_files(profile.root, {"mcp.json": data})
    assert cli("mcp", "list", "--json").json[0]["target"] == "'прог' 8080"


def in_a_file(entry):
    return json.dumps({"mcpServers": {"a": entry}})


@pytest.mark.parametrize(
    ("text", "state", "cause"),
    [
        ("/* a\nb */ {\n# mine\n}", "not understood", "line 3 column 1"),
        ('{"mcpServers": {"a": {}, "a": {"url": ""}}}', "not understood", "'a' is given twice"),
        ('{"mcpservers": {}}', "not understood", '"mcpServers"'),
        ('{"mcpServers": []}', "not understood", '"mcpServers"'),
        pytest.param("[" * 5000, "not understood", "nested", id="deep"),
        pytest.param(" " * 1_000_001, "not understood", "larger than", id="large"),
        (in_a_file("npx x"), "used", "must be an object"),
        (in_a_file({"args": ["x"], "enabled": True}), "used", '"command" or "url"'),
        (in_a_file({}), "used", '"command" or "url"'),
        (in_a_file({"command": "x", "args": "-y z"}), "used", "args: Input should be a valid list"),
        (in_a_file({"type": "http", "command": "x"}), "used", 'needs "url"'),
        (in_a_file({"url": "http://a", "headers": {"K": "a\xa0b"}}), "used", "header K has"),
        (in_a_file({"url": "http://a", "tool_timeout_sec": float("nan")}), "used", "timeout_sec"),
        (in_a_file({"url": "example.com"}), "used", "must start with http"),
        (in_a_file({"command": "x", "env": {"A": "${B}"}}), "used", "B is not set"),
        (in_a_file({"command": "x", "autoApprove": ["a"]}), "used", "ignores autoApprove"),
    ],
)
def test_doctor_names_the_cause(cli, server, profile, text, state, cause):
    write_files(profile.root, {"mcp.json": text})
    [check] = [each for each in cli("doctor", "--json").json["checks"] if each["name"] == "mcp"]
    assert (check["status"], check["state"]) == ("warning", state) and cause in check["detail"]
