import pytest

from kodik_cli.editing.replace import replace_text
from kodik_cli.errors import ToolError
from kodik_cli.tools.edit.editing import refuse_placeholders
from tests.support.tools import Toolbox


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        ("say “hi” now\n", 'say "hi" now', 'say "hi" later', "say “hi” later\n"),
        ("it’s 1\r\nit’s 2\r\n", "it's 1\nit's 2", "it's 1\nit's 3", "it’s 1\r\nit’s 3\r\n"),
        ('f("a")\n', "f(“a”)", "f(“a”, “b”)", 'f("a", "b")\n'),
        ("cafe\u0301 = 1 # e\u0301\n", "café = 1", "café = 2", "cafe\u0301 = 2 # e\u0301\n"),
        ("ёж = 1\n", "е\u0308ж = 1", "е\u0308ж = 2", "ёж = 2\n"),
        ("\u1112\u1161\u11ab 1\n", "한 1", "한 2", "\u1112\u1161\u11ab 2\n"),
        ("a\xa0b c\n", "a b c", "a b d", "a\xa0b d\n"),
        ("x\t= 1\t# one\n", "x = 1 # one", "x = 2 # one", "x\t= 2\t# one\n"),
        ("if a:\n\tb\n", "if a:\n    b", "if a:\n    if c:\n        b", "if a:\n\tif c:\n\t\tb\n"),
        ("if a:\n  b\n", "if a:\n\tb", "if a:\n\tif c:\n\t\tb", "if a:\n  if c:\n    b\n"),
        (
            "all:\n\tcc a\n",
            "        cc a\n",
            "        cc a\n        cc b\n",
            "all:\n\tcc a\n\tcc b\n",
        ),
        ('“a” and "a"\n', '"a"', '"b"', '“a” and "b"\n'),
    ],
)
def test_respelled_text_is_found_and_what_stays_keeps_its_bytes(text, old, new, expected):
    assert replace_text(text, old, new, every=False)[0] == expected


@pytest.mark.parametrize(
    ("text", "old", "complaint"),
    [
        ("“a” „a“\n", '"a"', "matches 2 places"),
        ("x  = 1\n", "x = 1", "not found"),
        ("“a” cafe\u0301\n", '"a" cafe', "not found"),
        ("\ta\n\t\tb\n", "    a\n    b", "not found"),
    ],
)
def test_nothing_else_is_taken_for_it(text, old, complaint):
    with pytest.raises(ToolError, match=complaint):
        replace_text(text, old, "new", every=False)


@pytest.mark.parametrize(
    "line",
    [
        "# ... existing code ...",
        "    // ... rest of the file ...",
        "/* … existing methods … */",
        "{/* ... other components ... */}",
        "<!-- ... existing content ... -->",
        "// ...existing code...",
        "# ... (rest of the code remains the same)",
        "# rest of the function unchanged",
        "// Rest of the code...",
        "# existing code here",
        "... existing code ...",
        "-- ... unchanged ...",
        "# ... more code ...",
        "// ... additional test cases ...",
        "# ... (imports) ...",
        "// ... implementation continues",
        "// More methods...",
        "# ... (no changes)",
        "// ... same as above ...",
        "# ... остальной код ...",
    ],
)
def test_a_placeholder_is_refused_unless_the_file_has_it(workspace, profile, root, line):
    (root / "a.py").write_text("x = 1\n")
    edit = {"path": "a.py", "old_string": "x = 1", "new_string": f"y = 2\n{line}\n"}
    with pytest.raises(ToolError, match="placeholder"):
        Toolbox(workspace, profile)("edit_file", **edit)
    assert (root / "a.py").read_text() == "x = 1\n"
    refuse_placeholders(line, present=f"{line}\n")


@pytest.mark.parametrize(
    "text",
    [
        "def f(): ...",
        "    ...",
        "# ...",
        "  ...rest,",
        "  ...rest",
        "  ...existing,",
        "  ...unchanged,",
        "# Existing code relies on this order.",
        "# The rest of the file is binary.",
        "# Other methods",
        "# More tests",
        "# ... and the file is closed.",
        "# ... files are closed by the caller.",
        'MARK = "# ... existing code ..."',
        "Write:\n```py\n# ... existing code ...\n```",
    ],
)
def test_real_text_is_no_placeholder(workspace, profile, root, text):
    Toolbox(workspace, profile)("edit_file", path="a", old_string="", new_string=text)
    assert (root / "a").read_text() == text
