"""Where a workspace begins, which projects it lies in, and whether a link leads elsewhere."""

import os
from pathlib import Path

from kodik_cli.errors import UsageError


def find_root(directory: Path) -> Path:
    """Return the nearest marked folder, else `directory`. The search stops short of the home."""
    directory = Path(os.path.realpath(directory))
    return next(filter(_is_marked, (directory, *below_home(directory))), directory)


def require_root(root: Path) -> None:
    """Refuse a session's folder that has gone, since work in it would make it anew."""
    if not root.is_dir():
        import shlex

        raise UsageError(
            f"The session's workspace, {root}, is gone. If it has moved, run "
            f"`kodik session relocate {shlex.quote(str(root))}` in its new place."
        )


def outermost_root(root: Path) -> Path:
    """Return the top of the largest project that holds `root`, as one may hold a submodule."""
    outer = [folder for folder in below_home(root) if _is_marked(folder)]
    # Anybody can mark a shared folder, such as /tmp.
    own = (folder for folder in reversed(outer) if os.stat(folder).st_uid == os.stat(root).st_uid)
    return next((folder for folder in own if not os.stat(folder).st_mode & 0o002), root)


def below_home(folder: Path) -> list[Path]:
    """Return its parents, the nearest first, less the home and all that is above the home."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    return [parent for parent in folder.parents if not home.is_relative_to(parent)]


def is_direct(path: Path | str) -> bool:
    """Tell whether no link is on the way. A command could lead one to what is off limits."""
    return os.path.realpath(path) == str(path)


def _is_marked(folder: Path) -> bool:
    return os.path.exists(folder / ".git") or os.path.isdir(folder / ".kodik")
