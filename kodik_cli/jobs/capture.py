"""A command's output, bounded while it is read."""

import re

from kodik_cli.terminals.clean import clean_output, decode_output
from kodik_cli.text import byte_size

HEAD_BYTES = 1024 * 1024
TAIL_BYTES = 1024 * 1024
# A character or an escape code whose end has not arrived yet.
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[[0-?]*)?|[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z"
)


class Capture:
    """Keeps the start, where the first error is, and the end, where the verdict is."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._dropped = 0
        # Whether the last `take` left a middle out.
        self.has_gap = False

    def write(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > HEAD_BYTES + 2 * TAIL_BYTES:
            self._drop_middle()

    def tail(self, size: int = TAIL_BYTES) -> bytes:
        return bytes(self._data[-size:])

    def take(self, *, final: bool) -> str:
        """The text that has come since the last call."""
        self._drop_middle()
        data, self._data = self._data, bytearray()
        if not final and (unfinished := _UNFINISHED.search(data, max(0, len(data) - 32))):
            data, self._data = data[: unfinished.start()], data[unfinished.start() :]
        self.has_gap = self._dropped > 0
        if self.has_gap:
            gap = f"\n[{byte_size(self._dropped)} of output were not kept]\n"
            data[HEAD_BYTES:HEAD_BYTES] = gap.encode()
            self._dropped = 0
        return clean_output(decode_output(bytes(data)))

    def _drop_middle(self) -> None:
        self._dropped += max(0, len(self._data) - HEAD_BYTES - TAIL_BYTES)
        del self._data[HEAD_BYTES:-TAIL_BYTES]
