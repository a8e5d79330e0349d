import random
import subprocess

import pytest

from kodik_cli.attempts import writing
from kodik_cli.attempts.merge import merge
from kodik_cli.attempts.pack import FOLDER, Version
from kodik_cli.attempts.snapshot import Difference
from kodik_cli.attempts.three_way import merge_texts
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.events import ignore
from kodik_cli.sessions.store import create_session
from kodik_cli.tree import apply
from tests.support.attempts import fill, tree_of


def file(text, mode=0o644):
    return Version("file", mode, text.encode())


def test_texts_merge_as_git_merges_them(tmp_path):
    chance, base, clean = random.Random(0), [f"{number}\n" for number in range(20)], 0
    for _ in range(150):
        texts = {"base": base}
        for side in ("ours", "theirs"):
            texts[side] = lines = list(base)
            for edit in range(2):
                start = chance.randrange(len(lines) + 1)
                new = [f"{side} {edit} {n}\r\n" for n in range(chance.randrange(3))]
                lines[start : start + chance.randrange(3)] = new
        data = {name: "".join(lines).encode() for name, lines in texts.items()}
        for name in data:
            (tmp_path / name).write_bytes(data[name])
        command = ["git", "merge-file", "-p", "ours", "base", "theirs"]
        git = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        merged, is_clean = merge_texts(*data.values())
        assert is_clean == (git.returncode == 0) and (not is_clean or merged == git.stdout), data
        clean += is_clean
    assert 30 < clean < 120


@pytest.mark.parametrize(
    ("changes", "tree", "written", "clashes"),
    [
        ({"a": (file("1"), file("2"))}, {"a": file("2")}, {}, []),
        ({"a": (file("1"), file("2"))}, {"a": file("1", 0o755)}, {"a": file("2", 0o755)}, []),
        ({"a": (file("1"), None)}, {"a": file("2")}, {}, ["a"]),
        ({"a": (file("1"), file("2"))}, {}, {}, ["a"]),
        ({"a": (file("\0"), file("\0a"))}, {"a": file("b\0")}, {}, ["a"]),
        ({"log": (None, file("1"))}, {"log": file("2")}, {}, []),
        ({"d/a": (None, file("1"))}, {}, {"d": FOLDER, "d/a": file("1")}, []),
        ({"d/a": (None, file("1"))}, {"d": Version("link", 0, b"/etc")}, {}, ["d/a"]),
        ({"d": (FOLDER, None)}, {"d": FOLDER, "d/mine": file("1")}, {}, []),
        ({"d": (FOLDER, file("1"))}, {"d": FOLDER, "d/mine": file("1")}, {}, ["d"]),
    ],
)
def test_trees_merge(changes, tree, written, clashes):
    merged = merge({path: Difference(*pair) for path, pair in changes.items()}, tree, ["log"])
    assert {path: new for path, (_, new) in merged.changes.items()} == written
    assert merged.clashes == clashes


def test_a_write_that_fails_half_way_is_taken_back(workspace, profile, database, monkeypatch):
    root = workspace.root
    fill(root, {"a": "1", "b": "1"})
    before, mode, write = tree_of(root), (root / "a").stat().st_mode & 0o777, apply._write

    def fail_at_z(step, *more):
        if step.path.endswith("/z"):
            raise OSError(28, "No space left on device")
        write(step, *more)

    monkeypatch.setattr(apply, "_write", fail_at_z)
    create_session(database, "s", root, "", "code")
    batch, old = Batch.begin(database, "s", "turn"), file("1", mode)
    pairs = {"a": (old, file("2")), "b": (old, None), "d": (None, FOLDER), "z": (None, file("2"))}
    changes = {path: Difference(*pair) for path, pair in pairs.items()}
    with pytest.raises(OSError, match="No space"):
        writing.write_changes(changes, workspace, profile, batch, ignore)
    assert tree_of(root) == before and batch.changes() == []
