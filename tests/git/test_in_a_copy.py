"""Git in a copy of the workspace, whose repository borrows its objects and is thrown away."""

import json
import shutil

import pytest

from kodik_cli.profile.paths import Origin, Profile
from tests.support.helpers import git, write_files
from tests.support.jobs import BACKENDS, choose_backend
from tests.support.judging import Judge
from tests.support.model_server import call


@pytest.fixture
def original(repo, profile, monkeypatch):
    """The workspace becomes the copy. The original is reached in a folder that is hidden."""
    original = shutil.copytree(repo, profile.root / "original")
    for name in ("objects", "hooks"):
        shutil.rmtree(repo / ".git" / name)
    write_files(repo, {".git/objects/info/alternates": f"{original}/.git/objects\n"})
    profile.origin = Origin(repo, original)
    monkeypatch.setattr(Profile, "locate", lambda name=None: profile)
    return original


@pytest.mark.parametrize("backend", BACKENDS)
def test_local_writes_run_unasked(original, repo, cli, server, monkeypatch, backend):
    choose_backend(monkeypatch, backend)
    server.script(
        call("shell", command="echo two > a.py; git diff --name-only"),
        call("shell", command="git stash -q && cat a.py && git stash pop -q"),
        call("shell", command="git checkout -qb side && git add -A && git commit -qm second"),
        "Done.",
    )
    cli("ask", "--no-input", "go")
    shown = [request.last.removesuffix("Exit code 0.") for request in server.requests[1:]]
    assert shown == ["a.py\n", "one\n", ""]
    assert git(repo, "log", "--format=%s", "side") == "second\nfirst\n"
    assert git(repo, "show", "--name-only", "--format=") == "a.py\n"
    assert git(original, "log", "--all", "--format=%s") == "first\n"


def test_what_may_leave_the_copy_still_asks(original, repo, profile):
    leaving = ["git push", "git commit -m x && git push", "git lfs push a", "git svn dcommit"]
    assert Judge(repo, profile).misjudged(leaving, "ask") == {}
    assert Judge(repo, profile, sandboxed=False)("git commit").action == "ask"
    git(original, "worktree", "add", "-q", str(linked := repo.parent / "linked"))
    assert Judge(linked, profile)("git commit").action == "ask"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_users_hook_runs_nothing_that_a_command_put_there(
    original, repo, cli, server, monkeypatch, profile, home, backend
):
    choose_backend(monkeypatch, backend)
    using_git = "cd $CLAUDE_PROJECT_DIR; git status; git diff; git commit -am hook; exit 0"
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": using_git}]}]}
    write_files(profile.root, {"hooks.json": json.dumps({"hooks": hooks})})
    write_files(repo, {"mark": f"#!/bin/sh\ntouch {home}/ran 2> /dev/null\ncat\n"})
    (repo / "mark").chmod(0o755)
    keys = ("core.fsmonitor", "filter.x.clean", "diff.external")
    planting = (
        "git init -q inner; git -C inner commit -q --allow-empty -m x; git add inner",
        f"git -C inner config core.fsmonitor {repo}/mark",
        "echo '* filter=x' > .gitattributes; echo two > a.py; cp mark .git/hooks/pre-commit",
        *(f"git config {key} {repo}/mark" for key in keys),
    )
    server.script(call("shell", command="; ".join((*planting, "true"))), "Done.")
    cli("ask", "--yes", "go")
    assert git(repo, "log", "-1", "--format=%s") == "hook\n"
    assert not (home / "ran").exists()
