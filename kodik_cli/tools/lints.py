"""The `read_lints` tool, and the linters that it knows: when each applies, and how to read it."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.editing.grammars import GRAMMARS, parse
from kodik_cli.encoding import read_text
from kodik_cli.errors import ToolError, UsageError
from kodik_cli.messages import ToolOutput
from kodik_cli.ports import Effects, Traits
from kodik_cli.processes.programs import comes_from, find_program, run
from kodik_cli.text import counted, head, one_line, tail
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.edit.syntax import CHECKS, Problem, first_error
from kodik_cli.workspace.listing import list_files, require_path
from kodik_cli.workspace.root import Workspace

_PYTHON = (".py", ".pyi")
_TYPESCRIPT = (".ts", ".tsx", ".mts", ".cts")
_SHELL = (".sh", ".bash")
_PROJECT_BINARIES = (".venv/bin", "venv/bin", "node_modules/.bin")

_PLACED = re.compile(
    r"""\s* (?:vet:\ )? (?P<path>[^\s:][^:]*?)
        (?: :(\d+)(?::(\d+))? | \((\d+),(\d+)\) ) (?: : | \ - )? \s+ (?P<message>\S.*)""",
    re.VERBOSE,
)
# eslint prints a file's name on one line, and these beneath it.
_INDENTED = re.compile(r"\s+(\d+):(\d+)\s+(\S.*)")

_TIMEOUT_SECONDS = 300
_FILES_A_RUN = 1000
# More would make a command that nobody could read before approving it.
_FILES_A_COMMAND = 40
_LARGEST_FILE = 1_000_000
_MAX_PROBLEMS = 200
_FAILURE_BYTES = 1500

# An exit code, and all that was printed.
Run = tuple[int, str]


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
        """Find the project's own copy, unless an installed one could run without any approval."""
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
    Linter("shellcheck", _SHELL, "--format gcc", harmless=True),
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
    """Tell `doctor` whether `read_lints` has a linter to run, and which it knows."""
    if command:
        return True, f"lint_command: {command}"
    installed = [linter for linter in LINTERS if linter.locate(root)]
    ready = [linter for linter in installed if linter.is_configured(root)]
    groups = {
        "In use": ready,
        "Not set up in this project": [linter for linter in installed if linter not in ready],
        "Not installed": [linter for linter in LINTERS if linter not in installed],
    }
    names = {title: ", ".join(linter.name for linter in group) for title, group in groups.items()}
    text = " ".join(f"{title}: {listed}." for title, listed in names.items() if listed)
    return bool(ready), text if ready else f"{text} So read_lints finds only syntax errors."


def run_linter(context: ToolContext, linter: Linter, files: Sequence[str], *, whole: bool) -> Run:
    """Run a linter, or raise `ToolError` with the reason why it did not run."""
    root = context.workspace.root
    program = linter.locate(root)
    if program is None:
        raise ToolError("It is not installed.")
    operands = [f"./{file}" if file.startswith(("-", "@")) else file for file in files]
    if linter.harmless and not comes_from(root, program):
        exit_code, output, arguments = 0, "", [str(program), *linter.arguments.split()]
        with _in_time(context) as cancel:
            for at in range(0, len(operands), _FILES_A_RUN):
                batch = operands[at : at + _FILES_A_RUN]
                ended = run([*arguments, *batch], cancel=cancel, cwd=root)
                output += os.fsdecode(ended.stdout + ended.stderr)
                exit_code = max(exit_code, abs(ended.returncode))
        return exit_code, output
    if not linter.takes_files:
        operands = []
    elif not linter.harmless and (whole or len(files) > _FILES_A_COMMAND):
        operands = [] if _lists_its_files(linter, root) else linter.everything.split()
    name = context.workspace.display(program) if program.is_relative_to(root) else linter.name
    return run_command(context, shlex.join([name, *linter.arguments.split(), *operands]))


