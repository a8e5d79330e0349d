"""From a conversation to a request that a strict server takes."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kodik_cli.errors import ProviderError
from kodik_cli.events import Reasoning, Text
from kodik_cli.messages import AssistantMessage, Image, ToolCall, ToolMessage, UserMessage
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.providers.wire.base import encode
from tests.support import images
from tests.support.model_requests import read_request
from tests.support.model_server import APIS, call, cut_off, failure, raw_call, thought, verbatim
from tests.support.models import answered, chunk, request_of, stream_of


def history_in(body):
    return body.get("messages") or body["input"]


@pytest.fixture
def picture(profile):
    return Image(BlobStore(profile.blobs).put(b"\x89PNG"), "image/png", "shot.png")


def test_a_step_with_reasoning_text_and_calls_goes_back_as_it_came(api, server, caller):
    server.script([thought("Нужен файл."), "Смотрю.", call("read_file", path="я.py"), call("glob")])
    server.script([call("rg")], "Done.")
    history = ["fix it"]
    history += answered((first := caller.send(*history)).message)
    assert [(type(one), one.text) for one in caller.events] == [
        (Reasoning, "Нужен файл."),
        (Text, "Смотрю."),
    ]
    assert [one.arguments for one in first.message.calls] == ['{"path": "я.py"}', "{}"]
    assert first.usage.input_tokens == server.requests[0].tokens
    history += answered(caller.send(*history).message)
    assert caller.send(*history).message.text == "Done."
    second, third = (history_in(request.body) for request in server.requests[1:])
    assert third[: len(second)] == second
    assert "Нужен файл." in json.dumps(third, ensure_ascii=False)
    assert len(server.connections) == 1


def test_reasoning_goes_only_to_the_model_that_issued_it(api, server, caller):
    server.script([thought("secret plan"), call("read_file")], "Done.")
    history = ["hi", *answered(caller.send().message)]
    caller.send(*history, model=caller.connect("another"))
    sent = json.dumps(server.requests[1].body)
    assert "secret plan" not in sent and "fc_" not in sent


def test_reasoning_that_the_server_disowns_is_dropped(server, caller, monkeypatch):
    monkeypatch.setenv("KODIK_API", "messages")
    server.script([call("read_file")], "Done.")
    history = ["hi", *answered(caller.send().message)]
    assert caller.send(*history, system="Changed.").message.text == "Done."
    assert "bound to a different conversation" in server.rejected.pop()


def test_a_reply_whose_calls_were_dropped_is_still_sendable(api, server, caller):
    server.script(cut_off(["Writing.", raw_call("edit_file", '{"path": "a')]), "Done.")
    reply = caller.send()
    assert reply.stop == "length"
    caller.send("hi", replace(reply.message, calls=()), "shorter, please")
    assert [one.text for one in server.requests[1].messages] == [
        "hi",
        "Writing.",
        "shorter, please",
    ]


def test_repeated_ids_are_made_unique(api, server, caller):
    server.respond = [raw_call("a", "{}", "call_0"), raw_call("b", "{}", "call_0")]
    first = caller.send().message
    second = caller.send("hi", *answered(first)).message
    assert len({one.id for one in first.calls + second.calls}) == 4


def test_images_reach_a_model_that_sees(api, server, caller, picture):
    server.script("A cat.")
    calls = (ToolCall("a", "read_file", "{}"), ToolCall("b", "read_file", "{}"))
    results = [ToolMessage(one.id, one.name, "", images=(picture,)) for one in calls]
    caller.send(UserMessage("", (picture,)), AssistantMessage("", calls), *results)
    assert server.requests[0].images == json.dumps(server.requests[0].body).count("iVBORw==") == 3


def test_a_request_that_is_too_large_goes_again_with_smaller_images(api, server, caller, profile):
    data = images.picture("png", (600, 600), noisy=True)
    photo = Image(BlobStore(profile.blobs).put(data), "image/png", "photo.png")
    server.script(failure(413, "Request Entity Too Large"), "I see it.")
    assert caller.send(UserMessage("look", (photo,))).message.text == "I see it."
    first, second = (json.dumps(request.body) for request in server.requests)
    assert len(second) < len(first) / 2 and "image/jpeg" in second
    assert "photo.png made smaller" in caller.notices[0]


def test_images_that_the_server_refuses_are_left_out_largest_first(
    api, server, caller, profile, picture
):
    photo = Image(BlobStore(profile.blobs).put(b"\x89PNG, larger"), "image/png", "photo.png")
    refusal = failure(400, "image exceeds 5 MB maximum")
    server.script(refusal, refusal, "I see none.", refusal)
    model, message = caller.connect(), UserMessage("compare", (picture, photo))
    assert caller.send(message, model=model).message.text == "I see none."
    assert [request.images for request in server.requests] == [2, 1, 0]
    assert caller.notices[0].endswith("5 MB maximum. Retrying without photo.png.")
    with pytest.raises(ProviderError):
        caller.send(message, model=model)


@pytest.mark.parametrize("trouble", ["text-only", "lost"])
def test_an_image_that_cannot_be_sent_becomes_a_note(api, server, caller, picture, trouble):
    server.script("I cannot see it.")
    model = caller.connect()
    if trouble == "lost":
        picture = replace(picture, digest="0" * 64)
    else:
        server.vision = model.vision = False
    caller.send(UserMessage("what is it", (picture,)), model=model)
    assert server.requests[0].last == "what is it\n[The image shot.png cannot be shown.]"


TEXTS = st.sampled_from(["", " \n", "plain", "Привет", "bad \udcff byte", '"\\'])
CALLS = st.builds(
    ToolCall,
    st.sampled_from(["", "a", "functions.read:0", "x" * 70, "я"]),
    st.just("read_file"),
    st.sampled_from(["", "{}", "[1]", '{"a":', '{"a": NaN}', '{"a": "\\ud83d"}']),
)
REPLIES = st.builds(AssistantMessage, TEXTS, st.lists(CALLS, max_size=3, unique_by=lambda c: c.id))
STEPS = st.one_of(TEXTS.map(lambda text: [UserMessage(text)]), REPLIES.map(answered))


@settings(max_examples=60)
@given(steps=st.lists(STEPS, max_size=6))
def test_any_history_passes_a_strict_server_and_keeps_its_prefix(
    server, caller, monkeypatch, steps
):
    history = ["first", *(message for step in steps for message in step), "last"]
    for api in APIS:
        monkeypatch.setenv("KODIK_API", api)
        model = caller.connect()
        body = model.wire_body(request_of(*history))
        assert read_request(api, encode(body), {"anthropic-version": "1"}).last == "last"
        assert b"NaN" not in encode(body)
        longer = history_in(model.wire_body(request_of(*history, *history)))
        assert longer[: len(history_in(body))] == history_in(body)


def test_mistral_gets_short_ids_and_no_user_after_a_tool(serve_as, caller):
    serve_as("mistral")
    step = answered(AssistantMessage("", (ToolCall("toolu_01ABC", "read_file", "{}"),)))
    body = caller.connect().wire_body(request_of("hi", *step, "go on"))
    assert [one["role"] for one in body["messages"][3:]] == ["tool", "assistant", "user"]
    name = body["messages"][3]["tool_call_id"]
    assert len(name) == 9 and name.isalnum() and name == body["messages"][2]["tool_calls"][0]["id"]
    assert "stream_options" not in body


def test_deepseek_gets_reasoning_on_every_assistant_message(serve_as, server, caller):
    serve_as("deepseek")
    server.script([thought("hm"), "One."], "Three.")
    caller.send("hi", caller.send().message, "and", AssistantMessage("Two."), "and")
    replies = [one for one in server.requests[1].body["messages"] if one["role"] == "assistant"]
    assert [one["reasoning_content"] for one in replies] == ["hm", ""]


def test_gemini_gets_its_signatures_in_place_and_a_waiver_for_foreign_calls(
    serve_as, server, caller
):
    serve_as("gemini")
    signed = {"google": {"thought_signature": "abc"}}
    opening = chunk(tool_calls=[{"id": "1", "function": {"name": "read_file", "arguments": "{}"}}])
    later = chunk("stop", tool_calls=[{"extra_content": signed}])
    server.script(verbatim(stream_of(opening, later)), "Done.")
    foreign = AssistantMessage("", (ToolCall("2", "read_file", "{}"),))
    caller.send("hi", *answered(caller.send().message), *answered(foreign))
    own, other = (one["tool_calls"][0] for one in server.requests[1].body["messages"][2::2])
    assert own["extra_content"] == signed
    assert other["extra_content"]["google"]["thought_signature"].startswith("skip_")


def test_openrouter_gets_its_details_merged(serve_as, server, caller):
    serve_as("openrouter", "anthropic/claude-sonnet-5.5")
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "xyz"}
    details = [text | {"text": "a"}, text | {"text": "b"}, text | {"signature": "s"}, sealed]
    chunks = [chunk(reasoning=one.get("text"), reasoning_details=[one]) for one in details]
    server.script(verbatim(stream_of(*chunks, chunk("stop", content="One."))), "Two.")
    caller.send("hi", caller.send().message, "and")
    body = server.requests[1].body
    assert body["messages"][2]["reasoning_details"] == [
        text | {"text": "ab", "signature": "s"},
        sealed,
    ]


def test_openai_is_stateless_and_gets_each_phase_back(serve_as, server, caller):
    serve_as("openai")
    server.script(["Looking.", call("read_file")], "Done.")
    caller.send("hi", *answered(caller.send().message), reasoning="low", cache_key="session")
    body = server.requests[1].body
    assert [item.get("id", "")[:2] for item in body["input"]] == ["", "rs", "ms", "fc", ""]
    assert body["input"][2]["phase"] == "commentary"
    assert (body["store"], body["tools"][0]["strict"]) == (False, False)
    assert (body["reasoning"]["effort"], body["prompt_cache_key"]) == ("low", "session")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("claude-3-7-sonnet-latest", "enabled"),
        ("claude-sonnet-4-20250514", "enabled"),
        ("claude-haiku-4-5", "enabled"),
        ("claude-opus-4-7", "adaptive"),
        ("claude-sonnet-5-5", "adaptive"),
    ],
)
def test_each_claude_is_asked_to_think_in_its_own_way(serve_as, caller, name, kind):
    serve_as("anthropic", name)
    body = caller.connect().wire_body(request_of(reasoning="high"))
    assert body["thinking"]["type"] == kind
    assert 1024 <= body["thinking"].get("budget_tokens", 1024) < body["max_tokens"]
    assert ("output_config" in body) == (kind == "adaptive")


@pytest.mark.parametrize(("calls", "markers"), [(2, 2), (12, 3)])
def test_anthropics_cache_markers_reach_the_request_before(serve_as, caller, calls, markers):
    serve_as("anthropic")
    step = AssistantMessage("", tuple(ToolCall(f"c{n}", "read_file", "{}") for n in range(calls)))
    body = caller.connect().wire_body(request_of("hi", *answered(step), cache_key="session"))
    assert json.dumps(body).count("cache_control") == markers
    assert ("cache_control" in body["messages"][0]["content"][-1]) == (markers == 3)


@pytest.mark.parametrize(
    ("provider", "model", "headers"),
    [
        ("anthropic", "m", {"x-api-key": "{}", "anthropic-version": "2023-06-01"}),
        ("azure", "m", {"api-key": "{}"}),
        ("groq", "m", {"authorization": "Bearer {}"}),
        ("yandex", "gpt://b1g/yandexgpt", {"authorization": "Api-Key {}", "openai-project": "b1g"}),
    ],
)
def test_each_provider_gets_its_headers(serve_as, server, caller, provider, model, headers):
    serve_as(provider, model)
    server.script("Hi.")
    caller.send()
    sent = server.requests[0]
    assert {name: sent.headers[name].replace(server.key, "{}") for name in headers} == headers
    assert sent.model == model
