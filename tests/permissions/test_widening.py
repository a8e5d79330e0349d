"""Folders, hosts, the network and limits: as options, as settings and as answers."""

import socket
import threading
from contextlib import suppress

import pytest

from kodik_cli.shell.operands import missing_programs
from kodik_cli.tree import policy
from tests.support.cli import KODIK
from tests.support.helpers import require, write_files
from tests.support.jobs import choose_backend, free_port
from tests.support.judging import Judge
from tests.support.model_server import call
from tests.support.terminal import Terminal

# With any host listed, commands get a proxy.
SOME_HOST = ("--allow-host", f"localhost:{free_port()}")


def through_the_proxy(site):
    return call("shell", command=f"{require('curl')} --noproxy '' -fsS http://{site}")


@pytest.fixture
def other(home, monkeypatch):
    choose_backend(monkeypatch, "bubblewrap")
    write_files(home, {"other/old.txt": "old\n", "other/gone.txt": "kept\n"})
    return home / "other"


@pytest.fixture
def site():
    def serve():
        with suppress(OSError):
            while client := listener.accept()[0]:
                with client:
                    client.recv(9999)
                    client.sendall(b"HTTP/1.0 200 OK\r\ncontent-type: text/plain\r\n\r\nthe page")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_folder_is_open_to_tools_and_commands_and_checkpointed(cli, server, other):
    server.script(
        call("edit_file", path=f"{other}/new.txt", content="new\n"),
        call("shell", command=f"cd {other}; echo changed > old.txt; rm gone.txt; touch made"),
        "Done.",
    )
    result = cli("ask", "--allow-write", str(other), "--json", "go").json
    assert sorted(path.name for path in other.iterdir()) == ["made", "new.txt", "old.txt"]
    assert f"{other}/new.txt" in result["changed_files"]
    cli("checkpoint", "restore", result["checkpoint"], "--yes")
    assert {path.name: path.read_text() for path in other.iterdir()} == {
        "old.txt": "old\n",
        "gone.txt": "kept\n",
    }


def test_a_workspaces_settings_widen_nothing_before_trust(cli, server, root, other, site):
    settings = (
        f'allow_write = ["~/other"]\nallow_host = ["{site}"]\nnetwork = true\n'
        'check = "touch checked"\nmax_steps = 300\ndangerously_allow_all = true\n'
    )
    write_files(root, {".kodik/config.toml": settings})
    calls = [
        call("edit_file", path=f"{other}/new.txt", content="new\n"),
        call("web_fetch", url=f"http://{site}"),
    ]
    server.script(*calls, "No.", *calls, "Done.")
    run = cli("ask", "--json", "go", code=4)
    assert "allow_write, allow_host, network, check, max_steps" in run.err
    assert f"--allow-write {other}" in run.err and f"--allow-host {site}" in run.err
    assert not (root / "checked").exists()
    cli("config", "trust")
    assert cli("ask", "--json", "go").json["verified_by"] == "touch checked"
    assert (other / "new.txt").exists() and "the page" in server.requests[-1].last


def test_an_option_wins_over_a_limit_in_the_settings(cli, server, monkeypatch):
    monkeypatch.setenv("KODIK_MAX_STEPS", "1")
    monkeypatch.setenv("KODIK_CHECK", "false")
    server.script(call("glob", pattern="*"), call("glob", pattern="*"), "Done.")
    cli("ask", "--mode", "ask", "go", code=7)
    cli("ask", "--mode", "ask", "--max-steps", "200", "go")


def test_answers_at_a_prompt_last_for_the_session(cli, server, root, other, site):
    fetch = through_the_proxy(site)
    write = call("shell", command=f"touch {other}/made")
    server.script(fetch, write, "Half.", fetch, write, "Done.")
    with Terminal(str(KODIK), "ask", *SOME_HOST, "go", cwd=root, columns=200) as terminal:
        terminal.wait_for(lambda text: "1. Yes, and for this session allow" in text and ">" in text)
        terminal.type("1\r")
        terminal.wait_for(lambda text: f"session allow writing in {other}" in text)
        terminal.wait_for(lambda text: text.endswith(">"))
        terminal.type("1\r")
        assert terminal.exit_code() == 0
    assert "Run it again" in server.requests[1].last
    cli("ask", "-c", "again")
    assert server.requests[-2].last.startswith("the page") and (other / "made").exists()


def test_a_refused_read_is_offered_for_that_file_alone(cli, server, root, other):
    read = call("shell", command="cat ~/other/old.txt")
    server.script(read, read, "Half.", call("shell", command=f"cat {other}/*"), "Done.")
    with Terminal(str(KODIK), "ask", "go", cwd=root, columns=200) as terminal:
        terminal.wait_for(lambda text: f"session allow reading {other}/old.txt" in text)
        terminal.wait_for(lambda text: text.endswith(">"))
        terminal.type("1\r")
        assert terminal.exit_code() == 0
    cli("ask", "-c", "again")
    assert all(server.requests[n].last.startswith("old\n") for n in (2, 4))
    assert "kept" not in server.requests[4].last


