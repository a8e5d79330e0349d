"""A turn's budgets, and how full the model's window is."""

import threading
from collections.abc import Iterable, Sequence
from itertools import takewhile

from kodik_cli.codec import dumps
from kodik_cli.errors import LimitError
from kodik_cli.events import Emit, Notice
from kodik_cli.messages import AssistantMessage, Message, Reply, Request, Usage
from kodik_cli.options import Budget
from kodik_cli.sessions.records import Pruning, Record, Response, Setup, Summary
from kodik_cli.text import counted

# Tokenizers take about 4 bytes a token of English and 4 to 6 of Cyrillic, and less of dense code.
BYTES_PER_TOKEN = 3
IMAGE_TOKENS = 1500
_MESSAGE_TOKENS = 5


def estimate_text(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode("utf-8", "replace"))
    return size // BYTES_PER_TOKEN


def estimate_messages(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        total += _MESSAGE_TOKENS + estimate_text(message.text)
        if isinstance(message, AssistantMessage):
            total += sum(15 + estimate_text(call.arguments) for call in message.calls)
        else:
            total += IMAGE_TOKENS * len(message.images)
    return total


class _Tally:
    """This keeps the last estimate, so that a history that has grown costs only what it adds."""

    _kept: tuple[tuple[Message, ...], int] = ((), 0)

    def of(self, messages: tuple[Message, ...]) -> int:
        known, total = self._kept
        if messages[: len(known)] != known:
            known, total = (), 0
        total += estimate_messages(messages[len(known) :])
        self._kept = messages, total
        return total


_HISTORY = _Tally()


def estimate(request: Request) -> int:
    return estimate_text(request.system + dumps(request.tools)) + _HISTORY.of(request.messages)


def count(records: Sequence[Record], request: Request) -> int:
    """Return the provider's last count plus an estimate of what came since, while that holds."""
    for record in reversed(records):
        body = record.body
        if isinstance(body, (Setup, Pruning, Summary)):
            break
        if isinstance(body, Response):
            if not body.usage.input_tokens:
                break
            since = takewhile(lambda m: not isinstance(m, AssistantMessage), request.messages[::-1])
            return body.usage.input_tokens + body.usage.output_tokens + estimate_messages(since)
    return estimate(request)


class Meter:
    def __init__(self, budget: Budget, emit: Emit, outer: "Meter | None" = None) -> None:
        """All that it counts also counts for `outer`, whose budget holds as well."""
        self._outer = outer
        self.usage = Usage()
        self.steps = 0
        self._budget = budget
        self._emit = emit
        self._lock = threading.Lock()
        self._unreported_tokens = 0
        self._has_warned = False

    def begin_step(self) -> None:
        with self._lock:
            self.check()
            if self._outer:
                self._outer.begin_step()
            self.steps += 1

    def check(self) -> None:
        """Raise if no further request may be made."""
        budget = self._budget
        tokens = self.usage.input_tokens + self.usage.output_tokens + self._unreported_tokens
        if budget.steps is not None and self.steps >= budget.steps:
            raise ran_out(counted(budget.steps, "step"), "--max-steps")
        if budget.tokens is not None and tokens >= budget.tokens:
            raise ran_out(counted(budget.tokens, "token"), "--max-tokens")
        if budget.cost is not None and (self.usage.cost or 0) >= budget.cost:
            raise ran_out(f"${budget.cost:g}", "--max-cost")
        if self._outer:
            self._outer.check()

    def charge(self, request: Request, reply: Reply) -> None:
        """Add the reply's usage. If the server counts nothing, the budget gets an estimate."""
        if reply.usage.input_tokens:
            self.add(reply.usage)
        else:
            self.add(reply.usage, estimate(request) + estimate_messages([reply.message]))

    def add(self, usage: Usage, unreported_tokens: int = 0) -> None:
        if self._outer:
            self._outer.add(usage, unreported_tokens)
        with self._lock:
            self._unreported_tokens += unreported_tokens
            self.usage += usage
            is_priced = usage.cost is not None and usage.input_tokens
            if self._budget.cost is not None and not is_priced and not self._has_warned:
                self._has_warned = True
                warning = "This model's price is unknown, so --max-cost cannot stop it."
                self._emit(Notice(f"{warning} Use --max-tokens.", "warning"))


def ran_out(amount: str, flag: str) -> LimitError:
    return LimitError(f"The budget of {amount} ran out. Continue with -c, or raise {flag}.")
