import json
import os
import signal
from collections import Counter

import pytest

from kodik_cli.batches import running
from kodik_cli.isolation import applying
from kodik_cli.isolation.commits import Commit, Repository
from tests.support.attempts import fill, shell
from tests.support.cli import KODIK, TIMEOUT
from tests.support.helpers import git, wait_until
from tests.support.model_server import failure, stall
from tests.support.terminal import Terminal

APPEND = "--", "sh", "-c", 'echo done >> "$1"', "sh"


@pytest.fixture
def begun(server):
    """The task `touch NAME` appends a line to NAME. This counts how often each was begun."""
    begun = Counter()

    def respond(request):
        if any(each.role == "tool" for each in request.messages):
            return "Done."
        name = request.text.partition("touch ")[2].split()[0]
        begun[name] += 1
        return "Nothing to do." if name == "nothing" else shell(f"echo done >> {name}")

    server.respond = respond
    return begun


@pytest.fixture
def repository(root):
    git(root, "init")
    git(root, "config", "user.name", "test")
    git(root, "config", "user.email", "test@example.com")
    git(root, "commit", "--allow-empty", "-m", "Start")


def listed(root, *tasks):
    lines = (each if isinstance(each, str) else json.dumps(each) for each in tasks)
    (root.parent / "tasks.txt").write_text("\n".join(lines))
    return "batch", "run", "../tasks.txt", "--json"


def states(run):
    return {item["id"].removeprefix("touch-"): item["state"] for item in run.json["items"]}


@pytest.mark.slow
def test_each_task_ends_in_one_state_and_only_a_retry_runs_any_again(cli, root, server, begun):
    after = {"id": "after", "message": "touch after", "needs": ["touch-bad"], "check": "true"}
    command = listed(root, "touch a", "touch nothing", "touch bad", after)
    command += "--check", "! test -e bad || test -e mended", "--jobs", "2"
    first = cli(*command, code=8)
    assert states(first) == {
        "a": "passed",
        "nothing": "unchanged",
        "bad": "failed",
        "after": "skipped",
    }
    a, _, bad, _ = first.json["items"]
    assert a["changed_files"] == ["a"] and "check failed" in bad["reason"]
    assert first.json["usage"]["input_tokens"] > a["usage"]["input_tokens"] > 0
    cli("session", "delete", a["session_id"], "--yes")
    assert cli(*command, code=8).json["items"] == first.json["items"]
    assert "touch-bad\tfailed" in cli("batch", "status").out
    fill(root, {"mended": ""})
    assert states(cli("batch", "retry", "tasks", "-m", "other", "--json"))["after"] == "passed"
    assert server.requests[-1].model == "other"
    assert begun == {"a": 1, "nothing": 1, "bad": 2, "after": 1}
    assert [each["name"] for each in cli("batch", "list", "--json").json] == ["tasks"]


@pytest.mark.slow
def test_the_budget_covers_all_tasks_and_all_runs(cli, root, begun):
    command = listed(root, "touch a", "touch b", "touch c")
    for _ in range(2):
        spent = cli(*command, "--max-steps", "3", code=7)
        assert states(spent) == {"a": "passed", "b": "pending", "c": "pending"}
        assert begun == {"a": 1, "b": 1}
    cli(*command, "--max-tokens", "10", code=7)
    cli("batch", "retry", "--max-tokens", "1000000")
    assert (root / "b").read_text() == "done\n"


