"""A model behind any of the protocols."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ContextOverflowError, PriceError
from kodik_cli.events import Emit, Notice
from kodik_cli.messages import AssistantMessage, Replay, Reply, Request, Usage
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.profile.settings import Api
from kodik_cli.providers.client import Client
from kodik_cli.providers.endpoints import Endpoint
from kodik_cli.providers.facts import FactFinder, Lessons, cost_of, how_to_widen
from kodik_cli.providers.families import ModelFacts, family_of
from kodik_cli.providers.fitting import BodyEncoder, Fitting, Images, with_new_ids
from kodik_cli.providers.http import NetworkError
from kodik_cli.providers.refusals import Refusal
from kodik_cli.providers.wire.base import Json, ReplyReader, body_of, wire_of


@lru_cache(maxsize=4)
def _encoder_for(api: Api, model: str, *differences: tuple[str, ...]) -> BodyEncoder:
    """Return the model's encoder, in which a turn finds what the one before it has encoded."""
    return BodyEncoder(wire_of(api))


class HttpModel:
    """Talks to a model over HTTP. Threads may share it."""

    def __init__(
        self,
        client: Client,
        facts: ModelFacts,
        blobs: BlobStore,
        stall_timeout: float,
        finder: FactFinder | None = None,
        reconnect: Callable[[CancelToken, Emit], Client] | None = None,
    ) -> None:
        """Set it up. `reconnect` runs before every attempt, for a server that comes and goes."""
        self.name, self.window, self.vision = client.name, facts.window, bool(facts.vision)
        self.writes_patches = family_of(facts.model or client.model).writes_patches
        self.lessons = finder.lessons() if finder else Lessons()
        self._client = client
        self._facts = facts
        self._images = Images(blobs)
        self._stall_timeout = stall_timeout
        self._finder = finder
        self._reconnect = reconnect
        self._wire = wire_of(client.endpoint.api)
        self._needs_price = False

    @property
    def endpoint(self) -> Endpoint:
        return self._client.endpoint

    def wire_body(self, request: Request) -> Json:
        return body_of(self._wire, *self._fitting(request).fitted())

    def complete(self, request: Request, cancel: CancelToken, emit: Emit) -> Reply:
        fitting = self._fitting(request)
        if (wanted := request.reasoning) not in (fitting.level, self.lessons.lacking_level):
            fitting.lessons = replace(fitting.lessons, lacking_level=wanted)
            instead = f"it gets {fitting.level}" if fitting.level else "kodik sends no level"
            emit(Notice(f"{self.name} lacks the reasoning level {wanted}, so {instead}."))
        readers: list[ReplyReader] = []
        attempt = partial(self._attempt, fitting, readers, cancel, emit)
        try:
            reader = self._client.retrying(attempt, cancel, emit)
        except (Refusal, NetworkError) as failure:
            error = self._client.explained(failure, cancel)
            if isinstance(failure, Refusal) and failure.is_overflow:
                self._shrink_window(failure)
                raise ContextOverflowError(str(error)) from None
            error.usage = sum(map(self._usage_of, readers), Usage())
            raise error from None
        self._refuse_truncated(request, reader, fitting.window, emit)
        # Only a request that went through shows that the refusals were understood.
        self.keep(replace(fitting.lessons, starts_in_thought=reader.tags.starts_inside))
        if self._facts.least_window:
            self._facts = replace(self._facts, least_window=fitting.window)
        # A reply that was cut is paid for too. Its tokens are left out, since they fill no window.
        usage = replace(reader.usage, cost=sum(map(self._usage_of, readers), Usage()).cost)
        if self._needs_price and usage.cost is None:
            raise self._unpriced()
        calls = with_new_ids(reader.calls(), request.messages)
        data = reader.replay()
        replay = Replay(fitting.issuer, data) if data or fitting.dropped_reasoning else None
        return Reply(AssistantMessage(reader.text, calls, replay), usage, reader.stop or "end")

    def require_price(self) -> None:
        """Refuse to work at an unknown cost. A gateway has one reply in which to state it."""
        preset = self.endpoint.preset
        self._needs_price = not (self._facts.rates or self._reconnect or preset.self_hosted)
        if self._needs_price and preset.default_model and self.endpoint.provider != "openrouter":
            raise self._unpriced()

    def _unpriced(self) -> PriceError:
        name = self.endpoint.provider
        note = "" if name else "\nThat provider then takes the place of base_url."
        return PriceError(
            f"The price of {self.name} is unknown, so --max-cost cannot be held. Use --max-tokens, "
            "or state the dollars for a million tokens:\n"
            f"kodik config set providers.{name or 'NAME'}.price '{{input = 3, output = 15}}'{note}"
        )

    def _usage_of(self, reader: ReplyReader) -> Usage:
        usage, rates = reader.usage, self._facts.rates
        if rates and (usage.cost is None or self.endpoint.own.price):
            return replace(usage, cost=cost_of(usage, reader.cache_writes, rates))
        return usage

    def keep(self, lessons: Lessons) -> None:
        if self._finder and lessons != self.lessons:
            self._finder.keep(lessons)
        self.lessons = lessons

    def _fitting(self, request: Request) -> Fitting:
        facts = replace(self._facts, window=self.window, vision=self.vision)
        return Fitting(request, self._client, facts, self.lessons, self._images)

    def _attempt(
        self, fitting: Fitting, readers: list[ReplyReader], cancel: CancelToken, emit: Emit
    ) -> ReplyReader:
        if self._reconnect:
            self._client = self._reconnect(cancel, emit)
        request, target = fitting.fitted()
        has_notes = self.endpoint.api == "messages" and target.has_notes
        in_thought = fitting.lessons.starts_in_thought
        reader = self._wire.Reader(emit, in_thought=in_thought, has_notes=has_notes)
        readers.append(reader)
        encoder = _encoder_for(self.endpoint.api, self.name, target.quirks, target.refused)
        content = encoder.encode(request, target)
        try:
            self._client.stream(self._wire.PATH, content, reader, cancel, self._stall_timeout)
        except Refusal as refusal:
            if not (remedy := fitting.give_way(refusal)):
                raise
            emit(Notice(f"{self._client.cause(refusal)} Retrying {remedy}.", "retry"))
            return self._attempt(fitting, readers, cancel, emit)
        return reader

    def _shrink_window(self, refusal: Refusal) -> None:
        stated = refusal.stated_window
        if stated and stated < self.window:
            self.window = stated
            # An account's allowance is no fact about the model, and may be raised today.
            if self._finder and not refusal.exceeds_allowance:
                self._finder.correct_window(stated)

    def _refuse_truncated(
        self, request: Request, reader: ReplyReader, window: int, emit: Emit
    ) -> None:
        """Notice by its count a server that dropped what did not fit, and answered anyway."""
        server = "Ollama" if reader.is_ollama else self._facts.truncating_server
        read = reader.usage.input_tokens
        if not (server and read):
            return
        texts = [request.system, *(message.text for message in request.messages)]
        # No tokenizer makes fewer tokens than there are words.
        words = sum(len(re.findall(r"\w+", text)) for text in texts)
        # Asked not to cut, only an old Ollama does, and only what exceeds the window it was given.
        room = window if self.endpoint.api == "ollama" else read
        if room < words or read == window:
            problem = f"{server} silently cut the request to {read:,} tokens, so its reply is void."
            hint = how_to_widen(server, self.endpoint)
            emit(Notice(f"{problem} {hint}", "retry"))
            raise ContextOverflowError(f"{problem}\n{hint}")
