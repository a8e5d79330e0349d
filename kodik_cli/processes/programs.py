"""Finding and running the programs that kodik starts on its own behalf, outside the sandbox."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.cancel import CancelToken

if TYPE_CHECKING:
    from subprocess import CompletedProcess, Popen

# Not PATH: it often leads into the workspace, where a command could plant a `bwrap` of its own.
SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin")
if sys.platform == "darwin":
    # Homebrew's come first, since Apple's bash is version 3.2.
    SYSTEM_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin")
# No provider's key is among these, and nothing like GIT_DIR that would redirect a program.
_NEEDED = ("PATH", "HOME", "XDG_CONFIG_HOME", "LANG", "LC_", "LD_LIBRARY_PATH", "PYTHON")


def system_program(name: str, fallback: str = "") -> str:
    """Return the system's program, or the fallback, or else a path that fails to start."""
    paths = (f"{folder}/{name}" for folder in SYSTEM_FOLDERS)
    return next((path for path in paths if os.access(path, os.X_OK)), fallback or f"/bin/{name}")


def find_program(name: str, root: Path) -> str | None:
    """Search PATH, less the workspace: an active `.venv/bin` is open to any sandboxed command."""
    from shutil import which

    folders = filter(os.path.isabs, os.get_exec_path())
    found = filter(None, (which(name, path=folder) for folder in folders))
    return next((program for program in found if not comes_from(root, Path(program))), None)


def comes_from(root: Path, program: Path) -> bool:
    """Return whether the project, and so whoever wrote it, decides what this program is."""
    forms = (program, os.path.realpath(program.parent), os.path.realpath(program))
    return any(Path(form).is_relative_to(root) for form in forms)


def run(
    arguments: Sequence[str],
    *,
    stdin: bytes = b"",
    timeout: float | None = None,
    cancel: CancelToken | None = None,
    environment: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> "CompletedProcess[bytes]":
    """Run a program to its end and return its output. A timeout raises `TimeoutError`.

    Unless `environment` is given, it gets only the variables that programs need in order to start.
    """
    from subprocess import DEVNULL, PIPE, CompletedProcess, Popen

    cancel = cancel or CancelToken()
    cancel.check()
    if environment is None:
        needed = {name: value for name, value in os.environ.items() if name.startswith(_NEEDED)}
        environment = needed | {"NO_COLOR": "1"}
    given = PIPE if stdin else DEVNULL
    child = Popen(arguments, cwd=cwd, env=environment, stdin=given, stdout=PIPE, stderr=PIPE)
    late = TimeoutError(f"{os.path.basename(arguments[0])} did not end within {timeout} seconds.")
    try:
        # The read is left behind at a cancel, since the program's children may hold its output.
        with cancel.within(timeout, late) as limited:
            output, errors = limited.wait_for(lambda: child.communicate(stdin))
    finally:
        child.kill()
    return CompletedProcess(arguments, child.returncode, output, errors)


def succeeds(arguments: Sequence[str]) -> bool:
    try:
        return run(arguments, environment={}).returncode == 0
    except OSError:
        return False


def python_command(module: str, *arguments: str) -> list[str]:
    # Without -P, Python would import from the current directory, which is the project's.
    return [sys.executable, "-P", "-m", module, *arguments]


def start_python(
    module: str,
    *arguments: str,
    log: Path | None = None,
    wrapper: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
) -> "Popen[bytes]":
    """Start a module in a session of its own, behind `wrapper`, by default in kodik's environment.

    With `log`, its stderr replaces that file and it has no other stream. Without, it has one
    unbuffered pipe for its input and one for all of its output.
    """
    from subprocess import DEVNULL, PIPE, STDOUT, Popen

    with open(log or os.devnull, "wb") as errors:
        return Popen(
            [*wrapper, *python_command(module, *arguments)],
            bufsize=0,
            stdin=DEVNULL if log else PIPE,
            stdout=DEVNULL if log else PIPE,
            stderr=errors if log else STDOUT,
            cwd=cwd,
            env=environment,
            pass_fds=pass_fds,
            start_new_session=True,
        )
