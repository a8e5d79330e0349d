"""A PDF or DOCX file as `read_file` shows it: by pages, and a scanned page as a picture."""

from pathlib import Path

from kodik_cli.errors import ToolError
from kodik_cli.media.documents import DocumentPage, read_document
from kodik_cli.messages import Image, ToolOutput
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.text import counted, head
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.files.page import Page
from kodik_cli.tools.files.ranges import remaining

_MOST_PICTURES = 4


def show_document(
    context: ToolContext, path: Path, media_type: str, spans: list[range]
) -> ToolOutput:
    result = Page(context)
    total, pages = read_document(
        path, media_type, spans, context.cancel, room=result.room, pictures=_MOST_PICTURES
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
        _stored(context, page.picture, f"{name}, page {page.number}")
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


def _stored(context: ToolContext, jpeg: bytes, name: str) -> Image:
    context.profile.create()
    return Image(BlobStore(context.profile.blobs).put(jpeg), "image/jpeg", name)
