"""Ollama's own chat protocol. Unlike its `/v1`, it sets the window and keeps a model's sampling."""

from kodik_cli.messages import AssistantMessage, Message, Request, ToolCall, ToolMessage, Usage
from kodik_cli.providers.wire.base import Json, ReplyReader, Target, call_of, parse_arguments

PATH = "/api/chat"
HISTORY = "messages"
OPTIONAL = {"think": r"think(ing)?"}


def build_body(request: Request, target: Target) -> Json:
    # Left to itself, Ollama drops what does not fit, from the request and during the reply.
    body: Json = {"model": target.model, "stream": True, "truncate": False, "shift": False}
    body["options"] = {"num_ctx": target.window}
    if target.max_output:
        body["options"]["num_predict"] = target.max_output
    if effort := request.reasoning:
        # Thinking is a switch, but for gpt-oss, which takes a level and cannot stop.
        body["think"] = effort if "gpt-oss" in target.model else effort != "none"
    if request.tools:
        body["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
    system = [{"role": "system", "content": request.system}] if request.system else []
    body["messages"] = system + [_message(message, target) for message in request.messages]
    return body


def _message(message: Message, target: Target) -> Json:
    sent: Json = {"role": "user", "content": message.text}
    if isinstance(message, AssistantMessage):
        sent |= {"role": "assistant"} | (message.replay.data if message.replay else {})
        return sent | ({"tool_calls": list(map(_call, message.calls))} if message.calls else {})
    if isinstance(message, ToolMessage):
        sent |= {"role": "tool", "tool_name": message.name, "tool_call_id": message.call_id}
    if message.images:
        sent["images"] = list(map(target.base64_of, message.images))
    return sent


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": parse_arguments(call) or {}}
    return {"id": call.id, "function": function}


class Reader(ReplyReader):
    has_bare_lines = True

    def begin(self) -> None:
        self._calls: list[ToolCall] = []
        self._thinking: list[str] = []

    def calls(self) -> list[ToolCall]:
        return self._calls

    def replay(self) -> Json:
        return {"thinking": "".join(self._thinking)} if self._thinking else {}

    def read_event(self, event: Json) -> None:
        message = event.get("message") or {}
        if thinking := message.get("thinking"):
            self.think(thinking)
            self._thinking.append(thinking)
        self.say(message.get("content"))
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], call["function"].get("arguments")
            self._calls.append(call_of(call.get("id"), name, arguments))
            self.count(name + self._calls[-1].arguments)
        if event.get("done"):
            counts = (int(event.get(name) or 0) for name in ("prompt_eval_count", "eval_count"))
            self.usage = Usage(*counts)
            self.stop = "length" if event.get("done_reason") == "length" else "end"
            self.ended = True
