"""A call on the screen: a spinner with its latest output while it runs, and what stays of it."""

import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.cells import chop_cells
from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from kodik_cli import events
from kodik_cli.events import CallEnded, CallGrowing
from kodik_cli.text import counted, printable
from kodik_cli.ui.documents import diff_text
from kodik_cli.ui.output import describe_progress

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_LIVE_LINES = 5
_MAX_CALLS = 4
_THOUGHT_CHARACTERS = 400

_DIFF_LINES = 60
# How many of its first and last lines stay. A failure's cause is often at the start.
_OUTPUT_LINES, _FAILED_OUTPUT_LINES = (0, 3), (4, 5)
_FAILED_ROWS = 4
_COMPARED_CHARACTERS = 100
_WORTH_TIMING_SECONDS = 2


@dataclass
class Step:
    title: str
    began: float = field(default_factory=time.monotonic)
    output: str = ""
    awaits_approval: bool = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began


def describe_growth(call: CallGrowing) -> str:
    lines = f" · {counted(call.lines, 'line')}" if call.lines > 1 else ""
    return f"Writing {call.path or 'a long call'}{lines}"


class Activity:
    """Follows a turn's events, and has the rows that say what goes on."""

    def __init__(self) -> None:
        self.turn = Step("Working")
        self.calls: dict[str, Step] = {}

    def observe(self, event: events.Event) -> None:
        phase = thought = ""
        match event:
            case events.SessionStarted():
                self.turn = Step("Working")
            case events.Reasoning(text):
                phase, thought = "Thinking", (self.turn.output + text)[-_THOUGHT_CHARACTERS:]
            case events.Text():
                phase = "Writing"
            case events.CallGrowing():
                phase = describe_growth(event)
            case events.Progress(done=done, total=total) if done != total:
                phase = describe_progress(event)
            case events.Progress() | events.Steered():
                phase = "Working"
            case events.CallBegan():
                phase, self.calls[event.id] = "Working", Step(event.title)
            case events.CallOutput() if step := self.calls.get(event.id):
                step.output = event.text
            case events.Approval() if step := self.calls.get(event.call_id):
                step.awaits_approval, step.began = event.state == "asked", time.monotonic()
        if phase:
            self.turn.title, self.turn.output = phase, thought

    def rows(self, width: int) -> Iterator[Text]:
        for call in list(self.calls.values())[-_MAX_CALLS:]:
            yield _headline(call, width)
            yield from _quoted(_lines(call.output)[-_LIVE_LINES:], width)
        if not self.calls:
            yield _headline(self.turn, width)
            if thought := " ".join(printable(self.turn.output).replace("**", "").split()):
                room = max(width - 4, 1)
                yield Text(f"  {'…' if len(thought) > room else ''}{thought[-room:]}", "dim italic")


def _lines(output: str) -> list[str]:
    return printable(output).expandtabs(4).splitlines()


def _quoted(lines: list[str], width: int, most: int = 1) -> list[Text]:
    """Give each line at most so many rows."""
    rows, room = [], max(width - 4, 2)
    for line in lines:
        parts = chop_cells(line[: room * (most + 1)], room) or [""]
        rows += [*parts[: most - 1], "".join(parts[most - 1 :])] if parts[most:] else parts
    return [Text(f"  │ {row}", "dim", no_wrap=True, overflow="ellipsis") for row in rows]


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def _headline(step: Step, width: int) -> Text:
    frame = _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]
    timer = f" · {duration(step.seconds)}"
    title = Text(printable(step.title))
    title.truncate(max(width - len(timer) - 3, 1), overflow="ellipsis")
    return Text.assemble((f"{frame} ", "cyan"), title, (timer, "dim"))


def ended_call(
    call: CallEnded, step: Step, width: int, *, folds: bool = True, key: str = ""
) -> Iterator[RenderableType]:
    """`key` names the key that shows what is folded away."""
    line = Text.assemble(("• ", "green") if call.ok else ("✗ ", "red"), printable(call.title))
    details = printable(_summary(call)).splitlines()
    if call.kind == "command" and len(details) == 1 and step.seconds >= _WORTH_TIMING_SECONDS:
        details[0] += f" · {duration(step.seconds)}"
    if len(details) == 1 and len(line) + len(details[0]) + 3 <= width:
        line.append(f" · {details.pop()}", "dim")
    yield line
    if folds:
        yield from _quoted(_folded_output(call, step, key), width, 1 if call.ok else _FAILED_ROWS)
    elif call.kind == "command":
        yield from _quoted(_lines(call.content), width, len(call.content))
    if details:
        yield Padding.indent(Text("\n".join(details), "dim"), 2)
    if call.diff:
        yield Padding.indent(_folded_diff(call.diff, _DIFF_LINES if folds else sys.maxsize, key), 2)


def hides_some(call: CallEnded) -> bool:
    return call.kind == "command" or call.diff.count("\n") >= _DIFF_LINES


def cut_off_call(step: Step, width: int) -> Iterator[RenderableType]:
    fate = "not run" if step.awaits_approval else "stopped"
    yield Text.assemble(("✗ ", "red"), printable(step.title), (f" · {fate}", "dim"))
    lines, (_, most) = _lines(step.output), _OUTPUT_LINES
    yield from _quoted(["… earlier lines", *lines[-most:]] if lines[most:] else lines, width)


def _folded_output(call: CallEnded, step: Step, key: str) -> list[str]:
    lines, whole = _lines(step.output), _lines(call.content)
    # The result has all that was printed, and after it kodik's words to the model.
    for end in range(len(whole) if lines else 0, 0, -1):
        if whole[end - 1][:_COMPARED_CHARACTERS] == lines[-1][:_COMPARED_CHARACTERS]:
            lines = whole[:end]
            break
    first, last = _OUTPUT_LINES if call.ok else _FAILED_OUTPUT_LINES
    if (hidden := len(lines) - first - last) <= 1:
        return lines
    has_gap = any(line.startswith("[Left out here: ") for line in lines)
    return [*lines[:first], _more(hidden, key, at_least=has_gap), *lines[-last:]]


def _more(lines: int, key: str, *, at_least: bool = False) -> str:
    return f"… {'over ' * at_least}{counted(lines, 'more line')}{key and f' ({key})'}"


def _summary(call: CallEnded) -> str:
    if call.ok:
        return call.summary
    # A call has no title of its own when it was turned away before its arguments were read.
    if call.title.removeprefix("↳ ") == call.name:
        return "not run"
    # An error's first sentence says what happened, and the rest tells the model what to do.
    return re.split(r"(?<=[.?])\s+(?=[A-Z])", call.summary)[0]


def _folded_diff(diff: str, most: int, key: str) -> Text:
    lines = printable(diff).splitlines()
    if sum(line.startswith("+++ ") for line in lines) == 1:
        # The call's own line has named the file.
        lines = lines[next((i for i, line in enumerate(lines) if line.startswith("@@")), 0) :]
    text = diff_text("\n".join(lines[:most]))
    if len(lines) > most:
        text.append(f"\n{_more(len(lines) - most, key)}", "dim")
    return text
