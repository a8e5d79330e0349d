"""The terminals that `@terminal:` can name: recorded ones, the agent's own, and tmux's panes."""

import codecs
import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import closing_descriptor, write_atomically
from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.processes.programs import run
from kodik_cli.profile.locks import is_locked, try_lock
from kodik_cli.profile.paths import Profile
from kodik_cli.text import tail

_FORMAT = (
    "#{pane_id}\t#{window_id}\t#{window_activity}\t#{pane_active}\t#{automatic-rename}\t#{host}\t"
    "#{window_name}\t#{pane_title}"
)
_TMUX_SECONDS = 2

# A buffer that grows to twice this size is cut back to it.
KEPT_BYTES = 512 * 1024
SUFFIXES = {"recorded": ".log", "agent": ".job"}

KEPT_AGENT_BUFFERS = 20
_NAME_BYTES = 240


class Pane(NamedTuple):
    id: str
    updated_at: float


def tmux_panes() -> dict[str, Pane]:
    """Return the panes by name. Of several with one name, the nearest to kodik's own wins."""
    listing = (_tmux("list-panes", "-a", "-F", _FORMAT) or b"").decode(errors="replace")
    rows = [row for line in listing.split("\n") if len(row := line.split("\t", 7)) == 8]
    own = os.environ.get("TMUX_PANE")
    own_window = next((row[1] for row in rows if row[0] == own), None)

    def rank(row: list[str]) -> tuple[bool, bool, int, str]:
        pane_id, window_id, activity, is_active, is_automatic, *_ = row
        # In a split window that was named by hand, the name is meant for the other pane.
        is_near, is_meant = window_id == own_window, (pane_id == own) == (is_automatic == "1")
        return is_near, is_near and is_meant, int(activity), is_active

    found: dict[str, Pane] = {}
    rows.sort(key=rank, reverse=True)
    for pane_id, _, activity, _, is_automatic, host, window, title in rows:
        # The host's name is the title of a pane that was given none.
        names = [window, "" if title == host else title]
        if pane_id == own and is_automatic == "1":
            # tmux names such a window after its shell, until kodik starts there.
            names.append(os.path.basename(os.environ.get("SHELL", "")))
        for name in filter(None, map(normal_name, names)):
            found.setdefault(name, Pane(pane_id, int(activity)))
    return found


def _tmux(*arguments: str) -> bytes | None:
    default = f"{os.environ.get('TMUX_TMPDIR') or '/tmp'}/tmux-{os.getuid()}/default"
    # Most users run no tmux, and completion should not pay for a process to learn that.
    if os.path.exists(os.environ.get("TMUX", "").split(",")[0] or default):
        with suppress(OSError):
            ended = run(["tmux", "-u", *arguments], timeout=_TMUX_SECONDS, environment=os.environ)
            return None if ended.returncode else ended.stdout
    return None


class TerminalText(NamedTuple):
    text: str
    truncated: bool

    def last(self, lines: int, size: int) -> "TerminalText":
        text = tail("\n".join(self.text.split("\n")[-lines:]), size)
        return TerminalText(text, self.truncated or text != self.text)


class Buffer(NamedTuple):
    name: str
    source: str
    path: Path
    updated_at: float


def list_terminals(profile: Profile) -> list[str]:
    """Return their names, with the most recently written first and tmux's last."""
    names = [buffer.name for buffer in list_buffers(profile)]
    return list(dict.fromkeys([*names, *tmux_panes()]))


def read_terminal(profile: Profile, name: str, lines: int, size: int) -> TerminalText | None:
    """Return the last `lines` lines within `size` bytes, or None if there is no such name."""
    from kodik_cli.terminals.clean import clean_output, decode_output

    data = _read(profile, name, lines)
    if data is None:
        return None
    whole = clean_output(decode_output(data)).rstrip().lstrip("\n")
    return TerminalText(whole, len(data) >= KEPT_BYTES).last(lines, size)


def list_buffers(profile: Profile) -> list[Buffer]:
    buffers = []
    for source, suffix in SUFFIXES.items():
        for path in profile.terminals.glob(f"*{suffix}"):
            name = path.name.removesuffix(suffix).replace("%2F", "/").replace("%25", "%")
            with suppress(FileNotFoundError):
                buffers.append(Buffer(name, source, path, os.stat(path).st_mtime))
    return sorted(buffers, key=lambda buffer: -buffer.updated_at)


