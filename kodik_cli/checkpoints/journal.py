"""The journal: which path went from what to what, in the order in which it happened."""

import os
import re
import sqlite3
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from kodik_cli.editing.write_steps import Write
from kodik_cli.profile.database import Database
from kodik_cli.tree.state import (
    ABSENT,
    DISCARDED,
    UNKNOWN,
    Change,
    Keep,
    State,
    ancestors,
    git_folder_of,
    hash_content,
    read_state,
)
from kodik_cli.tree.store import Store

# Of all that lies in a `.git`, people count only these among their files.
_GIT_SETTINGS = re.compile(r"/\.git/(?:.*/)?(?:config|hooks/[^/]*|info/exclude)$|/\.git$")


class Start(NamedTuple):
    """The ids of the session's newest record and of the newest change, when a batch began."""

    last_record: int
    last_change: int


class Batch(NamedTuple):
    """The changes of one turn, restore or undo."""

    database: Database
    id: int

    @classmethod
    def begin(cls, database: Database, session_id: str, turn: str | None = None) -> "Batch":
        with database.transaction() as connection:
            batch_id = connection.execute(
                "INSERT INTO batches (session_id, turn, last_record, last_change) VALUES"
                " (?1, ?2, (SELECT coalesce(max(id), 0) FROM records WHERE session_id = ?1), ?3)",
                (session_id, turn, last_change(database)),
            ).lastrowid
        assert batch_id is not None
        return cls(database, batch_id)

    @classmethod
    def of_turn(cls, database: Database, turn: str) -> "Batch | None":
        rows = database.query("SELECT id FROM batches WHERE turn = ?", [turn])
        return cls(database, rows[0]["id"]) if rows else None

    @property
    def start(self) -> Start:
        sql = "SELECT last_record, last_change FROM batches WHERE id = ?"
        return Start(*self.database.query(sql, [self.id])[0])

    def changes(self) -> list[Change]:
        return _select(self.database, "batch_id = ?", [self.id])

    def add(self, changes: Sequence[Change]) -> range:
        """Commit the changes together, and return their ids."""
        if not changes:
            return range(0)
        with self.database.transaction() as connection:
            connection.executemany(
                "INSERT INTO changes (batch_id, path, before, after, doubt, pending, role)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    (self.id, os.fsencode(path), before.encode(), after.encode(), *rest)
                    for path, before, after, *rest in changes
                ),
            )
            last = last_change(self.database)
        return range(last - len(changes) + 1, last + 1)

    def replace(self, intents: range, changes: Sequence[Change]) -> range:
        """Put these changes in the place of what was intended, and return their ids."""
        with self.database.transaction() as connection:
            sql = "DELETE FROM changes WHERE id >= ? AND id < ?"
            connection.execute(sql, (intents.start, intents.stop))
            return self.add(changes)

    def accounted_for(self, since: int) -> list[Change]:
        """Return the changes after `since` that are this batch's, or are in no doubt."""
        condition = "changes.id > ? AND (doubt IS NULL OR batch_id = ?)"
        return _select(self.database, condition, [since, self.id])


def last_change(database: Database) -> int:
    return int(database.query("SELECT coalesce(max(id), 0) FROM changes")[0][0])


def changes_from_record(database: Database, session_id: str, record_id: int) -> list[Change]:
    """Return all that the session did from that record on: on any branch, and its restores too."""
    return _select(database, "session_id = ? AND last_record >= ?", [session_id, record_id])


def changes_from_batch(
    database: Database, session_id: str, batch_id: int, *, turns: bool
) -> list[Change]:
    """Return the changes of the session's restores from that batch on, or of its `turns` too."""
    condition = "session_id = ? AND batch_id >= ? AND (? OR turn IS NULL)"
    return _select(database, condition, [session_id, batch_id, turns])


def recorded_turns(database: Database, session_id: str) -> dict[str, Batch]:
    rows = database.query(
        "SELECT turn, id FROM batches WHERE session_id = ? AND turn IS NOT NULL", [session_id]
    )
    return {turn: Batch(database, batch_id) for turn, batch_id in rows}


