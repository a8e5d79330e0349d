"""Deleting for good: the text leaves the database, its index, the blobs and the task folder."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from kodik_cli.atomic import remove_tree
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.profile.database import Database
from kodik_cli.profile.locks import try_lock
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.index import drop_removed_words
from kodik_cli.sessions.store import Session, is_running, run_lock_file, sub_sessions, unlock

_QUEUE_FILE = "queued_messages.json"
# A message's blobs are stored before its record is, with at most a model's download between.
_UNSENT_BLOB_SECONDS = 24 * 3600
_READER_TIMEOUT_SECONDS = 10


def check_deletable(profile: Profile, session: Session) -> None:
    if session.parent_id:
        raise UsageError(
            f"{session.id} is a sub-agent's transcript. It goes with its session, "
            f"{session.parent_id}."
        )
    if is_running(profile, session.id):
        raise _running(session)


@contextmanager
def holding(profile: Profile, session: Session) -> Iterator[None]:
    """Keep a session from starting, or refuse if it has."""
    descriptor = try_lock(run_lock_file(profile, session.id))
    if descriptor is None:
        raise _running(session)
    try:
        yield
    finally:
        unlock(profile, session.id, descriptor)


def delete_session(database: Database, profile: Profile, session_id: str) -> None:
    """Call it while `holding` the session, and then call `erase_remains`."""
    family = [session_id, *(child.id for child in sub_sessions(database, session_id))]
    folders = [profile.task_directory(member) for member in family]
    released = _queued_blobs(profile.task_directory(session_id) / _QUEUE_FILE)
    # The row goes after the files, so that a deletion which was killed can be run again.
    for path in (path for folder in folders for path in folder.glob("*")):
        if path.suffix != ".lock":
            remove_tree(path)
    for member in family:
        remove_tree(profile.scratch(member))
    with database.transaction():
        for member in family:
            uses = database.query("SELECT * FROM blob_uses WHERE session_id = ?", [member])
            for use in uses:
                released[use["digest"]] = max(use["used_at"], released.get(use["digest"], 0))
        database.query("DELETE FROM sessions WHERE id = ?", [session_id])
    for folder in folders:
        remove_tree(folder)
    _sweep_blobs(database, profile, released)


def free_scratch_folders(profile: Profile) -> None:
    """Remove those that lie apart from their session's folder, and have outlasted it."""
    for folder in profile.scratches.glob("*") if profile.scratches else ():
        if not profile.task_directory(folder.name).exists():
            remove_tree(folder)


def delete_snapshot(database: Database, snapshot_id: str) -> None:
    """Call `erase_remains` afterwards."""
    database.query("DELETE FROM snapshots WHERE id = ?", [snapshot_id])


def erase_remains(
    profile: Profile, cancel: CancelToken, timeout: float = _READER_TIMEOUT_SECONDS
) -> bool:
    """Take deleted text out of the index and the write-ahead log.

    False when a reader has kept the log in use for `timeout` seconds.
    """
    with closing(Database.open(profile)) as database:
        drop_removed_words(database, cancel)
        # SQLite's own wait for readers would shut every writer out for as long.
        database.query("PRAGMA busy_timeout=0")
        deadline = time.monotonic() + timeout
        while database.query("PRAGMA wal_checkpoint(TRUNCATE)")[0]["busy"]:
            if time.monotonic() >= deadline:
                return False
            cancel.sleep(0.02)
    return True


def _running(session: Session) -> ConflictError:
    return ConflictError(
        f"The session {session.title!r} is running. Stop it first: kodik session stop {session.id}"
    )


def _sweep_blobs(database: Database, profile: Profile, released: Mapping[str, float]) -> None:
    """Remove the blobs that nothing refers to. `released` has the last known use of some."""
    # Queues come first: a message that is sent meanwhile moves from there to the database.
    queues = profile.task_directory("").glob(f"*/{_QUEUE_FILE}")
    wanted = {digest for queue in queues for digest in _queued_blobs(queue)}
    wanted |= {row["digest"] for row in database.query("SELECT digest FROM blob_uses")}
    abandoned_at = time.time() - _UNSENT_BLOB_SECONDS
    for path in profile.blobs.glob("??/*"):
        digest = path.parent.name + path.name
        # One that was stored again after its last use belongs to a message on its way.
        known_until = max(released.get(digest, 0), abandoned_at)
        with suppress(FileNotFoundError):
            if digest not in wanted and path.stat().st_mtime <= known_until:
                path.unlink()


def _queued_blobs(queue_file: Path) -> dict[str, float]:
    """Every digest in the file, even if it is damaged, with the time of the file."""
    try:
        digests = re.findall("[0-9a-f]{64}", queue_file.read_text(errors="replace"))
        return dict.fromkeys(digests, queue_file.stat().st_mtime)
    except FileNotFoundError:
        return {}
