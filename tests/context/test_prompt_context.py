import codecs
import os
import subprocess
import sys

import pytest

from kodik_cli.context.capture import declines_memory
from kodik_cli.context.prompt_context import MEMORY_GUIDANCE, PromptContext
from kodik_cli.context.slash_commands import slash_words
from kodik_cli.errors import ToolError, UsageError
from kodik_cli.messages import Draft
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import write_files
from tests.support.tools import Toolbox


def skill(description="Cut a release", more="", body="Tag $ARGUMENTS."):
    return f"---\ndescription: {description}\n{more}\n---\n{body}\n"


EVERY_KIND = {
    "AGENTS.md": "Пишите тесты на всё новое.\nSecond line.\n",
    ".kodik/rules/style.md": "---\nalwaysApply: true\nglobs: *.py\n---\nКороткие функции лучше.\n",
    ".kodik/skills/release/SKILL.md": skill("Выпустить новую версию"),
    ".kodik/memory/db.md": "---\nname: db\ndescription: Сначала поднять базу\n---\nThe body.\n",
}


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def prompt_context(root, profile, warnings):
    def make(files=(), cwd=".", **options):
        write_files(root, dict(files))
        options = {"project_context": True, "memory": True, "window": 200_000} | options
        return PromptContext(
            Workspace(root), profile, root / cwd, emit=lambda e: warnings.append(e.text), **options
        )

    return make


def text_of(pieces):
    return "\n".join(piece.text for piece in pieces)


def invoke(context, text):
    trust = Trust(context.sources.profile, context.sources.workspace.root)
    return context.expand(Draft(text, "."), (), (), trust, store=False)[1]


def bodies(pieces):
    return [piece.text.partition("\n")[2] for piece in pieces]


def test_with_no_files_only_the_guidance_is_sent(prompt_context):
    assert text_of(prompt_context().pieces()) == MEMORY_GUIDANCE
    assert len(MEMORY_GUIDANCE.encode()) <= 450
    assert prompt_context(memory=False).pieces() == []
    assert not prompt_context().has_skills


def test_only_indexes_go_in_and_a_version_follows_its_text(prompt_context, root):
    before = prompt_context(EVERY_KIND | {".kodik/memory/hand.md": "# By hand\nMore."}).pieces()
    assert [piece.source for piece in before] == ["agents", "rules", "skills", "memory", "memory"]
    assert bodies(before)[-1] == "- [db](db.md) — Сначала поднять базу\n- [hand](hand.md) — By hand"
    assert "- release: Выпустить новую версию" in text_of(before) and "Tag" not in text_of(before)
    after = prompt_context({"AGENTS.md": "Changed"}).pieces()
    assert after[1:] == before[1:]
    assert after[0].key == before[0].key and after[0].version != before[0].version


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: ("\n" + text.replace("---\n", "--- \n").rstrip()).encode("cp1251"),
    ],
)
def test_how_a_file_was_saved_changes_nothing(prompt_context, save):
    clean = prompt_context(EVERY_KIND).pieces()
    assert prompt_context({name: save(text) for name, text in EVERY_KIND.items()}).pieces() == clean


def test_agents_files_from_the_global_one_down(prompt_context, root, profile):
    write_files(profile.root, {"AGENTS.md": "global"})
    names = ["../AGENTS.md", "AGENTS.md", "a/AGENTS.md", "a/AGENTS.override.md"]
    names += ["a/b/AGENTS.md", "a/b/c/AGENTS.md", "z/AGENTS.md"]
    here = prompt_context({name: name for name in names}, cwd="a", memory=False)
    assert bodies(here.pieces()) == ["global", "AGENTS.md", "a/AGENTS.override.md"]
    assert here.triggered_by([root / "a/x.py", root.parent / "x.py"]) == []
    assert bodies(here.triggered_by([root / "a/b/c/new/x.py"])) == names[4:6]


