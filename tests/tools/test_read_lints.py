import os
import sys
from pathlib import Path

import pytest

from kodik_cli.errors import ToolError
from kodik_cli.events import ignore
from kodik_cli.jobs.jobs import Jobs
from kodik_cli.profile.settings import Settings
from kodik_cli.tools.lints import Finding, Linter, describe_linters, read_findings
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import require, write_files
from tests.support.tools import Toolbox

UNUSED = "import os\n"


@pytest.fixture
def lint(root, profile, monkeypatch):
    """Lints with the ruff and mypy of the test environment. `lint.commands` passed the gate."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def lint(*paths, refuse=False, **settings):
        def authorize(effects):
            if refuse:
                raise ToolError("Ask mode runs no commands.")
            lint.commands.append(effects.command)

        workspace = Workspace(root)
        jobs = Jobs(
            workspace,
            profile,
            sandboxed=False,
            network=False,
            readable=(),
            hidden_variables=frozenset(),
            output_directory=profile.task_files("s"),
            emit=ignore,
        )
        changes = {"settings": Settings(**settings), "jobs": lambda: jobs, "authorize": authorize}
        try:
            return Toolbox(workspace, profile, **changes)("read_lints", paths=list(paths)).content
        finally:
            jobs.close()

    lint.commands = []
    return lint


def test_harmless_linters_need_no_approval_and_write_nothing(lint, root):
    require("shellcheck")
    files = {"-a b.py": UNUSED, "run.sh": "#!/bin/sh\necho $1\n"}
    files["ruff.toml"] = "fix = true\nfix-only = true\nlint.select = ['F']\n"
    write_files(root, files)
    lines = lint(refuse=True).splitlines()
    assert lines[0].startswith("-a b.py:1:8: F401") and lines[1].startswith("run.sh:2:6: ")
    assert lines[2:] == ["ruff: 1 problem.", "shellcheck: 1 problem."]
    assert {p.name: p.read_text() for p in root.iterdir() if p.name != ".kodik"} == files


def test_paths_narrow_the_report_and_denied_files_never_show(lint, root):
    write_files(root, {"a/x.py": UNUSED, "b/x.py": "", "private/x.py": UNUSED})
    write_files(root, {".kodikignore": "private/"})
    (root / "b/link.py").symlink_to(root / "private/x.py")
    assert lint("b") == "ruff: 0 problems."
    assert lint().endswith("ruff: 1 problem.")
    noisy = "printf 'a/x.py:3: Shown\\nprivate/x.py:1:1: Hidden\\nb/x.py:1:1: Other\\n'; exit 1"
    assert (
        lint("a", lint_command=noisy)
        == "a/x.py:3:1: Shown (lint_command)\nlint_command: 1 problem."
    )
    assert "Hidden" not in lint(lint_command=noisy) and lint.commands == [noisy] * 2
    failing = "printf 'In private/x.py line 1\\n  Hidden\\nGave up\\n'; exit 3"
    assert "code 3, so its check is incomplete.\nGave up\nsyntax:" in lint(lint_command=failing)
    with pytest.raises(ToolError, match="does not exist"):
        lint("missing.py")


def test_no_linter_and_a_failed_one_are_not_clean(lint, root):
    write_files(root, {"a.rb": "x"})
    assert lint().startswith("No linter found. That does not mean the code is clean.")
    write_files(root, {"a.py": "", "ruff.toml": "extend = '.env'", ".env": "KEY=hunter22 x"})
    report = lint()
    assert report.startswith("No linter ran") and "ruff: failed" in report
    assert "hunter22" not in report


def test_a_linter_that_loads_project_code_is_a_command(lint, root):
    require("mypy")
    write_files(root, {"a.py": "x: int = ''\n", "b.py": "y: int = ''\n"})
    write_files(root, {"mypy.ini": "[mypy]\nfiles = a.py\ncache_dir = /dev/null\n"})
    assert lint(refuse=True) == "ruff: 0 problems.\nmypy: skipped. Ask mode runs no commands."
    report = lint()
    assert report.startswith("a.py:1:10: error: ") and report.endswith("mypy: 1 problem.")
    assert [command.split()[0] for command in lint.commands] == ["mypy"]


@pytest.mark.parametrize("folder", [".venv/bin", "tools"])
def test_a_linter_from_the_workspace_is_a_command(lint, root, monkeypatch, folder):
    write_files(root, {"a.py": "", f"{folder}/ruff": "#!/bin/sh\n: > ran\n"})
    (root / folder / "ruff").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}/tools", prepend=os.pathsep)
    assert lint(refuse=True) == "ruff: 0 problems."
    monkeypatch.setenv("PATH", f"{root}/tools")
    assert "ruff: skipped" in lint(refuse=True) and not (root / "ran").exists()
    lint()
    assert lint.commands[0].startswith(f"{folder}/ruff check") and (root / "ran").exists()


def test_a_long_report_says_what_it_leaves_out(lint, root):
    write_files(root, {"a.py": "undefined\n" * 250, "ruff.toml": "lint.select = ['F821']"})
    assert lint().splitlines()[-2:] == [
        "[50 more. Give fewer paths to see them.]",
        "ruff: 250 problems.",
    ]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("src/a b.x\n  src/a b.x:3:7 - error: Bad\n1 error, 0 warnings", "error: Bad"),
        ("\nsrc/a b.x\n  3:7  error  Bad   no-undef\n\n✖ 1 problem", "error Bad no-undef"),
        ("src/a b.x(3,7): error TS2322: Bad: 1:2", "error TS2322: Bad: 1:2"),
        ("# example.com/m\nvet: src/a b.x:3:7: Bad", "Bad"),
    ],
    ids=["pyright", "eslint", "tsc", "go"],
)
def test_formats(output, message):
    assert list(read_findings(output)) == [Finding("src/a b.x", 3, 7, message)]


SOUND_AND_BROKEN = {
    "a.py": ("x = 1\n", "def f(:\n"),
    "a.json": ("[\n", "1,]"),
    "a.sh": ("echo a\n", "fi\n"),
    "a.jsx": ("let a = <b />\n", "let = = 1\n"),
    "a.ts": ("let a: number = 1\n", "let b: = 1\n"),
    "a.go": ("package a\n", "func f( {}\n"),
    "a.rs": ("fn a() {}\n", "fn b( {}\n"),
}


@pytest.mark.parametrize("name", SOUND_AND_BROKEN)
def test_syntax_errors_need_no_linter(lint, root, monkeypatch, name):
    monkeypatch.setattr(Linter, "locate", lambda *_: None)
    sound, broken = SOUND_AND_BROKEN[name]
    write_files(root, {name: sound + broken, f"b/{name}": sound + "]" * (name == "a.json")})
    problems = [line for line in lint(refuse=True).splitlines() if line.endswith("(syntax)")]
    assert [line.split(":")[:2] for line in problems] == [[name, "2"]]
    assert "not mean the code is clean" in lint("b") and "syntax: 0 problems in 1 file" in lint("b")


def test_the_description_names_every_linter(lint, root, monkeypatch):
    is_well, detail = describe_linters(root, None)
    assert is_well and detail.startswith("In use: ruff") and "this project: mypy" in detail
    monkeypatch.setenv("PATH", "")
    is_well, detail = describe_linters(root, None)
    assert not is_well and detail.startswith("Not installed: ruff, mypy, pyright, eslint, tsc, go")
