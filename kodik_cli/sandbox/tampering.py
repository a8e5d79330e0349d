"""Noticing changes to files that decide what runs later, outside the sandbox.

Landlock cannot protect a path inside the workspace, and bubblewrap only one that exists.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kodik_cli.sandbox.backend import PROTECTED
from kodik_cli.sandbox.git_access import SETTINGS
from kodik_cli.workspace.guard_files import KeptFiles

# Which branch follows which is recorded in git's settings, and starts no program.
_UPSTREAM = rb'(?m)^\[branch "[\w./+@-]+"\]\n(\t(remote = [\w-]+|merge = [\w./+@-]+)\n)*(?=\[|\Z)'
# All that `git init` writes there.
_DEFAULTS = (
    rb"\[core\]\n\trepositoryformatversion = 0\n(\tbare = false\n"
    rb"|\t(filemode|logallrefupdates|ignorecase|precomposeunicode|symlinks) = (true|false)\n)*"
)
_MAX_SETTINGS_BYTES = 1024 * 1024


class TamperWatch:
    def __init__(self, root: Path, guards: list[Path], is_held: bool, keeps: bool) -> None:
        """Note the files as they are. With `is_held`, those that exist are read-only anyway.

        With `keeps`, a guard that is removed is put back.
        """
        self._kept = KeptFiles(root, guards) if keeps else None
        self.began_ns = time.time_ns()
        self._root = root
        self._names = [name for name in PROTECTED if not (is_held and _is_mountable(root / name))]
        self._names += () if is_held else (os.path.relpath(path, root) for path in guards)
        self._seen = self._look()

    def changes(self) -> list[str]:
        """Return paths from the root that have changed since the last call."""
        gone = set(map(str, self._kept.put_back())) if self._kept else set()
        before, self._seen = self._seen, self._look()
        changed = {
            path
            for path, fingerprint in before.items() ^ self._seen.items()
            if path in before or not _is_default(fingerprint)
        }
        marked = (f"{path} (put back)" if path in gone else path for path in changed | gone)
        return sorted(os.path.relpath(path, self._root) for path in marked)

    def _look(self) -> dict[str, object]:
        seen: dict[str, object] = {}
        for name in self._names:
            for path in _sensitive(self._root / name):
                with suppress(OSError):
                    seen[path] = _fingerprint(path)
        return seen


def _fingerprint(path: str) -> object:
    status = os.stat(path)
    is_settings = path.endswith("/.git/config") and os.path.isfile(path)
    if is_settings and not os.path.islink(path) and status.st_size <= _MAX_SETTINGS_BYTES:
        return status.st_nlink, re.sub(_UPSTREAM, b"", Path(path).read_bytes())
    return status.st_ino, status.st_size, status.st_ctime_ns


def _is_default(fingerprint: object) -> bool:
    match fingerprint:
        case (1, bytes(settings)):
            return bool(re.fullmatch(_DEFAULTS, settings))
    return False


def _is_mountable(path: Path) -> bool:
    return os.path.exists(path) and not os.path.islink(path)


def _sensitive(top: Path) -> Iterator[str]:
    places = [top]
    if top.name == ".git" and os.path.isdir(top):
        places = [git / name for git in (top, *top.glob("modules/*")) for name in SETTINGS]
    for place in places:
        if not os.path.isdir(place):
            yield str(place)
        for folder, _, names in os.walk(place):
            # Neither git's examples nor kodik's scratch files are ever run or read.
            inert = (".sample", ".tmp")
            yield from (f"{folder}/{name}" for name in names if not name.endswith(inert))
