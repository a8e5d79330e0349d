"""Filling in the options that a message was sent without, and naming what would go wrong."""

import os
from collections.abc import Mapping
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.options import RULES, Isolation, ResolvedOptions, TurnOptions
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.select import connect
from kodik_cli.tools.context import Environment
from kodik_cli.tools.definition import WRITING_MODES


def resolve(
    given: TurnOptions, known: Mapping[str, object], env: Environment, emit: Emit
) -> ResolvedOptions:
    """Return what the turn runs with. `known` has, by path, values that outrank the settings."""
    settings, root = env.settings, env.workspace.root
    options = ResolvedOptions(**vars(given), given=given).with_values(known)
    from_settings = {
        path: getattr(settings, rule.setting)
        for path, rule in RULES.items()
        if rule.setting and options.get(path) == rule.default
        # The gate adds these.
        if not path.startswith("permissions.")
    }
    options = options.with_values(from_settings).usable_in(options.mode)
    if options.check:
        _look_for_programs(options.check, root, emit)
    _check_grants(settings, root, emit)
    if options.isolation.on:
        options = options.with_values({"isolation": _isolation(options, env, emit)})
    if options.permissions.protect or settings.protect:
        from kodik_cli.checkpoints.protected import settle_globs

        protect = settle_globs(options.permissions.protect, env.workspace, settings, emit)
        options = options.with_values({"permissions.protect": protect})
    return options


def _isolation(options: ResolvedOptions, env: Environment, emit: Emit) -> Isolation:
    isolation, mode = options.isolation, options.mode
    if mode not in WRITING_MODES:
        emit(Notice(f"{mode.title()} mode changes nothing, so it needs no copy and runs once."))
        return Isolation(setup=isolation.setup)
    if isolation.needs_check and not options.check:
        raise UsageError("--attempts and --escalate need --check, which tells a good attempt.")
    # A wrong name would otherwise show only when all the other attempts have been paid for.
    for model in isolation.escalate:
        connect(model, env.settings, env.profile, CancelToken(), ignore, offline=True)
    return isolation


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