@pytest.mark.slow
def test_an_outage_pauses_spent_credit_ends_and_a_refusal_fails_one_task(
    cli, root, server, begun, monkeypatch
):
    monkeypatch.setattr(running, "_SHORTEST_PAUSE", 0.01)
    command = listed(root, "touch a", "touch b", "touch c")
    server.script(failure(429, "no credit", code="insufficient_quota"))
    ended = cli(*command, code=8)
    assert set(states(ended).values()) == {"pending"} and "no credit" in ended.json["reason"]
    assert len(server.requests) == 1
    server.script(failure(429, "slow down", {"retry-after": "9999"}), failure(400, "not this"))
    paused = cli(*command, code=8)
    assert states(paused) == {"a": "passed", "b": "failed", "c": "passed"}
    assert "Paused" in paused.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "option"),
    [
        (applying, "_keep_versions", "--isolate"),
        (applying, "write_steps", "--commit"),
        (Commit, "put_on_head", "--commit"),
        (Repository, "create_branch", "--branch=new"),
    ],
)
def test_work_that_passed_is_handed_over_once_after_a_kill(
    cli, root, repository, monkeypatch, owner, name, option
):
    command = *listed(root, "a"), option, *APPEND
    if (child := os.fork()) == 0:
        step = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (step(*given), os._exit(9)))
        try:
            cli(*command)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert states(cli("batch", "status", "--json")) == {"a": "pending"}
    assert states(cli(*command)) == {"a": "passed"}
    if option == "--branch=new":
        git(root, "checkout", "new")
    assert (root / "a").read_text() == "done\n"
    assert len(cli("session", "list", "--json").json) == 1
    if option != "--isolate":
        assert git(root, "rev-list", "--count", "HEAD") == "2\n" and not git(root, "status", "-s")


@pytest.mark.slow
def test_a_detached_batch_is_watched_stopped_killed_and_goes_on(cli, kodik, root, server, begun):
    command = listed(root, "touch a", "touch b")
    server.script(stall())
    kodik(*command, "--detach")
    assert server.stalled.wait(TIMEOUT)
    assert states(cli("batch", "status", "--json")) == {"a": "running", "b": "pending"}
    assert "is running" in cli(*command, code=6).err
    assert states(cli("batch", "stop", "--json")) == {"a": "pending", "b": "pending"}
    server.script(server.respond, server.respond, server.respond, stall())
    process = kodik.start(*command)
    wait_until(lambda: len(server.requests) == 5)
    process.kill()
    process.finish(-signal.SIGKILL)
    cli(*command)
    assert begun == {"a": 1, "b": 2} and (root / "b").read_text() == "done\n"


@pytest.mark.slow
def test_a_task_builds_on_the_branches_that_it_needs(cli, root, repository):
    tasks = [{"id": name, "message": name} for name in "abc"]
    tasks[2] |= {"needs": ["a", "b"], "check": "test -e a -a -e b -a -e c"}
    cli(*listed(root, *tasks), "--branch", "k/{id}", "--jobs", "2", *APPEND)
    assert git(root, "ls-tree", "--name-only", "k/c").split() == ["a", "b", "c"]
    assert git(root, "branch", "--merged", "k/c", "--list", "k/*").split() == ["k/a", "k/b", "k/c"]
    assert not git(root, "status", "-s")


@pytest.mark.slow
def test_a_task_gets_the_text_from_one_need_and_the_mode_from_another(cli, root, repository):
    fill(root, {"f": "old\n"})
    git(root, "add", "f")
    git(root, "commit", "-m", "Add f")
    scripts = {"a": "echo new > f", "b": "chmod +x f", "c": "touch c"}
    tasks = [{"id": name, "message": script} for name, script in scripts.items()]
    tasks[2]["needs"] = ["a", "b"]
    cli(*listed(root, *tasks), "--branch", "k/{id}", "--", "sh", "-c")
    assert git(root, "show", "k/c:f") == "new\n"
    assert git(root, "ls-tree", "k/c", "f").startswith("100755")


@pytest.mark.slow
def test_a_failed_task_that_was_applied_by_hand_is_not_retried(cli, root):
    command = *listed(root, "my file"), "--name", "n", "--check", "! test -e {}"
    [item] = cli(*command, *APPEND, code=8).json["items"]
    cli("attempt", "apply", "last", "-s", item["session_id"])
    assert states(cli("batch", "retry", "--json")) == {"my-file": "passed"}
    assert (root / "my file").read_text() == "done\n"
    assert "new --name" in cli(*command, "--", "true", code=6).err


