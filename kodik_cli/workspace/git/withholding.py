"""Which of a repository's paths a read-only git command must not show."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from kodik_cli.errors import ToolError
from kodik_cli.text import counted, some_of
from kodik_cli.workspace.root import Workspace, is_secret_file

_SECRET = "may hold secrets"
_DENIED = "is denied by .kodikignore"
_OUTSIDE = "is outside the workspace"
_RENAMED = "was renamed from or to a withheld file"


class Withheld:
    def __init__(self, workspace: Workspace, top: Path, *, secrets: bool) -> None:
        """Without `secrets` such files pass, for a command that shows only their names."""
        self._workspace, self._top, self._secrets = workspace, top, secrets
        # By path from the top of the work tree.
        self._reasons: dict[str, str] = {}

    def why(self, path: Path) -> str | None:
        # Git shows a link as its text, so only the links above it count.
        spelled = Path(os.path.normpath(path))
        for form in (spelled, Path(os.path.realpath(spelled.parent), spelled.name)):
            if not self._workspace.contains(form):
                return _OUTSIDE
            if self._is_denied(form):
                return _DENIED
            if self._secrets and is_secret_file(form):
                return _SECRET
        return None

    def require_open(self, path: Path, name: str) -> None:
        if reason := self.why(path):
            raise ToolError(f"{name} is withheld: it {reason}.")

    def add(self, changes: Iterable[list[str]]) -> bool:
        """Each change is a path, or the two of a rename or copy. True if any is newly withheld."""
        before = len(self._reasons)
        for names in changes:
            reasons = {name: self.why(self._top / name) for name in names}
            for name, reason in reasons.items() if any(reasons.values()) else ():
                self._reasons.setdefault(self._widest(name, reason), reason or _RENAMED)
        return len(self._reasons) > before

    def pathspecs(self) -> list[str]:
        return [f":(top,literal,exclude){name}" for name in self._reasons]

    def notes(self) -> Iterator[str]:
        """The names of denied paths are withheld too."""
        for reason in dict.fromkeys(self._reasons.values()):
            names = [name for name in self._reasons if self._reasons[name] == reason]
            is_named = reason in (_SECRET, _RENAMED)
            what = some_of(names, 5) if is_named else counted(len(names), "path")
            yield f"Withheld, since {'each' if names[1:] else 'it'} {reason}: {what}"

    def _widest(self, name: str, reason: str | None) -> str:
        """One folder can stand for thousands of files, which no command line would hold."""
        root = self._workspace.root
        for folder in reversed(Path(name).parents[:-1]) if reason in (_DENIED, _OUTSIDE) else ():
            path = self._top / folder
            is_apart = not (root.is_relative_to(path) or path.is_relative_to(root))
            if is_apart or self._is_denied(path, is_folder=True):
                return str(folder)
        return name.rstrip("/")

    def _is_denied(self, path: Path, *, is_folder: bool = False) -> bool:
        return path != self._workspace.root and self._workspace.deny_list.denies(
            str(path), is_folder=is_folder or os.path.isdir(path)
        )
