"""A notebook as `read_file` shows it: by cells, with a digest of their outputs."""

import re
from collections.abc import Iterator
from pathlib import Path

from kodik_cli.editing.changes import EDIT_BYTES
from kodik_cli.editing.notebook import Cell, Notebook, joined
from kodik_cli.encoding import read_text
from kodik_cli.errors import KodikError, ToolError
from kodik_cli.messages import ToolOutput
from kodik_cli.text import counted, head, tail
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.files.page import Page
from kodik_cli.tools.files.ranges import remaining

_OUTPUT_BYTES = 2000


def show_notebook(context: ToolContext, path: Path, spans: list[range]) -> ToolOutput | None:
    """None for a file that is better shown as text: it is broken, or too large to parse."""
    try:
        cells = Notebook(read_text(path)).cells if path.stat().st_size <= EDIT_BYTES else None
    except KodikError:
        cells = None
    if cells is None:
        return None
    extent = f"The notebook has {counted(len(cells), 'cell')}."
    wanted = [number for span in spans for number in span[: len(cells)] if number <= len(cells)]
    if cells and not wanted:
        raise ToolError(f"Cell {spans[0].start} is past the end. {extent}")

    page, note = Page(context), ""
    for count, number in enumerate(wanted):
        start = len(page.lines)
        if all(map(page.add, _cell_lines(number, cells[number - 1]))):
            continue
        if count:
            del page.lines[start:]
        else:
            note = f" Cell {number} is too long to show whole: see the rest with a command."
        if left := wanted[max(count, 1) :]:
            note += f" For the rest, read ranges {remaining(spans, left[0], len(cells))}."
        break
    return ToolOutput(page.text(extent + note), summary=counted(len(cells), "cell"))


def _cell_lines(number: int, cell: Cell) -> Iterator[str]:
    yield f"[cell {number}: {cell.get('cell_type')}]"
    yield from joined(cell.get("source")).split("\n")
    outputs = cell.get("outputs")
    if outputs and isinstance(outputs, list):
        text = "\n".join(_output_text(item).rstrip() for item in outputs if isinstance(item, dict))
        text = re.sub("\x1b\\[[0-9;]*[A-Za-z]", "", text)
        if len(text) > _OUTPUT_BYTES:
            text = f"{head(text, _OUTPUT_BYTES // 2)}\n…\n{tail(text, _OUTPUT_BYTES // 2)}"
        yield f"[output of cell {number}]"
        yield from text.split("\n")


def _output_text(output: Cell) -> str:
    if output.get("output_type") == "error":
        frames = output.get("traceback")
        error = f"{output.get('ename')}: {output.get('evalue')}"
        return "\n".join(map(str, [error, *(frames if isinstance(frames, list) else ())]))
    data = output.get("data")
    if not isinstance(data, dict):
        return joined(output.get("text"))
    others = [f"({kind} not shown)" for kind in data if kind != "text/plain"]
    return "\n".join(filter(None, [joined(data.get("text/plain")), *others]))
