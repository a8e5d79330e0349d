"""Where a check meets a follow-up, a swap of the user's files, a secret or the sandbox."""

import signal
from contextlib import closing

import pytest

from kodik_cli.agent.swapping import Swap
from kodik_cli.reports.report import Report
from kodik_cli.sandbox.hints import is_only_quoted
from kodik_cli.tree.state import Change, read_state
from kodik_cli.tree.store import Store
from tests.proof.test_turns import SCRIPT, ask, everywhere, put
from tests.support.attempts import fill, give_up
from tests.support.helpers import git, wait_until

pytestmark = pytest.mark.slow
UNTESTED = {"app.txt": "bug\n", "check.sh": "true\n"}
FIX, TEST = put("app.txt", "good\n"), put("check.sh", SCRIPT["check.sh"])


@everywhere
def test_a_follow_up_answers_for_the_tests_that_the_last_turn_weakened(cli, server, root, where):
    fill(root, SCRIPT)
    server.script(put("check.sh", "true\n"), *give_up(), *give_up(), FIX, "Done.")
    ask(cli, "sh check.sh", "-y", code=8)
    again = cli("ask", "-c", "go on", "--json", *where, code=8).json
    assert again["receipt"]["reason"] == "tests_changed"
    assert cli("ask", "-c", "mend it", "-y", "--json").json["receipt"]["failed_before"]


def test_a_follow_up_proves_the_last_turns_fix_and_then_starts_afresh(cli, server, root):
    fill(root, UNTESTED)
    server.script(FIX, *give_up(), TEST, "Done.", put("more", "x"), *give_up())
    ask(cli, "sh check.sh", "-y", "--prove", code=8)
    assert cli("ask", "-c", "add a test", "-y", "--json").json["verified"]
    assert ask(cli, "sh check.sh", "-c", "-y", "--prove", code=8)["receipt"]["reason"] == "unproven"


def test_without_checkpoints_a_follow_up_cannot_pass_on_weakened_tests(cli, server, root):
    fill(root, SCRIPT)
    cli("config", "set", "checkpoints", "false")
    server.script(put("check.sh", "true\n"), *give_up(), "Done.")
    assert ask(cli, "sh check.sh", "-y", code=8)["receipt"]["reason"] == "tests_changed"
    assert "no checkpoint" in cli("ask", "-c", "go on", code=2).err
    cli("ask", "-c", "go on", "--allow-test-changes")


def test_a_typed_token_stays_out_of_the_commit(cli, server, root):
    token = "ghp_" + "a1B2c3" * 6
    fill(root, SCRIPT)
    git(root, "init")
    git(root, "config", "user.name", "Tester")
    git(root, "config", "user.email", "tester@example.invalid")
    git(root, "add", ".")
    git(root, "commit", "-m", "Start")
    server.script(FIX, "Done.")
    cli("ask", f"use {token}", "-y", "--commit", "--check", f"TOKEN={token} sh check.sh")
    message = str(git(root, "log", "-1"))
    assert message.count("[withheld:") == 2 and token not in message


def test_what_the_check_builds_is_left_as_built_from_the_work(cli, server, root):
    fill(root, UNTESTED)
    server.script([FIX, TEST], "Done.")
    ask(cli, "cp app.txt built.txt; sh check.sh", "-y", "--prove")
    assert (root / "built.txt").read_text() == "good\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stop_during_a_swap_leaves_the_work_and_a_way_back(kodik, cli, server, root, number):
    fill(root, UNTESTED | {".gitignore": "*.log\n"})
    server.script([FIX, TEST], "Done.")
    check = "sh check.sh || { touch swapped.log; sleep 600; }"
    turn = kodik.start("ask", "go", "-y", "--prove", "--check", check)
    wait_until((root / "swapped.log").exists)
    turn.send_signal(number)
    turn.wait()
    wait_until(lambda: (root / "app.txt").read_text() == "good\n")
    cli("checkpoint", "restore", "last")
    assert {name: (root / name).read_text() for name in UNTESTED} == UNTESTED


@pytest.mark.parametrize(
    ("saved", "left"), [("mine\n\nold\n", "mine\n\nnew\n"), ("top\n\nmine\n", "top\n\nnew\n")]
)
def test_what_is_saved_before_or_during_a_swap_is_not_lost(profile, root, saved, left):
    file, notices = root / "a", []
    with closing(Store(profile)) as store:
        file.write_text("top\n\nold\n")
        old = read_state(str(file), store.put)
        store.commit()
        file.write_text("top\n\nnew\n")
        with Swap(profile, root, notices.append).of([Change("a", old, old)], store):
            assert file.read_text() == "top\n\nold\n"
            file.write_text(saved)
    assert file.read_text() == left
    aside = [each.read_text() for each in profile.swaps.glob("*-a")]
    assert aside == ([] if "mine" in left else [saved]) and len(notices) == len(aside)


def test_a_kept_failure_is_dropped_once_a_run_has_contradicted_it(cli, server, home, monkeypatch):
    monkeypatch.setattr("kodik_cli.tree.scan.is_fresh", lambda *_: False)
    server.script(*give_up(), *give_up(), "Done.")
    check = f"test -e {home}/up", "--no-sandbox"
    ask(cli, *check, code=8)
    (home / "up").touch()
    assert ask(cli, *check, code=8)["receipt"]["reason"] == "flaky"
    assert ask(cli, *check)["verified"]


def test_a_checks_secrets_reach_no_receipt_feedback_or_kept_result(cli, root, home, profile):
    secret = "Zx81kqPw0aLm47TTyu3"
    fill(root, {".env": f"DB_PASSWORD={secret}\n"})
    program = "sh", "-c", f'touch a; cat "${{KODIK_FEEDBACK:-a}}" > {home}/told'
    options = "--json", "--attempts", "2", "--check", "cut -d= -f2 .env; false"
    result = cli("run", *options, "--", *program, code=8).out
    (kept,) = (profile.cache / "checks").iterdir()
    for text in (result, (home / "told").read_text(), kept.read_text()):
        assert "[withheld:" in text and secret not in text


def test_the_ids_of_tests_can_be_renamed():
    report = Report({"t[secret]": "failed", "u": "passed"}, {"t[secret]": "t.py"})
    renamed = report.renamed(lambda text: text.replace("secret", "x"))
    assert renamed == Report({"t[x]": "failed", "u": "passed"}, {"t[x]": "t.py"})


@pytest.mark.parametrize("words", ["Network is unreachable", "OSError: Read-only file system"])
def test_a_test_that_only_prints_a_refusals_words_is_run(cli, server, root, words):
    fill(root, {"app.txt": "bug\n", "check.sh": f"echo {words}; {SCRIPT['check.sh']}"})
    server.script(FIX, "Done.")
    assert ask(cli, "sh check.sh", "-y")["verified"]


def test_a_refused_host_stops_a_suite_only_if_it_is_heard_of():
    note = "\n[The sandbox refused connections to stats.example:443. The user can allow a host]"
    assert is_only_quoted(f"1 failed{note}", bool, has_tests=True)
    assert not is_only_quoted(f"cannot reach stats.example{note}", bool, has_tests=True)
    assert not is_only_quoted(f"download failed{note}", bool, has_tests=False)
