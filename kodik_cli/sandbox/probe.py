"""A real command in the sandbox, which tries what must and must not work."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from kodik_cli.errors import ToolError
from kodik_cli.processes.programs import system_program
from kodik_cli.sandbox.backend import Layout, Sandbox

_END = "finished"
_TRIALS = f"""
exec 2> /dev/null
echo > inside || echo 'the workspace cannot be written to.'
echo > ../outside && echo 'a file outside the workspace was written.'
read -r line < ../secret && echo 'a hidden file was read.'
(echo > "/dev/tcp/127.0.0.1/$0") && echo 'a server outside was reached.'
echo {_END}
"""
_SECONDS = 30


def find_fault(backend: type[Sandbox]) -> str:
    """Empty when the sandbox holds."""
    try:
        with tempfile.TemporaryDirectory(prefix="kodik-") as name:
            words = _try(backend, Path(os.path.realpath(name))).split()
    except (OSError, ToolError, subprocess.TimeoutExpired) as error:
        return f"the command did not run: {error}"
    if words[-1:] != [_END]:
        return f"the command did not run: {' '.join(words)[:300] or 'no reason was given.'}"
    return " ".join(words[:-1])


def _try(backend: type[Sandbox], folder: Path) -> str:
    root, scratch, secret = folder / "workspace", folder / "scratch", folder / "secret"
    root.mkdir()
    scratch.mkdir()
    secret.write_text("secret\n")

    def start(
        arguments: list[str], environment: dict[str, str], *, pass_fds: Sequence[int] = ()
    ) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            arguments,
            cwd=root,
            env=environment,
            pass_fds=pass_fds,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    layout = Layout(root, hidden=(secret,), readable=(folder,), denied=())
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        closing(backend(scratch, network=False)) as sandbox,
    ):
        shell = [system_program("bash", "/bin/sh"), "-c", _TRIALS, str(server.getsockname()[1])]
        with sandbox.launch(shell, {}, layout, start) as child:
            try:
                return child.communicate(timeout=_SECONDS)[0].decode(errors="replace")
            finally:
                child.kill()