def by_path(changes: Iterable[Change]) -> dict[str, list[Change]]:
    histories: dict[str, list[Change]] = {}
    for change in changes:
        histories.setdefault(change.path, []).append(change)
    return histories


def changed_files(changes: Iterable[Change]) -> list[str]:
    """Return the files and links that ended up otherwise than they began, generated ones aside."""
    files = []
    for path, history in by_path(change for change in changes if change.covered).items():
        first, last = history[0].before, history[-1].after
        is_file = first.has_content or last.has_content or last.is_uncopied_file
        is_own = not git_folder_of(path) or _GIT_SETTINGS.search(path)
        if first != last and is_file and is_own and not all(change.role for change in history):
            files.append(path)
    return sorted(files)


def doubtful_files(changes: Sequence[Change]) -> list[str]:
    """Return those of the changed files that somebody else may have changed."""
    doubted = {change.path for change in changes if change.doubt not in (None, "moved")}
    return [path for path in changed_files(changes) if path in doubted]


def losses(changes: Iterable[Change]) -> list[str]:
    """Return what was there without a copy and has gone, or may have.

    Its bytes may live on elsewhere.
    """
    return [
        path
        for path, history in by_path(changes).items()
        if history[0].before != ABSENT and any(map(_is_loss, history))
    ]


def _is_loss(change: Change) -> bool:
    before, after = change.before, change.after
    is_special = before.mode in (stat.S_IFIFO, stat.S_IFSOCK)
    if before.known or before == DISCARDED or is_special or change.role:
        return False
    return after.known or before.mode == stat.S_IFDIR


def not_covered(changes: Iterable[Change]) -> list[str]:
    """Return the paths whose changes cannot be taken back. Folders end in a slash."""
    names = set()
    for change in changes:
        if not change.covered and _is_worth_naming(change):
            is_folder = "unknown_folder" in (change.before.kind, change.after.kind)
            names.add(os.path.join(change.path, "") if is_folder else change.path)
    return sorted(names)


def _is_worth_naming(change: Change) -> bool:
    """Tell whether a change without a copy is news. Every build rewrites what it generates."""
    is_folder = change.before.kind == "unknown_folder"
    # A folder that has come to fit has been emptied.
    is_removed = change.after == ABSENT or (is_folder and change.after.known)
    if change.role == "dependencies":
        # A restore brings back the rest of the folder, which must not pass for the whole.
        return is_removed and not is_folder
    return change.role is None or (change.role == "output" and is_removed)


def needed_copies(database: Database) -> set[str]:
    """Return the digests of all that some restore or undo would write."""
    states = (State.decode(row[0]) for row in database.query("SELECT DISTINCT before FROM changes"))
    return {state.key for state in states if state.has_content}


def forget_copies(database: Database, digests: Iterable[str]) -> list[str]:
    """Mark the changes that need these copies as not covered, and return their paths."""
    gone = set(digests)
    with database.transaction() as connection:
        rows = connection.execute("SELECT id, path, before FROM changes").fetchall() if gone else []
        rows = [row for row in rows if State.decode(row["before"]).key in gone]
        unknown = ((UNKNOWN.encode(), row["id"]) for row in rows)
        connection.executemany("UPDATE changes SET before = ? WHERE id = ?", unknown)
    return sorted({os.fsdecode(row["path"]) for row in rows})


def _select(database: Database, condition: str, parameters: Sequence[object]) -> list[Change]:
    rows = database.query(
        "SELECT path, before, after, doubt, pending, role FROM changes"
        f" JOIN batches ON batches.id = batch_id WHERE {condition} ORDER BY changes.id",
        parameters,
    )
    return [
        Change(os.fsdecode(path), State.decode(old), State.decode(new), doubt, bool(pending), role)
        for path, old, new, doubt, pending, role in rows
    ]


