"""Noticing a model that repeats a call in vain."""

import re
from collections import Counter

from kodik_cli.messages import ToolCall, ToolOutput
from kodik_cli.ports import Traits

_TOLD_AT = 3
_STOPPED_AT = 10
# What differs from run to run and is no news: kodik's own random names, and timings.
_NOISE = r"-[0-9a-f]{6}(?:-[0-9a-f]{4}\.log|$)|(?<![\d.])\d++\.\d++ ?(?:m?s|seconds)\b"


class LoopDetector:
    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()
        self._repeats: Counter[tuple[str, int]] = Counter()
        self._in_this_reply: set[tuple[str, int]] = set()

    def observe(self, call: ToolCall, traits: Traits, output: ToolOutput) -> str | None:
        """Return what to tell the model, if it keeps repeating the call."""
        content = output.content
        if traits.kind == "command":
            content = re.sub(_NOISE, "", content, flags=re.M)
        key = call.name, hash((call.arguments, content, output.images))
        has_run = output.ok or output.data.command
        has_acted = (has_run and traits.kind in ("edit", "command")) or output.data.session_id
        # After a new edit or command, it is fair to look at everything once more.
        if has_acted and key not in self._seen:
            self._repeats.clear()
        self._seen.add(key)
        # The model cannot heed a warning before its next reply.
        if key not in self._in_this_reply:
            self._in_this_reply.add(key)
            self._repeats[key] += 1
        if self._repeats[key] < _TOLD_AT:
            return None
        advice = "Try another way, or tell the user what blocks you"
        if output.data.terminal_id:
            advice = "Wait far longer in one call, or stop the command"
        return (
            f"This same call has now given the same result {self._repeats[key]} times. "
            f"{advice}: repeating it will stop the turn."
        )

    def end_reply(self) -> str | None:
        """Return why the turn must stop, if it must."""
        self._in_this_reply.clear()
        for (name, _), times in self._repeats.most_common(1):
            if times >= _STOPPED_AT:
                return (
                    f"The model made the same {name} call {times} times with the same result, so "
                    "kodik stopped it. Continue with -c and a hint, or try another model."
                )
        return None
