"""What a provider's error means, in whichever shape it comes."""

import random
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any

from kodik_cli.codec import load_json
from kodik_cli.errors import ProviderError

_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|exceeds the context window"
    r"|maximum context length|prompt is too long|input token count.*exceeds"
    r"|reduce the length of the messages|too large for model with"
    r"|exceeds the available context size|(greater|longer) than the context length"
    r"|exceed context limit|prompt too long|prompt exceeds max length|input is too long"
    r"|maximum prompt length|longer than the model.?s context length|maximum allowed input length"
    r"|token count of \d+ exceeds the limit|context.?window.?exceed|exceeded model token limit"
    r"|configured context size is|range of input length should be|exceeds the context length"
    r"|request_too_large|decoded body exceeds|context length exceeded"
    r"|context size has been exceeded|loaded with context length of only"
    # Too many images are cured the same way, by clearing old results.
    r"|many-image requests|too many images"
)
_OVERLOAD = r"overload|rate.?limit|too many requests|capacity|insufficient_system_resource"
# A quota that comes back in hours, or that the plan does not have at all. 1308 is z.ai's code.
_SPENT_QUOTA = r"PerDay|free-models-per-day|limit: 0\b|^1308 |UsageLimitError"
_OBJECTION = (
    r"unsupported|not (be )?(support|permitted|allowed|enabled|available|recogni|valid)|n't support"
    r"|unknown|unrecogni[sz]ed|unexpected|extra.(input|field|forbidden)|additional propert"
    r"|invalid.(param|arg|value|option|field|beta)|must be (verified|one of)|should be|no such"
)
_BILLING = (
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_exceeded"
    r"|enforced_spend_limit_reached"
)
_BAD_IMAGE = r"(\b|_)image|multimodal"
_UNKNOWN_MODEL = (
    r"model_not_found|DeploymentNotFound|(invalid|unknown) model|not a valid model"
    r"|model.{0,120}(not found|not exist)|not_found_error.*model:"
)
# Inside a stream there is no status, so only a fault of the request itself is final.
_FINAL_IN_STREAM = r"invalid_|authentication|permission|not_found|content_filter|policy"


def _phrase(pattern: str) -> cached_property[bool]:
    return cached_property(lambda refusal: refusal.says(pattern))


def _number(pattern: str) -> cached_property[int | None]:
    def find(refusal: "Refusal") -> int | None:
        match = re.search(pattern, re.sub(r"(?<=\d),(?=\d{3}\b)", "", refusal.wording))
        return int(match[match.lastindex or 0][:12]) if match else None

    return cached_property(find)


