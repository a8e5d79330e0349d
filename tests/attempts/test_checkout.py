"""A kept copy is as good as a new one, whatever was done to it and to its source."""

import os
import random
import subprocess
from contextlib import suppress

import pytest

from kodik_cli.checkpoints.snapshots import workspace_snapshots
from kodik_cli.events import ignore
from kodik_cli.tree import checkout as module
from kodik_cli.tree.checkout import Checkout, Selection
from tests.support.attempts import fill, random_commands, tree_of

EVERYTHING = Selection("", lambda *_: True, lambda *_: True)


@pytest.fixture
def refresh(database, profile, workspace, cancel, tmp_path, monkeypatch):
    # The tests write faster than the clock ticks, and would only ever meet fresh files.
    monkeypatch.setattr(module, "is_fresh", lambda *_: False)
    with workspace_snapshots(database, profile, workspace, "turn", cancel, ignore) as snapshots:

        def refresh():
            checkout = Checkout(tmp_path.resolve() / "copy")
            checkout.refresh(snapshots.take(), snapshots.store, EVERYTHING, cancel)
            return checkout

        yield refresh


def age(root):
    for path in (root, *root.rglob("*")):
        with suppress(OSError):
            if path.lstat().st_mtime > 10**9:
                os.utime(path, (10**9, 10**9), follow_symlinks=False)


@pytest.mark.parametrize("seed", range(3))
def test_it_equals_its_source_and_names_all_that_was_touched(refresh, root, seed):
    chance = random.Random(seed)
    for _ in range(6):
        subprocess.run(["sh", "-c", random_commands(chance, 8)], cwd=root, capture_output=True)
        age(root)
        checkout = refresh()
        source = tree_of(root)
        assert tree_of(checkout.tree) == source
        assert all((checkout.tree / path).lstat().st_mtime == 10**9 for path in source)

        script = random_commands(chance, 8)
        subprocess.run(["sh", "-c", script], cwd=checkout.tree, capture_output=True)
        named = tuple(f"{path}/" for path in checkout.touched())
        changed = {path for path, _ in tree_of(checkout.tree).items() ^ source.items()}
        assert all(f"{path}/".startswith(named) for path in changed), script


def test_a_refresh_writes_only_what_has_changed(refresh, root, monkeypatch):
    for name in ("scan", "checkout"):
        monkeypatch.setattr(f"kodik_cli.tree.{name}.is_fresh", lambda *_: False)
    fill(root, {"same/a": "a", "other/b": "b", "other/c": "c"})
    age(root)
    tree = refresh().tree
    before = {name: (tree / name).stat().st_ctime_ns for name in ("same/a", "other/b")}
    fill(root, {"other/c": "new"})
    assert (refresh().tree / "other/c").read_text() == "new"
    assert before == {name: (tree / name).stat().st_ctime_ns for name in before}
