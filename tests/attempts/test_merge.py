import random
import subprocess
from contextlib import closing

import pytest

from kodik_cli.checkpoints.journal import Batch
from kodik_cli.editing.writing import Writer
from kodik_cli.events import ignore
from kodik_cli.isolation.applying import write_steps
from kodik_cli.sessions.store import create_session
from kodik_cli.tree import apply
from kodik_cli.tree.merge import merge, merge_texts
from kodik_cli.tree.state import ABSENT, Change, State, read_state
from kodik_cli.tree.store import Store
from tests.support.attempts import fill, tree_of

FOLDER, PRIVATE = ("folder", 0o755, None), ("folder", 0o700, None)


def file(text, mode=0o644):
    return "file", mode, text.encode()


def state(version, store):
    kind, mode, data = version or ("absent", 0, None)
    return State(kind, mode, "" if data is None else store.put(data))


def plant(root, tree):
    for path, (kind, mode, data) in tree.items():
        if kind == "link":
            (root / path).symlink_to(data.decode())
            continue
        (root / path).mkdir() if kind == "folder" else (root / path).write_bytes(data)
        (root / path).chmod(mode)


@pytest.fixture
def store(profile):
    with closing(Store(profile)) as store:
        yield store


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
        ({"d": (FOLDER, PRIVATE)}, {"d": FOLDER}, {"d": PRIVATE}, []),
        ({"d": (FOLDER, PRIVATE)}, {}, {}, ["d"]),
        ({"a": (file("1"), FOLDER)}, {}, {"a": FOLDER}, []),
        (
            {"d": (FOLDER, None)},
            {"d": FOLDER, "d/__pycache__": FOLDER, "d/__pycache__/a.pyc": file("1")},
            {"d": None, "d/__pycache__": None, "d/__pycache__/a.pyc": None},
            [],
        ),
        ({"d/a": (None, file("1"))}, {}, {"d": FOLDER, "d/a": file("1")}, []),
        ({"d/a": (None, file("1"))}, {"d": ("link", 0, b"/etc")}, {}, ["d/a"]),
        ({"d": (FOLDER, None)}, {"d": FOLDER, "d/mine": file("1")}, {}, []),
        ({"d": (FOLDER, file("1"))}, {"d": FOLDER, "d/mine": file("1")}, {}, ["d"]),
    ],
)
def test_trees_merge(changes, tree, written, clashes, root, store):
    plant(root, tree)
    changes = [
        Change(path, *(state(each, store) for each in pair)) for path, pair in changes.items()
    ]
    store.commit()
    merged = merge(changes, root, store)
    expected = {str(root / path): state(version, store) for path, version in written.items()}
    assert {step.path: step.after for step in merged.steps} == expected
    assert merged.clashes == clashes


def test_a_write_that_fails_half_way_is_taken_back(
    workspace, profile, database, store, cancel, monkeypatch
):
    root = workspace.root
    fill(root, {"a": "1", "b": "1"})
    before, write = tree_of(root), apply._write

    def fail_at_z(step, *more):
        if step.path.endswith("/z"):
            raise OSError(28, "No space left on device")
        write(step, *more)

    monkeypatch.setattr(apply, "_write", fail_at_z)
    create_session(database, "s", root, "", "code")
    batch, old = Batch.begin(database, "s", "turn"), read_state(str(root / "a"), store.put)
    new, folder = state(file("2"), store), state(FOLDER, store)
    pairs = {"a": (old, new), "b": (old, ABSENT), "d": (ABSENT, folder), "z": (ABSENT, new)}
    store.commit()
    steps = [Change(str(root / path), *pair) for path, pair in pairs.items()]
    with pytest.raises(OSError, match="No space"):
        write_steps(steps, store, Writer(workspace, profile.write_logs, cancel, ignore), batch)
    assert tree_of(root) == before and batch.changes() == []
