"""Which of a prompt's texts the user typed."""

from base64 import b64encode

import pytest
from acp import schema

from kodik_cli.acp.message import draft_of
from kodik_cli.events import ignore
from kodik_cli.runtime.handle import SessionHandle, Target
from tests.support.images import PNG

CODE = "# see @a.txt\nx = 1"
SELECTION = f"<selected_code>\n<path>x.py</path>\n<snippet>{CODE}</snippet>\n</selected_code>"
QUESTION = "why @b.txt?"
IMAGE = schema.ImageContentBlock(type="image", data=b64encode(PNG).decode(), mime_type="image/png")


def asked(text):
    return f"<previous_user_message>{text}</previous_user_message>"


@pytest.fixture
def draft(profile, database, root):
    for name in ("a.txt", "b.txt"):
        (root / name).write_text("text")
    target = Target(SessionHandle(profile, database, "c41f"), root, False)

    def draft(*parts):
        blocks = [schema.TextContentBlock(text=p) if isinstance(p, str) else p for p in parts]
        return draft_of(blocks, root, target, ignore)

    return draft


@pytest.mark.parametrize(
    "parts",
    [
        (SELECTION, QUESTION),
        (QUESTION, SELECTION),
        (SELECTION + QUESTION,),
        (CODE, QUESTION),
        (f"````python\n{CODE}\n````\n\n{QUESTION}",),
        ("Read @a.txt", IMAGE, QUESTION),
        (SELECTION, asked(QUESTION), asked("old @a.txt"), "<system_context>2</system_context>"),
    ],
)
def test_only_the_question_grants_anything(draft, parts):
    made, question = draft(*parts)
    assert made.text == question == QUESTION
    assert [each.target for each in made.attachments if each.kind == "file"] == ["b.txt"]
    assert [each.target for each in made.attachments].count("context") == 1


def test_texts_are_joined_by_line_breaks_and_go_on_after_a_link(draft, root):
    made, question = draft("Be brief", "why?")
    assert (made.text, question) == ("Be brief\nwhy?", "why?")
    link = schema.ResourceContentBlock(
        type="resource_link", uri=(root / "a.txt").as_uri(), name="a"
    )
    assert draft("is @b.txt like", link, ", or not?")[0].text == "is @b.txt like @a.txt, or not?"
    assert draft("Be brief", "/compact")[0].text == "/compact"
    assert draft("<task>go</task>")[0].text == "<task>go</task>"
