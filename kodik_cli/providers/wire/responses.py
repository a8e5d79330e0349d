"""OpenAI's Responses, without state on the server."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

from kodik_cli.messages import (
    AssistantMessage,
    Image,
    Message,
    Request,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from kodik_cli.providers.refusals import Refusal
from kodik_cli.providers.wire.base import (
    Json,
    ReplyReader,
    Target,
    call_of,
    layout,
    typed,
    valid_arguments,
    without,
)

PATH = "responses"
HISTORY = "input"
OPTIONAL = {
    "include": r"include|encrypted.content",
    "reasoning.summary": r"summary|summaries",
    "reasoning": r"reasoning|effort|support thinking",
    **{name: name for name in ("prompt_cache_key", "max_output_tokens", "store")},
    "tools.strict": "strict",
    "input.status": "status",
    "input.phase": "phase",
}


def build_body(request: Request, target: Target) -> Json:
    body: Json = {"model": target.model, "stream": True, "store": False}
    # A model that does not reason refuses to be asked for its reasoning.
    if target.family.levels != "":
        body["include"] = ["reasoning.encrypted_content"]
    if target.max_output:
        body["max_output_tokens"] = target.max_output
    if request.reasoning:
        body["reasoning"] = {"effort": request.reasoning, "summary": "auto"}
    if request.cache_key and "cache_key" in target.quirks:
        body["prompt_cache_key"] = request.cache_key
    if request.tools:
        body["tools"] = [
            {"type": "function", **vars(one), "strict": False} for one in request.tools
        ]
    if request.system:
        body["instructions"] = request.system
    body["input"] = [item for message in request.messages for item in _items(message, target)]
    return body


def _items(message: Message, target: Target) -> Iterator[Json]:
    match message:
        case ToolMessage(text=text, images=images):
            output = _parts(text, images, target) if images else text
            yield {"type": "function_call_output", "call_id": message.call_id, "output": output}
        case UserMessage(text=text, images=images):
            yield {"type": "message", "role": "user", "content": _parts(text, images, target)}
        case AssistantMessage():
            for item, call in layout(message, "function_call", _text_of, _said(message.text)):
                if call:
                    sent = {"call_id": call.id, "name": call.name, "status": "completed"}
                    yield item | sent | {"arguments": valid_arguments(call)}
                elif item["type"] == "message" and "id" not in item:
                    # A message in parts must have an id. One that is plain text needs none.
                    yield without(item, "status") | {"content": _text_of(item)}
                else:
                    yield item


def _parts(text: str, images: Sequence[Image], target: Target) -> list[Json]:
    urls = map(target.data_url, images)
    parts = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
    return [{"type": "input_text", "text": text}, *parts]


def _said(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content}


def _text_of(item: Json) -> str:
    parts = item.get("content") or () if item["type"] == "message" else ()
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts)


class Reader(ReplyReader):
    def begin(self) -> None:
        self._items: list[Json] = []
        # The items so far, each with its place in the reply.
        self._done: list[tuple[int, Json]] = []
        self._refused = False

    def calls(self) -> list[ToolCall]:
        return [
            call_of(item.get("call_id"), item["name"], item.get("arguments"))
            for item in self._items
            if item["type"] == "function_call" and item.get("name")
        ]

    def replay(self) -> list[Json]:
        thoughts = [item for item in self._items if item["type"] == "reasoning"]
        # With only an id and a summary, the server would look for an item that it never stored.
        bodies = (item.get("encrypted_content") or item.get("content") for item in thoughts)
        # An id refers to the reasoning before it, so it goes back only when that does.
        keeps_thoughts = bool(thoughts) and all(bodies)
        names = ("id", "phase") if keeps_thoughts else ("phase",)
        items = []
        for item in self._items:
            kept = {name: item[name] for name in names if item.get(name)}
            if item["type"] == "reasoning" and keeps_thoughts:
                items.append(without(item, "status"))
            elif item["type"] == "function_call":
                items.append({"type": "function_call"} | kept)
            elif _text_of(item).strip():
                items.append(_said(_text_of(item)) | kept)
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        return items if keeps_thoughts or any("phase" in item for item in items) else []

    def read_event(self, event: Json) -> None:
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta":
                self.say(event["delta"])
            case "refusal.delta":
                self._refused = True
                self.say(event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.think(event["delta"])
            case "reasoning_summary_part.added" if event.get("summary_index"):
                self.think("\n\n")
            case "function_call_arguments.delta":
                self.write_call(event.get("delta") or "")
            case "output_item.done":
                # OpenRouter ends the reasoning after the message that follows it.
                place = int(event.get("output_index", len(self._done)) or 0)
                self._done.append((place, item := typed(event["item"])))
                self.count(item["type"])
            case "failed":
                raise Refusal(event["response"].get("error") or "the response failed")
            case "completed" | "incomplete":
                self._read_ending(event["response"])
            # From a gateway that does not stream.
            case "" if event.get("status") in ("completed", "incomplete"):
                self._read_ending(event)

    def _read_ending(self, response: Json) -> None:
        output = list(map(typed, response.get("output") or ()))
        # Azure may encrypt the reasoning only now.
        sealed = {item.get("id"): item for item in output if item.get("encrypted_content")}
        for item in [item for _, item in sorted(self._done, key=itemgetter(0))] or output:
            is_bare = item["type"] == "reasoning" and not item.get("encrypted_content")
            self._items.append(sealed.get(item.get("id"), item) if is_bare else item)
        text = "".join(map(_text_of, self._items))
        if not self.has_text:
            self.say(text)
        self.read_usage(response.get("usage") or {}, "input_tokens", "output_tokens")
        reason = (response.get("incomplete_details") or {}).get("reason")
        if self._refused or reason == "content_filter":
            self.stop = "refusal"
        else:
            self.stop = "length" if reason or response.get("status") == "incomplete" else "end"
        self.ended = True
