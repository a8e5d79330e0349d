"""Reading a text file of any size line by line, in bounded memory."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from kodik_cli.encoding import MARKS, Decoded, decode_as, decode_text, decode_utf8
from kodik_cli.errors import ToolError
from kodik_cli.text import valid_unicode

HOW_TO_STATE = "State it with the `encoding` argument, or with `charset` in .editorconfig."
_SPELLINGS = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}

# Also the length past which a line is cut.
BLOCK_BYTES = 4 * 1024 * 1024


def decode_file(path: Path, data: bytes, stated: str = "") -> Decoded | None:
    """Return the text, or None if it is none. A byte-order mark outranks any statement."""
    if stated and not data.startswith(tuple(MARKS.values())):
        if (decoded := _decode_stated(data, stated)) is None:
            raise ToolError(f"{path.name} is not text in {stated}.")
        return decoded
    decoded = decode_text(data)
    if decoded is None or decoded.guessed:
        with suppress(ToolError):
            return decode_configured(path, data) or decoded
    return decoded


def decode_configured(path: Path, data: bytes) -> Decoded | None:
    """Decode by `.editorconfig` if the data fits, since `[*]` also matches foreign files."""
    import editorconfig

    try:
        charset = editorconfig.get_properties(str(path)).get("charset", "unset")
    except (editorconfig.EditorConfigError, ValueError, re.error, RecursionError) as error:
        raise ToolError(
            f"The .editorconfig for {path.name} is not valid UTF-8 INI ({error}). "
            "Mend it, or give the `encoding` argument."
        ) from None
    decoded = None if charset in ("unset", "") else _decode_stated(data, charset.strip("\"'"))
    if decoded is None or valid_unicode(decoded.text) != decoded.text:
        return None
    # Nearly any bytes decode as UTF-16, but real text in it has NULs.
    is_wide = len("\n".encode(decoded.encoding)) > 1
    return decoded if not data or is_wide == (b"\0" in data) else None


def _decode_stated(data: bytes, stated: str) -> Decoded | None:
    try:
        name = codecs.lookup(stated.lower().replace("-bom", "-sig")).name
        "".encode(name)
    except (LookupError, ValueError):
        raise ToolError(f"{stated!r} is no known encoding. Name one such as cp1251.") from None
    encoding = _SPELLINGS.get(name, name)
    if not data and name != "utf-8":
        return Decoded("", encoding, MARKS.get(encoding, b""))
    decoded = decode_as(data, encoding) if encoding != "utf-8" or decode_utf8(data) else None
    return decoded if decoded and "\0" not in decoded.text else None


def open_regular(path: Path | str, name: str) -> BinaryIO:
    """Open a file. A pipe or a device is refused unopened, since reading one may never end."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "a pipe, socket or device"
        raise ToolError(f"{name} is {kind}, not a file.")
    return open(path, "rb")


class TextStream:
    """An open file, judged by its first block."""

    def __init__(self, file: BinaryIO, encoding: str = "") -> None:
        self._file = file
        self.size = os.fstat(file.fileno()).st_size
        # A small file is spared a large buffer. Some, as in /proc, claim a size of 0.
        self.start = file.read(min(self.size, BLOCK_BYTES) or BLOCK_BYTES)
        self.is_small = len(self.start) < BLOCK_BYTES
        self._decoded = decode_file(Path(file.name), self.start, encoding)
        self.is_text = self._decoded is not None
        self.guess = self._decoded.encoding if self._decoded and self._decoded.guessed else None

    def blocks(self) -> Iterator[str]:
        """Yield runs of whole lines, joined by `\n`. A binary file has none."""
        if self._decoded is None or not self._decoded.text:
            return
        if self.is_small:
            text = self._decoded.text
            yield (text.replace("\r\n", "\n") if "\r" in text else text).removesuffix("\n")
            return
        decoder = codecs.getincrementaldecoder(self._decoded.encoding)("replace")
        data, unfinished = self.start[len(self._decoded.mark) :], ""
        while data:
            text, newline, rest = (unfinished + decoder.decode(data)).rpartition("\n")
            if newline:
                yield text.replace("\r\n", "\n").removesuffix("\r")
            data, unfinished = self._file.read(BLOCK_BYTES), rest[:BLOCK_BYTES]
        if unfinished:
            yield unfinished


def read_blocks(path: Path | str) -> Iterator[str]:
    with open_regular(path, str(path)) as file:
        yield from TextStream(file).blocks()


def numbered(number: int, line: str) -> str:
    """Return how a line of a file is shown to the model. A tab here would pass for indentation."""
    return f"{number}|{line}"
