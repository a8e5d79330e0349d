"""What a low row needs from one beside or above it, and is handed."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from kodik_cli.cancel import CancelToken
from kodik_cli.events import Approval, Emit
from kodik_cli.messages import Reply, Request, ToolKind
from kodik_cli.options import MODES
from kodik_cli.values import value


class Model(Protocol):
    # As the user would give it to `-m`.
    name: str
    window: int
    vision: bool
    # Trained to edit with `apply_patch`.
    writes_patches: bool

    def complete(self, request: Request, cancel: CancelToken, emit: Emit) -> Reply:
        """Stream one reply as `Text` and `Reasoning`, retrying what is worth a retry."""

    def wire_body(self, request: Request) -> dict[str, Any]:
        """Return the JSON that `complete` would send."""


class Embedder(Protocol):
    name: str

    def embed(self, texts: Sequence[str], cancel: CancelToken) -> list[list[float]]: ...


@value
class Grant:
    """Is a lasting permission that a prompt offers. The session remembers its key."""

    key: str
    label: str


@value
class Offer:
    """Says what a command turned out to lack. Nothing is denied when nobody grants it."""

    reason: str
    grants: tuple[Grant, ...]


# What a turn may lack. A tool that needs it is then withheld.
Need = Literal["user", "learner", "memory", "skills", "main_agent", "deferred_tools", "check"]


@value
class Traits:
    """Describes a tool. Code outside a tool asks about these, and never about its name."""

    kind: ToolKind = "command"
    modes: tuple[str, ...] = MODES
    # When requests only name it. `tool_search` then gives its schema, and `use_tool` calls it.
    deferred: Literal["never", "small_window", "always"] = "never"
    # Calls that follow one another in a reply run at once.
    parallel: bool = False
    # Calling it again would not bring the result back, so pruning leaves that alone.
    keeps_result: bool = False
    needs: tuple[Need, ...] = ()
    # Its description ends in the names of the deferred tools.
    lists_deferred: bool = False
    # The tool whose place it takes for models that write patches. Either may be called, and
    # switching that tool off switches this one off too.
    patch_form_of: str = ""


@value
class Effects:
    """Says what a call is about to do, before it runs. Paths are real and absolute."""

    reads: tuple[Path, ...] = ()
    writes: tuple[Path, ...] = ()
    command: str | None = None
    unsandboxed: bool = False
    # The command writes to git, so once approved it gets `.git` writable.
    writes_git: bool = False
    # The command outlives the turn, on the machine's network.
    keep: bool = False
    # The command runs already, and the call types this into it.
    typed: str | None = None
    offer: Offer | None = None
    # The call waits on a command that was approved earlier, and that may write meanwhile.
    awaits_command: bool = False
    url: str | None = None
    # The URL's host turned out to be on a private network.
    private_address: bool = False
    # The call may do anything, so it is treated as a command that no sandbox holds.
    unknown: bool = False
    # An unknown tool says that it changes nothing. Modes take its word, and the gate does not.
    read_only: bool = False
    # An MCP tool's name before it was made to fit, which guards may use too.
    full_name: str = ""

    @property
    def may_write(self) -> bool:
        return bool(self.writes or self.command or (self.unknown and not self.read_only))


@value
class CallInfo:
    """Describes a call to people and front ends."""

    id: str
    tool: str
    kind: ToolKind
    title: str
    paths: Sequence[str] = ()


@value
class ApprovalRequest:
    id: str
    call: CallInfo
    reason: str
    # The exact command or diff.
    detail: str
    can_remember: bool
    grants: tuple[Grant, ...] = ()

    def event(self, state: Literal["asked", "approved", "denied"]) -> Approval:
        call = self.call
        return Approval(self.id, call.tool, call.title, state, call.id, call.kind, call.paths)


@value
class Decision:
    answer: Literal["yes", "always", "no"]
    instruction: str = ""
    # One of the request's, given along with a yes.
    grant: Grant | None = None


@value
class Question:
    question: str
    options: tuple[str, ...] = ()


# None: there is nobody to ask. The second argument is what "always" would remember.
Approve = Callable[[ApprovalRequest, tuple[str, ...]], Decision | None]


class Person(Protocol):
    """Stands for somebody at a terminal or in an editor."""

    def approve(self, request: ApprovalRequest, cancel: CancelToken) -> Decision: ...

    def answer(self, question: Question, cancel: CancelToken) -> str | None:
        """Return the answer, or None when it can only come as the next message."""
