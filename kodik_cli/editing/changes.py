"""Changes to text files: planned in memory."""

import os
import re
from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from kodik_cli.editing.line_ends import wants_crlf
from kodik_cli.encoding import decode_utf8, guess_encoding
from kodik_cli.errors import ToolError
from kodik_cli.workspace.charsets import HOW_TO_STATE, decode_configured, decode_file
from kodik_cli.workspace.lines import open_regular
from kodik_cli.workspace.root import Workspace

EDIT_BYTES = 32 * 1024 * 1024
# Formats in which a file may name its own encoding, though it holds only ASCII so far.
_SELF_DECLARING = (".py", ".rb", ".xml", ".xsl", ".xsd", ".svg", ".html", ".htm")


class FileChange:
    def __init__(self, workspace: Workspace, path: Path, encoding: str = "") -> None:
        self.path, self.name = path, workspace.display(path)
        self._root = workspace.root
        # None for a file that does not exist yet.
        self.old_bytes = _read_for_editing(path, self.name)
        self._decode(encoding)
        self.text = self.old_text

    def restate(self, encoding: str) -> None:
        """For an edit that states the encoding after others of the file did not."""
        data = self.new_bytes() if self.guess else None
        self._decode(encoding)
        if data and (decoded := decode_file(self.path, data, encoding)):
            self.text = decoded.text

    def new_bytes(self) -> bytes:
        text = self.text or ""
        # A carriage return in the text was put there on purpose.
        if not self.old_bytes and "\n" in text and "\r" not in text and self._wants_crlf:
            text = text.replace("\n", "\r\n")
        if not self._is_stated:
            self._require_certain(text)
        if self._decoded.mark and not self._decoded.text.startswith("\ufeff"):
            text = text.removeprefix("\ufeff")
        try:
            return self._decoded.encode(text)
        except UnicodeEncodeError as error:
            character = text[error.start]
            raise ToolError(
                f"{self.name} is in {self._decoded.encoding}, which cannot hold {character} "
                f"(U+{ord(character):04X}). Use an escape or another character."
            ) from None

    @cached_property
    def _wants_crlf(self) -> bool:
        """Asked once, since the file joins its neighbours when it is written."""
        return wants_crlf(self._root, self.path, self.text or "")

    def _decode(self, encoding: str) -> None:
        data = self.old_bytes or b""
        decoded = decode_file(self.path, data, encoding)
        if decoded is None:
            raise ToolError(f"{self.name} is a binary file, and only text can be edited.")
        utf8 = None if data.isascii() or not encoding else decode_utf8(data)
        if utf8 and not utf8.guessed and decoded.encoding != "utf-8":
            raise ToolError(f"{self.name} is in UTF-8, not {encoding}. Leave `encoding` out.")
        if not data and not encoding:
            with suppress(ToolError):
                decoded = decode_configured(self.path, data) or decoded
        self._decoded, self._is_stated = decoded, bool(encoding)
        self.guess = decoded.encoding if decoded.guessed else None
        self.old_text = None if self.old_bytes is None else decoded.text

    def _require_certain(self, text: str) -> None:
        """What the file holds already goes back as the same bytes, whatever the encoding is."""
        doubt, data = self.guess, self.old_bytes or b""
        if text.isascii():
            return
        if not doubt and data.isascii() and b"\0" not in data:
            if configured := decode_configured(self.path, data):
                self._decoded = configured
            elif data and self.path.suffix in _SELF_DECLARING:
                doubt = guess_encoding(data)
                doubt = None if doubt in ("ascii", "utf-8") else doubt
        if doubt and _beyond_ascii(text) - _beyond_ascii(self._decoded.text):
            raise ToolError(
                f"The encoding of {self.name} is in doubt, so text beyond ASCII cannot be added. "
                f"{doubt} is only a guess: check it, or ask the user. {HOW_TO_STATE}"
            )


class Changes:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._files: dict[object, FileChange] = {}

    def file(self, path: str, encoding: str = "") -> FileChange:
        """The same change for every name of one file, hard links included."""
        real = self._workspace.resolve(path)
        key: object = real
        with suppress(OSError):
            status = real.stat()
            key = status.st_dev, status.st_ino
        if key not in self._files:
            self._files[key] = FileChange(self._workspace, real, encoding)
        elif encoding:
            self._files[key].restate(encoding)
        return self._files[key]

    def changed(self) -> list[FileChange]:
        return [file for file in self._files.values() if file.text != file.old_text]


def _beyond_ascii(text: str) -> Counter[str]:
    return Counter(re.findall(r"[^\0-\x7f]+", text))


def _read_for_editing(path: Path, name: str) -> bytes | None:
    try:
        file = open_regular(path, name)
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        parent = next(parent for parent in path.parents if parent.exists())
        raise ToolError(f"{name} cannot exist: {parent.name} is a file, not a folder.") from None
    with file:
        status = os.fstat(file.fileno())
        # Root may write anything, but the mode still says what the user wants.
        if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
            raise ToolError(f"{name} is read-only. Ask the user before making it writable.")
        if status.st_size > EDIT_BYTES:
            raise ToolError(f"{name} is over {EDIT_BYTES >> 20} MiB. Change it with a command.")
        return file.read()
