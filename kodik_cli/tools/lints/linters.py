"""The linters that kodik knows: when each applies, how it is called, and how to read it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kodik_cli.encoding import read_text
from kodik_cli.processes.programs import comes_from

_PYTHON = (".py", ".pyi")
_TYPESCRIPT = (".ts", ".tsx", ".mts", ".cts")
_PROJECT_BINARIES = (".venv/bin", "venv/bin", "node_modules/.bin")

_PLACED = re.compile(
    r"""\s* (?:vet:\ )? (?P<path>[^\s:][^:]*?)
        (?: :(\d+)(?::(\d+))? | \((\d+),(\d+)\) ) (?: : | \ - )? \s+ (?P<message>\S.*)""",
    re.VERBOSE,
)
# eslint prints a file's name on one line, and these beneath it.
_INDENTED = re.compile(r"\s+(\d+):(\d+)\s+(\S.*)")


class Linter(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    arguments: str
    # What checks the whole project. A harmless linter is always given its files.
    everything: str = ""
    takes_files: bool = True
    # It loads no code or plug-in of the project, and writes nothing.
    harmless: bool = False
    # Globs for its settings, with what the file has to contain after a colon. None are needed
    # when this is empty.
    settings: tuple[str, ...] = ()
    # The exit codes of a run that went to its end.
    completed: tuple[int, ...] = (0, 1)

    def is_configured(self, root: Path) -> bool:
        for pattern, _, text in (setting.partition(":") for setting in self.settings):
            if any(file.is_file() and text in read_text(file) for file in root.glob(pattern)):
                return True
        return not self.settings

    def locate(self, root: Path) -> Path | None:
        """The project's own copy, unless an installed one could run without any approval."""
        own = [root / folder for folder in _PROJECT_BINARIES]
        installed = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
        files = (folder / self.name for folder in (*own, *installed))
        found = [file for file in files if file.is_file() and os.access(file, os.X_OK)]
        if self.harmless:
            found.sort(key=lambda file: comes_from(root, file))
        return found[0] if found else None


LINTERS = (
    Linter(
        "ruff",
        _PYTHON,
        "check --no-cache --no-fix --no-fix-only --force-exclude --output-format concise",
        harmless=True,
    ),
    Linter(
        "mypy",
        _PYTHON,
        "--show-column-numbers --no-pretty --no-color-output",
        everything=".",
        settings=("mypy.ini", ".mypy.ini", "pyproject.toml:[tool.mypy", "setup.cfg:[mypy"),
    ),
    Linter("pyright", _PYTHON, "", settings=("pyrightconfig.json", "pyproject.toml:[tool.pyright")),
    Linter(
        "eslint",
        (".js", ".jsx", ".mjs", ".cjs", ".vue", *_TYPESCRIPT),
        "--format stylish",
        everything=".",
        settings=("eslint.config.*", ".eslintrc*", "package.json:eslintConfig"),
    ),
    Linter(
        "tsc",
        _TYPESCRIPT,
        "--noEmit --pretty false",
        takes_files=False,
        settings=("tsconfig.json",),
        completed=(0, 1, 2),
    ),
    Linter("go", (".go",), "vet ./...", takes_files=False, settings=("go.mod",)),
    Linter("shellcheck", (".sh", ".bash"), "--format gcc", harmless=True),
)


class Finding(NamedTuple):
    # As the linter spelled it.
    path: str
    line: int
    column: int
    message: str


def read_findings(output: str) -> Iterator[Finding]:
    heading = ""
    for line in output.split("\n"):
        if indented := _INDENTED.fullmatch(line):
            message = " ".join(indented[3].split())
            yield Finding(heading, int(indented[1]), int(indented[2]), message)
        elif placed := _PLACED.fullmatch(line):
            numbers = [int(number) for number in placed.groups()[1:5] if number]
            yield Finding(placed["path"], numbers[0], [*numbers, 1][1], placed["message"])
        elif line.strip():
            heading = line.strip()


def describe_linters(root: Path, command: str | None) -> tuple[bool, str]:
    """For `doctor`: whether `read_lints` has a linter to run, and which it knows."""
    if command:
        return True, f"lint_command: {command}"
    installed = [linter for linter in LINTERS if linter.locate(root)]
    ready = [linter for linter in installed if linter.is_configured(root)]
    groups = {
        "In use": ready,
        "Not set up in this project": [linter for linter in installed if linter not in ready],
        "Not installed": [linter for linter in LINTERS if linter not in installed],
    }
    sentences = [
        f"{title}: {', '.join(linter.name for linter in group)}."
        for title, group in groups.items()
        if group
    ]
    if not ready:
        sentences.append("So read_lints finds only syntax errors.")
    return bool(ready), " ".join(sentences)
