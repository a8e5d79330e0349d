"""Making room in the window: by rules first, and by a summary only if they fall short."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kodik_cli.agent.meter import Meter, count, estimate
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ProviderError
from kodik_cli.events import Emit, Notice
from kodik_cli.messages import Request
from kodik_cli.options import TurnOptions
from kodik_cli.ports import Model
from kodik_cli.sessions.records import Body, Pruning, Record, Summary
from kodik_cli.sessions.request import build_request, last_exchange, live_records
from kodik_cli.sessions.state import TurnLog
from kodik_cli.tools.context import Environment
from kodik_cli.tools.toolset import Toolset

if TYPE_CHECKING:
    from kodik_cli.hooks.sessions import AgentHooks

# Shares of the size at which compaction starts.
_TARGET = 0.75
_RECENT = 0.2
_LAST_REPLY = 0.5
_WORTH_A_SUMMARY = 0.15
# The share of the window that a request may fill; the rest is for the reply.
_FULL = 0.85
_MAX_KEPT_REPLIES = 8
# Text that a server found sparse says little about the text that has come since.
_LEAST_SCALE = 0.75


@dataclass(eq=False, repr=False)
class Compactor:
    """This shrinks a history. Sizes are estimates, scaled by what the server last counted."""

    log: TurnLog
    model: Model
    env: Environment
    meter: Meter
    cancel: CancelToken
    emit: Emit
    hooks: "AgentHooks | None" = None
    # With these, a summary saves durable facts, unless they or the settings forbid memory.
    options: TurnOptions | None = None
    # A summary is not tried for this much history or less. It grows when one is in vain.
    _futile: float = 0

    def is_due(self, request: Request) -> bool:
        return count(self.log.records, request) >= self.model.window * self.env.settings.compact_at

    def make_room(self, tools: Toolset, *, overflowed: bool = False) -> bool:
        """Compact, and tell whether anything changed. After an overflow, every way is tried."""
        from kodik_cli.agent.summary import stale, surplus

        records, request = self.log.records, preview_request(self.log, (), self.model)
        size, used = estimate(request), count(records, request)
        scale = max(used / size, self.model.window / size if overflowed else _LEAST_SCALE)
        window = self.model.window / scale
        threshold = window * self.env.settings.compact_at
        full = max(threshold, window * _FULL)

        steps: list[Body] = [stale(records, tools, self.log.turn, threshold * _RECENT)]
        pruned = self._size(*steps)
        is_urgent = overflowed or pruned > full
        if is_urgent or pruned > threshold * _TARGET:
            kept = self._replies_to_keep(steps, surplus(records, tools, math.inf), threshold)
            if is_urgent or self._replaceable(steps, kept) > threshold * _WORTH_A_SUMMARY:
                steps += self._try_summary(steps, kept, is_urgent)
        if (excess := self._size(*steps) - full) > 0:
            # Many calls at once returned more than fits. The model gets the first results.
            steps.append(surplus(records, tools, excess))
        # Each change costs the provider's cache, which a small gain is not worth.
        is_worthwhile = is_urgent or len(steps) > 1 or pruned < size * 0.95
        return is_worthwhile and self._apply(steps, scale)

    def compact_by_hand(self) -> tuple[int, int]:
        """Summarise all but a short last reply, and return the tokens before and after."""
        before = self._size()
        is_short = self._tail([], 1) <= self.model.window * self.env.settings.compact_at * _RECENT
        kept = min(self._replies(), 1) if is_short else 0
        if self._replaceable([], kept) > 0 and self._may_summarise("manual"):
            self._apply([self._summary(kept)], scale=1)
        return before, self._size()

    def _replies_to_keep(self, steps: list[Body], unseen: Pruning, threshold: float) -> int:
        """Count the replies to keep. The last stays if it can, or its results would go unseen."""
        replies = self._replies()
        if not replies or self._tail([*steps, unseen], 1) > threshold * _LAST_REPLY:
            return 0
        more = range(2, min(replies - 1, _MAX_KEPT_REPLIES) + 1)
        return max((n for n in more if self._tail(steps, n) <= threshold * _RECENT), default=1)

    def _try_summary(self, steps: list[Body], kept: int, is_urgent: bool) -> list[Summary]:
        replaceable = self._replaceable(steps, kept)
        if replaceable <= self._futile or not self._may_summarise("auto", is_urgent):
            return []
        self.emit(Notice("Summarising the conversation to make room."))
        try:
            summary = self._summary(kept)
        except ProviderError as error:
            self._futile = math.inf
            self.emit(Notice(f"The summary failed, and nothing was dropped. {error}", "warning"))
            return []
        if self._size(*steps, summary) < self._size(*steps):
            return [summary]
        self._futile = 2 * replaceable
        return []

    def _may_summarise(self, trigger: str, is_urgent: bool = False) -> bool:
        if not (self.hooks and (objection := self.hooks.objection_to_compacting(trigger))):
            return True
        outcome = "is overruled, since the window is full" if is_urgent else "put compaction off"
        self.emit(Notice(f"A PreCompact hook {outcome}: {objection}", "warning"))
        return is_urgent

    def _summary(self, kept: int) -> Summary:
        from kodik_cli.agent.summary import keeper_for, summarise

        live = live_records(self.log.records)
        older = live[: last_exchange(live)[1][-kept]] if kept else live
        options = self.options
        keeper = keeper_for(self.env, options, self.cancel, self.emit) if options else None
        text = summarise(older, self.log.state, self.model, self.meter, self.cancel, keeper)
        return Summary(text, kept)

    def _apply(self, steps: list[Body], scale: float) -> bool:
        old, new = self._size(), self._size(*steps)
        if new >= old:
            return False
        self.log.commit(*(step for step in steps if step != Pruning()))
        sizes = f"{round(old * scale):,} to about {round(new * scale):,} tokens"
        self.emit(Notice(f"Compacted the conversation from {sizes}."))
        if self.hooks and any(isinstance(step, Summary) for step in steps):
            self.hooks.after_compacting()
        return True

    def _replies(self) -> int:
        return len(last_exchange(live_records(self.log.records))[1])

    def _replaceable(self, steps: list[Body], kept: int) -> int:
        """Return what a new summary would save if it were as long as the last."""
        bodies = (record.body for record in live_records(self.log.records))
        last = next((body.text for body in bodies if isinstance(body, Summary)), "")
        return self._size(*steps) - self._size(*steps, Summary(last, kept))

    def _tail(self, steps: list[Body], replies: int) -> int:
        """Return the size of the last replies, with their results."""
        return self._size(*steps, Summary("", replies)) - self._size(*steps, Summary(""))

    def _size(self, *pending: Body) -> int:
        return estimate(preview_request(self.log, pending, self.model))


def preview_request(log: TurnLog, pending: Sequence[Body], model: Model) -> Request:
    """Return the request as it would be after `pending` were committed."""
    next_id = (log.session.head or 0) + 1
    trial = [Record(next_id, None, log.turn, "kodik", 0, body) for body in pending]
    return build_request([*log.records, *trial], vision=model.vision)
