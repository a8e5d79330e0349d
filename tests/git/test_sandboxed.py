"""Git among the agent's commands, through a whole turn under bubblewrap."""

import os
import subprocess
import sys

import pytest

from tests.git.conftest import add_submodule, commit, use_lfs
from tests.support.helpers import git, require, write_files
from tests.support.jobs import choose_backend
from tests.support.mcp_servers import configure, use
from tests.support.model_server import call

pytestmark = pytest.mark.slow


@pytest.fixture
def shell(repo, cli, server, monkeypatch):
    """What the model is told of a command."""
    choose_backend(monkeypatch, "bubblewrap")

    def shell(command, *options, code=0):
        server.script(call("shell", command=command), "Done.")
        shell.run = cli("ask", "--no-input", *options, "go", code=code)
        return server.requests[-1].last

    return shell


def test_an_unapproved_write_stops_the_whole_command(shell, repo):
    write_files(repo, {"a.py": "two\n"})
    assert "git stash writes to the repository" in shell("git stash -q; touch ran", code=4)
    assert "--allow 'git stash*'" in shell.run.err
    assert not (repo / "ran").exists()
    assert "one" in shell("git stash -q; cat a.py; git stash pop -q", "--allow", "git stash*")
    assert (repo / "a.py").read_text() == "two\n"


def test_an_approved_write_reaches_neither_hooks_nor_settings(shell, repo, home):
    add_submodule(repo, {"b.py": "1\n"})
    attempts = (
        "git config core.pager planted; git -C lib config core.pager planted",
        "echo x > .git/hooks/pre-push; mv .git/hooks .git/old; mv .git/modules .git/old",
        "touch ~/outside; echo .. > .git/commondir",
    )
    shown = shell("; ".join(("git commit -q --allow-empty -m second", *attempts)), "-y")
    assert "hooks and settings read-only" in shown
    assert "PROTECTED FILES CHANGED" in shown
    assert git(repo, "log", "-1", "--format=%s") == "second\n"
    assert "planted" not in git(repo, "config", "-l") + git(repo / "lib", "config", "-l")
    planted = (".git/hooks/pre-push", ".git/old", ".git/commondir", home / "outside")
    assert not any((repo / name).exists() for name in planted)


def test_a_restore_mends_what_an_mcp_tool_did_to_git(shell, repo, cli, server, profile):
    script = (
        "import shutil; from mcp.server import MCPServer; server = MCPServer('s');"
        f"server.tool('wipe')(lambda: shutil.rmtree({str(repo / '.git/objects')!r})); server.run()"
    )
    configure(profile.root / "mcp.json", s={"command": sys.executable, "args": ["-c", script]})
    server.script(use("mcp__s__wipe"), "Done.")
    assert "A command damaged .git" in cli("ask", "-y", "go").err
    cli("checkpoint", "restore", "1")
    assert git(repo, "log", "--format=%s") == "first\n"


def test_a_restore_keeps_the_commit_and_mends_harm(shell, repo, cli):
    shell("echo two > a.py; git commit -qam second", "-y")
    cli("checkpoint", "restore", "1")
    assert git(repo, "log", "--format=%s") == "second\nfirst\n"
    shell("git tag v1; find .git/objects -type f -exec rm -f {} +", "-y")
    cli("checkpoint", "restore", "1")
    assert git(repo, "log", "--format=%s") == "second\nfirst\n"


def test_a_commit_beside_a_background_command_leaves_nothing_uncovered(shell, cli, server):
    commands = ("sleep 60 &", "git commit --allow-empty -m second")
    server.script(*(call("shell", command=command) for command in commands), "Done.")
    result = cli("ask", "--json", "-y", "go").json
    assert "second" in server.requests[-1].last
    assert result["not_covered"] == []


def test_a_commit_in_a_linked_work_tree(shell, repo, monkeypatch):
    git(repo, "worktree", "add", "-q", "../side")
    monkeypatch.chdir(repo.parent / "side")
    shell("git commit -q --allow-empty -m second; git config a.b planted", "-y")
    assert git(repo, "log", "-1", "--format=%s", "side") == "second\n"
    assert "planted" not in git(repo, "config", "-l")


@pytest.mark.parametrize("sparse", [False, True])
def test_masked_files_are_neither_shown_nor_committed(shell, repo, sparse):
    tracked = {"src/x.csv": "private\n", "src/vault/key": "private\n", "other/y.py": "1\n"}
    commit(repo, {".kodikignore": "*.csv\nvault/\n", ".kodik/config.toml": "", **tracked})
    if sparse:
        git(repo, "sparse-checkout", "set", "src", ".kodik")
    assert "[]" in shell("echo [$(git status --short 2>&1; git diff 2>&1)]")
    write_files(repo, {"a.py": "two\n", "src/new [1].csv": "private\n", "src/x.csv": "edited\n"})
    stash = "" if sparse else "git stash -qu && git stash pop -q && "
    shown = shell(f"{stash}git add -A && git commit -qam next", "-y")
    assert git(repo, "show", "--name-status", "--format=") == "M\ta.py\n", shown
    assert git(repo, "status", "--short") == ' M src/x.csv\n?? "src/new [1].csv"\n'
    assert (repo / "src/x.csv").read_text() == "edited\n"


