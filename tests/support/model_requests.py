"""Reading a request in each protocol, and refusing what the vendor's own server would."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property

IMAGE_TOKENS = 500
_IMAGE_DATA = re.compile(rb'(?:;base64,|"data": ?")([A-Za-z0-9+/=]+)')


class Violation(Exception):
    pass


@dataclass
class Said:
    """One message, in no protocol's dialect."""

    role: str
    text: str = ""
    images: int = 0
    # The ids that an assistant's message calls, or the one that a tool's message answers.
    call_ids: list = field(default_factory=list)


@dataclass
class Received:
    api: str
    body: dict
    size: int
    tokens: int
    headers: dict
    system: str = ""
    tools: list = field(default_factory=list)
    messages: list = field(default_factory=list)

    @property
    def model(self):
        return self.body["model"]

    @cached_property
    def text(self):
        return "\n".join([self.system, *(message.text for message in self.messages)])

    @property
    def last(self):
        return self.messages[-1].text

    @property
    def step(self):
        """How many replies the conversation has had."""
        return sum(message.role == "assistant" for message in self.messages)

    @property
    def images(self):
        return sum(message.images for message in self.messages)


def read_request(api, data, headers):
    pictures = _IMAGE_DATA.findall(data)
    tokens = (len(data) - sum(map(len, pictures))) // 4 + IMAGE_TOKENS * len(pictures)
    request = Received(api, json.loads(data.decode()), len(data), tokens, headers)
    need(not re.search(rb"(?<!\\)\\ud[c-f]", re.sub(rb"\\ud[89ab]..\\u", b"", data)), "bad Unicode")
    need(request.body.get("model") and request.body.get("stream"), "model and stream are required")
    need(request.body.get("tools") != [], "tools is an empty list")
    _READERS[api](request)
    for name in request.tools:
        need(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"the tool name {name!r} is illegal")
    need(len(set(request.tools)) == len(request.tools), "tool names must be unique")
    _check_pairing(request.messages)
    return request


def need(condition, complaint):
    if not condition:
        raise Violation(complaint)


def sign(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def conversation_marks(body):
    """What a thinking block's signature covers, before each message and after the last."""
    marks = [sign(_without_cache_markers([body.get("system"), body.get("tools")]))]
    for message in body["messages"]:
        blocks = [block for block in _blocks(message["content"]) if block["type"] != "thinking"]
        marks.append(sign(marks[-1], _without_cache_markers(blocks)))
    return marks


def _without_cache_markers(value):
    if isinstance(value, dict):
        return {k: _without_cache_markers(v) for k, v in value.items() if k != "cache_control"}
    return list(map(_without_cache_markers, value)) if isinstance(value, list) else value


def _check_pairing(messages):
    need(messages and messages[-1].role != "assistant", "the last message is not the user's")
    seen, waiting = set(), set()
    for message in messages:
        if message.role == "tool":
            need(message.call_ids[0] in waiting, f"the result {message.call_ids} answers no call")
            waiting.remove(message.call_ids[0])
            continue
        need(not waiting, f"the calls {sorted(waiting)} have no result")
        for call_id in message.call_ids:
            need(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call_id), f"the id {call_id!r} is illegal")
            need(call_id not in seen, f"the id {call_id!r} is used twice")
            seen.add(call_id)
            waiting.add(call_id)
    need(not waiting, f"the calls {sorted(waiting)} have no result")


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _said(role, content, call_ids=()):
    blocks = _blocks(content)
    text = "\n".join(block["text"] for block in blocks if block["type"].endswith("text"))
    images = sum("image" in block["type"] for block in blocks)
    need(role == "tool" or text.strip() or images or call_ids, f"an empty {role} message")
    return Said(role, text, images, list(call_ids))


def _is_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def _read_chat(request):
    request.tools = [tool["function"]["name"] for tool in request.body.get("tools", [])]
    for message in request.body["messages"]:
        role, calls = message["role"], message.get("tool_calls")
        if role in ("system", "developer"):
            need(not request.messages, "a system message after the start")
            request.system += _said(role, message["content"]).text
            continue
        need(calls != [], "tool_calls is an empty list")
        for call in calls or ():
            need(_is_object(call["function"]["arguments"]), "arguments are not a JSON object")
        ids = [message["tool_call_id"]] if role == "tool" else [c["id"] for c in calls or ()]
        said = _said(role, message.get("content"), ids)
        need(role == "user" or not said.images, "only a user message takes images")
        request.messages.append(said)


