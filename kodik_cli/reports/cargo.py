"""cargo's adapter: it reads what `cargo test` prints, as stable Rust has no other report."""

import re
from collections import Counter
from pathlib import Path

from kodik_cli.reports.logs import package_folders
from kodik_cli.reports.report import Outcome, Run

_OUTCOMES: dict[str, Outcome] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
_COLOUR = re.compile(r"\x1b(?:\[[\d;]*m|\(B)")
_TARGET = re.compile(
    r" +(?:Running (unittests )?(\S+) \(.*/([^/]+)-\w+(?:\.\w+)?\)|Doc-tests \S+)$"
)
_TEST = re.compile(r"test (\S.{0,999}?)(?: - (?:should panic|compile(?: fail)?))? \.\.\. (\w*)")
_DOCTEST = re.compile(r"(.*?) (?:- )?\(line (\d+)\)")
_UNBUILT = re.compile(r"error: could not compile `([\w-]+)`")


class CargoOutput:
    """Takes the lines of one or more runs of `cargo test`."""

    def __init__(self) -> None:
        self._run, self._unbuilt, self._seen = Run("cargo"), set[str](), Counter[str]()
        self.has_tests = False
        # The test program that is running: what its ids begin with, its file and its tests so far.
        self._prefix: str | None = None
        self._file: str | None = None
        self._tests: dict[str, Outcome] = {}
        # Above 1, the lines are those of a runner that a test has started.
        self._depth = 0

    def take(self, line: str) -> None:
        line = _COLOUR.sub("", line) if "\x1b" in line else line
        if self._prefix is not None and re.fullmatch(r"running \d+ tests?", line):
            self._depth += 1
        elif self._depth:
            self._take_from_tests(line)
        elif target := _TARGET.match(line):
            is_unit, source, name = target.groups()
            prefix = f"{name}::{source}" if is_unit else source or ""
            # The members of a workspace may each have a `tests/api.rs`.
            self._seen[prefix] += 1
            number = f" #{self._seen[prefix]}" if source and self._seen[prefix] > 1 else ""
            self._prefix = prefix and f"{prefix}{number}::"
            self._file, self.has_tests = None if is_unit else source, True
        elif unbuilt := _UNBUILT.match(line):
            self._unbuilt.add(unbuilt[1])
            self._run.stopped_early = True
        elif re.match(r"error: (doc)?test failed", line):
            self._run.stopped_early = True
        elif re.match(r"error: \d+ targets? failed", line):
            self._run.stopped_early = False

    def _take_from_tests(self, line: str) -> None:
        has_crashed = line.startswith("  process didn't exit successfully")
        if has_crashed or line.startswith("test result: "):
            self._depth -= 1
            if not self._depth:
                self._close("failed" if has_crashed else "passed")
                if has_crashed and not self._run.has_failed:
                    self._run.unloaded.add(self._file or ".")
                self._run.stopped_early |= has_crashed
        elif self._depth > 1:
            return
        elif " ... " in line and (test := _TEST.search(line)):
            # What a test prints may come between its name and its result.
            self._tests[test[1]] = _OUTCOMES.get(test[2], "not_run")
        elif line.startswith("    ") and self._tests.get(line[4:]) == "not_run":
            self._tests[line[4:]] = "failed"

    def _close(self, unknown: Outcome) -> None:
        """A doctest is numbered within its item, since its line moves with any edit above it."""
        doctests = {name: found for name in self._tests if (found := _DOCTEST.fullmatch(name))}
        names, counts = {}, Counter[str]()
        for name, found in sorted(doctests.items(), key=lambda each: int(each[1][2])):
            counts[found[1]] += 1
            names[name] = f"{found[1]} (doctest {counts[found[1]]})"
        for name, outcome in self._tests.items():
            test = f"{self._prefix}{names.get(name, name)}"
            self._run.add(test, unknown if outcome == "not_run" else outcome, self._file)
        self._tests = {}

    def runs(self, root: Path) -> list[Run]:
        run = self._run
        self._close("not_run")
        run.is_finished = not self._depth
        # In a workspace, cargo names a file from its own package's folder.
        known = {file for file in set(run.files.values()) if (root / file).is_file()}
        run.files = {test: file for test, file in run.files.items() if file in known}
        if self._unbuilt:
            folders = package_folders(root, "Cargo.toml", r"""name\s*=\s*["']([\w-]+)""")
            run.unloaded |= {str(folders.get(name, name)) for name in self._unbuilt}
        return [run] if self.has_tests or self._unbuilt else []
