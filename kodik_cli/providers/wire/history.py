"""Making a conversation fit to send, whichever models took part in it."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from kodik_cli.messages import (
    AssistantMessage,
    Image,
    Message,
    Request,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from kodik_cli.providers.wire.base import Target, Wire, body_of, encode

WithImages = TypeVar("WithImages", UserMessage, ToolMessage)


def sendable(
    messages: Iterable[Message],
    *,
    issuer: str | None,
    short_ids: bool,
    can_show: Callable[[Image], bool],
) -> Iterator[Message]:
    """No empty message, illegal id, foreign reasoning or image that the model cannot take.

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
        elif (name := renamed.get(message.call_id, message.call_id)) != message.call_id:
            yield _with_content(replace(message, call_id=name), can_show)
        else:
            yield _with_content(message, can_show)


def with_new_ids(calls: list[ToolCall], history: Iterable[Message]) -> tuple[ToolCall, ...]:
    """Some servers give calls no id, or number them from zero in every reply."""
    if not calls:
        return ()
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
    """Threads may share one: another conversation's history is only a miss."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._kept: tuple[tuple[Message, ...], bytes] = ((), b"")

    def encode(self, request: Request, target: Target) -> bytes:
        """The JSON of `body_of`."""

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
    """No wire joins messages across a reply, or marks one before the last reply but one."""
    places = reversed(range(len(messages)))
    replies = (place for place in places if isinstance(messages[place], AssistantMessage))
    return next(islice(replies, 1, None), 0)


def _joined(*parts: bytes) -> bytes:
    return b",".join(filter(None, parts))
