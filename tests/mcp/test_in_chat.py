import pytest

from tests.support.chat import CTRL_U, open_chat, say

pytestmark = pytest.mark.slow


def test_chat_sends_a_prompt_and_then_offers_it(server, root, notes):
    server.script("Reviewed.")
    with open_chat() as chat:
        say(chat, "/notes:review a.py", "Reviewed.")
        assert "<a.py> for <all>" in server.requests[0].last
        chat.type("/notes")
        chat.wait_for("Review a file.")
        chat.type(CTRL_U)
