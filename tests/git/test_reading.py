"""The tool read_git."""

import os

import pytest

from kodik_cli.errors import ToolError
from kodik_cli.workspace.root import Workspace
from tests.git.conftest import add_submodule, commit, use_lfs
from tests.support.helpers import git, require, write_files
from tests.support.model_server import call
from tests.support.tools import Toolbox

HIDDEN = "".join(f"HIDDEN {number}\n" for number in range(9))


@pytest.fixture
def read(repo, profile):
    def read(command, root=repo, **more):
        return Toolbox(Workspace(root), profile)("read_git", command=command, **more).content

    return read


def test_a_branch_is_reviewed_in_ask_mode(repo, cli, server):
    git(repo, "checkout", "-qb", "topic")
    commit(repo, {"a.py": "two\n"})
    server.script(call("read_git", command="diff main...HEAD"), "Fine.")
    cli("ask", "--mode", "ask", "--no-input", "review this branch")
    assert "-one\n+two" in server.requests[-1].last


def test_it_prints_what_git_prints(read, repo):
    commit(repo, {"a.py": "one\ntwo\n", "src/b c.py": "1\n"}, "second")
    git(repo, "tag", "-am", "release", "v1")
    write_files(repo, {"a.py": "three\n", "new.py": ""})
    for words in (
        *(["status", "-sb"], ["diff"], ["diff", "HEAD~1", "--stat", "--", "src"]),
        *(["log", "-1", "-p"], ["log", "--oneline", "--graph", "--all"], ["log", "-S", "two"]),
        *(["show", "v1"], ["show", "HEAD:a.py"], ["show", ":a.py"], ["show", ":/first"]),
        ["blame", "-L", "2,2", "HEAD", "a.py"],
    ):
        assert read(" ".join(words)) == git(repo, *words).rstrip("\n"), words
    assert read("git --no-pager show 'HEAD:src/b c.py'") == "1"
    assert read("show HEAD:") == "a.py\nsrc/"


def test_no_way_round_shows_a_withheld_file(read, repo, home):
    kept = "a line that stays\n" * 20
    files = {
        ".env": HIDDEN,
        "vault/plans": HIDDEN + "2",
        "old.pem": kept + "HIDDEN",
        "b.py": "open\n",
    }
    commit(repo, {".kodikignore": "vault/\n", **files}, "second")
    git(repo, "mv", "old.pem", "renamed.txt")
    commit(repo, {"renamed.txt": kept}, "third")
    commit(repo, {".env": "HIDDEN too\n"}, "only the secret")
    git(repo, "tag", "-am", "release", "v1")
    write_files(repo, {".env": "HIDDEN now\n", "vault/plans": "HIDDEN", "vault/plans2": ""})
    write_files(home, {"outside": HIDDEN})
    blob, tree = git(repo, "rev-parse", "HEAD:.env", "HEAD:vault").split()
    git(repo, "tag", "blob", blob)
    for command in (
        *("diff", "diff HEAD~3", "diff HEAD~3 --stat", "diff -R -- '*'", "status", "status -suall"),
        *("log -p", "log -p -1 -- .", "log -p -2 -- .", "log --graph -p", "log --name-only"),
        *("show", "show v1", "show HEAD~1", "show HEAD~2", "diff -- ':(icase).EN?'"),
    ):
        shown = read(command)
        assert "HIDDEN" not in shown, command
        assert "plans" not in shown, command
    assert "only the secret" in read("show")
    assert "+open" in read("log -p")
    assert "secrets: .env" in read("diff")
    assert read("log -G'HIDDEN t'") == read("log -Gabsent")
    for command in (
        *("show HEAD:.env", "show :.env", "show :0:.env", "show HEAD:./.env", "show HEAD:vault"),
        *(f"show {blob}", f"show {blob[:8]}", "show blob", f"show {tree}:plans", f"show {tree}"),
        *(f"diff {blob} HEAD:a.py", f"diff {tree} HEAD", "diff HEAD:.env a.py", "blame .env"),
        *("blame HEAD -- vault/plans", "log -p --follow renamed.txt", "log -L1,1:.env"),
        *(f"diff a.py {home}/outside", f"diff -- a.py {os.path.relpath(home, repo)}/outside"),
        *("diff --no-index a.py .env", "blame --contents .env a.py", "blame --cont=.env a.py"),
        *("blame -S .env a.py", "blame -wS.env a.py", "diff -O.env", "show HEAD HEAD:.env"),
    ):
        with pytest.raises(ToolError) as refusal:
            read(command)
        assert "HIDDEN" not in str(refusal.value), command


def test_it_neither_writes_nor_runs_a_program(read, repo, home):
    add_submodule(repo, {".gitattributes": "* filter=inner\n", "b.py": "1\n"})
    commit(repo, {".gitattributes": "*.py filter=a=b diff=spy\n", "touched": ""})
    spy = f"touch {home}/ran; cat"
    for key in (
        *("core.fsmonitor", "core.pager", "pager.diff", "diff.external", "diff.spy.textconv"),
        *("diff.spy.command", "filter.a=b.clean"),
    ):
        git(repo, "config", key, spy)
    git(repo, "config", "submodule.lib.ignore", "none")
    git(repo / "lib", "config", "filter.inner.clean", spy)
    write_files(repo, {"a.py": "two\n", "lib/b.py": "2\n"})
    os.utime(repo / "touched", (1, 1))
    before = {path: path.stat().st_mtime_ns for path in repo.rglob("*")}
    for command in ("status", "diff", "log -p", "show", "blame a.py", "-C lib diff"):
        assert read(command) != "Git printed nothing."
    for command in (
        *("diff --output=out", "log --outp out", "diff --ext-diff", "show --textconv", "stash"),
        *("-c core.pager=x log", "log --show-signature", "log | cat", "diff > out", "", "log '"),
    ):
        with pytest.raises(ToolError):
            read(command)
    assert not (home / "ran").exists()
    assert {path: path.stat().st_mtime_ns for path in repo.rglob("*")} == before


def test_a_workspace_inside_a_repository_sees_only_itself(read, repo):
    commit(repo, {"app/x.py": "inside\n", "other/y.py": "HIDDEN\n"})
    shown = read("show", root=repo / "app")
    assert "+inside" in shown
    assert "HIDDEN" not in shown


def test_an_lfs_file_that_was_only_touched_is_unchanged(read, repo):
    require("git-lfs")
    use_lfs(repo)
    os.utime(repo / "art.bin", (1, 1))
    assert read("status -s") == "Git printed nothing."
    write_files(repo, {"art.bin": b"\0two"})
    assert read("status -s") == " M art.bin"


def test_long_output_says_how_to_go_on(read, repo, monkeypatch):
    commit(repo, {"long": "".join(f"{number}\n" for number in range(1, 3001))})
    assert read("show HEAD:long").endswith(
        "1996\n[Cut, of 3,000 lines. Go on with start_line=1997]"
    )
    assert read("show HEAD:long", start_line=3000) == "3000"
    monkeypatch.setattr("kodik_cli.workspace.git.reading.MAX_COMMITS", 1)
    assert "Only the latest 1" in read("log")
