"""The options of isolation, once the settings are known and when messages are joined."""

from collections.abc import Sequence
from dataclasses import replace

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.options import Isolation
from kodik_cli.providers.select import connect
from kodik_cli.tools.context import Environment
from kodik_cli.tools.definition import WRITING_MODES


def settled(
    isolation: Isolation, check: str | None, env: Environment, mode: str, emit: Emit
) -> Isolation:
    if mode not in WRITING_MODES:
        emit(Notice(f"{mode.title()} mode changes nothing, so it needs no copy and runs once."))
        return Isolation(setup=isolation.setup)
    if isolation.needs_check and not check:
        raise UsageError("--attempts and --escalate need --check, which tells a good attempt.")
    # A wrong name would otherwise show only when all the other attempts have been paid for.
    for model in isolation.escalate:
        connect(model, env.settings, env.profile, CancelToken(), ignore, offline=True)
    return isolation


def joint_isolation(everyones: Sequence[Isolation]) -> Isolation:
    """A joined message is held back if any of its parts is, and tries as the first such does."""
    first = next((each for each in everyones if each.on), everyones[0])
    deliver = tuple(dict.fromkeys(glob for each in everyones for glob in each.deliver))
    return replace(first, applies=all(each.applies for each in everyones), deliver=deliver)
