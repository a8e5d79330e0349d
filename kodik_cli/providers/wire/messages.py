"""Anthropic's Messages."""

import time
from collections.abc import Iterator, Sequence
from itertools import groupby

from kodik_cli.events import Reasoning, Text
from kodik_cli.messages import (
    AssistantMessage,
    Image,
    Request,
    StopReason,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from kodik_cli.providers.refusals import Refusal
from kodik_cli.providers.wire.base import (
    CACHED,
    Json,
    ReplyReader,
    Target,
    call_of,
    extend,
    layout,
    parse_arguments,
    typed,
)
from kodik_cli.text import valid_unicode

PATH = "messages"
HISTORY = "messages"
OPTIONAL = {
    "thinking.display": r"display|anthropic.beta|beta flag",
    "output_config": r"output_config|effort",
    "thinking": "thinking",
    "tools.eager_input_streaming": "eager_input_streaming",
    **dict.fromkeys(("messages.content.cache_control", "system.cache_control"), "cache_control"),
}

# The longest reply that a model may write takes about this long.
_LONGEST_BLOCK_SECONDS = 3600
# How many blocks a cache marker looks back for the end of the request before.
_CACHE_REACH = 20
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 24576}
_BUDGETS |= {"xhigh": 32768, "max": 49152}
_STOPS: dict[str, StopReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def build_body(request: Request, target: Target) -> Json:
    body: Json = {"model": target.model, "stream": True, "max_tokens": target.max_output}
    body |= _thinking(request.reasoning, target)
    if request.tools:
        # Claude otherwise holds a call back until it is whole, which for a large file is minutes.
        eager = {"eager_input_streaming": True} if target.family.is_claude else {}
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            | eager
            for tool in request.tools
        ]
    if request.system:
        body["system"] = [{"type": "text", "text": request.system} | CACHED]
    body["messages"] = list(_messages(request, target))
    # Writing to the cache costs extra, which only a later request of the session earns back.
    if request.cache_key:
        _mark_for_cache(body["messages"])
    return body


def _thinking(effort: str | None, target: Target) -> Json:
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if effort and target.family.thinking == "budget":
        budget = min(_BUDGETS[effort], (target.max_output or 0) * 3 // 4)
        is_enough = budget >= _BUDGETS["minimal"]
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if is_enough else {}
    if not (effort or target.has_notes):
        return {}
    thinking = {"type": "adaptive", "display": "updates" if target.has_notes else "summarized"}
    return {"thinking": thinking} | ({"output_config": {"effort": effort}} if effort else {})


def _messages(request: Request, target: Target) -> Iterator[Json]:
    for _, run in groupby(request.messages, type):
        results: list[Json] = []
        # A failed result takes only text, so its images follow the last result.
        images_after: list[Json] = []
        for message in run:
            match message:
                case ToolMessage():
                    results.append(_result(message, target))
                    if message.images and not message.ok:
                        lead = f"The images from the failed call {message.call_id}:"
                        images_after += _blocks(lead, message.images, target)
                case AssistantMessage():
                    yield {"role": "assistant", "content": list(_assistant(message))}
                case UserMessage(text=text, images=images):
                    yield {"role": "user", "content": _blocks(text, images, target)}
        if results:
            yield {"role": "user", "content": results + images_after}


def _blocks(text: str, images: Sequence[Image], target: Target) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}]
    for image in images:
        source = {"type": "base64", "media_type": image.media_type, "data": target.base64_of(image)}
        blocks.append({"type": "image", "source": source})
    return blocks


def _result(message: ToolMessage, target: Target) -> Json:
    has_images = message.images and message.ok
    content = _blocks(message.text, message.images, target) if has_images else message.text
    result = {"type": "tool_result", "tool_use_id": message.call_id, "content": content}
    return result if message.ok else result | {"is_error": True}


def _assistant(message: AssistantMessage) -> Iterator[Json]:
    said = {"type": "text", "text": message.text}
    for block, call in layout(message, "tool_use", lambda block: block.get("text", ""), said):
        if call:
            yield block | {"id": call.id, "name": call.name, "input": parse_arguments(call) or {}}
        elif block["type"] != "text" or block["text"].strip():
            yield block


