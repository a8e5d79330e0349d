"""What is offered for a half-typed word."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kodik_cli.commands.completers import path_index
from kodik_cli.commands.completers.mentions import complete_mention
from kodik_cli.commands.completers.shells import reply
from kodik_cli.context.capture import capture
from kodik_cli.events import ignore
from kodik_cli.messages import Attachment, Draft, ToolData, ToolOutput
from kodik_cli.options import TurnOptions
from kodik_cli.queue.store import Item, Queue
from kodik_cli.sessions.log import SessionLog
from kodik_cli.sessions.records import CallResult, Prompt
from kodik_cli.sessions.store import create_session
from kodik_cli.workspace.listing import list_files
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import git, require, wait_until, write_files

FILES = [
    "README.md",
    "config/app.toml",
    "web/vite.config.ts",
    "web/UserService.ts",
    "web/reconfigure.ts",
    "src/api/users.py",
    "src/api/abusers.py",
    "tests/api/users.py",
    "docs/Отчёт за май.md",
]


@pytest.fixture
def complete(root, profile):
    write_files(root, dict.fromkeys(FILES, ""))

    def complete(prefix, cwd="."):
        return [
            each.text for each in complete_mention(prefix, root / cwd, Workspace(root), profile)
        ]

    return complete


@pytest.fixture
def session(root, database):
    create_session(database, "abc123", root, "Retry bug", "code")
    return SessionLog(database, "abc123")


@pytest.mark.parametrize(
    ("prefix", "first"),
    [
        ("@conf", ["@/config/", "@/web/vite.config.ts", "@/web/reconfigure.ts"]),
        ("readme", ["@/README.md"]),
        ("@usrserv", ["@/web/UserService.ts"]),
        ("@testsusers", ["@/tests/api/users.py"]),
        ("@api/users", ["@/src/api/users.py", "@/tests/api/users.py"]),
        ('@"отчет за', ['@"/docs/Отчёт за май.md"']),
        ("@src/api/", ["@src/api/abusers.py", "@src/api/users.py"]),
        ("@te", ["@terminal:", "@/tests/"]),
    ],
)
def test_the_likeliest_come_first(complete, prefix, first):
    assert complete(prefix)[: len(first)] == first


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("ext4inode", {"п/ext4_inode.c"}),
        ("пunit2995", {"п/unit_299_5.c"}),
        ("tinu", set()),
        ("unit299", {f"п/unit_299_{unit}.c" for unit in range(6)}),
    ],
)
def test_a_key_is_found_among_similar_names_whether_its_letters_are_rare_or_not(wanted, expected):
    paths = [f"п/unit_{part}_{unit}.c" for part in range(300) for unit in range(6)]
    assert path_index.PathIndex.of([*paths, "п/ext4_inode.c"]).shortlist(wanted, 50) == expected


def test_the_current_folder_breaks_ties_and_starts_relative_paths(complete, home):
    write_files(home, {"notes.txt": ""})
    assert complete("@users.py", cwd="tests")[0] == "@/tests/api/users.py"
    assert complete("@../RE", cwd="tests") == ["@../README.md"]
    assert complete("@~/no") == ["@~/notes.txt"]


def test_recent_files_come_after_the_kinds_and_before_other_matches(complete, root, session):
    git(root, "init", "-q")
    git(root, "add", ".")
    git(root, "commit", "-qm", "start")
    mentioned = (Attachment("file", "src/api/abusers.py"), Attachment("file", "gone.py"))
    session.append("t", Prompt("", "", str(root), mentioned))
    session.append(
        "t", CallResult("1", "read_file", "", ToolOutput("", data=ToolData(paths=("README.md",))))
    )
    write_files(root, {"web/reconfigure.ts": "changed"})
    os.utime(root / "web/reconfigure.ts", (1, 1))

    offered = complete("@")
    recent = ["@/README.md", "@/src/api/abusers.py", "@/web/reconfigure.ts"]
    assert offered[:7] == ["@terminal:", "@session:", "@git:", *recent, "@/config/"]
    assert offered.index("@/src/api/") < offered.index("@/config/app.toml")
    assert complete("@conf")[:2] == ["@/web/reconfigure.ts", "@/config/"]


def test_denied_files_are_never_offered_and_ignored_ones_only_by_their_folder(complete, root):
    assert complete("@app.toml") == ["@/config/app.toml"]
    write_files(root, {".kodikignore": "*.toml\n", ".gitignore": "build\n", "build/out.log": ""})
    (root / "shortcut").symlink_to("config/app.toml")
    offered = [
        text for prefix in ("@", "@app", "@config/", "@short", "@out") for text in complete(prefix)
    ]
    assert not [text for text in offered if text.endswith(("toml", "shortcut", ".log"))]
    assert complete("@build/o") == ["@build/out.log"]


def test_an_absolute_path_is_offered_unless_the_workspace_has_its_name(root, profile):
    def complete():
        return [each.text for each in complete_mention("@/etc", root, Workspace(root), profile)]

    assert complete() == ["@/etc/"]
    write_files(root, {"etc/key": "", ".kodikignore": "etc\n"})
    assert complete() == []


def test_the_cached_index_follows_every_change(root, profile):
    def indexed():
        paths = path_index.load_index(Workspace(root), profile).shortest(100)
        return sorted(path for path in paths if not path.endswith("/"))

    def is_settled():
        """Only then is a cached folder trusted without a new look."""
        before = [file.stat().st_ino for file in profile.cache.rglob("*.paths")]
        indexed()
        return before == [file.stat().st_ino for file in profile.cache.rglob("*.paths")]

    write_files(root, dict.fromkeys([*FILES, "src/.gitignore"], ""))
    (root / "web/empty").mkdir()
    for change in (
        lambda: write_files(root, {"web/empty/new.ts": "", "a/b/c.txt": ""}),
        lambda: (root / "tests").rename(root / "web/tests"),
        lambda: write_files(root, {"src/.gitignore": "ab*\n", "web/.gitignore": "users.py\n"}),
        lambda: (root / "web/.gitignore").unlink(),
        lambda: (shutil.rmtree(root / "a"), write_files(root, {"a": ""})),
        lambda: (git(root, "init"), write_files(root, {".gitignore": "out/", "out/x/a": ""})),
        lambda: git(root, "add", "-f", "out/x/a"),
        lambda: write_files(root, {"out/x/untracked": ""}),
        lambda: git(root, "rm", "--cached", "out/x/a"),
        lambda: write_files(root.parent, {".kodikignore": "*.ts"}),
        lambda: (root.parent / ".kodikignore").unlink(),
        lambda: shutil.rmtree(root / ".git"),
        lambda: os.truncate(file := next(profile.cache.rglob("*.paths")), file.stat().st_size - 9),
        lambda: next(profile.cache.rglob("*.paths")).write_bytes(b"damaged"),
    ):
        wait_until(is_settled)
        change()
        assert indexed() == list_files(Workspace(root))


NAME = st.text("ab1 Жё.,:#L@'\"\\$`!*?[](){}~&;|<>=-\n\t", min_size=1, max_size=8)


@settings(max_examples=60)
@example(name="~", folder="")
@example(name="...", folder="")
@given(name=NAME.filter(lambda name: name not in (".", "..")), folder=st.sampled_from(["", "a b/"]))
def test_what_is_inserted_means_the_same_file_in_prose_and_through_a_shell(
    tmp_path, profile, name, folder
):
    root = Path(tempfile.mkdtemp(dir=tmp_path)).resolve()
    write_files(root, {folder + name: ""})
    site = {"cwd": root, "workspace": Workspace(root), "profile": profile}
    (text,) = [each.text for each in complete_mention("@", **site) if each.kind == "file"]
    word = subprocess.check_output([require("bash"), "-c", f"printf %s {text}"], cwd=root).decode()
    for words in ([f"see {text}, then"], ["see", word, "then"]):
        assert capture(words, emit=ignore, **site).attachments == (
            Attachment("file", folder + name),
        )


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("kodik che", "checkpoint\tSee and take back the agent's changes"),
        ("kodik --profile work config un", "unset\tRemove a setting"),
        ("kodik ask --no-std", "--no-stdin\tDo not read piped input."),
        ("kodik ask --mode p", "plan"),
        ("kodik ask --reasoning=h", "--reasoning=high"),
        ("kodik ask -m anth", "anthropic/\tprovider"),
        ("kodik models list anth", "anthropic"),
        ("kodik ask -s retr", "abc123\tRetry bug"),
        ("kodik ask as in @session:BUG", "@session:abc123\tRetry bug"),
        ("kodik checkpoint restore -s abc ", "1\tFix the retry"),
        ("kodik queue remove ", "docs\tThen the docs"),
        ("kodik memory show ", "style\tTabs, not spaces"),
        ("kodik terminal show ", "npm run dev"),
        ("kodik ask @terminal:dev", "@terminal:npm run dev"),
        ("kodik config get vision_f", "vision_fallback_model"),
        ("kodik --profile ", "work"),
    ],
)
def test_the_one_offer_for_a_command_line(root, profile, database, session, line, offered):
    session.append("t", Prompt("Fix the\nretry", "", str(root)))
    Queue(profile, database, "abc123").add(
        Item.new("docs", Draft("Then the docs", ""), TurnOptions())
    )
    write_files(root, {".kodik/memory/style.md": "Tabs, not spaces\n"})
    write_files(profile.root, {"terminals/npm run dev.log": "", "profiles/work/config.toml": ""})
    assert reply("fish", line) == ["words", offered]


def test_paths_are_left_to_the_shell_and_tools_are_named(root):
    assert reply("fish", "kodik ask -a ") == reply("fish", "kodik ask why < ") == ["files"]
    assert reply("fish", "kodik -C ") == ["folders"]
    assert reply("fish", "kodik tools disable web")[1].startswith("web_fetch\t")


def test_a_name_with_control_codes_never_reaches_a_shell(root):
    write_files(root, {"a\x1b[2J.txt": "", "a\n.txt": "", "a.txt": ""})
    assert reply("fish", "kodik ask @a") == ["words", "@/a.txt"]


def test_the_mentions_command(kodik, root):
    write_files(root, {"my notes/a.md": "1\n2\n3\n", ".kodikignore": "key\n", "key": ""})
    assert kodik("mentions", "complete", "--json", "@a.md").json == [
        {"text": '@"/my notes/a.md"', "kind": "file", "label": "my notes/a.md"}
    ]
    assert kodik(
        "mentions", "resolve", "--json", 'see @"/my notes/a.md"#L3, @key, @x/y.z'
    ).json == {
        "mentions": [{"kind": "file", "target": "my notes/a.md", "start_line": 3, "end_line": 3}],
        "skipped": [
            {"text": "key", "reason": ".kodikignore denies it"},
            {"text": "@x/y.z", "reason": "no such file or folder"},
        ],
        "context": '### Mentions\n- file: "my notes/a.md"\n\n'
        '### "my notes/a.md", line 3\n```\n3|3\n```',
    }
    assert (
        kodik("-C", "nowhere", "mentions", "complete", "--json", code=2).json["status"] == "failed"
    )


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shells_script_is_found(cli, shell):
    assert "__complete" in cli("completion", shell).out
