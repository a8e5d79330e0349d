"""Fitting a conversation to what one model takes, and fitting it again after each refusal."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from kodik_cli.atomic import write_atomically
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
from kodik_cli.providers.client import Client
from kodik_cli.providers.facts import ModelFacts
from kodik_cli.providers.families import family_of
from kodik_cli.providers.refusals import Refusal
from kodik_cli.providers.wire.base import Json, Target, Wire, body_of, encode, has, wire_of
from kodik_cli.values import value

WithImages = TypeVar("WithImages", UserMessage, ToolMessage)

# Servers are upgraded and accounts verified, so a refusal does not stand for ever.
_FRESH_SECONDS = 7 * 24 * 3600

_USUAL_OUTPUT = 16_384
_LONGEST_OUTPUT = 128_000
# A router holds back credit for the whole limit, so it gets less than a model could write.
_ROUTED_OUTPUT = 32_000
# With less than this, a reply is seldom of use.
_LEAST_OUTPUT = 1024
# Each remedy changes the request, but a server may name a new fault for ever.
_MAX_REMEDIES = 12


def sendable(
    messages: Iterable[Message],
    *,
    issuer: str | None,
    short_ids: bool,
    can_show: Callable[[Image], bool],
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
        elif isinstance(message, UserMessage):
            yield _with_content(message, can_show)
        else:
            name = renamed.get(message.call_id, message.call_id)
            result = message if name == message.call_id else replace(message, call_id=name)
            yield _with_content(result, can_show)


def with_new_ids(calls: list[ToolCall], history: Iterable[Message]) -> tuple[ToolCall, ...]:
    """Give calls ids of their own. Some servers give none, or count from zero in every reply."""
    used = {"", *(message.call_id for message in history if isinstance(message, ToolMessage))}
    named = []
    for call in calls:
        named.append(replace(call, id=f"call_{os.urandom(8).hex()}") if call.id in used else call)
        used.add(call.id)
    return tuple(named)


def _with_content(message: WithImages, can_show: Callable[[Image], bool]) -> WithImages:
    if not message.images and message.text.strip():
        return message
    shown = tuple(filter(can_show, message.images))
    notes: list[str] = [
        f"[The image {one.name} cannot be shown.]" for one in message.images if one not in shown
    ]
    text = "\n".join([message.text, *notes] if message.text.strip() else notes)
    return replace(message, text=text or ("(image)" if shown else "(empty)"), images=shown)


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


def load_lessons(file: Path | None) -> Lessons:
    with suppress(OSError, ValueError, TypeError):
        if file and time.time() - file.stat().st_mtime < _FRESH_SECONDS:
            return Lessons(**json.loads(file.read_bytes()))
    return Lessons()


def save_lessons(file: Path, lessons: Lessons) -> None:
    with suppress(OSError):
        write_atomically(file, json.dumps(vars(lessons)).encode(), durable=False)


def nearest_level(wanted: str | None, levels: str | None) -> str | None:
    """Return the nearest level, the higher of two, or None for a model that has no levels."""
    if wanted not in EFFORTS or levels is None:
        return wanted
    place = EFFORTS.index(wanted)
    offered = [level for level in reversed(EFFORTS) if level in levels.split()]
    return min(offered, key=lambda level: abs(EFFORTS.index(level) - place), default=None)


def levels_left(refusal: Refusal, sent: str, levels: str | None) -> str | None:
    """Return the levels left after one was refused, or None if something else was refused."""
    if not refusal.objects_to(r"\w*effort|reasoning|think\w*"):
        return None
    # "None" is Python's word in a validation error, and no level.
    words = set(re.findall(r"\w+", refusal.wording))
    named = [level for level in EFFORTS if level in words or level.upper() in words]
    if not named:
        return None
    known = EFFORTS if levels is None else levels.split()
    others = [level for level in named if level != sent]
    return " ".join(others or [level for level in known if level != sent])


def refused_parameter(
    refusal: Refusal, body: Json, optional: Mapping[str, str], own: Json
) -> str | None:
    """Find the refused path by servers' words for it in `optional`. It is never one of `own`."""
    for path, words in optional.items():
        if refusal.objects_to(words) and has(body, path) and not has(own, path):
            return path
    return None


class Fitting:
    def __init__(
        self, request: Request, client: Client, facts: ModelFacts, lessons: Lessons, issuer: str
    ) -> None:
        self.lessons = lessons
        self.issuer = _issuer_in(request.messages, issuer)
        self.dropped_reasoning = False
        self.request = request
        self._client = client
        self._facts = facts
        self._family = family_of(facts.model or client.model)
        self._affordable: int | None = None
        self._remedies = 0
        self._refused_levels: set[str | None] = set()
        # Ollama's, which kodik chooses.
        self.window = facts.window
        if client.endpoint.api == "ollama":
            from kodik_cli.providers.discovery import Windows, window_for

            least = facts.least_window or facts.window
            self.window = window_for(request, Windows(least, facts.window))

    @property
    def level(self) -> str | None:
        return nearest_level(self.request.reasoning, self._levels)

    def fitted(
        self, can_show: Callable[[Image], bool], base64_of: Callable[[Image], str]
    ) -> tuple[Request, Target]:
        endpoint = self._client.endpoint
        quirks = endpoint.preset.quirks
        messages = sendable(
            self.request.messages,
            issuer=self.issuer,
            short_ids="short_ids" in quirks,
            can_show=can_show,
        )
        target = Target(
            self._client.model,
            quirks,
            self._max_output,
            base64_of,
            self._family,
            self.window,
            tuple(self.lessons.refused),
            endpoint.own.body,
        )
        return replace(self.request, messages=tuple(messages), reasoning=self.level), target

    def give_way(self, refusal: Refusal, request: Request, target: Target) -> str | None:
        """Change what the refusal objects to, and say how. None if nothing can be changed."""
        self._remedies += 1
        if self._remedies > _MAX_REMEDIES:
            return None
        if refusal.is_overflow:
            return self._widen()
        return (
            self._drop_reasoning(refusal)
            or self._lower_output(refusal)
            or self._change_level(refusal)
            or self._drop_parameter(refusal, request, target)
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
        endpoint, facts = self._client.endpoint, self._facts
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
        self.issuer = f"{_first_name(self.issuer)}\n{os.urandom(4).hex()}"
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
        if not (sent := self.level) or (left := levels_left(refusal, sent, self._levels)) is None:
            return None
        self._refused_levels.add(sent)
        levels = " ".join(level for level in left.split() if level not in self._refused_levels)
        self.lessons = replace(self.lessons, levels=levels, lacking_level=self.request.reasoning)
        return f"with the reasoning level {self.level}" if self.level else "with no reasoning level"

    def _drop_parameter(self, refusal: Refusal, request: Request, target: Target) -> str | None:
        wire = wire_of(self._client.endpoint.api)
        body = body_of(wire, request, target)
        if not (path := refused_parameter(refusal, body, wire.OPTIONAL, target.extra or {})):
            return None
        self.lessons = replace(self.lessons, refused=[*self.lessons.refused, path])
        return f"without {path}"


def _first_name(issuer: str) -> str:
    return issuer.partition("\n")[0]


def _issuer_in(messages: Iterable[Message], issuer: str) -> str:
    """Return the name under which this model signed last."""
    for message in messages:
        replay = message.replay if isinstance(message, AssistantMessage) else None
        if replay and _first_name(replay.issuer) == _first_name(issuer):
            issuer = replay.issuer
    return issuer
