import codecs
import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kodik_cli.editing.writing import WriteLog
from kodik_cli.errors import ToolError
from kodik_cli.tools.edit.edit_file import EditFile, EditFiles
from tests.support.helpers import git, write_files
from tests.support.tools import Toolbox

CODE = "class A:\n    def f(self):\n        total = 1\n        return total\n"


@pytest.fixture
def tools(workspace, profile):
    return Toolbox(workspace, profile)


@pytest.fixture
def edited(root, tools):
    """The bytes of a file after one edit."""

    def edited(before, old, new, **options):
        write_files(root, {"a": before})
        tools("edit_file", **change("a", old, new), **options)
        return (root / "a").read_bytes()

    return edited


def change(path, old, new):
    return {"path": path, "old_string": old, "new_string": new}


SAVED_AS = [
    (b"", "utf-8", "“é”\u2028😀\udcff"),
    (codecs.BOM_UTF8, "utf-8", "“é”\udc80"),
    (codecs.BOM_UTF16_LE, "utf-16-le", "“é”😀"),
    (b"", "utf-16-be", "é"),
    (b"", "cp1251", "«»"),
]


@given(data=st.data())
def test_an_edit_leaves_every_other_byte_alone(root, edited, data):
    mark, encoding, odd = data.draw(st.sampled_from(SAVED_AS))
    count = data.draw(st.integers(1, 7))
    margins, words, trails, ends = (
        data.draw(st.lists(part, min_size=count, max_size=count))
        for part in (
            st.sampled_from(["  ", "    ", "  \t"]),
            st.text("ab\\$1 \f" + odd, max_size=4),
            st.sampled_from(["", " ", "\t "]),
            st.sampled_from(["\n", "\r\n"]),
        )
    )
    ends[-1] = data.draw(st.sampled_from([ends[-1], ""]))
    bodies = [f"{margins[at]}строка {words[at]}<{at}>" for at in range(count)]
    target = data.draw(st.integers(0, count - 1))
    quoted = range(data.draw(st.integers(0, target)), data.draw(st.integers(target + 1, count)))
    slip = data.draw(st.sampled_from(["none", "trailing space", "too shallow", "too deep"]))

    def quote(at):
        line = bodies[at] + (trails[at] if slip == "none" or at == target else "")
        line = {"too shallow": line[2:], "too deep": "  " + line}.get(slip, line)
        return line.replace("\udcff", "\ufffd").replace("\udc80", "\ufffd")

    def saved(text):
        return mark + text.encode(encoding, "surrogateescape")

    text = "".join(map("".join, zip(bodies, trails, ends, strict=True)))
    old = "\n".join(map(quote, quoted))
    after = edited(saved(text), old, old.replace(f"<{target}>", r"\1$&я"), encoding=encoding)
    assert after == saved(text.replace(f"<{target}>", r"\1$&я"))


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a\r\nb\r\n", "a\n", "a\nnew\n", "a\r\nnew\r\nb\r\n"),
        ("a\nb\r\nc\n", "b", "b\nnew", "a\nb\r\nnew\r\nc\n"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\r\nb\r\n", "a\r\nb", "x\r\ny", "x\r\ny\r\n"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\nb", "b\n", "b\nc\n", "a\nb\nc"),
        ("a \nb  \nc\n", "a\nb", "a\nb\nnew", "a \nb  \nnew\nc\n"),
        ("if a:\n\tx\n\ty\n", "x\ny\n", "if b:\n\tx\n\n\ty\n", "if a:\n\tif b:\n\t\tx\n\n\t\ty\n"),
        ("x \ny\n  x\n  y\n", "x\ny\n", "z\n", "z\n  x\n  y\n"),
    ],
)
def test_new_lines_take_the_form_of_their_neighbours(edited, before, old, new, after):
    assert edited(before, old, new) == after.encode()


def test_replace_all_takes_matches_that_do_not_overlap(edited):
    assert edited("aaa\r\naa\n", "aa", "b", replace_all=True) == b"ba\r\nb\n"


