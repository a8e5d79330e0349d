"""What the secret and the denied files hold, as they are now and as git's history shows them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from kodik_cli.encoding import decode_text
from kodik_cli.errors import ToolError
from kodik_cli.stamps import stamp_at
from kodik_cli.withholding.known import Known, in_file
from kodik_cli.withholding.shapes import Span
from kodik_cli.workspace.denied import Denials, find_denials
from kodik_cli.workspace.generated import role_of_name
from kodik_cli.workspace.lines import open_regular
from kodik_cli.workspace.listing import list_files, scan_folder
from kodik_cli.workspace.root import Workspace, is_secret_file

_AT_HOME = (".aws/credentials", ".docker/config.json", ".kube/config", ".config/gh/hosts.yml")
_FILE_BYTES = 2 * 1024 * 1024
_DENIED_BYTES = 8 * 1024 * 1024
_DENIED_FILES = 2000
_SHORTEST_LINE = 8
# What ends the name or the number that grep, diff, blame or `cat -n` puts before a line.
_LEAD = re.compile(r"[:|\t+<>-]|\d\) ")
_MAX_LEADS = 12

_DIFF = re.compile(
    r"""(?mx) ^diff\ --(?:git|cc)\ .*\n (?:(?!diff)[a-z].*\n)*+
    ---\ "?(.*?)"?\t?\n \+\+\+\ "?(.*?)"?\t?\n
    ((?:[-+\ @\\].*\n?|\n(?=[-+@]|\ (?!\ {3})))*+)"""
)
# A match of `grep -r` or `git grep`. A compiler's message has a space or a column after its place.
_MATCH = re.compile(r"(?m)^(?:[^\s:]+:(?=[^\s:]+\.\w+:|\.))?([^\s:]+):(?:\d+:)?+(?!\s|\d+:)(.+)")


def text_of(path: str | Path) -> str:
    with suppress(OSError, ToolError), open_regular(Path(path), "") as file:
        decoded = decode_text(file.read(_FILE_BYTES))
        return decoded.text if decoded else ""
    return ""


class PrivateFiles:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        # A value stays secret once its file has changed or gone.
        self.known: set[Known] = set()
        self._stamps: dict[str, int] = {}
        self._denied: dict[Path, int] = {}
        self._denied_lines: set[str] | None = None
        self._cleared: set[str] = set()
        home = os.path.expanduser("~")
        above = (
            path for path in workspace.root.parents if path.is_relative_to(workspace.outermost)
        )
        # Commands can read the repository's other packages too.
        beside = [] if workspace.outermost == workspace.root else _packages(workspace.outermost)
        self._around = [
            path
            for folder in (home, *map(str, above), *beside)
            for name in scan_folder(folder).files
            if is_secret_file(path := f"{folder}/{name}")
        ] + [f"{home}/{name}" for name in _AT_HOME]
        self._denials, self._searched = Denials([], []), object()
        self.search()

    def search(self, *, after_command: bool = False) -> None:
        # The checkpoint's scan has just walked the tree. If it found no change, no file is new.
        scanned, self._workspace.scanned = self._workspace.scanned, None
        if not (after_command and scanned and scanned == self._searched):
            self._denials, self._searched = find_denials(self._workspace), scanned
        denials = self._denials
        paths = islice(chain(denials.paths, denials.foreign), _DENIED_FILES)
        denied = {path: stamp_at(str(path)) for path in paths}
        if denied != self._denied:
            self._denied, self._denied_lines = denied, None
        self._read(self._around)

    def refresh(self) -> None:
        self._read(self._denials.secret_files)

    def find_in_output(self, text: str, command: str) -> Iterator[Span]:
        """Yield the lines of denied files, and learn the values that older secret files had."""
        for name, (start, end) in _quotations(text, command):
            if is_secret_file(name):
                self.known |= in_file(name, re.sub(r"(?m)^[-+](?!-)", "", text[start:end]))
            elif self._is_denied(name):
                yield start, start + len(text[start:end].rstrip("\n"))
        if self._denied:
            yield from self._lines_of_denied(text)

    def _read(self, paths: Iterable[str]) -> None:
        for path in paths:
            if (stamp := stamp_at(path)) != self._stamps.get(path, 0):
                self._stamps[path] = stamp
                # What the project's template holds is public.
                public = text_of(f"{path}.example")
                found = in_file(path, text_of(path))
                self.known.update(each for each in found if each.value not in public)

    def _is_denied(self, name: str) -> bool:
        root = self._workspace.root
        path = os.path.normpath(root / name)
        lists = (self._workspace.deny_list, self._workspace.foreign, self._workspace.asked)
        return path.startswith(f"{root}/") and any(each.denies(path) for each in lists)

    def _lines_of_denied(self, text: str) -> Iterator[Span]:
        if self._denied_lines is None:
            self._denied_lines = _lines_in(chain.from_iterable(map(_files_at, self._denied)))
        hits: list[tuple[str, int]] = []
        for whole in re.finditer(".+", text):
            line, start = whole[0].rstrip(), whole.start()
            for lead in (0, *(found.end() for found in islice(_LEAD.finditer(line), _MAX_LEADS))):
                if (rest := line[lead:].lstrip()) in self._denied_lines:
                    hits.append((rest, start + len(line)))
                    break
        # A denied build holds the lines of its source, and any file may hold `import os`.
        doubtful = {line for line, _ in hits} - self._cleared
        for name in list_files(self._workspace) if doubtful else ():
            path = self._workspace.root / name
            if doubtful and not (self._workspace.is_denied(path) or self._is_denied(name)):
                self._cleared |= doubtful & set(map(str.strip, text_of(path).split("\n")))
                doubtful -= self._cleared
        return ((end - len(line), end) for line, end in hits if line in doubtful)


def _quotations(text: str, command: str) -> Iterator[tuple[str, Span]]:
    """Yield the parts of a command's output that name the file from which they come."""
    if "diff --" in text:
        for found in _DIFF.finditer(text):
            for name in {found[1], found[2]} - {"/dev/null"}:
                yield re.sub(r"^[a-z]/", "", name), found.span(3)
    if "grep" in command or "rg " in command:
        yield from ((found[1], found.span(2)) for found in _MATCH.finditer(text))
    if "git " in command:
        for name in re.findall(r"\b(?:show|cat-file) [^:;&|\n]{0,200}:([^\s\"';&|)]+)", command):
            yield name, (0, text.rfind("\nExit code") % (len(text) + 1))


def _packages(top: Path | str, depth: int = 2) -> Iterator[str]:
    for name in scan_folder(str(top)).folders if depth else ():
        if name != ".git" and not role_of_name(name):
            yield f"{top}/{name}"
            yield from _packages(f"{top}/{name}", depth - 1)


def _files_at(path: Path) -> Iterator[str]:
    """Yield a file, or those in a folder that tools have not made."""
    yield str(path)
    for folder, folders, files in () if role_of_name(path.name) else os.walk(path):
        folders[:] = [name for name in folders if name != ".git" and not role_of_name(name)]
        yield from (f"{folder}/{name}" for name in files)


def _lines_in(paths: Iterable[str]) -> set[str]:
    lines: set[str] = set()
    room = _DENIED_BYTES
    for text in map(text_of, islice(paths, _DENIED_FILES)):
        lines.update(map(str.strip, text.split("\n")))
        if (room := room - len(text)) < 0:
            break
    return {line for line in lines if len(line) >= _SHORTEST_LINE and re.search(r"\w", line)}
