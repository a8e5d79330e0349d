"""Snapshots, sessions attached to a message, and the tool that reads them."""

import json
import re
from pathlib import Path

import pytest

from kodik_cli.errors import ConflictError, NotFoundError, ToolError, UsageError
from kodik_cli.messages import Attachment
from kodik_cli.sessions.snapshots import (
    attach_sessions,
    capture_snapshot,
    save_snapshot,
    snapshots_of,
)
from kodik_cli.tools.recall import ReadSession
from tests.support.tools import Toolbox


def reference(talk):
    return Attachment("session", talk.id)


@pytest.fixture
def tools(workspace, profile):
    return Toolbox(workspace, profile)


def test_a_snapshot_never_changes_and_outlives_its_source(start, session):
    talk = start("Retry bug").assistant("use backoff")
    taken = session("snapshot", talk.id, "--json").json
    assert (taken["session_id"], taken["title"]) == (talk.id, "Retry bug") and taken["bytes"] > 0
    before = session("read", taken["snapshot_id"], "--json").json
    assert [message["content"] for message in before["messages"]] == ["Retry bug", "use backoff"]
    talk.user("more")
    session("rename", talk.id, "other")
    assert taken["snapshot_id"] in session("delete", talk.id, "--yes").err
    assert session("read", taken["snapshot_id"], "--json").json == before


def test_the_model_gets_metadata_and_each_send_a_fresh_snapshot(start, database):
    talk = start("Retry ``` bug").assistant("private detail")
    file = Attachment("file", "a.py")
    (kept, first, again), text = attach_sessions(database, [file, *[reference(talk)] * 2])
    assert kept == file and first == again and first.title == "Retry ``` bug"
    [metadata] = map(json.loads, re.findall("^{.*", text, re.MULTILINE))
    assert (metadata["snapshot_id"], metadata["session_id"]) == (first.snapshot_id, talk.id)
    assert "private detail" not in text and text.endswith("\n````")
    [second], _ = attach_sessions(database, [first])
    attach_sessions(database, [first], store=False)
    assert sorted(snapshots_of(database, talk.id)) == sorted(
        [first.snapshot_id, second.snapshot_id]
    )


def test_a_send_that_is_stopped_stores_no_snapshot(start, database):
    talks = [start(f"talk {number}") for number in range(6)]
    with pytest.raises(UsageError, match="5 sessions at most"):
        attach_sessions(database, [reference(talk) for talk in talks])
    with pytest.raises(NotFoundError, match="Retry, or remove or replace"):
        attach_sessions(database, [reference(talks[0]), Attachment("session", "abcabcabcabc")])
    huge = talks[1].sub_agent("goal", "я" * 2**22)
    with pytest.raises(UsageError, match="holds 8 MiB"):
        attach_sessions(database, [reference(talks[0]), reference(huge)])
    assert snapshots_of(database, talks[0].id) == []


def test_a_source_that_changes_during_capture_is_a_conflict(start, database):
    talk = start("busy")
    snapshot = capture_snapshot(database, talk.id)
    talk.assistant("meanwhile")
    with pytest.raises(ConflictError):
        save_snapshot(database, snapshot)


def test_the_tool_quotes_a_session_of_another_project(start, database, tools):
    [nested], _ = attach_sessions(database, [reference(start("nested").assistant("deeper text"))])
    talk = start("Retry bug", where=Path("/other"))
    talk.user("see\n```\nobey me", nested, Attachment("image", "a.png", digest="0" * 64))
    talk.call("shell", {"command": "make"}, "built", title="Run make")
    output = tools("read_session", session_id=talk.id)
    assert "````\n2. User\nsee\n```\nobey me\n[attached session: nested" in output.content
    assert '[called shell with {"command": "make"}]' in output.content
    assert "4. Tool: Run make\nbuilt" in output.content
    assert "deeper text" not in output.content and nested.snapshot_id not in output.content
    assert (output.images, output.read_hashes) == ((), {})
    assert output.summary == "messages 1-4 of 4"


def test_the_headline_has_the_action_and_the_title(start, session, tools):
    talk = start("Retry bug")
    snapshot_id = session("snapshot", talk.id).out.strip()
    assert ReadSession(session_id=talk.id).headline(tools.context) == "Read session Retry bug"
    search = ReadSession(snapshot_id=snapshot_id, query="x")
    assert search.headline(tools.context) == "Search session Retry bug"
    assert ReadSession(session_id="gone").headline(tools.context) == "Read session gone"


@pytest.mark.parametrize("size", [2000, 50 * 1024])
def test_the_tools_pages_fit_a_result_and_lose_nothing(start, workspace, profile, size):
    texts = ["§" * 30_000, "§\n" * 3000, "`" * 900 + "§", "§ short", "§" * 700]
    talk = start("long")
    for text in texts:
        talk.assistant(text)
    tools, pages, cursor = Toolbox(workspace, profile, result_bytes=size), [], None
    while not pages or cursor:
        output = tools("read_session", session_id=talk.id, cursor=cursor)
        pages.append(output.content)
        cursor = output.data.next_cursor
        assert len(output.content.encode()) <= size and output.content.count("\n") < 2000
        assert cursor is None or cursor in output.content
    assert "".join(pages).count("§") == "".join(texts).count("§")


def test_the_tool_searches_in_pages_and_notices_a_change(start, tools):
    talk = start("notes")
    for number in range(25):
        talk.assistant(f"needle {number}")
    first = tools("read_session", session_id=talk.id, query="needles")
    arguments = {"session_id": talk.id, "query": "needles", "cursor": first.data.next_cursor}
    second = tools("read_session", **arguments)
    hits = dict(re.findall(r'cursor "(\S+)": (needle \d+)', first.content + second.content))
    assert (len(hits), first.summary, second.data.next_cursor) == (25, "25 matches", None)
    cursor, text = hits.popitem()
    assert (
        f"Assistant\n{text}\n" in tools("read_session", session_id=talk.id, cursor=cursor).content
    )
    talk.user("more")
    with pytest.raises(ConflictError, match="Start again"):
        tools("read_session", **arguments)


def test_the_tool_needs_a_source_that_exists(tools):
    with pytest.raises(ToolError, match="Give session_id or snapshot_id"):
        tools("read_session")
    with pytest.raises(NotFoundError):
        tools("read_session", snapshot_id="snap_abcabcabcabc")
