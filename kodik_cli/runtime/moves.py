"""Taking all that is kept under a workspace's path along to its new path.

Every step can be repeated, and the database changes last. So a move that is killed is found
again by the next command, and finished.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kodik_cli.checkpoints.journal import recorded_turns
from kodik_cli.checkpoints.turn_lock import folder_for
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.database import Database
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.trusted_files import move_trust
from kodik_cli.queue.store import Queue
from kodik_cli.sessions.moves import Move, record_move, sessions_of, set_workspace
from kodik_cli.sessions.store import Session, folders_at, is_running, sub_sessions, tie
from kodik_cli.text import counted
from kodik_cli.tree.snapshot import load_snapshot, save_snapshot
from kodik_cli.tree.store import Store
from kodik_cli.workspace.identity import stamp_of


def follow(database: Database, profile: Profile, move: Move, emit: Emit) -> list[Session]:
    """Carry out the move, and return the sessions that moved."""
    old, new = move.folder.path, move.to
    with locked(profile.root / "moves.lock"):
        if move.folder.id not in [folder.id for folder in folders_at(database, old)]:
            return []
        sessions = [each for each in sessions_of(database, move.folder) if each.workspace != new]
        if running := [each.id for each in sessions if is_running(profile, each.id)]:
            # Its turn would go on journalling paths in the old folder.
            waiting = f"The sessions of {old} move to {new} once {running[0]} has stopped."
            emit(Notice(waiting, "warning"))
            return []
        # Trust lets a project run commands, so a likeness of files is not enough for it.
        if stamp_of(new) == move.folder.stamp:
            move_trust(profile, old, new)
        _move_index_and_draft(profile, old, new)
        for session in sessions:
            _move_files(database, profile, session, new)
        with database.transaction():
            for session in sessions:
                set_workspace(database, session, new)
            record_move(database, move)
    if moved := [session for session in sessions if not session.parent_id]:
        emit(Notice(f"{old} is now {new}, and {counted(len(moved), 'session')} moved with it."))
    return moved


def adopt(database: Database, profile: Profile, session: Session, root: Path, emit: Emit) -> None:
    """Let a session whose worktree has been removed go on in another of the project."""
    family = [session, *sub_sessions(database, session.id)]
    with locked(profile.root / "moves.lock"):
        for member in family:
            _move_files(database, profile, member, root)
        with database.transaction():
            for member in family:
                set_workspace(database, member, root)
            tie(database, root, "? IN (id, parent_id)", session.id)
    emit(Notice(f"{session.workspace} is gone, so the session goes on in {root}.", "warning"))


def _move_files(database: Database, profile: Profile, session: Session, new: Path) -> None:
    old, store = session.workspace, Store(profile)
    source, target = folder_for(store, old), folder_for(store, new)
    # Killed turns have left snapshots, against which a scan has yet to find their changes.
    for turn in recorded_turns(database, session.id):
        lock, file = source / f"{turn}.post", source / f"{turn}.snapshot"
        if lock.exists():
            moved = {_rebased(path, old, new): each for path, each in load_snapshot(file).items()}
            save_snapshot(target / file.name, moved)
            lock.rename(target / lock.name)
            file.unlink(missing_ok=True)
    queue = Queue(profile, database, session.id)
    for item in queue.items():
        queue.change(item.id, draft=replace(item.draft, cwd=_rebased(item.draft.cwd, old, new)))


def _rebased(path: str, old: Path, new: Path) -> str:
    return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path


def _move_index_and_draft(profile: Profile, old: Path, new: Path) -> None:
    """Rename what is kept by the root's digest. An index's embeddings cost time or money."""
    before, after = (digest_of(os.fsencode(root)) for root in (old, new))
    renames = [(profile.root / kept / before, after) for kept in ("drafts", "memory-history")]
    indexes = profile.cache / "index"
    if not any(indexes.glob(f"{after[:32]}-*.db")):
        # The database goes after its log.
        files = sorted(indexes.glob(f"{before[:32]}-*"), reverse=True)
        renames += [(file, after[:32] + file.name[32:]) for file in files]
    for file, name in renames:
        if not file.with_name(name).exists():
            with suppress(FileNotFoundError):
                file.rename(file.with_name(name))