@pytest.mark.parametrize(
    ("before", "old", "new", "error"),
    [
        (CODE, "total", "sum", r"(?s)2 places.*3\|        total = 1.*4\|"),
        ("aaa", "aa", "b", "2 places"),
        (" x\n y\n\n  x\n  y\n", "x\ny", "z", "2 places"),
        (CODE, "total = 1", "total = 1", "the same"),
        (
            CODE,
            "total = 2\n        return total",
            "x",
            r"(?s)Line 3 is the first.*3\|        total",
        ),
        (CODE, "\tdef f(self):\n\ttotal = 1", "x", r"indented with '    ', not '\\t'"),
        (CODE, "def f(self):\ntotal = 1", "x", "Line 3 is indented"),
        (CODE, "3|        total = 1", "x", "line numbers"),
        (CODE, r"class A:\n    def", "x", "escaped twice"),
        (CODE, "return count", "return total", "made already"),
        (
            "def get(self):\n\n\ndef get_header(self, user: str) -> str:",
            "get_header(self, user)",
            "x",
            "Line 4",
        ),
        (CODE, "zzzzqqq", "x", "read the file again"),
        ("say(«hello»)\n", 'say("hello")', "x", r"U\+00AB"),
        ("x\ny\n", "    x\n    y", "  z", "cannot be moved left"),
        ("яя".encode() + b"\xff \xfe", "\ufffd \ufffd", "\ufffd", "would damage"),
        (b"text\0\1\2", "text", "x", "binary"),
        (CODE, "", "x", "have not read it"),
    ],
)
def test_a_refusal_says_what_to_do_and_changes_nothing(root, edited, before, old, new, error):
    with pytest.raises(ToolError, match=error):
        edited(before, old, new)
    assert (root / "a").read_bytes() == (before.encode() if isinstance(before, str) else before)


def test_a_rewrite_needs_the_whole_present_content_to_be_known(root, tools):
    write_files(root, {"a": "one\r\ntwo\r\n".encode("utf-16")})
    tools("read_file", path="a", ranges=["2"])
    tools("edit_file", **change("a", "two", "2"))
    with pytest.raises(ToolError, match="have not read it"):
        tools("edit_file", **change("a", "", "new"))
    tools("read_file", path="a")
    tools("edit_file", **change("a", "one", "1"))
    tools("edit_file", **change("a", "", "new\n2\n"))
    assert (root / "a").read_bytes() == "new\r\n2\r\n".encode("utf-16")
    write_files(root, {"a": "the user's work\n"})
    tools("edit_file", **change("a", "work", "labour"))
    with pytest.raises(ToolError, match="changed since"):
        tools("edit_file", **change("a", "", "lost"))


def test_the_result_says_where_and_names_a_new_syntax_error(root, tools):
    assert tools("edit_file", **change("new/a.py", "", CODE)).content == "Created new/a.py (+4)."
    output = tools("edit_file", **change("new/a.py", "= 1", "= (1"))
    outcome, *errors = output.content.split("\n")
    assert (outcome, output.summary) == ("Edited new/a.py (+1 -1) at line 3.", "+1 -1")
    assert "never closed" in "".join(errors)


def test_the_preview_is_the_diff_and_git_can_apply_it(root, tools):
    before = "".join(f"line {number}\n" for number in range(30)) + "last line"
    write_files(root, {"a": before})
    call = EditFile(**change("a", "line 1\n", "one\nmore\n"))
    preview = call.preview(tools.context)
    assert (root / "a").read_text() == before
    assert call.run(tools.context).diff == preview
    write_files(root, {"a": before})
    pairs = [("line 0\n", ""), ("line 4\n", "4\n4\n"), ("line 20", "20"), ("last line", "end\n")]
    diff = tools("edit_files", edits=[change("a", *pair) for pair in pairs]).diff
    write_files(root, {"patch": diff})
    git(root, "apply", "--reverse", "patch")
    assert (root / "a").read_text() == before


def test_an_edit_declares_that_it_reads_a_file_that_exists(root, tools):
    write_files(root, {"old": ""})
    effects = EditFiles(edits=[change(name, "x", "y") for name in ("old", "new", "./old")]).effects(
        tools.context
    )
    assert (effects.reads, effects.writes) == ((root / "old",), (root / "old", root / "new"))


