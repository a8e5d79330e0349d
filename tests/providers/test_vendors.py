"""What single vendors send and want, as their SDKs, documentation and recorded traffic show it."""

import json
import os

import pytest

from kodik_cli.errors import ProviderError
from kodik_cli.events import Reasoning, Text
from kodik_cli.messages import AssistantMessage, Replay, ToolCall
from kodik_cli.profile.config_edit import write_setting
from tests.support.model_requests import sign
from tests.support.model_server import call, cut_off, failure, raw_call, thought, verbatim
from tests.support.models import answered, chunk, request_of, stream_of


def done(place, **item):
    return {"type": "response.output_item.done", "output_index": place, "item": item}


def completed(*output, **fields):
    return {"type": "response.completed", "response": {"output": output, **fields}}


CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "rg", "arguments": "{}"}


@pytest.mark.parametrize(
    ("name", "listed", "limit"),
    [
        ("claude-sonnet-5-5", {}, 128_000),
        ("claude-sonnet-5-5", {"max_input_tokens": 200_000, "max_tokens": 100_000}, 100_000),
        ("claude-haiku-4-5", {"max_input_tokens": 200_000}, 50_000),
        ("claude-3-haiku-20240307", {}, 4096),
    ],
)
def test_claude_gets_room_to_think(serve_as, server, caller, name, listed, limit):
    serve_as("anthropic", name)
    server.pages[f"/v1/models/{name}"] = listed
    assert caller.connect().wire_body(request_of())["max_tokens"] == limit


def test_max_output_tokens_reaches_every_protocol(api, server, caller, monkeypatch):
    monkeypatch.setenv("KODIK_MAX_OUTPUT_TOKENS", "70000")
    name = "max_output_tokens" if api == "responses" else "max_tokens"
    assert caller.connect().wire_body(request_of())[name] == 70_000


def test_a_reply_cut_while_thinking_is_not_told_to_go_on_from_nothing(cli, server, monkeypatch):
    monkeypatch.setenv("KODIK_API", "messages")
    server.respond = cut_off([thought("First, I")])
    assert "max_output_tokens" in cli("ask", "hi", code=1).err
    assert len(server.requests) == 2 and "where it stopped" not in server.requests[1].last


def test_sonnets_notes_between_calls_are_asked_for_and_shown(serve_as, server, caller, profile):
    serve_as("anthropic", "claude-sonnet-5-5")
    write_setting(profile, None, "providers.anthropic.headers", {"Anthropic-Beta": "mine"})
    server.script([thought("Now the tests."), call("read_file")], [thought("Hm."), "Done."])
    caller.send("hi", *answered(caller.send().message))
    assert caller.events == [Text("Now the tests.\n\n"), Reasoning("Hm."), Text("Done.")]
    sent = server.requests[1]
    assert sent.body["thinking"] == {"type": "adaptive", "display": "updates"}
    assert sent.headers["anthropic-beta"] == "mine,thinking-display-updates-2026-08-18"
    assert sent.body["messages"][1]["content"][0]["thinking"] == "Now the tests."


def test_a_gateway_that_lacks_the_beta_for_notes_gets_neither_half(serve_as, server, caller):
    serve_as("anthropic", "claude-sonnet-5-5")
    refusal = "thinking.adaptive.display: Input should be 'summarized', 'omitted'"
    server.script(failure(400, refusal), "Hi.")
    caller.send()
    assert "thinking" not in server.requests[1].body
    assert "anthropic-beta" not in server.requests[1].headers


def test_anthropics_reason_for_a_refusal_is_shown(cli, server, monkeypatch):
    monkeypatch.setenv("KODIK_API", "messages")
    details = {"type": "refusal", "category": "cyber", "explanation": "It could enable harm."}
    delta = {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}}
    server.script(verbatim(stream_of(delta, {"type": "message_stop"})))
    assert "It could enable harm." in cli("ask", "hi", code=1).err


def test_geminis_window_comes_from_its_native_catalogue(serve_as, server, caller, profile):
    serve_as("gemini", "next")
    server.key = None
    address = server.url.replace("/v1", "/v1beta/openai")
    write_setting(profile, None, "providers.gemini.base_url", address)
    server.pages["/v1beta/models/next"] = {"inputTokenLimit": 2_097_152, "outputTokenLimit": 65_536}
    assert caller.connect().window == 2_097_152
    assert caller.connect("gemini/gemini-9-pro").window == 1_048_576


