"""The files that limit the agent, which a command such as `git clean` must not take away."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kodik_cli.atomic import write_atomically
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
    return [path for path in inside if os.path.isfile(path) and _is_direct(path)]


class KeptFiles:
    """Holds guards, with the hooks' scripts, as they were before a command."""

    def __init__(self, root: Path, guards: Iterable[Path]) -> None:
        self._kept: dict[Path, tuple[bytes, int]] = {}
        scripts = (path for folder in HOOK_FOLDERS for path in (root / folder).glob("*"))
        for path in (*guards, *islice(scripts, _MAX_SCRIPTS)):
            with suppress(OSError):
                if path.is_file() and _is_direct(path) and path.stat().st_size <= _LARGEST_FILE:
                    self._kept[path] = path.read_bytes(), path.stat().st_mode & 0o777

    def put_back(self) -> list[Path]:
        """Write those that are gone, and return them. A change may be the user's own, and stays."""
        gone = [path for path in self._kept if not os.path.lexists(path) and _is_direct(path)]
        for path in gone:
            with suppress(OSError):
                write_atomically(path, self._kept[path][0], mode=self._kept[path][1])
        return gone


def _is_direct(path: Path) -> bool:
    return os.path.realpath(path) == str(path)
