"""Finding the lines that match a pattern, with ripgrep or with the built-in search.

Either one is handed the files to read and reports only positions. So the choice of files, and
the text that is shown, do not depend on which one ran.
"""

import os
import re
import signal
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError
from kodik_cli.processes.programs import find_program, python_command, run
from kodik_cli.workspace import grep
from kodik_cli.workspace.lines import read_blocks
from kodik_cli.workspace.patterns import composed

# Well within what Linux and macOS allow a command line.
_BATCH_BYTES = 400_000
_RIPGREP = ("--no-config", "--no-messages", "--null", "--with-filename", "--crlf")
_POSITIONS = ("--text", "--line-number", "--column", "--max-columns=1")


class Search:
    """Searches files, whose paths are absolute, for one pattern."""

    def __init__(self, pattern: str, root: Path, *, ignore_case: bool, cancel: CancelToken) -> None:
        self._cancel = cancel
        # Why the pattern was taken as plain text, if it was.
        self.problem: str | None = None
        flags, pattern = "(?i)" if ignore_case else "", composed(pattern)
        self._pattern = flags + pattern
        self._ripgrep = find_program("rg", root)
        try:
            grep.compile_pattern(self._pattern)
        except (re.error, OverflowError, RecursionError) as error:
            if self._ripgrep_accepts():
                return
            self.problem = str(getattr(error, "msg", error))
            self._pattern = flags + re.sub(r"[][\\.+*?(){}|^$]", r"\\\g<0>", pattern)
        # ripgrep has no look-around, and misses letters that are decomposed or legacy-encoded.
        if not (pattern.isascii() and self._ripgrep_accepts()):
            self._ripgrep = None

    def counts(self, paths: list[str]) -> Iterator[tuple[str, int]]:
        """Yield each text file that matches, in order of path, with its count of such lines."""
        for output in self._counting(paths):
            found = re.findall(rb"([^\0]+)\0(\d+)\r?\n", output)
            for path, count in sorted((os.fsdecode(path), int(count)) for path, count in found):
                self._cancel.check()
                with suppress(OSError, ToolError):
                    if next(read_blocks(path), None) is not None:
                        yield path, count

    def positions(self, paths: list[str], most: int) -> dict[str, dict[int, int]]:
        """Return each file's first `most` matching lines, with the byte offset of each match."""
        positions: dict[str, dict[int, int]] = {path: {} for path in paths}
        for batch in _batches(paths):
            output = self._output(batch, most)
            for path, line, column in re.findall(rb"(/[^\0]*)\0(\d+):(?:(\d+):)?.*\n", output):
                positions[os.fsdecode(path)][int(line)] = int(column or 1) - 1
        return positions

    def _counting(self, paths: list[str]) -> Iterator[bytes]:
        """Run two batches at once, since ripgrep looks at all its arguments before it reads any."""
        pool = ThreadPoolExecutor(2)
        try:
            yield from pool.map(self._output, _batches(paths))
        finally:
            pool.shutdown(cancel_futures=True)

    def _ripgrep_accepts(self) -> bool:
        trial = [*self._command(None), os.devnull]
        return bool(self._ripgrep) and run(trial, cancel=self._cancel).returncode < 2

    def _command(self, most: int | None) -> list[str]:
        """Return the command that reports `most` positions a file, or with None its count."""
        if self._ripgrep is None:
            return python_command(grep.__name__, str(most or "count"), self._pattern)
        report = [*_POSITIONS, f"--max-count={most}"] if most else ["--count"]
        return [self._ripgrep, *_RIPGREP, *report, "--regexp", self._pattern, "--"]

    def _output(self, paths: list[str], most: int | None = None) -> bytes:
        ended = run(self._command(most) + paths, cancel=self._cancel)
        if ended.returncode == -signal.SIGALRM:
            raise ToolError(
                f"The search was stopped after {grep.TIMEOUT_SECONDS} seconds. "
                "Simplify the pattern, or narrow it with path or glob."
            )
        # ripgrep's code is 2 for a file that it could not open, too; it then says nothing.
        if ended.returncode < 0 or (ended.returncode and ended.stderr):
            cause = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ToolError(f"The search failed: {cause or 'it was killed'}.")
        return ended.stdout


def _batches(paths: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for path in paths:
        batch.append(path)
        size += len(path) * (1 if path.isascii() else 4) + 9
        if size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