def test_an_azure_deployment_is_known_by_the_model_that_it_runs(serve_as, server, caller, profile):
    serve_as("azure", "prod")
    write_setting(profile, None, "providers.azure.base_url", server.url.removesuffix("/v1"))
    server.pages["/openai/deployments"] = {"data": [{"id": "prod", "model": "gpt-4.1"}]}
    server.script("Hi.")
    model = caller.connect()
    assert model.window >= 1_000_000 and model.writes_patches
    assert caller.send(model=model).usage.cost > 0
    assert server.visited[-1] == "/openai/v1/responses" and "include" not in server.requests[0].body
    assert caller.connect("azure/other").window == 128_000 and "assumes" in caller.notices[-1]


@pytest.mark.parametrize(("listed", "window"), [({}, 500_000), ({"context_window": 9000}, 9000)])
def test_a_guessed_window_is_not_kept_for_a_week(
    serve_as, server, caller, profile, monkeypatch, listed, window
):
    serve_as("groq", "m")
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{server.port}")
    write_setting(profile, None, "providers.groq.base_url", "http://models.example.test/v1")
    entry = {"id": "m"} | listed
    server.pages["http://models.example.test/v1/models"] = {"data": [entry]}
    caller.connect()
    file = next((profile.cache / "facts").iterdir())
    os.utime(file, (file.stat().st_mtime - 7200,) * 2)
    entry["context_window"] = 500_000
    assert caller.connect().window == window


def test_gpt_stays_below_the_size_at_which_its_price_doubles(serve_as, server, caller, profile):
    serve_as("openai", "gpt-6.1-sol")
    assert caller.connect().window == 272_000
    write_setting(profile, None, "context_window", 900_000)
    assert caller.connect().window == 900_000


@pytest.mark.parametrize("name", ["gpt-4.1", "gpt-4o-mini"])
def test_a_gpt_that_does_not_reason_is_not_asked_to(serve_as, caller, name):
    serve_as("openai", name)
    body = caller.connect().wire_body(request_of(reasoning="high"))
    assert not {"include", "reasoning"} & body.keys()


@pytest.mark.parametrize(
    ("usage", "output", "cost"),
    [
        ({"prompt_tokens": 40, "completion_tokens": 7, "total_tokens": 109}, 69, None),
        ({"completion_tokens": 7, "total_tokens": 109}, 7, None),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 0, 2.1),
        ({"cost": 2, "is_byok": False, "cost_details": {"upstream_inference_cost": 2}}, 0, 2),
        ({"cost": 0, "cost_details": {"upstream_inference_cost": 2}}, 0, 2),
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_input_cost": 3}}, 0, 3),
    ],
)
def test_thinking_and_an_own_keys_cost_are_counted(server, caller, usage, output, cost):
    server.script(verbatim(stream_of(chunk("stop", content="Hi") | {"usage": usage})))
    counted = caller.send().usage
    assert (counted.output_tokens, counted.cost) == (output, cost)


def test_openrouter_is_asked_for_no_more_than_the_credit_covers(serve_as, server, caller):
    serve_as("openrouter", "anthropic/claude-sonnet-5.5")
    said = "This request requires more credits, or fewer max_tokens. You requested up to 32000 "
    server.script(failure(402, f"{said}tokens, but can only afford 9,590."), "Hi.")
    server.script(failure(402, f"{said}tokens, but can only afford 12."))
    caller.send()
    with pytest.raises(ProviderError, match="credit"):
        caller.send()
    assert [request.body["max_tokens"] for request in server.requests] == [32_000, 9590, 32_000]


def test_mistral_gets_its_thinking_back_an_effort_that_it_has_and_a_key(serve_as, server, caller):
    serve_as("mistral", "mistral-medium-latest")
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": t}]} for t in ("a", "b")]
    pieces = [chunk(content=[part]) for part in (parts[0], parts[1] | {"signature": "s"})]
    server.script(verbatim(stream_of(*pieces, chunk("stop", content="One."))), "Two.")
    caller.send("hi", *answered(caller.send().message), "and", reasoning="medium", cache_key="k")
    body = server.requests[1].body
    assert (body["reasoning_effort"], body["prompt_cache_key"]) == ("high", "k")
    assert body["messages"][2]["content"] == [
        {"type": "thinking", "thinking": [{"type": "text", "text": "ab"}], "signature": "s"},
        {"type": "text", "text": "One."},
    ]


