"""How one turn is to run, and what becomes of each option when messages meet.

Queues and kept attempts store these types: keep the fields' names, and give a new one a default.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, fields, is_dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_args

from kodik_cli.values import value

T = TypeVar("T")

# From the least reasoning to the most.
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[str, ...] = get_args(Effort)
MODES = ("code", "plan", "ask", "debug", "educator", "review")
# The worst first.
SEVERITIES = ("high", "medium", "low")
# What a review is sent as when the user gives no words.
REVIEW_MESSAGE = "Review the changes."
DEFAULT_STEPS = 200

# How the values of several messages become one. A default counts as not given, so `any` and
# `first` both take the first that was. `all` keeps only what every message grants. `checks` makes
# one command of several, and `variables` narrows each by the rule of its setting.
Join = Literal["first", "any", "least", "most", "union", "all", "checks", "variables"]


@value
class OptionRule:
    """All that kodik knows of an option, apart from the code that parses it and that obeys it."""

    default: Any
    # None if the option comes from how the message was sent, and so is never named as lost.
    flag: str | None
    join: Join
    # How a message that takes over from a turn combines its value, which comes first, with the
    # turn's. None if it gets nothing from the turn, as must be so for every permission.
    inherit: Join | None = None
    # The setting that counts where the option is not given.
    setting: str | None = None
    # The modes that have no use for it.
    not_in: tuple[str, ...] = ()
    # For a list of grants: whether some permissions include a member, perhaps by a wider grant.
    grants: "Callable[[Permissions, str], bool] | None" = None


def option(default: T, flag: str | None, join: Join, **columns: Any) -> T:
    """Declare a field with its `OptionRule`."""
    return field(default=default, metadata={"rule": OptionRule(default, flag, join, **columns)})


def _within(folder: str, granted: Sequence[str]) -> bool:
    return any(map(Path(folder).is_relative_to, granted))


@value
class Permissions:
    """The gate adds the settings to these, since it also serves calls outside a turn."""

    yes: bool = option(False, "--yes", "all")
    allow: tuple[str, ...] = option(
        (), "--allow", "all", setting="allow", grants=lambda it, each: it.yes or each in it.allow
    )
    # Real, absolute paths. `yes` grants every read, but opens nothing in the sandbox.
    allow_read: tuple[str, ...] = option(
        (),
        "--allow-read",
        "all",
        grants=lambda it, folder: it.yes or _within(folder, it.allow_read + it.allow_write),
    )
    allow_write: tuple[str, ...] = option(
        (),
        "--allow-write",
        "all",
        setting="allow_write",
        grants=lambda it, folder: it.allow_all or _within(folder, it.allow_write),
    )
    allow_host: tuple[str, ...] = option(
        (),
        "--allow-host",
        "all",
        setting="allow_host",
        grants=lambda it, host: it.network or host in it.allow_host,
    )
    network: bool = option(False, "--network", "all", setting="network")
    no_sandbox: bool = option(False, "--no-sandbox", "all")
    wait_approval: bool = option(False, None, "all")
    # Lifts the built-in blocks. It comes with `yes`, `network` and `no_sandbox`.
    allow_all: bool = option(False, "--dangerously-allow-all", "all")
    # One list of globs for each message that gave some.
    protect: tuple[tuple[str, ...], ...] = option(
        (), "--protect", "union", inherit="union", setting="protect"
    )


@value
class Budget:
    """None is no limit."""

    steps: int | None = option(None, "--max-steps", "least", setting="max_steps")
    tokens: int | None = option(None, "--max-tokens", "least")
    cost: float | None = option(None, "--max-cost", "least", setting="max_cost")
    seconds: float | None = option(None, "--timeout", "least")


@value
class Isolation:
    """Whether the turn works on copies of the workspace, and on how many."""

    on: bool = option(False, "--isolate", "any", inherit="any")
    applies: bool = option(True, "--no-apply", "any", inherit="any")
    attempts: int = option(1, "--attempts", "first")
    jobs: int = option(1, "--jobs", "first")
    # The models of further attempts, for when the others have failed.
    escalate: tuple[str, ...] = option((), "--escalate", "first")
    # Whether the number of attempts was given, which may be 1.
    needs_check: bool = option(False, None, "any")
    # For a copy that goes without the workspace's dependencies.
    setup: str | None = option(None, "--setup", "first", inherit="first", setting="setup")
    # The globs of ignored paths in which what commands leave is applied too.
    deliver: tuple[str, ...] = option((), "--deliver", "union", inherit="union")
    commits: bool = option(False, "--commit", "any", inherit="any")
    # The new branch that gets the commit. It comes with `commits`, and without `applies`.
    branch: str | None = option(None, "--branch", "first")

    @property
    def takes_steering(self) -> bool:
        """Of several attempts at once, one could win without having seen the message."""
        return self.jobs == 1

    @property
    def has_several(self) -> bool:
        return self.attempts + len(self.escalate) > 1


@value
class Proof:
    """What it takes to pass the check, beyond its exit code."""

    allows_test_changes: bool = option(False, "--allow-test-changes", "all")
    allows_old_failures: bool = option(False, "--no-new-failures", "all", inherit="any")
    needs_failing_test: bool = option(False, "--prove", "any", inherit="any")
    repeat: int = option(1, "--check-repeat", "most", inherit="most")
    timeout: float | None = option(None, "--check-timeout", "least", inherit="first")
    # The globs of the JUnit XML or TAP files that the check writes.
    reports: tuple[str, ...] = option((), "--report", "union", inherit="union", setting="report")


@value
class TurnOptions:
    """What the sender of a message gave. This is what the queue stores."""

    mode: str | None = option(None, "--mode", "first")
    model: str | None = option(None, "--model", "first", setting="model")
    reasoning: str | None = option(
        None, "--reasoning", "first", inherit="first", setting="reasoning"
    )
    without: tuple[str, ...] = option((), "--without", "union", inherit="union")
    memory: bool = option(True, "--no-memory", "any", inherit="any", setting="memory")
    project_context: bool = option(True, "--no-project-context", "any", inherit="any")
    no_input: bool = option(False, None, "any")
    permissions: Permissions = field(default_factory=Permissions)
    budget: Budget = field(default_factory=Budget)
    # The sender's KODIK_* variables that bear on permissions; a runner's own never count. Each is
    # inherited as the option for its setting is.
    environment: dict[str, str] = field(
        default_factory=dict, metadata={"rule": OptionRule({}, None, "variables")}
    )
    check: str | None = option(
        None,
        "--check",
        "checks",
        inherit="first",
        setting="check",
        not_in=("plan", "ask", "educator", "review"),
    )
    schema: dict[str, Any] | None = option(None, "--schema", "first", not_in=("plan", "review"))
    fail_on: str | None = option(None, "--fail-on", "first", not_in=MODES[:-1])
    isolation: Isolation = field(default_factory=Isolation)
    proof: Proof = field(default_factory=Proof)

    def get(self, path: str) -> Any:
        """Return the value at a path of `RULES`, such as `budget.steps`."""
        return attrgetter(path)(self)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Return a copy that has these values at their paths."""
        members: dict[str, Any] = {}
        for path, new in values.items():
            name, _, inner = path.partition(".")
            group = members.get(name, getattr(self, name))
            members[name] = replace(group, **{inner: new}) if inner else new
        return replace(self, **members)

    def usable_in(self, mode: str | None) -> Self:
        """Return a copy without the options that the mode has no use for."""
        return self.with_values({p: r.default for p, r in RULES.items() if mode in r.not_in})


@value
class ResolvedOptions(TurnOptions):
    """What a turn runs with, once the session and the settings have filled in the rest."""

    mode: str = "code"
    model: str = ""
    given: TurnOptions = field(default_factory=TurnOptions)


def _rules(kind: Any, prefix: str = "") -> Iterator[tuple[str, OptionRule]]:
    for each in fields(kind):
        if is_dataclass(each.type):
            yield from _rules(each.type, f"{each.name}.")
        else:
            yield prefix + each.name, each.metadata["rule"]


# By each option's path in `TurnOptions`.
RULES = dict(_rules(TurnOptions))


def joint_check(checks: Iterable[str]) -> str:
    """Return a command that passes only if each of these does."""
    import shlex

    first, *others = dict.fromkeys(checks)
    return " && ".join(f"(eval {shlex.quote(c)})" for c in (first, *others)) if others else first
