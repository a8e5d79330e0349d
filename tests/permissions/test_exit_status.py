import subprocess

import pytest

from kodik_cli.shell.exit_status import essence, hides_failure


@pytest.mark.parametrize(
    "command",
    [
        "app",
        "app 2>&1 > /dev/null # note",
        "cd . && app && echo ok",
        "export A=1; app",
        "echo in | app",
        "app | tail",
        "app 2>&1 | tee /dev/null | tail -5",
        "set -o pipefail; app | tail",
        "set -euo pipefail\napp | tail\necho done",
        "app; echo $?",
        "set -e; app; echo done",
        "set -e; app && echo ok; echo done",
        "app || true",
        "app || exit 1; echo done",
        "app || exit 0",
        "! app",
        "app &",
        "(app) | cat",
        "{ app; echo; }",
        "echo $(app)",
        "if app; then echo ok; fi",
        "for i in 1 2; do app || exit 1; done",
        "bash -c 'app | tail'",
        "bash -o pipefail -c 'app | tail'",
        "bash -c app",
        "app <<EOF\nin\nEOF",
        "app <<EOF | tail\nin\nEOF",
        "app <<EOF || true\nin\nEOF",
        "app <<EOF\nin\nEOF\necho done",
    ],
)
def test_a_hidden_failure_is_one_that_bash_hides(command):
    script = f"app() {{ return 1; }}; export -f app\n{command}"
    exit_code = subprocess.run(["bash", "-c", script], capture_output=True).returncode
    assert hides_failure(command) == (exit_code == 0)


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ("timeout 60  pytest '-x' 2>&1 | tail -20", True),
        ("set -o pipefail; pytest -x | tee log; echo done", True),
        ("bash -c 'pytest -x'", True),
        ("pytest", False),
        ("pytest -x | grep passed", False),
        ("SKIP=1 pytest -x", False),
        ("cd other && pytest -x", False),
        ("pytest -x < other.txt", False),
    ],
)
def test_one_command_has_many_spellings(other, is_same):
    assert (essence(other) == essence("pytest -x")) is is_same


@pytest.mark.parametrize("command", ["true", "ls -l", "git diff | head", "date", "env A=1 cat a"])
def test_looking_at_files_runs_no_program(command):
    assert essence(command) == ()
