"""What the attempts of one turn share, and how each of them has ended."""

from typing import NamedTuple

from kodik_cli.agent.meter import Meter
from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.agent.result import TurnResult
from kodik_cli.agent.turn import TakeSteering
from kodik_cli.isolation.attempts import Attempt
from kodik_cli.isolation.branches import Branches
from kodik_cli.isolation.copier import Base, Copier
from kodik_cli.isolation.link import Seed, Task
from kodik_cli.ports import Person
from kodik_cli.proof.judge import Judge
from kodik_cli.runtime.approvals import Approver
from kodik_cli.runtime.caller import Caller
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.records import Body
from kodik_cli.sessions.state import TurnLog
from kodik_cli.text import one_line, some_of, valid_unicode


class TurnContext(NamedTuple):
    """The turn that the attempts belong to."""

    handle: SessionHandle
    prepared: PreparedTurn
    log: TurnLog
    person: Person | None
    approver: Approver
    take_steering: TakeSteering
    caller: Caller


class Ended(NamedTuple):
    attempt: Attempt
    result: TurnResult

    @property
    def passed(self) -> bool:
        return self.attempt.facts.passed

    @property
    def reason(self) -> str | None:
        return self.result.receipt.reason if self.result.receipt else None

    def nearness(self) -> tuple[int, bool, int]:
        """Return what ranks failed attempts. A pass that was won by changing tests counts for 0."""
        tests, gain = self.result.receipt and self.result.receipt.tests, 0
        if tests:
            is_earned = self.reason not in ("tests_changed", "tests_missing")
            gain = len(tests.fixed) * is_earned - len(tests.broken) - len(tests.missing)
        return gain, bool(self.attempt.facts.changed_files), self.attempt.number

    def fate(self) -> str:
        result = self.result
        if self.passed:
            return "passed the check."
        if result.status == "stopped":
            return "was stopped."
        if error := result.error:
            return f"failed. {error.message}"
        if result.questions or self.reason == "gave_up":
            return "asked a question." if result.questions else "gave up."
        tests = result.receipt and result.receipt.tests
        return f"failed the check ({tests.in_words()})." if tests else "failed the check."

    def in_words(self) -> str:
        """Say what it changed and how it failed, for a later attempt."""
        receipt, files = self.result.receipt, some_of(self.attempt.facts.changed_files)
        text = f"Attempt {self.attempt.number} changed {files or 'nothing'}, and {self.fate()}"
        if receipt and receipt.tests and receipt.tests.broken:
            text += f" It broke {some_of(receipt.tests.broken)}."
        return (
            f"{text} It said: {one_line(self.result.answer, 300)}" if self.result.answer else text
        )

    def feedback(self) -> str:
        """Say how it failed, with what the check printed, for a program's next attempt."""
        output = self.result.receipt and self.result.receipt.output
        return valid_unicode(f"{self.in_words()}\n{output or ''}").strip() + "\n"


class Group:
    """Each attempt begins with the base, and with the changes of `seed`."""

    def __init__(
        self,
        turn: TurnContext,
        copier: Copier,
        meter: Meter,
        base: Base,
        seed: Seed | None,
        judge: Judge | None,
    ) -> None:
        self.judge = judge
        self.turn, self.copier, self.meter, self.base, self.seed = turn, copier, meter, base, seed
        self.ended: list[Ended] = []
        self.branches = Branches(turn.log)
        # Later attempts begin with the messages that have steered the earlier ones.
        self.steered: list[Body] = []
        prepared, has_person = turn.prepared, turn.person is not None
        start = (list(turn.log.records), prepared.prompt, prepared.inline_commands)
        self.task = Task(*start, turn.handle.mcp_servers, has_person, turn.caller.agent)
