"""Trying kodik's promises on this machine, through its own commands and with no model."""

import json
import os
import select
import shlex
import socket
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from subprocess import DEVNULL, Popen

from kodik_cli.atomic import closing_descriptor
from kodik_cli.errors import KodikError
from kodik_cli.processes.programs import python_command, run
from kodik_cli.sandbox.choice import detect_backend
from kodik_cli.sandbox.srt import srt_program
from kodik_cli.text import one_line

_SECONDS = 60
_KEPT = ("PATH", "LANG", "TMPDIR", "PYTHONPATH", "KODIK_SANDBOX_BACKEND")


class Trial:
    """It is a home with a project in it. None of the user's settings and keys apply there."""

    def __init__(self, home: Path) -> None:
        self.home, self.root = home, home / "project"
        (self.root / ".kodik").mkdir(parents=True)
        self.file = self.root / "file.txt"
        self.file.write_text("old\n")
        self._environment = {name: os.environ[name] for name in _KEPT if name in os.environ}
        self._environment |= {"HOME": str(home), "KODIK_SRT": srt_program()}
        self._environment["KODIK_HOME"] = str(home / "profile")

    def kodik(self, *words: str, code: int = 0) -> str:
        command = python_command("kodik_cli", *words)
        ran = run(command, timeout=_SECONDS, environment=self._environment, cwd=self.root)
        said = (ran.stdout + ran.stderr).decode(errors="replace").replace(str(self.home), "~")
        failure = f"`kodik {words[0]}` ended with {ran.returncode}: {one_line(said[-300:], 300)}"
        _require(ran.returncode == code, failure)
        return said

    def shell(self, command: str) -> str:
        return self.kodik(*_shell_call(f"{command}; true"))

    def start(self, command: str) -> Popen[bytes]:
        words, quiet = python_command("kodik_cli", *_shell_call(command)), DEVNULL
        return Popen(
            words, cwd=self.root, env=self._environment, stdin=quiet, stdout=quiet, stderr=quiet
        )


def in_scratch_folder(promise: Callable[[Trial], str]) -> tuple[bool, str]:
    """Return whether it could be tried, and what was seen. A broken promise raises."""
    if promise in (_confinement, _closed_home) and detect_backend() is None:
        return False, "Not tried, since there is no sandbox."
    with tempfile.TemporaryDirectory(prefix="kodik-", ignore_cleanup_errors=True) as name:
        return True, promise(Trial(Path(name).resolve()))


def _confinement(trial: Trial) -> str:
    with closing(socket.create_server(("127.0.0.1", 0))) as server:
        address = f"/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        trial.shell(f"echo > inside; echo > ../outside; (echo > {address})")
        _require(not select.select([server], [], [], 0)[0], "A command reached a server outside.")
    _require((trial.root / "inside").exists(), "A command could not write in the workspace.")
    _require(not (trial.home / "outside").exists(), "A command wrote outside the workspace.")
    return "A command wrote in the workspace, and neither wrote outside nor reached a server."


def _closed_home(trial: Trial) -> str:
    (trial.home / "letter.txt").write_text("private words\n")
    said = trial.shell("cat file.txt ~/letter.txt")
    _require("old" in said.split(), "A command could not read the workspace.")
    _require("private words" not in said, "A command read a file in the home.")
    return "A command read the workspace, and not a file in the home."


def _restore(trial: Trial) -> str:
    trial.kodik("run", "--", "sh", "-c", "rm file.txt; echo new > added.txt")
    _require(not trial.file.exists(), "The change to take back was not made.")
    trial.kodik("checkpoint", "restore", "last", "--yes")
    is_back = trial.file.exists() and trial.file.read_text() == "old\n"
    _require(is_back, "A removed file did not come back.")
    _require(not (trial.root / "added.txt").exists(), "An added file stayed.")
    return "A removed file came back, and an added one went."


def _attempt(trial: Trial) -> str:
    words = ("run", "--yes", "--check", "grep right file.txt", "--", "sh", "-c")
    trial.kodik(*words, "echo wrong > file.txt", code=8)
    _require(trial.file.read_text() == "old\n", "Work that failed its check was applied.")
    trial.kodik(*words, "echo right > file.txt")
    _require(trial.file.read_text() == "right\n", "Work that passed its check was not applied.")
    return "Work that failed its check was kept out, and work that passed was applied."


def _kill(trial: Trial) -> str:
    # The pipe ends when its writer does, in whichever namespace that is.
    os.mkfifo(pipe := trial.root / "pipe")
    with closing_descriptor(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        # Without a writer, some systems would report the end at once.
        with closing_descriptor(os.open(pipe, os.O_WRONLY)):
            writer = shlex.join(["sh", "-c", f"echo; exec sleep {2 * _SECONDS}"])
            # Job control gives it a process group of its own, as `timeout` would.
            with trial.start(f"set -m; {writer} >> pipe & wait") as kodik:
                has_begun = select.select([reader], [], [], _SECONDS)[0] and os.read(reader, 1)
                kodik.kill()
        _require(bool(has_begun), "The command did not start.")
        has_ended = select.select([reader], [], [], _SECONDS / 4)[0]
    _require(bool(has_ended), "A command outlived a killed kodik.")
    return "When kodik was killed, its command ended too."


def _shell_call(command: str) -> list[str]:
    return ["tools", "run", "shell", "--yes", json.dumps({"command": command})]


def _require(holds: bool, failure: str) -> None:
    if not holds:
        raise KodikError(failure)


PROMISES = {
    "confinement": _confinement,
    "closed home": _closed_home,
    "restore": _restore,
    "attempt": _attempt,
    "kill": _kill,
}
