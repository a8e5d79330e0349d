"""The files that set kodik up and could start a program or widen what is allowed.

`config trust` and `doctor` both work from `setup_files`. A new kind of file adds a function
there, and its loader asks `Trust.admits` before it uses a workspace's file. The Markdown files, of
which few need trust, are found by `text_files`.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kodik_cli.codec import dumps
from kodik_cli.context.agent_types import load_agent_types
from kodik_cli.context.inventory import all_instructions, all_invocable, all_rules
from kodik_cli.context.slash_commands import inline_commands, is_command
from kodik_cli.encoding import read_text
from kodik_cli.errors import UsageError
from kodik_cli.events import Event, Notice, ignore
from kodik_cli.mcp import config as mcp
from kodik_cli.mcp.entry import usable_entry, written_entry
from kodik_cli.memory.sources import Sources
from kodik_cli.profile.config import load_settings, needs_trust, read_config, workspace_config_file
from kodik_cli.profile.paths import Profile
from kodik_cli.tools.agent_tools import tool_problems
from kodik_cli.workspace.root import Workspace


class SetupFile(NamedTuple):
    kind: str
    path: Path
    # A file of the profile is the user's own, and needs no trust.
    in_workspace: bool
    # What trust would be given to. None: the file is not understood, and `problems` says why.
    text: str | None
    # What it sets or defines.
    names: Sequence[str] = ()
    # What it would run or widen, a line each. A file with none works without trust.
    powers: Sequence[str] = ()
    # Whole sentences.
    problems: Sequence[str] = ()
    # The file that is used in its place.
    replaced_by: Path | None = None


def _settings(profile: Profile, root: Path) -> Iterator[SetupFile]:
    path = workspace_config_file(root)
    if path == profile.config_file or not os.path.lexists(path):
        return
    events: list[Event] = []
    try:
        values, own = read_config(path, events.append), read_config(profile.config_file, ignore)
    except UsageError as error:
        yield SetupFile("settings", path, True, None, problems=[str(error)])
        return
    powers = [
        f"sets {key} = {'********' if key.endswith('api_key') else dumps(value)}"
        for key, value in values.items()
        if needs_trust(key, value, own)
    ]
    problems = [event.text for event in events if isinstance(event, Notice)]
    yield SetupFile("settings", path, True, read_text(path), list(values), powers, problems)


def _mcp(profile: Profile, root: Path, other_agents: bool) -> Iterator[SetupFile]:
    for path, in_workspace in mcp.server_files(profile, root, other_agents=other_agents).items():
        try:
            file = mcp.read_file(path, root)
        except UsageError as error:
            yield SetupFile("mcp", path, in_workspace, None, problems=[str(error)])
            continue
        servers = [server for server in file.servers(root) if server.is_defined]
        names, powers, problems = [server.name for server in servers], [], []
        for server in servers:
            try:
                powers.append(f"{server.name} {written_entry(server).describe()}")
            except UsageError:
                powers.append(f"{server.name} is not understood: {dumps(server.entry)}")
            try:
                if ignored := ", ".join(usable_entry(server)[0].ignored_keys):
                    problems.append(f"kodik ignores {ignored} in the server {server.name}.")
            except UsageError as error:
                problems.append(str(error))
        yield SetupFile("mcp", path, in_workspace, file.text, names, powers, problems)


def _hooks(profile: Profile, root: Path, other_agents: bool) -> Iterator[SetupFile]:
    from kodik_cli.hooks.files import survey_hooks

    survey = survey_hooks(profile, root, other_agents=other_agents)
    for source, problem in survey.broken.items():
        yield SetupFile("hooks", source.path, source.in_workspace, None, problems=[problem])
    for file in survey.files:
        events = list(dict.fromkeys(hook.event for hook in file.hooks))
        powers = [f"{hook.occasion} runs {hook.command}" for hook in file.hooks]
        for name, text in file.variables.items():
            is_secret = re.search("(?i)key|token|secret|password", name)
            powers.append(f"sets {name}={'********' if is_secret else text} for commands")
        if file.switches_off:
            powers.append("switches hooks off")
        problems = [*file.problems, *file.passed_over]
        yield SetupFile("hooks", *file.source[:2], file.text, events, powers, problems)
    yield from _scripts(survey.scripts(), root)


def _scripts(scripts: Mapping[Path, str], root: Path) -> Iterator[SetupFile]:
    from kodik_cli.hooks.files import code_in

    for path, text in scripts.items():
        names = [os.path.relpath(each, root) for each in list(code_in(path)) or [path]]
        powers = [f"hooks may run {name}" for name in names]
        yield SetupFile("hook script", path, True, text, names, powers)


def setup_files(profile: Profile, root: Path) -> list[SetupFile]:
    place = profile, root, load_settings(profile, root, ignore).other_agents
    return [*_settings(profile, root), *_mcp(*place), *_hooks(*place)]


def text_files(profile: Profile, workspace: Workspace, *, other_agents: bool) -> list[SetupFile]:
    """Return the Markdown files of the whole workspace, which is trusted all at once."""
    files: list[SetupFile] = []
    kinds = {"instructions": _instructions, "rule": _rules, "skill": _skills, "agent": _agents}
    for kind, find in kinds.items():
        sources = Sources(workspace, profile, ignore, other_agents=other_agents)
        used = {file.path: file for file in find(sources)}
        for path, file in used.items():
            files.append(file._replace(problems=[*file.problems, *sources.problems.get(path, ())]))
        for path in sorted({*sources.problems, *sources.replaced} - used.keys()):
            own = "command" if kind == "skill" and "commands" in path.parts else kind
            file = SetupFile(own, path, workspace.contains(path), None)
            if path in sources.problems:
                files.append(file._replace(problems=sources.problems[path]))
            else:
                files.append(file._replace(text="", replaced_by=sources.replaced[path]))
    return files


def _instructions(sources: Sources) -> Iterator[SetupFile]:
    chain, deeper = all_instructions(sources, sources.workspace.root)
    for file in (*chain, *deeper):
        reach = "always" if file in chain else f"{sources.show(file.folder)}/**"
        yield SetupFile("instructions", file.path, file.scope == "project", file.text, [reach])


def _rules(sources: Sources) -> Iterator[SetupFile]:
    for rule in all_rules(sources, sources.workspace.root):
        reach = rule.reach(sources)
        yield SetupFile("rule", rule.path, rule.scope == "project", rule.text, [reach])


def _skills(sources: Sources) -> Iterator[SetupFile]:
    # A walk of the tree misses a package that git ignores, though the user may be working in it.
    folders = dict.fromkeys((sources.workspace.root, Path.cwd()))
    for each, _ in (found for folder in folders for found in all_invocable(sources, folder)):
        kind, name = "command" if is_command(each) else "skill", f"/{each.name}"
        commands = inline_commands(each.body) if each.is_template else []
        powers = [f"{name} runs {command}" for command in commands]
        yield SetupFile(kind, each.path, each.scope == "project", each.text, [name], powers)


def _agents(sources: Sources) -> Iterator[SetupFile]:
    from kodik_cli.hooks.files import hooks_of_agent, scripts_with_text

    for name, each in load_agent_types(sources, project=True, cwd=Path.cwd()).items():
        powers = [f"{name} uses the model {each.model}"] if each.needs_trust else []
        is_own, problems = each.scope == "project", tool_problems(each)
        try:
            if file := hooks_of_agent(each, sources.workspace.root):
                powers += (f"{name}: {h.occasion} runs {h.command}" for h in file.hooks)
                problems += (*file.problems, *file.passed_over)
                yield from _scripts(scripts_with_text(file.hooks), sources.workspace.root)
        except UsageError as error:
            problems.append(str(error))
        yield SetupFile("agent", each.path, is_own, each.text, [name], powers, problems)
