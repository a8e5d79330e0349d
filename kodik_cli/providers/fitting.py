"""Fitting a conversation to what one model takes, and fitting it again after each refusal."""

import hashlib
import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from urllib.parse import urlsplit

from kodik_cli.messages import (
    AssistantMessage,
    Image,
    Message,
    Request,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from kodik_cli.options import EFFORTS
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.providers.client import Client
from kodik_cli.providers.facts import Lessons
from kodik_cli.providers.families import ModelFacts, family_of
from kodik_cli.providers.refusals import Refusal
from kodik_cli.providers.wire.base import Target, Wire, body_of, encode, wire_of, without

_USUAL_OUTPUT = 16_384
_LONGEST_OUTPUT = 128_000
# A router holds back credit for the whole limit, so it gets less than a model could write.
_ROUTED_OUTPUT = 32_000
# With less than this, a reply is seldom of use.
_LEAST_OUTPUT = 1024
# Each remedy changes the request, but a server may name a new fault for ever.
_MAX_REMEDIES = 12
# Below this an image is no longer worth sending, and is hardly what a gateway objects to.
_LEAST_IMAGE_BYTES = 20_000
# For an estimate of the window that a request needs.
_REPLY_TOKENS = 8192
_IMAGE_TOKENS = 1500
_BYTES_PER_TOKEN = 3


class Images:
    """What a model gets of the history's images, which would repeat a refused one for ever."""

    def __init__(self, blobs: BlobStore) -> None:
        self.base64_of = lru_cache(maxsize=32)(lambda image: b64encode(self.read(image)).decode())
        self._blobs = blobs
        self._refused: set[str] = set()
        # The smaller copies are only in memory.
        self._copies: dict[Image, Image] = {}
        self._data: dict[str, bytes] = {}

    def shown(self, image: Image) -> Image | None:
        can_show = image.digest not in self._refused and self._blobs.path(image.digest).exists()
        return self._copies.get(image, image) if can_show else None

    def read(self, image: Image) -> bytes:
        return self._data.get(image.digest) or self._blobs.get(image.digest)

    def give_way(self, refusal: Refusal, images: list[Image]) -> str | None:
        images = list(filter(self.shown, images))
        is_too_large = refusal.status == 413 and not refusal.exceeds_allowance
        if is_too_large and (shrunk := self.shrink(images)):
            return f"with {', '.join(image.name for image in shrunk)} made smaller"
        if not (images and refusal.blames_image):
            return None
        # Servers do not say which, but size is the usual cause. After that guess, all must go.
        if not self._refused:
            images = [max(images, key=lambda one: self._blobs.path(one.digest).stat().st_size)]
        self._refused.update(image.digest for image in images)
        return f"without {', '.join(image.name for image in images)}"

    def shrink(self, images: list[Image]) -> list[Image]:
        """Cut the largest to a third and the others to that size, since a 413 states no limit."""
        from kodik_cli.media.images import fit_image

        sizes = {image: len(self.read(self._copies.get(image, image))) for image in images}
        limit, shrunk = max(sizes.values(), default=0) // 3, []
        for image in (image for image, size in sizes.items() if _LEAST_IMAGE_BYTES <= limit < size):
            picture = fit_image(self.read(image), image.media_type, limit)
            if len(picture.data) <= limit:
                copy = Image(f"{image.digest}-{limit}", picture.media_type, image.name)
                self._data[copy.digest], self._copies[image] = picture.data, copy
                shrunk.append(image)
        return shrunk


def _sendable(
    messages: Iterable[Message], issuer: str, images: Images | None, *, short_ids: bool
) -> Iterator[Message]:
    """Leave out empty messages, illegal ids, foreign reasoning and images that cannot be taken.

    Each message depends only on those before it, so a longer history keeps its prefix.
    """
    is_legal = re.compile("[A-Za-z0-9]{9}" if short_ids else "[A-Za-z0-9_-]{1,40}").fullmatch
    used: set[str] = set()
    renamed: dict[str, str] = {}

    def with_legal_id(call: ToolCall) -> ToolCall:
        name = call.id
        while name in used or not is_legal(name):
            name = hashlib.sha256(f"{name!a}{len(used)}".encode()).hexdigest()[:9]
        used.add(name)
        renamed[call.id] = name
        return call if name == call.id else replace(call, id=name)

    for message in messages:
        if isinstance(message, AssistantMessage):
            replay = message.replay if message.replay and message.replay.issuer == issuer else None
            if message.calls or message.text.strip():
                calls = tuple(map(with_legal_id, message.calls))
                is_same = calls == message.calls and replay is message.replay
                yield message if is_same else AssistantMessage(message.text, calls, replay)
            continue
        if isinstance(message, ToolMessage):
            name = renamed.get(message.call_id, message.call_id)
            message = message if name == message.call_id else replace(message, call_id=name)
        yield message if message.text.strip() and not message.images else _shown(message, images)


def _shown(message: UserMessage | ToolMessage, images: Images | None) -> Message:
    shown, lines = [], [message.text] if message.text.strip() else []
    for image in message.images:
        if copy := images and images.shown(image):
            shown.append(copy)
        else:
            lines.append(f"[The image {image.name} cannot be shown.]")
    text = "\n".join(lines) or ("(image)" if shown else "(empty)")
    return replace(message, text=text, images=tuple(shown))


def with_new_ids(calls: list[ToolCall], history: Iterable[Message]) -> tuple[ToolCall, ...]:
    """Give calls ids of their own. Some servers give none, or count from zero in every reply."""
    used = {"", *(message.call_id for message in history if isinstance(message, ToolMessage))}
    named = []
    for call in calls:
        named.append(replace(call, id=f"call_{os.urandom(8).hex()}") if call.id in used else call)
        used.add(call.id)
    return tuple(named)


class BodyEncoder:
    """Encodes a growing history once. Threads may share it: another's history is only a miss."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._kept: tuple[tuple[Message, ...], bytes] = ((), b"")

    def encode(self, request: Request, target: Target) -> bytes:
        """Return the JSON of `body_of`."""

        def items(part: tuple[Message, ...], cache_key: str | None = None) -> bytes:
            body = body_of(self._wire, Request("", part, cache_key=cache_key), target)
            return encode(body[self._wire.HISTORY])[1:-1]

        cut = _settled_count(request.messages)
        settled, (known, encoded) = request.messages[:cut], self._kept
        if settled[: len(known)] != known:
            known, encoded = (), b""
        encoded = _joined(encoded, items(settled[len(known) :]))
        self._kept = settled, encoded
        envelope = body_of(self._wire, replace(request, messages=()), target)
        opening = encode(envelope.pop(self._wire.HISTORY))[1:-1]
        history = _joined(opening, encoded, items(request.messages[cut:], request.cache_key))
        return b'%s,"%s":[%s]}' % (encode(envelope)[:-1], self._wire.HISTORY.encode(), history)


def _settled_count(messages: tuple[Message, ...]) -> int:
    """Count the messages before the last reply but one, which no wire joins or marks anew."""
    places = reversed(range(len(messages)))
    replies = (place for place in places if isinstance(messages[place], AssistantMessage))
    return next(islice(replies, 1, None), 0)


def _joined(*parts: bytes) -> bytes:
    return b",".join(filter(None, parts))


def nearest_level(wanted: str | None, levels: str | None) -> str | None:
    """Return the nearest level, the higher of two, or None for a model that has no levels."""
    if wanted not in EFFORTS or levels is None:
        return wanted
    place = EFFORTS.index(wanted)
    offered = [level for level in reversed(EFFORTS) if level in levels.split()]
    return min(offered, key=lambda level: abs(EFFORTS.index(level) - place), default=None)


class Fitting:
    def __init__(
        self, request: Request, client: Client, facts: ModelFacts, lessons: Lessons, images: Images
    ) -> None:
        self.lessons = lessons
        self.dropped_reasoning = False
        self._request = request
        self._model, self._endpoint = client.model, client.endpoint
        self._facts = facts
        self._images = images
        self._family = family_of(facts.model or client.model)
        self._affordable: int | None = None
        self._remedies = 0
        self._refused_levels: set[str | None] = set()
        host = urlsplit(self._endpoint.base_url).hostname
        self._signer = f"{self._endpoint.api} {host} {client.name}"
        # The name under which this model signed last.
        self.issuer = self._signer
        for message in request.messages:
            replay = message.replay if isinstance(message, AssistantMessage) else None
            if replay and replay.issuer.partition("\n")[0] == self._signer:
                self.issuer = replay.issuer
        # Ollama's, which kodik chooses.
        is_chosen = self._endpoint.api == "ollama"
        self.window = _window_for(request, facts) if is_chosen else facts.window

    @property
    def level(self) -> str | None:
        return nearest_level(self._request.reasoning, self._levels)

    def fitted(self) -> tuple[Request, Target]:
        quirks, images = self._endpoint.preset.quirks, self._images if self._facts.vision else None
        history = self._request.messages
        messages = _sendable(history, self.issuer, images, short_ids="short_ids" in quirks)
        target = Target(
            self._model,
            quirks,
            self._max_output,
            self._images.base64_of,
            self._family,
            self.window,
            tuple(self.lessons.refused),
            self._endpoint.own.body,
        )
        return replace(self._request, messages=tuple(messages), reasoning=self.level), target

    def give_way(self, refusal: Refusal) -> str | None:
        """Change what the refusal objects to, and say how. None if nothing can be changed."""
        self._remedies += 1
        remedy = self._change_request(refusal) if self._remedies <= _MAX_REMEDIES else None
        if remedy or not self._facts.vision:
            return remedy
        messages = (one for one in self._request.messages if not isinstance(one, AssistantMessage))
        return self._images.give_way(refusal, [image for one in messages for image in one.images])

    def _change_request(self, refusal: Refusal) -> str | None:
        if refusal.is_overflow:
            return self._widen()
        return (
            self._drop_reasoning(refusal)
            or self._lower_output(refusal)
            or self._change_level(refusal)
            or self._drop_parameter(refusal)
        )

    @property
    def _levels(self) -> str | None:
        sources = (self.lessons, self._facts, self._family)
        return next((each.levels for each in sources if each.levels is not None), None)

    @property
    def _max_output(self) -> int | None:
        """Return the limit on output, or None to leave it to the server."""
        wanted = self._facts.chosen_output or self._usual_output()
        limits = (wanted, wanted and self._facts.max_output, self.lessons.max_output)
        return min(filter(None, (*limits, self._affordable)), default=None)

    def _usual_output(self) -> int | None:
        endpoint, facts = self._endpoint, self._facts
        # Most servers want room in the window for the whole limit. Claude stops when it is full.
        share = facts.window // 4
        if endpoint.api != "messages":
            return min(_ROUTED_OUTPUT, share) if "output_limit" in endpoint.preset.quirks else None
        most = min(facts.max_output or self._family.max_output or _USUAL_OUTPUT, _LONGEST_OUTPUT)
        return most if self._family.thinking == "default" else min(most, share)

    def _widen(self) -> str | None:
        if self.window >= self._facts.window:
            return None
        self.window = min(self.window * 2, self._facts.window)
        return f"with a window of {self.window:,} tokens"

    def _drop_reasoning(self, refusal: Refusal) -> str | None:
        if self.dropped_reasoning or not refusal.is_stale_reasoning:
            return None
        # Replies are stored with the new name, so later turns too send back only what is newer.
        self.issuer = f"{self._signer}\n{os.urandom(4).hex()}"
        self.dropped_reasoning = True
        return "without the earlier reasoning"

    def _lower_output(self, refusal: Refusal) -> str | None:
        limit = refusal.affordable_output or refusal.stated_output
        if not (limit and _LEAST_OUTPUT <= limit < (self._max_output or limit + 1)):
            return None
        if refusal.affordable_output:
            # Credit comes and goes, so this is not remembered.
            self._affordable = limit
        else:
            self.lessons = replace(self.lessons, max_output=limit)
        return f"with a reply of at most {limit:,} tokens"

    def _change_level(self, refusal: Refusal) -> str | None:
        # "None" is Python's word in a validation error, and no level.
        words, sent = set(re.findall(r"\w+", refusal.wording)), self.level
        named = [level for level in EFFORTS if level in words or level.upper() in words]
        if not (sent and named and refusal.objects_to(r"\w*effort|reasoning|think\w*")):
            return None
        self._refused_levels.add(sent)
        known = EFFORTS if self._levels is None else self._levels.split()
        offered = known if named == [sent] else named
        levels = " ".join(level for level in offered if level not in self._refused_levels)
        self.lessons = replace(self.lessons, levels=levels, lacking_level=self._request.reasoning)
        return f"with the reasoning level {self.level}" if self.level else "with no reasoning level"

    def _drop_parameter(self, refusal: Refusal) -> str | None:
        """Drop one that the body has, and that the user's own `body` did not put there."""
        wire, own = wire_of(self._endpoint.api), self._endpoint.own.body
        body = body_of(wire, *self.fitted())
        for path in (path for path, words in wire.OPTIONAL.items() if refusal.objects_to(words)):
            if without(body, path) != body and without(own, path) == own:
                self.lessons = replace(self.lessons, refused=[*self.lessons.refused, path])
                return f"without {path}"
        return None


def _window_for(request: Request, facts: ModelFacts) -> int:
    """Return a window that holds the request and a reply, if any does."""
    texts = [request.system, *(str(vars(tool)) for tool in request.tools)]
    needed = _REPLY_TOKENS
    for message in request.messages:
        texts.append(message.text)
        if isinstance(message, AssistantMessage):
            texts += (call.arguments for call in message.calls)
        else:
            needed += _IMAGE_TOKENS * len(message.images)
    needed += sum(len(text.encode(errors="replace")) for text in texts) // _BYTES_PER_TOKEN
    window = facts.least_window or facts.window
    while window < needed:
        window *= 2
    return min(window, facts.window)