@pytest.mark.parametrize(
    "words",
    ["Corrupted thought signature.", "Thought signature is not valid.", "Invalid `signature` in"],
)
@pytest.mark.parametrize("then", [[thought("new plan")], []])
def test_refused_reasoning_stays_out_for_good_and_newer_goes_back(api, server, caller, words, then):
    server.script([thought("old plan"), call("rg")], failure(400, words))
    server.script([*then, call("rg")], "Done.")
    history = ["hi", *answered(caller.send().message)]
    history += answered(caller.send(*history).message)
    caller.send(*history)
    sent = json.dumps(server.requests[-1].body)
    assert "old plan" not in sent and ("new plan" in sent) == bool(then)


def test_responses_plain_reasoning_goes_back_in_its_place(server, caller, monkeypatch):
    monkeypatch.setenv("KODIK_API", "responses")
    plain = {"type": "reasoning", "id": "rs_1", "summary": []}
    plain["content"] = [{"type": "reasoning_text", "text": "Search."}]
    server.script(verbatim(stream_of(done(1, **CALL), done(0, **plain), completed())), "Done.")
    caller.send("hi", *answered(caller.send().message))
    assert server.requests[1].body["input"][1:3] == [plain, CALL | {"status": "completed"}]


def test_responses_reasoning_that_is_encrypted_last_goes_back(server, caller, monkeypatch):
    monkeypatch.setenv("KODIK_API", "responses")
    bare = {"type": "reasoning", "id": "rs_1", "summary": []}
    sealed = bare | {"encrypted_content": sign("")}
    events = done(0, **bare), done(1, **CALL), completed(sealed, CALL)
    server.script(verbatim(stream_of(*events)), "Done.")
    caller.send("hi", *answered(caller.send().message))
    assert server.requests[1].body["input"][1] == sealed


def test_a_stored_message_in_parts_with_no_id_goes_as_text(server, caller, monkeypatch):
    monkeypatch.setenv("KODIK_API", "responses")
    item = {"type": "message", "role": "assistant", "phase": "final_answer"}
    stored = item | {"status": "completed", "content": [{"type": "output_text", "text": "One."}]}
    reply = AssistantMessage("One.", (), Replay("responses 127.0.0.1 scripted", [stored]))
    body = caller.connect().wire_body(request_of("hi", reply, "and"))
    assert body["input"][1] == item | {"content": "One."}


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "aborted"])
def test_a_reply_that_deepseek_gave_up_is_asked_for_again(server, caller, reason):
    server.script(verbatim(stream_of(chunk(content="Half a"), chunk(reason), "[DONE]")), "Whole.")
    assert caller.send().message.text == "Whole." and reason in caller.notices[0]


A, B = '{"path": "a"}', '{"path": "b"}'


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([("read", A), ("read", B)], [("read", A), ("read", B)]),
        ([("read", ""), ("", A), ("read", ""), ("", B)], [("read", A), ("read", B)]),
        ([("todo", ""), ("read", B[:4]), ("", B[4:])], [("todo", "{}"), ("read", B)]),
        # A server that repeats the name in every fragment.
        ([("rg", '{"a": "{}'), ("rg", '{}"}'), ("rg", "")], [("rg", '{"a": "{}{}"}')]),
    ],
)
def test_calls_that_share_an_index_and_have_no_id_are_told_apart(server, caller, fragments, calls):
    pieces = [
        chunk(tool_calls=[{"index": 0, "id": "", "function": {"name": name, "arguments": text}}])
        for name, text in fragments
    ]
    server.script(verbatim(stream_of(*pieces, chunk("tool_calls"))))
    made = caller.send().message.calls
    assert [(one.name, one.arguments) for one in made] == calls
    assert len({one.id for one in made}) == len(calls)


def test_a_call_with_raw_control_characters_is_replayed_as_it_ran(api, server, caller):
    server.script([raw_call("edit_file", '{"content": "a\n\tб"}')], "Done.")
    caller.send("hi", *answered(caller.send().message))
    body = server.requests[1].body
    match api:
        case "chat":
            sent = json.loads(body["messages"][2]["tool_calls"][0]["function"]["arguments"])
        case "responses":
            sent = json.loads(body["input"][2]["arguments"])
        case _:
            sent = body["messages"][1]["content"][1]["input"]
    assert sent == {"content": "a\n\tб"}


def test_vertex_gets_geminis_waiver_for_another_models_call(caller, profile):
    address = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/endpoints/openapi"
    write_setting(profile, None, "providers.vertex.base_url", address)
    model = caller.connect("vertex/google/gemini-3.8-flash", offline=True)
    foreign = answered(AssistantMessage("", (ToolCall("a", "rg", "{}"),)))
    assert "skip_thought_signature" in json.dumps(model.wire_body(request_of("hi", *foreign)))
    assert (model.window, model.vision) == (1_000_000, True)
