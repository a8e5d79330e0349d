import json
import os
import re
import tracemalloc
import unicodedata

import pytest

from kodik_cli.errors import ToolError
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.workspace import lines
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import write_files
from tests.support.images import picture
from tests.support.tools import Toolbox

TEN_LINES = "".join(f"line {number}\n" for number in range(1, 11))


@pytest.fixture
def tools(workspace, profile):
    return Toolbox(workspace, profile)


def numbers(output):
    return [int(number) for number in re.findall(r"(?m)^(\d+)\|", output.content)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1251"])
def test_lines_are_numbered_however_the_file_was_saved(root, tools, encoding):
    write_files(root, {"a": "привет\r\n\tмир\f\n\nend".encode(encoding)})
    shown, _, note = tools("read_file", path="a").content.partition("\n[")
    assert shown == "1|привет\n2|\tмир\f\n3|\n4|end"
    assert ("is a guess" in note) == (encoding in ("utf-16-be", "cp1251"))


@pytest.mark.parametrize(
    ("ranges", "expected"),
    [
        *((form, [2, 3, 4]) for form in (["2-4"], "2-4", [2, 4], [[2, 4]], '["2-4"]', "[2, 4]")),
        *((form, [2, 3, 4]) for form in (["L2-L4"], ["2:4"], [{"start": 2, "end": 4}])),
        *((form, [9, 10]) for form in (["9-"], ["9-99"], ["9-end"])),
        (["0-1"], [1]),
        (3, [3]),
        ("7-8, 1-2", [1, 2, 7, 8]),
        (["1-3", "2-4"], [1, 2, 3, 4]),
        ("", list(range(1, 11))),
    ],
)
def test_ranges_as_models_write_them(root, tools, ranges, expected):
    write_files(root, {"a": TEN_LINES})
    assert numbers(tools("read_file", path="a", ranges=ranges)) == expected


@pytest.mark.parametrize(
    ("text", "error"), [("11-12", "has 10 lines"), ("5-2", "ends before"), ("top", "not a range")]
)
def test_a_bad_range_says_why(root, tools, text, error):
    write_files(root, {"a": TEN_LINES})
    with pytest.raises(ToolError, match=error):
        tools("read_file", path="a", ranges=[text])


@pytest.mark.parametrize("result_bytes", [4000, 50_000])
def test_following_the_notes_reads_everything_and_allows_a_rewrite(
    root, workspace, profile, result_bytes
):
    tools = Toolbox(workspace, profile, result_bytes=result_bytes)
    write_files(root, {"a": "строка\n" * 4500})
    output = tools("read_file", path="a")
    seen = numbers(output)
    while rest := re.search(r"read ranges (\[.*?\])", output.content):
        assert len(output.content.encode()) <= result_bytes and output.content.count("\n") < 2000
        with pytest.raises(ToolError, match="only part"):
            tools("edit_file", path="a", old_string="", new_string="new")
        output = tools("read_file", path="a", ranges=json.loads(rest[1]))
        seen += numbers(output)
    assert seen == list(range(1, 4501))
    tools("read_file", path="a", ranges=["7"])
    tools("edit_file", path="a", old_string="", new_string="new")
    assert (root / "a").read_text() == "new"


def test_a_long_line_is_cut_unless_it_is_read_alone(root, tools):
    write_files(root, {"a": "x" * 30_000 + "\n" + "y" * 90_000 + "\nend\n"})
    output = tools("read_file", path="a")
    assert "28,000 more characters" in output.content and "3|end" in output.content
    assert not output.read_hashes
    assert "x" * 30_000 in tools("read_file", path="a", ranges=["1"]).content
    assert "more characters" in tools("read_file", path="a", ranges=["2"]).content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_of_many_blocks_is_not_loaded_whole(root, tools, monkeypatch, encoding):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 4096)
    text = "".join(f"строка {number}\r\n" for number in range(1, 50_001)) + "z" * 500_000
    write_files(root, {"log": text.encode(encoding)})
    tools("read_file", path="log", ranges=["1"])
    tracemalloc.start()
    output = tools("read_file", path="log", ranges=["40001-40500"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    expected = [f"{number}|строка {number}" for number in range(40_001, 40_501)]
    assert output.content.split("\n") == [*expected, "[The file has 50,001 lines.]"]
    assert peak < 400_000


def test_an_image_goes_to_the_blob_store_whatever_its_name(root, tools, profile):
    data = picture("gif", (1, 1))
    write_files(root, {"shot": data, "half.gif": data[:15] + b"\1"})
    [image] = tools("read_file", path="shot").images
    assert (image.media_type, BlobStore(profile.blobs).get(image.digest)) == ("image/gif", data)
    with pytest.raises(ToolError, match="cut off"):
        tools("read_file", path="half.gif")


def test_folders_and_empty_files(root, tools):
    write_files(root, {"src/empty": "", "src/sub/a": ""})
    assert tools("read_file", path="src").content == "sub/\nempty\n[A folder of 2 entries.]"
    assert tools("read_file", path="src/empty").content == "[The file is empty.]"


def test_a_folder_that_is_a_link_is_named(root, home, tools):
    write_files(root, {"real/a": ""})
    (root / "inside").symlink_to("real")
    (root / "data").symlink_to(home)
    assert f"data -> {home}/\ninside/\nreal/\n" in tools("read_file", path=".").content


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("pipe", "pipe, socket or device"),
        ("/dev/null", "pipe, socket or device"),
        ("data", r"binary file \(4 B\)"),
        ("vault/api.py", "off limits"),
        ("api.py", r"Did you mean src/api.py\?"),
        ("src/apy.py", r"Did you mean src/api.py\?"),
        ("@src/api.py#L1-L4", r"Did you mean src/api.py\?"),
        ("/data-dir/a", r"Did you mean data-dir/a\?"),
        ("data/zzz", "Look for it with glob"),
        ("a\0b", "NUL"),
    ],
)
def test_what_cannot_be_read_says_why(root, profile, path, error):
    write_files(
        root, {"data": b"\0\1\2\3", "src/api.py": "", "vault/api.py": "", ".kodikignore": "vault"}
    )
    (root / "data-dir").mkdir()
    os.mkfifo(root / "pipe")
    with pytest.raises(ToolError, match=error):
        Toolbox(Workspace(root), profile)("read_file", path=path)


@pytest.mark.parametrize("name", [unicodedata.normalize("NFD", "отчёт"), os.fsdecode(b"a\xffb")])
def test_a_name_is_found_as_the_model_would_spell_it(root, tools, name):
    try:
        write_files(root, {f"docs/{name}": "text"})
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    spelled = unicodedata.normalize("NFC", tools("glob", pattern="docs/*").content)
    assert tools("read_file", path=spelled).content == "1|text"
