import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

from kodik_cli.atomic import write_atomically
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.errors import StorageError

Shell = Literal["bash", "zsh", "fish"]

_SCRIPTS = {"bash": "kodik.bash", "zsh": "_kodik", "fish": "kodik.fish"}

verbs = Verbs()


def read_script(shell: Shell) -> str:
    """Read a wheel's copy of the script, or in an editable install the repository's."""
    packaged = Path(__file__).with_name("completers") / "scripts"
    folder = packaged if packaged.is_dir() else Path(__file__).parents[2] / "completions"
    return (folder / _SCRIPTS[shell]).read_text(encoding="utf-8")


def install_script(shell: Shell) -> tuple[Path, Path | None]:
    """Return where the script is, and the start-up file that loads it if the shell needs one."""
    data = _folder("XDG_DATA_HOME", ".local/share")
    path, startup_file = {
        "bash": (data / "bash-completion/completions/kodik", Path.home() / ".bashrc"),
        "zsh": (data / "zsh/site-functions/_kodik", _folder("ZDOTDIR", "") / ".zshrc"),
        "fish": (_folder("XDG_CONFIG_HOME", ".config") / "fish/completions/kodik.fish", None),
    }[shell]
    write_atomically(path, read_script(shell).encode())
    if startup_file:
        quoted = shlex.quote(str(path))
        _append_once(startup_file, f"if [ -f {quoted} ]; then . {quoted}; fi")
    return path, startup_file


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default).absolute()


def _append_once(file: Path, line: str) -> None:
    encoded = os.fsencode(line)
    try:
        if not file.exists() or encoded not in file.read_bytes().splitlines():
            with file.open("ab") as stream:
                stream.write(b"\n# Tab completion for kodik\n" + encoded + b"\n")
    except OSError as error:
        raise StorageError(
            f"{file}: {error.strerror}. Add this line to it yourself:\n{line}"
        ) from None


@verbs.add("", "kodik completion zsh --install", "source <(kodik completion bash)")
def completion(
    invocation: Invocation,
    shell: Annotated[Shell, argument("SHELL", "bash, zsh or fish.")],
    install: Annotated[
        bool, option("--install", "Save the script, and have new shells load it.")
    ] = False,
) -> None:
    """Print or install shell completion.

    It completes commands, options and their values, and @mentions.
    """
    if not install:
        script = read_script(shell)
        invocation.output.result({"shell": shell, "script": script}, script)
        return
    path, startup_file = install_script(shell)
    data = {"shell": shell, "path": str(path), "startup_file": startup_file and str(startup_file)}
    loaded = f", which {startup_file} loads" if startup_file else ""
    invocation.output.done(data, f"Installed {path}{loaded}. It works in new shells.")
