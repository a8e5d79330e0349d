"""What passes between the user, kodik and a model, in no provider's dialect.

Most of these are stored. Keep their field names, and give a new field a default.
"""

from dataclasses import field
from typing import Any, ClassVar, Literal

from kodik_cli.values import value

AttachmentKind = Literal[
    "file",
    "folder",
    "terminal",
    "session",
    "image",
    "visible",
    "browser_element",
    "browser_log",
    "stdin",
    "git",
    "editor",
]
# The targets of piped input, and of an image that an editor sent.
PIPED = "<stdin>"
PASTED = "<pasted>"

# A "dialogue" tool speaks to the user, to kodik or to a sub-agent, and touches no file itself.
ToolKind = Literal["read", "edit", "command", "dialogue"]


@value
class Attachment:
    """Anything that comes with a message: a mention, an attached file, piped input."""

    kind: AttachmentKind
    # A path from the workspace root (absolute outside it), a terminal's name or a session's id.
    target: str
    start_line: int | None = None
    end_line: int | None = None
    # The blob that holds content which may be gone by the time the message is sent.
    digest: str | None = None
    media_type: str | None = None
    title: str | None = None
    snapshot_id: str | None = None
    # Why the model does not get it. The attachment stays visible all the same.
    problem: str | None = None


@value
class Draft:
    """A message as the user gave it, complete enough to wait in a queue."""

    text: str
    cwd: str
    attachments: tuple[Attachment, ...] = ()


@value
class Image:
    """A picture in the profile's blob store."""

    digest: str
    media_type: str
    name: str


@value
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@value
class ToolCall:
    id: str
    name: str
    # The JSON as the model wrote it, which may be broken.
    arguments: str


@value
class ToolData:
    """The facts of a call that kodik itself acts on."""

    # Fields that keep their default are not stored.
    is_sparse: ClassVar = True
    # The files that the call read or wrote, and those that it wrote. The dispatcher sets both.
    paths: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    # The files in which the call introduced a syntax error.
    broken: tuple[str, ...] = ()
    # The content names files and shows none of their lines.
    names_only: bool = False
    # A command that has ended, or the terminal of one that has not.
    command: str = ""
    exit_code: int | None = None
    terminal_id: str | None = None
    # In Debug mode: the earlier digest of each file that the call was the first to edit, and
    # for a command, the changed files that it ran with.
    originals: dict[str, str] | None = None
    changes: dict[str, str] | None = None
    # A sub-agent's transcript.
    session_id: str | None = None
    next_cursor: str | None = None
    # Each of these two replaces the session's list.
    todos: list[dict[str, Any]] | None = None
    hypotheses: list[dict[str, Any]] | None = None
    # Questions end the turn, and so does an answer.
    questions: list[dict[str, Any]] | None = None
    answer: str | None = None
    plan: dict[str, Any] | None = None
    findings: list[dict[str, Any]] | None = None
    # The answer says why the check cannot be passed.
    gave_up: bool = False


@value
class ToolOutput:
    """`content` and `images` go to the model; the rest is for the screen and the runner."""

    content: str
    ok: bool = True
    images: tuple[Image, ...] = ()
    summary: str = ""
    diff: str = ""
    # The SHA-256 of each file whose present bytes the model now knows, by real path.
    read_hashes: dict[str, str] = field(default_factory=dict)
    data: ToolData = field(default_factory=ToolData)


@value
class Replay:
    """Reasoning and signatures that only the provider that issued them can take back."""

    issuer: str
    data: Any


@value
class UserMessage:
    text: str
    images: tuple[Image, ...] = ()


@value
class AssistantMessage:
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    replay: Replay | None = None


@value
class ToolMessage:
    call_id: str
    name: str
    text: str
    ok: bool = True
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage


@value
class Request:
    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    reasoning: str | None = None
    # Equal for the requests of one session, which share a prefix.
    cache_key: str | None = None
    # Only for small models, which are all served through Chat Completions.
    temperature: float | None = None


@value
class Usage:
    """`input_tokens` includes the cached ones. `cost` is in US dollars, None when unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            sum(costs) if costs else None,
        )


# After "refusal" no call is run, and after "length" the last one is not.
# "pause" asks for the conversation to be sent again as it stands.
StopReason = Literal["end", "length", "refusal", "pause"]


@value
class Reply:
    message: AssistantMessage
    usage: Usage = field(default_factory=Usage)
    stop: StopReason = "end"


# Why work is not verified.
CheckReason = Literal[
    "failed", "tests_missing", "tests_changed", "flaky", "timed_out", "unproven", "gave_up"
]


@value
class Tally:
    """The tests of a check, against those of its run before the work."""

    passed: int
    failed: int
    skipped: int
    fixed: list[str]
    broken: list[str]
    missing: list[str]

    def in_words(self) -> str:
        counts = {"fixed": len(self.fixed), "pass": self.passed, "fail": self.failed}
        parts = [f"{count:,} {word}" for word, count in counts.items() if count or word == "pass"]
        return ", ".join([*parts, f"{len(self.missing) or 'none'} lost"])
