"""The files lately mentioned, read or edited in a session, or changed in git."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from kodik_cli.commands.completers.cache import Cache
from kodik_cli.profile.paths import Profile
from kodik_cli.workspace.gitignore import Repository
from kodik_cli.workspace.root import Workspace

_MOST_FILES = 100
# In a larger tree git is too slow for a key press, and its answer is kept for a while.
_SMALL_TREE = 10_000
_KEPT_SECONDS = 120
_TOUCHED = """
SELECT created_at, kind,
    json_extract(body, iif(kind = 'prompt', '$.attachments', '$.output.data.paths'))
FROM records WHERE id IN (
    SELECT id FROM records WHERE kind IN ('prompt', 'call_result') AND session_id IN (
        SELECT id FROM sessions WHERE workspace = ? ORDER BY updated_at DESC LIMIT 5
    ) ORDER BY id DESC LIMIT 150
) ORDER BY id DESC
"""


def recent_files(workspace: Workspace, profile: Profile, tree_size: int) -> list[str]:
    """Paths from the root, the latest first. Some may be gone or denied by now."""
    dated = [*_touched(workspace, profile), *_changed(workspace, profile, tree_size)]
    dated.sort(key=lambda pair: -pair[0])
    paths = dict.fromkeys(path for _, path in dated if not os.path.isabs(path))
    return list(paths)[:_MOST_FILES]


def _touched(workspace: Workspace, profile: Profile) -> Iterator[tuple[float, str]]:
    if not profile.database_file.exists():
        return
    from kodik_cli.profile.database import Database

    with closing(Database.open(profile)) as database:
        rows = database.query(_TOUCHED, [os.fsencode(workspace.root)])
    for moment, kind, text in rows:
        for item in json.loads(text or "[]"):
            if kind == "call_result":
                yield moment, item
            elif item["kind"] in ("file", "image", "visible"):
                yield moment, item["target"]


def _changed(workspace: Workspace, profile: Profile, tree_size: int) -> Iterator[tuple[float, str]]:
    if tree_size <= _SMALL_TREE:
        paths = _git_status(workspace.root)
    else:
        cache = Cache(profile, workspace.root, "changed")
        asked_at, paths = cache.load() or (0, [])
        if abs(time.time() - asked_at) > _KEPT_SECONDS:
            paths = _git_status(workspace.root)
            cache.save(time.time(), paths)
    for path in paths:
        with suppress(OSError):
            yield os.stat(workspace.root / path).st_mtime, path


def _git_status(root: Path) -> list[str]:
    if (repository := Repository.around(root)) is None:
        return []
    from kodik_cli.workspace.git.query import run_git

    status = run_git(root, "status", "--porcelain", "-z", "--no-renames", "-uall", "--", ".")
    # Each entry is two letters, a space and a path from the repository's top.
    skipped = 3 + len(os.path.join(root, "")) - len(repository.top)
    entries = os.fsdecode(status or b"").split("\0")[: 10 * _MOST_FILES]
    return [entry[skipped:] for entry in entries if entry]
