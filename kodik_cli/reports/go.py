"""Go's adapter: it reads the logs of `shims/go.sh`, and the output for what did not compile."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from kodik_cli.reports.logs import lines_of, package_folders
from kodik_cli.reports.report import Outcome, Run

_OUTCOMES: dict[str, Outcome] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_EVENT = re.compile(r"=== RUN   (\S+)$|--- (PASS|FAIL|SKIP): (\S+) \(")
_UNBUILT = re.compile(r'(?:^|"Output":")FAIL(?:\t|\\t)(\S+) \[(?:build|setup) failed\]')


def read_go_log(lines: Iterator[str], root: Path) -> Run:
    run, top = Run("go"), os.path.realpath(root)
    folder, arguments = next(lines, top), next(lines, "")
    package, files = os.path.relpath(folder, top), dict[str, str]()
    for path in Path(folder).glob("*_test.go"):
        found = (re.match(r"func (\w+)\(", line) for line in lines_of(path))
        files |= {each[1]: os.path.relpath(path, top) for each in found if each}

    def add(name: str, outcome: Outcome) -> None:
        # What a test prints of another package's tests is not counted.
        if file := files.get(name.partition("/")[0]):
            run.add(f"{package}::{name.replace(top, '.')}".removeprefix(".::"), outcome, file)

    running, has_ended, last = set[str](), False, ""
    for last in lines:
        has_ended |= last.endswith(("PASS", "FAIL"))
        if not (event := _EVENT.search(last)):
            continue
        if event[1]:
            running.add(event[1])
        elif event[3] in running:
            running.remove(event[3])
            add(event[3], _OUTCOMES[event[2]])
    has_failed = bool(re.fullmatch(r"exit [1-9]\d*", last))
    for name in running:
        add(name, "failed" if has_failed else "not_run")
    if has_failed and not run.has_failed:
        run.unloaded.add(package)
    # A `TestMain` may decide that none of its tests are to run.
    run.is_finished = has_failed or (last == "exit 0" and (has_ended or not run.outcomes))
    run.stopped_early = not has_ended or "-test.failfast" in arguments
    return run


class GoOutput:
    def __init__(self) -> None:
        self._unbuilt: set[str] = set()

    def take(self, line: str) -> None:
        if " failed]" in line and len(self._unbuilt) < 1000 and (found := _UNBUILT.search(line)):
            self._unbuilt.add(found[1])

    def runs(self, root: Path) -> list[Run]:
        run = Run("go")
        run.is_finished = True
        modules = package_folders(root, "go.mod", r'module\s+"?([^\s"]+)') if self._unbuilt else {}
        for package in self._unbuilt:
            if owners := [name for name in modules if f"{package}/".startswith(f"{name}/")]:
                module = max(owners, key=len)
                run.unloaded.add(str(modules[module] / package[len(module) + 1 :]))
        return [run] if run.unloaded else []