def _read_responses(request):
    request.system = request.body.get("instructions", "")
    request.tools = [tool.get("name", tool["type"]) for tool in request.body.get("tools", [])]
    items, messages = request.body["input"], request.messages
    for item, following in zip(items, [*items[1:], {}], strict=True):
        match item.get("type", "message"):
            case "message" if item["role"] in ("system", "developer"):
                request.system += _said("system", item["content"]).text
            case "message":
                is_plain = item["role"] == "user" or isinstance(item["content"], str)
                need(is_plain or item.get("id"), "an assistant message in parts has no id")
                messages.append(_said(item["role"], item["content"]))
            case "function_call":
                if not messages or messages[-1].role != "assistant":
                    messages.append(Said("assistant"))
                messages[-1].call_ids.append(item["call_id"])
            case "function_call_output":
                messages.append(_said("tool", item["output"], [item["call_id"]]))
            case "reasoning":
                summary = "".join(part["text"] for part in item["summary"])
                is_sealed = item.get("encrypted_content") == sign(summary)
                need(is_sealed or item.get("content"), "altered reasoning")
                is_output = following.get("role") == "assistant" or "arguments" in following
                need(is_output, "reasoning without its following item")
            case other:
                raise Violation(f"an item of type {other!r}")


def _read_messages(request):
    body = request.body
    need(request.headers.get("anthropic-version"), "anthropic-version is required")
    need(body.get("max_tokens"), "max_tokens is required")
    need(not {"temperature", "top_p", "top_k"} & body.keys(), "a sampling parameter")
    need(json.dumps(body).count('"cache_control":') <= 4, "more than four cache markers")
    request.system = _said("system", body["system"]).text if "system" in body else ""
    request.tools = [tool["name"] for tool in body.get("tools", [])]
    need(body["messages"] and body["messages"][0]["role"] == "user", "the user must speak first")
    for message, mark in zip(body["messages"], conversation_marks(body), strict=False):
        need(message["content"], "a message with no content")
        for block in _blocks(message["content"]):
            _read_block(request.messages, message["role"], block, mark)


def _read_block(messages, role, block, mark):
    match block["type"]:
        case "thinking":
            need("cache_control" not in block, "a cache marker on a thinking block")
            need(
                block["signature"] == sign(mark, block["thinking"]),
                "the thinking block is altered, or bound to a different conversation",
            )
        case "tool_result":
            parts = _blocks(block.get("content") or [])
            need(all(part.get("text", "x").strip() for part in parts), "an empty text block")
            need(parts or not block.get("is_error"), "an error result with no content")
            is_text = all(part["type"] == "text" for part in parts)
            need(is_text or not block.get("is_error"), "an error result must be all text")
            messages.append(_said("tool", parts, [block["tool_use_id"]]))
        case "tool_use":
            need(isinstance(block["input"], dict), "input is not an object")
            if messages[-1].role != "assistant":
                messages.append(Said("assistant"))
            messages[-1].call_ids.append(block["id"])
        case "image" if messages and messages[-1].role == "user":
            messages[-1].images += 1
        case _:
            messages.append(_said(role, [block]))


def _read_ollama(request):
    request.tools = [tool["function"]["name"] for tool in request.body.get("tools", [])]
    need(request.body.get("truncate") is False, "Ollama would drop what does not fit")
    for message in request.body["messages"]:
        role, calls = message["role"], message.get("tool_calls", ())
        need(isinstance(message["content"], str), "content is not text")
        need(all(isinstance(c["function"]["arguments"], dict) for c in calls), "bad arguments")
        ids = [message["tool_call_id"]] if role == "tool" else [call["id"] for call in calls]
        if role == "system":
            request.system += message["content"]
        else:
            images = len(message.get("images", ()))
            request.messages.append(Said(role, message["content"], images, ids))


_READERS = {
    "chat": _read_chat,
    "responses": _read_responses,
    "messages": _read_messages,
    "ollama": _read_ollama,
}
