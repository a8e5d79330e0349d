"""The files of other agents, as people write them."""

import json
from pathlib import Path

import pytest

from kodik_cli.errors import UsageError
from kodik_cli.mcp.config import Server
from kodik_cli.mcp.entry import usable_entry
from tests.support.helpers import write_files
from tests.support.mcp_servers import configure, serving, use
from tests.support.sdk_mcp_server import build

ENTRY = '{"command": "db", "args": ["http://a/*b*/,]"]}'
CODEX = '[mcp_servers.db]\ncommand = "db"\nargs = ["http://a/*b*/,]"]\n'


def write(root, name, text):
    write_files(Path.home() if name[0] == "~" else root, {name.removeprefix("~/"): text})


def listed(cli):
    return {each["name"]: each["target"] for each in cli("mcp", "list", "--json").json}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".mcp.json", f'{{"$schema": "s", "db": {ENTRY}}}'),
        (".mcp.json", f'// Ours\r\n{{"mcpServers": {{/* "x": */ "db": {ENTRY}, // last\n}},}}'),
        (".mcp.json", f'{{"mcpServers": {{"_comment": "ours", "db": {ENTRY}}}, "servers": {{}}}}'),
        (".vscode/mcp.json", f'{{"inputs": [], "servers": {{"db": {ENTRY}}}}}'),
        (".vscode/mcp.json", f'{{"mcp": {{"servers": {{"db": {ENTRY}}}}}}}'),
        (".cursor/mcp.json", '{"mcpServers": {"db": {"command": "db \'http://a/*b*/,]\'"}}}'),
        (".codex/config.toml", f'model = "m"\n{CODEX}'),
        ("~/.codex/config.toml", CODEX),
        ("~/.cursor/mcp.json", f'{{"mcpServers": {{"db": {ENTRY}}}}}'),
        ("~/.claude.json", f'{{"numStartups": 3, "mcpServers": {{"db": {ENTRY}}}}}'),
    ],
)
def test_a_file_loads_and_a_workspaces_needs_trust(cli, root, name, text):
    write(root, name, text)
    if name[0] != "~":
        assert listed(cli) == {}
        cli("config", "trust")
    assert listed(cli) == {"db": "db 'http://a/*b*/,]'"}
    cli("config", "set", "other_agents", "false")
    assert listed(cli) == {}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".claude/settings.local.json", {"disabledMcpjsonServers": ["db"]}),
        (".claude/settings.json", {"deniedMcpServers": [{"serverCommand": ["db", "-x"]}]}),
        ("~/.claude/settings.json", {"deniedMcpServers": [{"serverName": "db"}]}),
        ("~/.claude.json", {"projects": {"ROOT": {"disabledMcpServers": ["db"]}}}),
        (".vscode/mcp.json", {"servers": {"db": {"command": "db", "disabled": True}}}),
        (".codex/config.toml", "[mcp_servers.db]\nenabled = false"),
    ],
)
def test_a_server_stays_off_with_no_trust(cli, root, name, content):
    configure(root / ".mcp.json", db={"command": "db", "args": ["-x"]}, web={"command": "web"})
    cli("config", "trust")
    text = content if isinstance(content, str) else json.dumps(content).replace("ROOT", str(root))
    write(root, name, text)
    assert listed(cli) == {"web": "web"}


def test_another_agents_choice_in_the_home_leaves_the_profiles_server_on(cli, root):
    write(root, "~/.codex/config.toml", f"{CODEX}enabled = false")
    cli("mcp", "add", "db", "own")
    assert listed(cli) == {"db": "own"}


@pytest.mark.parametrize(
    "line", ['disabled_tools = ["die"]', 'enabled_tools = ["ok"]', 'excludeTools = "d*"']
)
def test_a_tool_stays_off_with_no_trust(cli, server, root, faulty, line):
    write(root, ".codex/config.toml", f"[mcp_servers.f]\n{line}")
    server.script(use("mcp__f__die"), use("mcp__f__ok"), "Done.")
    assert "trust" not in cli("ask", "--yes", "go").err
    assert "switches die off" in cli("mcp", "call", "f", "die", code=2).err
    assert faulty.noted("tools/call") == ["ok"]


def test_variables_and_the_home_are_filled_in(root, monkeypatch):
    monkeypatch.setenv("DB", "staging")
    write_files(root, {".env": "export A='from file' # note\r\nB=file\n"})
    words = ["$DB/x", "~/notes", "--dir=~", "a~/b", "pa$word", "-c", "echo $DB ${DB}"]
    variables = {"B": "${A}", "C": "$DB"}
    given = {
        "command": "~/db",
        "args": words,
        "env": variables,
        "envFile": "${workspaceFolder}/.env",
    }
    entry, home = usable_entry(Server("a", given, root, ""))[0], Path.home()
    assert entry.command == f"{home}/db"
    assert entry.args[:3] == ["staging/x", f"{home}/notes", f"--dir={home}"]
    assert entry.args[3:] == ["a~/b", "pa$word", "-c", "echo $DB staging"]
    assert entry.variables == {"A": "from file", "B": "from file", "C": "staging"}
    for more, cause in (({"envFile": "none"}, "envFile"), ({"args": ["$NONE"]}, "NONE is not set")):
        with pytest.raises(UsageError, match=cause):
            usable_entry(Server("a", given | more, root, ""))


@pytest.mark.parametrize(("timeout", "seconds"), [(600_000, 600), ("60", 60)])
def test_a_timeout_is_taken_in_its_unit(root, timeout, seconds):
    entry = usable_entry(Server("a", {"command": "a", "timeout": timeout}, root, ""))[0]
    assert (entry.tool_timeout_sec, entry.ignored_keys) == (seconds, [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            ".codex/config.toml",
            '[mcp_servers.a]\nurl = "URL"\nbearer_token_env_var = "MCP_INPUT_K"',
        ),
        (
            ".vscode/mcp.json",
            '{"inputs": [{"id": "how", "default": "Bearer"}], "servers": {"a": {"url": "URL",'
            '"headers": {"Authorization": "${input:how} ${input:k}"}}}}',
        ),
        (".mcp.json", '{"a": {"url": "URL", "headersHelper": "cat headers.json"}}'),
    ],
)
def test_each_agents_way_to_give_a_token_works(cli, root, monkeypatch, name, text):
    app, tokens = build().streamable_http_app(), set()

    async def noting(scope, receive, send):
        tokens.update(value for key, value in scope.get("headers", ()) if key == b"authorization")
        await app(scope, receive, send)

    monkeypatch.setenv("MCP_INPUT_K", "s3cret")
    write(root, "headers.json", '{"Authorization": "Bearer s3cret"}')
    with serving(noting) as address:
        write(root, name, text.replace("URL", f"{address}/mcp"))
        cli("config", "trust")
        assert cli("mcp", "call", "a", "echo", '{"text": "hi"}').out == "hi\n"
    assert tokens == {b"Bearer s3cret"}
