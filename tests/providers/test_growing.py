import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kodik_cli.messages import AssistantMessage, Request, ToolCall, ToolMessage, UserMessage
from kodik_cli.providers.fitting import BodyEncoder
from kodik_cli.providers.wire.base import Target, wire_of
from tests.support.model_server import APIS


def step(calls):
    ids = [f"call{number}" for number in range(calls)]
    reply = AssistantMessage("Сейчас.", tuple(ToolCall(each, "rg", "{}") for each in ids))
    return (reply, *(ToolMessage(each, "rg", "found") for each in ids))


# None stands for a compaction or a restore.
CHANGES = st.sampled_from([step(0), step(1), step(12), (UserMessage('a "note"'),), None])


@pytest.mark.parametrize("api", APIS)
@settings(max_examples=40)
@given(st.lists(CHANGES, max_size=12), st.sampled_from(["", "Be brief."]))
def test_a_body_built_in_parts_is_the_body_built_whole(api, changes, system):
    wire, target = wire_of(api), Target("model", ("no_user_after_tool",), 1000, str)
    encoder, messages = BodyEncoder(wire), (UserMessage("go"),)
    for change in changes:
        messages = messages + change if change else (UserMessage("anew"), *messages[1:4])
        request = Request(system, messages, cache_key="session")
        assert json.loads(encoder.encode(request, target)) == wire.build_body(request, target)
