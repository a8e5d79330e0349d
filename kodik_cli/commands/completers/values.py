"""The values that each metavar stands for, with their descriptions.

Every source imports what it needs itself, so that a key press pays for one of them only.
"""

import os
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.commands.completers.command_line import CommandLine
from kodik_cli.profile.paths import Profile
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.mcp.config import Server
    from kodik_cli.memory.sources import Sources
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

    def values_of(self, metavar: str) -> dict[str, str]:
        match metavar:
            case "BATCH" | "CP" | "ITEM":
                return self._stored(metavar)
            case "EARLIER":
                from kodik_cli.memory.bank import load_versions

                is_global = "--global" in self.given
                versions = load_versions(self._sources(), "global" if is_global else "project")
                return {entry.name: entry.description for entry, *_ in reversed(versions)}
            case "KEY":
                from kodik_cli.profile.settings import PROVIDER_SETTING_TYPES, SETTING_TYPES

                tables = [f"providers.{name}" for name in self._settings.providers]
                own = [f"{table}.{key}" for table in tables for key in PROVIDER_SETTING_TYPES]
                return dict.fromkeys([*SETTING_TYPES, *own], "")
            case "MEMORY":
                from kodik_cli.memory.entries import load_entries

                entries = (
                    [] if "--global" in self.given else load_entries(self._sources(), "project")
                )
                entries += load_entries(self._sources(), "global")
                return {entry.name: entry.description for entry in entries}
            case "MODE":
                from kodik_cli.options import MODES

                return dict.fromkeys(MODES, "")
            case "MODEL":
                return self._models()
            case "PROFILE":
                return {folder.name: "" for folder in sorted(self.profile.base.glob("profiles/*"))}
            case "PROVIDER":
                from kodik_cli.providers.presets import PRESETS

                return dict.fromkeys([*self._settings.providers, *PRESETS, "local"], "")
            case "SERVER":
                return {server.name: "" for server in self._servers()}
            case "TERMINAL":
                from kodik_cli.terminals.store import list_terminals

                return dict.fromkeys(list_terminals(self.profile), "")
            case "TOOL":
                return self._tools()
            case "WORD":
                from kodik_cli.context.slash_commands import slash_words

                project = "--no-project-context" not in self.given
                sources = self._sources(self._settings.other_agents)
                return slash_words(sources, project=project, cwd=self.cwd)
        return {}

    @cached_property
    def _settings(self) -> "Settings":
        from kodik_cli.events import ignore
        from kodik_cli.profile.config import load_settings

        return load_settings(self.profile, self.workspace.root, ignore)

    def _sources(self, other_agents: bool = True) -> "Sources":
        from kodik_cli.events import ignore
        from kodik_cli.memory.sources import Sources

        return Sources(self.workspace, self.profile, ignore, other_agents=other_agents)

    def _stored(self, metavar: str) -> dict[str, str]:
        from kodik_cli.profile.database import Database
        from kodik_cli.sessions.store import find_session

        reference = self.given.get("--session") or os.environ.get("KODIK_SESSION") or "last"
        with closing(Database.open(self.profile)) as database:
            if metavar == "BATCH":
                from kodik_cli.batches.store import Batch

                batches = Batch.all(self.profile, database, self.workspace.root)
                return {batch.name: "" for batch in batches}
            session_id = find_session(database, self.workspace.root, reference).id
            if metavar == "ITEM":
                from kodik_cli.queue.store import Queue

                items = Queue(self.profile, database, session_id).items()
                return {item.id: item.draft.text for item in items}
            from kodik_cli.sessions.log import read_records
            from kodik_cli.sessions.records import Prompt

            bodies = [record.body for record in read_records(database, session_id)]
        messages = [body.typed for body in bodies if isinstance(body, Prompt)]
        return {str(number): message for number, message in enumerate(messages, 1)}

    def _models(self) -> dict[str, str]:
        """Those that can be named without asking a server."""
        from kodik_cli.providers.local.sources import ALIASES
        from kodik_cli.providers.local.store import installed

        return (
            dict.fromkeys(filter(None, [self._settings.model]), "in the settings")
            | dict.fromkeys(ALIASES, "embedded")
            | {model.name: "embedded, downloaded" for model in installed(self.profile)}
            | {f"{name}/": "provider" for name in self.values_of("PROVIDER") if name != "local"}
        )

    def _servers(self) -> "list[Server]":
        from kodik_cli.events import ignore
        from kodik_cli.mcp.config import load_servers
        from kodik_cli.profile.trusted_files import Trust

        root, others = self.workspace.root, self._settings.other_agents
        trust = Trust(self.profile, root)
        return load_servers(self.profile, root, trust, ignore, other_agents=others)

    def _tools(self) -> dict[str, str]:
        from kodik_cli.mcp.listing import by_full_name, cached_listing
        from kodik_cli.tools.definition import builtin_tools

        tools = {n: tool.spec.description.partition(". ")[0] for n, tool in builtin_tools().items()}
        for server in self._servers():
            listing = cached_listing(self.profile, server)
            names = by_full_name(server, listing) if listing else {}
            tools |= dict.fromkeys([f"{server.prefix}*", *names], "")
        return tools
