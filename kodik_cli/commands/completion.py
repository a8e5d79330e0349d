import os
import shlex
from pathlib import Path
from typing import Literal

from kodik_cli.atomic import write_atomically
from kodik_cli.commands.base import Command, argument, option, verb
from kodik_cli.errors import StorageError

Shell = Literal["bash", "zsh", "fish"]
SHELL = argument("SHELL", "bash, zsh or fish.")
_INSTALL = option("--install", "Save the script, and have new shells load it.")
_SCRIPTS = {"bash": "kodik.bash", "zsh": "_kodik", "fish": "kodik.fish"}


class CompletionCommand(Command):
    @verb("kodik completion zsh --install", "source <(kodik completion bash)")
    def __call__(self, shell: Shell = SHELL, install: bool = _INSTALL) -> None:
        """Print or install shell completion.

        It completes commands, options and their values, and @mentions.
        """
        if not install:
            script = read_script(shell)
            self.output.result({"shell": shell, "script": script}, script)
            return
        path, startup = install_script(shell)
        data = {"shell": shell, "path": str(path), "startup_file": startup and str(startup)}
        loaded = f", which {startup} loads" if startup else ""
        self.output.done(data, f"Installed {path}{loaded}. It works in new shells.")


def read_script(shell: Shell) -> str:
    """Read a wheel's copy of the script, or in an editable install the repository's."""
    packaged = Path(__file__).with_name("completers") / "scripts"
    folder = packaged if packaged.is_dir() else Path(__file__).parents[2] / "completions"
    return (folder / _SCRIPTS[shell]).read_text(encoding="utf-8")


def install_script(shell: Shell) -> tuple[Path, Path | None]:
    """Return where the script is, and the start-up file that loads it if the shell needs one."""
    data = _folder("XDG_DATA_HOME", ".local/share")
    path, startup = {
        "bash": (data / "bash-completion/completions/kodik", Path.home() / ".bashrc"),
        "zsh": (data / "zsh/site-functions/_kodik", _folder("ZDOTDIR", "") / ".zshrc"),
        "fish": (_folder("XDG_CONFIG_HOME", ".config") / "fish/completions/kodik.fish", None),
    }[shell]
    write_atomically(path, read_script(shell).encode())
    line = f"if [ -f {shlex.quote(str(path))} ]; then . {shlex.quote(str(path))}; fi"
    encoded = os.fsencode(line)
    try:
        if startup and not (startup.exists() and encoded in startup.read_bytes().splitlines()):
            with startup.open("ab") as stream:
                stream.write(b"\n# Tab completion for kodik\n" + encoded + b"\n")
    except OSError as error:
        advice = f"Add this line to it yourself:\n{line}"
        raise StorageError(f"{startup}: {error.strerror}. {advice}") from None
    return path, startup


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default).absolute()
