"""The version managers that are shell functions, since no command reads `~/.bashrc`."""

import os
import re
import shlex
import shutil

from kodik_cli.sandbox.tool_settings import located

_USED = re.compile(r"\b(?:nvm|sdk|(?:conda|(?:micro)?mamba)(?= (?:de)?activate)|pyenv(?= shell))\b")


def with_functions(script: str) -> str:
    """Return the script, with a definition in front for each such function that it may call."""
    loaders = {name: _loader(name) for name in _USED.findall(script)}
    # They stay on the first line, so that errors have the line numbers that the model expects.
    definitions = (
        f'{name}() {{ unset -f {name}; {loader}; {name} "$@"; }}; '
        for name, loader in loaders.items()
        if loader and f"BASH_FUNC_{name}%%" not in os.environ
    )
    return "".join(definitions) + script


def _loader(name: str) -> str:
    if name in ("mamba", "micromamba", "pyenv"):
        words = "init - --no-rehash bash" if name == "pyenv" else "shell hook -s bash"
        return f'eval "$({name} {words})"' if shutil.which(name) else ""
    conda = os.path.realpath(os.environ.get("CONDA_EXE") or shutil.which("conda") or "/")
    file, words = {
        "nvm": (located("~/.nvm", "NVM_DIR") / "nvm.sh", " --no-use"),
        "sdk": (located("~/.sdkman", "SDKMAN_DIR") / "bin/sdkman-init.sh", ""),
        "conda": (located(conda).parent.parent / "etc/profile.d/conda.sh", ""),
    }[name]
    return f". {shlex.quote(str(file))}{words}" if os.path.isfile(file) else ""
