"""`/permissions`: what the chat's messages may do without asking."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kodik_cli.commands.chat.state import ChatState
from kodik_cli.commands.turn_options import PermissionOptions
from kodik_cli.errors import UsageError
from kodik_cli.options import Permissions
from kodik_cli.permissions.grants import in_force
from kodik_cli.sandbox.choice import detect_backend
from kodik_cli.sessions.log import SessionLog
from kodik_cli.sessions.state import TurnLog

# The options of `ask`, each with the name of its value if it takes one.
GRANTS = {
    "yes": ("", "approve all but blocked commands"),
    "allow": ("PATTERN", "approve matching commands"),
    "allow-read": ("DIR", "allow reading beneath it"),
    "allow-write": ("DIR", "allow writing beneath it"),
    "allow-host": ("HOST", "let commands reach it"),
    "network": ("", "let commands use the network"),
    "no-sandbox": ("", "run commands unconfined, once approved"),
    "reset": ("", "drop the chat's options for permissions"),
}


def changed(permissions: Permissions, text: str) -> Permissions:
    try:
        name, *words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"/permissions: {error}.") from None
    name = name.removeprefix("--")
    if name not in GRANTS or bool(words) != bool(GRANTS[name][0]):
        forms = ", ".join(f"{each} {takes}".strip() for each, (takes, _) in GRANTS.items())
        raise UsageError(f"/permissions takes one of these: {forms}.")
    if name == "reset":
        return Permissions()
    field = name.replace("-", "_")
    option: dict[str, Any] = {field: [" ".join(words)] if words else True}
    given = getattr(PermissionOptions(**option).permissions(), field)
    option[field] = (*getattr(permissions, field), *given) if words else True
    return replace(permissions, **option)


def describe(state: ChatState) -> Iterator[tuple[str, str]]:
    """The chat's options, the settings and the session's answers, taken together."""
    handle, root, is_new, _ = state.target
    settings = state.environment().settings
    log = None if is_new else TurnLog(SessionLog(handle.database, handle.id), "")
    answers = log.state.remembered if log else set()
    granted = in_force(state.options.permissions, settings, root, answers)
    is_confined = settings.sandbox and not granted.no_sandbox and detect_backend() is not None
    if granted.allow_all:
        yield "Asks", "never, and nothing is blocked"
    elif granted.yes:
        yield "Asks", "never"
    elif is_confined and settings.approve == "auto":
        yield "Asks", "before what cannot be taken back"
    else:
        yield "Asks", "before commands, and what cannot be taken back"
    yield "Sandbox", "on" if is_confined else "off"
    yield "Network", "open" if granted.network or not is_confined else "closed to commands"
    lists = {
        "Commands": (*granted.allow, *settings.allow),
        "Reading": granted.allow_read,
        "Writing": granted.allow_write,
        "Hosts": granted.allow_host,
        "Remembered": sorted(answers),
    }
    yield from ((name, "\n".join(dict.fromkeys(each))) for name, each in lists.items() if each)
