"""The files that limit the agent, which a command such as `git clean` must not take away."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kodik_cli.atomic import write_atomically
from kodik_cli.git import setting_variables
from kodik_cli.workspace.bounds import is_direct
from kodik_cli.workspace.ignore import Repository
from kodik_cli.workspace.patterns import read_patterns
from kodik_cli.workspace.project import HOOK_FILES, HOOK_FOLDERS
from kodik_cli.workspace.root import Workspace

_MAX_SCRIPTS = 200
_LARGEST_FILE = 200_000


def guard_files(workspace: Workspace) -> list[Path]:
    """Return those of the root, and those of packages that the turn has met."""
    root, foreign = workspace.root, workspace.foreign
    own = (root / name for name in (*HOOK_FILES, ".kodik/config.toml"))
    met = (*map(Path, workspace.deny_list.files + foreign.files), *foreign.rules.files)
    inside = (path for path in dict.fromkeys((*own, *met)) if workspace.contains(path))
    return [path for path in inside if os.path.isfile(path) and is_direct(path)]


def unstashed(workspace: Workspace, folder: Path) -> dict[str, str]:
    """Return the variables under which git ignores the guards, by a file in this folder.

    `git stash -u` then leaves them. One that was stashed and put back would make the pop fail.
    """
    if not (repository := Repository.around(root := workspace.root)):
        return {}
    # A sandbox keeps git from removing `.kodik`, even if it is empty.
    guards = [*_with_scripts(root, guard_files(workspace)), root / ".kodik"]
    names = (os.path.relpath(path, repository.top) for path in guards)
    lines = ["/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", name) for name in names]
    own = read_patterns(repository.exclude_files()[0]) or ()
    write_atomically(folder / "unstashed", os.fsencode("\n".join([*own, *lines])), durable=False)
    return setting_variables({"core.excludesFile": str(folder / "unstashed")})


class KeptFiles:
    """Holds guards, with the hooks' scripts, as they were before a command."""

    def __init__(self, root: Path, guards: Iterable[Path]) -> None:
        self._kept: dict[Path, tuple[bytes, int]] = {}
        for path in _with_scripts(root, guards):
            with suppress(OSError):
                if path.is_file() and is_direct(path) and path.stat().st_size <= _LARGEST_FILE:
                    self._kept[path] = path.read_bytes(), path.stat().st_mode & 0o777

    def put_back(self) -> list[Path]:
        """Write those that are gone, and return them. A change may be the user's own, and stays."""
        gone = [path for path in self._kept if not os.path.lexists(path) and is_direct(path)]
        for path in gone:
            with suppress(OSError):
                write_atomically(path, self._kept[path][0], mode=self._kept[path][1])
        return gone


def _with_scripts(root: Path, guards: Iterable[Path]) -> list[Path]:
    scripts = (path for folder in HOOK_FOLDERS for path in (root / folder).glob("*"))
    return [*guards, *islice(scripts, _MAX_SCRIPTS)]
