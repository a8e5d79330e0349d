"""PDF and DOCX files: telling one by its bytes, and getting the text of its pages."""

import json
from base64 import b64decode
from pathlib import Path
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError
from kodik_cli.processes.programs import python_command, run

PDF = "application/pdf"
DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
TIMEOUT_SECONDS = 60
_DOCX_SUFFIXES = (".docx", ".docm", ".dotx")
DOCUMENT_SUFFIXES = (".pdf", *_DOCX_SUFFIXES)
# The container of Word's old format, and of a DOCX that has a password.
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


class DocumentError(ToolError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} cannot be read: {reason}.")
        self.reason = reason


class DocumentPage(NamedTuple):
    number: int
    text: str
    # A JPEG of a page that has little or no text, as in a scan.
    picture: bytes | None


class Document(NamedTuple):
    total: int
    pages: list[DocumentPage]


def sniff_document(path: Path, start: bytes) -> str | None:
    """Return the media type of a file that begins with `start`, or None if it is no document."""
    suffix = path.suffix.lower()
    # Readers of PDF put up with some bytes before the header.
    if start.startswith(b"%PDF-") or (suffix == ".pdf" and b"%PDF-" in start[:1024]):
        return PDF
    if start.startswith(b"PK\3\4") and (suffix in _DOCX_SUFFIXES or b"word/document" in start):
        return DOCX
    return DOCX if start.startswith(COMPOUND_FILE) and suffix in (".doc", *_DOCX_SUFFIXES) else None


def read_document(
    path: Path, kind: str, spans: list[range], cancel: CancelToken, *, room: int, pictures: int = 0
) -> Document:
    """Read the pages in `spans`, up to the one that fills `room` characters or the last picture."""
    wanted = [[span.start, span.stop] for span in spans]
    request = json.dumps([str(path), kind, wanted, room, pictures])
    ended = run(python_command("kodik_cli.media.extraction", request), cancel=cancel)
    if ended.returncode < 0:
        raise DocumentError(path.name, f"its reader crashed or took over {TIMEOUT_SECONDS} s")
    if ended.returncode:
        cause = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise DocumentError(path.name, cause)
    total, printed = json.loads(ended.stdout)
    pages = [DocumentPage(number, text, b64decode(jpeg) or None) for number, text, jpeg in printed]
    return Document(total, pages)
