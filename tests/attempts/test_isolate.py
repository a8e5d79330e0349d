"""Whole turns in a copy."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import pytest

from kodik_cli.sessions.store import sub_sessions
from kodik_cli.tree.policy import Bounds
from tests.support.attempts import fill, give_up, meanwhile, shell, tree_of, write
from tests.support.chat import open_chat, say
from tests.support.helpers import git
from tests.support.model_server import call, stall

pytestmark = pytest.mark.slow

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/schema.json").read_text())
NO_BULK = Bounds(1000, 10**6, 0, 0, 0, 0, 0, 0)
LINES = "".join(f"line {number}\n" for number in range(9))


def test_changes_of_every_kind_arrive_at_the_end_and_restore_takes_them_back(
    cli, server, root, backend
):
    fill(root, {"a.txt": "a\n", "gone/b.txt": "b\n", "run": "", ".env": "KEY=1\n", "kind": "k"})
    fill(root, {".gitignore": ".env\n"})
    before, seen = tree_of(root), []
    script = (
        f"grep KEY .env && pwd && echo more >> {root}/a.txt && rm gone/b.txt kind && rmdir gone"
        f" && chmod +x run && ln -s {root}/a.txt link && mkdir kind && printf '\\0' > kind/bin"
    )
    server.script(
        [shell(script), write(root / "new/c.txt", f"{root}\n")],
        meanwhile(lambda: seen.append(tree_of(root)), "Done."),
    )
    events = cli("ask", "go", "--isolate", "--yes", "--events", "--check", "test -x run").events
    result = events[-1]

    assert seen == [before]
    files = ["a.txt", "gone/b.txt", "kind", "kind/bin", "link", "new/c.txt", "run"]
    assert result["changed_files"] == result["attempts"][0]["changed_files"] == files
    assert result["attempts"][0]["applied"] and result["verified"]
    assert list(result["receipt"].values())[:4] == ["test -x run", True, True, None]
    assert (root / "a.txt").read_text() == "a\nmore\n"
    assert (root / "new/c.txt").read_text() == f"{root}\n"
    assert (root / "link").readlink() == root / "a.txt" and not (root / "gone").exists()
    for said in (json.dumps(events), json.dumps(server.requests[-1].body)):
        assert f"KEY=1\\n{root}" in said and "-0/tree" not in said
    assert [e.get("attempt") for e in events if e["type"] == "tool_call"] == [None, 1, 1, 1]
    for event in events:
        jsonschema.validate(event, SCHEMA)
    cli("checkpoint", "restore", "1")
    assert tree_of(root) == before


def test_a_failed_attempt_is_kept_and_the_next_message_goes_on_from_it(cli, server, root, tmp_path):
    fill(root, {"a.txt": "a\n"})
    before = tree_of(root)
    server.script(write("half.txt", "half\n"), *give_up())
    failed = cli(
        "ask", "go", "--isolate", "--json", "--check", "cat half.txt rest.txt", code=8
    ).json
    assert tree_of(root) == before and failed["changed_files"] == []
    assert failed["attempts"][0]["changed_files"] == ["half.txt"]
    patch = cli("attempt", "diff", "1").out
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "half.txt").read_text() == "half\n"

    server.script(write("rest.txt", "rest\n"), "Done.")
    result = cli("ask", "-c", "go on", "--json").json
    assert result["changed_files"] == ["half.txt", "rest.txt"] and result["verified"]
    listed = cli("attempt", "list", "--json").json
    assert [(each["number"], each["applied"]) for each in listed] == [(1, False), (2, True)]
    assert all(each["bytes"] for each in listed)

    cli("attempt", "drop", "1", "2")
    cli("attempt", "diff", "1", code=3)
    server.script("Hello.")
    assert "attempts" not in cli("ask", "-c", "hi", "--json").json
    assert "not applied" not in server.requests[-1].last
    cli("checkpoint", "restore", "1")
    assert tree_of(root) == before


def test_the_list_tells_when_a_restore_has_taken_an_attempt_back(cli, server, root):
    fill(root, {"gone.txt": "a\n"})
    server.script(shell("mv gone.txt new.txt"), "Done.")
    cli("ask", "go", "--no-apply", "--check", "test -f new.txt")
    for command, state in (
        ("attempt diff 1", "kept"),
        ("attempt apply 1", "applied"),
        ("checkpoint restore last", "taken back"),
        ("checkpoint undo", "applied"),
    ):
        cli(*command.split())
        assert cli("attempt", "list", "--json").json[0]["state"] == state, command


def test_a_summary_by_hand_does_not_end_the_isolation(cli, server, root):
    server.script(write("half.txt", "half\n" * 200), *give_up(), "In short.")
    cli("ask", "go", "--isolate", "--check", "cat rest.txt", code=8)
    cli("session", "compact", "last")
    server.script(write("more.txt", "more\n"), *give_up())
    result = cli("ask", "-c", "go on", "--json", code=8).json
    assert result["attempts"][0]["changed_files"] == ["half.txt", "more.txt"]
    assert not (root / "more.txt").exists()


def test_the_winners_tmp_outlasts_its_copy(cli, server, mounted):
    report = Path(f"/tmp/kodik-test-{os.urandom(4).hex()}.md")
    server.script(shell(f"echo found > {report}"), "Done.")
    cli("ask", f"write {report}", "--attempts", "2", "--check", "true")
    assert report.read_text() == "found\n"
    report.unlink()


def test_an_edit_outside_the_workspace_is_no_part_of_the_change(cli, server, root, home):
    server.script(write(f"{home}/note", "outside\n"), write("a.txt", "inside\n"), "Done.")
    result = cli("ask", "go", "--isolate", "--yes", "--json").json
    assert result["changed_files"] == ["a.txt"] and (home / "note").exists()


def test_a_moved_tree_is_merged_and_checked_again(cli, server, root):
    fill(root, {"a.txt": LINES})
    save = lambda: fill(root, {"a.txt": LINES.replace("line 8", "mine")})  # noqa: E731
    server.script(shell("sed -i 's/line 0/theirs/' a.txt"), meanwhile(save, "Done."))
    check = "grep -q theirs a.txt && ! grep -q mine a.txt"
    result = cli("ask", "go", "--isolate", "-y", "--json", "--check", check, code=8).json
    assert (result["verified"], result["receipt"]["passed_after"]) == (False, False)
    assert "theirs" not in (root / "a.txt").read_text()

    cli("attempt", "apply", "1", code=8)
    cli("attempt", "apply", "1", "--no-check")
    assert (root / "a.txt").read_text().split("\n")[::8] == ["theirs", "mine"]
    cli("checkpoint", "restore", "last")
    assert (root / "a.txt").read_text().split("\n")[::8] == ["line 0", "mine"]


def test_an_ignored_file_never_clashes_unless_git_tracks_it(cli, server, root):
    fill(root, {".gitignore": "out/\n", "out/log": "old\n", "out/tracked": "old\n"})
    git(root, "init")
    git(root, "add", "-f", "out/tracked")
    save = meanwhile(lambda: fill(root, {"out/log": "mine\n", "out/tracked": "mine\n"}), "Done.")
    server.script(shell("echo theirs | tee out/*"), save)
    result = cli("ask", "go", "--isolate", "-y", "--json", code=6).json
    assert result["conflicts"] == ["out/tracked"]
    assert cli("attempt", "diff", "1", "--json").json["changed_files"] == ["out/tracked"]
    assert result["left_behind"] == ["out/log"]


def test_a_clash_touches_nothing_and_the_agent_can_resolve_it(cli, server, root):
    fill(root, {"a.txt": "old\n"})
    server.script(
        [shell("echo theirs > a.txt"), write("b.txt", "b\n")],
        meanwhile(lambda: fill(root, {"a.txt": "mine\n"}), "Done."),
    )
    assert cli("ask", "go", "--isolate", "-y", "--json", code=6).json["conflicts"] == ["a.txt"]
    assert not (root / "b.txt").exists()
    server.script("I leave the markers in.")
    assert "markers" in cli("ask", "-c", "resolve it", code=6).err
    server.script(shell("sed -i '/^[<=>]/d' a.txt"), "Resolved.")
    cli("ask", "-c", "-y", "really")
    assert (root / "a.txt").read_text() == "theirs\nmine\n" and (root / "b.txt").exists()


def test_attempts_start_alike_and_a_stronger_model_comes_last(cli, server, root):
    server.script(write("bad1", "x"), *give_up(), write("bad2", "x"), *give_up())
    server.script(write("good", "x"), "Done.")
    options = ["--attempts", "2", "--escalate", "strong", "--escalate", "strongest"]
    result = cli("ask", "go", "--json", "--check", "test -e good", *options).json

    fates = [(a["model"], a["status"], a["applied"]) for a in result["attempts"]]
    assert fates == [*[("scripted", "unverified", False)] * 2, ("strong", "done", True)]
    *start, note = server.requests[5].body["messages"]
    assert start == server.requests[0].body["messages"]
    assert "Attempt 1 changed bad1, and failed the check." in note["content"]
    assert result["changed_files"] == ["good"] and not (root / "bad1").exists()
    spent = sum(each["usage"]["input_tokens"] for each in result["attempts"])
    assert result["usage"]["input_tokens"] == spent > 0
    server.script("Yes.")
    cli("ask", "-c", "and?")
    history = json.dumps(server.requests[-1].body)
    assert "Done." in history and "I cannot." not in history.split("Earlier")[0]
    assert history.count("bad1") == history.count("bad2") == 1


def test_the_first_to_pass_stops_the_others(cli, server, root):
    def respond(request):
        if "good" in json.dumps(request.body["messages"][2:]):
            return "Done."
        return write("good", "x") if server.stalled.wait(20) else None

    server.script(stall())
    server.respond = respond
    result = cli("ask", "go", "--json", "--check", "ls go*d", "--attempts", "5", "--jobs", "2").json
    assert sorted(each["status"] for each in result["attempts"]) == ["done", "stopped"]
    assert result["answer"] == "Done." and (root / "good").exists()
    assert "Done." in cli("session", "read", "last").out


def test_one_budget_covers_all_attempts(cli, server):
    server.respond = "I cannot."
    run = cli("ask", "go", "--json", "--check", "false", "--attempts", "9", "--max-steps=6", code=7)
    assert [each["status"] for each in run.json["attempts"]] == ["unverified", "limit"]
    assert len(server.requests) == 6


def test_no_apply_keeps_a_good_attempt_and_a_check_that_proves_nothing_is_named(
    cli, server, root, database
):
    server.script(
        call("sub_agent", agent="implement", goal="write it"), write("a", "x"), "Wrote.", "Done."
    )
    run = cli("ask", "go", "--no-apply", "--json", "--check", "true")
    assert run.json["receipt"]["failed_before"] is False and "passed before any work" in run.err
    assert not (root / "a").exists()
    [child] = sub_sessions(database, run.json["session_id"])
    assert "Wrote." in cli("session", "read", child.id).out
    assert cli("attempt", "apply", "last", "--json").json["changed_files"] == ["a"]


def test_dependencies_are_there_and_an_editable_install_leads_into_the_copy(
    cli, server, root, mounted
):
    fill(root, {"src/thing.py": "X = 1\n", "node_modules/m/index.js": "old\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    fill(next(root.glob(".venv/lib/*/site-packages")), {"thing.pth": f"{root}/src\n"})
    check = ".venv/bin/python -c 'import thing; assert thing.X == 22' && cat node_modules/m/*"
    server.script(
        shell("echo 'X = 22' > src/thing.py; echo new > node_modules/m/index.js"), "Done."
    )
    run = cli("ask", "go", "--isolate", "--no-sandbox", "--yes", "--json", "--check", check)
    assert run.json["receipt"]["failed_before"] and run.json["changed_files"] == ["src/thing.py"]
    assert run.json["left_behind"] == ["node_modules/"] and "was not applied" in run.err
    assert (root / "node_modules/m/index.js").read_text() == "old\n"


@pytest.mark.parametrize("method", ["read-only"], indirect=True)
def test_without_overlays_bulk_is_read_only_and_a_build_still_writes(
    cli, server, root, method, monkeypatch
):
    monkeypatch.setattr("kodik_cli.checkpoints.snapshots.bounds_for", lambda _: NO_BULK)
    fill(root, {"node_modules/m": "old\n", "target/old": "", ".gitignore": "target\n"})
    server.script(shell("echo new > node_modules/m; cp node_modules/m a"), "Done.")
    cli("ask", "go", "--isolate", "--check", "mkdir -p target && touch target/lock && ls a")
    assert (root / "a").read_text() == (root / "node_modules/m").read_text() == "old\n"


def test_chat_asks_its_person_for_an_attempt(server, root):
    server.script(write(".env", "A=1\n"), "Done.")
    with open_chat("--isolate") as chat:
        say(chat, "go", "may hold secrets")
        chat.type("y\r")
        chat.wait_for("Attempt 1 is applied")
    assert (root / ".env").read_text() == "A=1\n"


def test_elsewhere_a_check_of_the_original_is_refused(cli, server, root, elsewhere):
    site = ".venv/lib/python3/site-packages"
    fill(root, {".venv/pyvenv.cfg": "", f"{site}/thing.pth": f"{root}/src\n"})
    assert "would test the original" in cli("ask", "go", "--isolate", "--check=true", code=2).err
    fill(root, {".worktreeinclude": "\ufeff# Copied\r\n.venv/\r\n"})
    assert "would test the original" in cli("ask", "go", "--isolate", "--check=true", code=2).err
    server.script("Done.")
    setup = f'echo "$PWD/src" > {site}/thing.pth'
    cli("ask", "go", "--isolate", "--check=true", "--setup", setup)
    assert (root / site / "thing.pth").read_text() == f"{root}/src\n"


def test_elsewhere_the_bans_from_above_and_trusted_hooks_hold(cli, server, root, elsewhere):
    guard = {"matcher": "Write", "hooks": [{"type": "command", "command": "echo no >&2; exit 2"}]}
    fill(
        root, {"key": "SECRET", ".kodik/hooks.json": json.dumps({"hooks": {"PreToolUse": [guard]}})}
    )
    fill(root.parent, {".kodikignore": "/project/key", ".kodik/config.toml": 'block = ["touch*"]'})
    cli("config", "trust")
    server.script([shell("cat key"), shell("touch a"), write("b", "x")], "Done.", "Really.")
    result = cli("ask", "go", "--no-apply", "-y", "--json", code=4).json
    assert result["attempts"][0]["changed_files"] == [] and "SECRET" not in server.requests[1].text


def test_a_killed_attempt_survives(kodik, cli, server, root):
    server.script(write("a", "x"), stall())
    process = kodik.start("ask", "go", "--isolate")
    assert server.stalled.wait(30)
    os.kill(process.pid, 9)
    process.finish(-9)
    assert "+x" in cli("attempt", "diff", "1").out and not (root / "a").exists()
    assert cli("attempt", "list", "--json").json[0]["status"] == "stopped"
    server.script("Done.")
    assert cli("ask", "-c", "go on", "--json").json["changed_files"] == ["a"]


KILLED_AT_A_WRITE = """
import os, sys
from kodik_cli.__main__ import main
def watch(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".tmp") and os.path.exists("a.txt"):
        os.kill(os.getpid(), 9)