class Refusal(ProviderError):
    """An error that the server sent, with an HTTP status or inside a stream."""

    # One request is larger than what the account may send in a minute, so no wait would help.
    exceeds_allowance = _phrase(r"request too large.*(tokens per min|\bi?TPM\b)")
    lacks_tools = _phrase("does not support tools|support tool use")
    lacks_memory = _phrase("requires more (system|gpu) memory")
    is_stale_reasoning = _phrase(
        r"bound to a different conversation|invalid .?signature|invalid_encrypted_content"
        r"|items are not persisted|corrupted thought.signature|thought.signature is (not |in)valid"
        r"|invalid thought.signature|thinking. blocks .*cannot be modified|without its required"
    )
    stated_window = _number(
        r"maximum context length is (\d+)|> (\d+) maximum|context size \((\d+) tokens"
        r"|model with (\d+) maximum|tokens allowed \((\d+)\)|maximum prompt length is (\d+)"
        r"|context length (?:of only |of |\()(\d+)|allowed input length of (\d+)"
        r"|exceeds the limit of (\d+)|model token limit: (\d+)|context size is (\d+)"
        r"|input length should be \[1, (\d+)|Request too large.*Limit (\d+)"
    )
    stated_output = _number(
        r"max_tokens: \d+ > (\d+)|at most (\d+) completion tokens|range of max_tokens is \[1, (\d+)"
        r"|max_\w*tokens.{0,40}less than or equal to .?(\d+)|maximum tokens.*model limit of (\d+)"
    )
    affordable_output = _number(r"max_tokens.*can only afford (\d+)")

    def __init__(
        self, document: Any, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        error = _innermost(document)
        message = error.get("message", error.get("detail", error)) or "no reason given"
        metadata = error.get("metadata")
        upstream = metadata.get("raw") if isinstance(metadata, dict) else None
        super().__init__(f"{message}: {upstream}" if upstream else str(message))
        code = error.get("code")
        self.status = status or (code if isinstance(code, int) and 400 <= code < 600 else None)
        self.headers = headers or {}
        kinds = (error.get(name) for name in ("type", "code", "param", "details"))
        self.wording = " ".join([*map(str, filter(None, kinds)), str(self)[:2000]])

    @classmethod
    def of_response(cls, body: bytes, status: int, headers: Mapping[str, str]) -> "Refusal":
        try:
            document = load_json(body)
        except ValueError:
            text = body.decode(errors="replace")
            title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
            document = title[1] if title else text
        return cls(document, status, headers)

    @property
    def is_overflow(self) -> bool:
        is_too_long = self.status != 429 and self.says(_OVERFLOW)
        return self.status == 413 or is_too_long or self.exceeds_allowance

    @property
    def is_overload(self) -> bool:
        """The server or the account is busy, which passes in minutes."""
        return self.status in (429, 503, 529) or self.says(_OVERLOAD)

    @property
    def wants_responses(self) -> bool:
        return self.status == 400 and "/v1/responses" in self.wording

    def objects_to(self, words: str) -> bool:
        """Whether it refuses a parameter that the pattern names."""
        if self.status not in (None, 400, 422) or self.wants_responses or self.is_unknown_model:
            return False
        return self.says(rf"\b({words})\b") and self.says(_OBJECTION)

    @property
    def is_billing(self) -> bool:
        is_spent = self.status == 429 and self.says(_SPENT_QUOTA)
        return self.status == 402 or self.says(_BILLING) or is_spent

    @property
    def blames_image(self) -> bool:
        is_fault = self.status in (None, 400, 404, 415, 422) and not self.is_overflow
        return is_fault and not self.is_unknown_model and self.says(_BAD_IMAGE)

    @property
    def is_unknown_model(self) -> bool:
        return self.status in (None, 400, 404) and self.says(_UNKNOWN_MODEL)

    @property
    def is_passing(self) -> bool:
        """Whether the same request may succeed a moment later."""
        if self.is_billing or self.is_overflow or self.lacks_memory:
            return False
        if (advice := self.headers.get("x-should-retry")) in ("true", "false"):
            return advice == "true"
        if self.says("tool_use_failed"):
            return True
        if self.status is None:
            return not self.says(_FINAL_IN_STREAM)
        return self.status in (408, 409, 429) or (self.status >= 500 and self.status != 501)

    @property
    def retry_after(self) -> float | None:
        """The seconds that the server asks to wait."""
        for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
            if re.fullmatch(r"\d+(\.\d*)?", value := self.headers.get(name, "")):
                return float(value) / per_second
        date = parsedate_tz(self.headers.get("retry-after", ""))
        if date:
            return max(0, mktime_tz(date) - time.time())
        # Gemini's `retryDelay`, or words such as "try again in 1m23.4s".
        part = r"(\d+(?:\.\d+)?) ?(ms|h|m|s)"
        said = re.search(
            rf"(?:retryDelay\W+|(?:try again|retry) (?:in|after) )((?:{part})+)", self.wording
        )
        seconds = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
        return said and sum(float(n) * seconds[unit] for n, unit in re.findall(part, said[1]))

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.wording, re.IGNORECASE) is not None


def backoff(retries_made: int) -> float:
    return min(0.5 * 2.0**retries_made, 30) * random.uniform(0.75, 1)


def _innermost(document: Any) -> dict[str, Any]:
    if isinstance(document, list) and document:
        return _innermost(document[0])
    if not isinstance(document, dict):
        return {"message": document}
    return _innermost(document["error"]) if document.get("error") else document
