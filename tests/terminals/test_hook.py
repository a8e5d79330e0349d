"""`@last`, a bare `@terminal` and the key that suggests a command, in real shells under tmux."""

import json
import os
import subprocess
import tempfile
from itertools import count

import pytest

from kodik_cli.terminals.here import hook_script, output_of
from kodik_cli.terminals.store import TerminalText
from tests.support.cli import KODIK
from tests.support.helpers import require, wait_until

SHELLS = {
    "bash": ("bash --norc", 'PS1="$ "; HISTCONTROL=ignoreboth; eval "$(kodik terminal hook bash)"'),
    "zsh": ("zsh -f", 'PS1="$ "; setopt hist_ignore_space; eval "$(kodik terminal hook zsh)"'),
    "fish": (
        "fish -N -C 'set -e fish_private_mode'",
        "function fish_prompt; echo '$ '; end; kodik terminal hook fish | source",
    ),
}


class Pane:
    def __init__(self, folder):
        self._folder, self._numbers = folder, count()

    def tmux(self, *arguments):
        command = [require("tmux"), "-u", "-f", os.devnull, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    @property
    def text(self):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-").rstrip()

    def press(self, *keys):
        before = self.text
        self.tmux("send-keys", *keys)
        wait_until(lambda: (text := self.text) != before and text.endswith("\n$"))

    def run(self, line):
        self.tmux("send-keys", "-l", line)
        wait_until(lambda: self.text.endswith(line[-3:]))
        self.press("Enter")

    def resolve(self, mention):
        answer = self._folder / f"{next(self._numbers)}.json"
        self.run(f"kodik mentions resolve {mention} --json >~/{answer.name}")
        return json.loads(answer.read_text())["context"]


@pytest.fixture
def open_pane(root, home, monkeypatch):
    pane = Pane(home)

    def open_pane(shell, columns=120, wrapper=""):
        program, setup = SHELLS[shell]
        monkeypatch.setenv("SHELL", require(shell))
        pane.tmux("new-session", "-d", "-x", str(columns), "sh", "-c", f"exec {wrapper}{program}")
        wait_until(lambda: pane.text)
        pane.run(setup)
        return pane

    monkeypatch.setenv("PATH", os.path.dirname(KODIK) + os.pathsep + os.environ["PATH"])
    # A socket's path has to be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMUX_TMPDIR", folder)
        yield open_pane
        pane.tmux("kill-server")


@pytest.mark.slow
@pytest.mark.parametrize(("shell", "columns"), [("bash", 40), ("zsh", 40), ("fish", 120)])
def test_last_has_the_command_its_status_folder_and_output(open_pane, root, shell, columns):
    pane = open_pane(shell, columns)
    pane.run("echo EARLIER")
    command = "cd .kodik; sh -c 'echo ran >>../runs; echo ошибка$((40 + 2)); exit 3'"
    pane.run(command)
    pane.press("Enter")
    pane.press("C-c", "Enter")
    for _ in range(2):
        context = pane.resolve("@last")
        assert f"Command: {command}\nExit status: 3\nFolder: {root}\nOutput:\nошибка42" in context
        assert "EARLIER" not in context and "resolve" not in context
    assert (root / "runs").read_text() == "ran\n"
    assert "EARLIER" in pane.resolve("@terminal")
    pane.run("true")
    pane.run(" false SECRET")
    context = pane.resolve("@last")
    assert "out of the history" in context and "status: 1" in context and "SECRET" not in context


@pytest.mark.slow
def test_a_recorded_shell_has_the_output_too(open_pane):
    pane = open_pane("bash", wrapper="env -u TMUX kodik terminal run work -- ")
    pane.run("nosuchprogram")
    assert "Output:\nbash: nosuchprogram: command not found\n```" in pane.resolve("@last")


@pytest.mark.slow
def test_this_pane_wins_and_another_is_named(open_pane):
    pane = open_pane("bash")
    pane.run("echo MINE")
    for name in ("bash", "dev"):
        pane.tmux("new-window", "-d", "-n", name, "sh", "-c", "echo THEIRS; exec cat")
    for mention in ("@terminal:", "@terminal:bash"):
        assert "MINE" in (context := pane.resolve(mention)) and "THEIRS" not in context
    assert "THEIRS" in pane.resolve("@terminal:dev")
    assert "@terminal:dev is tmux's pane %2, and not this terminal." in pane.text


def test_with_no_hook_or_pane_the_cause_is_named(cli, root):
    assert "kodik terminal hook" in cli("mentions", "resolve", "@last", code=3).err
    assert "no tmux pane" in cli("mentions", "resolve", "@terminal", code=3).err
    assert "stays text" in cli("mentions", "resolve", "why @last?").err
    assert not cli("mentions", "resolve", "ask @lastly or @last-minute").err
    (root / "last").write_text("")
    assert 'file: "last"' in cli("mentions", "resolve", "@last").out


def test_outside_a_pane_last_says_that_there_is_no_output(cli, root, monkeypatch):
    (root / "note").write_text("2\0/src\0\0make\0")
    monkeypatch.setenv("KODIK_SHELL_NOTE", str(root / "note"))
    run = cli("mentions", "resolve", "@last")
    assert "Command: make\nExit status: 2\nFolder: /src\nIts output was not kept." in run.out
    assert cli("mentions", "complete", "@la").out == "@last\n"


def test_the_notes_of_ended_shells_are_removed(profile):
    hook_script("zsh", profile)
    notes = profile.terminals / "shells"
    for name in (f"{os.getpid()}", "99999999", "99999999.line"):
        (notes / name).touch()
    hook_script("zsh", profile)
    assert os.listdir(notes) == [f"{os.getpid()}"]


@pytest.mark.parametrize(
    ("screen", "output"),
    [
        ("% foo\nold\n% foo\nzsh: not found: foo\n% kodik\n› why?", "zsh: not found: foo"),
        ("➜  src foo      12:00\nbad\n➜  src kodik ask @last", "bad"),
        ("$ foo\n$ kodik ask @last about foo", ""),
        ("$ food\nanother terminal", None),
    ],
)
def test_the_output_lies_between_two_prompts(screen, output):
    found = output_of("foo", TerminalText(screen, False))
    assert (found and found.text) == output


def test_the_later_rows_of_a_long_command_are_no_output():
    start = "make build TARGET=release JOBS=4 VERBOSE=1"
    screen = TerminalText(f"$ {start}\n&& make\ntest\ntest\n$ kodik ask @last", False)
    assert output_of(f"{start} && make test", screen).text == "test"


@pytest.mark.slow
@pytest.mark.parametrize("shell", SHELLS)
def test_the_key_turns_words_into_a_command_and_runs_nothing(server, open_pane, root, shell):
    server.script("I will not.", "This does it:\n```sh\ntouch 'made it'\n```")
    pane = open_pane(shell)
    pane.tmux("send-keys", "-l", "don't $(touch oops) a file")
    pane.tmux("send-keys", "M-k")
    wait_until(lambda: "I will not." in pane.text and pane.text.endswith("a file"))
    pane.tmux("send-keys", "M-k")
    wait_until(lambda: pane.text.endswith("$ touch 'made it'"))
    assert "don't $(touch oops) a file" in server.requests[-1].last
    assert os.listdir(root) == [".kodik"]
    pane.press("Enter")
    assert (root / "made it").exists()


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ("Do:\n1. this\n   ```sh\n   a\n   ```\n\n````\n```\n\tb\n````\nDone.", "a\n\n```\n\tb\n"),
        ("`ls -l`", "ls -l\n"),
        ("du -sh .", "du -sh .\n"),
        ("You could run `rm x`", ""),
        ("I cannot do that.", ""),
    ],
)
def test_code_prints_only_code(cli, server, answer, code):
    server.script(answer)
    assert cli("ask", "--code", "how?", code=int(not code)).out == code
