"""What is known of a model: the user's word first, then the server's, then the price list's."""

import json
import re
import time
from contextlib import suppress
from dataclasses import replace

from kodik_cli.atomic import write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ProviderError
from kodik_cli.events import Emit, Notice
from kodik_cli.messages import Usage
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Api, Settings
from kodik_cli.providers.client import Client
from kodik_cli.providers.endpoints import Endpoint
from kodik_cli.providers.families import family_of
from kodik_cli.values import value

# For each kind of token, pairs of a prompt size and the dollars a million cost above that size.
Rates = dict[str, list[tuple[int, float]]]

_CRAMPED_WINDOW = 16_000
# Gateways put the maker before the name, and Bedrock a version after it.
_CLOSED_MODEL = r"(?:^|[/.])((?:claude-|gpt-\d|gemini-\d).*?)(?:-v\d:\d)?$"
# The price list takes these for the model that they used to mean.
_NEWER_THAN_LISTED = {"mistral-large-latest": "mistral-large-4"}
# A server of one's own may be restarted with another window at any time.
_FRESH_SECONDS = {"own": 60, "guessed": 3600, "hosted": 7 * 24 * 3600}


@value
class ListedFacts:
    window: int | None = None
    rates: Rates | None = None


def look_up(endpoint: Endpoint, model: str) -> ListedFacts:
    preset = endpoint.preset
    # Only its maker runs such a model, so whoever else offers it is a gateway to that.
    closed = None if preset.self_hosted else re.search(_CLOSED_MODEL, model)
    if not (preset.price_list or closed) and (preset.self_hosted or endpoint.is_loopback):
        return ListedFacts()
    from genai_prices import Usage as Tokens
    from genai_prices import calc_price
    from genai_prices.types import TieredPrices

    found, name = None, _NEWER_THAN_LISTED.get(model, model)
    with suppress(LookupError):
        if preset.price_list:
            found = calc_price(Tokens(), name, provider_id=preset.price_list)
        else:
            found = calc_price(Tokens(), name, provider_api_url=endpoint.base_url)
    with suppress(LookupError):
        found = found or (calc_price(Tokens(), closed[1]) if closed else None)
    if found is None:
        return ListedFacts()
    rates: Rates = {}
    for kind in ("input", "output", "cache_read", "cache_write"):
        price = getattr(found.model_price, f"{kind}_mtok", None)
        if isinstance(price, TieredPrices):
            tiers = [(tier.start, float(tier.price)) for tier in price.tiers]
            rates[kind] = [(0, float(price.base)), *tiers]
        elif price is not None:
            rates[kind] = [(0, float(price))]
    return ListedFacts(found.model.context_window, rates if "input" in rates else None)


def rates_of(price: dict[str, float]) -> Rates:
    """Read the rates from the setting `price`."""
    kinds = {"input": "input", "output": "output", "cached": "cache_read"}
    return {kinds[name]: [(0, dollars)] for name, dollars in price.items()}


def cost_of(usage: Usage, cache_writes: int, rates: Rates) -> float:
    def rate(kind: str) -> float:
        tiers = rates.get(kind, rates["input"])
        return [price for size, price in tiers if size == 0 or usage.input_tokens > size][-1]

    tokens = {
        "input": usage.input_tokens - usage.cached_tokens - cache_writes,
        "cache_read": usage.cached_tokens,
        "cache_write": cache_writes,
        "output": usage.output_tokens,
    }
    return sum(count * rate(kind) for kind, count in tokens.items()) / 1_000_000


@value
class ModelFacts:
    """Holds what is known of a model. `Abilities` explains the facts that a server can tell."""

    window: int
    vision: bool = False
    max_output: int | None = None
    truncating_server: str | None = None
    rates: Rates | None = None
    api: Api | None = None
    least_window: int | None = None
    levels: str | None = None
    model: str | None = None
    # Nobody knew the window.
    is_guess: bool = False
    # The setting `max_output_tokens`.
    chosen_output: int | None = None


