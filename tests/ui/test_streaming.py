"""Streamed Markdown reaches the scrollback whole and once."""

import io
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kodik_cli.ui.chat.codes import plain_keys
from kodik_cli.ui.documents import Prose, make_console, print_table
from kodik_cli.ui.scrollback import StreamedProse

SENTENCE = "Some **bold words that run on** and `code_span`, a [link](http://x.test/a) и текст. "
DOCUMENTS = {
    "paragraphs": SENTENCE * 5 + "\n\n# Title\n\n" + SENTENCE,
    "list": "".join(f"{number}. {SENTENCE}\n" for number in range(1, 5)),
    "code": "```c\n" + "if (a) {\n  f(one, two, three, four, five, six, seven);\n}\n\n" * 4 + "```",
    "quote": "> " + SENTENCE * 4,
    "table": "| a | b |\n|---|---|\n" + "| one | two |\n" * 3 + "| a longer cell | x |",
    "no spaces": "字符串很长" * 30,
}


def stream(text, widths):
    console, chance = make_console(io.StringIO()), random.Random(1)
    prose, lines, most_moving = StreamedProse(console), [], 0
    for piece in re.findall("(?s).{1,23}", text):
        console.width = chance.choice(widths)
        lines += prose.add(piece)
        settled, moving = prose.advance()
        lines, most_moving = lines + settled, max(most_moving, len(moving))
    whole = Prose(text).lines(console, console.options)
    return [[line.plain for line in each] for each in (lines + prose.finish(), whole)], most_moving


@pytest.mark.parametrize("name", DOCUMENTS)
def test_no_change_of_width_repeats_or_loses_text(name):
    (streamed, whole), most_moving = stream(DOCUMENTS[name], [40, 70, 120])
    assert re.findall(r"[^\W_]|[{}]", "".join(streamed)) == re.findall(
        r"[^\W_]|[{}]", "".join(whole)
    )
    assert most_moving <= 4 or name == "table"


@pytest.mark.parametrize("name", ["code", "table", "no spaces"])
def test_at_one_width_it_looks_as_if_drawn_at_once(name):
    (streamed, whole), _ = stream(DOCUMENTS[name], [60])
    assert streamed == whole


CELLS = st.lists(
    st.sampled_from(["Ж", "ЖЖЖ " * 9, "Ж" * 70, "字" * 9, "`Ж | Ж`", "**Ж**", "Ж<br>Ж", ""]),
    min_size=1,
    max_size=9,
)


def table(rows):
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join((header, "|---" * (header.count("|") - 1) + "|", *body))


BLOCKS = st.lists(CELLS, min_size=1, max_size=3).map(table) | st.sampled_from(
    ["[Ж]: Ж", '![Ж](x) [Ж](x "Ж")', "# " + "Ж" * 70, "```\n\t" + "Ж" * 150 + "\n```"]
)


@settings(max_examples=60)
@given(BLOCKS, st.sampled_from([0, 1, 3, 5, 30]), st.sampled_from([20, 40, 120]))
def test_nothing_in_an_answer_is_cut(block, depth, width):
    text = "\n".join("> " * depth + line for line in block.split("\n"))
    console = make_console(io.StringIO())
    console.width = width
    lines = Prose(text).lines(console, console.options)
    shown = "".join(line.plain for line in lines)
    assert all(shown.count(letter) >= text.count(letter) for letter in "Ж字") and "…" not in shown
    assert all(line.cell_len <= width for line in lines)


def test_a_narrow_table_becomes_paragraphs_with_whole_ids(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    print_table(["id", "tool", "path"], [["0123456789abcdef", "read_file", "a/long/path.py"]])
    assert (
        capsys.readouterr().out == "ID: 0123456789abcdef\nTOOL: read_file\nPATH: a/long/path.py\n\n"
    )


def test_keys_with_modifiers_are_never_typed_as_codes():
    typed = "a\x1b[32;2u\x1b[27;5;49~\x1b[99;5u\x1b[27;3;98~\x1b[9;2u\x1b[13;5u\x1b[13u\x1b[A"
    assert plain_keys(typed) == "a \x03\x1bb\x1b[Z\n\r\x1b[A"


def test_kittys_keys_are_read_in_any_layout_and_with_locks():
    keys = {
        "27u": "\x1b",
        "13;130u": "\n",
        "1089::99;5u": "\x03",
        "98:66;4u": "\x1bB",
        "57414u": "\r",
        "57400;129u": "1",
        "57419u": "\x1b[A",
        "57441u": "",
        "127;5u": "\x7f",
        "1;129A": "\x1b[A",
        "1;133D": "\x1b[1;5D",
        "3;65~": "\x1b[3~",
        "12;40R": "\x1b[12;40R",
    }
    assert {code: plain_keys(f"\x1b[{code}") for code in keys} == keys
