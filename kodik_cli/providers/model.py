"""A model behind any of the protocols, and smaller images for a gateway that refuses large ones."""

import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ContextOverflowError, UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.messages import AssistantMessage, Image, Message, Replay, Reply, Request, Usage
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.profile.settings import Api
from kodik_cli.providers.client import Client, kind_of
from kodik_cli.providers.endpoints import Endpoint
from kodik_cli.providers.facts import ModelFacts, cost_of, how_to_widen
from kodik_cli.providers.families import family_of
from kodik_cli.providers.fitting import (
    BodyEncoder,
    Fitting,
    Lessons,
    load_lessons,
    save_lessons,
    with_new_ids,
)
from kodik_cli.providers.http import NetworkError
from kodik_cli.providers.refusals import Refusal
from kodik_cli.providers.wire.base import Json, ReplyReader, Target, body_of, wire_of

# Below this an image is no longer worth sending, and is hardly what the gateway objects to.
_LEAST_BYTES = 20_000
_DIVISOR = 3


class Shrinker:
    """Makes smaller images in memory, for a gateway that answers 413 and states no limit."""

    def __init__(self, read_blob: Callable[[str], bytes]) -> None:
        self._read_blob = read_blob
        self._copies: dict[Image, Image] = {}
        self._data: dict[str, bytes] = {}

    def shrink(self, images: Sequence[Image]) -> list[Image]:
        """Cut the largest to a third and the others to that size. Return those that were cut."""
        sizes = {image: len(self.read(self._copies.get(image, image))) for image in images}
        from kodik_cli.media.images import fit_image

        limit = max(sizes.values(), default=0) // _DIVISOR
        shrunk = []
        for image in (image for image, size in sizes.items() if _LEAST_BYTES <= limit < size):
            picture = fit_image(self._read_blob(image.digest), image.media_type, limit)
            if len(picture.data) <= limit:
                copy = Image(f"{image.digest}-{limit}", picture.media_type, image.name)
                self._data[copy.digest], self._copies[image] = picture.data, copy
                shrunk.append(image)
        return shrunk

    def apply(self, message: Message) -> Message:
        if not self._copies or isinstance(message, AssistantMessage) or not message.images:
            return message
        return replace(message, images=tuple(self._copies.get(one, one) for one in message.images))

    def read(self, image: Image) -> bytes:
        return self._data.get(image.digest) or self._read_blob(image.digest)


@lru_cache(maxsize=4)
def _encoder_for(api: Api, model: str, *differences: tuple[str, ...]) -> BodyEncoder:
    """Return the model's encoder, in which a turn finds what the one before it has encoded."""
    return BodyEncoder(wire_of(api))


