"""Streamed Markdown reaches the scrollback whole and once."""

import io
import random
import re

import pytest

from kodik_cli.ui.documents import Prose, make_console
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
