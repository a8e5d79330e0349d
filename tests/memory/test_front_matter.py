import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kodik_cli.errors import UsageError
from kodik_cli.memory.sources import parse, render

LINES = st.text("ab я:#'\"-[]{},\\*|>&~1é😀 ", min_size=1, max_size=30).map(str.split).map(" ".join)


def field(written):
    return parse(f"---\n{written}\nother: 1\n---\nBody")


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("key: Use when: a colon is unquoted", "Use when: a colon is unquoted"),
        ("KEY :   spaced  # a comment", "spaced"),
        ("key: [WIP] drafts", "[WIP] drafts"),
        ('key: "Quoted" at first', '"Quoted" at first'),
        ("key: >-\n  folded\n\n  lines # too", "folded lines # too"),
        ("key:\n\ttabbed\n\tlines", "tabbed lines"),
        ("# note\nmetadata:\n  key: inner\nkey: outer", "outer"),
        ("key:", ""),
    ],
)
def test_loose_yaml(written, text):
    assert field(written).text("key") == text
    assert field(written).body == "Body"


@pytest.mark.parametrize(
    "written",
    [
        "key: *.py, src/*.{ts,tsx}",
        'key: "*.py,src/*.{ts,tsx}"',
        "key: \"*.py\", 'src/*.{ts,tsx}'",
        'key: [*.py, "src/*.{ts,tsx}"] # both',
        'key: [\n  "*.py",\n  "src/*.{ts,tsx}",\n]',
        "key:\n- *.py\n# next\n- 'src/*.{ts,tsx}'",
        "key: # both\n  - *.py\n  - src/*.{ts,tsx}",
        "key: |\n  *.py\n  src/*.{ts,tsx}",
    ],
)
def test_lists(written):
    assert field(written).items("key") == ["*.py", "src/*.{ts,tsx}"]


@pytest.mark.parametrize(
    "text", ["---\na: b\nBody", "---\nprose\n---", "---\na: [b\n---", '---\na: "b\n---']
)
def test_broken(text):
    with pytest.raises(UsageError, match="front matter"):
        parse(text)


@settings(max_examples=80)
@given(LINES.filter(bool), st.sampled_from([None, '"', "'", "|", ">"]), st.booleans())
def test_agrees_with_pyyaml_both_ways(value, style, unicode):
    dumped = yaml.safe_dump({"key": value}, default_style=style, allow_unicode=unicode, width=20)
    assert field(dumped).text("key") == value
    rendered = render({"key": value}, "---\nBody", {})
    assert yaml.safe_load(rendered.split("\n")[1]) == {"key": value}
    document = parse(rendered)
    assert (document.fields, document.body) == ({"key": value}, "---\nBody")
