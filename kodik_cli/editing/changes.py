"""Changes to text files, planned in memory with each file's encoding and line endings."""

import os
import re
from collections import Counter
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from kodik_cli.encoding import decode_utf8, guess_encoding
from kodik_cli.errors import ToolError
from kodik_cli.workspace.git.query import query_git
from kodik_cli.workspace.lines import HOW_TO_STATE, decode_configured, decode_file, open_regular
from kodik_cli.workspace.listing import scan_folder
from kodik_cli.workspace.root import Workspace

_MAX_NEIGHBOURS = 12
_SAMPLE_BYTES = 4096
# These have CRLF in any project, and say nothing about files of other kinds.
_WINDOWS_ONLY = (".bat", ".cmd", ".sln", ".ps1", ".csv")

EDIT_BYTES = 32 * 1024 * 1024
# Formats in which a file may name its own encoding, though it holds only ASCII so far.
_SELF_DECLARING = (".py", ".rb", ".xml", ".xsl", ".xsd", ".svg", ".html", ".htm")


def wants_crlf(root: Path, path: Path, text: str) -> bool:
    """Choose by `.gitattributes`, as a checkout would, else `.editorconfig`, else nearby files."""
    folders = [folder for folder in path.parents if folder.is_relative_to(root)] or [path.parent]
    if stated := _by_gitattributes(folders, path) or _by_editorconfig(path):
        return stated == "crlf"
    # A carriage return breaks a script, so no guess may put one there.
    is_script = text.startswith("#!") or path.suffix in (".sh", ".bash")
    return not is_script and _by_neighbours(folders, path.suffix)


def _by_editorconfig(path: Path) -> str | None:
    import editorconfig

    with suppress(editorconfig.EditorConfigError, ValueError, re.error):
        stated = editorconfig.get_properties(str(path)).get("end_of_line", "").strip("\"'")
        return stated if stated in ("lf", "crlf") else None
    return None


def _by_gitattributes(folders: list[Path], path: Path) -> str | None:
    if not any(os.path.isfile(folder / ".gitattributes") for folder in folders):
        return None
    # From the nearest folder, so that a submodule answers for its own files.
    nearest = next(folder for folder in folders if folder.is_dir())
    output = query_git(nearest, "check-attr", "-z", "text", "eol", "--", str(path)) or b""
    text, eol = os.fsdecode(output).split("\0")[2::3] or ("", "")
    return eol if text != "unset" and eol in ("lf", "crlf") else None


def _by_neighbours(folders: list[Path], suffix: str) -> bool:
    """Let the nearest files of the same kind decide, or else the nearest of any kind."""
    listed = [[folder / name for name in scan_folder(str(folder)).files] for folder in folders]
    alike = [[file for file in files if file.suffix == suffix] for files in listed]
    others = [[file for file in files if file.suffix not in _WINDOWS_ONLY] for files in listed]
    for files in (*alike, *others):
        votes = [vote for file in islice(sorted(files), _MAX_NEIGHBOURS) if (vote := _vote(file))]
        if votes:
            return sum(votes) > 0
    return False


def _vote(path: Path) -> int:
    """Return 1 for CRLF, -1 for LF, and 0 for a file that is binary, unreadable or of one line."""
    with suppress(OSError, ToolError), open_regular(path, path.name) as file:
        sample = file.read(_SAMPLE_BYTES)
        if b"\n" in sample and b"\0" not in sample:
            return 1 if 2 * sample.count(b"\r\n") > sample.count(b"\n") else -1
    return 0


class FileChange:
    def __init__(self, workspace: Workspace, path: Path, encoding: str = "") -> None:
        self.path, self.name = path, workspace.display(path)
        self._root = workspace.root
        # None for a file that does not exist yet.
        self.old_bytes = _read_for_editing(path, self.name)
        if unsaved := workspace.buffers.open(path):
            with unsaved:
                self.old_bytes = unsaved.read()
        self._decode(encoding)
        self.text = self.old_text
        # The file that this one was moved from, or else itself.
        self.origin = self

    def restate(self, encoding: str) -> None:
        """Take the encoding from an edit that states it after others of the file did not."""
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
        """Choose the line ends once, since the file joins its neighbours when it is written."""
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
        """Refuse new text that a guessed encoding may spoil. Old text keeps its bytes anyway."""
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
        """Return the same change for every name of one file, hard links included."""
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
