"""What a command adds to a turn that it runs itself. It is not stored, queued or inherited."""

from collections.abc import Mapping
from pathlib import Path

from kodik_cli.agent.meter import Meter
from kodik_cli.events import Emit
from kodik_cli.options import TurnOptions
from kodik_cli.values import value


@value
class Program:
    """What works on the copy in place of the agent."""

    words: tuple[str, ...]
    variables: Mapping[str, str]
    # With a file for its output, it has no input and no terminal.
    log: Path | None = None
    # Whether stdout is kept for kodik's own result.
    uses_stderr: bool = False


@value
class Caller:
    program: Program | None = None
    # A budget that the turn shares with others.
    meter: Meter | None = None
    # The sessions whose work, which was not applied, the turn begins with.
    builds_on: tuple[str, ...] = ()
    # The sub-agent that does the turn's work.
    agent: str = ""

    def meter_for(self, options: TurnOptions, emit: Emit) -> Meter:
        return Meter(options.budget, emit, self.meter)
