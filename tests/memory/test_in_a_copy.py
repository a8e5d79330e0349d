"""A process that works on a copy of the workspace uses the real workspace's memory."""

import shutil

import pytest

from kodik_cli.events import ignore
from kodik_cli.memory.bank import load_versions
from kodik_cli.memory.entries import load_entries
from kodik_cli.memory.sources import Sources
from kodik_cli.profile.memory_log import memory_writes
from kodik_cli.profile.paths import Origin
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import git, write_files
from tests.support.tools import Toolbox


@pytest.fixture(params=["mounted", "elsewhere"])
def enter_copy(request, profile):
    def enter(root):
        """Return a copy that has no memory, and where the real files now are."""
        real = copy = root.with_name("aside")
        if request.param == "mounted":
            copy, real = root, root.rename(real)
        else:
            real = root
        shutil.copytree(real, copy, ignore=shutil.ignore_patterns("memory", ".git"))
        (copy / ".git").mkdir()
        profile.origin = Origin(root, real)
        return Workspace(copy), real

    return enter


def test_it_reads_and_writes_the_real_memory_under_the_usual_paths(root, profile, enter_copy):
    write_files(root, {".kodik/memory/old.md": "From before"})
    copy, real = enter_copy(root)
    tools = Toolbox(copy, profile)
    assert "From before" in tools("memory", action="read", name="old").content
    saved = tools("memory", action="save", name="pg", content="Needs pg 16")
    tools("memory", action="forget", name="old")
    assert sorted(file.name for file in (real / ".kodik/memory").iterdir()) == [
        "MEMORY.md",
        "pg.md",
    ]
    assert not (copy.root / ".kodik/memory").exists()

    path, sources = root / ".kodik/memory/pg.md", Sources(copy, profile, ignore)
    assert [entry.path for entry in load_entries(sources, "project")] == [path]
    assert sources.show(path) == ".kodik/memory/pg.md"
    assert list(saved.read_hashes) == [f"memory:{path}"]
    assert str(path) in dict(memory_writes(profile, 0))
    profile.origin = None
    [version] = load_versions(Sources(Workspace(root), profile, ignore), "project")
    assert version.entry.text == "From before"


def test_links_and_denials_hold_as_in_the_workspace(root, profile, enter_copy):
    write_files(root, {"notes.md": "Linked", ".env": "KEY=1", "../outside.md": "Outside"})
    write_files(root, {".kodikignore": "denied.md", ".kodik/memory/denied.md": "Denied"})
    for name, target in {"a": "notes.md", "b": ".env", "c": "../outside.md"}.items():
        (root / f".kodik/memory/{name}.md").symlink_to(f"../../{target}")
    events = []
    entries = load_entries(Sources(enter_copy(root)[0], profile, events.append), "project")
    assert [entry.text for entry in entries] == ["Linked"]
    assert [event.text.split()[1] for event in events] == [f".kodik/memory/{n}.md:" for n in "bc"]


def test_a_copy_of_a_linked_worktree_shares_the_main_ones_memory(root, profile, enter_copy):
    git(root, "init")
    git(root, "commit", "--allow-empty", "-m", "start")
    git(root, "worktree", "add", "../tree")
    copy, _ = enter_copy(root.with_name("tree"))
    Toolbox(copy, profile)("memory", action="save", name="pg", content="Needs pg 16")
    assert (root / ".kodik/memory/pg.md").exists()
