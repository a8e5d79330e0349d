"""Keeping the conversations of a turn's attempts apart in its session."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kodik_cli.sessions.records import Body
from kodik_cli.sessions.state import TurnLog


class Branches:
    """The attempts' conversations, as branches of the session that part at the turn's message.

    The head follows one attempt. The others' records wait, since moving it reads the session.
    """

    def __init__(self, log: TurnLog) -> None:
        self._log = log
        self._fork = log.session.head
        self._tips: dict[int, int | None] = {}
        self._waiting: defaultdict[int, list[Body]] = defaultdict(list)
        self._followed: int | None = None
        self._ended: set[int] = set()

    def add(self, number: int, bodies: Sequence[Body]) -> bool:
        """Record these, and return whether the head has just come to follow this attempt."""
        with self._log.lock:
            self._waiting[number] += bodies
            is_free = self._followed in (None, *self._ended)
            if is_free or self._followed == number:
                self.follow(number)
            return is_free

    def end(self, number: int) -> int | None:
        """Record what waits, and return the id of the attempt's last record."""
        with self.visiting(number):
            self._ended.add(number)
            return self._log.session.head

    @contextmanager
    def visiting(self, number: int) -> Iterator[None]:
        """Put the head on this attempt's branch for a while, as an approval needs it to be."""
        with self._log.lock:
            before = self._followed
            self.follow(number)
            try:
                yield
            finally:
                if before is not None:
                    self.follow(before)

    def follow(self, number: int) -> None:
        session = self._log.session
        if self._followed not in (None, number):
            self._tips[self._followed] = session.head
            session.move_head(self._tips.get(number, self._fork))
        self._followed = number
        if bodies := self._waiting.pop(number, None):
            self._log.relay(bodies)
