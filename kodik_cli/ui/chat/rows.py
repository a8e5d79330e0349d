"""The rows around the chat's input: what waits above it, and the status line below."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from kodik_cli.text import one_line, printable

_QUEUE_LINES = 5


class Waiting(NamedTuple):
    """A message that the model does not have yet, or something attached to the next one."""

    state: str
    text: str


def waiting_rows(waiting: Sequence[Waiting], *, is_busy: bool) -> Iterator[Text]:
    for state, text in waiting[:_QUEUE_LINES]:
        style = "cyan" if state == "attached" else ""
        yield Text.assemble((f"{state}: ", "dim"), (one_line(printable(text), 300), style))
    if len(waiting) > _QUEUE_LINES:
        yield Text(f"and {len(waiting) - _QUEUE_LINES} more; see /queue", "dim")
    states = {each.state for each in waiting}
    if "queued" in states and is_busy:
        yield Text("Ctrl-S steers · Esc stops and sends", "dim")
    elif states & {"queued", "steering"}:
        yield Text("Esc stops and sends" if is_busy else "Esc sends the queue", "dim")


def status_rows(parts: Sequence[str], width: int) -> list[Text]:
    """The first part stands out. A narrow terminal gets more rows, so that nothing is left out."""
    first, *others = map(printable, parts)
    rows = [Text.assemble((first, "cyan"))]
    for part in others:
        if rows[-1].cell_len + cell_len(part) + 3 < width:
            rows[-1].append(f" · {part}", "dim")
        else:
            rows.append(Text.assemble((part, "dim")))
    return rows
