"""What a tool can reach during a turn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError
from kodik_cli.events import Emit, ignore
from kodik_cli.messages import Image, ToolOutput, ToolSpec
from kodik_cli.ports import Effects, Person
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.keys import redactor
from kodik_cli.values import value
from kodik_cli.withholding.withholder import Withholder
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.editing.write_steps import Write
    from kodik_cli.jobs.jobs import Jobs

RESULT_LINES = 2000
RESULT_BYTES = 50 * 1024


@value
class Environment:
    """Where a turn runs."""

    profile: Profile
    workspace: Workspace
    settings: Settings
    cwd: Path

    def withholder(self, emit: Emit = ignore) -> Withholder:
        return Withholder(self.workspace, partial(redactor, self.settings), emit)

    def store_image(self, data: bytes, media_type: str, name: str) -> Image:
        self.profile.create()
        return Image(BlobStore(self.profile.blobs).put(data), media_type, name)


def _outside_a_call(effects: Effects) -> None:
    raise ToolError("Nothing can be approved before the call has passed the dispatcher.")


@value
class ToolContext(Environment):
    mode: str
    cancel: CancelToken
    emit: Emit
    # Every `ToolOutput.read_hashes` of the session so far, the latest for each path.
    read_hashes: Mapping[str, str]
    # The tools that requests only name.
    deferred: Mapping[str, ToolSpec]
    # The turn's commands. Made on first use, since most turns run none.
    jobs: Callable[[], "Jobs"]
    # False under `--no-project-context`: the workspace's memory and skills are then out of reach.
    project_context: bool = True
    # A result within this many bytes and `RESULT_LINES` lines reaches the model whole.
    result_bytes: int = RESULT_BYTES
    # False when the result goes to a script, which needs a steady form more than a short one.
    for_model: bool = True
    # Runs a sub-agent of some kind toward a goal. Only the main agent of a turn can.
    spawn: Callable[[str, str], ToolOutput] | None = None
    person: Person | None = None
    # Knows what the turn's placeholders stand for.
    secrets: Withholder | None = None
    # What the user has typed in the session, and the ids of the sessions that they attached.
    user_words: Callable[[], Sequence[str]] = tuple
    # Passes the gate again for effects that come to light mid-call; a denial is a `ToolError`.
    authorize: Callable[[Effects], None] = _outside_a_call
    # Shows the latest lines of the call's command while it runs.
    show_output: Callable[[str], None] = lambda text: None
    # Puts the tools that a stand-in stands for in its place in `deferred`.
    expand_tools: Callable[[str], None] = lambda name: None
    # Tells the checkpoint exactly what the call writes, so that a save beside it is not its doing.
    expect_writes: Callable[[Sequence["Write"]], None] = lambda writes: None
    # The servers' instructions that this agent has had in this turn.
    told: set[str] = field(default_factory=set)

    def untold(self, guides: Iterable[str]) -> list[str]:
        new = [guide for guide in dict.fromkeys(guides) if guide and guide not in self.told]
        self.told.update(new)
        return new