def _mark_for_cache(messages: list[Json]) -> None:
    """Mark the last block, since Vertex and Bedrock refuse a marker for the whole request."""
    marked = [message for message in messages[-2:] if message["role"] == "user"][-1:]
    replies = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    # After a step with many calls, that marker is too far on to find the cache.
    if replies and sum(len(one["content"]) for one in messages[replies[-1] :]) >= _CACHE_REACH:
        marked.append(messages[replies[-1] - 1])
    for message in marked:
        message["content"][-1] = message["content"][-1] | CACHED


class Reader(ReplyReader):
    def begin(self) -> None:
        self._note: list[str] = []
        self._blocks: dict[int, Json] = {}
        self._counts: Json = {}
        self._reason = ""

    def calls(self) -> list[ToolCall]:
        return [
            call_of(use.get("id"), use.get("name"), use.get("partial_json") or use.get("input"))
            for use in self._blocks.values()
            if use["type"] == "tool_use"
        ]

    def replay(self) -> list[Json]:
        blocks = []
        for block in self._blocks.values():
            if block["type"] == "tool_use":
                blocks.append({"type": "tool_use"})
            elif block["type"] == "text":
                blocks.append({"type": "text", "text": block.get("text", "")})
            elif block["type"].endswith("thinking"):
                blocks.append(block)
        return blocks if any(block["type"].endswith("thinking") for block in blocks) else []

    def read_event(self, event: Json) -> None:
        match event.get("type"):
            case "message":
                self._read_whole(event)
            case "message_start":
                self._read_usage(event["message"].get("usage") or {})
            case "content_block_start":
                block = typed(event["content_block"])
                if event["index"] not in self._blocks:
                    self.count(block["type"])
                self._blocks[event["index"]] = block
                is_silent = block["type"] in ("tool_use", "thinking")
                self.works_until = time.monotonic() + _LONGEST_BLOCK_SECONDS * is_silent
                self._show_note(is_before_call=block["type"] == "tool_use")
                self.say(block.get("text"))
                self._read_thinking(block.get("thinking"))
            case "content_block_delta" if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                block, delta = self._blocks[event["index"]], event["delta"]
                extend(block, field, delta[field])
                self.write_call(delta.get("partial_json") or "")
                self.say(delta.get("text"))
                self._read_thinking(delta.get("thinking"))
            case "content_block_stop":
                self.works_until = 0
            case "message_delta":
                self._reason = event["delta"].get("stop_reason") or self._reason
                self._read_usage(event.get("usage") or {})
                self._show_note(is_before_call=False)
                if why := (event["delta"].get("stop_details") or {}).get("explanation"):
                    self.say(f"\n\n{why}" if self.has_text else why)
            case "message_stop":
                if self._reason == "schema_enforcement_failed":
                    raise Refusal("the model's call did not fit the tool's schema")
                self.stop = _STOPS.get(self._reason, "end")
                self.ended = True

    def _read_thinking(self, text: str | None) -> None:
        if not self.has_notes:
            self.think(text)
        elif text:
            self.count(text)
            self._note.append(text)

    def _show_note(self, *, is_before_call: bool) -> None:
        """It is shown as other models' words before a call are, but goes back as thinking."""
        if note := valid_unicode("".join(self._note)):
            self._emit(Text(f"{note}\n\n") if is_before_call else Reasoning(note))
            self._note.clear()

    def _read_whole(self, message: Json) -> None:
        """From a gateway that does not stream."""
        for index, block in enumerate(message["content"]):
            self.read_event({"type": "content_block_start", "index": index, "content_block": block})
        self.read_event({"type": "message_delta", "delta": message, "usage": message.get("usage")})
        self.read_event({"type": "message_stop"})

    def _read_usage(self, usage: Json) -> None:
        # The counts are totals so far, and a later event repeats only some of them.
        self._counts |= {name: count for name, count in usage.items() if isinstance(count, int)}
        cached = self._counts.get("cache_read_input_tokens", 0)
        self.cache_writes = self._counts.get("cache_creation_input_tokens", 0)
        total = self._counts.get("input_tokens", 0) + cached + self.cache_writes
        self.usage = Usage(total, self._counts.get("output_tokens", 0), cached)