class HttpModel:
    """Talks to a model over HTTP. Threads may share it."""

    def __init__(
        self,
        name: str,
        client: Client,
        facts: ModelFacts,
        blobs: BlobStore,
        stall_timeout: float,
        *,
        reconnect: Callable[[CancelToken, Emit], Client] | None = None,
        remember_window: Callable[[int], None] | None = None,
        lessons_file: Path | None = None,
    ) -> None:
        """Set it up. `reconnect` runs before every attempt, for a server that comes and goes."""
        self.name = name
        self.window = facts.window
        self.vision = facts.vision
        self.writes_patches = family_of(facts.model or client.model).writes_patches
        self.lessons = load_lessons(lessons_file)
        self._client = client
        self._facts = facts
        self._blobs = blobs
        self._stall_timeout = stall_timeout
        self._reconnect = reconnect
        self._remember_window = remember_window
        self._lessons_file = lessons_file
        self._wire = wire_of(client.endpoint.api)
        host = urlsplit(client.endpoint.base_url).hostname
        self._issuer = f"{client.endpoint.api} {host} {name}"
        self._needs_price = False
        self._refused_images: set[str] = set()
        self._shrinker = Shrinker(blobs.get)
        self._base64_of = lru_cache(maxsize=32)(self._read_image)

    @property
    def endpoint(self) -> Endpoint:
        return self._client.endpoint

    def wire_body(self, request: Request) -> Json:
        return body_of(self._wire, *self._fitted(self._fitting(request)))

    def complete(self, request: Request, cancel: CancelToken, emit: Emit) -> Reply:
        fitting = self._fitting(request)
        self._tell_of_level(request.reasoning, fitting, emit)
        readers: list[ReplyReader] = []
        try:
            reader = self._client.retrying(
                lambda: self._attempt(fitting, readers, cancel, emit), cancel, emit
            )
        except (Refusal, NetworkError) as failure:
            explanation = self._client.explain(failure, cancel)
            if isinstance(failure, Refusal) and failure.is_overflow:
                self._shrink_window(failure)
                raise ContextOverflowError(explanation) from None
            error = kind_of(failure)(explanation)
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
        endpoint = self.endpoint
        self._needs_price = not (
            self._facts.rates or self._reconnect or endpoint.preset.self_hosted
        )
        if (
            self._needs_price
            and endpoint.preset.default_model
            and endpoint.provider != "openrouter"
        ):
            raise self._unpriced()

    def _unpriced(self) -> UsageError:
        name = self.endpoint.provider or "NAME"
        return UsageError(
            f"The price of {self.name} is unknown, so --max-cost cannot be held. Use --max-tokens, "
            "or state the dollars for a million tokens:\n"
            f"kodik config set providers.{name}.price '{{input = 3, output = 15}}'"
            + (
                ""
                if self.endpoint.provider
                else "\nThat provider then takes the place of base_url."
            )
        )

    def _usage_of(self, reader: ReplyReader) -> Usage:
        usage, rates = reader.usage, self._facts.rates
        if rates and (usage.cost is None or self.endpoint.own.price):
            return replace(usage, cost=cost_of(usage, reader.cache_writes, rates))
        return usage

    def keep(self, lessons: Lessons) -> None:
        if lessons != self.lessons:
            self.lessons = lessons
            if self._lessons_file:
                save_lessons(self._lessons_file, lessons)

    def _fitting(self, request: Request) -> Fitting:
        facts = replace(self._facts, window=self.window)
        return Fitting(request, self._client, facts, self.lessons, self._issuer)

    def _fitted(self, fitting: Fitting) -> tuple[Request, Target]:
        request, target = fitting.fitted(self._can_show, self._base64_of)
        return replace(request, messages=tuple(map(self._shrinker.apply, request.messages))), target

    def _tell_of_level(self, wanted: str | None, fitting: Fitting, emit: Emit) -> None:
        if wanted not in (fitting.level, fitting.lessons.lacking_level):
            fitting.lessons = replace(fitting.lessons, lacking_level=wanted)
            instead = f"it gets {fitting.level}" if fitting.level else "kodik sends no level"
            emit(Notice(f"{self.name} lacks the reasoning level {wanted}, so {instead}."))

    def _attempt(
        self, fitting: Fitting, readers: list[ReplyReader], cancel: CancelToken, emit: Emit
    ) -> ReplyReader:
        if self._reconnect:
            self._client = self._reconnect(cancel, emit)
        request, target = self._fitted(fitting)
        has_notes = self.endpoint.api == "messages" and target.has_notes
        in_thought = fitting.lessons.starts_in_thought
        reader = self._wire.Reader(emit, in_thought=in_thought, has_notes=has_notes)
        readers.append(reader)
        encoder = _encoder_for(self.endpoint.api, self.name, target.quirks, target.refused)
        content = encoder.encode(request, target)
        try:
            self._client.stream(self._wire.PATH, content, reader, cancel, self._stall_timeout)
        except Refusal as refusal:
            remedy = fitting.give_way(refusal, request, target)
            if not (remedy := remedy or self._give_up_images(refusal, fitting.request)):
                raise
            emit(Notice(f"{self._client.cause(refusal)} Retrying {remedy}.", "retry"))
            return self._attempt(fitting, readers, cancel, emit)
        return reader

    def _give_up_images(self, refusal: Refusal, request: Request) -> str | None:
        """Stop sending a refused image, which the history would otherwise repeat for ever."""
        messages = (one for one in request.messages if not isinstance(one, AssistantMessage))
        images = [image for one in messages for image in one.images if self._can_show(image)]
        is_too_large = refusal.status == 413 and not refusal.exceeds_allowance
        if is_too_large and (shrunk := self._shrinker.shrink(images)):
            return f"with {', '.join(image.name for image in shrunk)} made smaller"
        if not (images and refusal.blames_image):
            return None
        # Servers do not say which, but size is the usual cause. After that guess, all must go.
        if not self._refused_images:
            images = [max(images, key=lambda one: self._blobs.path(one.digest).stat().st_size)]
        self._refused_images.update(image.digest for image in images)
        return f"without {', '.join(image.name for image in images)}"

    def _can_show(self, image: Image) -> bool:
        is_welcome = self.vision and image.digest not in self._refused_images
        return is_welcome and self._blobs.path(image.digest).exists()

    def _read_image(self, image: Image) -> str:
        return b64encode(self._shrinker.read(image)).decode()

    def _shrink_window(self, refusal: Refusal) -> None:
        stated = refusal.stated_window
        if stated and stated < self.window:
            self.window = stated
            # An account's allowance is no fact about the model, and may be raised today.
            if self._remember_window and not refusal.exceeds_allowance:
                self._remember_window(stated)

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
