"""A few real requests that show what works with a model."""

import json
import platform
from collections.abc import Callable
from dataclasses import replace
from io import BytesIO
from secrets import randbelow
from typing import Any, Literal
from urllib.parse import urlsplit

from PIL import Image as Picture

from kodik_cli import __version__
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ProviderError
from kodik_cli.events import Emit, Event, Notice, Reasoning, Text
from kodik_cli.messages import Image, Reply, Request, ToolMessage, ToolSpec, Usage, UserMessage
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.providers.facts import Lessons
from kodik_cli.providers.keys import masker, redactor
from kodik_cli.providers.select import connect
from kodik_cli.providers.wire.base import parse_arguments

# What is "absent" was not refused, and kodik can work without it.
Finding = tuple[Literal["ok", "failed", "absent", "skipped"], str]

_SYSTEM = "You are being tested. Do as the user asks, and answer briefly."
_TOOL = ToolSpec(
    "read_file",
    "Read a file.",
    {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)
# Vendors cache no prefix of under 1,024 to 4,096 tokens, and a line has at least ten.
_FILLER_LINES = 450
_FILLER = "This line only makes the request long enough to be cached.\n"


def try_model(
    name: str | None, settings: Settings, profile: Profile, cancel: CancelToken, emit: Emit
) -> dict[str, Any]:
    """A report with no key in it, and of the address only the host."""
    trial = _Trial(name, settings, profile, cancel, emit)
    checks, model = trial.run(), trial.model
    endpoint = model.endpoint
    redact, mask = redactor(settings), masker(endpoint.secrets, shortest=4)
    host = urlsplit(endpoint.base_url).netloc

    def clean(text: str) -> str:
        return mask(redact(text)).replace(endpoint.base_url.partition("?")[0], host)

    return {
        "ok": all(status != "failed" for status, _ in checks.values()),
        "model": model.name,
        "api": endpoint.api,
        "host": host,
        "window": model.window,
        "checks": [{"name": k, "status": v[0], "detail": clean(v[1])} for k, v in checks.items()],
        "refused": list(model.lessons.refused),
        "notices": list(map(clean, trial.notices)),
        "requests": trial.requests,
        "usage": vars(trial.usage),
        "kodik": __version__,
        "python": platform.python_version(),
        "system": platform.system(),
    }


class _Trial:
    def __init__(
        self,
        name: str | None,
        settings: Settings,
        profile: Profile,
        cancel: CancelToken,
        emit: Emit,
    ) -> None:
        self.notices: list[str] = []
        self.usage = Usage()
        self.requests = 0
        self._cancel = cancel
        self._emit = emit
        # Those of the last request.
        self._events: list[Event] = []
        # The exchange that the checks of tools and of caching share.
        self._steps: list[tuple[Request, Reply]] = []
        self._blobs = BlobStore(profile.blobs)
        self.model = connect(name, settings, profile, cancel, self._listen)
        # The report is to show today's refusals, and not what earlier ones taught.
        self.model.keep(Lessons())

    def _listen(self, event: Event) -> None:
        self._events.append(event)
        if isinstance(event, Notice):
            self.notices.append(event.text)
        if not isinstance(event, Text | Reasoning):
            self._emit(event)

    def run(self) -> dict[str, Finding]:
        probes = self.tool_call, self.tool_result, self.reasoning, self.image, self.caching
        found = {"streaming": _check(self.streaming)}
        is_dead = found["streaming"][0] == "failed"
        for probe in probes:
            found[probe.__name__] = ("skipped", "No reply came.") if is_dead else _check(probe)
        return found

    def _send(self, request: Request) -> Reply:
        self._events.clear()
        self.requests += 1
        reply = self.model.complete(request, self._cancel, self._listen)
        self.usage += reply.usage
        return reply

    def streaming(self) -> Finding:
        reply = self._send(_asking("Count from one to twenty, in words."))
        pieces = sum(isinstance(event, Text) for event in self._events)
        if not reply.message.text.strip():
            return "failed", f"The reply had no text, and stopped with {reply.stop!r}."
        if pieces == 1:
            return "absent", "The reply came in one piece."
        return "ok", f"The reply came in {pieces} pieces."

    def tool_call(self) -> Finding:
        # Ollama counts no cached tokens, and may read slowly.
        lines = (
            0
            if self.model.endpoint.api == "ollama"
            else min(_FILLER_LINES, self.model.window // 50)
        )
        request = replace(
            _asking("Call read_file with the path code.txt. Then repeat what the tool returns."),
            system=_FILLER * lines + _SYSTEM,
            tools=(_TOOL,),
            cache_key=f"test{randbelow(10**9)}",
        )
        reply = self._send(request)
        if not (calls := reply.message.calls):
            return "failed", f"The model made no call. It said: {_excerpt(reply)}"
        if calls[0].name != _TOOL.name or "path" not in (parse_arguments(calls[0]) or {}):
            return "failed", f"The call was {calls[0].name} {calls[0].arguments[:200]}"
        self._steps.append((request, reply))
        return "ok", f"The model called {_TOOL.name}."

    def tool_result(self) -> Finding:
        if not self._steps:
            return "skipped", "There was no call to answer."
        (request, reply), number = self._steps[0], str(100 + randbelow(900))
        content = f"The lucky number is {number}."
        results = (ToolMessage(call.id, call.name, content) for call in reply.message.calls)
        messages = (*request.messages, reply.message, *results)
        reply = self._send(request := replace(request, messages=messages))
        self._steps.append((request, reply))
        if number not in reply.message.text:
            return "failed", f"The result was {number}, and the model said: {_excerpt(reply)}"
        return "ok", "The model used the result."

    def reasoning(self) -> Finding:
        question = "How many primes lie between 100 and 160? Think it through first."
        reply = self._send(replace(_asking(question), reasoning="medium"))
        if any(isinstance(event, Reasoning) for event in self._events):
            return "ok", "The reasoning was streamed."
        if reply.message.replay:
            return "ok", "The reasoning came sealed, to be sent back."
        return "absent", "The reply showed no reasoning."

    def image(self) -> Finding:
        if not self.model.vision:
            detail = "The model is taken to be text only. The setting vision corrects that."
            return "skipped", detail
        Picture.new("RGB", (224, 224), (0, 160, 0)).save(square := BytesIO(), "PNG")
        image = Image(self._blobs.put(square.getvalue()), "image/png", "square.png")
        reply = self._send(_asking("Name the colour of this image, in English.", image))
        if "green" not in reply.message.text.lower():
            return "failed", f"The image was green, and the model said: {_excerpt(reply)}"
        return "ok", "The model named the image's colour."

    def caching(self) -> Finding:
        if len(self._steps) < 2:
            return "skipped", "No request repeated an earlier one."
        usage = self._steps[-1][1].usage
        if not (cached := usage.cached_tokens):
            return "absent", "The server reported no cached tokens."
        return "ok", f"{cached:,} of {usage.input_tokens:,} tokens came from the cache."


def _check(probe: Callable[[], Finding]) -> Finding:
    try:
        return probe()
    except ProviderError as error:
        return "failed", str(error).replace("\n", " ")


def _asking(text: str, *images: Image) -> Request:
    return Request(_SYSTEM, (UserMessage(text, images),))


def _excerpt(reply: Reply) -> str:
    said = json.dumps(reply.message.text[:200], ensure_ascii=False)
    return f"{said}, cut off by the output limit." if reply.stop == "length" else said
