"""Harm to a `.git` is taken back. Git's own work never is."""

import subprocess

import pytest

from tests.support.helpers import write_files
from tests.support.history import tree

COMMIT = "echo new > mine && git add mine && git commit -qm mine"


def shell(folder, command):
    run = subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)
    return run.stdout.decode()


@pytest.fixture
def repository(root, home):
    write_files(home, {".gitconfig": "[user]\nname = a\nemail = a@example.com\n"})
    write_files(root, {"a.py": "x = 1\n", "nested/b": "unpushed\n"})
    start = "git init -qb main --template= && git add {} && git commit -qm first"
    shell(root / "nested", start.format("b"))
    shell(root, start.format("a.py") + " && git branch side")
    return root


def everything(root):
    return tree(root), tree(root / ".git"), tree(root / "nested/.git")


@pytest.mark.parametrize(
    "command",
    [
        "find . -type f ! -name '*.py' -delete",
        "grep -rl a . | xargs sed -i s/a/zz/g",
        "grep -rl a . | xargs sed -i s/a/b/g",
        "rm -rf nested",
        "mv nested moved",
        "cp -r nested copy",
        "rm -rf .git/objects/??",
        "echo junk > .git/HEAD",
    ],
)
def test_harm_is_taken_back(history, repository, command):
    before = everything(repository)
    recorder = history.run(command)
    assert everything(repository) != before
    assert not [name for name in recorder.changed_files() if "/objects/" in name]
    history.restore(1)
    assert everything(repository) == before


@pytest.mark.parametrize(
    "work",
    [
        COMMIT,
        f"{COMMIT} && git gc -q",
        f"git checkout -qb topic && {COMMIT} && git tag v1",
        f"{COMMIT} && git commit -q --amend -m other",
    ],
)
def test_gits_own_work_stays(history, repository, work):
    history.run(work)
    after = tree(repository / ".git")
    history.restore(1)
    assert tree(repository / ".git") == after


@pytest.mark.parametrize("command", ["drop", "drop stash@{1}", "pop", "clear"])
def test_a_dropped_stash_comes_back(history, repository, command):
    stashes = shell(
        repository / "nested", "for n in 1 2; do echo $n > b; git stash -q; done; git stash list"
    )
    history.run(f"git -C nested stash {command}")
    history.restore(1)
    assert shell(repository / "nested", "git stash list") == stashes


@pytest.mark.parametrize(
    "harm",
    [
        "rm -r .git/config .git/logs",
        "sed -i s/first/x/ .git/logs/refs/heads/main; echo junk > .git/index",
        "rm -f $OLD",
    ],
)
def test_a_commit_made_beside_the_harm_stays(history, repository, harm):
    old = shell(repository, "find .git/objects -type f").replace("\n", " ")
    history.run(f"OLD='{old}'; {COMMIT} && {harm}")
    history.restore(1)
    assert shell(repository, "git fsck >&2 && git log --format=%s") == "mine\nfirst\n"


def test_not_even_force_undoes_a_commit_made_after_the_harm(history, repository):
    tip = shell(repository, "git rev-parse HEAD").strip()
    history.run("echo junk > .git/refs/heads/main")
    shell(repository, f"echo {tip} > .git/refs/heads/main && {COMMIT}")
    assert history.restore(1, force=True).plan.not_covered == [f"{repository}/.git/refs/heads/main"]
    history.run("echo junk > .git/refs/heads/main")
    history.restore(1, force=True)
    assert shell(repository, "git log --format=%s") == "mine\nfirst\n"


def test_a_deleted_branch_comes_back(history, repository):
    history.run("git branch -D side")
    history.restore(1)
    assert "side" in shell(repository, "git branch")


def test_history_that_a_new_repository_replaced_comes_back(history, repository):
    history.run(f"rm -rf .git && git init -qb main --template= && {COMMIT}")
    history.restore(1)
    assert shell(repository, "git log --format=%s") == "first\n"


def test_a_repository_that_is_new_or_has_been_used_stays_whole(history, repository):
    recorder = history.run(f"cp -r nested copy && git init -q new && cd new && {COMMIT}")
    assert recorder.not_covered() == ["new/.git/"]
    shell(repository / "copy", COMMIT)
    history.restore(1)
    assert shell(repository / "new", "git log --format=%s") == "mine\n"
    assert shell(repository / "copy", "git fsck >&2 && git log --format=%s") == "mine\nfirst\n"
