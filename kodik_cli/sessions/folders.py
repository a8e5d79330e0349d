"""The folders that sessions began in, with what tells each of them after a move."""

import json
import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from kodik_cli.profile.database import Database
from kodik_cli.values import value
from kodik_cli.workspace import identity
from kodik_cli.workspace.git.worktrees import project_of


@value
class Folder:
    id: int
    path: Path
    stamp: str
    device: str
    sample: identity.Sample


def register(database: Database, path: Path) -> int:
    """The id of the folder that is at `path` now."""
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
        _tie_old_sessions(database)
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
                database.query(
                    "UPDATE folders SET sample = ?, device = ? WHERE id = ?",
                    (json.dumps(sample), device, folder.id),
                )


def folders_at(database: Database, path: Path) -> list[Folder]:
    return select_folders(database, "path = ?", os.fsencode(path))


def known_at(database: Database, path: Path) -> list[Folder]:
    return select_folders(
        database, "path = ? AND stamp = ?", os.fsencode(path), identity.stamp_of(path)
    )


def select_folders(database: Database, condition: str, *values: object) -> list[Folder]:
    rows = database.query(
        f"SELECT id, path, stamp, device, sample FROM folders WHERE {condition} ORDER BY id", values
    )
    return [
        Folder(number, Path(os.fsdecode(path)), stamp, device, json.loads(sample))
        for number, path, stamp, device, sample in rows
    ]


def _join_project(database: Database, root: Path) -> None:
    """A worktree that was moved by hand is part of its project again once git has repaired it."""
    project, strayed = project_of(root), "workspace = ?1 AND project != ?2"
    paths = (os.fsencode(root), os.fsencode(project))
    if project != root and database.query(f"SELECT 1 FROM sessions WHERE {strayed}", paths):
        register(database, project)
        database.query(f"UPDATE sessions SET project = ?2 WHERE {strayed}", paths)


def _tie_old_sessions(database: Database) -> None:
    """Those of an earlier format: all at once, so that each project may move from now on."""
    if rows := database.query("SELECT DISTINCT workspace FROM sessions WHERE folder_id IS NULL"):
        with database.transaction():
            for [path] in rows:
                tie(database, Path(os.fsdecode(path)), "folder_id IS NULL AND workspace = ?", path)
