"""Reading the files that go into requests unasked, such as memory, AGENTS.md and rules."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from kodik_cli.encoding import decode_text
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.paths import Profile
from kodik_cli.text import byte_size, valid_unicode
from kodik_cli.workspace.git.worktrees import project_of
from kodik_cli.workspace.root import Workspace
from kodik_cli.workspace.secrets import is_secret_file

Scope = Literal["project", "global"]
_LARGEST_FILE = 4_000_000


class Sources:
    """Global files are the user's own. A project's may come from a stranger, links and all."""

    def __init__(
        self, workspace: Workspace, profile: Profile, emit: Emit, *, other_agents: bool = True
    ) -> None:
        self.workspace = workspace
        self.profile = profile
        self.emit = emit
        self.other_agents = other_agents
        # For `doctor`: what is wrong with each file, and which file is used in another's place.
        self.problems: dict[Path, list[str]] = {}
        self.replaced: dict[Path, Path] = {}
        self._warned: set[str] = set()
        self._real_folders: dict[str, str] = {}

    def folder(self, scope: Scope, name: str) -> Path:
        return (
            self.workspace.root / ".kodik" / name
            if scope == "project"
            else self.profile.root / name
        )

    def memory_folders(self, scope: Scope) -> list[Path]:
        """A linked git worktree has its own, then the main one's. New entries go to the last."""
        own = self.folder(scope, "memory")
        if scope == "global":
            return [own]
        shared = project_of(self.workspace.root) / ".kodik" / "memory"
        return [own, shared] if own != shared and os.path.lexists(own) else [shared]

    def children(self, folder: Path, scope: Scope) -> list[Path]:
        """What a folder holds, by name, less hidden files. Nothing when there is no folder."""
        names: list[str] = []
        if os.path.isdir(folder):
            with self.skipping(folder):
                self._check_links(folder, scope)
                names = sorted(os.listdir(folder))
        return [folder / name for name in names if not name.startswith(".")]

    def read(self, path: Path, scope: Scope) -> str:
        """The text with `\\n` line endings; empty for a file that `.kodikignore` denies."""
        if self._is_linked(str(path)):
            self._check_links(path, scope)
            is_denied = self.workspace.is_denied(path)
        else:
            is_denied = self.workspace.deny_list.denies(str(path))
        if is_denied:
            return ""
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UsageError("it is not a regular file")
        if status.st_size > _LARGEST_FILE:
            raise UsageError(f"it is larger than {byte_size(_LARGEST_FILE)}")
        with open(path, "rb", buffering=0) as file:
            decoded = decode_text(file.read())
        if decoded is None:
            raise UsageError("it is not text")
        if not decoded.text or decoded.text.isspace():
            self.note_empty(path)
        return decoded.text.replace("\r\n", "\n").replace("\r", "\n")

    def note_empty(self, path: Path) -> None:
        """Editors make such files, so only `doctor` speaks of them."""
        self.problems[path] = [f"{self.show(path)} has no text."]

    @contextmanager
    def skipping(self, path: Path) -> Iterator[None]:
        """A broken file gets a warning that names it, and stops nothing."""
        try:
            yield
        except (UsageError, OSError) as error:
            problem = error.strerror if isinstance(error, OSError) else error
            self.warn(f"Skipped {self.show(path)}: {problem}.", path)

    def warn(self, text: str, about: Path | None = None) -> None:
        if text not in self._warned:
            self._warned.add(text)
            if about:
                self.problems.setdefault(about, []).append(text)
            self.emit(Notice(text, "warning"))

    def show(self, path: Path) -> str:
        return valid_unicode(self.workspace.display(path))

    def why_closed(self, path: Path, top: Path) -> str | None:
        """What keeps a project's file from pulling in `path`, which has to lie beneath `top`."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(top):
            return "a place outside the workspace"
        in_profile = self.profile.base.is_relative_to(top) and real.is_relative_to(
            self.profile.base
        )
        in_git = ".git" in str(real.relative_to(top)).lower().split("/")
        if in_profile or in_git or is_secret_file(real) or self.workspace.is_denied(real):
            return "a file that is denied or may hold secrets"
        return None

    def top_for(self, path: Path) -> Path:
        """The AGENTS.md of an outer project may pull in the files of that project."""
        return self.workspace.root if self.workspace.contains(path) else self.workspace.outermost

    def _check_links(self, path: Path, scope: Scope) -> None:
        is_checked = scope == "project" and self._is_linked(str(path))
        if is_checked and (place := self.why_closed(path, self.top_for(path))):
            raise UsageError(f"it links to {place}")

    def _is_linked(self, path: str) -> bool:
        # Hundreds of files share a few folders, and `realpath` is slow.
        folder = path.rpartition("/")[0]
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return self._real_folders[folder] != folder or os.path.islink(path)
