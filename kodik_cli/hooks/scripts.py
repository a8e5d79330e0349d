"""The workspace's scripts that a hook runs.

No sandbox holds a hook, and any sandboxed command can rewrite its script. So each script is trusted
by its content, and compared again before every run.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from kodik_cli.codec import dumps
from kodik_cli.hooks.format import Handler
from kodik_cli.profile.paths import HOOK_FOLDERS
from kodik_cli.shell.script import parse_script

# Stands for the root while a command is read, since the real name might need quoting.
_ROOT = Path("/kodik-project-root")
_NAMES_ROOT = (
    r"\$(?:CLAUDE_PROJECT_DIR|PWD)\b|\$\{(?:CLAUDE_PROJECT_DIR|PWD)(?::?[-?][^{}]*)?\}"
    r"|\$\((?:pwd|git rev-parse --show-toplevel[^()]*)\)"
)
_INTERPRETERS = (
    r"python[\d.]*|uv|node|bun|deno|tsx|ts-node|ruby|perl|php|(?:ba|da|z|fi)?sh|source|\."
)
_CODE = re.compile(r"\.(?:py[co]?|so|[cm]?[jt]s|node|rb|p[lm]|php|lua|(?:ba|z|fi)?sh|jq|awk)$")


def scripts_of(handler: Handler, root: Path) -> tuple[Path, ...]:
    """From the root. A script in a folder of hooks counts with all the code there."""
    if handler.args is None:
        source = re.sub(_NAMES_ROOT, str(_ROOT), handler.command)
    else:
        words = (handler.command, *handler.args)
        source = shlex.join(re.sub(_NAMES_ROOT, str(_ROOT), word) for word in words)
    found = []
    for part in parse_script(source, _ROOT).walk():
        for word in _programs([word.text for word in part.words]):
            for folder in filter(None, part.folders):
                path = Path(os.path.normpath(folder / os.path.expanduser(word)))
                if path.is_relative_to(_ROOT):
                    found.append(path.relative_to(_ROOT))
                elif (real := Path(os.path.realpath(path.parent), path.name)).is_relative_to(root):
                    found.append(real.relative_to(root))
    units = (unit for path in found if path.parts for unit in _with_neighbours(root, path))
    return tuple(dict.fromkeys(units))


def _with_neighbours(root: Path, script: Path) -> list[Path]:
    folder = next(filter(script.is_relative_to, HOOK_FOLDERS), None)
    if folder is None:
        return [script]
    # A walk of the folder misses what lies behind a link, or does not look like code.
    is_walked = _CODE.search(script.name) and (root / script).resolve() == root / script
    return [folder] if is_walked else [folder, script]


def fingerprint(root: Path, script: Path) -> str | None:
    """What trust is given to. None if there is nothing to run."""
    path = root / script
    if script not in HOOK_FOLDERS:
        return _digest(root, path) if os.path.isfile(path) else None
    digests = {str(file.relative_to(path)): _digest(root, file) for file in code_in(path)}
    return dumps(digests) if digests else None


def code_in(folder: Path) -> Iterator[Path]:
    """Scripts import their neighbours, and also keep logs and state beside them."""
    for parent, folders, names in os.walk(folder):
        # Hooks keep their bytecode in the profile, so Python never reads these.
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for path in (Path(parent, name) for name in sorted([*names, *folders])):
            is_code = _CODE.search(path.name) or (not path.suffix and _has_shebang(path))
            if path.is_symlink() or (path.is_file() and (is_code or os.access(path, os.X_OK))):
                yield path


def _programs(words: Sequence[str]) -> Iterator[str]:
    if words and "/" in words[0]:
        yield words[0]
    for start, word in enumerate(words):
        if not re.fullmatch(_INTERPRETERS, os.path.basename(word)) or (word == "." and start):
            continue
        for before, operand in zip(words[start:], words[start + 1 :], strict=False):
            if before == "-m" or (before == "-c" and " " in operand):
                break
            if operand.startswith("-") or operand == "run":
                continue
            yield operand
            # It may have been only an option's value, as in `uv run --with ruff check.py`.
            if _CODE.search(operand) or not before.startswith("-"):
                break


def _has_shebang(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def _digest(root: Path, path: Path) -> str:
    real = Path(os.path.realpath(path))
    if not (real.is_relative_to(root) and real.is_file() and os.access(real, os.R_OK)):
        # As for `.venv/bin/python`: only where the link leads can be changed from inside.
        return f"link to {real}"
    with real.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
