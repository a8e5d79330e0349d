import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kodik_cli.search.index import (
    MAX_LINES,
    match_expression,
    query_words,
    split_chunks,
    split_words,
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("HttpProxy.max_size", "httpproxy http proxy max size"),
        ("parseHTMLString(URLs)", "parsehtmlstring parse html string urls"),
        ("sha256 s3", "sha256 sha 256 s3"),
        ("СоздатьОтчёт", "создатьотчет создать отчет"),
        ("отче\u0308т", "отчет"),
    ],
)
def test_identifiers_are_kept_whole_and_split(text, words):
    assert split_words(text) == words


def test_common_words_count_only_when_there_are_no_others():
    assert query_words("where is the cache of the cache") == ["cache"]
    assert query_words("with as") == ["with", "as"]


@given(st.lists(st.sampled_from([*'"*-^(\0²İ漢\udcff', "NEAR(", "AND", "NOT", "body:", "ёж"])))
def test_no_query_is_read_as_syntax(pieces):
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE words USING fts5 (body)")
    database.execute("INSERT INTO words VALUES ('needle')")
    expression = match_expression(query_words(" ".join(["needle", *pieces])))
    assert database.execute("SELECT 1 FROM words(?)", [expression]).fetchall() == [(1,)]
    database.close()


@given(st.lists(st.tuples(st.sampled_from(["", "def f():", "    x", "\t"]), st.integers(1, 100))))
def test_chunks_are_short_and_cover_each_line_of_text_once(runs):
    lines = [line for line, count in runs for _ in range(count)]
    covered = []
    for start, end, text, _ in split_chunks(lines):
        assert end - start < MAX_LINES and text == "\n".join(lines[start - 1 : end])
        covered += [number for number in range(start, end + 1) if lines[number - 1].strip()]
    assert covered == [number for number, line in enumerate(lines, 1) if line.strip()]


def test_chunks_begin_at_definitions_and_know_their_class():
    body = ["        step()"] * 24
    lines = ["class Cart:"]
    for name in ("add", "total", "pay"):
        lines += [f"    def {name}(self):", *body, "", *body, ""]
    assert [(chunk.start_line, chunk.names) for chunk in split_chunks(lines)] == [
        (1, "Cart add"),
        (53, "Cart total"),
        (104, "Cart pay"),
        (130, "Cart"),
    ]


@pytest.mark.parametrize(
    "line",
    [
        "export async function target() {",
        "func (s *Server) target(w Writer) {",
        "pub fn target<T>(value: T) {",
        "static struct page *target(int order)",
    ],
)
def test_definitions_are_found_in_other_languages(line):
    assert next(split_chunks([line])).names == "target"
