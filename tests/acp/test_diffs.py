from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from kodik_cli.acp.editor import ended
from kodik_cli.events import CallEnded
from kodik_cli.workspace.diff import Diff, split_lines

LINES = st.sampled_from(
    ["a\n", "b\r\n", "\n", "-- a/x\n", "++ b/x\n", "@@ -1,1 +1,1 @@\n", "\\ x\n", "end"]
)
TEXTS = st.lists(LINES, max_size=30).map("".join)


def diffs_of(unified, *paths):
    update = ended(
        CallEnded("1", "edit_file", True, "", "", "", unified, "edit", paths), Path("/w")
    )
    return update.content[:-1]


@given(TEXTS, TEXTS)
def test_the_diffs_hold_each_changed_line_as_the_files_have_it(old, new):
    diff = Diff(old, new)
    shown = diffs_of(diff.unified("a.py"), "a.py")
    assert all(d.path == "/w/a.py" and d.old_text in old and d.new_text in new for d in shown)
    growth = sum(len(split_lines(d.new_text)) - len(split_lines(d.old_text)) for d in shown)
    assert growth == diff.added - diff.removed and bool(shown) == (old != new)


def test_new_removed_outside_and_cut_files():
    unified = Diff(None, "x\n").unified("/tmp/new") + Diff("y", None).unified("old")
    unified += Diff("", "1\n2\n3\n").unified("cut")[:-3]
    assert [(d.path, d.old_text, d.new_text) for d in diffs_of(unified, "/tmp/new", "old")] == [
        ("/tmp/new", None, "x\n"),
        ("/w/old", "y", ""),
    ]
