import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from kodik_cli.editing.changes import EDIT_BYTES
from kodik_cli.editing.notebook import Cell, Notebook, joined
from kodik_cli.encoding import read_text
from kodik_cli.errors import KodikError, ToolError
from kodik_cli.media.documents import DocumentPage, read_document, sniff_document
from kodik_cli.media.images import IMAGE_BYTES, Picture, as_picture
from kodik_cli.messages import ToolData, ToolOutput
from kodik_cli.ports import Effects, Traits
from kodik_cli.text import byte_size, counted, head, tail
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.files.text_view import Page, parse_ranges, remaining, show_text, spelled_ranges
from kodik_cli.workspace.lines import TextStream, open_regular
from kodik_cli.workspace.listing import list_folder, require_path

_MAX_PICTURES = 4

_OUTPUT_BYTES = 2000

_FOLDER_ENTRIES = 200


def show_document(
    context: ToolContext, path: Path, media_type: str, spans: list[range]
) -> ToolOutput:
    result = Page(context)
    total, pages = read_document(
        path, media_type, spans, context.cancel, room=result.room, pictures=_MAX_PICTURES
    )
    note = f"The document has {counted(total, 'page')}."
    if not pages:
        raise ToolError(f"Page {spans[0].start} is past the end. {note}")
    shown = _add_whole_pages(result, pages)
    if not shown:
        shown = pages[:1]
        result = Page(context)
        all(map(result.add, head(_text(pages[0]), result.room - 1).split("\n")))
        note += f" Page {pages[0].number} is too long to show whole."
    if (rest := remaining(spans, shown[-1].number + 1, total)) != "[]":
        note += f" For the rest, read ranges {rest}."
    name = context.workspace.display(path)
    images = tuple(
        context.store_image(page.picture, "image/jpeg", f"{name}, page {page.number}")
        for page in shown
        if page.picture
    )
    return ToolOutput(result.text(note), images=images, summary=counted(len(shown), "page"))


def _add_whole_pages(result: Page, pages: list[DocumentPage]) -> list[DocumentPage]:
    for count, page in enumerate(pages):
        start = len(result.lines)
        if not all(map(result.add, _text(page).split("\n"))):
            del result.lines[start:]
            return pages[:count]
    return pages


def _text(page: DocumentPage) -> str:
    remark = ": it comes as an image" if page.picture else "" if page.text else ": empty"
    return f"[page {page.number}{remark}]\n{page.text}".rstrip()


def show_notebook(context: ToolContext, path: Path, spans: list[range]) -> ToolOutput | None:
    """Show a notebook's cells, or return None if it is broken or too large to parse."""
    if path.stat().st_size > EDIT_BYTES:
        return None
    try:
        cells = Notebook(read_text(path)).cells
    except KodikError:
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


class ReadFile(Tool):
    """Read text, image, PDF, DOCX, notebook or folder. ranges: lines or pages, like 10-50."""

    traits = Traits("read")

    path: str
    ranges: Annotated[list[str], BeforeValidator(spelled_ranges)] = Field(default=[])
    encoding: str = ""

    def headline(self, context: ToolContext) -> str:
        return f"Read {self.path} {', '.join(self.ranges)}".rstrip()

    def effects(self, context: ToolContext) -> Effects:
        return Effects(reads=(context.workspace.resolve(self.path),))

    def run(self, context: ToolContext) -> ToolOutput:
        path = context.workspace.resolve(self.path)
        name, spans = context.workspace.display(path), parse_ranges(self.ranges)
        require_path(context.workspace, path, context.cancel)
        if path.is_dir():
            return _folder(context, path)
        with context.workspace.buffers.open(path) or open_regular(path, name) as opened:
            file = TextStream(opened, self.encoding)
            # Some PDFs are plain text, and whoever states an encoding wants that source.
            if not self.encoding and (media_type := sniff_document(path, file.start)):
                return show_document(context, path, media_type, spans)
            if file.is_text:
                cells = show_notebook(context, path, spans) if path.suffix == ".ipynb" else None
                return cells or show_text(context, path, spans, file)
            data = file.start + opened.read(IMAGE_BYTES + 1 - len(file.start))
        if picture := as_picture(data):
            return _image(context, name, picture)
        raise ToolError(f"{name} is a binary file ({byte_size(file.size)}), so it cannot be shown.")


def _folder(context: ToolContext, path: Path) -> ToolOutput:
    names, page = list_folder(context.workspace, path, outward=True), Page(context)
    for name in names[:_FOLDER_ENTRIES]:
        page.add(name)
    entries, left_out = counted(len(names), "entry", "entries"), len(names) - len(page.lines)
    advice = f" {left_out:,} are not shown: find them with glob." if left_out else ""
    text = page.text(f"A folder of {entries}.{advice}")
    return ToolOutput(text, summary=entries, data=ToolData(names_only=True))


def _image(context: ToolContext, name: str, picture: Picture) -> ToolOutput:
    if picture.problem:
        raise ToolError(f"The image {name} cannot be shown: {picture.problem}.")
    image = context.store_image(picture.data, picture.media_type, name)
    size = ", ".join(filter(None, [picture.change, byte_size(len(picture.data))]))
    return ToolOutput(f"{name} is an image ({size}).", images=(image,), summary=f"image, {size}")
