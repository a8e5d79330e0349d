"""Bytes to text without loss, whichever way the file was saved."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from kodik_cli.errors import UsageError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
_WIDTHS = {"utf-32-le": 4, "utf-32-be": 4, "utf-16-le": 2, "utf-16-be": 2}
_SAMPLE = 8192
# The control codes that neither text nor terminal output has much use for.
_CONTROLS = bytes([*range(7), *range(14, 27), *range(28, 32)])


class Decoded(NamedTuple):
    """Text with its line endings as they were. `encode(text)` gives the original bytes back.

    A byte that is no character stands in `text` as a lone surrogate, as it does in a file name.
    Pass the text through `text.valid_unicode` before storing, sending or showing it.
    """

    text: str
    encoding: str = "utf-8"
    mark: bytes = b""
    # The odd bytes at the end of UTF-16 or UTF-32 that was cut off.
    remainder: bytes = b""
    # Nothing but the look of the bytes speaks for `encoding`.
    guessed: bool = False

    def encode(self, text: str) -> bytes:
        errors = "surrogatepass" if self.encoding in _WIDTHS else "surrogateescape"
        return self.mark + text.encode(self.encoding, errors) + self.remainder


def decode_text(data: bytes) -> Decoded | None:
    """None means that the data is not text."""
    for encoding, mark in MARKS.items():
        if data.startswith(mark):
            decoded = decode_as(data, encoding, mark)
            return decoded if decoded and not _is_noise(decoded.text) else None
    sample = data[:_SAMPLE]
    controls = len(sample) - len(sample.translate(None, _CONTROLS))
    is_plain = b"\0" not in data and controls <= max(2, len(sample) // 10)
    if is_plain and (decoded := decode_utf8(data)):
        return decoded
    guess = guess_encoding(_telling_lines(data) if is_plain else sample)
    if guess is None:
        return None
    decoded = decode_as(data, guess) or Decoded(data.decode(errors="surrogateescape"))
    return None if _is_noise(decoded.text) else decoded._replace(guessed=True)


def decode_utf8(data: bytes) -> Decoded | None:
    """Also when it is cut off, or has fewer stray bytes than sound ones beyond ASCII."""
    try:
        return Decoded(data.decode())
    except UnicodeDecodeError:
        text, used = codecs.utf_8_decode(data, "ignore", False)
    stray = used - len(text.encode())
    if used - len(text.encode("ascii", "ignore")) <= 2 * stray:
        return None
    return Decoded(data.decode(errors="surrogateescape"), guessed=stray > 0)


def decode_as(data: bytes, encoding: str, mark: bytes = b"") -> Decoded | None:
    """None unless encoding the text gives the same bytes again."""
    end = len(data) - len(data) % _WIDTHS.get(encoding, 1)
    errors = "surrogatepass" if encoding in _WIDTHS else "surrogateescape"
    try:
        decoded = Decoded(
            data[len(mark) : end].decode(encoding, errors), encoding, mark, data[end:]
        )
        # Some East Asian encodings have two spellings of one character.
        return decoded if decoded.encode(decoded.text) == data else None
    except (UnicodeError, LookupError):
        return None


def guess_encoding(data: bytes) -> str | None:
    from chardet import EncodingEra, detect

    # On a few words, the code pages of old Macs and mainframes would win over their common kin.
    era = EncodingEra.MODERN_WEB | EncodingEra.LEGACY_ISO | EncodingEra.DOS
    name = detect(data, encoding_era=era, prefer_superset=False)["encoding"]
    return name and codecs.lookup(name).name


def guess_note(encoding: str) -> str:
    return f"The encoding, {encoding}, is a guess."


def read_text(path: Path) -> str:
    """A file that a person wrote, with `\\n` line endings, for reading and not for writing back."""
    decoded = decode_text(path.read_bytes())
    if decoded is None:
        raise UsageError(f"{path} is not a text file.")
    text = decoded.text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def _telling_lines(data: bytes) -> bytes:
    """Source code is mostly ASCII, which drowns the rest. Its first lines may name the encoding."""
    lines = data.splitlines()
    return b"\n".join([*lines[:2], *(line for line in lines[2:] if not line.isascii())])


def _is_noise(text: str) -> bool:
    return "\0" in text or len(re.findall("[\ud800-\udbff]", text[:_SAMPLE])) > 2
