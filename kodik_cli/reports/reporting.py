"""Getting a report from a command, which stays as it is: only its environment changes.

The variables make the runners start the programs in `shims`, which write logs. These are
copied beside the logs, since a sandbox may hide kodik's own files.
"""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from kodik_cli.reports.cargo import CargoOutput
from kodik_cli.reports.files import ReportFiles
from kodik_cli.reports.go import GoOutput, read_go_log
from kodik_cli.reports.logs import LONGEST_LINE, lines_of, read_log
from kodik_cli.reports.pytest_output import PytestOutput
from kodik_cli.reports.report import Report, report_of

_LAUNCHED = ("cargo", "go", "node", "pytest", "python", "python3", "uv", "poetry")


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
        self._files = [ReportFiles(root, pattern) for pattern in globs]
        self._cargo, self._go, self._line = CargoOutput(), GoOutput(), ""
        self._pytest = PytestOutput()
        shutil.copytree(Path(__file__).with_name("shims"), folder, dirs_exist_ok=True)
        # The copy has brought along the mode of kodik's own folder.
        folder.chmod(0o700)
        node, python = environment.get("NODE_OPTIONS", ""), environment.get("PYTHONPATH")
        self.variables = {
            "KODIK_REPORTS": seen_as,
            "NODE_OPTIONS": f'--require "{seen_as}/node/index.cjs" {node}',
            "PYTHONPATH": f"{seen_as}/python:{python}" if python else f"{seen_as}/python",
        }
        if path := environment.get("PATH"):
            self.variables["PATH"] = f"{seen_as}/bin:{path}"
            (folder / "bin").mkdir()
            (folder / "launcher.sh").chmod(0o755)
            for name in _LAUNCHED:
                if shutil.which(name, path=path):
                    shutil.copy(folder / "launcher.sh", folder / "bin" / name)

    def feed(self, text: str) -> None:
        """Take the next piece of the command's output."""
        *ends, rest = text.split("\n")
        for end in ends:
            line, self._line = (self._line + end)[:LONGEST_LINE].rstrip("\r"), ""
            self._cargo.take(line)
            self._go.take(line)
            self._pytest.take(line)
        if len(self._line) < LONGEST_LINE:
            self._line += rest[:LONGEST_LINE]

    def read(self) -> Report:
        root, logs = self._root, self._folder.glob
        runs = [read_log(lines_of(path), root) for path in sorted(logs("*.jsonl"))]
        runs += [read_go_log(lines_of(path), root) for path in sorted(logs("go-*"))]
        for path in sorted(logs("cargo-??????")):
            cargo = CargoOutput()
            for line in lines_of(path):
                cargo.take(line)
            runs += cargo.runs(root)
        # Without the launcher there is only the output, where another runner's test may speak.
        if not runs and self._cargo.has_tests:
            runs += self._cargo.runs(root)
        runs += self._go.runs(root)
        runs += [run for files in self._files for run in files.runs()]
        return report_of(run for run in runs or [self._pytest.run] if run.runner)
