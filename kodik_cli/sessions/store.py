"""Making sessions, finding the one that a user means, and knowing the folders they began in."""

import json
import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.profile.database import Database
from kodik_cli.profile.locks import is_locked
from kodik_cli.profile.paths import Profile
from kodik_cli.text import fold_text, one_line, valid_unicode
from kodik_cli.values import value
from kodik_cli.workspace import identity
from kodik_cli.workspace.git.worktrees import project_of

TITLE_LIMIT = 200
_CANDIDATES_SHOWN = 5


class Session(NamedTuple):
    id: str
    title: str
    name: str | None
    workspace: Path
    mode: str
    parent_id: str | None
    head: int | None
    version: int
    pinned: bool
    archived: bool
    created_at: float
    updated_at: float
    # The workspace or, for a linked git worktree, the main one.
    project: Path


def new_id() -> str:
    """Make an id that starts with a letter, so that no id or prefix of one reads as a number."""
    random = os.urandom(6)
    return "abcdef"[random[0] % 6] + random.hex()[1:]


def select_sessions(database: Database, condition: str, *values: object) -> list[Session]:
    """Return the sessions that meet `condition`, which may end in an order and a limit."""
    rows = database.query(f"SELECT * FROM sessions WHERE {condition}", values)
    return [
        Session(*(row[name] for name in Session._fields))._replace(
            workspace=Path(os.fsdecode(row["workspace"])),
            project=Path(os.fsdecode(row["project"])),
            pinned=bool(row["pinned"]),
            archived=bool(row["archived"]),
        )
        for row in rows
    ]


def create_session(
    database: Database,
    session_id: str,
    root: Path,
    first_message: str,
    mode: str,
    *,
    name: str | None = None,
    parent_id: str | None = None,
) -> None:
    title = valid_unicode(name or one_line(first_message, 60) or "Untitled")
    here, now = os.fsencode(root), time.time()
    with database.transaction():
        database.query(
            "INSERT INTO sessions"
            " (id, title, folded_title, name, workspace, mode, parent_id, created_at, updated_at)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (session_id, title, fold_text(title), name and title, here, mode, parent_id, now, now),
        )
        tie(database, root, "id = ?", session_id)


def get_session(database: Database, session_id: str) -> Session:
    if found := select_sessions(database, "id = ?", valid_unicode(session_id)):
        return found[0]
    raise NotFoundError(f"There is no session {session_id}. See `kodik session list --all`.")


def named_session(database: Database, root: Path, name: str) -> Session | None:
    name, here = valid_unicode(name), os.fsencode(root)
    found = select_sessions(database, "name = ? AND workspace = ?", name, here)
    return found[0] if found else None


def in_project(root: Path | None) -> tuple[str, list[bytes]]:
    """Return an SQL condition, with its values, for the sessions of `root` and its worktrees."""
    if root is None:
        return "1", []
    return "(workspace = ? OR project = ?)", [os.fsencode(root), os.fsencode(project_of(root))]


def recent_sessions(database: Database, root: Path | None, limit: int) -> list[Session]:
    """Return the latest sessions first, from one project or from all."""
    scope, values = in_project(root)
    return _latest(database, scope, *values, limit=limit)


def sub_sessions(database: Database, session_id: str) -> list[Session]:
    """Return the transcripts of the session's sub-agents."""
    return select_sessions(database, "parent_id = ?", session_id)


def find_session(database: Database, root: Path, reference: str) -> Session:
    """Find a session by id, name, title or unique prefix. `last` is this workspace's latest."""
    if reference == "last":
        return _last_session(database, root)
    reference = valid_unicode(reference)
    if found := select_sessions(database, "id = ?", reference):
        return found[0]
    if named := named_session(database, root, reference):
        return named
    wanted, project = fold_text(reference), project_of(root)
    titled = _latest(database, "(folded_title = ? OR name = ?)", wanted, reference)
    near = [each for each in titled if each.workspace == root]
    near = near or [each for each in titled if each.project == project]
    starts = "?1 != '' AND id BETWEEN ?1 AND ?1 || '~'"
    return _only(reference, near or [*select_sessions(database, starts, wanted), *titled])