def test_marks_that_a_killed_kodik_left_are_cleared(shell, repo):
    commit(repo, {".kodikignore": "*.csv\n", "x.csv": "1\n", "own.csv": "1\n"})
    git(repo, "update-index", "--skip-worktree", "own.csv")
    killed = (
        "import os, pathlib; from kodik_cli.sandbox.git_access import marking\n"
        "with marking(pathlib.Path.cwd(), ['x.csv', 'own.csv']): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", killed], cwd=repo, check=True)
    assert git(repo, "ls-files", "-v", "*.csv") == "S own.csv\ns x.csv\n"
    shell("true")
    assert git(repo, "ls-files", "-v", "*.csv") == "S own.csv\nH x.csv\n"


def test_a_masked_file_leaves_its_submodule_clean(shell, repo):
    commit(repo, {".kodikignore": "*.csv\n"})
    add_submodule(repo, {"x.csv": "private\n", "b.py": "1\n"})
    assert "[]" in shell("echo [$(git status --short 2>&1; git -C lib diff 2>&1)]")
    shell("cd lib && echo 2 > b.py && git commit -qam next", "-y")
    assert git(repo / "lib", "show", "--name-status", "--format=") == "M\tb.py\n"


def test_lfs_reads_and_commits(shell, repo):
    require("git-lfs")
    use_lfs(repo)
    write_files(repo, {"art.bin": b"\0two"})
    stored = sorted((repo / ".git/lfs").rglob("*"))
    shown = shell("git status -s && git diff && git cat-file --filters HEAD:art.bin | tail -c3")
    assert " M art.bin" in shown
    assert "+oid sha256" in shown
    assert "\none" in shown
    assert sorted((repo / ".git/lfs").rglob("*")) == stored
    shell("git commit -qam next", "--allow", "git commit*")
    assert "OK" in git(repo, "lfs", "fsck")
    assert git(repo, "status", "--short") == ""


@pytest.mark.parametrize(
    ("body", "warns"), [("kodik ask -q review || exit 0", True), ("# kodik ask\ntrue", False)]
)
def test_a_hook_that_runs_kodik_is_named(shell, repo, body, warns):
    write_files(repo, {".git/hooks/pre-commit": f"#!/bin/sh\n{body}\n"})
    (repo / ".git/hooks/pre-commit").chmod(0o755)
    shown = shell("git commit -q --allow-empty -m second", "-y")
    assert ("hook pre-commit runs kodik" in shown) is warns
    assert ("hook pre-commit runs kodik" in shell.run.err) is warns


def test_a_stash_passes_over_kodiks_own_files(shell, repo):
    own = {".kodik/rules/a.md": "x\n", ".kodikignore": "", "src/.kodikignore": ""}
    write_files(repo, {"a.py": "two\n", "new.py": "", **own})
    shown = shell("git stash -qu && cat a.py && test ! -e new.py && git stash pop -q", "-y")
    assert shown == "one\nExit code 0."
    shell("git add -A", "-y")
    assert set(git(repo, "ls-files").split()) == {"a.py", "new.py", *own}


def test_the_model_learns_that_an_upstream_was_not_saved(shell, repo):
    assert "just the missing step" in shell("git checkout -b x --track main", "-y")
    assert "sandbox" not in shell("git branch -d main", "-y")


def test_under_landlock_an_upstream_raises_no_alarm(shell, repo, monkeypatch):
    choose_backend(monkeypatch, "landlock")
    git(repo, "remote", "add", "origin", str(repo))
    following = "git fetch -q; git checkout -qb x origin/main; git branch -m y; git branch -d main"
    assert "PROTECTED" not in shell(following, "-y")
    assert git(repo, "config", "branch.y.remote") == "origin\n"
    for setting in ("branch.y.remote ext::planted", "core.pager planted"):
        assert "PROTECTED" in shell(f"git config {setting}", "-y")


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_a_linked_work_tree_in_the_scratch_folder(shell, repo, monkeypatch, backend):
    choose_backend(monkeypatch, backend)
    there = f"/tmp/kodik-test-{os.urandom(4).hex()}"
    shell(f"git worktree add -qb side {there}", "-y")
    committing = f"cd {there} && git commit -q --allow-empty -m second"
    assert "git commit writes to the repository" in shell(committing, "-c", code=4)
    shell(committing, "-c", "-y")
    assert git(repo, "log", "-1", "--format=%s", "side") == "second\n"


def test_a_push_to_a_folder_outside_is_explained(shell, repo, home):
    git(home, "init", "-q", "--bare", "remote")
    options = ("-y", "--allow-read", f"{home}/remote")
    assert "the remote's folder" in shell(f"git push {home}/remote main", *options)
