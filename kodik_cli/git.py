"""Finding a repository's folders, and starting git where its settings are not trusted."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.cancel import CancelToken
from kodik_cli.processes.programs import find_program, run

if TYPE_CHECKING:
    from subprocess import CompletedProcess

_TIMEOUT_SECONDS = 30
_MAX_BYTES = 1024 * 1024
_INHERITED = (
    *("PATH", "HOME", "XDG_CONFIG_HOME", "LD_LIBRARY_PATH", "TZ"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
    "GIT_DISCOVERY_ACROSS_FILESYSTEM",
)
# In the git folder of an attempt's copy, and in no other, this folder has the logs of its start.
LOGS_AT_START = "logs-at-start"
# Before git 2.36, "false" would be the name of a program. Submodules have settings of their own.
_NO_HOOKS = ("core.fsmonitor=", f"core.hooksPath={os.devnull}", "diff.ignoreSubmodules=dirty")
# These go by `-c`, since git before 2.31 ignores GIT_CONFIG_COUNT without a word.
_HARMLESS = (
    *_NO_HOOKS,
    "core.splitIndex=false",
    "log.showSignature=false",
    *(f"gpg.{kind}program={os.devnull}" for kind in ("", "x509.", "ssh.")),
    "protocol.allow=never",
)
# No program is named by these settings, and git takes no empty value for the last two.
_INERT = ("user.", "core.checkstat", "core.worktree")
_EMPTY = "KODIK_EMPTY"
# Lists the settings that name a program for git to run on a file's content.
LIST_DRIVERS = (
    *("config", "--null", "--name-only", "--get-regexp"),
    r"^(filter\..*\.(clean|smudge|process|required)|diff\.(external|.*\.(command|textconv)))$",
)


def find_work_tree(folder: Path) -> Path | None:
    """Return the top of the work tree that holds the folder."""
    return next((top for top in (folder, *folder.parents) if git_folders(top)), None)


def work_trees(root: Path) -> list[Path]:
    """Return the work tree that holds the root, and then its submodules at any depth."""
    tops = [top] if (top := find_work_tree(root)) else []
    for top in tops:
        listed = re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)"?\s*$', text_of(top / ".gitmodules"))
        inner = {Path(os.path.realpath(top / name)) for name in listed if "\0" not in name}
        tops += sorted(path for path in inner if top in path.parents and git_folders(path))
    return tops


def git_folders(top: Path) -> list[Path]:
    """Return the work tree's git folder and then, if it is linked, the one that it shares."""
    own = pointed_at(top / ".git", top) or top / ".git"
    folders = filter(None, (own, pointed_at(own / "commondir", own)))
    return [Path(os.path.realpath(path)) for path in folders if os.path.exists(path / "HEAD")]


def pointed_at(file: Path, folder: Path) -> Path | None:
    """Return where a file such as `.git` or `commondir` leads from the folder, if there is one."""
    target = text_of(file).removeprefix("gitdir:").strip()
    return Path(os.path.realpath(folder / target)) if target and "\0" not in target else None


def text_of(file: Path) -> str:
    """Return what a small file holds, such as `HEAD`, or nothing if there is none."""
    with suppress(OSError):
        if os.path.isfile(file):
            with file.open("rb") as stream:
                return os.fsdecode(stream.read(_MAX_BYTES)).strip()
    return ""


def call_git(
    program: str,
    folder: Path,
    arguments: Sequence[str],
    *,
    emptied: Sequence[str] = (),
    index: Path | None = None,
    stdin: bytes = b"",
    cancel: CancelToken | None = None,
) -> "CompletedProcess[bytes]":
    """Run git with hooks and the `emptied` settings off, and `index` for the real index."""
    from subprocess import CompletedProcess

    command = [program, "--no-pager", "--no-optional-locks"]
    command += (word for setting in _HARMLESS for word in ("-c", setting))
    for key in emptied:
        # `-c` cannot spell a key with "=" in it. A git too old for the other way refuses to run.
        command += [f"--config-env={key}={_EMPTY}"] if "=" in key else ["-c", f"{key}="]
    command += arguments
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    variables |= {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", _EMPTY: ""}
    if index:
        variables["GIT_INDEX_FILE"] = str(index)
    try:
        return run(
            command,
            stdin=stdin,
            timeout=_TIMEOUT_SECONDS,
            cancel=cancel,
            environment=variables,
            cwd=folder,
        )
    except TimeoutError as error:
        return CompletedProcess(command, -9, b"", str(error).encode())


def distrusting_variables(copy: Path, original: Path) -> dict[str, str]:
    """Return the variables under which git runs nothing that a command put in a copy's `.git`.

    They switch hooks off, and override each text that the original's settings do not have.
    """
    trusted, overrides = _read_settings(original, copy), {}
    for key, value in _read_settings(copy, copy).items():
        is_inert = key.startswith(_INERT) or re.fullmatch(r"true|false|\d*", value)
        if value != trusted.get(key) and not is_inert:
            overrides[key] = trusted.get(key, "")
    overrides |= dict(setting.split("=") for setting in _NO_HOOKS)
    return setting_variables(overrides)


def setting_variables(overrides: dict[str, str]) -> dict[str, str]:
    """Return the variables that give git these settings, after those that it has been given."""
    first = int(count) if (count := os.environ.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(first + len(overrides))}
    for number, (key, value) in enumerate(overrides.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _read_settings(folder: Path, root: Path) -> dict[str, str]:
    if not (program := find_program("git", root)):
        return {}
    listing = split_names(call_git(program, folder, ["config", "--null", "--list"]).stdout)
    return {key: value for key, _, value in (entry.partition("\n") for entry in listing)}


def split_names(output: bytes | None) -> list[str]:
    """Split what git prints under `-z`."""
    return [os.fsdecode(name) for name in (output or b"").split(b"\0") if name]


def unquote_name(name: str) -> str:
    """Undo the quoting of a name that git prints without `-z`."""
    if not name.startswith('"'):
        return name
    return os.fsdecode(os.fsencode(name[1:-1]).decode("unicode_escape").encode("latin-1"))
