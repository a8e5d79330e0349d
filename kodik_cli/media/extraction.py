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
_DAMAGED_PAGE = "[This page is damaged.]"
_DAMAGED = "it is cut off or damaged"


class _Pdf:
    def __init__(self, path: str) -> None:
        import pypdfium2

        try:
            self._document = pypdfium2.PdfDocument(path)
        except pypdfium2.PdfiumError as error:
            locks = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
            sys.exit("it needs a password" if error.err_code in locks else _DAMAGED)
        self._document.init_forms()
        self.total = len(self._document)

    def text(self, index: int) -> str:
        from pypdfium2 import PdfiumError

        try:
            if self._document.formenv:
                # What was typed into a form becomes text of the page, in memory only.
                self._document[index].flatten()
            text: str = self._document[index].get_textpage().get_text_range()
        except PdfiumError:
            return _DAMAGED_PAGE
        # PDFium marks the hyphen of a word that it has joined across two lines.
        return re.sub("[\0\2\ufffe]", "", re.sub(r"\r\n?", "\n", text))

    def picture(self, index: int, text: str) -> bytes:
        """Draw a page with no text, or with an image and only a line such as a scanner's stamp."""
        from pypdfium2 import raw

        if len(text) > _STAMP_CHARACTERS or text == _DAMAGED_PAGE:
            return b""
        page, buffer = self._document[index], BytesIO()
        if next(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE] if text else None), None) is not None:
            bitmap = page.render(scale=_PICTURE_SIDE / max(page.get_size()))
            bitmap.to_pil().convert("RGB").save(buffer, "jpeg")
        return buffer.getvalue()


class _Docx:
    def __init__(self, path: str) -> None:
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
        self._pages = [page for part in text.split("\U0010fffd") for page in _paginate(part)]
        self.total = len(self._pages)

    def text(self, index: int) -> str:
        return self._pages[index]

    def picture(self, index: int, text: str) -> bytes:
        return b""


def _paginate(text: str) -> list[str]:
    """Cut between lines, or failing that between words."""
    most = f"{{1,{_PAGE_CHARACTERS}}}"
    return re.findall(rf"(?s).{most}(?:\n|\Z)|.{most} |.{most}", text.strip()) or [""]


def _extract(
    path: str, media_type: str, spans: list[list[int]], room: int, pictures: int
) -> object:
    document = _Pdf(path) if media_type == PDF else _Docx(path)
    pages = []
    for number in chain(*(range(start, min(stop, document.total + 1)) for start, stop in spans)):
        text = document.text(number - 1).strip()
        picture = document.picture(number - 1, text) if pictures else b""
        pages.append((number, text, b64encode(picture).decode()))
        # Even an empty page takes a heading.
        room -= len(text) + len(f"[page {number}]")
        pictures -= bool(picture)
        if room <= 0 or (picture and not pictures):
            break
    return document.total, pages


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
