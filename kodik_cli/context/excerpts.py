"""The content of attachments: its kind, the parts that are sent, and where it waits."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kodik_cli.encoding import Decoded, decode_text
from kodik_cli.errors import UsageError
from kodik_cli.media.documents import sniff_document
from kodik_cli.media.images import IMAGE_BYTES, Picture, as_picture, sniff_image
from kodik_cli.profile.blobs import BlobStore, digest_of
from kodik_cli.profile.paths import Profile
from kodik_cli.terminals.clean import clean_output
from kodik_cli.text import counted, valid_unicode
from kodik_cli.workspace.lines import TextStream
from kodik_cli.workspace.listing import list_folder
from kodik_cli.workspace.root import Workspace

MAX_LINES = 400
TERMINAL_LINES = 200
TERMINAL_BYTES = 32 * 1024
DENIED = ".kodikignore denies it"

# A dry run may write nothing, so what it captures stays in the process.
_unstored: dict[str, bytes] = {}

_SNIFFED_BYTES = 4096
_SVG = rb"(?:\xef\xbb\xbf)?\s*(?:<[?!][^>]*>\s*)*<svg[\s>]"


class Excerpt(NamedTuple):
    # At most MAX_LINES, from the range's first.
    lines: list[str]
    # The range's last line, or the file's if that comes sooner.
    last: int
    # The encoding, if it is only guessed.
    guess: str | None


def read_range(path: Path, name: str, first: int, last: int) -> Excerpt:
    if path.is_dir():
        raise UsageError(f"{name} is a folder, and has no lines. Leave the range out.")
    if not 1 <= first <= last:
        raise UsageError(f"{name}: lines {first}-{last} are no range. Count from 1, lower first.")
    lines: list[str] = []
    number = 0
    with path.open("rb") as file:
        stream = TextStream(file)
        if not stream.is_text:
            raise UsageError(f"{name} is not text, and has no lines. Leave the range out.")
        every_line = (line for block in stream.blocks() for line in block.split("\n"))
        for number, line in enumerate(islice(every_line, last), 1):
            if first <= number < first + MAX_LINES:
                lines.append(line)
    if number < first:
        raise UsageError(f"{name} has {counted(number, 'line')}, so there is no line {first}.")
    return Excerpt(lines, number, stream.guess)


def nearest_entries(workspace: Workspace, folder: Path) -> Iterator[str]:
    """Yield what is beneath a folder, level by level and only as far as it is asked for."""
    waiting = deque([""])
    while waiting:
        parent = waiting.popleft()
        for name in list_folder(workspace, folder / parent):
            yield parent + name
            if name.endswith("/") and not os.path.islink(folder / parent / name):
                waiting.append(parent + name)


def keep(profile: Profile, data: bytes, *, store: bool) -> str:
    if store:
        profile.create()
        return BlobStore(profile.blobs).put(data)
    digest = digest_of(data)
    _unstored[digest] = data
    return digest


def fetch(profile: Profile, digest: str) -> bytes:
    return _unstored[digest] if digest in _unstored else BlobStore(profile.blobs).get(digest)


def read_picture(path: Path) -> Picture | None:
    """Return the file as a picture if it is one, reading no more than it takes to tell or send."""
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
    """Return a program's output as UTF-8 with `\\n` endings and no colours, or None if not text."""
    decoded = decode_text(data) or _without_nuls(data)
    if decoded is None:
        return None
    text = decoded.text.replace("\r\n", "\n")
    if "\x1b" in text or "\r" in text or "\b" in text:
        text = clean_output(text)
    return valid_unicode(text).encode()


def _without_nuls(data: bytes) -> Decoded | None:
    """Decode with NULs as line ends, as `find -print0` and a rotated log have them."""
    decoded = decode_text(re.sub(rb"\0+\n?", b"\n", data))
    return decoded if decoded and not decoded.guessed and decoded.text.strip() else None