class JournalledEdit:
    """One call of an edit tool: its intent, and then what happened. Hold the store's lock."""

    def __init__(self, batch: Batch, store: Store, keep: Keep, paths: Iterable[Path]) -> None:
        self._batch, self._store, self._keep = batch, store, keep
        # By path, once the tool has told them.
        self._writes: dict[str, Write] | None = None
        self._intents = self._intend(paths)
        store.commit()
        self._ids = batch.add(self._intents)

    def expect(self, writes: Sequence[Write]) -> None:
        self._writes = {str(write.path): write for write in writes}
        intents = list(map(self._as_planned, self._intents))
        if intents != self._intents:
            self._store.commit()
            self._ids, self._intents = self._batch.replace(self._ids, intents), intents

    def confirm(self) -> bool:
        """Tell whether anything changed."""
        ends = (Change(i.path, i.before, self._end_of(i)) for i in self._intents)
        changes = [change for change in ends if change.before != change.after]
        self._store.commit()
        self._batch.replace(self._ids, changes)
        return bool(changes)

    def _intend(self, paths: Iterable[Path]) -> list[Change]:
        """Return an entry for each path, and for each folder that writing it would create."""
        states = {}
        for path in map(str, paths):
            states[path] = read_state(path, self._keep)
            for parent in ancestors(path):
                if os.path.lexists(parent):
                    break
                states[parent] = ABSENT
        return [Change(path, state, UNKNOWN, pending=True) for path, state in states.items()]

    def _as_planned(self, intent: Change) -> Change:
        write, before = (self._writes or {}).get(intent.path), intent.before
        if write is None or (write.old is not None and hash_content(write.old) == before.key):
            return intent
        mode = before.mode if before.has_content else read_state(intent.path).mode
        return intent._replace(before=self._state_of(write.old, mode))

    def _end_of(self, intent: Change) -> State:
        present = read_state(intent.path, self._keep)
        if self._writes is None or present.kind == "folder":
            return present
        write = self._writes.get(intent.path)
        mode = present.mode or intent.before.mode
        return self._state_of(write.new, mode) if write else intent.before

    def _state_of(self, data: bytes | None, mode: int) -> State:
        return ABSENT if data is None else State("file", mode, self._keep(data))


class Restore(NamedTuple):
    is_undo: bool
    # What it rewinds.
    files: bool
    chat: bool
    head_before: int | None
    head_after: int | None
    undoable: bool = True


def begin_restore(database: Database, session_id: str, restore: Restore) -> Batch:
    """Begin a batch, or resume this very restore if it was cut short: one undo covers both."""
    rows = database.query(
        "SELECT * FROM restores WHERE NOT finished"
        " AND batch_id = (SELECT max(id) FROM batches WHERE session_id = ?)",
        [session_id],
    )
    if rows and _parse(rows[0])._replace(undoable=restore.undoable) == restore:
        batch = Batch(database, rows[0]["batch_id"])
        sql = "UPDATE restores SET undoable = undoable OR ? WHERE batch_id = ?"
        database.query(sql, (restore.undoable, batch.id))
    else:
        batch, columns = Batch.begin(database, session_id), ", ".join(Restore._fields)
        sql = f"INSERT INTO restores (batch_id, {columns}) VALUES (?, ?, ?, ?, ?, ?, ?)"
        database.query(sql, (batch.id, *restore))
    return batch


def finish_restore(batch: Batch, *, undoes: int | None) -> None:
    batch.database.query("UPDATE restores SET finished = 1 WHERE batch_id = ?", [batch.id])
    batch.database.query("UPDATE restores SET undoable = 0 WHERE batch_id = ?", [undoes])


def last_undoable(database: Database, session_id: str) -> tuple[int, Restore] | None:
    """Return it with its batch's id. An undo that was cut short is left for the next to finish."""
    rows = database.query(
        "SELECT * FROM restores JOIN batches ON id = batch_id"
        " WHERE session_id = ? AND undoable AND (finished OR NOT is_undo) ORDER BY id DESC LIMIT 1",
        [session_id],
    )
    if not rows:
        return None
    restore = _parse(rows[0])
    # The head moves only as a restore finishes.
    return rows[0]["batch_id"], restore._replace(chat=restore.chat and rows[0]["finished"])


def _parse(row: sqlite3.Row) -> Restore:
    return Restore(*(row[field] for field in Restore._fields))
