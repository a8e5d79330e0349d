"""The same commands deliver the same files, in place and isolated, wherever the copy is."""

import random
import shutil
import subprocess

import pytest

from tests.support.attempts import fill, random_commands, shell, tree_of
from tests.support.helpers import git

pytestmark = pytest.mark.slow

IGNORED = ("out/", "x.log/")
# Each may hold only with a by-product, or only without one.
CHECKS = ("test -e out/a", "test ! -e out/a", "test -s a", "ls d/*", "test -x d", "! test -s x.log")


def seen_by_git(root):
    return {p: each for p, each in tree_of(root).items() if not f"{p}/".startswith(IGNORED)}


@pytest.fixture
def spaced_profile(home, monkeypatch):
    monkeypatch.setenv("KODIK_HOME", str(home / "Application Support" / "kodik"))


def test_the_files_are_the_same_and_a_pass_holds_on_the_real_tree(
    spaced_profile, cli, server, root, method, tmp_path, monkeypatch
):
    chance, passes = random.Random(method), 0
    fill(root, {".gitignore": "/out\n/x.log\n", "a": "1\n", "d/e/f": "1\n", "out/a": "1\n"})
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "start")
    server.respond = lambda request: "Done." if request.step else work
    for number in range(3 if method == "srt" else 8):
        work, check = shell(script := random_commands(chance, 10)), chance.choice(CHECKS)
        twin = shutil.copytree(root, tmp_path / f"twin-{number}", symlinks=True)
        with monkeypatch.context() as there:
            there.chdir(twin)
            cli("ask", "go", "--yes")

        before = tree_of(root)
        run = cli("ask", "go", "--yes", "--json", "--isolate", "--check", check, code=None)
        assert run.code in (0, 8), run.err
        if run.code:
            assert tree_of(root) == before
            cli("attempt", "apply", "1", "-s", run.json["session_id"])
        else:
            passes += 1
            assert subprocess.run(check, shell=True, cwd=root).returncode == 0, (script, check)
        assert seen_by_git(root) == seen_by_git(twin), script
        by_products = tree_of(root).keys() - seen_by_git(root).keys()
        assert all(tree_of(root)[path] == before[path] for path in by_products), script
    assert passes
