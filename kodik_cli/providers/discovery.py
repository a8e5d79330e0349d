"""Asking a server what its models can do."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from kodik_cli.cancel import CancelToken
from kodik_cli.providers.client import Client
from kodik_cli.providers.families import ModelFacts, family_of
from kodik_cli.providers.refusals import Refusal
from kodik_cli.providers.wire.base import Json

# A window takes memory whether it is filled or not, and each change loads the model anew. So it
# starts at the first size and doubles with the work, up to the second.
_FIRST_WINDOW = 16_384
_LARGEST_WINDOW = 65_536

_WINDOW_FIELDS = (
    "max_input_tokens",
    "context_length",
    "max_context_length",
    "context_window",
    "max_model_len",
    "meta.n_ctx",
    "inputTokenLimit",
)
_VISION_FIELDS = ("capabilities.image_input.supported", "capabilities.vision")
_SMALL_MODELS = ("flash", "-mini", "haiku", "small")
_LOADING_SECONDS = 300


def discover(client: Client, cancel: CancelToken) -> ModelFacts:
    """Ask the server. Raise `NetworkError`, or a `Refusal` if it may know better another time."""
    endpoint = client.endpoint
    if endpoint.api == "ollama":
        # A proxy in front of Ollama may pass on nothing but /v1.
        is_chosen = endpoint.own.api or not endpoint.provider
        return _ask_ollama(client, cancel) or ModelFacts(api=None if is_chosen else "chat")
    if endpoint.preset.price_list == "azure":
        return _ask_azure(client, cancel)
    if endpoint.preset.price_list == "google" and (native := _ask_gemini(client, cancel)).window:
        return native
    listed = abilities_in(_catalogue_entry(client, cancel))
    if listed.window and listed.vision is not None:
        return listed
    if endpoint.preset.key_variable and not endpoint.preset.self_hosted:
        return listed
    probes = {"llamacpp": _ask_llamacpp, "ollama": _ask_ollama, "lmstudio": _ask_lmstudio}
    for name in [endpoint.provider] if endpoint.provider in probes else probes:
        if running := probes[name](client, cancel):
            return replace(running, window=running.window or listed.window)
    return listed


def abilities_in(entry: Any) -> ModelFacts:
    modalities = _dig(entry, "architecture.input_modalities")
    flags = [_dig(entry, field) for field in _VISION_FIELDS]
    flags.append("image" in modalities if isinstance(modalities, list) else None)
    return ModelFacts(
        _first_count(entry, *_WINDOW_FIELDS),
        next((flag for flag in flags if isinstance(flag, bool)), None),
        _first_count(entry, "max_tokens", "top_provider.max_completion_tokens", "outputTokenLimit"),
    )


def chat_models(client: Client, cancel: CancelToken, timeout: float) -> list[str]:
    """List the chat models. On Ollama, which says what each can do, the first has tools."""
    entries = client.list_models(cancel, timeout)
    names = [entry["id"] for entry in entries if "embed" not in entry["id"].lower()]
    if client.endpoint.api == "ollama" or any(one.get("owned_by") == "library" for one in entries):
        able = (name for name in names if "tools" in _ollama_capabilities(client, name, cancel))
        if first := next(able, None):
            names.sort(key=lambda name: name != first)
    return names


def seeing_models(client: Client, cancel: CancelToken) -> Iterator[str]:
    """Yield the catalogue's models that take images, the small and cheap ones first."""
    entries = client.list_models(cancel)
    entries.sort(key=lambda entry: not any(size in entry["id"] for size in _SMALL_MODELS))
    for entry in entries:
        name, vision = entry["id"], abilities_in(entry).vision
        if client.endpoint.provider == "ollama" or entry.get("owned_by") == "library":
            vision = "vision" in _ollama_capabilities(client, name, cancel)
        elif client.endpoint.provider == "lmstudio":
            vision = abilities_in(_lmstudio_entry(client, name, cancel)).vision
        # Free routes may keep what they are sent, which nobody has agreed to.
        if vision and not name.endswith(":free"):
            yield name


def _catalogue_entry(client: Client, cancel: CancelToken) -> Any:
    # Anthropic lists dated names, and resolves an alias only when asked for it.
    if client.endpoint.api == "messages" and (entry := _own_entry(client, cancel)):
        return entry
    try:
        entries = client.list_models(cancel)
    except Refusal as refusal:
        if refusal.is_passing or refusal.status == 401:
            raise
        return None
    return next((entry for entry in entries if entry["id"] == client.model), None)


def _ask_llamacpp(client: Client, cancel: CancelToken) -> ModelFacts | None:
    properties = _optional(client, "/props", cancel)
    window = _first_count(properties, "default_generation_settings.n_ctx")
    return ModelFacts(window, _dig(properties, "modalities.vision") is True) if window else None


