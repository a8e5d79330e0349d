"""What several commands share that run no turn."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated

from typer import Exit

from kodik_cli.agent.result import Failure, TurnResult
from kodik_cli.cancel import Cancelled
from kodik_cli.codec import load_json
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import option
from kodik_cli.errors import UsageError
from kodik_cli.mcp.config import Server, load_servers
from kodik_cli.memory.sources import Sources
from kodik_cli.profile.config import load_settings
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.tools.context import Environment

SinceOption = Annotated[
    str | None, option("--since DATE", "Such as 2026-03-01, today, yesterday, 12h or 7d.")
]
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_since(text: str | None) -> float:
    """Return the time in seconds since 1970. A date or a time with no zone is local."""
    if text is None:
        return 0
    word = text.strip().lower()
    try:
        if word in _DAYS_AGO:
            return datetime.combine(date.today() - timedelta(_DAYS_AGO[word]), time()).timestamp()
        if age := re.fullmatch(r"(\d+) ?(m|min|minute|h|hour|d|day|w|week)s?( ago)?", word):
            return (datetime.now() - timedelta(**{_UNITS[age[2][0]]: int(age[1])})).timestamp()
        return datetime.fromisoformat(word.upper()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            f"--since takes a date such as 2026-03-01, today, yesterday or an age such as 7d, "
            f"not {text!r}."
        ) from None


def parse_arguments(text: str) -> object:
    try:
        return load_json(text, strict=False)
    except ValueError as error:
        raise UsageError(f"The arguments are not valid JSON: {error}.") from None


def load_setup(invocation: Invocation) -> tuple[Environment, list[Server]]:
    profile, workspace, emit = invocation.profile, invocation.workspace, invocation.output.emit
    with Trust(profile, workspace.root).reporting(emit) as trust:
        settings = load_settings(profile, workspace.root, emit, trust=trust)
        others = settings.other_agents
        servers = load_servers(profile, workspace.root, trust, emit, other_agents=others)
    return Environment(profile, workspace, settings, Path.cwd()), servers


def sources_of(invocation: Invocation) -> Sources:
    emit, others = invocation.output.emit, invocation.settings.other_agents
    return Sources(invocation.workspace, invocation.profile, emit, other_agents=others)


@contextmanager
def watching(invocation: Invocation, session_id: str) -> Iterator[None]:
    """Report an interruption as `detached`, since it ends this command and not the session."""
    try:
        yield
    except (Cancelled, KeyboardInterrupt) as cause:
        stop = cause if isinstance(cause, Cancelled) else Cancelled("stop")
        if stop.reason in ("pipe", "limit"):
            raise
        output = invocation.output
        message = f"No longer waiting. See `kodik session status {session_id}`."
        output.note(message)
        # Among events, a result would pass for the end of the turn.
        if not output.events:
            error = Failure("interrupted", message)
            result = TurnResult(session_id, None, "detached", stop.exit_code, error=error)
            output.result(result.to_json())
        raise Exit(stop.exit_code) from None
