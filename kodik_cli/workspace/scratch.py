"""The session's scratch folder, which is what /tmp means to tools and to sandboxed commands."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from kodik_cli.atomic import write_atomically
from kodik_cli.workspace.bounds import is_direct

TMP = Path("/tmp")

Recording = Callable[[Path], AbstractContextManager[object]]


class Scratch:
    def __init__(self, folder: Path, root: Path, is_tmp: Callable[[], bool]) -> None:
        # `is_tmp` is false where commands see the machine's /tmp, as they do with no sandbox.
        self.folder = Path(os.path.realpath(folder))
        self._root = root
        self._is_tmp = is_tmp

    def contains(self, real_path: Path) -> bool:
        return real_path.is_relative_to(self.folder)

    def locate(self, path: Path) -> Path:
        """Return the real path that an absolute one means. A link may lead into /tmp, or out."""
        real = Path(os.path.realpath(self._twin(Path(os.path.normpath(path))) or path))
        return Path(os.path.realpath(twin)) if (twin := self._twin(real)) else real

    def spell(self, real_path: Path) -> Path:
        """Spell a path as the model and its commands know it."""
        if self.contains(real_path) and self._is_tmp():
            spelled = TMP / real_path.relative_to(self.folder)
            if self._twin(spelled):
                return spelled
        return real_path

    def named_in(self, message: str) -> Iterator[Path]:
        """Yield the scratch files that a message names, or that lie in a folder which it names."""
        for path in re.findall(r"(?<![\w./])/tmp/[\w./+-]+", message):
            if self.folder in (real := self.locate(Path(path.rstrip(".")))).parents:
                yield from (real, *sorted(real.rglob("*")))

    def deliver(self, files: Iterable[Path], recording: Recording, *, replaces: bool) -> list[str]:
        """Copy files to the machine's /tmp, where the user will look, and tell of what stayed."""
        problems = []
        for real in dict.fromkeys(files):
            name = real.relative_to(self.folder)
            try:
                # A command could have made it a link to something that the sandbox hides.
                if os.path.isfile(real) and is_direct(real):
                    _copy(real, TMP.resolve() / name, recording, replaces=replaces)
            except OSError as error:
                reason = f"The machine's /tmp did not take the file ({error.strerror})"
                problems.append(f"{reason}, so {TMP / name} is at {real}.")
        return problems

    def _twin(self, path: Path) -> Path | None:
        # What is in the machine's /tmp keeps its name, until the session puts its own there.
        tmp = next(filter(path.is_relative_to, (TMP, Path(os.path.realpath(TMP)))), None)
        if tmp is None or path.is_relative_to(self._root) or self.contains(path):
            return None
        inside = path.relative_to(tmp)
        twin, top = self.folder / inside, "".join(inside.parts[:1])
        if os.path.lexists(path):
            is_ours = not top or (_has_content(twin) and not _is_newer_file(path, twin))
        else:
            is_ours = not os.path.lexists(tmp / top) or _has_content(self.folder / top)
        return twin if is_ours and self._is_tmp() else None


def _copy(real: Path, target: Path, recording: Recording, *, replaces: bool) -> None:
    status = real.stat()
    # Anybody can put a link in /tmp.
    if not is_direct(target):
        raise FileExistsError(0, "a link is on its way")
    if target.exists():
        # The sandbox leaves an empty file where it mounted the machine's.
        if not status.st_size or target.stat().st_mtime_ns >= status.st_mtime_ns:
            return
        if not replaces:
            raise FileExistsError(0, "no checkpoint would keep the one that is there")
    with recording(target):
        write_atomically(target, real.read_bytes(), mode=status.st_mode & 0o777)
        # While the copy is no newer, the session goes on with its own.
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _is_newer_file(path: Path, twin: Path) -> bool:
    # The user may have gone on with a file that the session handed over.
    try:
        return path.is_file() and path.stat().st_mtime_ns > twin.stat().st_mtime_ns
    except OSError:
        return False


def _has_content(path: Path) -> bool:
    # The sandbox leaves empty files and folders where it mounted the machine's.
    try:
        if path.is_dir() and not path.is_symlink():
            return any(map(_has_content, path.iterdir()))
        return path.lstat().st_size > 0
    except OSError:
        return False