def run_command(context: ToolContext, command: str) -> Run:
    context.authorize(Effects(command=command))
    with _in_time(context) as cancel:
        exit_code, output, _ = context.jobs().run(command, cancel)
    assert exit_code is not None
    return exit_code, output


def _lists_its_files(linter: Linter, root: Path) -> bool:
    """Tell whether mypy's settings say what to check, which an operand would override."""
    files = (root / setting.partition(":")[0] for setting in linter.settings)
    sections = (read_text(file).partition("mypy]")[2] for file in files if file.is_file())
    choice = r"(?m)^(files|packages|modules)\s*="
    return any(re.search(choice, section.partition("\n[")[0]) for section in sections)


def _in_time(context: ToolContext) -> AbstractContextManager[CancelToken]:
    late = ToolError(f"It did not finish in {_TIMEOUT_SECONDS} s. Give fewer paths.")
    return context.cancel.within(_TIMEOUT_SECONDS, late)


def syntax_errors(root: Path, files: Iterable[str], cancel: CancelToken) -> Iterator[Finding]:
    """Yield each file's first error. One that is huge, unreadable or not text is passed over."""
    for file in files:
        cancel.check()
        with suppress(OSError, UsageError):
            path = root / file
            if path.stat().st_size <= _LARGEST_FILE and (problem := _check(root, path, cancel)):
                yield Finding(file, *problem)


def _check(root: Path, path: Path, cancel: CancelToken) -> Problem | None:
    text = read_text(path)
    # The grammar takes the `import()` types of generated declarations for errors.
    if path.suffix in GRAMMARS and path.suffixes[-2:-1] != [".d"]:
        return _by_grammar(path.suffix, text)
    if path.suffix not in _SHELL:
        return first_error(path, text)
    bash = find_program("bash", root)
    if bash is None or "zsh" in text.partition("\n")[0]:
        return None
    ended = run([bash, "-O", "extglob", "-n", str(path)], cancel=cancel)
    said = ended.stderr.decode(errors="replace").partition(": line ")[2].partition("\n")[0]
    line, _, message = said.partition(": ")
    return Problem(int(line), 1, message) if ended.returncode and line.isdigit() else None


def _by_grammar(suffix: str, text: str) -> Problem | None:
    # Go's grammar wants its last line ended.
    source = text.encode() + b"\n"
    node = parse(suffix, source).root_node
    if not node.has_error:
        return None
    while inner := next((child for child in node.children if child.has_error), None):
        node = inner
    near = one_line(source[node.start_byte : node.end_byte].decode(errors="replace"), 40)
    fault = f"missing {node.type}" if node.is_missing else f"cannot parse `{near}`"
    row, column = node.start_point
    # A grammar lags behind its language, and the model must not mend what is sound.
    return Problem(row + 1, column + 1, f"{fault}, unless this is new or rare syntax")


class ReadLints(Tool):
    """Run the project's linters on these files or folders, or on all."""

    traits = Traits("read", deferred="always")

    paths: list[str] | None = None

    def headline(self, context: ToolContext) -> str:
        return f"Lint {', '.join(self.paths or ['the workspace'])}"

    def effects(self, context: ToolContext) -> Effects:
        return Effects(reads=tuple(map(context.workspace.resolve, self.paths or ["."])))

    def run(self, context: ToolContext) -> ToolOutput:
        workspace, targets = context.workspace, self.effects(context).reads
        for target in targets:
            require_path(workspace, target, context.cancel)
        report, command = _Report(workspace, targets), context.settings.lint_command
        if command and report.add("lint_command", partial(run_command, context, command)):
            return report.output(context.result_bytes)
        files = list(dict.fromkeys(file for target in targets for file in _files(context, target)))
        unchecked = {file for file in files if file.endswith((*CHECKS, *_SHELL, *GRAMMARS))}
        for linter in () if command else LINTERS:
            own = [file for file in files if file.endswith(linter.suffixes)]
            if own and linter.is_configured(workspace.root):
                run = partial(run_linter, context, linter, own, whole=workspace.root in targets)
                if report.add(linter.name, run, linter.completed):
                    unchecked.difference_update(own)
        report.add_syntax(sorted(unchecked), context.cancel)
        return report.output(context.result_bytes)


