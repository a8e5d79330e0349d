"""Which session a reference means, and what `session list` shows."""

import os
from pathlib import Path

import pytest

from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.profile.locks import locked
from kodik_cli.sessions.records import ApprovalAsked, ApprovalGiven, Setup
from kodik_cli.sessions.store import (
    find_session,
    match_session,
    recent_sessions,
    run_lock_file,
    running_here,
)

ELSEWHERE = Path("/projects/billing")


@pytest.fixture
def known(start):
    start("Retry bug", session_id="abc111111111")
    start("Ещё одна Ошибка", session_id="abc222222222")
    start("first words", session_id="def333333333", name="nightly")
    start("Retry bug", session_id="eee444444444", where=ELSEWHERE)
    start("Invoices", session_id="fff555555555", where=Path("/projects/shop"))


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("eee444444444", "eee444444444"),
        ("abc2", "abc222222222"),
        ("nightly", "def333333333"),
        ("retry  BUG", "abc111111111"),
        ("еще одна ошибка", "abc222222222"),
        ("Invoices", "fff555555555"),
        ("last", "def333333333"),
    ],
)
def test_a_reference_finds_its_session(known, database, root, reference, expected):
    assert find_session(database, root, reference).id == expected


@pytest.mark.parametrize("reference", ["", "%", "a_c", "abc*", "Retry", "\udcff", "' OR 1 --"])
def test_a_reference_is_no_pattern(known, database, root, reference):
    with pytest.raises(NotFoundError):
        find_session(database, root, reference)


def test_an_ambiguous_reference_lists_the_candidates(known, session, database):
    error = session("read", "abc", code=2).err
    assert "fits 2 sessions" in error
    assert "abc111111111  Retry bug (project)" in error and "abc222222222" in error
    with pytest.raises(UsageError, match=r"eee444444444  Retry bug \(billing\)"):
        find_session(database, Path("/third"), "Retry bug")


def test_a_mention_also_matches_part_of_a_title_or_a_project(known, database, root):
    assert match_session(database, root, "ОШИБ").id == "abc222222222"
    assert match_session(database, root, "billing").id == "eee444444444"
    assert match_session(database, root, "/projects/shop/").id == "fff555555555"
    with pytest.raises(UsageError, match="fits 3 sessions"):
        match_session(database, root, "project")
    with pytest.raises(NotFoundError):
        match_session(database, root, "nothing like it")


def test_last_passes_over_archived_sessions_until_they_go_on(start, session, database, root):
    older, newer = start("older"), start("newer")
    newer.sub_agent("a goal", "a report")
    session("archive", newer.id)
    assert find_session(database, root, "last").id == older.id
    newer.user("one more thing")
    assert find_session(database, root, "last").id == newer.id


def titles(session, *options):
    return [entry["title"] for entry in session("list", "--json", *options).json]


def test_list_puts_pinned_first_and_archived_last(start, session):
    for title in ("one", "two", "three", "four"):
        start(title).sub_agent("hidden", "report")
    session("pin", "one")
    session("archive", "four")
    assert titles(session) == ["one", "three", "two", "four"]
    session("unpin", "one")
    assert session("unarchive", "four", "--json").json["status"] == "idle"
    assert titles(session) == ["four", "three", "two", "one"]


def test_list_filters(known, start, session, root):
    start("a plan").add(Setup("plan", "model", "system", ()))
    (root / "src").mkdir()
    assert titles(session, "ОШИБКА", "еще") == ["Ещё одна Ошибка"]
    assert titles(session, "%") == []
    assert titles(session, "--mode", "plan") == titles(session, "--mode", "Plan") == ["a plan"]
    assert titles(session, "bug", "--all", "--mode", "Act") == ["Retry bug", "Retry bug"]
    assert titles(session, "--project", "/projects/shop") == ["Invoices"]
    assert titles(session, "--project", "src") == titles(session)
    assert "The modes are" in session("list", "--mode", "nosuch", code=2).err
    session("list", "--all", "--project", ".", code=2)


def test_list_pages_and_says_when_there_is_more(start, session):
    for number in range(5):
        start(f"task {number}")
    assert "--page 2" in session("list", "--limit", "2").err
    assert titles(session, "task", "--limit", "2", "--page", "2") == ["task 2", "task 1"]
    last = session("list", "--limit", "2", "--page", "3")
    assert last.out.endswith("\ttask 0\n") and last.err == ""
    assert titles(session, "--limit", "9" * 30, "--page", "2") == []


def test_list_groups_by_date(start, session):
    for days in (400, 0, 20, 4):
        start(f"{days} days").aged(days)
    session("pin", "400 days")
    groups = [entry["group"] for entry in session("list", "--group", "date", "--json").json]
    assert groups == ["Today", "Last 7 days", "Last 30 days", "Older"]


def test_status_comes_from_the_lock_and_the_last_record(start, session, database, profile, root):
    working, asking = start("working"), start("asking")
    start("resting")
    start("kept")
    session("pin", "kept")
    asking.add(ApprovalAsked("r1", "shell", "Run rm"))

    def statuses():
        entries = session("list", "--group", "status", "--json").json
        return [(entry["group"], entry["status"]) for entry in entries]

    with locked(run_lock_file(profile, working.id)), locked(run_lock_file(profile, asking.id)):
        assert statuses() == [
            ("Awaiting approval", "awaiting_approval"),
            ("Running", "running"),
            ("Pinned", "idle"),
            ("Idle", "idle"),
        ]
        assert [s.title for s in running_here(database, profile, root)] == ["asking", "working"]
        assert running_here(database, profile, ELSEWHERE) == []
        asking.add(ApprovalGiven("r1", True))
        assert statuses()[:2] == [("Running", "running")] * 2
    assert {status for _, status in statuses()} == {"idle"}


def test_rename_keeps_the_name_and_refuses_an_empty_title(start, session):
    start("hello", name="nightly")
    assert session("rename", "nightly", "New\n", "title", "--json").json["title"] == "New title"
    assert session("read", "nightly", "--json").json["title"] == "New title"
    assert "1 to 200" in session("rename", "nightly", " ", code=2).err


def test_bytes_that_are_not_utf8_poison_nothing(start, session, database):
    odd = Path(os.fsdecode(b"/projects/caf\xe9"))
    talk = start("caf\udce9 menu", where=odd).assistant("no \udcff problem")
    assert [found.id for found in recent_sessions(database, odd, 5)] == [talk.id]
    assert session("list", "--all", "--json").json[0]["workspace"] == str(odd)
    assert session("search", "problem\udcff", "--json").json[0]["session_id"] == talk.id
    assert "problem" in session("read", session("snapshot", talk.id).out.strip()).out
