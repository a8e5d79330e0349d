"""Telling what attached bytes are: a picture, a document, text, or none of these."""

import re
from contextlib import suppress
from pathlib import Path

from kodik_cli.encoding import Decoded, decode_text
from kodik_cli.media.documents import sniff_document
from kodik_cli.media.images import IMAGE_BYTES, as_picture, sniff_image
from kodik_cli.media.scaling import Picture
from kodik_cli.text import valid_unicode

_SNIFFED_BYTES = 4096
_SVG = rb"(?:\xef\xbb\xbf)?\s*(?:<[?!][^>]*>\s*)*<svg[\s>]"


def read_picture(path: Path) -> Picture | None:
    """Reads the start of a file that is no picture, and no more of one than can be sent."""
    # A file that cannot be read is still mentioned: the agent learns why when it tries.
    with suppress(OSError), path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
        if re.match(_SVG, start):
            return Picture(start, "image/svg+xml", "it is SVG, which models take only as text")
        return as_picture(start + file.read(IMAGE_BYTES)) if sniff_image(start) else None
    return None


def document_type(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return sniff_document(path, file.read(_SNIFFED_BYTES))
    return None


def plain_text(data: bytes) -> bytes | None:
    """A program's output as UTF-8 with `\\n` endings and no colours. None when it is not text."""
    decoded = decode_text(data) or _without_nuls(data)
    if decoded is None:
        return None
    text = decoded.text.replace("\r\n", "\n")
    if "\x1b" in text or "\r" in text or "\b" in text:
        from kodik_cli.terminals.clean import clean_output

        text = clean_output(text)
    return valid_unicode(text).encode()


def _without_nuls(data: bytes) -> Decoded | None:
    """A NUL ends a line in `find -print0`, and a log gets a run of them when it is rotated."""
    decoded = decode_text(re.sub(rb"\0+\n?", b"\n", data))
    return decoded if decoded and not decoded.guessed and decoded.text.strip() else None
