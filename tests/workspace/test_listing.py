import os
import random
import unicodedata

import pytest

from kodik_cli.errors import UsageError
from kodik_cli.workspace.denied import find_denials
from kodik_cli.workspace.git.query import run_git
from kodik_cli.workspace.listing import list_files, top_level
from kodik_cli.workspace.root import DeniedPathError, Workspace
from tests.support.helpers import git, write_files

FOLDERS = ["", "a/", "b/", "a/b/", "a/b/a/", "a/c.o/", "b/a b/"]
NAMES = ["x", "x.o", "y.c", ".h", "ab", "[x]", "#x", "x "]
PARTS = [
    *("a", "b", "x", "*", "**", "*.o", "?", "a*", "*b", "*.*", ".*", "**b", "a b", "x\\ ", "x "),
    *(
        "[a-c]",
        "[!a]",
        "[^x]*",
        "[]x]",
        "\\[x]",
        "[c-a]",
        "[[:alpha:]].c",
        "\\#x",
        "#x",
        "x\\",
    ),
]


def random_patterns(chance):
    return "\n".join(
        chance.choice(["", "", "!"])
        + chance.choice(["", "", "/"])
        + "/".join(chance.choices(PARTS, k=chance.choice([1, 1, 2, 3])))
        + chance.choice(["", "", "/"])
        for _ in range(chance.randint(1, 5))
    )


def listed_by_git(root):
    return sorted(git(root, "ls-files", "-zco", "--exclude-standard").split("\0")[:-1])


def denying(root, patterns, files=()):
    write_files(root, {".kodikignore": patterns, **dict.fromkeys(files, "")})
    return Workspace(root)


def test_random_ignore_files_hide_what_git_hides(root, workspace):
    write_files(root, {folder + name: "" for folder in FOLDERS for name in NAMES})
    git(root, "init")
    chance = random.Random(7)
    for round_ in range(120):
        if round_ >= 60 and round_ % 10 == 0:
            git(root, "add", "-f", ":(literal)" + chance.choice(FOLDERS) + chance.choice(NAMES))
        files = {folder + ".gitignore": random_patterns(chance) for folder in ("", "a/", "a/b/")}
        write_files(root, files)
        assert list_files(workspace) == listed_by_git(root), files


def test_the_listing_is_the_same_without_a_repository(root, workspace):
    write_files(root, {".gitignore": "*.o\n", "a/.gitignore": "!k.o\n", "a/k.o": "", "k.o": ""})
    without = list_files(workspace)
    git(root, "init")
    assert without == list_files(workspace) == [".gitignore", "a/.gitignore", "a/k.o"]


def test_private_and_personal_ignore_files_count(root, workspace, home):
    git(root, "init")
    write_files(root, {".git/info/exclude": "private\n", "private": "", "mine": "", "kept": ""})
    write_files(home, {".gitconfig": "[core]\n\texcludesFile = ~/hide\n", "hide": "mine\n"})
    assert list_files(workspace) == listed_by_git(root) == ["kept"]


@pytest.mark.parametrize(
    "settings",
    [
        {".gitconfig": "[include]\npath = more"},
        {".config/git/config": "[Include]\npath = ~/next", "next": "[include]\npath = more"},
        {".gitconfig": '[includeIf "gitdir:ROOT/"]\npath = more'},
        {".gitconfig": '[includeIf "onbranch:*"]\npath = more\n[other]\nexcludesFile = ~/wrong'},
        {".gitconfig": '[core] excludesFile=~/hide ; mine\n[includeIf "gitdir:/no/"]\npath = bad'},
        {"elsewhere": "[include]\npath = more"},
    ],
)
def test_the_personal_ignore_file_is_the_one_that_git_finds(
    root, workspace, home, settings, monkeypatch
):
    git(root, "init")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    if "elsewhere" in settings:
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / "elsewhere"))
    write_files(root, {"mine": "", "kept": ""})
    write_files(home, {"more": "[core]\nexcludesFile = ~/hide", "hide": "mine"})
    write_files(home, {"bad": "[core]\nexcludesFile = ~/wrong", "wrong": "kept"})
    write_files(home, {name: text.replace("ROOT", str(root)) for name, text in settings.items()})
    assert list_files(workspace) == ["kept"]


def test_what_git_tracks_is_listed_though_it_is_ignored(root):
    tracked = ["a.log", "dist/deep/app.js", "dist/ё.js", "src/b.log"]
    others = ["a.log.log", "dist/deep/new.js", "dist/other/c.js", "dist/key", "src/c.log"]
    workspace = denying(root, "key", tracked + others)
    write_files(root, {".gitignore": "*.log\ndist/\n.*\n", "dist/.gitignore": "!*.js"})
    git(root, "init")
    assert list_files(workspace) == []
    git(root, "add", "-f", "dist/key", *tracked)
    assert list_files(workspace) == tracked
    assert list_files(workspace, root / "src") == ["src/b.log"]


def test_the_top_level_starts_no_git(root, workspace, home, monkeypatch):
    git(root, "init")
    write_files(root, {".gitignore": "*.log", "a.log": ""})
    write_files(home, {"git": f"#!/bin/sh\n: > {home}/ran"})
    (home / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(home))
    assert "a.log" not in top_level(workspace, 9) and not (home / "ran").exists()
    assert list_files(workspace) == [".gitignore"] and (home / "ran").exists()


