import pytest

from tests.support.chat import open_chat, say
from tests.support.helpers import git, write_files
from tests.support.model_server import call, failure


def report(*places, severity="high"):
    findings = [
        {"path": path, "line": line, "severity": severity, "message": "It is\n*wrong*."}
        for path, line in places
    ]
    return call("report_findings", findings=findings)


@pytest.fixture(autouse=True)
def repository(root):
    write_files(root, {"a.py": "one\ntwo\nthree\n", "мой файл.py": "x\n", "gone.py": "y\nz\n"})
    git(root, "init", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-m", "first")


def review(cli, *words, code=0, **options):
    return cli("ask", "--mode", "review", *words, code=code, **options)


@pytest.mark.parametrize("setting", ["diff.noprefix", "diff.mnemonicPrefix"])
def test_uncommitted_changes_are_shown_with_numbers_and_findings_are_lines(
    cli, server, root, setting
):
    git(root, "config", setting, "true")
    write_files(root, {"a.py": "one\nTWO\nthree\n", "мой файл.py": "X\n", 'n"ew.py': "fresh\n"})
    (root / "gone.py").unlink()
    server.script(report(("./a.py", 2), ("gone.py", 2), ("мой файл.py", 1)), "Because.")
    assert review(cli).out.splitlines() == [
        f"{place}: high: It is *wrong*." for place in ("a.py:2", "gone.py:2", "мой файл.py:1")
    ]
    request = server.requests[0]
    assert "      -two\n    2 +TWO" in request.text and "    1 +fresh" in request.text
    assert not {"shell", "edit_file"} & set(request.tools)
    assert cli("ask", "-c", "why?").out == "Because.\n"


def test_a_clean_branch_is_reviewed_against_its_base(cli, server, root):
    assert "nothing to review" in review(cli).err and not server.requests
    git(root, "checkout", "-b", "work")
    write_files(root, {"a.py": "BRANCH\n"})
    git(root, "commit", "-am", "second")
    server.script(report())
    result = review(cli, "--json").json
    assert (result["findings"], result["unreviewed"]) == ([], [])
    assert "+BRANCH" in server.requests[0].text


def test_mentions_choose_the_change_which_is_sent_once(cli, server, root):
    write_files(root, {"a.py": "STAGED\n", "gone.py": "UNSTAGED\n"})
    git(root, "add", "a.py")
    server.script(report(), report())
    review(cli, "@git:staged")
    review(cli, "@gone.py")
    first, second = (request.text for request in server.requests)
    assert first.count("+STAGED") == 1 and "UNSTAGED" not in first
    assert "+UNSTAGED" in second and "+STAGED" not in second


def test_a_place_that_does_not_exist_is_sent_back_and_then_left_out(cli, server, root):
    write_files(root, {"a.py": "changed\n"})
    server.respond = lambda _: report(("a.py", 1), ("a.py", 9), ("no.py", 1), ("../x", 1))
    run = review(cli, "--json")
    assert run.err.count("Sent back: These places do not exist: a.py:9, no.py:1, ../x:1") == 2
    assert [each["line"] for each in run.json["findings"]] == [1] and "Left out" in run.err


@pytest.mark.parametrize(("least", "code"), [("high", 0), ("medium", 8), ("low", 8)])
def test_fail_on(cli, server, root, least, code):
    write_files(root, {"a.py": "changed\n"})
    server.script(report(("a.py", 1), severity="medium"))
    cli("ask", "--fail-on", least, code=code)


def test_files_that_nobody_saw_are_named_and_fail_the_gate(cli, server, root):
    big = dict.fromkeys(("read.txt", "unread.txt"), "a line\n" * 200000)
    write_files(root, big | {"a.py": "SECRET\n", ".env": "SECRET=1\n"})
    (root / ".kodikignore").write_text("a.py\n")
    server.script(report(), call("read_file", path="read.txt"), report())
    run = review(cli, "--fail-on", "high", "--json", code=8)
    assert "Sent back: These changed files were not read: read.txt, unread.txt." in run.err
    assert run.json["unreviewed"] == [".env", "a.py", "unread.txt"]
    assert "SECRET" not in server.requests[-1].text


def test_a_file_that_no_model_may_see_is_named_and_passes_the_gate(cli, server, root):
    write_files(root, {"a.py": "changed\n", ".env": "SECRET=1\n"})
    server.script(report())
    assert review(cli, "--fail-on", "high", "--json").json["unreviewed"] == [".env"]


def test_a_large_change_is_split_among_sub_agents(cli, server, root, monkeypatch):
    monkeypatch.setenv("KODIK_CONTEXT_WINDOW", "20000")
    write_files(root, {f"{name}.py": f"{name}_line = 1\n" * 700 for name in ("p", "q", "r")})

    def respond(request):
        if "report_findings" in request.tools:
            return report()
        return failure(400, "no") if "r_line" in request.text else "A REPORT"

    server.respond = respond
    assert review(cli, "--json").json["unreviewed"] == ["r.py"]
    last = server.requests[-1].text
    assert last.count("A REPORT") == 2 and "p_line" not in last


def test_prose_is_no_review_and_options_must_fit(cli, server, root):
    write_files(root, {"a.py": "changed\n"})
    server.script("Looks good.", "Really.")
    assert review(cli, code=1).out == ""
    for options in (["--fail-on", "bad"], ["--fail-on", "low", "--mode", "ask"]):
        assert "--fail-on" in cli("ask", *options, "hi", code=2).err


def test_slash_review_gives_way_to_the_users_own_command(cli, server, root):
    write_files(root, {"a.py": "changed\n"})
    server.script(report(), "Mine.")
    assert cli("ask", "/review", "for speed", "--json").json["mode"] == "review"
    assert "for speed" in server.requests[0].text
    write_files(root, {".kodik/commands/review.md": "My own."})
    assert cli("ask", "/review", "--json").json["mode"] == "code"


@pytest.mark.slow
def test_chat_reviews_and_stays_in_its_mode(server, root):
    write_files(root, {"a.py": "changed\n"})
    server.script(report(("a.py", 1)), "Mended.")
    with open_chat() as chat:
        say(chat, "/review ", "a.py:1: high: It is *wrong*.")
        say(chat, "fix it", "Mended.")
    assert "edit_file" in server.requests[-1].tools
