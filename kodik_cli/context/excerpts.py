"""The content of attachments: its kind, the parts that are sent, and where it waits."""

import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kodik_cli.encoding import decode_text
from kodik_cli.errors import UsageError
from kodik_cli.profile.blobs import BlobStore, digest_of
from kodik_cli.profile.paths import Profile
from kodik_cli.terminals.clean import clean_output
from kodik_cli.text import counted, valid_unicode
from kodik_cli.workspace.lines import TextStream

MAX_LINES = 400
TERMINAL_LINES = 200
TERMINAL_BYTES = 32 * 1024
DENIED = ".kodikignore denies it"

# A dry run may write nothing, so what it captures stays in the process.
_unstored: dict[str, bytes] = {}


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


def keep(profile: Profile, content: str | bytes, *, store: bool) -> str:
    data = valid_unicode(content).encode() if isinstance(content, str) else content
    if store:
        profile.create()
        return BlobStore(profile.blobs).put(data)
    _unstored[digest := digest_of(data)] = data
    return digest


def fetch(profile: Profile, digest: str) -> bytes:
    return _unstored[digest] if digest in _unstored else BlobStore(profile.blobs).get(digest)


def plain_text(data: bytes) -> str | None:
    """Return a program's output with `\\n` endings and no colours, or None if not text."""
    if not (decoded := decode_text(data)):
        # NULs may be line ends, as `find -print0` and a rotated log have them.
        decoded = decode_text(re.sub(rb"\0+\n?", b"\n", data))
        if not decoded or decoded.guessed or not decoded.text.strip():
            return None
    text = decoded.text.replace("\r\n", "\n")
    if "\x1b" in text or "\r" in text or "\b" in text:
        text = clean_output(text)
    return text