def match_session(database: Database, root: Path, text: str) -> Session:
    """Find as `find_session` does, and failing that by a part of the title, or by the project."""
    try:
        return find_session(database, root, text)
    except NotFoundError:
        if text == "last" or not text.strip():
            raise
    found = _latest(database, "instr(folded_title, ?)", fold_text(valid_unicode(text)))
    name, path = fold_text(text), os.path.expanduser(text).rstrip("/")
    found = found or [
        each
        for each in _latest(database, "1")
        if fold_text(each.workspace.name) == name or str(each.workspace) == path
    ]
    return _only(text, found)


def checked_title(text: str) -> str:
    title = " ".join(valid_unicode(text).split())
    if not 0 < len(title) <= TITLE_LIMIT:
        raise UsageError(f"A title takes 1 to {TITLE_LIMIT} characters, not {len(title):,}.")
    return title


def rename_session(database: Database, session_id: str, title: str) -> None:
    title = checked_title(title)
    database.query(
        "UPDATE sessions SET title = ?, folded_title = ? WHERE id = ?",
        (title, fold_text(title), session_id),
    )


def set_pinned(database: Database, session_id: str, pinned: bool) -> None:
    database.query("UPDATE sessions SET pinned = ? WHERE id = ?", (pinned, session_id))


def set_archived(database: Database, session_id: str, archived: bool) -> None:
    database.query("UPDATE sessions SET archived = ? WHERE id = ?", (archived, session_id))


def _last_session(database: Database, root: Path) -> Session:
    if found := _latest(database, "workspace = ? AND NOT archived", os.fsencode(root), limit=1):
        return found[0]
    # Agents work side by side in worktrees, so `last` never means another one's session.
    others = recent_sessions(database, root, 1)
    hint = "".join(f" The project's latest is {each.id}: name it with -s." for each in others)
    raise NotFoundError(
        f"This workspace has no session to go on. Start one with `kodik ask`.{hint}"
    )


def _latest(database: Database, condition: str, *values: object, limit: int = -1) -> list[Session]:
    latest = f"parent_id IS NULL AND {condition} ORDER BY updated_at DESC LIMIT ?"
    return select_sessions(database, latest, *values, limit)


def _only(reference: str, matches: Sequence[Session]) -> Session:
    found, quoted = list({each.id: each for each in matches}.values()), repr(one_line(reference))
    if len(found) == 1:
        return found[0]
    if not found:
        raise NotFoundError(f"There is no session {quoted}. See `kodik session list --all`.")
    shown = found[:_CANDIDATES_SHOWN]
    lines = [f"  {s.id}  {one_line(s.title, 44)} ({s.workspace.name})" for s in shown]
    if len(found) > len(shown):
        lines.append(f"  and {len(found) - len(shown):,} more")
    raise UsageError("\n".join([f"{quoted} fits {len(found):,} sessions. Give an id:", *lines]))


def run_lock_file(profile: Profile, session_id: str) -> Path:
    """Return the lock that a running session holds. A file that is left tells of a kill."""
    return profile.tasks.with_name("running") / session_id


def is_running(profile: Profile, session_id: str) -> bool:
    return is_locked(run_lock_file(profile, session_id))


def unlock(profile: Profile, session_id: str, descriptor: int) -> None:
    """Let go of a session. Hold the queue's lock, so that nobody takes the file that goes."""
    try:
        run_lock_file(profile, session_id).unlink(missing_ok=True)
    finally:
        os.close(descriptor)


def running_sessions(database: Database, profile: Profile) -> list[Session]:
    ids = [file.name for file in run_lock_file(profile, "").glob("*") if is_locked(file)]
    return select_sessions(database, f"id IN ({','.join('?' * len(ids))})", *ids)


