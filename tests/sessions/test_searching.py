from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kodik_cli.errors import UsageError
from kodik_cli.messages import AssistantMessage
from kodik_cli.profile.database import Database
from kodik_cli.sessions.log import read_transcript
from kodik_cli.sessions.records import Note, Pruning, Response, Summary
from kodik_cli.sessions.search import MAX_RANKED, search_profile, search_transcript
from tests.support.sessions import Conversation


def snippets(database, query, root=None):
    return [hit.snippet for hit in search_profile(database, query, root, 100).hits]


@pytest.fixture
def memory():
    with closing(Database.in_memory()) as database:
        yield database


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("RETRY bugs", "a bug in retrying"),
        ("ошибка", "Нашёл три ОШИБКИ"),
        ("ошибка", "без ошибок"),
        ("ошибок", "с ошибкой"),
        ("миграциями", "запусти миграцию"),
        ("нашел", "Нашёл"),
        ("ёлки", "под елкой"),
        ("йод", "и\u0306од"),
        ("header", "call parseHTTPHeader()"),
        ("httpHeader", "call parseHTTPHeader()"),
        ("parsehttpheader", "call parseHTTPHeader()"),
        ("maxRetries", "MAX_RETRIES = 3"),
        ("max_retries", "this.maxRetries"),
        ("src/api.py", "see src/api.py:12"),
        ("cafe", "the café"),
        ("数据库", "修复数据库连接"),
        ('"NOT" (near* OR', "not near or far"),
        ("words:x -y ^z", "words x, y, z"),
    ],
)
def test_a_word_is_found_in_its_other_forms(memory, query, text):
    talk = Conversation(memory, Path("/p"), "title").user(text).user("unrelated, совсем другое")
    assert snippets(memory, query) == [text]
    [hit] = search_transcript(read_transcript(memory, talk.id), query, 10).hits
    assert hit.snippet == text


@given(st.text(st.sampled_from('ab1я"*^:()-+ \0\udcff\u0301İ²_'), min_size=1, max_size=12))
@settings(max_examples=150)
def test_no_query_is_syntax(memory, query):
    Conversation(memory, Path("/p"), "title").user("zzz")
    if query.strip():
        assert snippets(memory, query) == []
    else:
        with pytest.raises(UsageError):
            snippets(memory, query)


def test_hits_are_ranked_and_lead_to_their_message(start, session):
    best = start("hello").assistant("timeout, again a timeout")
    start("filler " * 200 + "the timeout is 30 s " + "filler " * 200)
    for number in range(5):
        start(f"unrelated {number}")
    first, second = session("search", "timeouts", "--json").json
    assert (first["session_id"], first["title"], first["message"]) == (best.id, "hello", 2)
    assert "the timeout is 30 s" in second["snippet"] and len(second["snippet"]) < 160
    page = session("read", best.id, "--cursor", first["cursor"], "--json").json
    assert page["messages"][0]["content"] == "timeout, again a timeout"
    assert "The best 1 of 2" in session("search", "timeout", "--limit", "1").err


def test_calls_and_results_are_searched_despite_compaction(start, database):
    talk = start("go").add(Note("standing rule", key="rules", version="1"))
    talk.call("edit_file", {"new_string": "one\nпривет"}, "wrote quux")
    talk.add(Pruning(("any",)), Summary("brief"))
    assert snippets(database, "привет") == ["one привет"]
    assert snippets(database, "quux") == ["edit_file wrote quux"]
    assert snippets(database, "standing") == []


def test_scopes(start, session, root):
    here = start("needle here")
    start("needle there", where=Path("/other"))
    child = here.sub_agent("look", "needle below")
    snapshot_id = session("snapshot", here.id).out.strip()
    here.user("later needle")

    def found(*options):
        return {hit["snippet"] for hit in session("search", "needle", "--json", *options).json}

    assert found() == {"needle here", "needle there", "later needle"}
    assert found("--project", ".") == found("-s", here.id) == {"needle here", "later needle"}
    assert found("--project", "/other") == {"needle there"}
    assert found("-s", snapshot_id) == {"needle here"}
    assert found("-s", child.id) == {"needle below"}
    assert "64 words" in session("search", "word " * 65, code=2).err


def test_it_says_when_only_the_newest_were_ranked(start, session):
    old = start("common", where=Path("/old"))
    start("many").add(*[Response(AssistantMessage("common"))] * MAX_RANKED)
    assert "Only the newest 2,000 matches" in session("search", "common", "--json").err
    narrowed = session("search", "common", "--project", "/old", "--json")
    assert ([hit["session_id"] for hit in narrowed.json], narrowed.err) == ([old.id], "")


@given(st.lists(st.none() | st.integers(0, 20), max_size=12))
@settings(max_examples=40)
def test_the_index_follows_every_append_and_restore(steps):
    with closing(Database.in_memory()) as database:
        talk, heads = Conversation(database, Path("/p"), "title"), [None]
        for number, step in enumerate(steps):
            if step is None:
                heads.append(talk.user(f"common {number}").end().log.head)
            else:
                talk.log.move_head(heads[step % len(heads)])
            hits = search_profile(database, "common", None, 100).hits
            entries = read_transcript(database, talk.id).entries
            assert sorted((hit.message, hit.snippet) for hit in hits) == [
                (entry.number, entry.content) for entry in entries
            ]
