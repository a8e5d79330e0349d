"""Finding the source that a failed check leads to: from its trace, and from its failing tests."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError
from kodik_cli.proof.sides import has_test_name
from kodik_cli.workspace.generated import is_disposable
from kodik_cli.workspace.lines import read_blocks
from kodik_cli.workspace.listing import list_files
from kodik_cli.workspace.root import Workspace
from kodik_cli.workspace.search import Search

_PLACE = re.compile(r"""([^\s'"():]{1,300}\.\w{1,5})(?::|", line )(\d{1,7})""")
_OPENING = (
    r"^[ \t]*(?:(?:export|default|async|pub\S*) )*(?:def|class|function|fn|func(?: \(.*?\))?) "
)
_DEFINITION = re.compile(rf"{_OPENING}(\w+)")
# A name keeps its dot, since only so can it mean a method.
_NAME = r"(\.?\b[A-Za-z_]\w{0,80})"
_SUBJECT = re.compile(r"^[Tt]est_?(\w+)")
# A name with more definitions than this leads nowhere.
_MOST_DEFINITIONS = 3
_MOST_TESTS, _MOST_NAMES, _MOST_PLACES = 2, 30, 20
_SHORT_FILE, _LARGEST_FILE = 1500, 1_000_000


class Span(NamedTuple):
    """A definition, or some lines outside any."""

    path: str
    name: str
    first: int
    text: str

    @property
    def last(self) -> int:
        return self.first + self.text.count("\n")

    @property
    def place(self) -> str:
        return f"{self.path}#L{self.first}-L{self.last}"

    def is_apart_from(self, other: "Span") -> bool:
        return self.path != other.path or self.last < other.first or other.last < self.first


class Suspects(NamedTuple):
    """The likeliest come first."""

    code: list[Span]
    tests: list[Span]


def definitions(path: str, text: str) -> Iterator[Span]:
    """Yield the functions and classes. Their ends are told by indentation, in any language."""
    lines = text.split("\n")
    for start, line in enumerate(lines):
        if found := _DEFINITION.match(line):
            end, depth = start, indentation(line)
            for number in range(start + 1, len(lines)):
                if not (code := lines[number].strip()):
                    continue
                if indentation(lines[number]) <= depth and code[0] not in ")]{}":
                    break
                end = number
                if indentation(lines[number]) <= depth and code[0] == "}" and code[-1] != "{":
                    break
            yield Span(path, found[1], start + 1, "\n".join(lines[start : end + 1]))


def indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def within(spans: Iterable[Span], size: int, shown: Callable[[str], str] = str) -> list[Span]:
    """Return those that fit, in their order."""
    chosen: list[Span] = []
    for span in spans:
        if all(map(span.is_apart_from, chosen)) and (needed := len(shown(span.text))) <= size:
            chosen.append(span)
            size -= needed
    return chosen


def _folded(name: str) -> str:
    return re.sub(r"[._]", "", name).lower()


def _is_in(name: str, hint: str) -> bool:
    return len(name) > 3 and _folded(name) in hint


class Finder:
    def __init__(self, workspace: Workspace, cancel: CancelToken) -> None:
        self._workspace, self._cancel = workspace, cancel
        self._listed: list[str] = []
        # The line of each definition at which a trace stood last.
        self._stopped_at: dict[Span, str] = {}
        self._text, self._definitions = cache(self._read), cache(self._definitions_in)

    def find(self, output: str, failing: Mapping[str, str]) -> Suspects:
        """`failing` has the file of each failing test, or nothing where that is unknown."""
        places = list(dict.fromkeys(reversed(_PLACE.findall(output))))[:_MOST_PLACES]
        traced = [span for path, line in places for span in self._around(path, int(line))]
        test_files = set(failing.values())
        tests = [each for each in traced if has_test_name(each.path) or each.path in test_files]
        for test, path in list(failing.items())[:_MOST_TESTS]:
            name = re.split(r"::|\.", test.partition("[")[0])[-1]
            tests += (each for each in self._definitions(path) if each.name == name)
        code = [each for each in traced if each.name and each not in tests]
        # A script's top level is a test in all but name.
        tests += (each for each in traced if not each.name)
        tests = list(dict.fromkeys(tests))[:_MOST_TESTS]
        hint = _folded(" ".join([*islice(failing, _MOST_TESTS), *(each.path for each in tests)]))
        code += self._used_by([*tests, *code[:1]], hint)
        for each in code[:_MOST_DEFINITIONS]:
            code += self._used_by([each], hint)
        return Suspects([each for each in dict.fromkeys(code) if each not in tests], tests)

    def in_context(self, spans: Iterable[Span]) -> Iterator[Span]:
        """Yield the spans, each with the rest of its file if that is short."""
        for span in spans:
            text = self._text(span.path).rstrip()
            yield Span(span.path, "", 1, text) if len(text) <= _SHORT_FILE else span

    def _around(self, spelled: str, line: int) -> list[Span]:
        root = self._workspace.root
        path = self._workspace.display(Path(os.path.realpath(root / spelled.replace("\0", ""))))
        if not 0 < line <= len(lines := self._text(path).split("\n")) or not self._text(path):
            return []
        inner = [each for each in self._definitions(path) if each.first <= line <= each.last]
        first = max(line - 8, 1)
        around = Span(path, "", first, "\n".join(lines[first - 1 : line + 2]).rstrip())
        self._stopped_at.setdefault(span := inner[-1] if inner else around, lines[line - 1])
        return [span]

    def _used_by(self, users: list[Span], hint: str) -> list[Span]:
        """Return what they call. First comes what the failing line or the `hint` names."""
        stops = re.findall(_NAME, "\n".join(self._stopped_at.get(each, "") for each in users))
        bodies = [each.text.partition("\n")[2] if each.name else each.text for each in users]
        called = [name for body in bodies for name in reversed(re.findall(rf"{_NAME}\(", body))]
        # A test may reach its subject through an alias, a fixture or a table.
        subjects = [f".{name}" for each in users for name in _SUBJECT.findall(each.name)]
        named = [name for name in re.findall(_NAME, "\n".join(bodies)) if _is_in(name, hint)]
        names = [n for n in dict.fromkeys([*stops, *called, *subjects, *named]) if n.isascii()]
        names.sort(key=lambda name: not _is_in(name, hint))
        if not (names := names[:_MOST_NAMES]):
            return []
        root, suffixes = self._workspace.root, tuple(Path(each.path).suffix for each in users)
        files = (path for path in self._files() if path.endswith(suffixes))
        paths = [str(root / path) for path in files if not has_test_name(path)]
        pattern = rf"{_OPENING}({'|'.join(name.lstrip('.') for name in names)})\b"
        found = Search(pattern, root, ignore_case=False, cancel=self._cancel).counts(paths)
        shown = [self._workspace.display(Path(path)) for path, _ in found][: 4 * _MOST_NAMES]
        spans = [span for path in shown for span in self._definitions(path)]
        chosen: list[Span] = []
        for name in names:
            same = [span for span in spans if span.name == name.lstrip(".")]
            same = [span for span in same if name[0] == "." or not indentation(span.text)]
            same = [span for span in same if _folded(Path(span.path).stem) in hint] or same
            chosen += same if len(same) <= _MOST_DEFINITIONS else ()
        return chosen

    def _files(self) -> list[str]:
        self._listed = self._listed or list_files(self._workspace, cancel=self._cancel)
        return self._listed

    def _definitions_in(self, path: str) -> list[Span]:
        return list(definitions(path, self._text(path)))

    def _read(self, path: str) -> str:
        """Return the text of one of the project's own files that the model may read unasked."""
        workspace = self._workspace
        with suppress(OSError, ToolError):
            real = Path(os.path.realpath(workspace.root / path))
            is_open = workspace.contains(real) and not (
                workspace.is_denied(real) or workspace.is_private(real)
            )
            is_own = is_open and real.is_file() and not is_disposable(real, workspace.root)
            if is_own and real.stat().st_size < _LARGEST_FILE:
                return "\n".join(read_blocks(real))
        return ""