def _ask_ollama(client: Client, cancel: CancelToken) -> ModelFacts | None:
    endpoint = client.endpoint
    try:
        shown = client.fetch("/api/show", cancel, {"model": client.model})
    except Refusal as refusal:
        if endpoint.api == "ollama" and (refusal.is_unknown_model or refusal.is_passing):
            raise
        return None
    if not (capabilities := _list_at(shown, "capabilities")):
        return None
    levels = (family_of(client.model).levels or "none high") if "thinking" in capabilities else ""
    found = ModelFacts(vision="vision" in capabilities, truncating_server="Ollama", levels=levels)
    running = _ollama_window(client, cancel)
    if endpoint.api == "ollama" or (endpoint.provider and not endpoint.own.api):
        least, most = _ollama_windows(shown, running)
        return replace(found, window=most, least_window=least, api="ollama")
    # On /v1 only a loaded model has its real window. The first request would load it anyway.
    if not running:
        client.fetch("/api/generate", cancel, {"model": client.model}, _LOADING_SECONDS)
    return replace(found, window=running or _ollama_window(client, cancel))


def _ollama_windows(shown: Json, running: int) -> tuple[int, int]:
    """Return the least window and the largest. One that its owner chose is never made smaller."""
    details = shown.get("model_info")
    sizes = details.items() if isinstance(details, dict) else ()
    lengths = (size for name, size in sizes if re.fullmatch(r"[^.]+\.context_length", name))
    ceiling = next((size for size in lengths if type(size) is int and size > 0), None)
    if ceiling and shown.get("remote_host"):
        return ceiling, ceiling
    in_modelfile = re.search(r"^num_ctx\s+(\d+)", str(shown.get("parameters")), re.MULTILINE)
    least = max(_FIRST_WINDOW, running, int(in_modelfile[1]) if in_modelfile else 0)
    most = max(least, _LARGEST_WINDOW)
    return min(least, ceiling or least), min(most, ceiling or most)


def _ask_gemini(client: Client, cancel: CancelToken) -> ModelFacts:
    """Ask the native catalogue, since the compatible one lacks the limits."""
    endpoint = client.endpoint
    preset = replace(endpoint.preset, key_header=("x-goog-api-key", "{}"))
    native = replace(endpoint, base_url=endpoint.base_url.removesuffix("/openai"), preset=preset)
    return abilities_in(_own_entry(Client(native, client.model), cancel))


def _ask_azure(client: Client, cancel: CancelToken) -> ModelFacts:
    """Ask which model a deployment runs, which only an old version of the API tells."""
    root = client.endpoint.base_url.partition("?")[0].partition("/openai/")[0]
    dated = replace(client.endpoint, base_url=f"{root}/openai?api-version=2023-03-15-preview")
    deployments = _optional(Client(dated), "deployments", cancel)
    model = _dig(_entry(deployments, "data", "id", client.model), "model")
    return ModelFacts(model=model if isinstance(model, str) else None)


def _own_entry(client: Client, cancel: CancelToken) -> Any:
    return _optional(client, f"models/{quote(client.model, safe='', errors='replace')}", cancel)


def _ollama_capabilities(client: Client, model: str, cancel: CancelToken) -> list[Any]:
    return _list_at(_optional(client, "/api/show", cancel, {"model": model}), "capabilities")


def _ollama_window(client: Client, cancel: CancelToken) -> int:
    names = client.model, f"{client.model}:latest"
    loaded = _entry(_optional(client, "/api/ps", cancel), "models", "name", *names)
    return _first_count(loaded, "context_length")


def _ask_lmstudio(client: Client, cancel: CancelToken) -> ModelFacts | None:
    if not (entry := _lmstudio_entry(client, client.model, cancel)):
        return None
    instance = next(iter(_list_at(entry, "loaded_instances")), None)
    window = _first_count(instance, "config.context_length")
    return ModelFacts(window, abilities_in(entry).vision, truncating_server="LM Studio")


def _lmstudio_entry(client: Client, model: str, cancel: CancelToken) -> Any:
    return _entry(_optional(client, "/api/v1/models", cancel), "models", "key", model)


def _entry(document: Any, path: str, key: str, *names: str) -> Any:
    """Return the item of the list at `path` whose `key` is one of the names."""
    return next((one for one in _list_at(document, path) if _dig(one, key) in names), None)


def _optional(client: Client, path: str, cancel: CancelToken, body: Json | None = None) -> Any:
    try:
        return client.fetch(path, cancel, body)
    except Refusal:
        return None


def _dig(document: Any, path: str) -> Any:
    for name in path.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document


def _list_at(document: Any, path: str) -> list[Any]:
    found = _dig(document, path)
    return found if isinstance(found, list) else []


def _first_count(document: Any, *paths: str) -> int:
    values = (_dig(document, path) for path in paths)
    return next((value for value in values if type(value) is int and value > 0), 0)
