"""How one turn is to run. A queued message is stored with its own copy."""

from collections.abc import Iterable
from dataclasses import field
from typing import Any, Literal, get_args

from kodik_cli.values import value

# From the least reasoning to the most.
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[str, ...] = get_args(Effort)
MODES = ("code", "plan", "ask", "debug", "educator")


@value
class Permissions:
    yes: bool = False
    allow: tuple[str, ...] = ()
    # Real, absolute paths.
    allow_read: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    allow_host: tuple[str, ...] = ()
    network: bool = False
    no_sandbox: bool = False
    wait_approval: bool = False
    # Lifts the built-in blocks. It comes with `yes`, `network` and `no_sandbox`.
    allow_all: bool = False
    # The globs of `--protect`: one list, or one for each part of a joined message.
    protect: tuple[tuple[str, ...], ...] = ()


@value
class Budget:
    steps: int = 200
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    # Tells `--max-steps 200` from no option at all.
    steps_given: bool = False

    @property
    def has_own_steps(self) -> bool:
        return self.steps_given or self.steps != Budget.steps


@value
class Isolation:
    """Whether the turn works on copies of the workspace, and on how many."""

    on: bool = False
    applies: bool = True
    attempts: int = 1
    jobs: int = 1
    # The models of further attempts, for when the others have failed.
    escalate: tuple[str, ...] = ()
    # Whether the number of attempts was given, which may be 1.
    needs_check: bool = False
    # For a copy that goes without the workspace's dependencies.
    setup: str | None = None
    # The globs of ignored paths in which what commands leave is applied too.
    deliver: tuple[str, ...] = ()

    @property
    def takes_steering(self) -> bool:
        """Of several attempts at once, one could win without having seen the message."""
        return self.jobs == 1

    @property
    def has_several(self) -> bool:
        return self.attempts + len(self.escalate) > 1


@value
class TurnOptions:
    # None leaves the choice to the session, then to the settings.
    mode: str | None = None
    model: str | None = None
    reasoning: str | None = None
    without: tuple[str, ...] = ()
    memory: bool = True
    project_context: bool = True
    no_input: bool = False
    permissions: Permissions = field(default_factory=Permissions)
    budget: Budget = field(default_factory=Budget)
    # The sender's KODIK_* variables that bear on permissions; a runner's own never count.
    environment: dict[str, str] = field(default_factory=dict)
    check: str | None = None
    schema: dict[str, Any] | None = None
    isolation: Isolation = field(default_factory=Isolation)


def joint_check(checks: Iterable[str]) -> str:
    """A command that passes only if each of these does."""
    import shlex

    first, *others = dict.fromkeys(checks)
    return " && ".join(f"(eval {shlex.quote(c)})" for c in (first, *others)) if others else first
