import pytest

from tests.support.attempts import fill, write
from tests.support.helpers import git, write_files

LINES = "".join(f"{number}\n" for number in range(1, 10))


@pytest.fixture(autouse=True)
def repository(root):
    fill(root, {"a": LINES, "gone": "x\n", "kind/file": "x\n", ".gitignore": "*.log\n"})
    git(root, "init", "-b", "main")
    git(root, "config", "user.name", "The User")
    git(root, "config", "user.email", "user@example.com")
    git(root, "add", ".")
    git(root, "commit", "-m", "Start")


def changed_lines(patch):
    return [line for line in patch.splitlines() if line[:1] in "+-" and line[:3] not in "+++ ---"]


@pytest.mark.slow
def test_a_commit_has_just_the_change_and_the_users_work_stays(cli, root):
    fill(root, {"a": LINES.replace("1", "staged")})
    git(root, "add", "a")
    fill(root, {"a": LINES.replace("1", "staged").replace("5", "edited"), "mine": "x\n"})
    fill(root, {".git/hooks/reference-transaction": "#!/bin/sh\nexit 1\n"})
    (root / ".git/hooks/reference-transaction").chmod(0o755)
    script = "echo new >> a; chmod +x a; rm -r gone kind; ln -s a kind; echo k > .env"
    done = cli("run", "--json", "--commit", "--check", "grep -q new a", "sh", "-c", script)
    assert git(root, "log", "-1", "--format=%H %an") == f"{done.json['commit']} The User\n"
    assert "secret or denied .env" in done.err
    modes = [row.split()[::3] for row in git(root, "ls-tree", "-r", "HEAD").splitlines()]
    assert modes == [["100644", ".gitignore"], ["100755", "a"], ["120000", "kind"]]
    assert git(root, "show", "HEAD:a") == LINES + "new\n"
    assert changed_lines(git(root, "diff", "--cached")) == ["-1", "+staged"]
    assert changed_lines(git(root, "diff")) == ["-5", "+edited"]
    assert git(root, "status", "-s") == "MM a\n?? .env\n?? mine\n"
    assert "also saw uncommitted work" in git(root, "log", "-1")


@pytest.mark.slow
def test_a_branch_gets_the_task_and_the_receipt_and_the_tree_stays(cli, root, server):
    server.script([write("b", "x\n"), write("run.log", "x\n")], "Done.")
    result = cli("ask", "add b", "--branch", "fix/b", "--check", "test -e b", "--json").json
    assert result["branch"] == "fix/b" and result["changed_files"] == []
    assert git(root, "diff", "--name-only", "main", "fix/b") == "b\n"
    assert git(root, "log", "-1", "--format=%B", "fix/b").strip() == (
        "add b\n\nCheck: test -e b\nBefore the work: failed\nAfter the work: passed\n\n"
        f"Kodik-Session: {result['session_id']}"
    )
    assert git(root, "status", "-sb") == "## main\n"


@pytest.mark.slow
def test_work_that_fails_or_builds_on_uncommitted_lines_is_not_committed(cli, root):
    cli("run", "--commit", "--check", "false", "touch", "b", code=8)
    fill(root, {"a": LINES + "mine\n"})
    refused = cli("run", "--json", "--commit", "sh", "-c", "echo more >> a", code=6)
    assert refused.json["conflicts"] == ["a"] and (root / "a").read_text() == LINES + "mine\n"
    cli("attempt", "apply", "last")
    assert (root / "a").read_text().endswith("more\n")
    assert git(root, "rev-list", "--count", "--all") == "1\n"


@pytest.mark.slow
def test_line_endings_are_converted_as_git_would_in_a_part_of_a_repository(cli, root, monkeypatch):
    write_files(root, {".gitattributes": "* text eol=crlf\n", "part/b": "1\r\n"})
    (root / "part/.kodik").mkdir()
    git(root, "add", ".gitattributes", "part")
    git(root, "commit", "-m", "Part")
    monkeypatch.chdir(root / "part")
    cli("run", "--commit", "sh", "-c", r"printf '2\r\n' >> b")
    assert git(root, "cat-file", "-s", "HEAD:part/b") == "4\n"
    assert not git(root, "status", "-s", "part")


def test_a_commit_that_cannot_be_made_is_refused_before_any_request(cli, root, server, monkeypatch):
    for option, code, words in [
        ("--branch main", 6, "main exists"),
        ("--branch main/x", 6, "beside main"),
        ("--branch a..b", 2, "no branch with the name"),
        ("--commit --no-apply", 2, "use --branch"),
    ]:
        assert words in cli("ask", "hi", *option.split(), code=code).err
    fill(root, {".git/index.lock": ""})
    monkeypatch.setattr("kodik_cli.isolation.commits._LOCK_TRIES", 1)
    assert "index.lock" in cli("ask", "hi", "--commit", code=6).err
    git(root, "config", "user.name", "")
    assert "user.name" in cli("ask", "hi", "--commit", code=2).err
    assert not server.requests
