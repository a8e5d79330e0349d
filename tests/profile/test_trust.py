import hashlib
import os

import pytest

from tests.support.helpers import write_files
from tests.support.mcp_servers import Faulty, configure, use

SETTINGS = {".kodik/config.toml": 'lint_command = "make lint"\n'}


@pytest.fixture
def faulty(tmp_path, root):
    faulty = Faulty(tmp_path)
    configure(root / ".mcp.json", f=faulty.entry())
    return faulty


def servers(cli):
    return [server["name"] for server in cli("mcp", "list", "--json").json]


def lint_command(cli):
    return cli("config", "get", "lint_command", "--json").json["value"]


def states(cli):
    checks = cli("doctor", "--json").json["checks"]
    return [check["state"] for check in checks if check["name"] == "mcp"]


def test_nothing_starts_before_trust_and_one_line_says_so(cli, server, root, faulty):
    write_files(root, SETTINGS)
    configure(root / ".cursor/mcp.json", g=faulty.entry())
    server.script(use("mcp__f__ok"), "No.")
    [line] = [line for line in cli("ask", "--yes", "go").err.splitlines() if "trust" in line]
    for part in ("lint_command", ".mcp.json (MCP server f)", ".cursor/mcp.json", "config trust"):
        assert part in line
    cli("mcp", "call", "f", "ok", code=3)
    cli("tools", "run", "mcp__f__ok", "--yes", code=2)
    assert states(cli) == ["untrusted"] * 2 and not faulty.noted("start")
    cli("config", "trust")
    assert states(cli) == ["used"] * 2 and not faulty.noted("start")
    server.script(use("mcp__f__ok"), "Done.")
    assert "trust" not in cli("ask", "--yes", "go").err
    assert faulty.noted("tools/call") == ["ok"]


def test_no_project_context_leaves_out_trusted_files_too(cli, server, faulty):
    cli("config", "trust")
    server.script(use("mcp__f__ok"), "No.")
    assert "trust" not in cli("ask", "--yes", "--no-project-context", "go").err
    assert not faulty.noted("start")


def test_other_agents_files_can_be_switched_off(cli, server, faulty):
    cli("config", "trust")
    cli("config", "set", "other_agents", "false")
    server.script(use("mcp__f__ok"), "No.")
    cli("ask", "--yes", "go")
    assert servers(cli) == [] and not faulty.noted("start")
    assert "other_agents" in cli("mcp", "add", "--workspace", "mine", "x").err


def test_trust_shows_what_would_run_and_no_secret(cli, root, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    write_files(root, SETTINGS)
    program = {"command": "sh", "args": ["-c", "a\n\x1b[2Kb"], "env": {"NODE_OPTIONS": "-r x"}}
    remote = {"url": "https://example.com", "headers": {"Key": "${TOKEN}"}}
    configure(root / ".mcp.json", p=program, r=remote)
    shown = cli("config", "trust", "--dry-run").out
    assert 'sets lint_command = "make lint"' in shown
    assert r"p runs NODE_OPTIONS='-r x' sh -c 'a\n\x1b[2Kb'" in shown
    assert "r connects to https://example.com with Key: ${TOKEN}" in shown
    assert servers(cli) == []
    assert cli("config", "trust").err == shown.replace("Would trust", "Trusted")
    assert cli("config", "trust", "--json").json["keys"] == ["lint_command"]


def test_each_file_is_trusted_by_its_content(cli, root, faulty):
    write_files(root, SETTINGS)
    cli("config", "trust")
    cli("config", "set", "--workspace", "lint_command", "ruff")
    cli("mcp", "add", "--workspace", "mine", "x")
    configure(root / ".cursor/mcp.json", later=faulty.entry())
    assert (servers(cli), lint_command(cli)) == (["f", "mine"], "ruff")
    configure(root / ".mcp.json", f=faulty.entry("changed"))
    cli("mcp", "add", "--workspace", "mine", "x")
    assert (servers(cli), lint_command(cli)) == ([], "ruff")
    cli("config", "trust", "--revoke")
    assert lint_command(cli) is None


def test_a_file_that_is_not_understood_stays_untrusted(cli, server, root, faulty):
    write_files(root, {".cursor/mcp.json": "{"})
    assert "stays untrusted" in cli("config", "trust").err
    assert states(cli) == ["not understood", "used"]


def test_trust_from_0_1_0_covers_the_settings_and_nothing_more(cli, profile, root, faulty):
    write_files(root, SETTINGS)
    name = hashlib.sha256(os.fsencode(root)).hexdigest()
    digest = hashlib.sha256((root / ".kodik/config.toml").read_bytes()).hexdigest()
    write_files(profile.root, {f"trust/{name}": digest})
    assert (servers(cli), lint_command(cli)) == ([], "make lint")
    assert not (profile.root / "trust").exists()
    cli("mcp", "remove", "--workspace", "f")
    cli("mcp", "add", "--workspace", "mine", "x")
    assert (servers(cli), lint_command(cli)) == (["mine"], "make lint")


def test_trust_from_0_2_0_is_kept_and_can_be_revoked(cli, profile, root, faulty):
    cli("config", "trust")
    (profile.root / "trusted").rename(profile.root / "trust")
    assert servers(cli) == ["f"]
    cli("config", "trust", "--revoke")
    assert servers(cli) == []