def find_buffer(profile: Profile, name: str) -> Buffer | None:
    name = normal_name(name)
    return next((buffer for buffer in list_buffers(profile) if buffer.name == name), None)


def buffer_path(profile: Profile, name: str, source: str) -> Path:
    stem = normal_name(name).replace("%", "%25").replace("/", "%2F")
    return profile.terminals / (stem + SUFFIXES[source])


def keeper_file(profile: Profile, name: str) -> Path:
    """Return the file that says which process holds the kept command of that name."""
    return buffer_path(profile, name, "agent").with_suffix(".keeper")


def normal_name(name: str) -> str:
    """Return the name with single spaces, as a message's words are joined."""
    return unicodedata.normalize("NFC", re.sub(r"\s+", " ", name).strip())


def _read(profile: Profile, name: str, lines: int) -> bytes | None:
    if buffer := find_buffer(profile, name):
        with suppress(FileNotFoundError):
            return buffer.path.read_bytes()
    pane = tmux_panes().get(normal_name(name))
    if not (pane or re.fullmatch(r"%\d+", name)):
        return None
    # One line more than is wanted shows whether any were left out. tmux counts rows of the
    # screen, and a long line takes several.
    start = str(-min((lines + 1) * 10, 100_000))
    text = _tmux("capture-pane", "-p", "-J", "-S", start, "-t", pane.id if pane else name)
    return text and b"\n".join(line.rstrip() for line in text.split(b"\n"))


class Recording:
    """It writes a terminal's buffer, and replaces what was recorded under the name before."""

    def __init__(self, profile: Profile, name: str, emit: Emit, source: str = "recorded") -> None:
        self._path = buffer_path(profile, name, source)
        if not normal_name(name) or not normal_name(name).isprintable():
            raise UsageError(f"A terminal's name is printable text, not {name!r}.")
        if len(os.fsencode(self._path.name)) > _NAME_BYTES:
            raise UsageError("That name is too long for a terminal. Choose a shorter one.")
        profile.create()
        self._emit = emit
        self._lock = _take_lock(self._path, name)
        self._utf16: codecs.IncrementalDecoder | None = None
        self._failed = False
        self._restart(b"")

    def write(self, data: bytes) -> None:
        """Add to the buffer. A full disk ends the recording, but not the command."""
        if self._failed:
            return
        if not self._size and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self._utf16 = codecs.getincrementaldecoder("utf-16")("replace")
        if self._utf16:
            data = self._utf16.decode(data).encode()
        try:
            with self._path.open("ab") as file:
                self._size += file.write(data)
            if self._size > 2 * KEPT_BYTES:
                self._restart(self._path.read_bytes()[-KEPT_BYTES:])
        except OSError as error:
            self._failed = True
            self._emit(Notice(f"Recording to {self._path} stopped: {error.strerror}.", "warning"))

    def close(self) -> None:
        os.close(self._lock)

    def _restart(self, data: bytes) -> None:
        write_atomically(self._path, data, mode=0o600, durable=False)
        self._size = len(data)


def is_live(buffer: Buffer) -> bool:
    return is_locked(_lock_path(buffer.path))


def remove_buffer(buffer: Buffer) -> None:
    with closing_descriptor(_take_lock(buffer.path, buffer.name)):
        buffer.path.unlink(missing_ok=True)
        if buffer.source == "agent":
            buffer.path.with_suffix(".keeper").unlink(missing_ok=True)
        _lock_path(buffer.path).unlink(missing_ok=True)


def remove_old_agent_buffers(profile: Profile) -> None:
    buffers = [buffer for buffer in list_buffers(profile) if buffer.source == "agent"]
    for buffer in buffers[KEPT_AGENT_BUFFERS:]:
        with suppress(ConflictError):
            remove_buffer(buffer)


def _take_lock(path: Path, name: str) -> int:
    lock = try_lock(_lock_path(path))
    if lock is None:
        raise ConflictError(f"The terminal {name!r} is being recorded. End its command first.")
    return lock


def _lock_path(path: Path) -> Path:
    return path.with_name(path.name + ".lock")
