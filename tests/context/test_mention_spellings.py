"""Mentions as other programs copy them, and as people type them."""

import subprocess

import pytest

from kodik_cli.context.capture import capture, reword
from kodik_cli.context.mention_syntax import spellings
from kodik_cli.errors import NotFoundError
from kodik_cli.sessions.store import create_session
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import write_files

API, NOTES = "src/api.py", "team notes/next (week).md"
SHOT = "Shot 2031-02-03 at 4.05.06\u202fPM.txt"


@pytest.fixture
def draft(root, profile):
    names = [API, NOTES, SHOT, "src/отчёт.md", "文档/说明.md", "retry/x", "Makefile", "50%20.md"]
    write_files(root, dict.fromkeys(names, "line\n" * 30))

    def draft(*words, **options):
        return capture(words, **draft.site, **options)

    draft.said = []
    draft.site = {"cwd": root, "workspace": Workspace(root), "profile": profile}
    draft.site["emit"] = lambda notice: draft.said.append(notice.text)
    return draft


def found(made):
    return [(each.target, each.start_line, each.end_line) for each in made.attachments]


RANGES = {
    (10, 20): "#10-20 #l10-l20 #L10C5-L20C8 ?plain=1#L10-L20 #lines-10:20 :L10-L20 :10..20 "
    ":10:5-20:8 :10.5-20.8 #10,5-20,8 (10,5,20,8) (10-20)",
    (10, 10): "#10 #L10C5 #L10,5 :10:5 :10:5-9 :10.5 (10) (10,5) #lines-10",
    (10, 30): ":10- #L10-",
}


@pytest.mark.parametrize(
    ("suffix", "lines"), [(suffix, lines) for lines in RANGES for suffix in RANGES[lines].split()]
)
def test_ranges(draft, suffix, lines):
    for words in ([f"@{API}{suffix}"], [f"see @{API}{suffix}: why"], [f'(@"{API}"{suffix})']):
        assert found(draft(*words)) == [(API, *lines)]
    assert found(draft(attach=[API + suffix])) == [(API, *lines)]


@pytest.mark.parametrize(
    ("prose", "line"),
    [
        ("@src/api.py:10:def slow():", 10),
        ("@src/api.py:10:5:error", 10),
        ("@src/api.py:10:in 'slow'", 10),
        ("@src/api.py:line 10", 10),
        ('File @"src/api.py", line 10, in slow', 10),
        ("@src/api.py::test_slow[a-1]", None),
        ("@src/api.py#usage", None),
        ("@src/api.py—why", None),
        ("[@src/api.py](x)", None),
        ("检查@src/api.py然后修复", None),
        ("（@src/api.py:10）を見て", 10),
        ("见：@src/api.py:10，然后", 10),
        ("@src/api.py를 확인", None),
        ("@“src/api.py”:10", 10),
        ("@`src/api.py`", None),
    ],
)
def test_what_follows_a_name(draft, prose, line):
    assert (found(draft(prompt_text=prose)), draft.said) == ([(API, line, line)], [])


@pytest.mark.parametrize(
    ("name", "target"),
    [
        (r"src\api.py", API),
        (r".\src\api.py", API),
        ("b/src/api.py", API),
        ("\u202aROOT/src/api.py", API),
        ("file://ROOT/src/api.py", API),
        ("vscode://fileROOT/src/api.py", API),
        ("vscode-remote://wsl+UbuntuROOT/src/api.py", API),
        (r"\\wsl$\UbuntuROOT\src\api.py", API),
        (r'"\\wsl.localhost\Ubuntu-24.04ROOT\team notes\next (week).md"', NOTES),
        ("file://localhostROOT/team%20notes/next%20%28week%29.md", NOTES),
        (r"team\ notes/next\ \(week\).md", NOTES),
        (NOTES, NOTES),
        (SHOT, SHOT),
        (SHOT.replace("\u202f", " "), SHOT),
        (r'"src/\320\276\321\202\321\207\321\221\321\202.md"', "src/отчёт.md"),
        ("文档/说明.md", "文档/说明.md"),
        ("50%20.md", "50%20.md"),
    ],
)
def test_paths(draft, root, name, target):
    name = name.replace("ROOT", str(root))
    for made in (draft(f"read @{name}, please"), draft(f"@{name}"), draft(attach=[name])):
        assert found(made) == [(target, None, None)]
    assert reword(draft(f"read @{name}。"), ["other"], **draft.site).attachments == ()
    assert draft.said == []


@pytest.mark.parametrize("name", [r"C:\My Code\a", "file:///c%3A/My%20Code/a", "/c/My Code/a"])
def test_a_drive_is_looked_for_where_wsl_mounts_it(name):
    assert "/mnt/c/My Code/a" in spellings(name)


def test_a_link_to_this_repository_names_its_file(draft, root):
    subprocess.run(["git", "init", "-q", root], check=True)
    subprocess.run(["git", "-C", root, "remote", "add", "o", "git@host:acme/shop.git"], check=True)
    for link in ("shop/blob/main", "team/shop/-/blob/fix/retry", "shop/src/commit/3b9210d"):
        assert found(draft(f"see @https://host/acme/{link}/{API}#L3-L5.")) == [(API, 3, 5)]
    assert found(draft(f"see @https://host/acme/shop/blob/main/{API}?ref_type=heads#L3")) == [
        (API, 3, 3)
    ]
    for link in (f"other/blob/main/{API}", f"shop/blob/main/old/{API}"):
        assert found(draft(f"see @https://host/acme/{link}#L3")) == []
        assert link in draft.said[-1]


@pytest.mark.parametrize(
    ("word", "named"),
    [
        ("@src/handlers", "@src/handlers"),
        (r"@src\handlers", r"@src\handlers"),
        ("@src/api.py~old", "@src/api.py~old"),
        ("@src/文件", "@src/文件"),
        ("@gone.py，然后修复", "@gone.py"),
        ("@gone.py#10-20", "@gone.py#10-20"),
        (r"@D:\gone\x", r"@D:\gone\x"),
        (r"@team\ notes/nxt", r"@team\ notes/nxt"),
    ],
)
def test_what_starts_like_a_path_is_named(draft, word, named):
    assert found(draft(f"read {word} please")) == []
    assert [text.partition(" stays text")[0] for text in draft.said] == [named]


def test_decorators_handles_and_addresses_stay_quiet(draft):
    made = draft('@retry(3) by @team lead, @acme/ui, @app.route("/x"), 张三@example.com é@Makefile')
    assert (found(made), draft.said) == ([], [])


def test_a_missing_path_of_an_option_gets_the_nearest_name(draft):
    assert found(draft("why", visible=["src/apy.py"])) == [("src/apy.py", None, None)]
    assert draft.said == [f"--visible names src/apy.py, which does not exist. Did you mean {API}?"]
    with pytest.raises(NotFoundError, match=f"Did you mean {API}"):
        draft(attach=["api.py"])


def test_an_attached_session_shows_its_title(draft, root, database):
    create_session(database, "abc1", root, "Retry bug", "code")
    assert found(draft("见 @session:abc1，然后修复")) == [("abc1", None, None)]
    assert draft.said == ['Attached the session "Retry bug" (abc1).']
