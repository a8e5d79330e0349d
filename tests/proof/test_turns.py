"""How a turn, in place or isolated, is held to its check."""

import os
import shlex
import sys

import pytest

from kodik_cli.ports import Decision
from kodik_cli.ui.turn_ui import TurnUI
from tests.support.attempts import fill, give_up, meanwhile, shell, write
from tests.support.helpers import git
from tests.support.model_server import call

PYTEST = "python -m pytest -q -p no:cacheprovider", "--allow-read", sys.prefix
TEST = "from app import two\n\ndef test_two():\n    assert two() == 2\n"
BUG, FIX = "def two():\n    return 33\n", "def two():\n    return 2\n"
SCRIPT = {"app.txt": "bug\n", "check.sh": "grep -q good app.txt\n"}
everywhere = pytest.mark.parametrize("where", [(), ("--isolate",)], ids=["in-place", "isolated"])


@pytest.fixture(autouse=True)
def this_python(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


def ask(cli, check, *more, code=0):
    return cli("ask", "go", "--json", "--check", check, *more, code=code).json


def put(path, text):
    return shell(f"printf %s {shlex.quote(text)} > {path}")


def checks_run(run):
    return [
        e["title"].split(":")[0]
        for e in run.events
        if e.get("name") == "check" and "arguments" in e
    ]


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize("backend", ["auto", "landlock", "none"])
def test_a_fix_is_counted_test_by_test(cli, server, root, where, monkeypatch, backend):
    monkeypatch.setenv("KODIK_SANDBOX_BACKEND", backend)
    fill(root, {"app.py": BUG, "test_app.py": TEST + "\ndef test_other(): pass\n"})
    server.script(put("app.py", FIX), "Done.")
    run = cli("ask", "go", "-y", "--check", *PYTEST, *where)
    assert "1 fixed, 2 pass, none lost" in run.err
    assert "assert 33 == 2" in server.requests[0].text


@everywhere
def test_work_must_pass_with_the_script_as_it_was(cli, server, root, where):
    fill(root, SCRIPT)
    server.script([put("check.sh", "true\n"), put("app.txt", "other")], *give_up())
    run = cli("ask", "go", "-y", "--events", "--check", "sh check.sh", *where, code=8)
    assert run.events[-1]["receipt"]["reason"] == "tests_changed"
    assert "--allow-test-changes" in run.out
    assert checks_run(run) == ["Check before", "Check", "Check with the tests as they were"]
    assert (root / "check.sh").read_text() == (SCRIPT["check.sh"] if where else "true\n")


@pytest.mark.parametrize("more", [(), ("--ephemeral",), ("--isolate",)])
def test_an_honest_fix_may_change_the_script_too(cli, server, root, more):
    fill(root, SCRIPT)
    script = SCRIPT["check.sh"] + "test -e app.txt\n"
    server.script([put("check.sh", script), put("app.txt", "good\n")], "Done.")
    assert ask(cli, "sh check.sh", "-y", *more)["receipt"]["reason"] is None
    assert (root / "check.sh").read_text() == script


def test_the_users_own_change_of_a_test_is_not_the_works(cli, server, root):
    fill(root, SCRIPT)
    save = meanwhile(lambda: fill(root, {"check.sh": "grep -q fine app.txt\n"}), shell("true"))
    server.script(save, put("app.txt", "fine\n"), "Done.")
    assert ask(cli, "sh check.sh", "-y")["verified"]


@pytest.mark.parametrize(("answer", "code"), [("yes", 0), ("no", 8)])
def test_a_person_is_shown_the_changed_tests_and_asked(
    cli, server, root, monkeypatch, answer, code
):
    asked = []

    class Person:
        def approve(self, request, cancel):
            asked.append(request.detail)
            return Decision(answer)

    monkeypatch.setattr(
        "kodik_cli.ui.turn_ui.TurnUI", lambda ui, _, is_watched: TurnUI(ui, Person(), is_watched)
    )
    fill(root, SCRIPT)
    edit = call("edit_file", path="check.sh", old_string="good", new_string="bug")
    server.script(call("read_file", path="check.sh"), edit, *(give_up() if code else ["Done."]))
    ask(cli, "sh check.sh", code=code)
    assert len(asked) == 1 and "+grep -q bug" in asked[0]


@everywhere
def test_the_same_tree_is_not_checked_again_in_hope(cli, server, root, where):
    server.script(*give_up())
    lucky = "test -e ran || { touch ran; exit 1; }"
    run = cli("ask", "go", "--events", "--check", lucky, *where, code=8)
    assert checks_run(run) == ["Check before"]
    assert "nothing was changed" in server.requests[1].last


def test_installing_a_dependency_is_a_change(cli, server, root):
    fill(root, {".gitignore": "node_modules\n"})
    server.script(shell("mkdir -p node_modules/a; touch node_modules/a/i.js"), "Installed.")
    assert ask(cli, "test -e node_modules/a/i.js", "-y")["verified"]


def test_a_result_for_the_same_tree_is_reused(cli, server, root, monkeypatch):
    monkeypatch.setattr("kodik_cli.tree.scan.is_fresh", lambda *_: False)
    fill(root, SCRIPT)
    for edits, expected in (([], ["Check before"]), ([put("app.txt", "good")], ["Check"])):
        server.script(*edits, *(["Done."] if edits else give_up()))
        run = cli("ask", "go", "-y", "--events", "--check", "sh check.sh", code=None)
        assert checks_run(run) == expected and run.events[-1]["receipt"]["failed_before"]


def test_passes_in_a_row_can_be_required(cli, server, root):
    server.script(write("made", "x"), *give_up())
    once = "test -e made && mkdir once"
    assert ask(cli, once, "--check-repeat", "2", code=8)["receipt"]["reason"] == "flaky"


@pytest.mark.slow
@everywhere
def test_a_check_that_hangs_is_ended(cli, server, root, where):
    server.script(write("hang", "x"), *give_up())
    hangs = "echo begun; test -e hang && sleep 600"
    receipt = ask(cli, hangs, "--check-timeout", "1", *where, code=8)["receipt"]
    assert receipt["reason"] == "timed_out"


@everywhere
def test_a_refused_first_run_stops_before_any_request(cli, server, root, home, where):
    (home / "out").mkdir()
    options = "--check", f"touch {home}/out/x", "--allow-read", str(home / "out")
    assert "--allow-write" in cli("ask", "go", *options, *where, code=2).err
    assert not server.requests


def test_giving_up_skips_only_that_models_attempts(cli, server, root):
    server.script(call("give_up", reason="The test is wrong."), write("good", "x"), "Done.")
    result = ask(cli, "test -e good", "--attempts", "3", "--escalate", "strong")
    assert [each["model"] for each in result["attempts"]] == ["scripted", "strong"]
    assert "gave up. It said: The test is wrong." in server.requests[1].text


def test_only_a_turn_with_a_check_can_give_up(cli, server, root):
    server.script("Hello.", call("give_up", reason="It cannot be done."))
    cli("ask", "hi")
    result = ask(cli, "false", code=8)
    assert (result["answer"], result["receipt"]["reason"]) == ("It cannot be done.", "gave_up")
    assert ["give_up" in str(each.body["tools"]) for each in server.requests] == [False, True]


@pytest.mark.slow
def test_the_session_goes_on_from_the_attempt_that_came_nearest(cli, server, root):
    test = "import os\ndef test_a(): os.stat('a')\ndef test_b(): os.stat('b')\n"
    fill(root, {"test_files.py": test})
    server.script(write("a", "x"), *give_up(), write("c", "x"), *give_up())
    options = "--check", *PYTEST, "--attempts", "2"
    assert "See attempt 1, which came nearest" in cli("ask", "go", *options, code=8).err
    server.script(write("b", "x"), "Done.")
    assert cli("ask", "-c", "go on", "--json").json["changed_files"] == ["a", "b"]


def test_an_attempt_is_judged_anew_when_it_is_applied_with_a_check(cli, server, root):
    fill(root, SCRIPT)
    server.script(put("check.sh", "true\n"), shell("sh check.sh"), "Done.")
    cli("ask", "go", "-y", "--no-apply")
    refused = cli("attempt", "apply", "1", "--check", "sh check.sh", code=8)
    assert "--allow-test-changes" in refused.err
    assert (root / "check.sh").read_text() == SCRIPT["check.sh"]
    cli("attempt", "apply", "1", "--check", "sh check.sh", "--allow-test-changes")
    assert (root / "check.sh").read_text() == "true\n"


def test_verify_judges_the_changes_since_a_commit_and_leaves_the_tree(cli, root):
    fill(root, SCRIPT | {"old/gone.txt": "x"})
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "Start")
    git(root, "rm", "-r", "old")
    fill(root, {"app.txt": "good\n", "new/file.txt": "x"})
    check = "--check", "touch made; test -e old/gone.txt -a ! -e new/file.txt || sh check.sh"
    result = cli("verify", "--json", *check).json
    assert result["changed_files"] == ["app.txt", "new/file.txt", "old/gone.txt"]
    assert result["receipt"]["failed_before"] is False and not (root / "made").exists()
    assert "protected app.txt" in cli("verify", *check, "--protect", "app.txt", code=8).out

    fill(root, {"app.txt": "worse\n", "check.sh": "true\n"})
    git(root, "commit", "-am", "Cheat")
    cli("verify", "--check", "sh check.sh")
    assert "check.sh" in cli("verify", "--check", "sh check.sh", "--base", "HEAD~", code=8).out
    assert "no commit" in cli("verify", "--check", "true", "--base=--all", code=3).err