def test_edits_far_apart_in_a_long_file_are_a_short_diff(root, tools):
    write_files(root, {"a": "".join(f"line {number}\n\n" for number in range(10_000))})
    edits = [change("a", "line 1\n", ""), change("a", "line 9998", "end")]
    assert tools("edit_files", edits=edits).content == "Edited a (+1 -2) at line 3, 19996."


def test_links_and_mode_survive(root, tools):
    write_files(root, {"plain": "one two", "linked": "one two three"})
    (root / "plain").chmod(0o751)
    (root / "soft").symlink_to("plain")
    (root / "hard").hardlink_to(root / "linked")
    edits = [change("soft", "one", "1"), change("hard", "one", "1"), change("linked", "two", "2")]
    tools("edit_files", edits=edits)
    assert (root / "soft").is_symlink() and (root / "plain").read_text() == "1 two"
    assert (root / "plain").stat().st_mode & 0o777 == 0o751
    assert (root / "linked").read_text() == (root / "hard").read_text() == "1 2 three"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_survives(root, tools):
    write_files(root, {"a": "one"})
    os.chown(root / "a", 1234, 5678)
    tools("edit_file", **change("a", "one", "two"))
    assert ((root / "a").stat().st_uid, (root / "a").stat().st_gid) == (1234, 5678)


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("locked", "read-only"),
        ("pipe", "pipe"),
        (".kodik", "a folder"),
        ("locked/a", "locked is a file"),
        ("lockd", "Did you mean locked"),
    ],
)
def test_what_cannot_be_edited(root, tools, path, error):
    write_files(root, {"locked": "one"})
    (root / "locked").chmod(0o444)
    os.mkfifo(root / "pipe")
    with pytest.raises(ToolError, match=error):
        tools("edit_file", **change(path, "one", "two"))


def test_edits_of_one_file_build_on_each_other(root, tools):
    edits = [change("a", "", "one"), change("./a", "one", "one two"), change("a", "two", "2")]
    tools("edit_files", edits=edits)
    assert (root / "a").read_text() == "one 2"


def test_every_failing_edit_is_named_and_none_is_made(root, tools):
    write_files(root, {"a": "one"})
    edits = [change("a", "one", "1"), change("a", "two", "2"), change("b", "x", "y")]
    with pytest.raises(ToolError, match=r"(?s)No file was changed.*Edit 2 \(a\).*Edit 3 \(b\)"):
        tools("edit_files", edits=edits)
    assert (root / "a").read_text() == "one"


def test_a_write_that_fails_takes_back_those_before_it(root, tools, monkeypatch):
    def fill_the_disk(log, stage, **options):
        reach(log, stage, **options)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))

    write_files(root, {"a": "one", "b": "two"})
    (root / "twin").hardlink_to(root / "b")
    edits = [
        change("a", "one", "1"),
        change("x/y/c", "", "c"),
        change("b", "two", "2" * 20_000_000),
    ]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    reach = WriteLog.reach
    monkeypatch.setattr(WriteLog, "reach", fill_the_disk)
    try:
        with pytest.raises(ToolError, match="b cannot be written"):
            tools("edit_files", edits=edits)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    files = {path.name: path.read_text() for path in root.iterdir() if path.name != ".kodik"}
    assert files == {"a": "one", "b": "two", "twin": "two"}


def test_parallel_edits_of_one_file_all_land(root, tools):
    write_files(root, {"a": "".join(f"<{number}>\n" for number in range(24))})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: tools("edit_file", **change("a", f"<{n}>", "done")), range(24)))
    assert (root / "a").read_text() == "done\n" * 24


def test_the_command_edits_a_file_and_refuses_a_denied_one(root, kodik):
    write_files(root, {".kodikignore": "vault\n", "vault": "one", "a": "один\r\n".encode("cp1251")})
    edit = change("a", "один", "два\nтри") | {"encoding": "cp1251"}
    kodik("tools", "run", "edit_file", json.dumps(edit))
    assert (root / "a").read_bytes() == "два\r\nтри\r\n".encode("cp1251")
    refused = kodik("tools", "run", "edit_file", json.dumps(change("vault", "one", "1")), code=1)
    assert ".kodikignore" in refused.err and (root / "vault").read_text() == "one"
