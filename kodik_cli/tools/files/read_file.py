from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from kodik_cli.errors import ToolError
from kodik_cli.media.documents import sniff_document
from kodik_cli.media.images import IMAGE_BYTES, as_picture
from kodik_cli.media.scaling import Picture
from kodik_cli.messages import Image, ToolData, ToolOutput
from kodik_cli.ports import Effects
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.text import byte_size, counted
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.definition import Traits
from kodik_cli.tools.files.document_view import show_document
from kodik_cli.tools.files.notebook_view import show_notebook
from kodik_cli.tools.files.page import Page
from kodik_cli.tools.files.ranges import parse_ranges, spelled_ranges
from kodik_cli.tools.files.text_view import show_text
from kodik_cli.workspace.lines import TextStream, open_regular
from kodik_cli.workspace.listing import list_folder
from kodik_cli.workspace.missing import require_path

_FOLDER_ENTRIES = 200


class ReadFile(Tool):
    """Read text, an image, PDF, DOCX or notebook, or list a folder. Lines come as NUMBER|text."""

    traits = Traits("read")

    path: str
    ranges: Annotated[list[str], BeforeValidator(spelled_ranges)] = Field(
        default=[], description='Lines, cells or pages, from 1: ["10-50"]. Default: all.'
    )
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
        with open_regular(path, name) as opened:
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
    names, page = list_folder(context.workspace, path), Page(context)
    for name in names[:_FOLDER_ENTRIES]:
        page.add(name)
    entries, left_out = counted(len(names), "entry", "entries"), len(names) - len(page.lines)
    advice = f" {left_out:,} are not shown: find them with glob." if left_out else ""
    return ToolOutput(
        page.text(f"A folder of {entries}.{advice}"),
        summary=entries,
        data=ToolData(names_only=True),
    )


def _image(context: ToolContext, name: str, picture: Picture) -> ToolOutput:
    if picture.problem:
        raise ToolError(f"The image {name} cannot be shown: {picture.problem}.")
    context.profile.create()
    image = Image(BlobStore(context.profile.blobs).put(picture.data), picture.media_type, name)
    size = ", ".join(filter(None, [picture.change, byte_size(len(picture.data))]))
    return ToolOutput(f"{name} is an image ({size}).", images=(image,), summary=f"image, {size}")