def test_a_submodule_is_listed_by_its_own_rules_and_a_deleted_file_is_not(root, workspace, home):
    write_files(home, {"lib/.gitignore": "*.tmp\n", "lib/lib.log": ""})
    write_files(root, {".gitignore": "*.log\n", "gone": ""})
    for folder in (home / "lib", root):
        git(folder, "init")
        git(folder, "add", ".")
        git(folder, "commit", "-m", "start")
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", str(home / "lib"))
    write_files(root, {"lib/a.tmp": "", "lib/own": "", ".git/modules/lib/info/exclude": "own"})
    (root / "gone").unlink()
    assert list_files(workspace) == [".gitignore", ".gitmodules", "lib/.gitignore", "lib/lib.log"]


def test_a_folder_inherits_rules_unless_it_is_itself_hidden(root, workspace):
    files = ["src/a.py", "src/a.pyc", "env/lib/b.py", "env/lib/b.pyc"]
    write_files(root, {".gitignore": "*.pyc\n", "env/.gitignore": "*\n"} | dict.fromkeys(files, ""))
    assert list_files(workspace, root / "src") == ["src/a.py"]
    assert list_files(workspace, root / "env/lib") == ["env/lib/b.py", "env/lib/b.pyc"]


def test_links_lead_neither_out_nor_into_what_is_denied(root, home):
    workspace = denying(root, "vault/\n", ["vault/key", "real/file"])
    write_files(home, {"outside": ""})
    targets = {"in": "real/file", "key": "vault/key", "out": home / "outside", "tree": home}
    for name, target in (targets | {"loop": "loop", "self": ".", "broken": "none"}).items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    assert list_files(workspace) == [".kodikignore", "in", "real/file"]
    with pytest.raises(DeniedPathError):
        workspace.resolve("key")


def test_denial_holds_when_the_listing_starts_above_or_inside(root):
    workspace = denying(root, "/vault\n", ["vault/deep/key", "open"])
    assert list_files(workspace, root.parent) == [".kodikignore", "open"]
    assert list_files(workspace, root / "vault/deep") == []


def test_nothing_comes_back_from_under_a_denied_folder(root):
    files = ["vault/note", "keys/note", "keys/id", "env/a.pem"]
    workspace = denying(root, "vault/\n!vault/note\nkeys/*\n!keys/note\n*.pem\n", files)
    write_files(root, {".gitignore": "env\n"})
    assert [name for name in files if not workspace.is_denied(root / name)] == ["keys/note"]
    denied = sorted(find_denials(workspace).paths)
    assert denied == [root / "env/a.pem", root / "keys/id", root / "vault"]


@pytest.mark.parametrize(("written", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_however_they_are_stored(root, written, stored):
    name = unicodedata.normalize(stored, "отчёт/й.md")
    workspace = denying(root, unicodedata.normalize(written, "/отчёт/й.*"), [name])
    assert list_files(workspace) == [".kodikignore"]
    assert workspace.is_denied(root / name)


def test_a_name_as_an_ascii_locale_gives_it_is_denied(root):
    name = "пароли".encode().decode("ascii", "surrogateescape")
    assert denying(root, "пароли").deny_list.denies(name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1251"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_ignore_files_work_however_they_were_saved(root, encoding, newline):
    write_files(root, {".gitignore": f"сборка{newline}b{newline}".encode(encoding)})
    # A deny list is never guessed at.
    patterns = f"пароли{newline}a{newline}".encode("utf-16" if encoding == "utf-16" else "utf-8")
    workspace = denying(root, patterns, ["a", "b", "c", "пароли", "сборка"])
    assert list_files(workspace) == [".gitignore", ".kodikignore", "c"]


@pytest.mark.parametrize(
    "line", ["./keys/id", "keys\\id", "keys\\", "  keys/id\t", "keys/id # mine", "keys/id\xa0"]
)
def test_a_slip_of_syntax_still_denies(root, line):
    assert denying(root, line, ["keys/id"]).is_denied(root / "keys/id")


def test_a_broken_pattern_is_named_and_the_rest_holds(root):
    workspace = denying(root, "a\nkey[1\nb\n")
    assert all(workspace.is_denied(root / name) for name in ("a", "key[1", "b"))
    [problem] = workspace.deny_list.problems
    assert "line 2" in problem and "never closed" in problem


def test_a_deny_list_that_cannot_be_read_is_an_error(root):
    with pytest.raises(UsageError, match="cannot tell what it denies"):
        denying(root, b"\0\1\2\3")


def test_case_is_ignored_where_the_file_system_ignores_it(root):
    write_files(root, {".KODIKIGNORE": ""})
    assert denying(root, "Vault/\n").is_denied(root / "VAULT/key")


def test_a_pattern_of_many_stars_ends(root):
    assert not denying(root, "*a" * 30 + "b").is_denied(root / ("a" * 200))


def test_the_top_level_gives_up_dot_files_first(root):
    workspace = denying(root, "vault", ["vault/key", "src/a.py", "setup.py"])
    assert top_level(workspace, 2) == ["setup.py", "src/"]
    assert top_level(workspace, 9) == [".kodik/", ".kodikignore", "setup.py", "src/"]


def test_no_program_of_the_repository_is_started(root, workspace, home):
    write_files(root, {".gitattributes": "* filter=spy diff=spy\n", "file": "one\n"})
    git(root, "init")
    git(root, "add", ".")
    write_files(root, {".git/info/exclude": "file"})
    write_files(root, {"file": "two\n"})
    for key in ("core.fsmonitor", "filter.spy.clean", "diff.spy.textconv"):
        git(root, "config", key, f"touch {home}/ran; cat")
    assert list_files(workspace) == [".gitattributes", "file"]
    assert b"AM file" in run_git(root, "status", "--short")
    assert not (home / "ran").exists()
    assert run_git(home, "status") is None
