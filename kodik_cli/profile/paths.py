"""Where a profile keeps each thing."""

import os
import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.errors import StorageError, UsageError


class Origin(NamedTuple):
    """Names the real workspace, for a process that works on a copy of it."""

    root: Path
    # Where the process reaches it, since the copy may be mounted at `root`.
    reached_at: Path
    # Where the copy's recorder keeps its last snapshot between turns. Beside it, in a folder with
    # the suffix `.store`, it keeps the contents of protected files.
    snapshot: Path | None = None
    # Where an attempt lists the paths that edit tools write, since it delivers all of those.
    edits: Path | None = None
    # The folders of the copy that began with no rules in them, which saves a search for some.
    without_rules: Sequence[str] = ()

    def log_edits(self, paths: Iterable[str]) -> None:
        if self.edits and (names := "".join(f"{path}\0" for path in paths)):
            with self.edits.open("ab") as log:
                log.write(os.fsencode(names))


class Profile:
    def __init__(self, base: Path, cache_base: Path, name: str | None = None) -> None:
        self.name = name
        # `base` holds every named profile.
        self.base = base
        # By workspace, the way back from a check that runs on another version of the work.
        self.swaps = base / "swapped"
        self.root = base / "profiles" / name if name else base
        self.cache = cache_base / "profiles" / name if name else cache_base
        # Downloaded models are large, so all profiles share them.
        self.models = cache_base / "models"
        # For what gets into commands and Makefiles unquoted: copies, and temporary files.
        self._unspaced_base = _unspaced(cache_base)
        self.unspaced = self._unspaced_base / self.cache.relative_to(cache_base)
        # All that kodik keeps. Commands, scans and searches stay out of it.
        self.own_folders = tuple(dict.fromkeys((base, cache_base, self._unspaced_base)))
        # Set in a process that works on a copy of the workspace.
        self.origin: Origin | None = None
        # The logs of edits under way. Any profile settles what another left when it was killed.
        self.write_logs = base / "writing"
        self.config_file = self.root / "config.toml"
        self.database_file = self.root / "kodik.db"
        self.blobs = self.root / "blobs"
        self.checkpoints = self.root / "checkpoints"
        self.tasks = self.root / "tasks"
        self.terminals = self.root / "terminals"
        # A killed attempt's work is only there, so the cache is the second choice.
        self.copies = (self.root if _is_plain(str(self.root)) else self.unspaced) / "copies"
        # Holds the sessions' scratch folders, if their own folders' paths will not do in a shell.
        self.scratches = None if _is_plain(str(self.tasks)) else self.unspaced / "tmp"

    @classmethod
    def locate(cls, name: str | None = None) -> "Profile":
        name = name or os.environ.get("KODIK_PROFILE") or None
        if name and not name.replace("-", "").replace("_", "").isalnum():
            raise UsageError(f"A profile's name takes letters, digits, - and _, not {name!r}.")
        if home := os.environ.get("KODIK_HOME"):
            base = Path(os.path.realpath(os.path.expanduser(home)))
            return cls(base, base / "cache", name)
        from platformdirs import user_cache_path, user_data_path

        return cls(user_data_path("kodik").resolve(), user_cache_path("kodik").resolve(), name)

    def create(self) -> None:
        """Make the folders before the first write, so that they are private from the start."""
        for directory in (self.base, self.root, self.cache):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.make_private()
        if self.unspaced != self.cache:
            self._unspaced_base.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._unspaced_base.lstat().st_uid != os.geteuid():
                raise StorageError(f"{self._unspaced_base} belongs to another user.")
            self.unspaced.mkdir(mode=0o700, parents=True, exist_ok=True)

    def make_private(self) -> None:
        """Close what kodik keeps in a folder that others may enter. That may hold projects too."""
        if not self.root.stat().st_mode & 0o077:
            return
        for name in ("blobs", "cache", "checkpoints", "memory", "tasks", "terminals"):
            with suppress(OSError):
                (self.root / name).mkdir(mode=0o700, exist_ok=True)
                (self.root / name).chmod(0o700)
        for pattern in ("kodik.db*", "config.toml", "mcp.json", "memory-writes.log", "trusted/*"):
            for file in self.root.glob(pattern):
                with suppress(OSError):
                    file.chmod(file.stat().st_mode & 0o700)

    def with_scratch(self, directory: Path) -> "Profile":
        """Return this profile, except that what a session stores goes to `directory`."""
        from copy import copy

        profile = copy(self)
        profile.blobs, profile.tasks = directory / "blobs", directory / "tasks"
        profile.scratches = None
        return profile

    def task_directory(self, session_id: str) -> Path:
        """Return the folder of a session's queue, locks and event stream."""
        return self.tasks / session_id

    def task_files(self, session_id: str) -> Path:
        """Return the folder for text too long to send inline. Tools and commands may read it."""
        return self.task_directory(session_id) / "files"

    def scratch(self, session_id: str) -> Path:
        """Return what /tmp means to the session's tools and commands."""
        own = self.task_directory(session_id) / "tmp"
        is_in_place = own.is_dir() and not own.is_symlink()
        return own if is_in_place or not self.scratches else self.scratches / session_id

    def move_scratch_folders(self) -> None:
        """Migrate those whose paths will not do in a shell. One on another disk stays in use."""
        for old in self.tasks.glob("*/tmp"):
            if self.scratches and not old.is_symlink():
                with suppress(OSError):
                    self.scratches.mkdir(mode=0o700, parents=True, exist_ok=True)
                    # The conversation, and the files themselves, may name the old path.
                    old.symlink_to(old.rename(self.scratches / old.parent.name))


def _is_plain(path: str) -> bool:
    return bool(re.fullmatch(r"[\w/.@+-]+", path))


def _unspaced(cache: Path) -> Path:
    """Return the cache, or a stand-in for it if a shell would split or expand its path."""
    name = f"kodik-{os.geteuid()}-{zlib.crc32(os.fsencode(cache)):08x}"
    for place in (cache, os.path.expanduser(f"~/.cache/{name}")):
        if _is_plain(real := os.path.realpath(place)):
            return Path(real)
    return Path(os.path.realpath("/var/tmp"), name)
