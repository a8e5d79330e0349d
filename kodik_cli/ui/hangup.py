"""Ending in good order when the terminal is closed, which SIGHUP does not always tell."""

import errno
import io
import select
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kodik_cli.cancel import CancelToken

_POLL_SECONDS = 0.25


class _Terminal(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return len(data)


def outlast_terminal() -> None:
    """Have output to a closed terminal dropped, so that no failed write cuts the ending short."""
    for name in ("stdout", "stderr"):
        if (old := getattr(sys, name)) and old.isatty():
            file = io.BufferedWriter(_Terminal(old.fileno(), "w", closefd=False))
            new = io.TextIOWrapper(file, old.encoding, old.errors, line_buffering=True)
            setattr(sys, name, new)
            setattr(sys, f"__{name}__", new)


@contextmanager
def cancel_on_hangup(cancel: CancelToken) -> Iterator[None]:
    """For a screen that reads keys, and so has no use without its terminal."""
    ended = threading.Event()

    def is_closed() -> bool:
        poll = select.poll()
        poll.register(sys.stdin, select.POLLHUP)
        if closed := any(events & select.POLLHUP for _, events in poll.poll(0)):
            cancel.cancel("terminate")
        return closed

    def watch() -> None:
        while not (ended.wait(_POLL_SECONDS) or is_closed()):
            pass

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception:
        # The screen may be the first to find out, by a read that fails.
        if not is_closed():
            raise
    finally:
        ended.set()
