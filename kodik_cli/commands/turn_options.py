"""The groups of options that the commands which run turns share."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

from kodik_cli.codec import load_json
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import Repeated, argument, member, option, refuse_clashes
from kodik_cli.encoding import read_text
from kodik_cli.errors import UsageError
from kodik_cli.options import (
    DEFAULT_STEPS,
    EFFORTS,
    MODES,
    SEVERITIES,
    Budget,
    Isolation,
    Permissions,
    Proof,
    TurnOptions,
)
from kodik_cli.profile.config import permission_variables
from kodik_cli.tools.toolset import require_tool
from kodik_cli.values import value

Words = Annotated[list[str] | None, argument("WORD", "The message's words and @mentions.")]
ModeOption = Annotated[
    str | None, option("--mode MODE", "code, plan, ask, debug, educator or review.")
]
Number = TypeVar("Number", int, float)
MAX_ATTEMPTS = 100


@value
class AgentOptions:
    mode: ModeOption = None
    model: str | None = member("-m, --model MODEL", "PROVIDER/NAME, or local.")
    reasoning: str | None = member(
        f"--reasoning {'|'.join(EFFORTS)}", "How hard to think, from now on in this session."
    )
    without: Repeated = member("--without TOOL", "Withhold a tool.")
    no_memory: bool = member("--no-memory", "Neither read nor save memory.")
    no_project_context: bool = member(
        "--no-project-context",
        "Ignore the workspace's AGENTS.md, rules, skills, memory and settings.",
    )


@value
class PermissionOptions:
    yes: bool = member("-y, --yes", "Approve all but blocked commands.")
    allow: Repeated = member("--allow PATTERN", "Approve matching commands.")
    allow_read: Repeated = member("--allow-read DIR", "Allow reading beneath DIR.")
    allow_write: Repeated = member("--allow-write DIR", "Allow writing beneath DIR.")
    allow_host: Repeated = member(
        "--allow-host HOST[:PORT]",
        "Let commands and web_fetch reach a host, *.DOMAIN, or your package registries.",
    )
    network: bool = member("--network", "Let commands use the network.")
    no_sandbox: bool = member("--no-sandbox", "Run commands unconfined, once approved.")
    wait_approval: bool = member("--wait-approval", "Wait for `kodik session approve` or `deny`.")
    allow_all: bool = member(
        "--dangerously-allow-all",
        "For a disposable container: no sandbox, no approvals, no built-in blocks.",
    )
    protect: Repeated = member("--protect GLOB", "Let nothing change the matching files.")

    def permissions(self) -> Permissions:
        return Permissions(
            yes=self.yes or self.allow_all,
            allow=tuple(self.allow or ()),
            allow_read=_existing("--allow-read", self.allow_read),
            allow_write=_existing("--allow-write", self.allow_write),
            allow_host=tuple(map(_host, self.allow_host or ())),
            network=self.network or self.allow_all,
            no_sandbox=self.no_sandbox or self.allow_all,
            wait_approval=self.wait_approval,
            allow_all=self.allow_all,
            protect=(tuple(self.protect),) if self.protect else (),
        )


@value
class CheckOptions:
    check: str | None = member("--check COMMAND", "A command that must pass at the end.")
    allow_test_changes: bool = member(
        "--allow-test-changes", "Accept work that passes only with its own changes to the tests."
    )
    no_new_failures: bool = member("--no-new-failures", "Let tests that failed before still fail.")
    prove: bool = member("--prove", "Need a test that fails on the old code and passes on the new.")
    check_repeat: str | None = member("--check-repeat N", "Need N passes in a row.")
    check_timeout: str | None = member(
        "--check-timeout SECONDS", "Most time for one run of the check."
    )
    report: Repeated = member("--report GLOB", "JUnit XML or TAP files that the check writes.")

    def command(self) -> str | None:
        if self.check is not None and not self.check.strip():
            raise UsageError("--check needs a command.")
        return self.check

    def proof(self) -> Proof:
        return Proof(
            self.allow_test_changes,
            self.no_new_failures,
            self.prove,
            positive("--check-repeat", int, self.check_repeat) or 1,
            positive("--check-timeout", float, self.check_timeout),
            tuple(_glob_from_root("--report", glob) for glob in self.report or ()),
        )


@value
class AttemptOptions:
    no_apply: bool = member("--no-apply", "Isolate, and keep even a good attempt unapplied.")
    commit: bool = member("--commit", "Isolate, and commit just the change that is applied.")
    branch: str | None = member(
        "--branch NAME", "Isolate, and commit the change on a new branch instead of applying it."
    )
    attempts: str | None = member(
        "--attempts N", "Isolate, and try up to N times to pass the check."
    )
    jobs: str | None = member("--jobs N", "Run N attempts at once, or N tasks of a batch.")
    setup: str | None = member("--setup COMMAND", "Without bubblewrap, get each copy ready so.")
    deliver: Repeated = member(
        "--deliver GLOB", "Isolate, and also deliver what commands leave in these ignored paths."
    )

    def isolation(self, escalate: Sequence[str], *, is_asked_for: bool) -> Isolation:
        attempts = positive("--attempts", int, self.attempts)
        jobs = positive("--jobs", int, self.jobs)
        if attempts and attempts > MAX_ATTEMPTS:
            raise UsageError(f"--attempts takes at most {MAX_ATTEMPTS}, not {attempts}.")
        if jobs and not attempts:
            raise UsageError("--jobs says how many attempts run at once, so it needs --attempts.")
        if not all(map(str.strip, escalate)):
            raise UsageError("--escalate needs a model.")
        if self.branch is not None and not self.branch.strip():
            raise UsageError("--branch needs a name.")
        if self.commit and self.no_apply and not self.branch:
            raise UsageError("--commit applies the change. To leave your files, use --branch.")
        needs_check, commits = bool(attempts or escalate), self.commit or bool(self.branch)
        return Isolation(
            on=is_asked_for or self.no_apply or needs_check or commits or bool(self.deliver),
            applies=not (self.no_apply or self.branch),
            attempts=attempts or 1,
            jobs=min(jobs or 1, attempts or 1),
            escalate=tuple(escalate),
            needs_check=needs_check,
            setup=self.setup,
            deliver=tuple(_glob_from_root("--deliver", glob) for glob in self.deliver or ()),
            commits=commits,
            branch=self.branch,
        )


@value
class BudgetOptions:
    # These are text, since typer would load pydantic to convert a number.
    max_steps: str | None = member(
        "--max-steps N", f"Most requests to the model; {DEFAULT_STEPS} a turn if unset."
    )
    max_tokens: str | None = member("--max-tokens N", "Most tokens, in and out together.")
    max_cost: str | None = member("--max-cost USD", "Most money to spend.")
    timeout: str | None = member("--timeout SECONDS", "Most time to take.")

    def budget(self) -> Budget:
        return Budget(
            positive("--max-steps", int, self.max_steps),
            positive("--max-tokens", int, self.max_tokens),
            positive("--max-cost", float, self.max_cost),
            positive("--timeout", float, self.timeout),
        )


@value
class OutcomeOptions:
    checking: CheckOptions
    attempt: AttemptOptions
    budget: BudgetOptions
    isolate: bool = member("--isolate", "Work on a copy, and apply it if the check passes.")
    escalate: Repeated = member("--escalate MODEL", "If the attempts fail, try with this model.")
    schema: str | None = member("--schema FILE", "A JSON Schema for the answer.")
    fail_on: str | None = member(
        f"--fail-on {'|'.join(SEVERITIES)}", "Review, and exit 8 on a finding at least so bad."
    )


@value
class TurnFlags:
    agent: AgentOptions
    permission: PermissionOptions
    outcome: OutcomeOptions


def turn_options(invocation: Invocation, flags: TurnFlags) -> TurnOptions:
    agent, outcome = flags.agent, flags.outcome
    if agent.reasoning not in (None, *EFFORTS):
        raise UsageError(f"--reasoning takes {', '.join(EFFORTS)}, not {agent.reasoning!r}.")
    mode = parse_mode(agent.mode) if agent.mode else outcome.fail_on and "review"
    clashes = {
        f"--fail-on takes {', '.join(SEVERITIES)}.": outcome.fail_on not in (None, *SEVERITIES),
        "--fail-on needs Review mode.": bool(outcome.fail_on) and mode != "review",
        "A review takes no --schema. Use --json.": mode == "review" and outcome.schema is not None,
    }
    refuse_clashes(clashes)
    return TurnOptions(
        mode=mode,
        fail_on=outcome.fail_on,
        model=agent.model,
        reasoning=agent.reasoning,
        without=tuple(map(require_tool, agent.without or ())),
        memory=not agent.no_memory,
        project_context=not agent.no_project_context,
        no_input=invocation.options.no_input,
        permissions=flags.permission.permissions(),
        budget=outcome.budget.budget(),
        environment=permission_variables(),
        check=outcome.checking.command(),
        proof=outcome.checking.proof(),
        isolation=outcome.attempt.isolation(outcome.escalate or (), is_asked_for=outcome.isolate),
        schema=None if outcome.schema is None else _read_schema(outcome.schema),
    )


def parse_mode(text: str) -> str:
    mode = "code" if text.lower() == "act" else text.lower()
    if mode not in MODES:
        raise UsageError(f"There is no mode {text!r}. The modes are {', '.join(MODES)}.")
    return mode


def _existing(flag: str, paths: list[str] | None) -> tuple[str, ...]:
    if "" in (paths or ()):
        raise UsageError(f"{flag} needs a folder.")
    places = tuple(os.path.realpath(os.path.expanduser(path)) for path in paths or ())
    for place in places:
        if not os.path.exists(place):
            raise UsageError(f"{flag}: {place} does not exist.")
    return places


def _host(text: str) -> str:
    from kodik_cli.sandbox.hosts import parse_host

    return str(parse_host(text))


def _glob_from_root(flag: str, glob: str) -> str:
    from kodik_cli.workspace.globs import Globs

    if not glob.strip() or ".." in glob.split("/"):
        raise UsageError(f"{flag} takes a glob that starts at the workspace's root, not {glob!r}.")
    if problems := Globs([glob]).problems:
        raise UsageError(f"{flag}: {problems[0]}")
    return glob


def positive(flag: str, kind: type[Number], text: str | None) -> Number | None:
    if text is None:
        return None
    with suppress(ValueError):
        number = float(text)
        if 0 < number < 1e9 and kind(number) == number:
            return kind(number)
    wanted = "a whole number" if kind is int else "a number"
    raise UsageError(f"{flag} takes {wanted} above 0 and below a billion, not {text}.")


def read_given_file(flag: str, path: str) -> str:
    try:
        return read_text(Path(path))
    except OSError as error:
        raise UsageError(f"{flag} {path}: {error.strerror}.") from None


def _read_schema(path: str) -> dict[str, Any]:
    from kodik_cli.agent.prepared import AnswerSchema

    try:
        schema = load_json(read_given_file("--schema", path))
    except ValueError as error:
        raise UsageError(f"--schema {path} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise UsageError(f"--schema {path} must hold a JSON object.")
    AnswerSchema(schema)
    return schema
