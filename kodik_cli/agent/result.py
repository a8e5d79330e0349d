"""How a turn ended. This is the JSON that scripts read, so fields are only ever added."""

import json
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal

from kodik_cli.cancel import Cancelled
from kodik_cli.codec import dumps
from kodik_cli.errors import AccountError, LimitError, OutageError, PriceError, explain
from kodik_cli.messages import CheckReason, Tally, Usage
from kodik_cli.text import tail
from kodik_cli.values import value

if TYPE_CHECKING:
    from kodik_cli.proof.results import Judgement

Status = Literal[
    "done", "detached", "failed", "denied", "question", "limit", "unverified", "stopped"
]
# A `TurnResult` as JSON, which is how it is stored and passed between processes.
Result = dict[str, Any]
EXIT_CODES: dict[Status, int] = {"done": 0, "denied": 4, "question": 5, "unverified": 8}
OPTIONAL_MEMBERS = (
    *("plan", "hypotheses", "verified", "verified_by", "data", "findings", "unreviewed"),
    *("item", "attempts", "receipt", "conflicts", "failed_servers", "commit", "branch", "outage"),
)
_RECEIPT_BYTES = 4000
_STOP_MESSAGES = {
    "replace": "A newer message replaced this turn.",
    "compact": "The turn was stopped to compact the session.",
    "pipe": "The reader of the output went away.",
    "terminate": "Terminated.",
}


@value
class Failure:
    code: str
    message: str


@value
class Verdict:
    """The command that verified the work, or why none did."""

    command: str | None = None
    doubt: str | None = None


@value
class Receipt:
    """What kodik itself observed. Null is what there was no occasion to observe."""

    check: str | None
    failed_before: bool | None
    passed_after: bool | None
    protected_unchanged: bool | None
    # The end of what the check printed in the run that decided.
    output: str | None = None
    tests: Tally | None = None
    reason: CheckReason | None = None
    # The changed files, other than tests, that bear on how the check runs.
    check_changes: list[str] = field(default_factory=list)


def receipt_of(
    check: str | None, failed_before: bool | None, work: "Judgement | None", unchanged: bool | None
) -> Receipt:
    if work is None:
        return Receipt(check, failed_before, None, unchanged)
    facts = tail(work.output, _RECEIPT_BYTES), work.tests, work.reason, list(work.check_changes)
    return Receipt(check, failed_before, work.passed, unchanged, *facts)


@value
class FailedServer:
    """An MCP server that the turn needed, and that did not start or had to be stopped."""

    name: str
    message: str


@value
class AttemptResult:
    """An attempt as scripts read it."""

    number: int
    model: str
    status: str
    verified: bool
    applied: bool
    changed_files: list[str]
    usage: Usage


@dataclass(eq=False, repr=False)
class TurnResult:
    session_id: str | None
    mode: str | None
    status: Status = "done"
    exit_code: int = 0
    answer: str = ""
    model: str | None = None
    checkpoint: str | None = None
    changed_files: list[str] = field(default_factory=list)
    doubtful_files: list[str] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)
    denied: list[dict[str, str]] = field(default_factory=list)
    # The commands that run on after the turn.
    kept: list[dict[str, str]] = field(default_factory=list)
    questions: list[dict[str, Any]] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    error: Failure | None = None
    # Only some modes and options have the rest. The JSON leaves out those that are at their
    # default, which is `...` where null is a value.
    plan: dict[str, Any] | EllipsisType | None = ...
    hypotheses: list[dict[str, Any]] | None = None
    findings: list[dict[str, Any]] | None = None
    unreviewed: list[str] | None = None
    verified: bool | None = None
    verified_by: str | EllipsisType | None = ...
    data: Any = ...
    item: str | None = None
    attempts: list[AttemptResult] | None = None
    receipt: Receipt | None = None
    conflicts: list[str] | None = None
    failed_servers: list[FailedServer] | None = None
    commit: str | None = None
    branch: str | None = None
    # When the provider would have failed any request: whether that passes by itself.
    outage: Literal["passing", "lasting"] | None = None
    # What commands left in ignored paths, and was not applied. Every isolated turn prints it.
    left_behind: list[str] = field(default_factory=list)

    def set_verdict(self, verdict: Verdict) -> None:
        self.verified, self.verified_by = not verdict.doubt, verdict.command

    def set_status(self, status: Status) -> None:
        self.status, self.exit_code = status, EXIT_CODES[status]

    def fail(self, cause: BaseException) -> "TurnResult":
        self.answer = ""
        if isinstance(cause, Exception):
            error = explain(cause)
            self.status = "limit" if isinstance(error, LimitError) else "failed"
            self.exit_code, self.error = error.exit_code, Failure(error.code, str(error))
            if isinstance(error, (OutageError, AccountError, PriceError)):
                self.outage = "passing" if isinstance(error, OutageError) else "lasting"
        else:
            stop = cause if isinstance(cause, Cancelled) else Cancelled("stop")
            self.status, self.exit_code = "stopped", stop.exit_code
            self.error = Failure("stopped", _STOP_MESSAGES.get(stop.reason, "Stopped."))
        return self

    def to_json(self) -> Result:
        members = dict(vars(self))
        for name in OPTIONAL_MEMBERS:
            if members[name] is getattr(TurnResult, name):
                del members[name]
        if self.attempts is None and not self.left_behind:
            del members["left_behind"]
        result: Result = json.loads(dumps(members))
        return result