def running_here(database: Database, profile: Profile, root: Path) -> list[Session]:
    """Return the workspace's running sessions, the latest first."""
    here = (each for each in running_sessions(database, profile) if each.workspace == root)
    return sorted(here, key=lambda session: -session.updated_at)


@value
class KnownFolder:
    id: int
    path: Path
    stamp: str
    device: str
    sample: identity.Sample

    def renamed_to(self) -> Path | None:
        return identity.renamed_to(self.path, self.stamp, self.sample)


def register(database: Database, path: Path) -> int:
    """Return the id of the folder that is at `path` now."""
    key = (os.fsencode(path), identity.stamp_of(path))
    with database.transaction():
        if not select_folders(database, "path = ? AND stamp = ?", *key):
            database.query(
                "INSERT INTO folders (path, stamp, device, sample) VALUES (?, ?, ?, ?)",
                (*key, identity.device_of(path), json.dumps(identity.sample_of(path))),
            )
        return select_folders(database, "path = ? AND stamp = ?", *key)[0].id


def tie(database: Database, root: Path, condition: str, *values: object) -> None:
    """Make the folder at `root`, and its project, those of the sessions that meet the condition."""
    project = project_of(root)
    with database.transaction():
        if project != root:
            # The main worktree may move without ever having had a session.
            register(database, project)
        database.query(
            f"UPDATE sessions SET folder_id = ?, project = ? WHERE {condition}",
            (register(database, root), os.fsencode(project), *values),
        )


def take_note(database: Database, root: Path) -> None:
    """Keep up to date what would tell `root` after a move. A full disk must stop no command."""
    with suppress(sqlite3.OperationalError):
        # SQL cannot finish the migration that added folders, since that looks at the disk.
        untied = "SELECT DISTINCT workspace FROM sessions WHERE folder_id IS NULL"
        if rows := database.query(untied):
            with database.transaction():
                for [at] in rows:
                    tie(database, Path(os.fsdecode(at)), "folder_id IS NULL AND workspace = ?", at)
        sql = "SELECT 1 FROM sessions WHERE workspace = ? LIMIT 1"
        if not known_at(database, root) and database.query(sql, [os.fsencode(root)]):
            # It has taken another's place, and inherits the sessions.
            register(database, root)
        _join_project(database, root)
        for folder in known_at(database, root):
            sample, device = identity.sample_of(root), identity.device_of(root)
            # A write costs a sync, so a few changed files are let pass.
            is_stale = 4 * len(sample.items() - folder.sample.items()) > len(sample)
            if is_stale or device != folder.device:
                sql = "UPDATE folders SET sample = ?, device = ? WHERE id = ?"
                database.query(sql, (json.dumps(sample), device, folder.id))


def folders_at(database: Database, path: Path) -> list[KnownFolder]:
    return select_folders(database, "path = ?", os.fsencode(path))


def known_at(database: Database, path: Path) -> list[KnownFolder]:
    return select_folders(
        database, "path = ? AND stamp = ?", os.fsencode(path), identity.stamp_of(path)
    )


def select_folders(database: Database, condition: str, *values: object) -> list[KnownFolder]:
    rows = database.query(
        f"SELECT id, path, stamp, device, sample FROM folders WHERE {condition} ORDER BY id", values
    )
    return [
        KnownFolder(number, Path(os.fsdecode(path)), stamp, device, json.loads(sample))
        for number, path, stamp, device, sample in rows
    ]


def _join_project(database: Database, root: Path) -> None:
    """Rejoin a worktree that was moved by hand to its project, once git has repaired it."""
    project, strayed = project_of(root), "workspace = ?1 AND project != ?2"
    paths = (os.fsencode(root), os.fsencode(project))
    if project != root and database.query(f"SELECT 1 FROM sessions WHERE {strayed}", paths):
        register(database, project)
        database.query(f"UPDATE sessions SET project = ?2 WHERE {strayed}", paths)
