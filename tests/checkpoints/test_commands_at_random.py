"""Whatever a command does in the real sandbox, it is denied or it is taken back byte for byte."""

import os
import random

import pytest

from kodik_cli.tree import policy as budget
from kodik_cli.tree import scan, state
from tests.support.helpers import git, write_files
from tests.support.history import tree
from tests.support.jobs import choose_backend
from tests.support.model_server import call

SEEDS = range(int(os.environ.get("PYTEST_SEEDS", "8")))
FILES = ["a.txt", "src/b.py", "data/c.csv", "data/in/d.csv", "forced.log", "large", "nested/e"]
FOLDERS = ["src", "data", "data/in", "nested", "target"]
# It fits no budget. Only a command that spells out a write in place gets to write to it.
HUGE = "data/huge.bin"
COMMANDS = [
    "rm -f {file}",
    "rm -rf {folder}",
    "mv {file} {other}",
    "mv {file} {folder} {new}/ || mv {folder} {new}",
    "cp {file} {new} && rm {file}",
    "cp -r {folder} {new}",
    "sed -i s/a/b/ {file}",
    "grep -rl a . | xargs sed -i s/a/zz/g",
    "tar cf {new}.tar {folder} && rm -r {folder}",
    "find . -name '*.csv' -delete",
    "find . -type f ! -name '*.py' -delete",
    "sh clean.py {folder}",
    "sh clean.py {file}",
    f"sh clean.py {HUGE}",
    f"mv {HUGE} {{new}}.bin",
    f"echo > {HUGE}",
]


@pytest.fixture
def project(root, monkeypatch):
    """Sizes are scaled down, so that a large file takes no time."""
    for module in (state, scan):
        monkeypatch.setattr(module, "LARGE_FILE", 20_000)
    monkeypatch.setattr(budget, "PROJECT_BOUNDS", budget.Bounds(1000, 10**7, 1000, 500_000))
    write_files(root, {name: f"a line of {name}\n" for name in [*FILES, "target/tracked"]})
    write_files(root, {"large": b"a" * 30_000, HUGE: bytes(600_000), "clean.py": 'rm -rf "$1"\n'})
    write_files(root, {".gitignore": "data/\n*.log\ntarget/\n"})
    for folder, names in ((root / "nested", ["e"]), (root, ["src", "forced.log", "target"])):
        git(folder, "init", "-q", "--template=")
        git(folder, "add", "-f", *names)
        git(folder, "commit", "-qm", "unpushed")
    return root


def everything(root):
    repositories = {str(folder): tree(folder) for folder in root.rglob(".git")}
    return tree(root), repositories


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_each_command_is_denied_or_restored(cli, server, project, monkeypatch, backend, seed):
    choose_backend(monkeypatch, backend)
    pick = random.Random(f"{backend} {seed}").choice
    commands = [
        pick(COMMANDS).format(file=pick(FILES), other=pick(FILES), folder=pick(FOLDERS), new=new)
        for new in ("one", "two", "three")
    ]
    before = everything(project)
    server.script(*(call("shell", command=command) for command in commands), "Done.")
    result = cli("ask", "--json", "tidy up", code=None).json
    assert result["status"] in ("done", "denied")
    assert all(".bin" in d["reason"] for d in result["denied"])
    cli("checkpoint", "restore", "1")
    assert everything(project) == before, commands


def test_a_command_let_out_of_bubblewrap_finds_git_covered(cli, server, project, monkeypatch):
    choose_backend(monkeypatch, "bubblewrap")
    before = everything(project)
    harm = call("shell", command="sh clean.py .git/objects", unsandboxed=True)
    server.script(call("shell", command="ls"), harm, "Done.")
    assert "damaged .git" in cli("ask", "--yes", "tidy up").err
    cli("checkpoint", "restore", "1")
    assert everything(project) == before
