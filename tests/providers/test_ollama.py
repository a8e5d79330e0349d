"""Ollama's own protocol, and the window that kodik chooses for it."""

import pytest

from kodik_cli.errors import ContextOverflowError, ProviderError
from kodik_cli.events import Reasoning
from kodik_cli.messages import Image, UserMessage
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.profile.config_edit import write_setting
from tests.support.model_server import break_off, call, failure, thought, verbatim
from tests.support.models import RECORDINGS, answered, request_of


@pytest.fixture
def shown(serve_as, server):
    """What /api/show says of the model."""
    serve_as("ollama", "m")
    shown = {"capabilities": ["completion", "tools", "thinking", "vision"]}
    server.pages["/api/show"] = shown | {"model_info": {"qwen3.context_length": 262_144}}
    server.respond = "Hi."
    return server.pages["/api/show"]


def windows(server):
    return [request.body["options"]["num_ctx"] for request in server.requests]


def test_a_recorded_call(shown, server, caller):
    server.script(verbatim((RECORDINGS / "ollama-native-tool.ndjson").read_bytes()))
    reply = caller.send()
    assert [(one.name, one.arguments) for one in reply.message.calls] == [
        ("read_file", '{"path": "/calc.py"}')
    ]
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (167, 21)


def test_a_step_goes_back_whole_and_the_models_sampling_stays(shown, server, caller, profile):
    image = Image(BlobStore(profile.blobs).put(b"\x89PNG"), "image/png", "shot.png")
    server.script(break_off("Lo"), [thought("Look."), "Looking.", call("read_file", path="я")])
    asked = UserMessage("what is it", (image,))
    caller.send(asked, *answered(caller.send(asked).message))
    body = server.requests[-1].body
    _, user, reply, result = body["messages"]
    assert Reasoning("Look.") in caller.events and user["images"] == ["iVBORw=="]
    assert (reply["thinking"], reply["content"]) == ("Look.", "Looking.")
    assert reply["tool_calls"][0]["function"]["arguments"] == {"path": "я"}
    assert result["tool_name"] == "read_file" and body["options"] == {"num_ctx": 16_384}


def test_the_window_grows_with_the_work_and_does_not_shrink(shown, server, caller):
    model = caller.connect()
    for words in (10, 8000, 10, 30_000):
        caller.send("word " * words, model=model)
    assert windows(server) == [16_384, 32_768, 32_768, 65_536] and model.window == 65_536
    assert not caller.notices


def test_a_request_that_proves_too_long_gets_a_larger_window_while_there_is_one(
    shown, server, caller
):
    server.respond = verbatim('{"error": "the input length exceeds the context length"}', 400)
    with pytest.raises(ContextOverflowError):
        caller.send()
    assert windows(server) == [16_384, 32_768, 65_536]


@pytest.mark.parametrize(
    ("fields", "running", "setting", "first", "window"),
    [
        ({"model_info": {"llama.context_length": 8192}}, 0, None, 8192, 8192),
        ({"parameters": "top_k 20\nnum_ctx      100000"}, 0, None, 100_000, 100_000),
        ({"remote_host": "https://ollama.com"}, 0, None, 262_144, 262_144),
        ({}, 131_072, None, 131_072, 131_072),
        ({}, 4096, None, 16_384, 65_536),
        ({}, 131_072, 12_000, 12_000, 12_000),
    ],
)
def test_a_window_that_somebody_chose_holds(
    shown, server, caller, profile, fields, running, setting, first, window
):
    shown |= fields
    server.pages["/api/ps"] = {"models": [{"name": "m:latest", "context_length": running}]}
    write_setting(profile, None, "context_window", setting)
    model = caller.connect()
    assert (model.wire_body(request_of())["options"]["num_ctx"], model.window) == (first, window)


@pytest.mark.parametrize(
    ("name", "thinks", "level", "sent"),
    [
        ("m", True, "low", True),
        ("m", True, "minimal", False),
        ("m", True, "none", False),
        ("m", False, "high", None),
        ("gpt-oss:20b", True, "max", "high"),
    ],
)
def test_only_a_model_that_can_think_is_asked_to(shown, caller, name, thinks, level, sent):
    shown["capabilities"] = ["tools", *["thinking"] * thinks]
    body = caller.connect(f"ollama/{name}").wire_body(request_of(reasoning=level))
    assert body.get("think") == sent


def test_the_default_is_the_first_model_with_tools(shown, server, caller):
    server.pages["/v1/models"] = {"data": [{"id": "gemma"}, {"id": "qwen"}]}
    answers = iter([{"capabilities": ["completion"]}])
    server.pages["/api/show"] = lambda: next(answers, shown)
    assert caller.connect("ollama").name == "ollama/qwen"


@pytest.mark.parametrize(
    ("status", "said", "hint"),
    [
        (400, "registry.ollama.ai/library/m:latest does not support tools", "Choose a model"),
        (500, "model requires more system memory (9 GiB) than is available", "context_window"),
    ],
)
def test_its_refusals_name_their_cure(shown, server, caller, status, said, hint):
    server.script(failure(status, said))
    with pytest.raises(ProviderError, match=hint):
        caller.send()


def test_a_proxy_that_passes_on_only_v1_is_spoken_to_there(shown, server, caller):
    del server.pages["/api/show"]
    caller.send()
    assert server.visited[-1] == "/v1/chat/completions"
