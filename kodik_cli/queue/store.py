"""A session's `queued_messages.json`, and the receipts that make each item run once.

An item leaves in two steps: its receipt is committed, then the file is rewritten. A crash between
them is harmless, since reading skips every item that has a receipt. For the same reason, a long
queue can put off the second step, and need not be written out again for every turn.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Literal

from kodik_cli.atomic import write_atomically
from kodik_cli.codec import DEEPEST, decode, dumps, load_json
from kodik_cli.encoding import decode_text
from kodik_cli.errors import ConflictError, NotFoundError, StorageError
from kodik_cli.messages import Draft
from kodik_cli.options import TurnOptions
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.database import Database
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.values import value

# What a message steers when it is sent while the session is still getting a turn ready.
NEXT_TURN = "next"

_FORMAT = 2
# The file is rewritten once this share of its items has been sent.
_MAX_SENT = 1 / 8


@value
class Item:
    id: str
    draft: Draft
    options: TurnOptions
    # Of the draft as it was first added, so that adding it again is known after an edit too.
    fingerprint: str
    state: Literal["pending", "held"] = "pending"
    # Goes before all others, whatever became of the turn before it.
    urgent: bool = False
    # The other pending items go with it, as one message.
    joins: bool = False
    # The turn that is to take it in at its next step. If that ends first, it is sent as any other.
    steers: str | None = None
    # Why it could not be sent, as a turn's result.
    failure: dict[str, Any] | None = None

    @classmethod
    def new(cls, item_id: str, draft: Draft, options: TurnOptions) -> "Item":
        content = dumps([draft.text, draft.attachments])
        return cls(item_id, draft, options, digest_of(content.encode()))

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "text": self.draft.text,
            "state": self.state,
            "steer": self.steers is not None,
            "attachments": self.draft.attachments,
            "mode": self.options.mode,
            "model": self.options.model,
            "error": self.failure and self.failure["error"],
        }


@value
class ItemReceipt:
    fingerprint: str
    # None: the item was removed.
    turn: str | None


class Queue:
    def __init__(self, profile: Profile, database: Database, session_id: str) -> None:
        self._database = database
        self._session_id = session_id
        self._file = profile.task_directory(session_id) / "queued_messages.json"
        self._threads = threading.RLock()
        self._is_locked = False
        self._parsed: tuple[bytes, list[Item]] | None = None
        # Items that are known to have a receipt, which is never taken back.
        self._gone: set[str] = set()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the queue, reentrantly. The run lock is taken and let go only under this one."""
        with self._threads, ExitStack() as stack:
            if not self._is_locked:
                stack.enter_context(locked(self._file.with_name("queue.lock")))
                self._is_locked = True
                stack.callback(setattr, self, "_is_locked", False)
            yield

    def items(self) -> list[Item]:
        return list(self._waiting(self._read()))

    def get(self, item_id: str) -> Item | None:
        return next(self._waiting(item for item in self._read() if item.id == item_id), None)

    def find(self, reference: str) -> Item:
        """Find an item by id, else by position from 1, else by a unique prefix."""
        items = self.items()
        for matches in (
            [item for item in items if item.id == reference],
            [item for number, item in enumerate(items, 1) if str(number) == reference],
            [item for item in items if reference and item.id.startswith(reference)],
        ):
            if len(matches) == 1:
                return matches[0]
        raise NotFoundError(f"The queue has no item {reference}. See `kodik queue list`.")

    def receipt(self, item_id: str) -> ItemReceipt | None:
        sql = "SELECT fingerprint, turn FROM receipts WHERE session_id = ? AND item_id = ?"
        rows = self._database.query(sql, (self._session_id, item_id))
        return ItemReceipt(*rows[0]) if rows else None

    def next_items(self) -> list[Item]:
        """Return the items that the next turn is made of."""
        pending = [item for item in self._read() if item.state == "pending"]
        first = next(self._waiting(item for item in pending if item.urgent), None)
        if first:
            return self.joined_by(first)
        # One that came too late to steer its turn is still the most pressing.
        late = (item for item in pending if item.steers not in (None, NEXT_TURN))
        return list(islice(self._waiting(chain(late, pending)), 1))

    def next_steering(self, turn: str) -> Item | None:
        aimed = (item for item in self._read() if item.steers in (turn, NEXT_TURN))
        return next(self._waiting(item for item in aimed if item.state == "pending"), None)

    def joined_by(self, first: Item) -> list[Item]:
        """Return `first`, and the items that go with it as one message."""
        others = (item for item in self.items() if item.id != first.id) if first.joins else ()
        return [first, *(item for item in others if item.state == "pending")]

    def sent_in(self, turn: str) -> list[str]:
        """Return the ids of the items that a turn was made of."""
        sql = "SELECT item_id FROM receipts WHERE session_id = ? AND turn = ?"
        return [item_id for [item_id] in self._database.query(sql, (self._session_id, turn))]

    def add(self, item: Item) -> bool:
        """Add the item. Return False if the same message was added under this id before."""
        with self.lock():
            if not self._database.query("SELECT 1 FROM sessions WHERE id = ?", [self._session_id]):
                raise NotFoundError(f"Session {self._session_id} has been deleted.")
            known = self.receipt(item.id) or self.get(item.id)
            if known and known.fingerprint != item.fingerprint:
                raise ConflictError(
                    f"The id {item.id} was used for another message. Pick a new one."
                )
            if not known:
                self._write([*self.items(), item])
            return not known

    def change(self, item_id: str, **changes: Any) -> None:
        with self.lock():
            self._write([replace(i, **changes) if i.id == item_id else i for i in self.items()])

    def hurry(self, reference: str | None) -> Item:
        """Make an item, by default the first, go next together with the pending ones."""
        with self.lock():
            if reference is not None:
                item = self.find(reference)
            elif items := self.next_items() or self.items():
                item = items[0]
            else:
                raise NotFoundError("The queue is empty.")
            self.change(
                item.id, state="pending", urgent=True, joins=True, steers=None, failure=None
            )
            return self.find(item.id)

    def hold_all(self) -> None:
        with self.lock():
            if items := self.items():
                self._write([replace(i, state="held", urgent=False, joins=False) for i in items])

    @contextmanager
    def taking(self, items: Sequence[Item], turn: str | None) -> Iterator[None]:
        """Commit what the block writes together with the items' receipts, then drop the items."""
        with self.lock():
            with self._database.transaction() as connection:
                yield
                connection.executemany(
                    "INSERT INTO receipts (session_id, item_id, fingerprint, turn)"
                    " VALUES (?, ?, ?, ?)",
                    [(self._session_id, item.id, item.fingerprint, turn) for item in items],
                )
            # The receipts are what counts, so a full disk must not fail what has just been done.
            with suppress(OSError):
                if items:
                    self._gone.update(item.id for item in items)
                    sent = [item.id in self._gone for item in self._read()]
                    if turn is None or sum(sent) >= len(sent) * _MAX_SENT:
                        self._write(self.items())

    def remove(self, items: Sequence[Item]) -> None:
        with self.taking(items, None):
            pass

    def _waiting(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if item.id not in self._gone and self.receipt(item.id) is None:
                yield item
            else:
                self._gone.add(item.id)

    def _read(self) -> list[Item]:
        if not self._file.exists():
            return []
        data, parsed = self._file.read_bytes(), self._parsed
        if parsed is None or parsed[0] != data:
            parsed = self._parsed = data, self._parse(data)
        return parsed[1]

    def _parse(self, data: bytes) -> list[Item]:
        decoded = decode_text(data)
        try:
            # An item's schema may itself be at the limit.
            document = load_json(decoded.text if decoded else data, deepest=2 * DEEPEST)
            if document["format"] > _FORMAT:
                raise StorageError(f"{self._file} is from a newer kodik. Upgrade kodik.")
            if document["format"] == 1:
                # It held the default as if `--max-steps` had given it.
                for budget in (item["options"].get("budget", {}) for item in document["items"]):
                    if budget.get("steps") == 200 and not budget.get("steps_given"):
                        del budget["steps"]
            return [decode(Item, item) for item in document["items"]]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise StorageError(f"{self._file} is damaged ({error}). Mend or move it.") from None

    def _write(self, items: list[Item]) -> None:
        document = dumps({"format": _FORMAT, "items": items}, indent=1).encode()
        write_atomically(self._file, document, mode=0o600)
        self._parsed = document, items
