"""What the protocols have in common: changing a body, parsing a stream and reading a reply."""

import json
import re
import time
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any, NoReturn, Protocol, cast

from kodik_cli.codec import TooDeepError, load_json
from kodik_cli.errors import ProviderError
from kodik_cli.events import CallGrowing, Emit, Reasoning, Text
from kodik_cli.messages import AssistantMessage, Image, Request, StopReason, ToolCall, Usage
from kodik_cli.profile.settings import Api
from kodik_cli.providers.families import Family
from kodik_cli.providers.presets import Quirk
from kodik_cli.providers.refusals import Refusal
from kodik_cli.providers.wire.think import ThinkSplitter
from kodik_cli.text import valid_unicode
from kodik_cli.values import value

_LONGEST_EVENT = 64 * 1024 * 1024
_MAX_STRAY_BYTES = 1024 * 1024
_REPORTED_CHARACTERS = 400
# In the unfinished JSON of a call: a path as an argument, or as the heading of a patch.
_NAMED_FILE = r'(?:path"\s*:\s*"|\*\*\* (?:Add|Update) File: )([^"\\]+)["\\]'

Json = dict[str, Any]

# Some 250,000 tokens, which is twice what the largest models will write.
LONGEST_REPLY = 1_000_000
CACHED = {"cache_control": {"type": "ephemeral"}}


def without(document: Any, path: str) -> Any:
    """Leave out a path such as `input.status`, in a copy: parts of a body belong to records."""
    name, _, rest = path.partition(".")
    if isinstance(document, list):
        return [without(item, path) for item in document]
    if not (isinstance(document, dict) and name in document):
        return document
    if rest:
        return document | {name: without(document[name], rest)}
    return {key: value for key, value in document.items() if key != name}


def merged(document: Any, extra: Any) -> Any:
    """Merge objects member by member, and replace anything else."""
    if not (isinstance(document, dict) and isinstance(extra, dict)):
        return extra
    return document | {name: merged(document.get(name), value) for name, value in extra.items()}


class EventParser:
    """Yields each event's data. Its name is not needed: every protocol repeats it there."""

    def __init__(self, *, has_bare_lines: bool = False) -> None:
        self._has_bare_lines = has_bare_lines
        # Lines that belong to no event: the whole body, when it is not a stream after all.
        self.stray = bytearray()
        self._unfinished = bytearray()
        self._data = bytearray()
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in chunk.splitlines(keepends=True):
            self._unfinished += piece
            if piece.endswith((b"\n", b"\r")):
                events += self._take_line()
        if len(self._unfinished) + len(self._data) > _LONGEST_EVENT:
            raise ProviderError("The server sent an event of over 64 MB, which is no reply.")
        return events

    def end(self) -> list[bytes]:
        """Return the last event, when the server left out the blank line after it."""
        return self._take_line() + self._take_line()

    def _take_line(self) -> list[bytes]:
        line = bytes(self._unfinished).rstrip(b"\r\n").removeprefix(BOM_UTF8)
        self._unfinished.clear()
        if self._has_bare_lines and line.startswith(b"{"):
            return [line]
        name, _, value = line.partition(b":")
        if not line:
            data = bytes(self._data).strip()
            self._data.clear()
            return [data] if data else []
        if name == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
        elif name not in (b"", b"event", b"id", b"retry") and len(self.stray) < _MAX_STRAY_BYTES:
            self.stray += line + b"\n"
        return []


@value
class Target:
    """Describes the model that a request is written for."""

    model: str
    quirks: tuple[Quirk, ...]
    max_output: int | None
    base64_of: Callable[[Image], str]
    family: Family = Family()
    window: int = 0
    # The optional parameters that its server has refused, and the user's own `body`.
    refused: tuple[str, ...] = ()
    extra: Json | None = None

    @property
    def has_notes(self) -> bool:
        """Tell whether the model is asked for its notes between calls."""
        is_free = not {"thinking", "thinking.display"} & {*self.refused, *(self.extra or ())}
        return self.family.writes_notes and is_free

    def data_url(self, image: Image) -> str:
        return f"data:{image.media_type};base64,{self.base64_of(image)}"


