"""What is known of a model: its window, its vision and its price."""

import json
import os
import subprocess
import sys

import pytest

from kodik_cli.errors import ContextOverflowError
from kodik_cli.profile.config_edit import write_setting
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.endpoints import named_endpoint
from kodik_cli.providers.facts import look_up
from kodik_cli.providers.families import family_of
from kodik_cli.providers.presets import PRESETS
from tests.support.model_server import failure, verbatim
from tests.support.models import RECORDINGS, chunk, stream_of


def recorded(name):
    return json.loads((RECORDINGS / f"{name}.json").read_text())


def catalogue(**fields):
    return {"/v1/models": {"data": [{"id": "m", **fields}]}}


OLLAMA = {
    "/v1/models": recorded("ollama-models"),
    "/api/show": {"capabilities": ["vision"], "model_info": {"llama.context_length": 131072}},
    "/api/ps": {"models": [{"name": "m:latest", "context_length": 4096}]},
}
STUDIO_MODEL = {"key": "m", "max_context_length": 131072, "capabilities": {"vision": True}}
STUDIO_MODEL["loaded_instances"] = [{"config": {"context_length": 20000}}]
CLAUDE = {"max_input_tokens": 9000, "capabilities": {"image_input": {"supported": False}}}


@pytest.mark.parametrize(
    ("provider", "pages", "window", "vision"),
    [
        ("anthropic", {"/v1/models/m": CLAUDE}, 9000, False),
        (
            "openrouter",
            catalogue(context_length=9000, architecture={"input_modalities": ["image"]}),
            9000,
            True,
        ),
        ("mistral", catalogue(max_context_length=9000, capabilities={"vision": True}), 9000, True),
        ("groq", catalogue(context_window=9000), 9000, False),
        ("vllm", catalogue(max_model_len=9000), 9000, False),
        ("llamacpp", {"/props": recorded("llamacpp-props")}, 4096, False),
        (
            "llamacpp",
            {"/v1/models": {"data": [recorded("llamacpp-models")["data"][0] | {"id": "m"}]}},
            4096,
            False,
        ),
        ("ollama", OLLAMA, 65536, True),
        ("lmstudio", {"/api/v1/models": {"models": [STUDIO_MODEL]}}, 20000, True),
        ("mine", OLLAMA, 65536, True),
        ("mine", {"/v1/models": verbatim("<html>"), "/props": [1], "/api/show": 7}, 32768, False),
        ("mine", catalogue(context_length="large", capabilities=["tools"]), 32768, False),
    ],
)
def test_window_and_vision_are_discovered_once(
    serve_as, server, caller, provider, pages, window, vision
):
    serve_as(provider, "m")
    server.pages = pages
    first = caller.connect()
    server.visited.clear()
    for model in (first, caller.connect(), caller.connect(offline=True)):
        assert (model.window, model.vision) == (window, vision)
    assert not server.visited


def test_ollamas_v1_is_made_to_load_the_model_and_a_small_window_is_explained(
    serve_as, server, caller, profile
):
    serve_as("ollama", "m")
    write_setting(profile, None, "providers.ollama.api", "chat")
    server.pages = OLLAMA | {"/api/ps": {"models": []}}
    server.pages["/api/generate"] = lambda: server.pages.update(OLLAMA) or {"done": True}
    assert caller.connect().window == 4096
    assert "OLLAMA_CONTEXT_LENGTH" in caller.notices[0]


def test_settings_outrank_discovery_and_both_replace_it(serve_as, server, caller, profile):
    serve_as("mistral", "m")
    server.pages = catalogue(max_context_length=9000, capabilities={"vision": True})
    write_setting(profile, None, "providers.mistral.vision", False)
    assert (caller.connect().window, caller.connect().vision) == (9000, False)
    write_setting(profile, None, "context_window", 5000)
    server.visited.clear()
    assert caller.connect("mistral/other").window == 5000 and not server.visited


def test_a_failed_discovery_is_not_remembered_and_a_damaged_cache_is_ignored(
    serve_as, server, caller
):
    serve_as("vllm", "m")
    server.pages = {"/v1/models": failure(503, "loading")}
    assert caller.connect().window == 32768
    server.pages = catalogue(max_model_len=9000)
    assert caller.connect().window == 9000
    next((caller.profile.cache / "facts").iterdir()).write_text("{")
    assert caller.connect().window == 9000


def test_a_window_learnt_from_an_overflow_is_kept(serve_as, server, caller):
    serve_as("mine")
    server.window = 100
    with pytest.raises(ContextOverflowError):
        caller.send("word " * 200)
    assert "assumes 32,768" in caller.notices[0] and caller.connect().window == 100


@pytest.mark.parametrize("input_tokens", [1000, 300_000])
def test_cached_rates_give_the_price_lists_own_answer(
    serve_as, server, caller, profile, input_tokens
):
    from genai_prices import Usage, calc_price

    serve_as("openai", "gpt-6.1-sol")
    write_setting(profile, None, "providers.openai.api", "chat")
    details = {"cached_tokens": 600, "cache_write_tokens": 100}
    usage = {
        "prompt_tokens": input_tokens,
        "completion_tokens": 50,
        "prompt_tokens_details": details,
    }
    server.respond = verbatim(stream_of(chunk("stop", content="Hi") | {"usage": usage}))
    tokens = Usage(
        input_tokens=input_tokens, output_tokens=50, cache_read_tokens=600, cache_write_tokens=100
    )
    price = float(calc_price(tokens, "gpt-6.1-sol", provider_id="openai").total_price)
    assert [caller.send().usage.cost for _ in range(2)] == [pytest.approx(price)] * 2
    usage["cost"] = 0.25
    server.respond = verbatim(stream_of(chunk("stop", content="Hi") | {"usage": usage}))
    assert caller.send().usage.cost == 0.25


def test_every_default_model_has_a_known_window_and_a_listed_one_its_price():
    for name, preset in PRESETS.items():
        if model := preset.default_model:
            listed = look_up(named_endpoint(name, Settings()), model)
            assert listed.rates or not preset.price_list, name
            assert name == "mistral" or listed.window or family_of(model).window, name


def test_a_request_imports_nothing_heavy(server):
    server.script("Hi.")
    program = (
        "import sys; from kodik_cli.profile.paths import Profile\n"
        "from tests.support.models import Caller\n"
        "assert Caller(Profile.locate()).send().usage.cost is None; print(*sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": str(RECORDINGS.parents[2])}
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert not {"rich", "click", "pydantic", "genai_prices", "rapidfuzz"} & set(loaded.split())
