"""The groups of options that the commands which run turns share.

A field is named for its flag, by which `options.RULES` knows its place in `TurnOptions`.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from kodik_cli.codec import load_json
from kodik_cli.commands.base import Repeated, argument, option, refuse_clashes
from kodik_cli.encoding import read_text
from kodik_cli.errors import UsageError
from kodik_cli.options import DEFAULT_STEPS, EFFORTS, MODES, RULES, SEVERITIES, TurnOptions
from kodik_cli.profile.config import permission_variables
from kodik_cli.tools.toolset import require_tool
from kodik_cli.values import value

WORDS = argument("WORD", "The message's words and @mentions.", ())
MODE = option("--mode MODE", "code, plan, ask, debug, educator or review.")
SETUP = option("--setup COMMAND", "Without bubblewrap, get each copy ready so.")
TIMEOUT = option("--timeout SECONDS", "Most time to take.")
Number = TypeVar("Number", int, float)
MAX_ATTEMPTS = 100
_ISOLATING = {"no_apply", "commit", "branch", "attempts", "escalate", "deliver"}


@value
class AgentOptions:
    mode: str | None = MODE
    model: str | None = option("-m, --model MODEL", "PROVIDER/NAME, or local.")
    reasoning: str | None = option(
        f"--reasoning {'|'.join(EFFORTS)}", "How hard to think, from now on in this session."
    )
    without: Repeated = option("--without TOOL", "Withhold a tool.")
    no_memory: bool = option("--no-memory", "Neither read nor save memory.")
    no_project_context: bool = option(
        "--no-project-context",
        "Ignore the workspace's AGENTS.md, rules, skills, memory and settings.",
    )


@value
class PermissionOptions:
    yes: bool = option("-y, --yes", "Approve all but blocked commands.")
    allow: Repeated = option("--allow PATTERN", "Approve matching commands.")
    allow_read: Repeated = option("--allow-read DIR", "Allow reading beneath DIR.")
    allow_write: Repeated = option("--allow-write DIR", "Allow writing beneath DIR.")
    allow_host: Repeated = option(
        "--allow-host HOST[:PORT]",
        "Let commands and web_fetch reach a host, *.DOMAIN, or your package registries.",
    )
    network: bool = option("--network", "Let commands use the network.")
    no_sandbox: bool = option("--no-sandbox", "Run commands unconfined, once approved.")
    wait_approval: bool = option("--wait-approval", "Wait for `kodik session approve` or `deny`.")
    dangerously_allow_all: bool = option(
        "--dangerously-allow-all",
        "For a disposable container: no sandbox, no approvals, no built-in blocks.",
    )
    protect: Repeated = option("--protect GLOB", "Let nothing change the matching files.")


@value
class CheckOptions:
    check: str | None = option("--check COMMAND", "A command that must pass at the end.")
    allow_test_changes: bool = option(
        "--allow-test-changes", "Accept work that passes only with its own changes to the tests."
    )
    no_new_failures: bool = option("--no-new-failures", "Let tests that failed before still fail.")
    prove: bool = option("--prove", "Need a test that fails on the old code and passes on the new.")
    check_repeat: str | None = option("--check-repeat N", "Need N passes in a row.")
    check_timeout: str | None = option(
        "--check-timeout SECONDS", "Most time for one run of the check."
    )
    report: Repeated = option("--report GLOB", "JUnit XML or TAP files that the check writes.")


@value
class AttemptOptions:
    no_apply: bool = option("--no-apply", "Isolate, and keep even a good attempt unapplied.")
    commit: bool = option("--commit", "Isolate, and commit just the change that is applied.")
    branch: str | None = option(
        "--branch NAME", "Isolate, and commit the change on a new branch instead of applying it."
    )
    attempts: str | None = option(
        "--attempts N", "Isolate, and try up to N times to pass the check."
    )
    jobs: str | None = option("--jobs N", "Run N attempts at once, or N tasks of a batch.")
    setup: str | None = SETUP
    deliver: Repeated = option(
        "--deliver GLOB", "Isolate, and also deliver what commands leave in these ignored paths."
    )


@value
class BudgetOptions:
    # These are text, since typer would load pydantic to convert a number.
    max_steps: str | None = option(
        "--max-steps N", f"Most requests to the model; {DEFAULT_STEPS} a turn if unset."
    )
    max_tokens: str | None = option("--max-tokens N", "Most tokens, in and out together.")
    max_cost: str | None = option("--max-cost USD", "Most money to spend.")
    timeout: str | None = TIMEOUT


# The help lists the last base's options first.
@value
class OutcomeOptions(BudgetOptions, AttemptOptions, CheckOptions, PermissionOptions):
    isolate: bool = option("--isolate", "Work on a copy, and apply it if the check passes.")
    escalate: Repeated = option("--escalate MODEL", "If the attempts fail, try with this model.")
    schema: str | None = option("--schema FILE", "A JSON Schema for the answer.")
    fail_on: str | None = option(
        f"--fail-on {'|'.join(SEVERITIES)}", "Review, and exit 8 on a finding at least so bad."
    )


@value
class TurnFlags(OutcomeOptions, AgentOptions):
    pass


def turn_options(*groups: object, **more: Any) -> TurnOptions:
    """Return what these groups of options ask for. `more` has further options by their names."""
    merged = {name: each for group in groups for name, each in vars(group).items()} | more
    given = {name: each for name, each in merged.items() if each not in (None, False, [], ())}
    if "dangerously_allow_all" in given:
        given |= {"yes": True, "network": True, "no_sandbox": True}
    if "branch" in given:
        given |= {"commit": True, "no_apply": True}
    if given.keys() & _ISOLATING:
        given["isolate"] = True
    if "fail_on" in given:
        given["mode"] = given.get("mode") or "review"
    values: dict[str, Any] = {"environment": permission_variables()}
    for path, rule in RULES.items():
        flag = rule.flag or path.rpartition(".")[2]
        match given.get(flag.removeprefix("--").replace("-", "_")):
            case True:
                values[path] = not rule.default
            case str() as text:
                values[path] = _parsed(flag, text)
            case [*texts]:
                members = tuple(_parsed(flag, text) for text in texts)
                values[path] = (members,) if flag == "--protect" else members
    mode, attempts = values.get("mode"), values.get("isolation.attempts", 1)
    clashes = {
        "--fail-on needs Review mode.": "fail_on" in given and mode != "review",
        "A review takes no --schema. Use --json.": "schema" in given and mode == "review",
        f"--attempts takes at most {MAX_ATTEMPTS}, not {attempts}.": attempts > MAX_ATTEMPTS,
        "--jobs says how many attempts run at once, so it needs --attempts.": (
            "jobs" in given and "attempts" not in given
        ),
        "--commit applies the change. To leave your files, use --branch.": (
            "commit" in given and "no_apply" in given and "branch" not in given
        ),
    }
    refuse_clashes(clashes)
    if "schema" in given:
        values["schema"] = _read_schema(given["schema"])
    values["isolation.jobs"] = min(values.get("isolation.jobs", 1), attempts)
    values["isolation.needs_check"] = "attempts" in given or "escalate" in given
    return TurnOptions().with_values(values)


def _parsed(flag: str, text: str) -> object:
    match flag:
        case "--attempts" | "--jobs" | "--check-repeat" | "--max-steps" | "--max-tokens":
            return positive(flag, int, text)
        case "--check-timeout" | "--max-cost" | "--timeout":
            return positive(flag, float, text)
        case "--mode":
            return parse_mode(text) if text else None
        case "--without":
            return require_tool(text)
        case "--reasoning" | "--fail-on":
            if text not in (choices := EFFORTS if flag == "--reasoning" else SEVERITIES):
                raise UsageError(f"{flag} takes {', '.join(choices)}, not {text!r}.")
        case "--check" | "--escalate" | "--branch" if not text.strip():
            wanted = {"--check": "command", "--escalate": "model", "--branch": "name"}
            raise UsageError(f"{flag} needs a {wanted[flag]}.")
        case "--allow-read" | "--allow-write":
            if not text:
                raise UsageError(f"{flag} needs a folder.")
            if not os.path.exists(text := os.path.realpath(os.path.expanduser(text))):
                raise UsageError(f"{flag}: {text} does not exist.")
        case "--allow-host":
            from kodik_cli.sandbox.hosts import parse_host

            return str(parse_host(text))
        case "--report" | "--deliver":
            from kodik_cli.workspace.globs import Globs

            if not text.strip() or ".." in text.split("/"):
                raise UsageError(
                    f"{flag} takes a glob that starts at the workspace's root, not {text!r}."
                )
            if problems := Globs([text]).problems:
                raise UsageError(f"{flag}: {problems[0]}")
    return text


def parse_mode(text: str) -> str:
    mode = "code" if text.lower() == "act" else text.lower()
    if mode not in MODES:
        raise UsageError(f"There is no mode {text!r}. The modes are {', '.join(MODES)}.")
    return mode


def positive(flag: str, kind: type[Number], text: str) -> Number:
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