class ReplyReader(ABC):
    """Gathers one reply, passing its text on as it comes."""

    # The stream has one JSON object on each line, and nothing around it.
    has_bare_lines = False

    def __init__(self, emit: Emit, *, in_thought: bool = False, has_notes: bool = False) -> None:
        self.has_notes = has_notes
        self.tags = ThinkSplitter(
            lambda text: emit(Text(text)), lambda text: emit(Reasoning(text)), in_thought
        )
        self.has_text = False
        self.usage = Usage()
        # Inside `usage.input_tokens`, but priced apart.
        self.cache_writes = 0
        # None until the server has said why the reply ended.
        self.stop: StopReason | None = None
        # The last event of the stream has come.
        self.ended = False
        self.is_ollama = False
        self.has_events = False
        # Counts the pieces of the reply that were more than white space.
        self.progress = 0
        # Until then a ping is progress too: the model is writing what the server does not show.
        self.works_until = 0.0
        self._length = 0
        self._growing, self._unreported = CallGrowing("", 1), ""
        self._emit = emit
        self._parser = EventParser(has_bare_lines=self.has_bare_lines)
        self.begin()

    @property
    def text(self) -> str:
        return self.tags.text

    @property
    def stray(self) -> bytes:
        return bytes(self._parser.stray)

    @abstractmethod
    def begin(self) -> None:
        """Set up what the protocol gathers."""

    @abstractmethod
    def calls(self) -> list[ToolCall]: ...

    @abstractmethod
    def replay(self) -> Any:
        """Return what the server must get back with this reply, or something false."""

    @abstractmethod
    def read_event(self, event: Json) -> None: ...

    def feed(self, chunk: bytes) -> None:
        self._read_all(self._parser.feed(chunk))

    def end(self) -> None:
        self._read_all(self._parser.end())
        # An error, or a whole reply, may come as plain JSON with status 200.
        if not self.ended and (stray := self.stray.removeprefix(b"error: ")).startswith(b"{"):
            self._read_all([stray])
        self.tags.end(is_answer=self.stop != "length" and not self.calls())

    def read_usage(self, usage: Json, input_name: str, output_name: str) -> None:
        """Read the counts in OpenAI's form, whose two protocols only name them differently."""
        details = usage.get(f"{input_name}_details") or {}
        read = int(usage.get(input_name) or 0)
        # Gemini and xAI count thinking only in the total.
        rest = int(usage.get("total_tokens") or 0) - read if read else 0
        written = max(int(usage.get(output_name) or 0), rest)
        cached = int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
        self.cache_writes = int(details.get("cache_write_tokens") or 0)
        self.usage = Usage(read, written, cached, _stated_cost(usage))

    def count(self, piece: str) -> None:
        """Count all that the model writes, so that neither a stall nor a loop goes unseen."""
        self.progress += bool(piece.strip())
        self._length += len(piece)
        if self._length > LONGEST_REPLY:
            raise ProviderError(
                f"The reply was still going on after {LONGEST_REPLY:,} characters, so kodik cut it "
                "off.\nThe model may be repeating itself. Try again, or choose another with -m."
            )

    def write_call(self, piece: str) -> None:
        """Count a piece of a call, and tell now and then how far a long one has come."""
        self.count(piece)
        self._unreported += piece
        if len(self._unreported) >= _REPORTED_CHARACTERS:
            *earlier, text = re.split(_NAMED_FILE, self._unreported)
            old = CallGrowing(valid_unicode(earlier[-1]), 1) if earlier else self._growing
            self._growing = CallGrowing(old.path, old.lines + text.count("\\n"))
            # The unfinished line may hold the start of a file's name.
            self._unreported = text.rpartition("\\n")[2][-_REPORTED_CHARACTERS // 2 :]
            self._emit(self._growing)

    def say(self, text: str | None) -> None:
        if text:
            self.count(text)
            self.has_text = True
            self.tags.feed(valid_unicode(text))

    def think(self, text: str | None) -> None:
        if text:
            self.count(text)
            self._emit(Reasoning(valid_unicode(text)))

    def _read_all(self, events: Iterable[bytes]) -> None:
        for data in events:
            if self.ended:
                return
            if data == b"[DONE]":
                self.ended = True
                continue
            try:
                event = load_json(data.decode(errors="replace"), strict=False)
                if event.get("error") or "error" in (event.get("type"), event.get("object")):
                    raise Refusal(event)
                if event.get("type") not in ("ping", "keepalive"):
                    self.has_events = True
                    self.read_event(event)
                else:
                    self.progress += time.monotonic() < self.works_until
            except TooDeepError as error:
                raise ProviderError(f"kodik cannot read an event of the reply: {error}.") from None
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
                shown = data[:2000].decode(errors="replace")
                raise Refusal(f"an event that kodik cannot read: {shown}") from error


class Wire(Protocol):
    """Says what each protocol's module has."""

    PATH: str
    # The member of the body that lists the conversation.
    HISTORY: str
    # What a request can do without, with the words by which a refusal names it. Parts come first.
    OPTIONAL: dict[str, str]
    Reader: type[ReplyReader]

    def build_body(self, request: Request, target: Target) -> Json: ...


def wire_of(api: Api) -> Wire:
    return cast(Wire, import_module(f"kodik_cli.providers.wire.{api}"))


def body_of(wire: Wire, request: Request, target: Target) -> Json:
    body = wire.build_body(request, target)
    for path in target.refused:
        body = without(body, path)
    return merged(body, target.extra) if target.extra else body


def _stated_cost(usage: Json) -> float | None:
    """Return the stated cost. With the user's vendor key, OpenRouter's `cost` is only its fee."""
    cost = usage.get("cost")
    if not isinstance(cost, int | float):
        return None
    if usage.get("is_byok", not cost):
        details = usage.get("cost_details") or {}
        parts = (part or 0 for name, part in details.items() if name.startswith("upstream_"))
        cost += details.get("upstream_inference_cost") or sum(parts)
    return float(cost)


def layout(
    message: AssistantMessage, call_type: str, text_of: Callable[[Json], str], said: Json
) -> Iterator[tuple[Json, ToolCall | None]]:
    """Yield a reply's parts as they came, or else `said` and the calls. A call's is a stub."""
    parts = message.replay.data if message.replay else []
    stubs = sum(part["type"] == call_type for part in parts)
    if (stubs, "".join(map(text_of, parts))) != (len(message.calls), message.text):
        parts = [said] if message.text.strip() else []
        parts += [{"type": call_type}] * len(message.calls)
    calls = iter(message.calls)
    return ((part, next(calls) if part["type"] == call_type else None) for part in parts)


def typed(part: Json) -> Json:
    """Check a part of a reply as it arrives, while a fault is still the server's to answer for."""
    if not isinstance(part["type"], str):
        raise TypeError(part)
    return part


def extend(part: Json, field: str, piece: str) -> None:
    """Append a piece. Taken out of its dictionary, the text grows in place with no copy."""
    text = part.pop(field, None) or ""
    text += piece
    part[field] = text


def encode(body: Json | list[Json]) -> bytes:
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"), check_circular=False)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return valid_unicode(text).encode()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def parse_arguments(call: ToolCall, *, strict: bool = False) -> Json | None:
    """Return the arguments, or None if they are broken, which servers refuse in a history."""
    try:
        arguments = load_json(call.arguments, parse_constant=_refuse_constant, strict=strict)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def arguments_text(arguments: object) -> str:
    """Return the arguments as JSON, for which some servers send the object."""
    if isinstance(arguments, str):
        return arguments or "{}"
    return json.dumps(arguments or {}, ensure_ascii=False)


def call_of(call_id: object, name: object, arguments: object) -> ToolCall:
    return ToolCall(str(call_id or ""), str(name or ""), arguments_text(arguments))


def valid_arguments(call: ToolCall) -> str:
    """Return the arguments as strict JSON. A raw newline runs here, but servers refuse it."""
    if parse_arguments(call, strict=True) is not None:
        return call.arguments
    return arguments_text(parse_arguments(call))