class FactFinder:
    def __init__(self, client: Client, settings: Settings, profile: Profile) -> None:
        endpoint = client.endpoint
        own = endpoint.own
        self._client = client
        self._profile = profile
        self._window = settings.context_window or own.context_window
        self._vision = own.vision if settings.vision is None else settings.vision
        self._output = settings.max_output_tokens or own.max_output_tokens
        self._is_own = endpoint.preset.self_hosted or endpoint.is_loopback
        # Ollama is asked all the same, since it also tells whether the model can think.
        self._is_told = None not in (self._window, self._vision) and endpoint.api != "ollama"
        subject = ascii((endpoint.base_url, endpoint.api, own.api, client.model, self._is_told))
        name = f"{digest_of(subject.encode())[:32]}.json"
        self._file = profile.cache / "facts" / name
        self.lessons_file = profile.cache / "lessons" / name

    def find(self, cancel: CancelToken, emit: Emit, *, offline: bool) -> ModelFacts:
        facts = self._cached() or self._gather(cancel, emit, offline)
        price = self._client.endpoint.own.price
        dearer_above = family_of(facts.model or self._client.model).dearer_above
        return replace(
            facts,
            window=self._window or min(facts.window, dearer_above or facts.window),
            least_window=None if self._window else facts.least_window,
            vision=facts.vision if self._vision is None else self._vision,
            rates=rates_of(price) if price else facts.rates,
            chosen_output=self._output,
        )

    def correct_window(self, window: int) -> None:
        """Remember what a server said when it refused a request."""
        if facts := self._cached():
            self._store(replace(facts, window=window, is_guess=False))

    def _gather(self, cancel: CancelToken, emit: Emit, offline: bool) -> ModelFacts:
        facts = self._listed(self._client.model)
        if offline or (self._is_told and self._is_own and not facts.rates):
            return facts
        if not self._is_told:
            from kodik_cli.providers.discovery import discover

            try:
                found = discover(self._client, cancel)
            except ProviderError:
                # The request that follows will meet the same fault, and explain it.
                return facts
            facts = self._listed(found.model) if found.model else facts
            said = {name: value for name, value in found._asdict().items() if value is not None}
            facts = replace(facts, **said, is_guess=facts.is_guess and not found.window)
            self._comment(facts, emit)
        self._store(facts)
        return facts

    def _listed(self, model: str) -> ModelFacts:
        """Return what is known without asking the server."""
        endpoint = self._client.endpoint
        preset, listing = endpoint.preset, look_up(endpoint, model)
        # What a server of one's own gives a model has little to do with what the model could take.
        window = listing.window or (None if preset.self_hosted else family_of(model).window)
        is_guess = not (window or self._is_told)
        return ModelFacts(
            window or preset.window, preset.vision, rates=listing.rates, is_guess=is_guess
        )

    def _comment(self, facts: ModelFacts, emit: Emit) -> None:
        endpoint, server = self._client.endpoint, facts.truncating_server
        name = endpoint.qualify(self._client.model)
        if facts.is_guess and not self._window:
            text = f"The window of {name} is not known, so kodik assumes {facts.window:,} tokens."
            emit(Notice(f"{text} The setting context_window corrects that."))
        elif server and facts.window < _CRAMPED_WINDOW and not facts.least_window:
            text = f"{server} gives {name} only {facts.window:,} tokens."
            emit(Notice(f"{text} {how_to_widen(server, endpoint)}", "warning"))

    def _cached(self) -> ModelFacts | None:
        with suppress(OSError, ValueError, TypeError):
            age = time.time() - self._file.stat().st_mtime
            facts = ModelFacts(**json.loads(self._file.read_bytes()))
            kind = "own" if self._is_own else "guessed" if facts.is_guess else "hosted"
            if age < _FRESH_SECONDS[kind]:
                return facts
        return None

    def _store(self, facts: ModelFacts) -> None:
        with suppress(OSError):
            self._profile.create()
            write_atomically(self._file, json.dumps(vars(facts)).encode(), durable=False)


def how_to_widen(server: str, endpoint: Endpoint) -> str:
    if server != "Ollama":
        return "Load the model with a larger context length."
    if endpoint.api == "ollama":
        return "Upgrade Ollama, or raise the setting context_window."
    return (
        f"Set {endpoint.setting('api')} to ollama, which lets kodik choose the window, "
        "or restart Ollama with OLLAMA_CONTEXT_LENGTH=64000."
    )
