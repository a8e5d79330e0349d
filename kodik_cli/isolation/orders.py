"""What a worker is told to do in a copy. Both ends run the same kodik, so it goes as a pickle."""

from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.options import TurnOptions
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.records import Prompt, Record


class CopyProfile(Profile):
    """The user's profile, except for what is kept by path, since a copy has the workspace's."""

    def __init__(self, profile: Profile, folder: Path, tmp: Path | None) -> None:
        vars(self).update(vars(profile))
        self.checkpoints, self.write_logs = folder / "checkpoints", folder / "writing"
        self._tmp = tmp

    def scratch(self, session_id: str) -> Path:
        return self._tmp or super().scratch(session_id)


class Task(NamedTuple):
    """An attempt at a turn."""

    # The conversation, with the turn's own first records.
    records: list[Record]
    prompt: Prompt
    inline_commands: tuple[str, ...]
    mcp_servers: dict[str, dict[str, Any]]
    has_person: bool


class Order(NamedTuple):
    profile: Profile
    session_id: str
    root: Path
    # Where the worker finds the copy: at `root`, or elsewhere.
    tree: Path
    options: TurnOptions
    # The title of a check that is run alone, or a task.
    work: str | Task
