"""One call of an edit tool in the journal: an intent before it writes, and then what happened."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from kodik_cli.checkpoints.journal import Batch
from kodik_cli.editing.write_steps import Write
from kodik_cli.tree.state import (
    ABSENT,
    UNKNOWN,
    Change,
    Keep,
    State,
    ancestors,
    hash_content,
    read_state,
)
from kodik_cli.tree.store import Store


class Edit:
    """Whoever makes or calls it holds the store's lock."""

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
            with self._batch.database.transaction():
                self._batch.replace(self._ids, [])
                self._ids, self._intents = self._batch.add(intents), intents

    def confirm(self) -> bool:
        """Whether anything changed."""
        ends = (Change(i.path, i.before, self._end_of(i)) for i in self._intents)
        changes = [change for change in ends if change.before != change.after]
        self._store.commit()
        self._batch.replace(self._ids, changes)
        return bool(changes)

    def _intend(self, paths: Iterable[Path]) -> list[Change]:
        """An entry for each path, and for each folder that writing it would create."""
        states = {}
        for path in map(str, paths):
            states[path] = read_state(path, self._keep)
            for parent in ancestors(path):
                if os.path.lexists(parent):
                    break
                states[parent] = ABSENT
        return [Change(path, state, UNKNOWN, pending=True) for path, state in states.items()]

    def _as_planned(self, intent: Change) -> Change:
        write = (self._writes or {}).get(intent.path)
        if write is None or (
            write.old is not None and hash_content(write.old) == intent.before.key
        ):
            return intent
        before = intent.before
        mode = before.mode if before.has_content else read_state(intent.path, hash_content).mode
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
