"""Finding and running the programs that kodik starts on its own behalf, outside the sandbox."""

import os
import re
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
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB", "LD_LIBRARY_PATH")
_ASSIGNMENT = r"""(?mx) ^(?:export\ |declare\ -x\ )? (\w+)=
    (?: '[^']*' | "(?:[^"`$\\]|\\.|\$(?!\())*" | [\w./:@%+,=~${}-] )* $"""

# The workspaces that this process has opened, and the other folders that commands may write in.
_agents_folders: set[Path] = set()


def distrust(folder: Path) -> None:
    """Note that commands may write there. Who may write the whole home has no need of PATH."""
    wholes = (os.path.realpath(os.path.expanduser("~")), "/usr/bin")
    if not any(Path(whole).is_relative_to(folder) for whole in wholes):
        _agents_folders.add(folder)


def system_program(name: str, fallback: str = "") -> str:
    """Return the system's program, or the fallback, or else a path that fails to start."""
    paths = (f"{folder}/{name}" for folder in SYSTEM_FOLDERS)
    return next((path for path in paths if os.access(path, os.X_OK)), fallback or f"/bin/{name}")


def outside_environment(variables: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables for what runs outside the sandbox: no search leads to the agent's code.

    An active `.venv/bin` is open to any sandboxed command, and so is a relative folder.
    """
    environment = dict(variables)
    for name in filter(variables.__contains__, _SEARCH_PATHS):
        folders = filter(os.path.isabs, environment.pop(name).split(os.pathsep))
        kept = [folder for folder in folders if not comes_from(None, Path(folder))]
        # An empty one would mean the current folder.
        if kept or name == "PATH":
            environment[name] = os.pathsep.join(kept or SYSTEM_FOLDERS)
    return environment


def outside_exports(script: str) -> str:
    """Return the lines that only set a variable. `. .venv/bin/activate` runs the agent's code."""
    found = re.finditer(_ASSIGNMENT, script)
    return "\n".join(each[0] for each in found if each[1] not in _SEARCH_PATHS)


def find_program(name: str, root: Path) -> str | None:
    from shutil import which

    found = (which(name, path=folder) for folder in os.get_exec_path() if os.path.isabs(folder))
    return next((each for each in filter(None, found) if not comes_from(root, Path(each))), None)


def comes_from(root: Path | None, path: Path) -> bool:
    """Tell whether the project at `root`, or the agent, decides what is at the path."""
    forms = {str(path), os.path.realpath(path.parent), os.path.realpath(path)}
    tops = tuple(os.path.join(top, "") for top in (root, *_agents_folders) if top)
    return any(f"{form}/".startswith(tops) for form in forms)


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
    environment = outside_environment(environment)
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
