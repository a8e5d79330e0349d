import json

import pytest

from kodik_cli.context.prompt_context import PromptContext
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import write_files
from tests.support.model_server import call

SKILL = "---\ndescription: Roll out\n---\nTag it."
THEIRS = {
    "CLAUDE.md": "T_CLAUDE",
    "CLAUDE.local.md": "T_LOCAL",
    ".cursorrules": "T_LEGACY",
    ".cursor/rules/a.mdc": "---\nalwaysApply: true\n---\nT_CURSOR",
    ".claude/rules/deep/b.md": "T_RULE",
    ".github/copilot-instructions.md": "T_COPILOT",
    ".github/instructions/c.instructions.md": "---\napplyTo: '**'\n---\nT_ALL",
    ".claude/skills/d/SKILL.md": "T_SKILL",
    ".claude/agents/e.md": "---\ndescription: T_AGENT\n---\nWork.",
}


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def context(root, profile, warnings):
    def make(files, cwd="."):
        write_files(root, files)
        options = {"project_context": True, "memory": False, "window": 200_000}
        return PromptContext(
            Workspace(root), profile, root / cwd, emit=lambda e: warnings.append(e.text), **options
        )

    return make


def text_of(pieces):
    return "\n".join(piece.text for piece in pieces)


def test_their_files_arrive_unless_switched_off(cli, server, root, monkeypatch):
    def arrived(*options):
        return cli("ask", "--dry-run", *options, "hi").out.count("T_") - before

    before = 0
    before = arrived()
    write_files(root, THEIRS)
    assert arrived() == len(THEIRS) and arrived("--no-project-context") == 0
    cli("config", "set", "other_agents", "false")
    assert arrived() == 0


def test_agents_md_takes_the_place_of_theirs_folder_by_folder(context, root, home):
    write_files(home, {".claude/CLAUDE.md": "HOME"})
    files = {"AGENTS.md": "OWN", "CLAUDE.md": "NO", "a/GEMINI.md": "NEAR", "b/CLAUDE.md": "DEEP"}
    here = context(files, "a")
    assert [piece.text.split()[-1] for piece in here.pieces()] == ["HOME", "OWN", "NEAR"]
    assert text_of(here.triggered_by([root / "b/x"])).endswith("DEEP")


def test_the_same_text_arrives_once(context, root):
    scoped = "---\n{}: '*.py'\n---\n{}".format
    here = context(
        {
            "AGENTS.md": "SAME\n",
            "a/CLAUDE.md": "@../AGENTS.md",
            ".github/copilot-instructions.md": "SAME\r\n",
            ".cursor/rules/same.mdc": scoped("globs", "SAME"),
            ".cursor/rules/py.mdc": scoped("globs", "TWIN"),
            ".claude/rules/py.md": scoped("paths", "TWIN"),
        }
    )
    text = text_of(here.pieces() + here.triggered_by([root / "a/x.py"]))
    assert text.count("SAME") == text.count("TWIN") == 1


def test_imports_nest_and_leave_other_at_signs_alone(context, warnings):
    files = {
        "CLAUDE.md": "See @docs/a.md. Ask @bob of @types/node.\n`@no.md`\n@gone.md\n@docs",
        "docs/a.md": "FIRST @b.md",
        "docs/b.md": "SECOND @../CLAUDE.md @a.md",
        "no.md": "QUOTED",
        ".cursor/rules/r.mdc": "@docs/c.md",
        "docs/c.md": "THIRD",
    }
    text = text_of(context(files).pieces())
    assert [text.count(word) for word in ("FIRST", "SECOND", "THIRD", "QUOTED")] == [1, 1, 1, 0]
    assert warnings == ["Skipped @gone.md in CLAUDE.md: there is no such file."]


def test_a_denied_file_is_passed_over(context, warnings):
    assert (
        context(THEIRS | {".kodikignore": "*.md\n*.mdc\n.cursorrules"}).pieces() == warnings == []
    )


def test_imports_stop_five_deep(context, warnings):
    files = {f"{n}.md": f"LEVEL @{n + 1}.md" for n in range(9)} | {"AGENTS.md": "@0.md"}
    assert text_of(context(files).pieces()).count("LEVEL") == 5 and "5 deep" in warnings[0]


@pytest.mark.parametrize("name", ["../out.md", "~/x.md", ".env", "private/a", ".git/a", "link"])
def test_imports_have_the_limits_of_links(context, root, home, warnings, name):
    write_files(home, {"x.md": "LEAK"})
    files = dict.fromkeys(["../out.md", ".env", "private/a", ".git/a"], "LEAK")
    (root / "link").symlink_to("../out.md")
    here = context(files | {".kodikignore": "private/", "AGENTS.md": f"Read @{name}"})
    assert "LEAK" not in text_of(here.pieces()) and f"@{name} in AGENTS.md" in warnings[0]


