"""What is known of a model: the user's word first, then the server's, then the price list's."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from kodik_cli.atomic import write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ProviderError
from kodik_cli.events import Emit, Notice
from kodik_cli.messages import Usage
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.client import Client
from kodik_cli.providers.endpoints import Endpoint
from kodik_cli.providers.families import ModelFacts, Rates, family_of
from kodik_cli.values import value

T = TypeVar("T")

_CRAMPED_WINDOW = 16_000
# Gateways put the maker before the name, and Bedrock a version after it.
_CLOSED_MODEL = r"(?:^|[/.])((?:claude-|gpt-\d|gemini-\d).*?)(?:-v\d:\d)?$"
# The price list takes these for the model that they used to mean.
_NEWER_THAN_LISTED = {"mistral-large-latest": "mistral-large-4"}
# A server of one's own may be restarted with another window at any time.
_OWN_SECONDS = 60
_GUESS_SECONDS = 3600
# Servers are upgraded and accounts verified, so neither a fact nor a refusal stands for ever.
_FRESH_SECONDS = 7 * 24 * 3600
_PRICE_KINDS = {"input": "input", "output": "output", "cached": "cache_read"}


@value
class Lessons:
    # The optional parameters to leave out, as paths into the body.
    refused: Sequence[str] = ()
    # The reasoning levels that the server named.
    levels: str | None = None
    max_output: int | None = None
    # The chat template writes `<think>` itself, so that a reply has only the closing tag.
    starts_in_thought: bool = False
    # The level that the user was last told the model lacks.
    lacking_level: str | None = None


def look_up(endpoint: Endpoint, model: str) -> ModelFacts:
    preset = endpoint.preset
    # Only its maker runs such a model, so whoever else offers it is a gateway to that.
    closed = None if preset.self_hosted else re.search(_CLOSED_MODEL, model)
    if not (preset.price_list or closed) and (preset.self_hosted or endpoint.is_loopback):
        return ModelFacts()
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
        return ModelFacts()
    rates: Rates = {}
    for kind in ("input", "output", "cache_read", "cache_write"):
        price = getattr(found.model_price, f"{kind}_mtok", None)
        if isinstance(price, TieredPrices):
            tiers = [(tier.start, float(tier.price)) for tier in price.tiers]
            rates[kind] = [(0, float(price.base)), *tiers]
        elif price is not None:
            rates[kind] = [(0, float(price))]
    return ModelFacts(found.model.context_window or 0, rates=rates if "input" in rates else None)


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
        self._lessons_file = profile.cache / "lessons" / name

    def find(self, cancel: CancelToken, emit: Emit, *, offline: bool) -> ModelFacts:
        facts = self._cached() or self._gather(cancel, emit, offline)
        price = self._client.endpoint.own.price or {}
        rates = {_PRICE_KINDS[name]: [(0, dollars)] for name, dollars in price.items()}
        dearer_above = family_of(facts.model or self._client.model).dearer_above
        return replace(
            facts,
            window=self._window or min(facts.window, dearer_above or facts.window),
            least_window=0 if self._window else facts.least_window,
            vision=facts.vision if self._vision is None else self._vision,
            rates=rates or facts.rates,
            chosen_output=self._output,
        )

    def correct_window(self, window: int) -> None:
        """Remember what a server said when it refused a request."""
        if facts := self._cached():
            self.keep(replace(facts, window=window, is_guess=False))

    def lessons(self) -> Lessons:
        return _recall(Lessons, self._lessons_file, _FRESH_SECONDS) or Lessons()

    def keep(self, known: ModelFacts | Lessons) -> None:
        file = self._lessons_file if isinstance(known, Lessons) else self._file
        with suppress(OSError):
            self._profile.create()
            write_atomically(file, json.dumps(vars(known)).encode(), durable=False)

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
            said = {k: v for k, v in vars(found).items() if v != getattr(ModelFacts, k)}
            facts = replace(facts, **said, is_guess=facts.is_guess and not found.window)
            self._comment(facts, emit)
        self.keep(facts)
        return facts

    def _listed(self, model: str) -> ModelFacts:
        """Return what is known without asking the server."""
        preset, facts = self._client.endpoint.preset, look_up(self._client.endpoint, model)
        # What a server of one's own gives a model has little to do with what the model could take.
        window = facts.window or (None if preset.self_hosted else family_of(model).window)
        facts = replace(facts, vision=preset.vision, is_guess=not (window or self._is_told))
        return replace(facts, window=window or preset.window)

    def _comment(self, facts: ModelFacts, emit: Emit) -> None:
        name, server = self._client.name, facts.truncating_server
        if facts.is_guess and not self._window:
            text = f"The window of {name} is not known, so kodik assumes {facts.window:,} tokens."
            emit(Notice(f"{text} The setting context_window corrects that."))
        elif server and facts.window < _CRAMPED_WINDOW and not facts.least_window:
            text = f"{server} gives {name} only {facts.window:,} tokens."
            emit(Notice(f"{text} {how_to_widen(server, self._client.endpoint)}", "warning"))

    def _cached(self) -> ModelFacts | None:
        facts = _recall(ModelFacts, self._file, _OWN_SECONDS if self._is_own else _FRESH_SECONDS)
        is_guess = facts and facts.is_guess
        return _recall(ModelFacts, self._file, _GUESS_SECONDS) if is_guess else facts


def _recall(kind: type[T], file: Path, seconds: float) -> T | None:
    with suppress(OSError, ValueError, TypeError):
        if time.time() - file.stat().st_mtime < seconds:
            return kind(**json.loads(file.read_bytes()))
    return None


def how_to_widen(server: str, endpoint: Endpoint) -> str:
    if server != "Ollama":
        return "Load the model with a larger context length."
    if endpoint.api == "ollama":
        return "Upgrade Ollama, or raise the setting context_window."
    return (
        f"Set {endpoint.setting('api')} to ollama, which lets kodik choose the window, "
        "or restart Ollama with OLLAMA_CONTEXT_LENGTH=64000."
    )
