import os
import random
import sqlite3
import subprocess
import threading
import time
from contextlib import closing

import pytest

from kodik_cli.cancel import CancelToken
from kodik_cli.messages import Attachment, Draft, Image
from kodik_cli.options import TurnOptions
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.profile.database import Database
from kodik_cli.profile.locks import locked
from kodik_cli.queue.store import Item, Queue
from kodik_cli.sessions import index
from kodik_cli.sessions.deletion import delete_session, erase_remains
from kodik_cli.sessions.store import run_lock_file
from tests.support.cli import KODIK
from tests.support.helpers import write_files
from tests.support.sessions import Conversation
from tests.support.terminal import Terminal

SECRET = "zq7xylophone9"


def holders(profile):
    """The files with the secret's ending: the index may share its start with another word."""
    files = [path for path in profile.root.rglob("*") if path.is_file()]
    return {path.name for path in files if SECRET[3:].encode() in read_elsewhere(path)}


def read_elsewhere(path):
    # Closing a database file in this process would drop SQLite's locks on it.
    return subprocess.run(["cat", path], capture_output=True, check=True).stdout


def queue_with_blob(profile, database, talk, digest):
    draft = Draft(f"queued for {talk.log.records[0].body.typed}", "/", (piped(digest),))
    Queue(profile, database, talk.id).add(Item.new("item", draft, TurnOptions()))


def piped(digest):
    return Attachment("stdin", "<stdin>", digest=digest)


@pytest.mark.parametrize("neighbours", [0, 150], ids=["rebuilt", "merged"])
def test_no_byte_of_the_text_stays(start, session, profile, database, monkeypatch, neighbours):
    monkeypatch.setattr(index, "_MERGE_PAGES", 8)
    monkeypatch.setattr(index, "_MAX_PAGES_TO_REBUILD", 50)
    blobs, words = BlobStore(profile.blobs), random.Random(1)
    other, talk = start("the neighbour"), start(f"about {SECRET}")
    for _ in range(neighbours):
        other.assistant(" ".join(words.randbytes(4).hex() for _ in range(100)))
        talk.assistant(f"{SECRET} again")
    talk.user("piped", piped(blobs.put(f"piped {SECRET}".encode())))
    picture = Image(blobs.put(f"picture {SECRET}".encode()), "image/png", "a.png")
    talk.call("read_file", {}, f"{SECRET} " * 3000, images=(picture,))
    child = talk.sub_agent("goal", f"report {SECRET}")
    child.user("more", piped(blobs.put(f"child {SECRET}".encode())))
    for member in (talk, child):
        write_files(profile.task_files(member.id), {"long.txt": SECRET})
    queue_with_blob(profile, database, talk, blobs.put(f"queued {SECRET}".encode()))
    head = talk.log.head
    talk.user(f"rewound {SECRET}").log.move_head(head)
    assert {"kodik.db-wal", "long.txt", "queued_messages.json"} < holders(profile)

    assert session("delete", talk.id, "--yes", "--json").json["deleted"] is True

    assert holders(profile) == set()
    assert list(profile.task_directory("").iterdir()) == []
    session("read", child.id, code=3)
    assert session("search", "neighbour", "--json").json[0]["session_id"] == other.id
    database.query("INSERT INTO message_index (message_index) VALUES ('integrity-check')")


def index_has_secret(database):
    blocks = database.query("SELECT block FROM message_index_data")
    return any(SECRET[3:].encode() in row["block"] for row in blocks)


def erase(database, talk):
    database.query("DELETE FROM sessions WHERE id = ?", [talk.id])
    index.drop_removed_words(database, Impatient())


class Impatient(CancelToken):
    def sleep(self, seconds):
        self.check()


def test_no_word_stays_in_an_index_that_was_larger_once(root, monkeypatch):
    monkeypatch.setattr(index, "_MERGE_PAGES", 2)
    words = random.Random(1)
    with closing(Database.in_memory()) as database:
        large = Conversation(database, root, "large")
        for _ in range(40):
            large.user(words.randbytes(4000).hex(" ", 4))
        erase(database, large)
        Conversation(database, root, "kept").user(words.randbytes(8000).hex(" ", 4))
        erase(database, Conversation(database, root, "small").user(SECRET))
        assert not index_has_secret(database)


def test_a_large_index_survives_thousands_of_deletions(root, monkeypatch):
    monkeypatch.setattr(index, "_MAX_PAGES_TO_REBUILD", 0)
    with closing(Database.in_memory()) as database:
        Conversation(database, root, "kept").user(random.Random(1).randbytes(3000).hex(" ", 4))
        for _ in range(2100):
            erase(database, Conversation(database, root, "brief").user(SECRET))
        assert not index_has_secret(database)


def test_a_snapshot_is_erased_by_its_own_id(start, session, profile):
    talk = start(SECRET)
    snapshot_id = session("snapshot", talk.id).out.strip()
    assert session("delete", talk.id, "--yes", "--json").json["snapshots"] == [snapshot_id]
    assert holders(profile) == {"kodik.db"}
    session("delete", snapshot_id, "--yes")
    assert holders(profile) == set()


def test_a_blob_stays_while_anything_else_needs_it(start, session, profile, database):
    blobs = BlobStore(profile.blobs)
    shared, queued, on_its_way = (blobs.put(data) for data in (b"shared", b"queued", b"again"))
    doomed = start("doomed").user("x", *map(piped, (shared, queued, on_its_way)))
    other = start("other").user("x", piped(blobs.put(b"shared")))
    queue_with_blob(profile, database, other, queued)
    unsent, abandoned = blobs.put(b"unsent"), blobs.put(b"abandoned")
    os.utime(blobs.path(on_its_way), (time.time() + 1,) * 2)
    os.utime(blobs.path(abandoned), (0, 0))

    def kept():
        return {path.parent.name + path.name for path in profile.blobs.glob("*/*")}

    session("delete", doomed.id, "--yes")
    assert kept() == {shared, queued, on_its_way, unsent}
    session("delete", other.id, "--yes")
    assert kept() == {on_its_way, unsent}


def test_what_cannot_be_deleted_is_left_whole(start, session, profile):
    talk = start("busy")
    child = talk.sub_agent("goal", "report")
    with locked(run_lock_file(profile, talk.id)):
        assert f"kodik session stop {talk.id}" in session("delete", talk.id, "--yes", code=6).err
    assert talk.id in session("delete", child.id, "--yes", code=2).err
    session("delete", "", "--yes", code=3)
    assert "--yes" in session("delete", talk.id, code=2).err
    assert "report" in session("read", child.id).out


@pytest.mark.parametrize(("answer", "left"), [("y", 0), ("", 1)])
def test_a_terminal_is_asked(start, session, root, answer, left):
    start("Old notes")
    with Terminal(KODIK, "session", "delete", "last", cwd=root) as terminal:
        terminal.wait_for("[y/N]")
        assert "Old notes" in terminal.text
        terminal.type(answer + "\n")
        assert terminal.exit_code() == 0
    assert len(session("list", "--json").json) == left


def test_erasing_waits_for_a_reader_and_admits_when_it_gives_up(start, profile, database, cancel):
    talk = start(SECRET)
    with closing(sqlite3.connect(profile.database_file, check_same_thread=False)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM records").fetchall()
        delete_session(database, profile, talk.id)
        assert erase_remains(profile, cancel, timeout=0) is False
        assert holders(profile)
        threading.Timer(0.1, reader.rollback).start()
        assert erase_remains(profile, cancel) is True
        assert holders(profile) == set()
