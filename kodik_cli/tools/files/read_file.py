import re
from collections.abc import Iterable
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
from kodik_cli.text import byte_size, counted, head, tail, valid_unicode
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.files.text_view import Page, parse_ranges, rest_note, show_text, spelled_ranges
from kodik_cli.workspace.lines import TextStream, open_regular
from kodik_cli.workspace.listing import list_folder, require_path

_MAX_PICTURES = 4
_OUTPUT_BYTES = 2000
_FOLDER_ENTRIES = 200


def _fit(
    page: Page, parts: Iterable[tuple[int, str]], noun: str, spans: list[range], total: int
) -> tuple[list[int], str]:
    """Add whole pages or cells, or else the start of one. Return their numbers, and a note."""
    shown, note = list[int](), ""
    for number, text in parts:
        start, kept = len(page.lines), head(valid_unicode(text), max(page.room - 1, 0))
        is_whole = page.extend(kept.split("\n")) and len(kept) == len(text)
        if shown and not is_whole:
            del page.lines[start:]
            break
        shown.append(number)
        if not is_whole:
            note = f" {noun} {number} is too long to show whole: see the rest with a command."
            break
    return shown, note + rest_note(spans, shown[-1] + 1 if shown else None, total)


def _document(context: ToolContext, path: Path, media_type: str, spans: list[range]) -> ToolOutput:
    result, name = Page(context), context.workspace.display(path)
    total, pages = read_document(
        path, media_type, spans, context.cancel, room=result.room, pictures=_MAX_PICTURES
    )
    extent = f"The document has {counted(total, 'page')}."
    if not pages:
        raise ToolError(f"Page {spans[0].start} is past the end. {extent}")
    shown, note = _fit(result, ((p.number, _page_text(p)) for p in pages), "Page", spans, total)
    images = tuple(
        context.store_image(page.picture, "image/jpeg", f"{name}, page {page.number}")
        for page in pages[: len(shown)]
        if page.picture
    )
    summary = counted(len(shown), "page")
    return ToolOutput(result.text(extent + note), images=images, summary=summary)


def _page_text(page: DocumentPage) -> str:
    remark = ": it comes as an image" if page.picture else "" if page.text else ": empty"
    return f"[page {page.number}{remark}]\n{page.text}".rstrip()


def _notebook(context: ToolContext, path: Path, spans: list[range]) -> ToolOutput | None:
    """Show a notebook's cells, or return None if it is broken or too large to parse."""
    if path.suffix != ".ipynb" or path.stat().st_size > EDIT_BYTES:
        return None
    try:
        cells = Notebook(read_text(path)).cells
    except KodikError:
        return None
    page, count = Page(context), counted(len(cells), "cell")
    wanted = [number for span in spans for number in span[: len(cells)] if number <= len(cells)]
    if cells and not wanted:
        raise ToolError(f"Cell {spans[0].start} is past the end. The notebook has {count}.")
    texts = ((number, _cell_text(number, cells[number - 1])) for number in wanted)
    _, note = _fit(page, texts, "Cell", spans, len(cells))
    return ToolOutput(page.text(f"The notebook has {count}.{note}"), summary=count)


def _cell_text(number: int, cell: Cell) -> str:
    source = f"[cell {number}: {cell.get('cell_type')}]\n{joined(cell.get('source'))}"
    outputs = cell.get("outputs")
    if not (outputs and isinstance(outputs, list)):
        return source
    text = "\n".join(_output_text(item).rstrip() for item in outputs if isinstance(item, dict))
    text = re.sub("\x1b\\[[0-9;]*[A-Za-z]", "", text)
    if len(text) > _OUTPUT_BYTES:
        text = f"{head(text, _OUTPUT_BYTES // 2)}\n…\n{tail(text, _OUTPUT_BYTES // 2)}"
    return f"{source}\n[output of cell {number}]\n{text}"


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
                return _document(context, path, media_type, spans)
            if file.is_text:
                return _notebook(context, path, spans) or show_text(context, path, spans, file)
            data = file.start + opened.read(IMAGE_BYTES + 1 - len(file.start))
        if picture := as_picture(data):
            return _image(context, name, picture)
        raise ToolError(f"{name} is a binary file ({byte_size(file.size)}), so it cannot be shown.")


def _folder(context: ToolContext, path: Path) -> ToolOutput:
    names, page = list_folder(context.workspace, path, outward=True), Page(context)
    page.extend(names[:_FOLDER_ENTRIES])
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
