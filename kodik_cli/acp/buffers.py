"""The editor's buffers, kept in step with the files that the agent reads and changes.

kodik itself still writes every file, so locks, encodings and checkpoints work as anywhere. The
protocol does not say whether a buffer has unsaved changes or is merely behind the disk, so that is
told from what the two held earlier.
"""

import threading
from collections.abc import Coroutine, Iterable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO, TypeVar, cast

from kodik_cli.acp.editor import Editor
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.editing.write_steps import StaleError, Write
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import KodikError, ToolError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.profile.blobs import digest_of
from kodik_cli.runtime.handle import Target
from kodik_cli.text import valid_unicode
from kodik_cli.tree.store import Store
from kodik_cli.workspace.lines import open_regular
from kodik_cli.workspace.root import Buffers, Workspace

T = TypeVar("T")

_LARGEST_FILE = 2_000_000
_ANSWER_SECONDS = 5
# A command may change thousands. The others are looked at when the agent opens them.
_MAX_REFRESHED = 100


class EditorBuffers(Buffers):
    def __init__(self, editor: Editor, target: Target) -> None:
        self.emit: Emit = ignore
        self._editor, self._handle, self._root = editor, target.handle, target.root
        self._lock = threading.RLock()
        # The text that a buffer had when it last held nothing unsaved.
        self._clean: dict[Path, str] = {}
        # The files that the agent has changed since then, each with the text that it left.
        self._ahead: dict[Path, str] = {}
        self._followed: dict[str, int] = {}

    def open(self, path: Path) -> BinaryIO | None:
        if not (unsaved := self._unsaved(path)):
            return None
        file = NamedTemporaryFile(prefix="kodik-", suffix=path.suffix)  # noqa: SIM115
        file.write(unsaved.new or b"")
        file.seek(0)
        return cast(BinaryIO, file)

    def save(self, paths: Iterable[Path]) -> None:
        for path in paths:
            unsaved = self._unsaved(path)
            if path in self._ahead or (unsaved and not self._editor.writes_files):
                raise ToolError(
                    f"The editor has another text for {path.name} than the disk, and kodik cannot "
                    "replace it. Ask the user to save or reload that file."
                )
            if unsaved:
                # The disk may have been the newer of the two.
                folder = self._handle.profile.task_files(self._handle.id)
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                copy = folder / f"saved-over-{digest_of(unsaved.old or b'')[:8]}-{path.name[-99:]}"
                copy.write_bytes(unsaved.old or b"")
                self._write(unsaved)
                self._clean[path] = _plain(unsaved.new or b"")
                text = f"Saved your buffer of {path.name} first. The disk's text is kept in {copy}."
                self.emit(Notice(text))

    def follow(self, turn: str) -> None:
        """Bring the buffers up to what the turn has changed since the last look."""
        batch = self._editor.reads_files and Batch.of_turn(self._handle.database, turn)
        with self._lock, closing(Store(self._handle.profile)) as store:
            changes = batch.changes() if batch else []
            done, self._followed[turn] = self._followed.get(turn, 0), len(changes)
            paths = []
            for change in changes[done:]:
                path, before = self._root / change.path, change.before
                if change.role or not before.known or not (data := _text_at(path)):
                    continue
                with suppress(KodikError, OSError, UnicodeError):
                    old = store.get(before.key, change.path) if before.kind == "file" else b""
                    if path not in self._ahead:
                        self._clean[path] = _plain(old)
                    self._ahead[path] = _plain(data)
                    paths.append(path)
            for path in list(dict.fromkeys(paths))[:_MAX_REFRESHED]:
                self._unsaved(path)
                if path in self._ahead:
                    text = f"The editor still has an older {path.name}. Reload it before you save."
                    self.emit(Notice(text, "warning"))

    def _unsaved(self, path: Path) -> Write | None:
        """Return what saving the buffer would write. One that is only behind is renewed."""
        with self._lock:
            data = _text_at(path) if self._editor.reads_files else None
            held = None if data is None else self._read(path)
            if data is None or held is None:
                self._ahead.pop(path, None)
                return None
            text, on_disk = _plain(held), _plain(data)
            if text != on_disk and text == self._clean.get(path):
                self._ahead[path] = on_disk
                renewed = self._renew(path, data)
                text = text if renewed is None else _plain(renewed)
            if text == on_disk:
                self._clean[path] = text
            if text == on_disk or self._ahead.get(path) != on_disk:
                self._ahead.pop(path, None)
            if text == on_disk or path in self._ahead:
                return None
            return Write(path, data, _in_the_form_of(data, held))

    def _renew(self, path: Path, data: bytes) -> bytes | None:
        """Give the editor the disk's text, and return what it then holds."""
        if not self._editor.writes_files:
            return None
        text = data.decode("utf-8-sig")
        self._ask(self._editor.client.write_text_file(self._handle.id, str(path), text))
        # The editor saves it too, perhaps with other line ends or one more at the end.
        if (saved := _text_at(path)) and saved != data and _plain(saved) == _plain(data):
            self._write(Write(path, saved, data))
        return self._read(path)

    def _read(self, path: Path) -> bytes | None:
        reply = self._ask(self._editor.client.read_text_file(self._handle.id, str(path)))
        return valid_unicode(reply.content).encode() if reply else None

    def _ask(self, request: Coroutine[Any, Any, T]) -> T | None:
        late = KodikError("The editor did not answer.")
        with suppress(KodikError), CancelToken().within(_ANSWER_SECONDS, late) as cancel:
            return self._editor.ask(request, cancel)
        return None

    def _write(self, write: Write) -> None:
        logs = self._handle.profile.write_logs
        writer = Writer(Workspace(self._root), logs, CancelToken(), self.emit)
        with suppress(StaleError), writer.locked([write.path]):
            writer.write([write])


def _text_at(path: Path) -> bytes | None:
    """Return the bytes of a text in UTF-8, which is all that the protocol can carry."""
    with suppress(OSError, ToolError, UnicodeError), open_regular(path, path.name) as file:
        data = file.read(_LARGEST_FILE + 1)
        if len(data) <= _LARGEST_FILE and "\0" not in data.decode():
            return data
    return None


def _plain(data: bytes) -> str:
    """Leave out what editors drop or add."""
    return data.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n")


def _in_the_form_of(old: bytes, held: bytes) -> bytes:
    text = held.decode("utf-8-sig").replace("\r\n", "\n")
    text += "\n" * (old.endswith(b"\n") and not text.endswith("\n"))
    if 2 * old.count(b"\r\n") > old.count(b"\n"):
        text = text.replace("\n", "\r\n")
    return text.encode("utf-8-sig" if old.startswith("\ufeff".encode()) else "utf-8")
