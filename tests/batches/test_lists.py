import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kodik_cli.batches.lists import (
    MAX_TASKS,
    fill_command,
    fill_glob,
    fill_message,
    read_list,
    shard_of,
    slug,
)
from kodik_cli.context.capture import capture
from kodik_cli.errors import UsageError
from kodik_cli.events import ignore
from kodik_cli.workspace.globs import Globs
from tests.support.helpers import git, write_files

ODD_NAMES = ["my file.py", 'it\'s "$(touch x)" `y`.py', "a.py:3", "@b.py", "я!*.py", "a\\b;{}"]


def read(data, **how):
    data = data.encode() if isinstance(data, str) else data
    return read_list(data, **{"is_text": False, "has_paths": False} | how)


@pytest.mark.parametrize(
    "data",
    [
        "fix a\nfix я",
        "\ufeff# Tonight\r\n\r\n  fix a \r\nfix я\r\n\r\n",
        "fix a\r\nfix я\r\n".encode("utf-16"),
        "fix a\0fix я\0",
        '```jsonl\n// Tonight\n{"message": "fix a"}\nfix я\n```\n',
        '{"message": "fix a"}\nfix я\n',
        '[\n  "fix a",\n  {"message": "fix я"}\n]\n',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(data):
    assert [(each.id, each.text) for each in read(data)] == [("fix-a", "fix a"), ("fix-я", "fix я")]


def test_text_that_only_looks_special_stays_a_task():
    assert [each.text for each in read("#12 crashes\n[WIP] docs\n")] == [
        "#12 crashes",
        "[WIP] docs",
    ]
    assert [each.text for each in read("a\nb\0c\0")] == ["a\nb", "c"]
    assert read('{"yes": true}', is_text=True)[0].text == '{"yes": true}'
    assert read('"\\321\\217 \\"a\\".py"', has_paths=True)[0].text == 'я "a".py'


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ('a\n{"message": "b"', "Line 2 of the list is not valid JSON"),
        ('{"id": "a"}', '"message"'),
        ("[1]", '"message"'),
        ('{"id": "a b", "message": "x"}', "has the id"),
        ('{"id": "../a", "message": "x"}', "has the id"),
        ('{"id": 1, "message": "x"}\n{"id": "1", "message": "y"}', "repeats the id 1"),
        ('{"id": "first", "message": "x", "needs": ["frist"]}', "Did you mean first"),
        ('{"id": "a", "message": "x", "needs": "a"}', "need one another"),
        ('{"message": "x", "needs": [{}]}', "list of ids"),
        (bytes(range(256)), "not text"),
        pytest.param("x\n" * (MAX_TASKS + 1), "at most", id="long"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(data, words):
    with pytest.raises(UsageError, match=words):
        read(data)


def test_a_files_name_is_no_option(root):
    write_files(root, {"--version": ""})
    assert [each.text for each in read("--version\n-x", has_paths=True)] == ["./--version", "-x"]


def test_ids_differ_and_stay_as_lines_are_added():
    ids = [each.id for each in read("a/b\na b\na/b\n???\n")]
    assert len(set(ids)) == 4
    assert [each.id for each in read("new\na/b\na b\na/b\n???\n")][1:] == ids


@settings(max_examples=25)
@given(st.lists(st.sampled_from([*"a./-@{ я\n~*", ".lock", "x" * 39]), min_size=1).map("".join))
def test_any_id_will_do_for_a_branch(text):
    git(".", "check-ref-format", f"refs/heads/{slug(text)}")


def test_shards_split_the_list_and_keep_needs_together():
    rows = [{"id": name, "message": name} for name in "abcdef"]
    rows[5]["needs"] = ["a", "c"]
    entries = read(json.dumps(rows))
    shards = ["".join(each.id for each in shard_of(entries, number, 3)) for number in (1, 2, 3)]
    assert shards == ["acef", "b", "d"]


@pytest.mark.parametrize("line", ODD_NAMES)
def test_a_line_stays_one_word_of_a_command(root, line):
    template = """printf '%s\\n' {} '{}' "<{}>" "$(printf %s {})" \\'{}"""
    done = subprocess.run(
        ["sh", "-c", fill_command(template, line)], capture_output=True, text=True
    )
    assert done.stdout.splitlines() == [line, line, f"<{line}>", line, f"'{line}"]
    assert Globs([fill_glob("/{}", line)]).covers(line)


@pytest.mark.parametrize("line", ODD_NAMES)
def test_a_line_is_one_path_in_a_mention_and_no_mention_elsewhere(root, workspace, profile, line):
    write_files(root, dict.fromkeys([line, f"src/{line}.txt", "a.py", "b.py"], "x\n"))

    def mentioned(template):
        message = fill_message(template, line)
        draft = capture([message], cwd=root, workspace=workspace, profile=profile, emit=ignore)
        return [each.target for each in draft.attachments]

    assert mentioned("type @{}, then @src/{}.txt.") == [line, f"src/{line}.txt"]
    assert mentioned('type @"{}"') == [line]
    assert mentioned("see {}") == []


def test_an_id_does_not_depend_on_how_accents_are_saved():
    assert [read(text)[0].id for text in ("caf\xe9 a", "cafe\u0301 a")] == ["café-a"] * 2
