"""The files and folders that a half-typed mention may mean."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from kodik_cli.commands.completers import path_index
from kodik_cli.commands.completers.path_index import is_subsequence, name_of, search_key
from kodik_cli.context.mention_syntax import children, fold, locate, places
from kodik_cli.profile.paths import Profile
from kodik_cli.workspace.ignore import Repository
from kodik_cli.workspace.root import Workspace, as_stored

_MAX_FILES = 100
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

MAX_MATCHES = 50
# What a bare `@` shows of each, so that files get a place too.
_FIRST_RECENT = 10
_FIRST_FOLDERS = 20
_LONGEST_QUERY = 1024


def recent_files(workspace: Workspace, profile: Profile, tree_size: int) -> list[str]:
    """Return paths from the root, the latest first. Some may be gone or denied by now."""
    dated = [*_touched(workspace, profile), *_changed(workspace, profile, tree_size)]
    dated.sort(key=lambda pair: -pair[0])
    paths = dict.fromkeys(path for _, path in dated if not os.path.isabs(path))
    return list(paths)[:_MAX_FILES]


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
        cache = path_index.Cache(profile, workspace.root, "changed")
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
    entries = os.fsdecode(status or b"").split("\0")[: 10 * _MAX_FILES]
    return [entry[skipped:] for entry in entries if entry]


def match_paths(query: str, cwd: Path, workspace: Workspace, profile: Profile) -> dict[str, bool]:
    """Return a typed folder's own entries, then recent files, then fuzzy matches from anywhere.

    Each is unquoted, a folder with a final "/", and comes with whether it is recent.
    """
    if query in ("~", ".."):
        return {f"{query}/": False}
    listed = {}
    # A path is completed as a shell does, which reaches what git ignores and what is outside.
    if "/" in query or query.startswith("."):
        folders = map(as_stored, places(query[: query.rfind("/") + 1], cwd, workspace.root))
        if place := next(filter(os.path.isdir, folders), None):
            listed = _entries(query, place, cwd, workspace)
    matches = dict.fromkeys(listed.values(), False)
    is_literal = query.endswith("/") or query.startswith(("~/", "./", "../"))
    if not (listed and is_literal):
        found = (
            (f"/{path}", recent)
            for path, recent in _search(query, cwd, workspace, profile).items()
            if (path.endswith("/") or not query.endswith("/"))
            and workspace.root / path not in listed
            and _is_offered(path, workspace)
        )
        matches.update(islice(found, MAX_MATCHES - len(matches)))
    if not matches and query.rfind("/") == 0:
        # Nothing in the workspace fits, so this may be the start of an absolute path.
        return dict.fromkeys(_entries(query, Path("/"), cwd, workspace).values(), False)
    return matches


def _entries(query: str, place: Path, cwd: Path, workspace: Workspace) -> dict[Path, str]:
    """Return the entries that continue the query, unless their mention would mean another file."""
    folder, slash, start = query.rpartition("/")
    names = (
        name
        for name in children(workspace, place, fold(start))
        if locate(folder + slash + name, cwd, workspace.root) == place / name
    )
    # Dot files go last, as they are seldom meant.
    shown = sorted(islice(names, 4 * MAX_MATCHES), key=lambda name: name.startswith("."))
    return {place / name: folder + slash + name for name in shown[:MAX_MATCHES]}


def _search(query: str, cwd: Path, workspace: Workspace, profile: Profile) -> dict[str, bool]:
    """Return paths from the root in order, and for each whether it is recent."""
    wanted = search_key(query)
    if (query and not wanted) or len(query) > _LONGEST_QUERY or "\0" in query:
        return {}
    index = path_index.load_index(workspace, profile)
    recent = recent_files(workspace, profile, index.size)
    if wanted:
        pinned = [
            path
            for path in recent
            if wanted in search_key(path) or is_subsequence(wanted, search_key(name_of(path)))
        ]
        nearby = "" if cwd == workspace.root else workspace.display(cwd) + "/"
        others = path_index.rank(query.lstrip("/"), index.shortlist(wanted, MAX_MATCHES), nearby)
    else:
        pinned = list(islice((p for p in recent if _is_offered(p, workspace)), _FIRST_RECENT))
        # Folders, then files, from the top of the tree down.
        top = sorted(index.shortest(2000), key=lambda it: (it.count("/", 0, -1), it[0] == ".", it))
        others = [path for path in top if path.endswith("/")][:_FIRST_FOLDERS]
        others += (path for path in top if not path.endswith("/"))
    return dict.fromkeys(pinned, True) | {path: False for path in others if path not in pinned}


def _is_offered(path: str, workspace: Workspace) -> bool:
    """Judge a path afresh: a link may lead elsewhere by now, and a recent file may be gone."""
    place = workspace.root / path
    exists = os.path.isdir(place) if path.endswith("/") else os.path.isfile(place)
    return exists and not workspace.is_denied(place)
