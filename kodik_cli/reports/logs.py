"""Reading the logs that the shims in Python and Node write, one for each run of a runner.

A line is a JSON list: `["start", runner]`, `[outcome, file, name]`, `["unloaded", file]`,
`["skipper", file]` or `["end", stopped_early]`. Its paths are absolute.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from kodik_cli.reports.report import Run

LONGEST_LINE = 100_000
_NOT_OWN = r"\.\./|.*/site-packages/"


def lines_of(path: Path) -> Iterator[str]:
    """The command has written the file, so it may be a link, a pipe or one endless line."""
    if path.is_file() and not path.is_symlink():
        with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
            while line := file.readline(LONGEST_LINE):
                yield line.rstrip("\n")


def read_log(lines: Iterable[str], root: Path) -> Run:
    run, top = Run(""), os.path.realpath(root)
    relative = cache(lambda file: file and os.path.relpath(os.path.realpath(file), top))
    for line in lines:
        with suppress(ValueError, RecursionError):
            match json.loads(line):
                case ["start", str(runner)]:
                    run.runner = runner
                case ["passed" | "failed" | "skipped" | "not_run" as outcome, str(file), str(name)]:
                    # A generated name may hold the workspace's path, which is not always the same.
                    test = "::".join(filter(None, (relative(file), name.replace(top, "."))))
                    run.add(test, outcome, relative(file) if name else None)
                case ["unloaded", str(file)]:
                    run.unloaded.add(relative(file))
                case ["skipper", str(file)] if not re.match(_NOT_OWN, relative(file)):
                    run.skippers.add(relative(file))
                case ["end", bool(stopped_early)]:
                    run.is_finished, run.stopped_early = True, stopped_early
    return run


def package_folders(root: Path, manifest: str, name: str) -> dict[str, Path]:
    """Return the packages near the root. `name` finds a package's name in a manifest's line."""
    folders: dict[str, Path] = {}
    for depth in range(4):
        for path in root.glob("*/" * depth + manifest):
            if found := next(filter(None, map(re.compile(name).match, lines_of(path))), None):
                folders.setdefault(found[1], path.parent.relative_to(root))
    return folders