@pytest.mark.slow
def test_a_batch_follows_its_project_and_reports_no_key(cli, root, server, monkeypatch):
    command = (
        *listed(root, "a", "b"),
        "--",
        "sh",
        "-c",
        "echo $KODIK_API_KEY | tee -a $0; [ $0 = a ]",
    )
    first = cli(*command, code=8)
    assert "code 1" in first.out and server.key not in first.out
    monkeypatch.chdir(moved := root.rename(root.with_name("moved")))
    assert cli(*command, code=8).json["items"] == first.json["items"]
    assert (moved / "a").read_text().count("\n") == 1


@pytest.mark.slow
def test_a_terminal_shows_what_the_tasks_are_doing(root):
    listed(root, "a")
    wait = f"until test -e {root.parent}/go; do sleep 0.05; done; echo oops; exit 3"
    with Terminal(KODIK, "batch", "run", "../tasks.txt", "--", "sh", "-c", wait) as terminal:
        terminal.wait_for(lambda text: "a  Run: " in text and "1 running" in text)
        (root.parent / "go").touch()
        assert terminal.exit_code() == 8
        assert "code 3. oops" in terminal.text and "1 running" not in terminal.text


def test_what_cannot_work_is_refused_before_anything_runs(cli, root, server, repository):
    git(root, "branch", "k/a")
    for task, options, code, words in [
        ({"message": "b", "chekc": "x"}, "", 2, "Did you mean check"),
        ({"message": "b", "yes": True}, "", 2, "grants nothing"),
        ({"message": "b", "max-cost": "lots"}, "", 2, "Line 2 of the list: --max-cost"),
        ({"message": "b", "prove": "no"}, "", 2, "true or false"),
        ({"message": "b", "attempts": 2}, "", 2, "need --check"),
        ("b", "--each fix", 2, "needs a {}"),
        ("b", "--shard 3/2", 2, "I/N"),
        ("b", "--branch one", 2, "{id}"),
        ("b", "--branch k/{id}", 6, "k/a exists"),
        ("b", "-- no-such-program", 2, "no program"),
    ]:
        assert words in cli(*listed(root, "a", task), *options.split(), code=code).err
    assert not server.requests and cli("batch", "list", "--json").json == []
    cli("batch", "status", code=3)


@pytest.mark.slow
def test_a_batch_does_not_run_on_at_an_unknown_cost(cli, root, server, begun):
    words = listed(root, "touch a", "touch b")
    run = cli(*words, "--max-cost", "20", code=2)
    assert states(run) == {"a": "pending", "b": "pending"} and len(server.requests) == 1
    assert "price" in run.err and not (root / "a").exists()
    assert states(cli(*words)) == {"a": "passed", "b": "passed"}


@pytest.mark.slow
def test_doctor_names_a_batch_that_has_tasks_left(cli, root, server, begun):
    def line():
        checks = cli("doctor", "--json").json["checks"]
        return next((it["status"], it["detail"]) for it in checks if it["name"] == "batches")

    cli(*listed(root, "touch a", "touch b"), "--max-steps", "1", code=7)
    assert line()[0] == "warning" and "tasks" in line()[1]
    cli("batch", "retry", "--max-steps", "20")
    assert line() == ("ok", "1 in this workspace, 0 running")


@pytest.mark.slow
@pytest.mark.parametrize("hole", [(), ("{}",)])
def test_a_program_gets_the_message_that_the_agent_would(cli, root, hole):
    program = "--", "sh", "-c", 'echo "$1" "$KODIK_TASK" > said', "sh", *hole
    cli(*listed(root, "a.py"), "--each", "type {}.", *program)
    assert (root / "said").read_text() == "type a.py. type a.py.\n"
    assert "no use" in cli("batch", "retry", "-m", "other", code=2).err


@pytest.mark.parametrize("choice", [{"mode": "plan"}, {"model": "other"}, {"escalate": "other"}])
def test_a_program_does_not_pass_over_a_choice_of_mode_or_model(cli, root, choice):
    [(name, given)] = choice.items()
    assert "no use" in cli(*listed(root, "a"), f"--{name}", given, *APPEND, code=2).err
    assert "Line 2" in cli(*listed(root, "a", {"message": "b"} | choice), *APPEND, code=2).err
    assert not (root / "a").exists()