@pytest.mark.parametrize(
    ("front", "matching", "other"),
    [
        ('paths:\n  - "**/*.go"', "a/b.go", "a/b.py"),
        ("applyTo: '**/*.ts, **/*.js'", "b.js", "b.py"),
        ("applyTo: ['*.ts, *.js']", "b.js", "b.py"),
        ('applyTo: "**.go, go.mod"', "a/b.go", "go.sum"),
        ("globs: src/**/*.(ts|tsx)\nalwaysApply: false", "src/a.tsx", "src/a.js"),
        ("globs: *.@(c|h); *.{cc, hh} *.{py}", "a.hh", "a.js"),
        ("globs: app/[slug]/*", "app/[slug]/p.tsx", "app/s/p.tsx"),
        ("globs: app/(shop)/[[...all-of]].tsx", "app/(shop)/[[...all-of]].tsx", "app/shop/a.tsx"),
        ("globs: [id].tsx", "pages/[id].tsx", "pages/x.tsx"),
        ("globs: *.[ch]", "a.h", "a.o"),
    ],
)
def test_each_dialects_scope(context, root, warnings, front, matching, other):
    here = context({".cursor/rules/r.mdc": f"---\n{front}\n---\nRULE"})
    assert here.pieces() == here.triggered_by([root / other]) == warnings == []
    assert "RULE" in text_of(here.triggered_by([root / matching]))


def test_a_rule_with_no_scope_may_wait_to_be_asked_for(context, root):
    files = {
        ".cursor/rules/sql.mdc": "---\ndescription: For migrations\n---\nBODY",
        ".kodik/rules/manual.md": "---\nglobs:\nalwaysApply: false\n---\nBODY",
        ".github/instructions/a.instructions.md": "BODY",
    }
    here = context(files)
    [listing] = here.pieces() + here.triggered_by([root / "a.py"])
    assert listing.text.endswith("read its file.\n- .cursor/rules/sql.mdc: For migrations")


@pytest.mark.parametrize("glob", ["src/[a", "*.{ts", "!(a|b).js", "*.ts|*.js"])
def test_a_broken_glob_is_named(context, root, warnings, glob):
    here = context({".kodik/rules/r.md": f"---\nglobs: '{glob}, *.py'\n---\nRULE"})
    assert "RULE" in text_of(here.triggered_by([root / "a.py"]))
    assert warnings[0].startswith(f".kodik/rules/r.md: The glob {glob} is broken")


def test_rules_that_arrive_together_share_their_room(context, root, warnings):
    rule = "---\nglobs: {}\n---\n{}".format
    files = {f".cursor/rules/{n}.mdc": rule("**/*", f"{n} " * 15_000) for n in range(9)}
    here = context(files | {".cursor/rules/z.mdc": rule("*.py", "PYTHON " * 3000)})
    text = text_of(here.triggered_by([root / "a.py"]))
    assert len(text) < 80_000 and "PYTHON" in text and warnings[0].startswith("No room for 8 rules")


def test_categories_and_packages(context, cli, root, warnings):
    files = {
        ".agents/skills/ops/eu/rollout/SKILL.md": SKILL,
        "web/.claude/skills/bundle/SKILL.md": SKILL,
        "web/.cursor/rules/r.mdc": "---\nglobs: src/*.ts\n---\nRULE",
    }
    top = context(files)
    (root / ".agents/skills/ops/loop").symlink_to("..")
    assert text_of(top.pieces()).endswith("tool.\n- rollout: Roll out") and not warnings
    assert top.triggered_by([root / "src/a.ts"]) == []
    later = text_of(top.triggered_by([root / "web/src/a.ts"]))
    assert "- web/.claude/skills/bundle/SKILL.md: Roll out" in later and "RULE" in later
    assert "- bundle: Roll out\n- rollout" in text_of(context({}, "web").pieces())
    assert [entry["only_in"] for entry in cli("skills", "list", "--json").json] == ["web", None]


def test_doctor_lists_every_file(cli, server, root):
    states = {
        "AGENTS.md": ("Own", "used"),
        "CLAUDE.md": ("Theirs", "replaced"),
        ".cursor/rules/open.mdc": ("---\nglobs: *.py", "not understood"),
        ".claude/skills/empty/SKILL.md": ("", "not understood"),
        ".claude/commands/plain.md": ("Do it", "used"),
        ".claude/commands/runs.md": ("!`make`", "untrusted"),
        ".claude/agents/bare.md": ("No description", "not understood"),
        "web/.claude/skills/s/SKILL.md": ("!`make`", "untrusted"),
    }
    write_files(root, {name: text for name, (text, _) in states.items()})

    def found():
        checks = json.loads(cli("doctor", "--json", code=None).out)["checks"]
        return {check["path"]: check["state"] for check in checks if "state" in check}

    assert found() == {str(root / name): state for name, (_, state) in states.items()}
    assert "no closing ---" in cli("doctor", code=None).out
    cli("config", "trust")
    assert "untrusted" not in found().values()


def test_init_writes_agents_md_once_and_keeps_claude_md_in_force(cli, server, root):
    write_files(root, {"CLAUDE.md": "Theirs"})
    text = "@CLAUDE.md\nRun make.\n"
    server.script("I wrote it.", call("edit_file", path="AGENTS.md", content=text), "Written.")
    assert cli("init", "--json", "be brief").json["changed_files"] == ["AGENTS.md"]
    assert "be brief" in server.requests[0].text
    assert "exists" in cli("init", code=6).err
    assert (root / "AGENTS.md").read_text() == text and len(server.requests) == 3
