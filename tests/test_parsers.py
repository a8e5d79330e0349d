"""What kodik's own parsers are given can be anything. `benchmarks/parsers.py` has their speed."""

import json
import random

import pytest
from pathspec import GitIgnoreSpec

from kodik_cli.editing.notebook import Notebook
from kodik_cli.errors import ToolError
from kodik_cli.memory import sources
from kodik_cli.providers.wire.base import EventParser
from kodik_cli.shell import script
from kodik_cli.tools.files.text_view import parse_ranges, spelled_ranges
from kodik_cli.workspace.diff import changed_blocks
from kodik_cli.workspace.globs import Globs
from kodik_cli.workspace.patterns import Patterns, expand_braces
from tests.support.parsers import PARSERS


def texts(name, count=150):
    chance, pieces = random.Random(name), PARSERS[name].pieces
    return ["".join(chance.choices(pieces, k=chance.randint(1, 14))) for _ in range(count)]


@pytest.mark.parametrize("name", PARSERS)
def test_no_text_is_a_bug_in_kodik(name):
    for text in texts(name):
        try:
            PARSERS[name].read(text)
        except Exception as error:
            pytest.fail(f"{text!a}: {error!r}")


def test_events_do_not_depend_on_where_the_stream_is_split():
    for text in texts("events"):
        data = f"data:{text}".encode(errors="surrogateescape")
        whole, bytewise = EventParser(), EventParser()
        pieces = [event for byte in data for event in bytewise.feed(bytes([byte]))]
        assert pieces + bytewise.end() == whole.feed(data) + whole.end()


def test_front_matter_reads_back_what_it_wrote():
    for text in texts("front matter"):
        assert sources.parse(sources.render({"a": text}, "b", {})).fields == {"a": text}


def test_a_notebook_holds_the_source_that_it_was_given():
    for text in texts("notebook"):
        edited = Notebook('{"cells": [{"source": []}]}').edit(0, "code", text)
        assert "".join(json.loads(edited)["cells"][0]["source"]) == text


@pytest.mark.parametrize("sizes", [(30, 30), (900, 900), (20_000, 198)])
def test_a_diffs_blocks_turn_the_old_lines_into_the_new(sizes):
    chance = random.Random(0)
    old, new = (
        chance.choices(letters, k=k) for letters, k in zip(("ab", "ac"), sizes, strict=True)
    )
    lines = list(old)
    for block in reversed(changed_blocks(old, new)):
        lines[block.old.start : block.old.stop] = new[block.new.start : block.new.stop]
    assert lines == new


def test_globs_with_many_double_stars_match_as_plain_pathspec_does():
    chance = random.Random(0)
    for _ in range(300):
        glob = "/".join(
            chance.choices(["**", "**", "a", "b", "a*", "*", "*b*"], k=chance.randint(2, 7))
        )
        ours, plain = Globs([glob]), GitIgnoreSpec.from_lines([glob], backend="simple")
        for _ in range(10):
            path = "/".join(chance.choices(["a", "b", "ab"], k=chance.randint(1, 7)))
            assert ours.covers(path) == plain.match_file(path), (glob, path)


@pytest.mark.parametrize("piece", [")", "eval "])
def test_a_command_that_takes_too_long_to_read_is_not_judged(monkeypatch, root, piece):
    monkeypatch.setattr(script, "_MAX_SECONDS", 0.05)
    assert script.parse_script(piece * 20_000, root).too_deep


def test_what_fuzzing_found():
    glob, folder = "**/a/" * 20 + "b", "a/" * 60
    assert Globs([glob]).covers(folder + "b") and not Globs([glob]).covers(folder + "c")
    assert Patterns([glob[:-1] + "b/c"]).judge(folder, ["c"], are_folders=False) == {}
    assert sources.parse('---\na: "\\U99999999"\n---').fields == {"a": "\\U99999999"}
    with pytest.raises(ToolError, match="is not a range"):
        parse_ranges(spelled_ranges("1" * 5000))
    product = "{" + "a," * 10_000 + "}" + "b" * 20_000
    assert expand_braces(product) == [product]
