"""Whether a hook runs code that the agent may have written, also by way of the user's scripts."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from kodik_cli.git import text_of
from kodik_cli.hooks.files import files_run_by, scripts_among
from kodik_cli.processes.programs import SYSTEM_FOLDERS, find_program
from kodik_cli.shell.script import parse_script

# These put the current folder, which is the project, first on Python's path.
_PYTHON_WITHOUT_SCRIPT = r"\bpython[\d.]*\s+(?:-\w+\s+)*(?:-[cm]?\s|<)"
# These run the recipes, tests, plugins or settings that they find in the current folder.
_PROJECT_RUNNER = (
    r"g?make|just|task|rake|npm|pnpm|yarn|cargo|go|mvn|gradle|bundle|composer|mix|dotnet|swift"
    r"|tox|nox|pytest|unittest|mypy|pylint|pre-commit|prettier|eslint|jest|vitest|mocha|tsc|rubocop"
)
# These start the program that they are given, which may as well be a tool of the user's own.
_STARTER = r"npx|bunx?|uv|poetry|pipenv|pdm|hatch|uvx|python[\d.]*"
# All but the last two prefer the project's own program of that name.
_INSTALLED = (".venv/bin", "node_modules/.bin")
_IN_ENVIRONMENT = r"(?m)(?:^|env -S |[;&|] )\s*(?:uv|poetry|pipenv|pdm|hatch) run\b"
# A command in a variable may have come from any file.
_UNKNOWN_COMMAND = r"""\beval "?\$\{?\w"""
# How Python, JavaScript and their like start or name a command, up to the end of its words.
_CALL = r"""(?x) (?: \b(?:run|call|check_\w+|[pP]open|system|exec\w*|spawn\w*)\(
    | (?:cmd|command)\ = ) \s*\[?\s*f? (["'`][^)\]]*)"""
_MOST_SCRIPTS, _LARGEST_SCRIPT = 20, 100_000


class Reach(NamedTuple):
    surely_runs_it: bool
    # Where it would find a program of the project's, which may be installed at any time.
    programs: list[Path]
    imports_from_folder: bool
    # The user's scripts, which it needs in the sandbox too. One in a folder of hooks brings that.
    own_code: list[Path]

    @property
    def runs_the_project(self) -> bool:
        return self.surely_runs_it or any(map(os.path.isfile, self.programs))


def reach_of(command: str, folder: Path) -> Reach:
    sources, own = [command], dict[Path, str]()
    runs_the_project, programs = False, list[Path]()
    for source in sources:
        parts = list(parse_script(source, folder).walk())
        names = {part.program for part in parts}
        starters = [part for part in parts if re.fullmatch(_STARTER, part.program)]
        local = (part for part in starters if not part.program.startswith(("uvx", "python")))
        bare = {word.text for part in local for word in part.words[1:] if "/" not in word.text}
        programs += (folder / place / name for place in _INSTALLED for name in bare)
        runs_the_project |= bool(re.search(_UNKNOWN_COMMAND, source))
        started = {word.text for part in starters for word in part.words}
        runs_the_project |= any(re.fullmatch(_PROJECT_RUNNER, name) for name in names | started)
        files = list(files_run_by(source))
        runs_the_project |= any(
            os.path.lexists(folder / script) for script in scripts_among(files, folder)
        )
        on_path = filter(None, (find_program(name, folder) for name in names))
        installed = (Path(path) for path in on_path if os.path.dirname(path) not in SYSTEM_FOLDERS)
        for path in (*files, *installed):
            is_small = os.path.isfile(path) and os.path.getsize(path) < _LARGEST_SCRIPT
            if is_small and path not in own and len(own) < _MOST_SCRIPTS:
                own[path] = text_of(path)
                sources.append(_commands_in(path, own[path]))
    # uv gives a script that lists its own packages an environment of its own.
    text = "\n".join([command, *own.values()])
    if re.search(_IN_ENVIRONMENT, text) and "# /// script" not in text:
        programs.append(folder / ".venv/bin/python")
    imports = any(re.search(_PYTHON_WITHOUT_SCRIPT, source) for source in sources)
    code = [path.parent if path.parent.name == "hooks" else path for path in own]
    return Reach(runs_the_project, programs, imports, code)


def _commands_in(script: Path, text: str) -> str:
    if re.match(r"#!.*sh\b", text) or (not text.startswith("#!") and script.suffix.endswith("sh")):
        return text
    calls = (re.findall(r"""["'`]([^"'`]*)["'`]""", call) for call in re.findall(_CALL, text))
    return "\n".join(map(" ".join, calls))
