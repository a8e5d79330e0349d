"""The adapter for any other runner: the JUnit XML or TAP files that it writes."""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from glob import iglob
from pathlib import Path

from kodik_cli.encoding import decode_text
from kodik_cli.reports.report import Outcome, Run

LARGEST = 200 * 2**20
# Its name, outcome and file.
_Test = tuple[str, Outcome, str | None]


class ReportFiles:
    """The files of one glob. Those that the run leaves as they were are stale."""

    def __init__(self, root: Path, pattern: str) -> None:
        self._root, self._pattern = root, pattern
        self._stale = self._stamps()

    def runs(self) -> list[Run]:
        return [self._read(path, size) for path, size, *_ in sorted(self._stamps() - self._stale)]

    def _stamps(self) -> set[tuple[Path, int, int, int]]:
        stamps = set()
        names = iglob(self._pattern, root_dir=self._root, recursive=True, include_hidden=True)
        for path in (self._root / name for name in names):
            with suppress(OSError):
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    stamps.add((path, status.st_size, status.st_ino, status.st_ctime_ns))
        return stamps

    def _read(self, path: Path, size: int) -> Run:
        """A file that is cut short or damaged leaves its run unfinished."""
        from junitparser import JUnitXmlError

        run = Run(self._pattern)
        with suppress(OSError, ValueError, SyntaxError, LookupError, RecursionError, JUnitXmlError):
            if size <= LARGEST and (decoded := decode_text(path.read_bytes())):
                text = decoded.text
                is_xml = text.lstrip().startswith("<")
                tests = self._junit(path, run) if is_xml else self._tap(text, run)
                counts = Counter[str]()
                for name, outcome, file in tests:
                    counts[name] += 1
                    name += f" #{counts[name]}" if counts[name] > 1 else ""
                    run.add(name.replace(str(self._root), "."), outcome, file)
        return run

    def _junit(self, path: Path, run: Run) -> Iterator[_Test]:
        from junitparser import JUnitXml

        for suite in JUnitXml.fromfile(str(path)):
            for case in suite:
                has_failed = case.is_failure or case.is_error
                outcome: Outcome = (
                    "failed" if has_failed else "skipped" if case.is_skipped else "passed"
                )
                file = self._root / case._elem.get("file", "")
                name = "::".join(filter(None, (case.classname or suite.name, case.name)))
                yield name, outcome, os.path.relpath(file, self._root) if file.is_file() else None
        run.is_finished = True

    def _tap(self, text: str, run: Run) -> Iterator[_Test]:
        from tap.parser import Parser

        planned, count = None, 0
        for line in map(Parser().parse_line, text.splitlines()):
            if line.category == "plan":
                planned = (planned or 0) + line.expected_tests
            elif line.category == "bail":
                run.stopped_early = True
            elif line.category == "test":
                count += 1
                outcome: Outcome = (
                    "skipped" if line.skip or line.todo else "passed" if line.ok else "failed"
                )
                yield line.description.removeprefix("- ") or f"test {count}", outcome, None
        run.is_finished = planned == count or (run.stopped_early and run.has_failed)
