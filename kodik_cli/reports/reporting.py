"""Getting a report from a command, which stays as it is: only its environment changes."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from kodik_cli.reports.logs import lines_of, read_log
from kodik_cli.reports.report import Report, report_of


class Reporting:
    """For one run. `folder` is empty, and the command can write to it at the path `seen_as`."""

    def __init__(
        self,
        folder: Path,
        seen_as: str,
        root: Path,
        environment: Mapping[str, str],
        globs: Sequence[str] = (),
    ) -> None:
        self._folder, self._root = folder, root
        # A sandbox may hide kodik's own files.
        shutil.copytree(Path(__file__).with_name("shims"), folder, dirs_exist_ok=True)
        paths = filter(None, (f"{seen_as}/python", environment.get("PYTHONPATH")))
        self.variables = {"KODIK_REPORTS": seen_as, "PYTHONPATH": os.pathsep.join(paths)}

    def feed(self, text: str) -> None:
        """Take the next piece of the command's output."""

    def read(self) -> Report:
        logs = sorted(self._folder.glob("*.jsonl"))
        runs = (read_log(lines_of(path), self._root) for path in logs)
        return report_of(run for run in runs if run.runner)
