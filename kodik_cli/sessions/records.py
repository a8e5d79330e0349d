"""The typed records that a session is made of.

This is a stored format: keep each `kind` and field name, and give a new field a default.
"""

from dataclasses import field
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from kodik_cli.messages import (
    AssistantMessage,
    Attachment,
    Image,
    StopReason,
    ToolData,
    ToolKind,
    ToolOutput,
    ToolSpec,
    Usage,
)
from kodik_cli.values import value

# What was "imported" is conversation and nothing more: it grants nothing.
RecordOrigin = Literal["user", "model", "kodik", "imported"]


@value
class Setup:
    """The prefix of every request from here on. Reasoning signed before it is void."""

    kind: ClassVar = "setup"
    mode: str
    model: str
    system: str
    tools: tuple[ToolSpec, ...]
    project_context: bool = True
    memory: bool = True
    # The version of each piece of context that `system` holds, by key.
    versions: dict[str, str] = field(default_factory=dict)


@value
class Prompt:
    """A user's message. It opens a turn, and the turn's id is also its checkpoint's."""

    kind: ClassVar = "prompt"
    typed: str
    sent: str
    cwd: str
    attachments: tuple[Attachment, ...] = ()
    images: tuple[Image, ...] = ()
    # The level that `--reasoning` last chose in the session, with this message or an earlier one.
    reasoning: str | None = None
    # It joined the turn that was running, and opens none.
    steers: bool = False
    # The options that the next message may take over, by their paths.
    limits: dict[str, Any] | None = None


@value
class Response:
    kind: ClassVar = "response"
    message: AssistantMessage
    usage: Usage = field(default_factory=Usage)
    stop: StopReason = "end"


@value
class CallStart:
    """Committed before a call acts: one with no result after it has unknown effects."""

    kind: ClassVar = "call_start"
    call_id: str
    tool_kind: ToolKind = "command"


@value
class CallResult:
    kind: ClassVar = "call_result"
    call_id: str
    name: str
    title: str
    output: ToolOutput


@value
class ApprovalAsked:
    kind: ClassVar = "approval_asked"
    id: str
    tool: str
    summary: str
    detail: str = ""


@value
class ApprovalGiven:
    kind: ClassVar = "approval_given"
    id: str
    approved: bool
    # What the user approved for the rest of the session, in the policy's own terms.
    remembered: tuple[str, ...] = ()


@value
class Note:
    """kodik's own words to the model: a reminder, a rule that now applies, a changed index."""

    kind: ClassVar = "note"
    text: str
    # Context is named by `key` and `version`, so that each version is sent once.
    key: str | None = None
    version: str | None = None


@value
class Description:
    """What a text-only model gets in place of an image."""

    kind: ClassVar = "description"
    digest: str
    text: str


@value
class Pruning:
    """The results and images of these calls, and the images of these turns, are not sent."""

    kind: ClassVar = "pruning"
    call_ids: tuple[str, ...] = ()
    image_turns: tuple[str, ...] = ()


@value
class Summary:
    """Stands in for all before it, except the last `kept` responses and the last prompt."""

    kind: ClassVar = "summary"
    text: str
    kept: int = 0
    # The plan that a new task takes over from the session that it continues.
    plan: ToolData | None = None


@value
class Outcome:
    """How a turn ended: what `ask --json` prints."""

    kind: ClassVar = "outcome"
    result: dict[str, Any]


Body = (
    Setup
    | Prompt
    | Response
    | CallStart
    | CallResult
    | ApprovalAsked
    | ApprovalGiven
    | Note
    | Description
    | Pruning
    | Summary
    | Outcome
)
BODY_TYPES: dict[str, type[Body]] = {body.kind: body for body in get_args(Body)}


class Record(NamedTuple):
    """Bodies never refer to record ids, so a copy of a session may renumber them."""

    id: int
    parent: int | None
    turn: str
    origin: RecordOrigin
    created_at: float
    body: Body


def origin_of(body: Body) -> RecordOrigin:
    if isinstance(body, Prompt | ApprovalGiven):
        return "user"
    return "model" if isinstance(body, Response) else "kodik"
