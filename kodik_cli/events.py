"""What a turn reports as it runs. Renderers draw these, and `--events` prints them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from kodik_cli.messages import ToolKind
from kodik_cli.values import value


@value
class SessionStarted:
    # None when no session is kept.
    session_id: str | None
    turn: str
    mode: str
    model: str
    # As it was typed.
    message: str = ""


@value
class Steered:
    """A message has joined the running turn."""

    item: str
    message: str


@value
class Text:
    text: str
    attempt: int | None = None


@value
class Reasoning:
    text: str
    attempt: int | None = None


@value
class CallGrowing:
    """The model is still writing a long call. `path` is the file that it has named last, if any."""

    path: str
    lines: int


@value
class CallBegan:
    id: str
    name: str
    arguments: Any
    title: str
    kind: ToolKind = "command"
    # What it declared that it would read or write, from the workspace root.
    paths: Sequence[str] = ()
    attempt: int | None = None


@value
class CallOutput:
    """The latest lines of a call's command. Each report replaces the one before."""

    id: str
    text: str


@value
class CallEnded:
    id: str
    name: str
    ok: bool
    content: str
    title: str
    summary: str
    diff: str
    kind: ToolKind = "command"
    paths: Sequence[str] = ()
    attempt: int | None = None


@value
class Approval:
    id: str
    tool: str
    summary: str
    state: Literal["asked", "approved", "denied"]
    call_id: str = ""
    kind: ToolKind = "command"
    paths: Sequence[str] = ()
    attempt: int | None = None


@value
class Notice:
    """A word from kodik. After a "retry", the text streamed for that reply is void."""

    text: str
    level: Literal["info", "warning", "retry"] = "info"
    attempt: int | None = None


@value
class Progress:
    """Slow work. The last report of a task has `done == total`."""

    label: str
    done: int
    total: int | None
    unit: Literal["bytes", "files", "chunks"] = "files"


@value
class Metered:
    """After each reply: how full the model's window is, and what the turn has cost so far."""

    tokens: int
    window: int
    cost: float | None


@value
class Finished:
    result: dict[str, Any]


Event = (
    SessionStarted
    | Steered
    | Text
    | Reasoning
    | CallGrowing
    | CallBegan
    | CallOutput
    | CallEnded
    | Approval
    | Notice
    | Progress
    | Metered
    | Finished
)
Emit = Callable[[Event], None]

# These only keep a screen up to date, and `--events` leaves them out.
FOR_SCREENS = (CallGrowing, CallOutput, Progress, Metered)

_TYPES: dict[str, Any] = {
    "session": SessionStarted,
    "steer": Steered,
    "text": Text,
    "reasoning": Reasoning,
    "tool_growing": CallGrowing,
    "tool_call": CallBegan,
    "tool_output": CallOutput,
    "tool_result": CallEnded,
    "approval": Approval,
    "notice": Notice,
    "metered": Metered,
    "result": Finished,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}


def from_attempt(event: Event, number: int | None) -> Event:
    """The event as one of that attempt of an isolated turn."""
    if isinstance(event, (Text, Reasoning, CallBegan, CallEnded, Approval, Notice)):
        return replace(event, attempt=number)
    return event


def event_to_json(event: Event) -> dict[str, Any]:
    """A line of `--events`, or for a follower in another process. `Progress` has none."""
    members = event.result if isinstance(event, Finished) else dict(vars(event))
    if members.get("attempt", 0) is None:
        del members["attempt"]
    return {"type": _NAMES[type(event)], **members}


def event_from_json(line: dict[str, Any]) -> Event:
    members = dict(line)
    kind = _TYPES[members.pop("type")]
    return Finished(members) if kind is Finished else kind(**members)


def ignore(event: Event) -> None:
    """The `Emit` for work that nobody watches."""
