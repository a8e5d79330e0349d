"""What vendors and gateways are known to send, and to refuse."""

import json

import pytest

from kodik_cli.errors import ContextOverflowError, ProviderError
from kodik_cli.messages import AssistantMessage, Image, ToolCall, ToolMessage, UserMessage
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.profile.config_edit import write_setting
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.facts import look_up
from kodik_cli.providers.keys import secret_variables
from kodik_cli.providers.wire import messages
from tests.support.model_server import failure, verbatim
from tests.support.models import answered, chunk, request_of, stream_of

STEP = AssistantMessage("", (ToolCall("a", "read_file", "{}"), ToolCall("b", "read_file", "{}")))


@pytest.fixture
def image(profile):
    return Image(BlobStore(profile.blobs).put(b"\x89PNG\r\n\x1a\n"), "image/png", "shot.png")


def test_a_failed_results_image_follows_all_the_results(serve_as, server, caller, image):
    serve_as("anthropic")
    server.script("Seen.")
    failed = ToolMessage("a", "read_file", "It broke.", False, (image,))
    caller.send("hi", STEP, failed, ToolMessage("b", "read_file", "done"))
    blocks = server.requests[0].body["messages"][-1]["content"]
    assert [block["type"] for block in blocks] == ["tool_result", "tool_result", "text", "image"]


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_claude_behind_a_gateway_gets_a_marker_on_its_last_block(
    serve_as, server, caller, profile, api
):
    serve_as("gateway", "anthropic/claude-sonnet-5.6")
    write_setting(profile, None, "providers.gateway.api", api)
    server.script("One.", failure(400, "cache_control: Extra inputs are not permitted"), "Two.")
    for _ in range(2):
        caller.send("hi", *answered(STEP), cache_key="session")
    marked, _, plain = (request.body for request in server.requests)
    assert "cache_control" in marked["messages"][-1]["content"][-1]
    assert "cache_control" not in marked and "cache_control" not in json.dumps(plain["messages"])


def ending(reason):
    return verbatim(stream_of(chunk(content="Half"), chunk(reason)))


def test_geminis_reasons_for_an_end_are_understood_and_others_named(server, caller):
    server.script(ending("content_filter: RECITATION"))
    assert caller.send().stop == "refusal"
    server.script(ending("function_call_filter: MALFORMED_FUNCTION_CALL"), "Whole.")
    assert caller.send().message.text == "Whole."
    server.script(ending("LANGUAGE"))
    assert caller.send().stop == "end" and "LANGUAGE" in caller.notices[-1]


def test_a_ping_is_progress_only_while_a_call_or_a_thought_is_being_written(serve_as, caller):
    serve_as("anthropic", "claude-sonnet-5-6")
    assert caller.connect().wire_body(request_of())["tools"][0]["eager_input_streaming"]
    reader, gained = messages.Reader(caller.events.append), []
    for event in (
        {"type": "message_start", "message": {}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use"}},
        {"type": "content_block_stop", "index": 0},
    ):
        reader.feed(stream_of(event).encode())
        before = reader.progress
        reader.feed(stream_of({"type": "ping"}).encode())
        gained.append(reader.progress - before)
    assert gained == [0, 1, 0]


def test_a_reply_that_broke_off_is_paid_for(serve_as, server, cli):
    serve_as("anthropic", "claude-sonnet-5-6")
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 500_000}}}
    server.script(cut := verbatim(stream_of(start)), "Done.")
    assert 1 < cli("ask", "go", "--json").json["usage"]["cost"] < 1.1
    server.script(cut, failure(400, "No."))
    usage = cli("ask", "go", "--json", code=1).json["usage"]
    assert (usage["input_tokens"], usage["cost"]) == (500_000, 1)


@pytest.mark.parametrize(
    ("status", "said", "window"),
    [
        (500, "Context size has been exceeded.", None),
        (400, "However, the model is loaded with context length of only 4096 tokens.", 4096),
    ],
)
def test_lm_studios_other_words_for_an_overflow(server, caller, status, said, window):
    server.script(failure(status, said))
    before = (model := caller.connect()).window
    with pytest.raises(ContextOverflowError):
        caller.send(model=model)
    assert model.window == (window or before)


@pytest.mark.parametrize(
    "error",
    [
        {"code": 429, "message": "Rate limit exceeded: free-models-per-day."},
        {"code": "1308", "message": "Usage limit reached for 5 hour."},
        {"type": "GoUsageLimitError", "message": "Weekly usage limit reached."},
    ],
)
def test_a_spent_quota_is_not_retried(server, caller, error):
    server.respond = verbatim(json.dumps({"error": error}), 429)
    with pytest.raises(ProviderError, match="credit and spending limits"):
        caller.send()
    assert len(server.requests) == 1


@pytest.mark.parametrize("code", ["invalid_image", "image_too_large", "failed_to_download_image"])
def test_an_image_that_fails_a_response_is_given_up(serve_as, server, caller, image, code):
    serve_as("openai")
    failed = {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}
    server.script(verbatim(stream_of(failed)), "Hi.")
    assert caller.send(UserMessage("see", (image,))).message.text == "Hi."
    assert [request.images for request in server.requests] == [1, 0]


@pytest.mark.parametrize(
    ("provider", "model", "level"),
    [
        ("mistral", "mistral-large-4", "low"),
        ("mistral", "mistral-5-flash", "max"),
        ("mistral", "zai-glm-5-4", "low"),
        ("deepseek", "deepseek-flash", "low"),
        ("gemini", "gemini-4-neon", "xhigh"),
    ],
)
def test_a_level_that_the_model_has_is_sent(serve_as, caller, provider, model, level):
    serve_as(provider, model)
    assert caller.connect().wire_body(request_of(reasoning=level))["reasoning_effort"] == level


@pytest.mark.parametrize(
    ("provider", "model", "dollars"),
    [
        ("gateway", "anthropic.claude-sonnet-5-5", 2),
        ("gateway", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3),
        ("gateway", "google/gemini-3.8-flash", 1.5),
        ("gateway", "gpt-oss-120b", None),
        ("openrouter", "openai/gpt-6.2-sol", 2),
        ("mistral", "mistral-large-latest", 0.7),
        ("vllm", "claude-sonnet-5-5", None),
    ],
)
def test_a_gateways_model_has_its_makers_price(serve_as, caller, provider, model, dollars):
    serve_as(provider, model)
    rates = look_up(caller.connect(offline=True).endpoint, model).rates
    assert (rates and rates["input"][0][1]) == dollars


@pytest.mark.parametrize(
    ("variable", "provider"), [("XAI_API_KEY", "xai"), ("KIMI_API_KEY", "kimi-code")]
)
def test_a_key_alone_chooses_a_vendor_or_a_plan(caller, monkeypatch, variable, provider):
    monkeypatch.setenv(variable, "a-key-0123456789")
    model = caller.connect(offline=True)
    assert model.name.startswith(f"{provider}/") and model.window >= 500_000
    assert variable in secret_variables(Settings())


def test_the_default_models_are_the_newest_at_their_price(caller):
    names = [caller.connect(name, offline=True).name for name in ("anthropic", "openai")]
    assert names == ["anthropic/claude-sonnet-5-6", "openai/gpt-6.2-sol"]
