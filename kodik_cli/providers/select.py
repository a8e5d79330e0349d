"""From a model's name, or from none, to a model that is ready for requests.

What leads to httpx is imported on connecting, which help and a queued message never do.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import KodikError, ProviderError, UsageError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.ports import Model
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.endpoints import Endpoint, is_embedded, locate, require_key

if TYPE_CHECKING:
    from kodik_cli.providers.model import HttpModel

# A CPU reads a long prompt in silence, for many times as long as a server would.
_EMBEDDED_SLOWNESS = 6
_WAYS_TO_CHOOSE = """No model is chosen. Run `kodik login`, or do one of these:
- Export a key, such as ANTHROPIC_API_KEY or OPENAI_API_KEY.
- Start Ollama, LM Studio, llama.cpp or vLLM.
- Export KODIK_BASE_URL, KODIK_API_KEY and KODIK_MODEL for any other endpoint."""


class NoModelError(UsageError):
    def __init__(self) -> None:
        from kodik_cli.providers.local.store import is_available

        first = "" if is_available() else "install kodik with its `local` extra and "
        embedded = f"- With no key and no server, {first}run `kodik ask -m local ...`."
        super().__init__(f"{_WAYS_TO_CHOOSE}\n{embedded}")


def lacks_model(name: str | None, settings: Settings, cancel: CancelToken) -> bool:
    """Tell whether nothing at all is set up. What is set up wrongly gets its own error later."""
    if name or settings.model or settings.base_url:
        return False
    from kodik_cli.providers.listing import choose_model

    with suppress(KodikError):
        return choose_model(None, settings, cancel, ignore, offline=False) is None
    return False


def connect(
    name: str | None,
    settings: Settings,
    profile: Profile,
    cancel: CancelToken,
    emit: Emit,
    *,
    offline: bool = False,
) -> "HttpModel":
    """`offline` makes no request, and starts and stores nothing."""
    from kodik_cli.providers.client import Client
    from kodik_cli.providers.facts import FactFinder
    from kodik_cli.providers.model import HttpModel

    name = name or settings.model
    if name and is_embedded(name):
        return _embedded(name, settings, profile, cancel, emit, offline)
    endpoint, model = locate(name, settings) if name else (None, "")
    if endpoint is None or not model:
        from kodik_cli.providers.listing import choose_model

        if not (choice := choose_model(endpoint, settings, cancel, emit, offline=offline)):
            raise NoModelError
        endpoint, model = choice
    if not offline:
        require_key(endpoint)
    finder = FactFinder(Client(endpoint, model), settings, profile)
    facts = finder.find(cancel, emit, offline=offline)
    client = Client(replace(endpoint, api=facts.api or endpoint.api), model)
    return HttpModel(client, facts, BlobStore(profile.blobs), settings.stall_timeout, finder)


def vision_helpers(
    model_name: str, settings: Settings, profile: Profile, cancel: CancelToken, emit: Emit
) -> Iterator[Model]:
    """The vision model, then its fallback. The same provider's catalogue fills in for either."""
    chosen = list(filter(None, [settings.vision_model, settings.vision_fallback_model]))
    listed = (name for name in _seeing_siblings(model_name, settings, cancel) if name not in chosen)
    for name in islice(chain(chosen, listed), 2):
        try:
            yield connect(name, replace(settings, vision=True), profile, cancel, emit)
        except KodikError as error:
            emit(Notice(f"The vision model {name} cannot be used: {error}", "warning"))


def _seeing_siblings(name: str, settings: Settings, cancel: CancelToken) -> Iterator[str]:
    from kodik_cli.providers.client import Client
    from kodik_cli.providers.discovery import seeing_models

    if is_embedded(name):
        return
    endpoint, model = locate(name, settings)
    with suppress(ProviderError):
        siblings = seeing_models(Client(endpoint), cancel)
        yield from (endpoint.qualify(sibling) for sibling in siblings if sibling != model)


def _embedded(
    name: str, settings: Settings, profile: Profile, cancel: CancelToken, emit: Emit, offline: bool
) -> "HttpModel":
    from kodik_cli.providers.client import Client
    from kodik_cli.providers.families import ModelFacts
    from kodik_cli.providers.local.server import ensure_server
    from kodik_cli.providers.local.store import DEFAULT_WINDOW
    from kodik_cli.providers.model import HttpModel

    api = "chat" if settings.api == "ollama" else settings.api
    # Every attempt asks for the server's present address, so this one is never dialled.
    unstarted = Endpoint("local", "http://127.0.0.1/v1", api)

    def reconnect(cancel: CancelToken, emit: Emit) -> Client:
        server = ensure_server(name, settings, profile, cancel, emit)
        return Client(Endpoint("local", server.base_url, api, server.api_key), name, name)

    window = settings.context_window or DEFAULT_WINDOW
    if not offline:
        window = ensure_server(name, settings, profile, cancel, emit).window
    facts = ModelFacts(window, chosen_output=settings.max_output_tokens)
    client, timeout = Client(unstarted, name, name), settings.stall_timeout * _EMBEDDED_SLOWNESS
    return HttpModel(client, facts, BlobStore(profile.blobs), timeout, reconnect=reconnect)
