"""Reasoning: its levels, and the tags that some servers leave in the text."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kodik_cli.events import Reasoning, Text
from kodik_cli.providers.families import family_of
from kodik_cli.providers.fitting import nearest_level
from kodik_cli.providers.wire.think import ThinkSplitter
from tests.support.model_server import call, cut_off, failure
from tests.support.models import answered, request_of


@pytest.mark.parametrize(
    ("model", "wanted", "sent"),
    [
        ("gpt-5-mini", "none", "minimal"),
        ("gpt-5.1", "max", "high"),
        ("openai/gpt-5.4", "max", "xhigh"),
        ("gpt-6.1-sol", "none", "low"),
        ("gpt-6.1-terra", "none", "none"),
        ("gpt-4o", "low", None),
        ("openai/o4-mini", "max", "high"),
        ("olmo3", "max", "max"),
        ("gpt-oss:20b", "xhigh", "high"),
        ("claude-sonnet-5-5", "none", "low"),
        ("anthropic/claude-sonnet-5.5", "minimal", "low"),
        ("claude-sonnet-5", "none", "none"),
        ("us.anthropic.claude-opus-4-6-v1", "xhigh", "max"),
        ("gemini-3.8-flash", "minimal", "low"),
        ("deepseek-v4-pro", "medium", "high"),
        ("mistral-medium-latest", "low", "high"),
        ("Qwen3-Coder", "xhigh", "xhigh"),
    ],
)
def test_a_level_becomes_the_nearest_that_the_model_has(model, wanted, sent):
    assert nearest_level(wanted, family_of(model).levels) == sent


@pytest.mark.parametrize(("provider", "model"), [("deepseek", "m"), ("anthropic", "claude-opus-5")])
def test_none_switches_thinking_off(serve_as, caller, provider, model):
    serve_as(provider, model)
    body = caller.connect().wire_body(request_of(reasoning="none"))
    assert body["thinking"] == {"type": "disabled"} and "effort" not in json.dumps(body)


def test_a_level_that_the_model_lacks_is_named_once(server, caller, monkeypatch):
    monkeypatch.setenv("KODIK_MODEL", "gpt-5.1")
    server.respond = "Hi."
    for _ in range(2):
        caller.send(reasoning="max")
    assert caller.notices == ["gpt-5.1 lacks the reasoning level max, so it gets high."]


@pytest.mark.parametrize(
    ("said", "sent"),
    [
        ("It does not support effort level 'xhigh'. Supported levels: high, low, medium.", "high"),
        ("[{'loc': 'reasoning_effort', 'msg': \"Input should be 'low'\", 'ctx': None}]", "low"),
        ("Thinking level XHIGH is not supported for this model.", "max"),
    ],
)
def test_the_levels_that_a_refusal_names_are_remembered(server, caller, said, sent):
    server.script(failure(400, said), "One.", "Two.")
    for _ in range(2):
        caller.send(reasoning="xhigh")
    assert [one.body["reasoning_effort"] for one in server.requests] == ["xhigh", sent, sent]


def test_the_flag_sticks_to_its_session_and_the_setting_fills_in(cli, server):
    server.respond = "Hi."
    cli("config", "set", "reasoning", "minimal")
    cli("ask", "one")
    cli("config", "set", "reasoning", "low")
    cli("ask", "-c", "two")
    cli("ask", "-c", "--reasoning", "xhigh", "three")
    cli("ask", "-c", "four")
    cli("ask", "-c", "five")
    cli("ask", "another session")
    sent = [request.body["reasoning_effort"] for request in server.requests]
    assert sent == ["minimal", "low", "xhigh", "xhigh", "xhigh", "low"]
    assert "xhigh" in cli("config", "set", "reasoning", "hard", code=2).err


FENCED = "Like so:\n```\n<think>a</think>\n</think>\n```"
SPLITS = {
    "<think>\nplan\n</think>\n\nAnswer.": ("Answer.", "\nplan\n"),
    "\n<think>a < b</think>x <thin": ("\nx <thin", "a < b"),
    "One.\n<think>hm</think>\nTwo.": ("One.\nTwo.", "hm"),
    "<think>never closed": ("", "never closed"),
    "plan\n</think>\n\nAnswer.": ("Answer.", "plan\n"),
    **{
        text: (text, "")
        for text in (FENCED, "Use `<think>` and `</think>`.", "Tags:\n<think> opens one.", "a <")
    },
}


@pytest.mark.parametrize("text", SPLITS)
@settings(max_examples=20)
@given(cuts=st.lists(st.integers(0, 50)))
def test_tags_part_thought_from_answer_wherever_the_stream_is_cut(text, cuts):
    splitter = ThinkSplitter((said := []).append, [].append, starts_inside=False)
    places = [0, *sorted(cuts), len(text) + 50]
    for start, end in pairwise(places):
        splitter.feed(text[start:end])
    splitter.end(is_answer=True)
    assert (splitter.text, splitter.thought) == SPLITS[text]
    assert splitter.starts_inside or "".join(said) == splitter.text


def test_a_tagged_thought_stays_off_stdout(api, cli, server):
    server.respond = "<think>Let me see what they want.</think>\n\nForty-two."
    assert cli("ask", "hi").out == "Forty-two.\n"
    events = cli("ask", "--events", "hi").events
    for kind, text in (("reasoning", "Let me see what they want."), ("text", "Forty-two.")):
        assert "".join(event["text"] for event in events if event["type"] == kind) == text


def test_a_tagged_thought_goes_back_with_its_calls(server, caller):
    server.script(["<think>plan</think>", call("rg")], cut_off("Hm.\n<think>and"))
    assert caller.send("hi", *answered(caller.send().message)).message.text == "Hm.\n"
    assert server.requests[1].messages[1].text == "<think>plan</think>\n\n"


def test_a_template_that_opens_the_tag_itself_is_learnt(server, caller):
    server.script("a\n</think>\nOne.", "b</think>Two.", "Three.", "Four.")
    assert caller.send().message.text == "One."
    caller.events.clear()
    assert [caller.send().message.text for _ in range(3)] == ["Two.", "Three.", "Four."]
    assert caller.events[:2] == [Reasoning("b"), Text("Two.")]
    assert caller.events[-2:] == [Text("Three."), Text("Four.")]
