"""Finding the files that define hooks or variables. Most hold neither, and so cost nothing."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.encoding import read_text
from kodik_cli.errors import UsageError
from kodik_cli.events import ignore
from kodik_cli.json_files import read_json_file
from kodik_cli.profile.config import load_settings, workspace_config_file
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.workspace.project import HOOK_FILES, Project, in_home

# Set for a hook. A kodik that the hook starts runs no hooks, or it might do so for ever.
IN_HOOK = "KODIK_IN_HOOK"
# These steer Claude Code itself, or its way to the network.
_NOT_FOR_COMMANDS = (
    r"(?i)(?:claude|anthropic|disable|enable|otel|mcp|vertex|use_builtin)_.*|\w+_proxy"
    r"|(?:bash_(?:default|max)|max_(?:thinking|mcp))_.*|api_timeout_ms|aws_bearer_token_bedrock"
)


class HookSource(NamedTuple):
    path: Path
    in_workspace: bool
    # The project or package that it is for, where its hooks run.
    folder: Path

    @property
    def is_claudes(self) -> bool:
        return self.path.name != "hooks.json"

    def may_hold_hooks(self) -> bool:
        try:
            document = read_json_file(self.path)[1]
        except UsageError:
            return True
        if not (self.is_claudes and isinstance(document, dict)):
            return True
        keys = (key for key in document if document[key])
        return any(re.search(r"(?i:hooks)|^[A-Z]", key) for key in keys) or bool(env_of(document))


def env_of(settings: dict[str, Any]) -> dict[str, str]:
    """Return the variables that Claude Code's settings set for commands."""
    given = settings.get("env")
    return {
        name: value if isinstance(value, str) else str(value).lower()
        for name, value in (sorted(given.items()) if isinstance(given, dict) else ())
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        and not re.fullmatch(_NOT_FOR_COMMANDS, name)
        and isinstance(value, (str, int, float))
        and not re.search("[\0\ud800-\udfff]", str(value))
    }


def hook_sources(
    profile: Profile, root: Path, cwd: Path, *, other_agents: bool, project_context: bool = True
) -> list[HookSource]:
    """Return the user's own files, then the project's from its top down to `cwd`."""
    own = [profile.root / "hooks.json"]
    if other_agents or _is_on_for_the_user(profile, root):
        own.insert(0, Path(in_home(HOOK_FILES[0])))
    sources = {path: HookSource(path, False, root) for path in own if os.path.lexists(path)}
    project = Project(root)
    names = [name for name in HOOK_FILES if other_agents or name.startswith(".kodik")]
    for folder in project.folders(cwd) if project_context else ():
        for name in names:
            twins = filter(os.path.lexists, project.twins(folder / name))
            found = [HookSource(path, True, folder) for path in twins]
            # A worktree's own file takes the place of the main one's.
            if found[1:] and not found[0].may_hold_hooks():
                del found[0]
            sources |= {source.path: source for source in found[:1]}
    return list(sources.values())


def _is_on_for_the_user(profile: Profile, root: Path) -> bool:
    """Tell whether only an untrusted file has switched other agents off, which lifts no guard."""
    path = workspace_config_file(root)
    is_trusted = path.is_file() and Trust(profile, root).covers(path, read_text(path))
    return not is_trusted and load_settings(profile, None, ignore).other_agents