def test_agents_files_share_32_kib_and_the_cut_is_named(prompt_context, warnings):
    pieces = prompt_context({"AGENTS.md": "я\n" * 20_000, "a/AGENTS.md": "Near"}, "a").pieces()
    assert 32_000 < len(pieces[0].text.encode()) < 33_000 and bodies(pieces)[1] == "Near"
    assert "The rest is in AGENTS.md" in pieces[0].text and "AGENTS.md" in warnings[0]


@pytest.mark.parametrize(
    ("front", "matching", "other"),
    [
        ("globs: *.py", "a/b.py", "a/b.pyi"),
        ("filePattern: '**/*.{ts,tsx}'", "b.tsx", "b.js"),
        ("globs: [./src/*.c, docs/]", "docs/a/b.md", "lib/src/a.c"),
        ("globs: src/**, !*.md", "src/a/b.c", "src/a/b.md"),
    ],
)
def test_a_rule_with_globs_waits_for_a_match(prompt_context, root, front, matching, other):
    here = prompt_context({".kodik/rules/a/b.mdc": f"---\n{front}\n---\nThe rule"}, memory=False)
    assert here.pieces() == here.triggered_by([root / other]) == []
    assert bodies(here.triggered_by([root / other, root / matching])) == ["The rule"]


def test_rules_may_be_one_file_and_global_ones_come_first(prompt_context, profile):
    write_files(profile.root, {"rules/a.md": "global"})
    (profile.root / "rules/loop").symlink_to(profile.root / "rules")
    assert bodies(prompt_context({".kodik/rules": "own"}, memory=False).pieces()) == [
        "global",
        "own",
    ]


def test_without_project_context_only_global_files_count(prompt_context, root, profile):
    write_files(profile.root, {"AGENTS.md": "global"})
    files = EVERY_KIND | {"a/AGENTS.md": "deep", ".kodik/rules/c.md": "---\nglobs: *.c\n---\nC"}
    here = prompt_context(files, project_context=False)
    assert text_of(here.pieces()).endswith(f"\nglobal\n{MEMORY_GUIDANCE}")
    assert here.triggered_by([root / "a/x.c"]) == [] and not invoke(here, "/release")


def test_skills_and_who_may_invoke_them(prompt_context, workspace, profile, home):
    write_files(home, {".agents/skills/release/SKILL.md": skill(body="Shadowed")})
    write_files(
        profile.root, {"skills/deploy/SKILL.md": skill("Ship", "disable-model-invocation: true")}
    )
    here = prompt_context(
        {
            ".agents/skills/release/SKILL.md": skill(),
            ".kodik/skills/x/SKILL.md": skill("Facts", "name: lore\nuser-invocable: false"),
        }
    )
    assert here.has_skills and here.readable == [profile.root / "skills/deploy"]
    assert "- lore: Facts\n- release: Cut a release" in text_of(here.pieces())
    assert "deploy" not in text_of(here.pieces())
    assert slash_words(here.sources, project=True, cwd=workspace.root) == {
        "/review": "Review the uncommitted changes, or the branch",
        "/release": "Cut a release",
        "/deploy": "Ship",
    }
    assert invoke(here, "/release 1.4 \\1").endswith("Tag 1.4 \\1.")
    assert invoke(here, "/usr/bin is full") == invoke(here, "do /release") == ""
    with pytest.raises(UsageError, match="user-invocable"):
        invoke(here, "/lore")

    tools = Toolbox(workspace, profile)
    assert ".agents/skills/release/" in tools("skill", name="release").content
    for name, problem in (("deploy", "Only the user"), ("relase", "Did you mean release")):
        with pytest.raises(ToolError, match=problem):
            tools("skill", name=name)


def test_a_broken_file_is_named_and_stops_nothing(prompt_context, root, warnings):
    broken = {
        ".kodik/rules/open.md": "---\nglobs: *.py\nNo end",
        ".kodik/rules/binary.md": b"\0\1\2\xff",
        ".kodik/skills/loose.md": skill(),
        ".kodik/skills/bare/SKILL.md": "No front matter",
        ".kodik/skills/flag/SKILL.md": skill(more="user-invocable: maybe"),
        ".kodik/memory/odd.md": "---\nname: [\n---\nText",
    }
    clean = prompt_context(EVERY_KIND).pieces()
    os.mkfifo(root / "AGENTS.override.md")
    assert prompt_context(broken).pieces()[:4] == clean[:4]
    assert len(warnings) == 7
    assert all(name in "".join(warnings) for name in (*broken, "AGENTS.override.md"))


