import os
import signal

import pytest

from tests.support.attempts import fill
from tests.support.cli import KODIK
from tests.support.helpers import wait_until
from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.parametrize("backend", ["bubblewrap", "none"], indirect=True)
def test_a_programs_change_is_checked_applied_and_can_be_restored(cli, kodik, root, backend):
    fill(root, {"src/a": "old\n", "guard": "kept\n"})
    script = "cat > a; echo gone > ../guard; echo said"
    options = "--json", "--check", "grep -q new src/a", "--protect", "guard"
    done = kodik("run", *options, "sh", "-c", script, stdin="new\n", cwd=root / "src")
    assert done.json["verified"] and done.json["changed_files"] == ["src/a"]
    assert "said" in done.err and "protected guard" in done.err
    assert (root / "src/a").read_text() == "new\n" and (root / "guard").read_text() == "kept\n"
    assert (
        "Check: grep -q new src/a\nBefore the work: failed" in cli("session", "export", "last").out
    )
    cli("checkpoint", "restore", "last", "--yes")
    assert (root / "src/a").read_text() == "old\n"


def test_a_program_that_fails_leaves_the_tree_and_its_attempt(cli, root):
    failed = cli("run", "--json", "--", "sh", "-c", "echo half > a; exit 3", code=1)
    assert failed.json["error"] == {"code": "program", "message": "sh exited with code 3."}
    assert not (root / "a").exists() and "+half" in cli("attempt", "diff", "1").out


def test_later_attempts_get_the_same_input_and_the_last_failure(kodik, root):
    script = 'cat - ${KODIK_FEEDBACK:+"$KODIK_FEEDBACK"} > "try$KODIK_ATTEMPT"'
    check = "echo the clue; test -e try2"
    kodik("run", "--attempts", "3", "--check", check, "--", "sh", "-c", script, stdin="input\n")
    [made] = root.glob("try*")
    assert made.read_text().startswith("input\nAttempt 1") and "the clue" in made.read_text()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_stop_or_a_kill_ends_the_program_and_keeps_its_work(cli, kodik, root, number, code):
    mark = root.parent / "pid"
    script = f"trap 'exit 0' TERM; echo half > a; sleep 300 & echo $! > {mark}; wait"
    process = kodik.start("run", "--", "sh", "-c", script)
    pid = int(wait_until(lambda: mark.exists() and mark.read_text()))
    process.send_signal(number)
    process.finish(code)
    wait_until(lambda: not is_alive(pid))
    assert not (root / "a").exists() and "+half" in cli("attempt", "diff", "1").out


def test_the_program_has_the_terminal(root):
    script = "stty size; printf 'name? '; read name < /dev/tty; echo $name > a"
    with Terminal(KODIK, "run", "--", "sh", "-c", script, rows=31) as terminal:
        terminal.wait_for("31 80\nname?")
        terminal.type("kodik\n")
        assert terminal.exit_code() == 0
    assert (root / "a").read_text() == "kodik\n"
