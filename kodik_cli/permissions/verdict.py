"""What the policy says of a call, and what it knows of the means to contain one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from kodik_cli.ports import Grant
from kodik_cli.workspace.scratch import Scratch

if TYPE_CHECKING:
    from kodik_cli.sandbox.backend import Sandbox

YES = "To allow it, pass --yes."
ONLY_A_PERSON = "No option allows it; only a person can."
ALWAYS_ASK = "The setting approve is always-ask."


def yes_or(options: str) -> str:
    """The cure, where narrower options than `--yes` may do."""
    return f"To allow it, pass {options} or --yes." if options else YES


class Verdict(NamedTuple):
    action: Literal["allow", "ask", "refuse"]
    # Why, and what would allow it. Both are whole sentences.
    reason: str = ""
    flag: str = ""
    # The keys that an answer of "always" adds to `remembered`. Without any, it is not offered.
    remember: tuple[str, ...] = ()
    grants: tuple[Grant, ...] = ()


class Facts(Protocol):
    """What the policy asks about the turn. Each answer may be slow, so it asks only at need."""

    def backend(self) -> "type[Sandbox] | None": ...

    def scratch(self) -> Scratch: ...

    def uncopied(self) -> Sequence[Path]:
        """The files and folders that no checkpoint would bring back."""

    def keeps_checkpoints(self) -> bool: ...

    def serves(self, port: int) -> bool:
        """Whether one of the agent's own commands listens there."""


class Hold(NamedTuple):
    """What keeps one command from doing lasting harm."""

    # A sandbox lets it write only in the workspace, the scratch folder and `writable`.
    confined: bool
    # The sandbox gives it a view of its own, so it cannot change modes or owners elsewhere either.
    mounts: bool
    writable: Sequence[Path]
    # Whether a checkpoint would bring back every file of the workspace. It may take a scan.
    restorable: Callable[[], bool]
    # Whether a path, as a sandboxed command spells it, lies in the session's scratch folder.
    is_scratch: Callable[[Path], bool] = lambda path: False