@pytest.mark.parametrize("target", ["../outside.md", ".env", "private/a.md", ".git/config"])
def test_links_pull_in_no_outside_secret_or_denied_file(prompt_context, root, warnings, target):
    write_files(root, {target: skill("LEAK", body="LEAK"), ".kodikignore": "private/"})
    for name in EVERY_KIND:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(root / target)
    assert text_of(prompt_context().pieces()) == MEMORY_GUIDANCE
    assert len(warnings) == len(EVERY_KIND)


def test_linked_folders_are_held_to_the_same(prompt_context, root):
    write_files(root.parent / "outside", {"a.md": "LEAK", "a/SKILL.md": skill("LEAK")})
    for name in ("rules", "skills", "memory"):
        (root / ".kodik" / name).symlink_to(root.parent / "outside")
    assert text_of(prompt_context().pieces()) == MEMORY_GUIDANCE


def test_harmless_links_and_the_users_own_are_followed(prompt_context, root, profile, home):
    write_files(home, {"dotfiles/agents": "global"})
    (profile.root / "AGENTS.md").symlink_to(home / "dotfiles/agents")
    (root / "AGENTS.md").symlink_to("CONTRIBUTING.md")
    assert bodies(prompt_context({"CONTRIBUTING.md": "own"}, memory=False).pieces()) == [
        "global",
        "own",
    ]


def many(memories):
    files = {"AGENTS.md": "Long line of advice.\n" * 500}
    for n in range(50):
        files[f".kodik/rules/r{n}.md"] = f"Rule {n}. " * 20
        files[f".kodik/skills/s{n}/SKILL.md"] = skill(">\n  " + "Does things. " * 20)
    for n in range(memories):
        files[f".kodik/memory/m{n}.md"] = f"---\nupdated: 2025-{n:03}\n---\nFact {n}"
    return files


def test_the_index_keeps_the_newest_200_and_names_the_rest(prompt_context, warnings):
    index = prompt_context(many(202)).pieces()[-1].text
    assert index.count("\n- [") == 200
    assert warnings == [index.rpartition("\n")[2]] and warnings[0].endswith("memories: m1, m0")


def test_in_a_small_window_every_source_shrinks_and_says_so(prompt_context, warnings):
    pieces = prompt_context(many(200), window=8000).pieces()
    assert len(text_of(pieces).encode()) < 8000
    assert len(warnings) == 4
    assert all(warning in text_of(pieces) for warning in warnings[1:])


def test_nothing_heavy_is_imported(root, profile):
    write_files(root, EVERY_KIND | {".kodik/rules/c.md": "---\nglobs:\n  - '*.c'\n---\nC"})
    script = """
import pathlib, sys
from kodik_cli.context.prompt_context import PromptContext, Profile, Workspace
here = pathlib.Path.cwd()
prompt_context = PromptContext(
    Workspace(here), Profile.locate(), here,
    project_context=True, memory=True, window=9000, emit=print,
)
print(len(prompt_context.pieces() + prompt_context.triggered_by([])))
print(*{"yaml", "pathspec", "pydantic", "tree_sitter", "subprocess"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["5"]


def test_declining_memory():
    declining = [
        *("Don't use memory", "fix it, and don’t use your memory for this.", "Ignore memory: why?"),
        *(
            "Do not use the Memory Bank\nWhat is it?",
            "answer without your memory",
            "Не используй память",
        ),
        *("Не используйте память в этом запросе", "память не используй, ответь сам"),
    ]
    other = [
        *("don't use memory-mapped files", "Do not use memory pools", "fix the memory leak"),
        *("sort it without using memory", "не используй память видеокарты", "Запомни это в памяти"),
    ]
    assert [text for text in declining + other if declines_memory(text)] == declining
