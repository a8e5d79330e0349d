"""The rows at the bottom of a terminal that are drawn again and again."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console, RenderableType
from rich.text import Text

from kodik_cli.cancel import CancelToken
from kodik_cli.events import CallBegan, Event, Progress, SessionStarted
from kodik_cli.ui.output import Output
from kodik_cli.ui.scrollback import ScrollbackRenderer

FRAME_SECONDS = 0.1
# tmux saves a screen that is erased from its very corner, so the first row is erased apart.
ERASE = "\r\x1b[2K\x1b[C\x1b[J\r"


def as_ansi(console: Console, rows: Sequence[Text]) -> str:
    """Return one line for each row, cut at the terminal's edge."""
    with console.capture() as captured:
        console.print(Text("\n").join(rows), no_wrap=True, overflow="ellipsis", end="")
    return captured.get()


class LiveRegion:
    """Redraws a few rows. Between frames the cursor waits on the first of them.

    A terminal may wrap the rows anew when it is resized, so counting up from the last row would
    leave some of them behind.
    """

    def __init__(
        self, console: Console, rows: Callable[[], Sequence[Text]], lock: threading.RLock
    ) -> None:
        self._console = console
        self._rows = rows
        self._lock = lock
        self._frame = ""
        self._stopped: threading.Event | None = None

    def start(self) -> None:
        if self._stopped is None:
            self._stopped = threading.Event()
            self._console.show_cursor(False)
            threading.Thread(target=self._animate, args=(self._stopped,), daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            if self._stopped:
                self._stopped.set()
                self._stopped = None
                self.erase()
                self._console.show_cursor(True)

    def erase(self) -> None:
        if self._frame:
            self._frame = ""
            self._write(ERASE)

    def restore(self) -> None:
        """Draw at once after `erase`, so that nothing flickers."""
        if self._stopped and not self._frame:
            self._draw()

    def _animate(self, stopped: threading.Event) -> None:
        while not stopped.wait(FRAME_SECONDS):
            # The next event finds out that the terminal is gone.
            with self._lock, suppress(OSError):
                if not stopped.is_set():
                    self._draw()

    def _draw(self) -> None:
        rows = self._rows()[-max(self._console.height - 2, 1) :]
        self._frame = as_ansi(self._console, rows)
        above = self._frame.count("\n")
        self._write(f"{ERASE}{self._frame}\r" + (f"\x1b[{above}A" if above else ""))

    def _write(self, codes: str) -> None:
        self._console.file.write(codes)
        self._console.file.flush()


class TerminalRenderer(ScrollbackRenderer):
    def __init__(self, output: Output, cancel: CancelToken) -> None:
        super().__init__(output, cancel)
        # The first message is on the command line, where the person can see it.
        self._echoes = False
        self._region = LiveRegion(self.console, self.live_rows, self._lock)

    @contextmanager
    def paused(self) -> Iterator[None]:
        with super().paused():
            self.close()
            yield
            self._region.start()

    def close(self) -> None:
        self._region.stop()

    def _show(self, event: Event) -> None:
        super()._show(event)
        if isinstance(event, (SessionStarted, CallBegan, Progress)):
            self._region.start()
        self._region.restore()

    def _show_ending(self, result: dict[str, Any]) -> None:
        if self._last_shown:
            self.console.print()
        super()._show_ending(result)

    def _print(self, kind: str, parts: Iterable[RenderableType]) -> None:
        self._region.erase()
        super()._print(kind, parts)
