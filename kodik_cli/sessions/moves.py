"""Finding out that a session's folder has moved, and recording that it has."""

import os
from pathlib import Path

from kodik_cli.profile.database import Database
from kodik_cli.sessions.store import (
    KnownFolder,
    Session,
    known_at,
    named_session,
    register,
    select_folders,
    select_sessions,
)
from kodik_cli.values import value
from kodik_cli.workspace import identity
from kodik_cli.workspace.git.worktrees import project_of


@value
class Move:
    folder: KnownFolder
    to: Path


def moves_around(database: Database, root: Path) -> list[Move]:
    """The folders that have come to `root`, and those that made way for the one that is there."""
    here, stamp = os.fsencode(root), identity.stamp_of(root)
    moves = [
        Move(folder, root)
        for folder in select_folders(database, "stamp = ? AND path != ?", stamp, here)
        # One folder may be mounted in two places.
        if identity.stamp_of(folder.path) != stamp
        and identity.is_same_folder(root, folder.stamp, folder.sample)
    ]
    if known_at(database, root):
        return moves
    return [*renames_from(database, root), *(moves or _from_other_devices(database, root))]


def renames_from(database: Database, path: Path) -> list[Move]:
    """The folders that were at `path`, and now stand beside it under other names."""
    former = select_folders(
        database, "path = ? AND stamp != ?", os.fsencode(path), identity.stamp_of(path)
    )
    return [Move(folder, to) for folder in former if (to := folder.renamed_to())]


def sessions_of(database: Database, folder: KnownFolder) -> list[Session]:
    """With those that it inherited from earlier folders at its path, as a fresh clone does."""
    condition = "folder_id = ?1 OR (workspace = ?2 AND folder_id < ?1)"
    return select_sessions(database, condition, folder.id, os.fsencode(folder.path))


def set_workspace(database: Database, session: Session, root: Path) -> None:
    """Its checkpoints' paths go along. A name that is taken there stays only as the title."""
    from kodik_cli.sessions.index import project_token

    old, new = os.fsencode(session.workspace), os.fsencode(root)
    database.query(
        "UPDATE changes SET path = CAST(?2 || substr(path, length(?1) + 1) AS BLOB)"
        " WHERE batch_id IN (SELECT id FROM batches WHERE session_id = ?3)"
        " AND (path = ?1 OR substr(path, 1, length(?1) + 1) = ?4)",
        (old, new, session.id, old + b"/"),
    )
    name = None if session.name and named_session(database, root, session.name) else session.name
    database.query(
        "UPDATE sessions SET workspace = ?, project = ?, name = ? WHERE id = ?",
        (new, os.fsencode(project_of(root)), name, session.id),
    )
    database.query(
        "UPDATE message_index SET words = replace(words, ?, ?)"
        " WHERE rowid IN (SELECT id FROM records WHERE session_id = ?)",
        (project_token(session.workspace), project_token(root), session.id),
    )


def record_move(database: Database, move: Move) -> None:
    folder, old, new = move.folder, os.fsencode(move.folder.path), os.fsencode(move.to)
    database.query(
        "UPDATE sessions SET project = ?2 WHERE project = ?1 AND workspace != ?1", (old, new)
    )
    arrived = register(database, move.to)
    if identity.stamp_of(move.to) == folder.stamp:
        database.query(
            "UPDATE sessions SET folder_id = ? WHERE folder_id = ?", (arrived, folder.id)
        )
        database.query("DELETE FROM folders WHERE id = ?", [folder.id])
    # These keep their stamps, so that an original which turns up gets its sessions back.
    database.query(
        "UPDATE OR IGNORE folders SET path = ?, sample = '{}' WHERE path = ? AND id <= ?",
        (new, old, folder.id),
    )


def _from_other_devices(database: Database, root: Path) -> list[Move]:
    """A move across file systems is a copy whose original has gone."""
    others = select_folders(database, "device != ?", identity.device_of(root))
    names = set(os.listdir(root)) if others and os.access(root, os.R_OK) else set()
    found = [
        Move(folder, root)
        for folder in others
        if any(path.partition("/")[0] in names for path in folder.sample)
        and identity.holds(root, folder.sample)
        and not os.path.lexists(folder.path)
        # Otherwise its drive is only unplugged.
        and identity.device_of(folder.path) == folder.device
        and not folder.renamed_to()
    ]
    return found if len({move.folder.path for move in found}) == 1 else []
