"""Taking a snapshot, and making a copy of it with several processes."""

import errno
import os
import threading

import pytest

from kodik_cli.attempts.listing import list_tree
from kodik_cli.attempts.snapshot import Snapshot
from kodik_cli.editing.file_locks import alone
from kodik_cli.tree.state import hash_content, read_state
from tests.support.attempts import fill, tree_of


@pytest.fixture
def snapshot(root, tmp_path, cancel):
    fill(root, {f"a{at % 7}/b{at % 90}/é {at}.txt": str(at) * (at % 5) for at in range(2100)})
    (root / "a6/b6/run").write_bytes(b"#!/bin/sh\n")
    (root / "a6/b6/run").chmod(0o751)
    (root / "a0/link").symlink_to("b0")
    (root / "a3/empty").mkdir()
    snapshot = Snapshot(root, list_tree(root, ()), tmp_path / "base.pack", cancel)
    (tmp_path / "copy").mkdir()
    yield snapshot
    snapshot.discard()


def test_it_has_every_byte_mode_and_time(snapshot, root, tmp_path, cancel):
    copy = tmp_path / "copy"
    snapshot.copy_to(copy, cancel)
    assert tree_of(copy) == tree_of(root)
    for file in root.rglob("*.txt"):
        assert (copy / file.relative_to(root)).stat().st_mtime_ns == file.stat().st_mtime_ns


@pytest.mark.parametrize("at", [0, -1])
def test_a_failure_in_any_share_is_raised(snapshot, tmp_path, cancel, at):
    files = [path for path, member in snapshot.pack.members.items() if member.kind == "file"]
    os.makedirs(tmp_path / "copy" / files[at])
    with pytest.raises(OSError) as failure:
        snapshot.copy_to(tmp_path / "copy", cancel)
    assert failure.value.errno == errno.EEXIST


def test_a_file_that_is_being_written_in_place_is_waited_for(root, tmp_path, cancel):
    states = []
    checkpoint = threading.Thread(target=lambda: states.append(read_state("a", hash_content)))
    with open(root / "a", "wb", 0) as file, alone(file.fileno()):
        file.write(b"half")
        snapshot = Snapshot(root, list_tree(root, ()), tmp_path / "base.pack", cancel)
        checkpoint.start()
        checkpoint.join(0.05)
        file.write(b" and half")
    checkpoint.join()
    assert snapshot.pack["a"].data == b"half and half"
    assert states == [read_state("a", hash_content)]
    snapshot.discard()
