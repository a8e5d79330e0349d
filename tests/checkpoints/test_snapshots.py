"""Complete snapshots, the recorder of a copy, and the snapshots that older releases saved."""

import json

import pytest

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.cleanup import collect
from kodik_cli.checkpoints.snapshots import workspace_snapshots
from kodik_cli.events import ignore
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Origin
from kodik_cli.tree import policy, scan
from kodik_cli.tree.policy import Required
from kodik_cli.tree.snapshot import differences, load_snapshot
from kodik_cli.tree.store import Store
from kodik_cli.workspace.generated import is_cache
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import git, write_files
from tests.support.history import History

OWN = {".gitignore": "data\n*.bin\n", "big": "x" * 500, "kept.bin": "k" * 500, "data/kept": "k"}
BULK = {f"{top}/more/{number}": "x" for top in ("data", "node_modules") for number in range(9)}


@pytest.fixture
def reads(root, monkeypatch):
    """A project that is past every bound, and the names of the files that scans read."""
    write_files(root, OWN | BULK | {"other.bin": "o" * 500, "node_modules/a/x.snap": "s"})
    git(root, "init", "-q")
    git(root, "add", "-f", *OWN)
    monkeypatch.setattr(policy, "PROJECT_BOUNDS", policy.Bounds(99, 99, 5, 99, 5, 99, 5, 99))
    monkeypatch.setattr(scan, "is_fresh", lambda *_: False)
    names, read = [], scan.read_content

    def counting(path, *arguments, **options):
        names.append(path.removeprefix(f"{root}/"))
        return read(path, *arguments, **options)

    monkeypatch.setattr(scan, "read_content", counting)
    return names


def snapshots_of(database, profile, root):
    return workspace_snapshots(database, profile, Workspace(root), "turn", CancelToken(), ignore)


def contents(snapshot, store, root):
    states = (each for path, folder in snapshot.items() for each in folder.states(path))
    return {
        path.removeprefix(f"{root}/"): store.get(state.key, path).decode()
        for path, state in states
        if state.has_content
    }


def test_a_complete_snapshot_and_a_checkpoint_build_on_each_other(history, profile, root, reads):
    history.run("true")
    reads.clear()
    with snapshots_of(history.database, profile, root) as snapshots:
        snapshot = snapshots.take()
        assert contents(snapshot, snapshots.store, root) == OWN
        assert snapshot[f"{root}/node_modules"].zone == "dependencies"
    assert sorted(reads) == ["big", "data/kept", "kept.bin"]
    reads.clear()
    assert history.run("rm big").changed_files() == ["big"]
    assert [name for name in reads if not name.startswith(".git/")] == []


@pytest.mark.parametrize(
    ("glob", "more"),
    [
        ("*.snap", []),
        ("**", [name for name in BULK if "data" in name] + ["other.bin"]),
        ("node_modules/a/*.snap", ["node_modules/a/x.snap"]),
        ("/other.bin", ["other.bin"]),
    ],
)
def test_what_is_required_is_copied_whatever_the_bounds(history, profile, root, reads, glob, more):
    with snapshots_of(history.database, profile, root) as snapshots:
        snapshots.take()
        snapshot = snapshots.take(Required([[glob]]))
        assert contents(snapshot, snapshots.store, root).keys() == {*OWN, *more}


def test_every_snapshot_of_the_block_outlives_a_clean_up(history, profile, root, reads):
    with snapshots_of(history.database, profile, root) as snapshots:
        first = snapshots.take()
        write_files(root, {"big": "new"})
        assert [change.path for change in differences(first, snapshots.take())] == [f"{root}/big"]
        collect(history.database, Store(profile), CancelToken())
        assert contents(first, snapshots.store, root) == OWN


def test_a_session_in_memory_leaves_no_copy(profile, root, reads):
    with snapshots_of(Database.in_memory(), profile, root) as snapshots:
        assert contents(snapshots.take(), snapshots.store, root) == OWN
    assert [path for path in profile.root.rglob("*") if path.is_file()] == []


def test_the_recorder_of_a_copy_keeps_only_its_own_snapshot(profile, root, reads, tmp_path):
    profile.origin = Origin(root, root, tmp_path / "last")
    history = History(Database.in_memory(), profile, root)
    history.run("true")
    assert sorted(reads) == sorted(OWN)
    reads.clear()
    with history.turn() as turn:
        assert turn.recorder.uncopied() == {}
        turn.run("rm -r node_modules data other.bin; echo 2 > big")
    assert (turn.recorder.changed_files(), reads) == (["big", "data/kept"], ["big"])
    assert turn.recorder.not_covered() == []
    assert not list(profile.checkpoints.glob("snapshots/*")) and Store(profile).size == 0


def test_older_snapshots_are_converted(tmp_path):
    listing = ["folder:755:", 1, 2, 3, "a/a.o", "7=file:644:abc =unknown:0:rebuildable", [], []]
    oldest = [*listing, [["bulk", "9"]]]
    closed = [
        "unknown_folder:0:rebuildable",
        1,
        2,
        3,
        "",
        "",
        [],
        [],
        [],
        "rebuildable",
        0,
        0,
        [],
        0,
    ]
    (tmp_path / "old").write_text(json.dumps({"/w": oldest, "/w/.venv": closed}))
    changes = differences(load_snapshot(tmp_path / "old"), {})
    assert [(change.path, change.before.key, change.role) for change in changes] == [
        ("/w", "", None),
        ("/w/.venv", "rebuildable", "cache"),
        ("/w/a", "abc", None),
        ("/w/a.o", "rebuildable", "cache"),
        ("/w/bulk", "9", None),
    ]


def test_a_cache_is_known_by_its_exact_name():
    assert all(map(is_cache, ["a/__pycache__/b.pyc", ".coverage", "node_modules/.cache/x"]))
    assert not any(map(is_cache, ["node_modules/lru-cache/index.js", "target/CACHEDIR.TAG"]))