class _Report:
    def __init__(self, workspace: Workspace, targets: Sequence[Path]) -> None:
        self._workspace, self._targets = workspace, targets
        self._problems: list[str] = []
        self._statuses: list[str] = []
        self._has_tried = self._completed = False

    def add(self, name: str, run: Callable[[], Run], completed: Sequence[int] = range(126)) -> bool:
        """Add a linter's run, and tell whether it reached its end."""
        self._has_tried = True
        try:
            exit_code, output = run()
        except (ToolError, OSError) as error:
            self._statuses.append(f"{name}: skipped. {error}")
            return False
        root = self._workspace.root
        found = [each for each in read_findings(output) if os.path.isfile(root / each.path)]
        count = self._add_problems(name, found)
        if exit_code in completed and (found or exit_code == 0):
            self._completed = True
            self._statuses.append(f"{name}: {counted(count, 'problem')}.")
            return True
        status = f"{name}: failed with exit code {exit_code}, so its check is incomplete."
        self._statuses.append(f"{status}\n{self._harmless_lines(output)}".rstrip())
        return False

    def add_syntax(self, files: list[str], cancel: CancelToken) -> None:
        count = self._add_problems("syntax", syntax_errors(self._workspace.root, files, cancel))
        if count or (files and not self._completed):
            self._statuses.append(
                f"syntax: {counted(count, 'problem')} in {counted(len(files), 'file')} that no "
                "linter checked. Only a file's first syntax error is found."
            )

    def _add_problems(self, name: str, findings: Iterable[Finding]) -> int:
        before = len(self._problems)
        for file, line, column, message in findings:
            if self._is_wanted(path := self._workspace.root / file):
                shown = self._workspace.display(Path(os.path.normpath(path)))
                self._problems.append(f"{shown}:{line}:{column}: {one_line(message, 400)} ({name})")
        return len(self._problems) - before

    def output(self, size: int) -> ToolOutput:
        statuses = "\n".join(self._statuses)
        if not self._completed and not self._problems:
            first = "No linter ran to its end" if self._has_tried else "No linter found"
            advice = "That does not mean the code is clean. The setting lint_command names one."
            return ToolOutput(f"{first}. {advice}\n{statuses}".rstrip(), summary=first.lower())
        room = max(size - len(os.fsencode(statuses)) - 100, 0)
        shown = head("\n".join([*self._problems[:_MAX_PROBLEMS], ""]), room).split("\n")[:-1]
        if hidden := len(self._problems) - len(shown):
            shown.append(f"[{hidden:,} more. Give fewer paths to see them.]")
        summary = counted(len(self._problems), "problem")
        return ToolOutput("\n".join([*shown, statuses]), summary=summary)

    def _is_wanted(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        is_private = self._workspace.is_denied(path) or self._workspace.is_private(real)
        return not is_private and any(map(real.is_relative_to, self._targets))

    def _harmless_lines(self, output: str) -> str:
        """Return a failure's last lines, less what they quote and what they say of denied files."""
        kept, skipping = [], False
        for line in tail(output, _FAILURE_BYTES * 4).split("\n"):
            words = (self._workspace.root / word for word in re.findall(r"[^\s:'\"`(),\0]+", line))
            is_denied = any(os.path.exists(w) and self._workspace.is_denied(w) for w in words)
            # An indented line continues the one above it.
            skipping = is_denied or (skipping and line[:1].isspace())
            if not skipping and not re.match(r"\s*\d*\s*\|", line) and not any(read_findings(line)):
                kept.append(line)
        return tail("\n".join(kept).strip(), _FAILURE_BYTES)


def _files(context: ToolContext, target: Path) -> Iterable[str]:
    if target.is_dir():
        return list_files(context.workspace, target, context.cancel)
    return [context.workspace.display(target)] if target.is_file() else []
