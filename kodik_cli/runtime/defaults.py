"""The settings that stand in for options which a message was sent without."""

import os
from dataclasses import replace
from pathlib import Path

from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.options import Budget, TurnOptions
from kodik_cli.profile.settings import Settings
from kodik_cli.tools.context import Environment
from kodik_cli.tools.definition import WRITING_MODES


def with_defaults(options: TurnOptions, env: Environment, mode: str, emit: Emit) -> TurnOptions:
    """It also names what would go wrong later. The gate adds the settings that are permissions."""
    settings, root, budget = env.settings, env.workspace.root, options.budget
    check = options.check or (settings.check if mode in WRITING_MODES else None)
    if check:
        _look_for_programs(check, root, emit)
    _check_grants(settings, root, emit)
    steps = budget.steps if budget.has_own_steps else settings.max_steps
    cost = budget.cost or settings.max_cost
    isolation = options.isolation
    if isolation.on:
        from kodik_cli.isolation.settling import settled

        isolation = settled(isolation, check, env, mode, emit)
    isolation = replace(isolation, setup=isolation.setup or settings.setup)
    if options.permissions.protect or settings.protect:
        from kodik_cli.checkpoints.protected import settle_globs

        protect = settle_globs(options.permissions.protect, env.workspace, settings, emit)
        options = replace(options, permissions=replace(options.permissions, protect=protect))
    options = replace(options, isolation=isolation)
    return replace(options, check=check, budget=Budget(steps, budget.tokens, cost, budget.seconds))


def _look_for_programs(check: str, root: Path, emit: Emit) -> None:
    from kodik_cli.shell.missing import missing_programs

    for name in missing_programs(check, root):
        text = f"The check `{check}` runs {name}, which was not found."
        local = (f"{folder}/{name}" for folder in (".venv/bin", "venv/bin", "node_modules/.bin"))
        near = next((path for path in local if "/" not in name and os.path.exists(root / path)), "")
        hint = f"Did you mean {near}?" if near else "It will fail unless the turn provides that."
        emit(Notice(f"{text} {hint}", "warning"))


def _check_grants(settings: Settings, root: Path, emit: Emit) -> None:
    for folder in settings.allow_write:
        if not os.path.exists(root / os.path.expanduser(folder)):
            emit(
                Notice(f"The setting allow_write names {folder}, which does not exist.", "warning")
            )
    for host in settings.allow_host:
        from kodik_cli.sandbox.hosts import parse_host

        try:
            parse_host(host)
        except UsageError as error:
            raise UsageError(f"The setting allow_host: {error}") from None
