"""The program that reads a document for `documents.py`, and prints its pages as JSON.

It runs apart because a parser can neither be interrupted nor kept from crashing on a bad file,
and PDFium must not be shared between threads. A failure's last line says why.
"""

import json
import re
import resource
import signal
import sys
import zipfile
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from itertools import chain

from kodik_cli.media.documents import COMPOUND_FILE, PDF, TIMEOUT_SECONDS

_MEMORY_BYTES = 2 * 1024**3
_PICTURE_SIDE = 1600
# mammoth holds all of the markup as a tree, in some forty times its size.
_MARKUP_BYTES = 20 * 1024 * 1024
# A DOCX is laid out by the program that shows it, so its pages here are only about as long.
_PAGE_CHARACTERS = 4000
_STAMP_CHARACTERS = 100
_DAMAGED = "it is cut off or damaged"


# The number of pages, and what gives a page's text and JPEG from its index and whether to draw.
Pages = tuple[int, Callable[[int, bool], tuple[str, bytes]]]


def _open_pdf(path: str) -> Pages:
    from pypdfium2 import PdfDocument, PdfiumError, raw

    try:
        document = PdfDocument(path)
    except PdfiumError as error:
        locks = (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        sys.exit("it needs a password" if error.err_code in locks else _DAMAGED)
    document.init_forms()

    def read(index: int, draws: bool) -> tuple[str, bytes]:
        try:
            if document.formenv:
                # What was typed into a form becomes text of the page, in memory only.
                document[index].flatten()
            page, buffer = document[index], BytesIO()
            text = page.get_textpage().get_text_range()
        except PdfiumError:
            return "[This page is damaged.]", b""
        # PDFium marks the hyphen of a word that it has joined across two lines.
        text = re.sub("[\0\2\ufffe]", "", re.sub(r"\r\n?", "\n", text)).strip()
        # Draw a page with no text, or with an image and only a line such as a scanner's stamp.
        objects = page.get_objects([raw.FPDF_PAGEOBJ_IMAGE] if text else None)
        if draws and len(text) <= _STAMP_CHARACTERS and next(objects, None) is not None:
            bitmap = page.render(scale=_PICTURE_SIDE / max(page.get_size()))
            bitmap.to_pil().convert("RGB").save(buffer, "jpeg")
        return text, buffer.getvalue()

    return len(document), read


def _open_docx(path: str) -> Pages:
    import mammoth
    from markdownify import markdownify

    with open(path, "rb") as file:
        if file.read(len(COMPOUND_FILE)) == COMPOUND_FILE:
            sys.exit("it needs a password, or is in Word's old format. Save it as plain DOCX")
        parts = zipfile.ZipFile(file).infolist()
        markup = (part for part in parts if part.filename.endswith((".xml", ".rels")))
        if sum(part.file_size for part in markup) > _MARKUP_BYTES:
            sys.exit(f"its text and markup unpack to over {_MARKUP_BYTES >> 20} MiB")
        html = mammoth.convert_to_html(
            file,
            style_map="br[type='page'] => hr\ncomment-reference => sup",
            convert_image=mammoth.images.img_element(lambda _: {"src": "image"}),
        ).value
    # A character for private use carries each page break through the conversion.
    text = markdownify(
        html.replace("<hr />", "\U0010fffd"),
        heading_style="ATX",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    pages = [page for part in text.split("\U0010fffd") for page in _paginate(part)]
    return len(pages), lambda index, draws: (pages[index].strip(), b"")


def _paginate(text: str) -> list[str]:
    """Cut between lines, or failing that between words."""
    most = f"{{1,{_PAGE_CHARACTERS}}}"
    return re.findall(rf"(?s).{most}(?:\n|\Z)|.{most} |.{most}", text.strip()) or [""]


def _extract(path: str, kind: str, spans: list[list[int]], room: int, pictures: int) -> object:
    total, read = _open_pdf(path) if kind == PDF else _open_docx(path)
    pages = []
    for number in chain(*(range(start, min(stop, total + 1)) for start, stop in spans)):
        text, picture = read(number - 1, pictures > 0)
        pages.append((number, text, b64encode(picture).decode()))
        # Even an empty page takes a heading.
        room -= len(text) + len(f"[page {number}]")
        pictures -= bool(picture)
        if room <= 0 or (picture and not pictures):
            break
    return total, pages


def _main(request: str) -> None:
    # The alarm ends a runaway parser, also when kodik is no longer there to do it.
    signal.alarm(TIMEOUT_SECONDS)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    try:
        json.dump(_extract(*json.loads(request)), sys.stdout)
    except MemoryError:
        sys.exit("it takes too much memory")
    except ImportError:
        raise
    except Exception:
        # The parsers raise whatever a broken file happens to cause.
        sys.exit(_DAMAGED)


if __name__ == "__main__":
    _main(sys.argv[1])
