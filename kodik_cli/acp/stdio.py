"""The lines of JSON-RPC on stdin and stdout."""

import asyncio
import json
import os
import re
import sys
import threading
from contextlib import suppress
from typing import Any

from acp import AGENT_METHODS, RequestError

from kodik_cli.codec import load_json

Message = dict[str, Any]
_UNAWAITED = (None, AGENT_METHODS["session_prompt"])

_LONGEST_LINE = 64 << 20
_MAX_SKIPPED = 4 * _LONGEST_LINE


class Stdio:
    """This is the SDK's transport over stdin and stdout.

    The SDK's own passes over some malformed messages in silence, stops at deeply nested JSON, and
    drops the requests that are still open when its input ends.
    """

    def __init__(self) -> None:
        # Set when the editor has gone.
        self.ended = threading.Event()
        # Whatever else prints or reads, here or in a child process, stays clear of the protocol.
        sys.stdout.flush()
        self._input, self._output = open(os.dup(0), "rb"), os.dup(1)  # noqa: SIM115
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        # The ids of the open requests that are soon answered, as all but a prompt are.
        self._unanswered: set[object] = set()
        self._is_at_end = False

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        def read() -> None:
            with suppress(OSError):
                while line := self._input.readline(_LONGEST_LINE + 1):
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)
                    if not self._skip_rest(line):
                        break
            loop.call_soon_threadsafe(self._lines.put_nowait, b"")

        threading.Thread(target=read, daemon=True).start()

    def _skip_rest(self, line: bytes) -> bool:
        """Pass over what is left of a line that is too long, and tell whether it has an end."""
        for _ in range(_MAX_SKIPPED >> 20):
            if not line or line.endswith(b"\n"):
                return True
            line = self._input.readline(1 << 20)
        return False

    async def receive(self) -> Message:
        while True:
            if not (line := await self._lines.get()):
                self._is_at_end = True
                self._end_if_done()
            elif not line.isspace():
                message, error = _parse(line)
                given = message.get("id") if _is_id(message.get("id")) else None
                if error is None:
                    if "id" in message and message.get("method") not in _UNAWAITED:
                        self._unanswered.add(given)
                    return message
                await self.send({"jsonrpc": "2.0", "id": given, "error": error.to_error_obj()})

    async def send(self, message: Message) -> None:
        """Write the message without yielding, so that messages keep their order."""
        data = memoryview(json.dumps(message, separators=(",", ":")).encode() + b"\n")
        try:
            while data:
                data = data[os.write(self._output, data) :]
        except OSError:
            self.ended.set()
        if "method" not in message:
            self._unanswered.discard(message["id"])
            self._end_if_done()

    async def close(self) -> None:
        """Do nothing, since the pipes close with the process."""

    def _end_if_done(self) -> None:
        if self._is_at_end and not self._unanswered:
            self.ended.set()


def _parse(line: bytes) -> tuple[Message, RequestError | None]:
    """Return as much of the message as can be read, and what is wrong with it."""
    if len(line) > _LONGEST_LINE:
        # Without its id the editor would wait for ever.
        found = re.match(rb'{[^{]{0,200}?"id": ?(0|[1-9]\d{0,14}|"[\w-]*")', line)
        error = RequestError(-32600, f"A message may have {_LONGEST_LINE >> 20} MiB at most.")
        return {"id": found and load_json(found[1])}, error
    try:
        parsed = load_json(line)
    except ValueError:
        return {}, RequestError.parse_error()
    message = parsed if isinstance(parsed, dict) else {}
    is_reply = "id" in message and ("result" in message or isinstance(message.get("error"), dict))
    is_whole = isinstance(message["method"], str) if "method" in message else is_reply
    if is_whole and message.get("jsonrpc") == "2.0" and _is_id(message.get("id")):
        return message, None
    return message, RequestError.invalid_request()


def _is_id(value: object) -> bool:
    return value is None or type(value) in (int, str)
