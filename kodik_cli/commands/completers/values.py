"""The values that each metavar stands for, with their descriptions.

Every source imports what it needs itself, so that a key press pays for one of them only.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.commands.completers.command_line import CommandLine
from kodik_cli.profile.paths import Profile
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.mcp.config import Server
    from kodik_cli.memory.sources import Sources
    from kodik_cli.profile.database import Database
    from kodik_cli.profile.settings import Settings


class Completion:
    """Where the command being typed would run."""

    def __init__(self, line: CommandLine) -> None:
        self.given = line.given
        self.cwd = Path(os.path.expanduser(line.given.get("-C", "."))).resolve(strict=True)
        if not self.cwd.is_dir():
            raise NotADirectoryError(self.cwd)
        self.workspace = Workspace.find(self.cwd)
        self.profile = Profile.locate(line.given.get("--profile"))

    def load_settings(self) -> "Settings":
        from kodik_cli.events import ignore
        from kodik_cli.profile.config import load_settings

        return load_settings(self.profile, self.workspace.root, ignore)

    def sources(self, *, other_agents: bool = True) -> "Sources":
        from kodik_cli.events import ignore
        from kodik_cli.memory.sources import Sources

        return Sources(self.workspace, self.profile, ignore, other_agents=other_agents)


@contextmanager
def _session(place: Completion) -> Iterator[tuple["Database", str]]:
    from kodik_cli.profile.database import Database
    from kodik_cli.sessions.store import find_session

    reference = place.given.get("--session") or os.environ.get("KODIK_SESSION") or "last"
    with closing(Database.open(place.profile)) as database:
        yield database, find_session(database, place.workspace.root, reference).id


def _checkpoints(place: Completion) -> dict[str, str]:
    from kodik_cli.sessions.log import read_records
    from kodik_cli.sessions.records import Prompt

    with _session(place) as (database, session_id):
        bodies = [record.body for record in read_records(database, session_id)]
    messages = [body.typed for body in bodies if isinstance(body, Prompt)]
    return {str(number): message for number, message in enumerate(messages, 1)}


def _queue_items(place: Completion) -> dict[str, str]:
    from kodik_cli.queue.store import Queue

    with _session(place) as (database, session_id):
        return {
            item.id: item.draft.text for item in Queue(place.profile, database, session_id).items()
        }


def _memories(place: Completion) -> dict[str, str]:
    from kodik_cli.memory.entries import load_entries

    entries = [] if "--global" in place.given else load_entries(place.sources(), "project")
    return {e.name: e.description for e in entries + load_entries(place.sources(), "global")}


def _earlier_memories(place: Completion) -> dict[str, str]:
    from kodik_cli.memory.bank import load_versions

    versions = load_versions(place.sources(), "global" if "--global" in place.given else "project")
    return {entry.name: entry.description for entry, *_ in reversed(versions)}


def _models(place: Completion) -> dict[str, str]:
    """Those that can be named without asking a server."""
    from kodik_cli.providers.local.sources import ALIASES
    from kodik_cli.providers.local.store import installed

    return (
        dict.fromkeys(filter(None, [place.load_settings().model]), "in the settings")
        | dict.fromkeys(ALIASES, "embedded")
        | {model.name: "embedded, downloaded" for model in installed(place.profile)}
        | {f"{name}/": "provider" for name in _providers(place) if name != "local"}
    )


def _modes(place: Completion) -> dict[str, str]:
    from kodik_cli.options import MODES

    return dict.fromkeys(MODES, "")


def _profiles(place: Completion) -> dict[str, str]:
    return {folder.name: "" for folder in sorted(place.profile.base.glob("profiles/*"))}


def _providers(place: Completion) -> dict[str, str]:
    from kodik_cli.providers.presets import PRESETS

    return dict.fromkeys([*place.load_settings().providers, *PRESETS, "local"], "")


def _settings(place: Completion) -> dict[str, str]:
    from kodik_cli.profile.settings import PROVIDER_SETTING_TYPES, SETTING_TYPES

    providers = place.load_settings().providers
    own = [f"providers.{name}.{key}" for name in providers for key in PROVIDER_SETTING_TYPES]
    return dict.fromkeys([*SETTING_TYPES, *own], "")


def _terminals(place: Completion) -> dict[str, str]:
    from kodik_cli.terminals.store import list_terminals

    return dict.fromkeys(list_terminals(place.profile), "")


def _servers_in_force(place: Completion) -> "list[Server]":
    from kodik_cli.events import ignore
    from kodik_cli.mcp.config import load_servers
    from kodik_cli.profile.trusted_files import Trust

    root = place.workspace.root
    trust, others = Trust(place.profile, root), place.load_settings().other_agents
    return load_servers(place.profile, root, trust, ignore, other_agents=others)


def _servers(place: Completion) -> dict[str, str]:
    return {server.name: "" for server in _servers_in_force(place)}


def _tools(place: Completion) -> dict[str, str]:
    from kodik_cli.mcp.listing import by_full_name, cached_listing
    from kodik_cli.tools.definition import builtin_tools

    tools = {n: tool.spec.description.partition(". ")[0] for n, tool in builtin_tools().items()}
    for server in _servers_in_force(place):
        listing = cached_listing(place.profile, server)
        names = by_full_name(server, listing) if listing else {}
        tools |= dict.fromkeys([f"{server.prefix}*", *names], "")
    return tools


def _batches(place: Completion) -> dict[str, str]:
    from kodik_cli.batches.store import Batch
    from kodik_cli.profile.database import Database

    with closing(Database.open(place.profile)) as database:
        return {each.name: "" for each in Batch.all(place.profile, database, place.workspace.root)}


SOURCES: dict[str, Callable[[Completion], dict[str, str]]] = {
    "BATCH": _batches,
    "CP": _checkpoints,
    "EARLIER": _earlier_memories,
    "ITEM": _queue_items,
    "KEY": _settings,
    "MEMORY": _memories,
    "MODE": _modes,
    "MODEL": _models,
    "PROFILE": _profiles,
    "PROVIDER": _providers,
    "SERVER": _servers,
    "TERMINAL": _terminals,
    "TOOL": _tools,
}
