"""OpenAI's Chat Completions, as OpenAI and its many imitators speak it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from kodik_cli.events import Notice
from kodik_cli.messages import AssistantMessage, Image, Request, ToolCall, ToolMessage, UserMessage
from kodik_cli.providers.refusals import Refusal
from kodik_cli.providers.wire.base import (
    CACHED,
    Json,
    ReplyReader,
    Target,
    arguments_text,
    extend,
    parse_arguments,
    valid_arguments,
)
from kodik_cli.providers.wire.think import CLOSING, OPENING
from kodik_cli.text import one_line

PATH = "chat/completions"
HISTORY = "messages"
_MARKER = "messages.content.cache_control"
OPTIONAL = {
    "stream_options": r"stream_options|include_usage",
    "reasoning_effort": r"reasoning_?effort|reasoning\.effort|support thinking",
    **{name: name for name in ("prompt_cache_key", "thinking")},
    _MARKER: "cache_control",
    **{name: name for name in ("max_tokens", "max_completion_tokens", "temperature")},
    **{f"messages.{name}": name for name in ("reasoning_content", "reasoning_details")},
    "messages.reasoning": "reasoning",
    "messages.tool_calls.extra_content": "extra_content",
}

# What servers give as the reason why a reply ended.
_ENDS = {"stop", "stop_sequence", "end_turn", "eos", "eos_token"}
_CALLS = {"tool_calls", "function_call", "tool_use"}
_CUTS = {"length", "max_tokens", "model_length", "model_context_window_exceeded"}
_REFUSALS = {"content_filter", "sensitive", "safety", "recitation", "prohibited_content", "refusal"}
# The server gave up halfway, and what came is no reply.
_FAILURES = {"error", "network_error", "insufficient_system_resource", "aborted", "abort"}
_BAD_CALLS = {"function_call_filter", "malformed_function_call"}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class _Call:
    def __init__(self, name: str = "") -> None:
        self.id, self.name = "", name
        self.arguments: list[str] = []
        # What came with it and must go back with it, such as Gemini's signature.
        self.extra: Json | None = None
        # A later fragment had the name too: it may have opened another call to the same tool.
        self.is_named_again = False

    @property
    def is_whole(self) -> bool:
        is_closed = bool(self.arguments) and self.arguments[-1].rstrip().endswith("}")
        return is_closed and parse_arguments(ToolCall("", "", "".join(self.arguments))) is not None

    def same_or_next(self, function: Json) -> "_Call":
        """Tell a new call by a new name or a second object, where index and id do not show it."""
        name, arguments = function.get("name"), function.get("arguments")
        if name and name != self.name:
            return _Call() if self.is_whole or not self.arguments else self
        self.is_named_again |= bool(name)
        opens = arguments and arguments_text(arguments).lstrip().startswith("{")
        return _Call(self.name) if opens and self.is_named_again and self.is_whole else self


def build_body(request: Request, target: Target) -> Json:
    body: Json = {"model": target.model, "stream": True}
    if "no_stream_options" not in target.quirks:
        body["stream_options"] = {"include_usage": True}
    if request.reasoning == "none" and "thinking_switch" in target.quirks:
        body["thinking"] = {"type": "disabled"}
    elif request.reasoning:
        body["reasoning_effort"] = request.reasoning
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if target.max_output:
        # Some servers know only the old name, and OpenAI's reasoning models only the new.
        name = "max_completion_tokens" if "max_tokens" in target.refused else "max_tokens"
        body[name] = target.max_output
    if request.cache_key and "cache_key" in target.quirks:
        body["prompt_cache_key"] = request.cache_key
    if request.tools:
        body["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
    messages = body["messages"] = []
    if request.system:
        messages.append({"role": "system", "content": request.system})
    needs_bridge = "no_user_after_tool" in target.quirks
    for message in _messages(request, target):
        follows_tool = messages and "tool_call_id" in messages[-1]
        if needs_bridge and follows_tool and message["role"] == "user":
            messages.append({"role": "assistant", "content": "I have the results."})
        messages.append(message)
    if request.cache_key and target.family.is_claude and _MARKER not in target.refused:
        _mark_for_cache(messages)
    return body


def _mark_for_cache(messages: list[Json]) -> None:
    """Mark the system prompt, the end of the request before, and the end of this one."""
    replies = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    ends = {len(messages) - 1, *(place - 1 for place in replies[-1:] if place)}
    for place, message in enumerate(messages):
        if message["role"] == "system" or (place in ends and message["role"] != "assistant"):
            content = message["content"]
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            message["content"] = [*parts[:-1], parts[-1] | CACHED]


def _messages(request: Request, target: Target) -> Iterator[Json]:
    for _, run in groupby(request.messages, type):
        # A tool's message takes only text, so its images follow the last result.
        images: list[Image] = []
        for message in run:
            match message:
                case ToolMessage():
                    images += message.images
                    yield {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
                case AssistantMessage():
                    yield _assistant(message, target)
                case UserMessage():
                    yield _user(message.text, message.images, target)
        if images:
            names = ", ".join(image.name for image in images)
            yield _user(f"The images from those results: {names}", images, target)


def _user(text: str, images: Sequence[Image], target: Target) -> Json:
    if not images:
        return {"role": "user", "content": text}
    parts = [{"type": "image_url", "image_url": {"url": target.data_url(one)}} for one in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts]}


def _assistant(message: AssistantMessage, target: Target) -> Json:
    replay = message.replay.data if message.replay else {}
    sent: Json = {"role": "assistant", "content": message.text or None}
    if "always_reasoning" in target.quirks:
        sent["reasoning_content"] = ""
    sent |= replay.get("fields", {})
    if thinking := replay.get("thinking"):
        said = [{"type": "text", "text": message.text}] if message.text else []
        sent["content"] = [thinking, *said]
    elif tagged := replay.get("tagged"):
        sent["content"] = f"{OPENING}{tagged}{CLOSING}\n\n{message.text}"
    if not message.calls:
        return sent
    sent["tool_calls"] = []
    for call in message.calls:
        function = {"name": call.name, "arguments": valid_arguments(call)}
        sent["tool_calls"].append({"id": call.id, "type": "function", "function": function})
    extras = replay.get("extras") or ([_UNSIGNED] if "signed_calls" in target.quirks else ())
    for entry, extra in zip(sent["tool_calls"], extras, strict=False):
        if extra:
            entry["extra_content"] = extra
    return sent


class Reader(ReplyReader):
    def begin(self) -> None:
        # In the order in which they began.
        self._calls: dict[_Call, None] = {}
        self._call_by_id: dict[str, _Call] = {}
        self._call_at: dict[int | None, _Call] = {}
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        # Mistral's, which is a part of the content.
        self._thinking: Json = {}
        self._refused = False

    def calls(self) -> list[ToolCall]:
        named = (call for call in self._calls if call.name)
        return [ToolCall(call.id, call.name, "".join(call.arguments) or "{}") for call in named]

    def replay(self) -> Json:
        # Reasoning goes back in the field that it came in.
        fields: Json = {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        if self._details:
            fields = {"reasoning_details": self._details}
        extras = [call.extra for call in self._calls if call.name]
        thinking = self._thinking.copy()
        if thinking:
            parts = [{"type": "text", "text": thinking.pop("text", "")}]
            thinking |= {"type": "thinking", "thinking": parts}
        # Chat templates keep a tagged thought only while its calls are being answered.
        tagged = extras and self.tags.thought
        kept: Json = {"fields": fields, "extras": any(extras) and extras}
        kept |= {"thinking": thinking, "tagged": tagged}
        return {name: data for name, data in kept.items() if data}

    def end(self) -> None:
        super().end()
        if self.ended and self.stop is None and self.has_events:
            self.stop = "end"

    def read_event(self, event: Json) -> None:
        groq = event.get("x_groq") or {}
        if groq.get("error"):
            raise Refusal(groq)
        self.is_ollama |= event.get("system_fingerprint") == "fp_ollama"
        if usage := event.get("usage") or groq.get("usage"):
            self.read_usage(usage, "prompt_tokens", "completion_tokens")
        for choice in (event.get("choices") or ())[:1]:
            # Gemini puts its own reason after a colon.
            reason = (said := str(choice.get("finish_reason") or "")).partition(":")[0].lower()
            if reason in _FAILURES or reason in _BAD_CALLS or choice.get("error"):
                raise Refusal(choice.get("error") or f"it ended with the reason {said}")
            self._read_delta(choice.get("delta") or choice.get("message") or {})
            if reason and not self.stop and reason not in _ENDS | _CALLS | _CUTS | _REFUSALS:
                text = f"The reply ended with the reason {one_line(said)}, so it may be incomplete."
                self._emit(Notice(text, "warning"))
            if reason in _REFUSALS or (reason and self._refused):
                self.stop = "refusal"
            elif reason:
                self.stop = "length" if reason in _CUTS else self.stop or "end"

    def _read_delta(self, delta: Json) -> None:
        if name := next(filter(delta.get, ("reasoning_content", "reasoning")), None):
            self.think(delta[name])
            self._reasoning.setdefault(name, []).append(delta[name])
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail, is_repeat=name is not None)
        self._read_content(delta.get("content"))
        if delta.get("refusal"):
            self._refused = True
            self.say(delta["refusal"])
        for fragment in delta.get("tool_calls") or ():
            self._read_call(fragment)
        if delta.get("function_call"):
            self._read_call({"function": delta["function_call"]})

    def _read_call(self, fragment: Json) -> None:
        function, index = fragment.get("function") or {}, fragment.get("index")
        given = str(fragment.get("id") or "")
        # Servers may leave out the index or the id, or reuse one index.
        call = self._call_at.get(index) or _Call()
        if given and call.id not in ("", given):
            call = self._call_by_id.get(given) or _Call()
        elif call.name and not given:
            is_new = function.get("name") and index is None
            call = _Call() if is_new else call.same_or_next(function)
        self._calls.setdefault(call)
        self._call_at[index] = self._call_at[None] = call
        self._call_by_id.setdefault(given, call)
        call.id, call.extra = given or call.id, fragment.get("extra_content") or call.extra
        if (name := str(function.get("name") or call.name)) != call.name:
            self.write_call(name)
            call.name = name
        if arguments := function.get("arguments"):
            call.arguments.append(piece := arguments_text(arguments))
            self.write_call(piece)

    def _read_content(self, content: Any) -> None:
        if not isinstance(content, list):
            self.say(content)
            return
        for part in content:
            self.say(part.get("text"))
            for thought in part.get("thinking") or ():
                self.think(thought.get("text"))
                extend(self._thinking, "text", thought.get("text") or "")
            if part.get("signature"):
                self._thinking["signature"] = part["signature"]

    def _read_detail(self, detail: Json, *, is_repeat: bool) -> None:
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail["type"])
        piece = (field and detail.get(field)) or ""
        if not is_repeat:
            self.count(piece)
        if field and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            last |= {key: value for key, value in detail.items() if value and key != field}
            extend(last, field, piece)
        else:
            self.count(detail["type"])
            self._details.append(detail)
