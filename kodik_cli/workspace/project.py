"""Where a workspace's guards lie: in the project around it, and in its main worktree."""

import os
from functools import cached_property
from pathlib import Path

from kodik_cli.workspace.bounds import outermost_root
from kodik_cli.workspace.git.worktrees import linked_worktree

CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
HOOK_FILES = (*CLAUDE_SETTINGS, ".codex/hooks.json", ".cursor/hooks.json", ".kodik/hooks.json")
HOOK_FOLDERS = (Path(".claude/hooks"), Path(".codex/hooks"), Path(".kodik/hooks"))


def in_home(name: str) -> str:
    """Return where a path such as `.claude/rules` lies, since an agent's folder can be moved."""
    top, _, rest = name.partition("/")
    moved = os.environ.get({".claude": "CLAUDE_CONFIG_DIR", ".codex": "CODEX_HOME"}.get(top, ""))
    return os.path.abspath(os.path.expanduser(f"{moved}/{rest}" if moved else f"~/{name}"))


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._linked = linked_worktree(root)

    @cached_property
    def top(self) -> Path:
        """Return the root of the largest project that holds the workspace, or its own."""
        # A worktree that is kept inside the main one has the project's files of its own.
        return self._linked[0] if self._linked else outermost_root(self.root)

    def folders(self, last: Path) -> list[Path]:
        """Return those from the top down to `last`, or to the root if `last` is not in it."""
        last = last if last.is_relative_to(self.root) else self.root
        return [each for each in (*reversed(last.parents), last) if each.is_relative_to(self.top)]

    def twins(self, path: Path) -> list[Path]:
        """Return the path and, in a linked worktree, the same one in the main worktree.

        Guards are often kept out of git, and so are only there.
        """
        if not (self._linked and path.is_relative_to(self._linked[0])):
            return [path]
        return [path, self._linked[1] / path.relative_to(self._linked[0])]
