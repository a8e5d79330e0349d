import os

import pytest

from kodik_cli.checkpoints import cleanup
from kodik_cli.checkpoints.cleanup import collect, forget_session
from kodik_cli.profile.blobs import digest_of
from kodik_cli.runtime.restore import RefusedError
from kodik_cli.tree.store import Store
from tests.support.helpers import write_files


@pytest.fixture
def store(profile):
    store = Store(profile)
    yield store
    store.close()


def test_equal_content_is_stored_once(history, other, root, store):
    write_files(root, {"a": "same", "b": "same"})
    history.run("cp a c")
    other.edit({"d": "same"})
    assert list(store.sizes()) == [digest_of(b"same")]


def test_gc_frees_what_nothing_needs_and_keeps_the_rest(history, root, database, store, cancel):
    write_files(root, {"a": "kept", "mine": os.urandom(100_000)})
    history.run("echo x > a")
    write_files(root, {"mine": "current"})
    history.run("true")

    assert collect(database, store, cancel).freed_bytes > 90_000
    history.run("rm mine")
    history.restore(1)
    assert ((root / "a").read_text(), (root / "mine").read_text()) == ("kept", "current")


def test_gc_during_a_command_keeps_what_it_overwrote(history, other, root, store, cancel):
    write_files(root, {"a": "before"})
    other.run("true")
    with history.turn() as turn, turn.recorder.observing():
        write_files(root, {"a": "after"})
        other.run("true")
        collect(history.database, store, cancel)
    history.restore(1, force=True)
    assert (root / "a").read_text() == "before"


def test_past_the_budget_the_oldest_turns_expire_and_say_so(history, root, store, monkeypatch):
    monkeypatch.setattr(cleanup, "BUDGET_BYTES", 350_000)
    monkeypatch.setattr(cleanup, "GROWTH_BYTES", 50_000)
    versions = [os.urandom(100_000) for _ in range(8)]
    for version in versions:
        history.edit({"a": version})
    assert store.size < 550_000

    with pytest.raises(RefusedError) as refusal:
        history.restore(1)
    assert refusal.value.report.unrecorded
    history.restore(7)
    assert (root / "a").read_bytes() == versions[5]


def test_an_old_snapshot_expires(history, root, database, store, cancel, monkeypatch):
    write_files(root, {"a": "x"})
    history.run("true")
    monkeypatch.setattr(cleanup, "SNAPSHOT_DAYS", -1)
    collect(database, store, cancel)
    assert store.sizes() == {}
    history.run("rm a")
    history.restore(2)
    assert (root / "a").read_text() == "x"


def test_a_forgotten_session_leaves_no_copy_behind(history, other, root, profile, database):
    secret = os.urandom(200)
    history.edit({"a": secret})
    history.run("rm a")
    other.edit({"b": "theirs"})
    file = profile.root / "checkpoints/contents.db"
    assert secret in file.read_bytes()

    forget_session(database, profile, history.id)
    assert secret not in file.read_bytes()
    other.restore(1)
    assert not (root / "b").exists()
