"""Walking a folder together with what its symbolic links lead to, as a search must."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.workspace.listing import Folder, walk
from kodik_cli.workspace.root import Workspace

_MAX_FOLLOWED = 200
_MAX_NAMED = 5


class LinkedWalk:
    """Links are followed within the workspace and the start. Reading elsewhere needs approval."""

    def __init__(
        self, workspace: Workspace, start: Path, cancel: CancelToken, private: Path
    ) -> None:
        self._workspace = workspace
        self._start = start
        self._cancel = cancel
        self._private = private
        self._passed_over: list[str] = []

    def __iter__(self) -> Iterator[tuple[str, Folder]]:
        """Each folder under its real name, after its path from the start, links and all.

        One that several paths reach comes once for each. Prune by clearing `folders` and `links`.
        """
        pending, followed = deque([("", self._start)]), [self._start]
        while pending:
            above, top = pending.popleft()
            base = None
            for found in walk(self._workspace, top, self._cancel, private=self._private):
                base = found.prefix if base is None else base
                inner = above + found.prefix.removeprefix(base)
                yield inner, found
                for name, target in self.targets(found):
                    is_circle = (self._workspace.root / found.prefix).is_relative_to(target)
                    is_walked = target in followed and (bool(above) or is_circle)
                    if is_walked or not target.is_dir():
                        continue
                    if is_circle or len(followed) > _MAX_FOLLOWED:
                        self._passed_over.append(found.prefix + name)
                    else:
                        followed.append(target)
                        pending.append((f"{inner}{name}/", target))

    def targets(self, found: Folder) -> Iterator[tuple[str, Path]]:
        """The name and the real path of each of a folder's links that may be followed."""
        for name in found.links:
            link = self._workspace.root / (found.prefix + name)
            target = Path(os.path.realpath(link))
            is_closed = target.is_relative_to(self._private) or ".git" in target.parts
            if is_closed or not os.path.exists(target) or self._workspace.is_denied(link):
                continue
            if self._workspace.contains(target) or target.is_relative_to(self._start):
                yield name, target
            else:
                self._passed_over.append(found.prefix + name)

    def note(self) -> str:
        """For the model: the links that were not followed, if there were any."""
        names = sorted(set(self._passed_over))
        if not names:
            return ""
        listed = ", ".join(names[:_MAX_NAMED]) + ", …" * (len(names) > _MAX_NAMED)
        return f"Links not followed: {listed}. Give one as the path to search it."