sys.addaudithook(watch)
main()
"""


@pytest.mark.parametrize("by_hand", [False, True])
def test_an_apply_that_is_killed_and_finished_is_one_checkpoint(cli, server, root, by_hand):
    server.script(shell("touch a.txt b.txt"), "Done.")
    before, arguments = tree_of(root), ("ask", "go", "--isolate", "--yes")
    if by_hand:
        cli(*arguments, "--no-apply")
        arguments = "attempt", "apply", "1"
    subprocess.run([sys.executable, "-c", KILLED_AT_A_WRITE, *arguments], stdin=subprocess.DEVNULL)
    assert tree_of(root).keys() - before == {"a.txt"}
    cli("attempt", "apply", "1")
    assert tree_of(root).keys() - before == {"a.txt", "b.txt"}
    cli("checkpoint", "restore", "last")
    assert tree_of(root) == before


def test_an_approval_reaches_a_detached_attempt(kodik, cli, server, root):
    server.script(write(".env", "A=1\n"), "Done.")
    session = kodik("ask", "go", "--isolate", "--detach", "--wait-approval").out.strip()
    deadline = time.monotonic() + 30
    while cli("session", "approve", session, code=None).code and time.monotonic() < deadline:
        time.sleep(0.05)
    assert cli("session", "wait", session, "--json").json["changed_files"] == [".env"]


def test_a_message_that_was_queued_before_the_failure_starts_from_the_workspace(cli, server, root):
    server.script("Hi.", write("bad", "x"), *give_up(), write("other", "x"), "Done.")
    cli("ask", "hi")
    cli("queue", "add", "first", "--isolate", "--check", "false")
    cli("queue", "add", "second")
    cli("queue", "run", code=8)
    cli("queue", "run")
    assert (root / "other").exists() and not (root / "bad").exists()
    assert "was not applied" in server.requests[-2].last


def test_wrong_usage_is_refused_before_any_request(cli, server):
    for options, words in {
        "--attempts 2": "need --check",
        "--escalate strong": "need --check",
        "--attempts 0 --check true": "above 0",
        "--attempts 101 --check true": "at most",
        "--jobs 2": "needs --attempts",
        "--deliver ../dist": "starts at the workspace's root",
        "--no-apply --ephemeral": "keeps no attempt",
        "--protect [a": "is broken",
        "--protect ../a": "workspace's root",
    }.items():
        assert words in cli("ask", "go", *options.split(), code=2).err
    assert not server.requests