def test_the_whole_network_as_an_answer(cli, server, root, other, site):
    direct = call("shell", command=f"curl --noproxy '*' -fsS http://{site}")
    server.script(through_the_proxy(site), direct, "Half.", direct, "Done.", direct, "No.")
    with Terminal(str(KODIK), "ask", *SOME_HOST, "go", cwd=root, columns=200) as terminal:
        terminal.wait_for(lambda text: "2. Yes, and for this session let" in text and ">" in text)
        terminal.type("2\r")
        assert terminal.exit_code() == 0
    cli("ask", "-c", "again")
    cli("ask", "another session")
    reached = [server.requests[index].last.startswith("the page") for index in (2, 4, 6)]
    assert reached == [True, True, False]


def test_a_refused_host_is_named_and_denies_nothing(cli, server, other, site):
    fetch = through_the_proxy(site)
    server.script(fetch, "No.", fetch, "Done.")
    port = site.partition(":")[2]
    assert f":{port}" in cli("ask", *SOME_HOST, "go").err.partition("--allow-host")[2]
    assert "refused" in server.requests[1].last
    cli("ask", "--allow-host", site, "go")
    assert server.requests[-1].last.startswith("the page")


def test_listed_hosts_cover_web_fetch(root, profile):
    policy = Judge(root, profile, allow_host=("*.example.com", "Docs.rs", "localhost:81"))
    allowed = ["https://a.example.com/x", "https://docs.rs", "http://127.0.0.1:81/"]
    asking = ["https://example.com.evil.test", "https://a.docs.rs", "http://localhost:82"]
    actions = [policy(url=url).action for url in allowed + asking]
    assert actions == ["allow"] * 3 + ["ask"] * 3
    assert policy(url=allowed[0], private_address=True).action == "ask"


def test_allowing_all_leaves_the_mode_and_the_users_bans(cli, server, root, other, monkeypatch):
    monkeypatch.setenv("KODIK_BLOCK", "touch *")
    write_files(root, {".kodikignore": "private\n", "private": "private words"})
    commands = (f"rm -rf {other}", "touch banned", "cat private")
    server.script(*(call("shell", command=each) for each in commands), "Done.")
    assert len(cli("ask", "--dangerously-allow-all", "--json", "go", code=4).json["denied"]) == 1
    assert not other.exists() and "private words" not in server.requests[-1].text
    server.script(call("edit_file", path="made", content="x"), "No.")
    cli("ask", "--dangerously-allow-all", "--mode", "ask", "go")
    assert not (root / "banned").exists() and not (root / "made").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--allow-write", "missing", "go"],
        ["--allow-write", "", "go"],
        ["--allow-host", "https://example.com/a", "go"],
        ["what", "does", "--dangerously-allow-all", "do"],
    ],
)
def test_a_doubtful_option_is_a_usage_error(cli, server, arguments):
    cli("ask", *arguments, code=2)


@pytest.mark.parametrize(
    ("check", "missing"),
    [
        ("nosuch -q", ["nosuch"]),
        ("cd sub && CI=1 timeout 5 nosuch | cat; ./gone", ["nosuch", "./gone"]),
        ("(eval 'nosuch') && bash -c other", ["nosuch", "other"]),
        ("cd sub && ./run && [[ -f a ]] && ! test -f b", []),
        (". env/bin/activate && nosuch", []),
        ("PATH=bin nosuch", []),
        ("f() { true; }; f; $RUNNER x; for a in b; do true; done", []),
    ],
)
def test_the_programs_that_a_check_would_miss(root, check, missing):
    write_files(root, {"sub/run": ""})
    assert missing_programs(check, root) == missing


def test_a_missing_check_is_named_before_the_first_request(cli, server, root):
    write_files(root, {".venv/bin/nosuch": ""})
    run = cli("ask", "--dry-run", "--check", "nosuch -q", "go")
    assert "runs nosuch, which was not found. Did you mean .venv/bin/nosuch?" in run.err
    assert server.requests == []


def test_a_granted_folder_that_is_too_large_to_copy_asks_and_is_named(
    cli, server, other, monkeypatch
):
    monkeypatch.setattr(policy, "PROJECT_BOUNDS", policy.PROJECT_BOUNDS._replace(granted_entries=0))
    commands = (f"rm {other}/old.txt", f"touch {other}/made")
    server.script(*(call("shell", command=each) for each in commands), "Half done.")
    result = cli("ask", "--allow-write", str(other), "--json", "go", code=4).json
    assert (other / "old.txt").exists() and (other / "made").exists()
    assert result["not_covered"] == [f"{other}/"]
