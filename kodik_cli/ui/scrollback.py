"""Showing a turn to a person. What is settled goes to the scrollback, and a few rows stay live."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.text import Text

from kodik_cli import events
from kodik_cli.cancel import CancelToken
from kodik_cli.text import counted, fence, printable
from kodik_cli.ui.activity import Activity, Step, cut_off_call, ended_call
from kodik_cli.ui.documents import Prose, make_console
from kodik_cli.ui.output import Output
from kodik_cli.ui.renderers import Renderer, answer_text, questions_text

_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")

# How many lines wait for the mark that closes bold text or code, which changes their look.
_UNCLOSED_LINES = 4
# A long block is drawn less often, so that drawing takes no more than this share of the time.
_DRAWING_SHARE = 0.2
_TABLE_ROW = re.compile(r"^[ >]*(\||:?-+:? *\|)", re.MULTILINE)

FRAME_SECONDS = 0.1
# tmux saves a screen that is erased from its very corner, so the first row is erased apart.
ERASE = "\r\x1b[2K\x1b[C\x1b[J\r"

_MESSAGE_LINES = 10
_LONG_TURN_SECONDS = 10


def split_finished(text: str) -> tuple[str, str]:
    """Return the finished blocks, and the one that is still growing."""
    open_fence, cut, offset, after_blank = "", 0, 0, False
    for line in text.split("\n"):
        # An indented line may belong to the list item before the blank line.
        if after_blank and not open_fence and line[:1].strip():
            cut = offset
        if fence := _FENCE.match(line):
            if not open_fence and "`" not in fence[2]:
                open_fence = fence[1]
            elif fence[1].startswith(open_fence) and not fence[2].strip():
                open_fence = ""
        after_blank = not line.strip()
        offset += len(line) + 1
    return text[:cut], text[cut:]


class StreamedProse:
    """Lets each character of streamed Markdown out once, however the width changes meanwhile."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._text = ""
        # The lines of the growing block that have left.
        self._gone: list[str] = []
        self._lines: list[Text] = []
        self._drawn = "", 0
        self._next_drawing = 0.0

    @property
    def has_begun(self) -> bool:
        """Tell whether the next lines continue a block."""
        return bool(self._gone)

    def add(self, text: str) -> list[Text]:
        """Return the rest of the blocks that `text` completes."""
        finished, self._text = split_finished(self._text + text)
        return self._end_block(finished) if finished else []

    def finish(self) -> list[Text]:
        text, self._text = self._text, ""
        return self._end_block(text)

    def advance(self) -> tuple[list[Text], list[Text]]:
        """Return the lines that have settled since the last call, and those that may yet change."""
        began, wanted = time.monotonic(), (self._text, self._console.width)
        if wanted[1] != self._drawn[1] or (wanted != self._drawn and began >= self._next_drawing):
            self._lines, self._drawn = self._draw(self._text), wanted
            self._next_drawing = began + (time.monotonic() - began) / _DRAWING_SHARE
        rest = _after(self._gone, self._lines)
        moving = _moving_lines(self._drawn[0]) or len(self._lines)
        if settled := rest[:-moving]:
            self._gone = [line.plain for line in self._lines[:-moving]]
        return settled, rest[len(settled) :]

    def _end_block(self, text: str) -> list[Text]:
        rest = _after(self._gone, self._draw(text))
        self._gone, self._lines, self._drawn = [], [], ("", 0)
        return rest

    def _draw(self, text: str) -> list[Text]:
        return Prose(text).lines(self._console, self._console.options) if text.strip() else []


def _moving_lines(block: str) -> int | None:
    """Count the last lines that may change, or return None for a table, where all of them may."""
    if block.count("```") % 2:
        return 1
    if _TABLE_ROW.search(block):
        return None
    return _UNCLOSED_LINES if block.count("**") % 2 or block.count("`") % 2 else 1


def _after(gone: list[str], lines: list[Text]) -> list[Text]:
    """Return `lines` without the text of `gone`, however that was wrapped or styled."""
    if [line.plain for line in lines[: len(gone)]] == gone:
        return lines[len(gone) :]
    # Letters and digits are what no wrapping and no late closing mark changes.
    left, rest = sum(len(_letters(line)) for line in gone), list(lines)
    while left and rest:
        line = rest.pop(0)
        letters = _letters(line.plain)
        if left < len(letters):
            ending = re.compile(r"(?:[^\w\s]|_)*\s*").match(line.plain, letters[left - 1] + 1)
            assert ending is not None
            return [line[ending.end() :], *rest]
        left -= len(letters)
    for old in reversed(gone):
        if _letters(old) or not rest or _letters(rest[0].plain):
            break
        rest.pop(0)
    return rest


def _letters(text: str) -> list[int]:
    return [place for place, character in enumerate(text) if character.isalnum()]


class ScrollbackRenderer(Renderer):
    """Appends to the scrollback. Whoever owns the bottom of the screen draws `live_rows` there."""

    def __init__(self, output: Output, cancel: CancelToken) -> None:
        super().__init__(output, cancel)
        self.console = make_console(sys.stdout)
        self._activity = Activity()
        self._prose = StreamedProse(self.console)
        self._streamed = ""
        self._last_shown = ""
        self._echoes = True
        self._measure()

    @contextmanager
    def paused(self, question: str) -> Iterator[None]:
        with self._lock:
            self._finish_text()
            self.console.bell()
            self.close()
            with super().paused(question):
                yield

    def live_rows(self, *, with_activity: bool = True) -> list[Text]:
        """Return the end of the growing text and what goes on, and print what has settled."""
        with self._lock:
            self._measure()
            continues = self._prose.has_begun
            settled, rows = self._prose.advance()
            self._print_lines(settled, continues=continues)
            if rows and not self._prose.has_begun:
                rows.insert(0, Text())
            if with_activity:
                rows += [Text(), *self._activity.rows(self.console.width)]
            return rows

    def _measure(self) -> None:
        """Measure the terminal. rich would go by an exported $COLUMNS, which no resize changes."""
        with suppress(OSError):
            if all(size := os.get_terminal_size(self.console.file.fileno())):
                self.console.size = size.columns, size.lines

    def _show(self, event: events.Event) -> None:
        self._activity.observe(event)
        match event:
            case events.SessionStarted(message=message):
                if self._echoes:
                    self._print_message(message)
                self._streamed = ""
            case events.Steered(message=message):
                self._finish_text()
                self._print_message(message)
            case events.Text(text):
                self._streamed += text
                continues = self._prose.has_begun
                self._print_lines(self._prose.add(text), continues=continues)
            case events.CallGrowing() | events.CallBegan():
                self._finish_text()
            case events.CallEnded():
                self._show_ended(event, self._activity.calls.pop(event.id, Step(event.title)))
            case events.Notice(text, level):
                self._finish_text()
                self._print("line", [Text(printable(text), "dim" if level == "info" else "yellow")])
            case events.Finished(result):
                self._finish_turn(result)

    def _show_ended(self, call: events.CallEnded, step: Step) -> None:
        self._print("line", ended_call(call, step, self.console.width))

    def _finish_turn(self, result: dict[str, Any]) -> None:
        self._finish_text()
        self.close()
        activity, self._activity = self._activity, Activity()
        for step in activity.calls.values():
            self._print("line", cut_off_call(step, self.console.width))
        self._print_answer(result)
        self._show_ending(result)
        if activity.turn.seconds >= _LONG_TURN_SECONDS and result["status"] != "stopped":
            self._alert(result)
        self._streamed, self._last_shown, self._echoes = "", "text", True

    def _alert(self, result: dict[str, Any]) -> None:
        self.console.bell()

    def _print_answer(self, result: dict[str, Any]) -> None:
        if "findings" in result:
            self._print("text", [Text(printable(result["answer"]))])
            return
        if "data" in result and result["answer"] not in self._streamed:
            text = fence(result["answer"], "json")
        elif result["answer"] and result["answer"] in self._streamed:
            text = questions_text(result)
        else:
            text = answer_text(result)
        if text.strip():
            self._print("text", [Prose(text)])

    def _print_message(self, message: str) -> None:
        lines = printable(message).split("\n")
        text = Text.assemble(("› ", "cyan"), ("\n  ".join(lines[:_MESSAGE_LINES]), "bold"))
        if len(lines) > _MESSAGE_LINES:
            text.append(f"\n  … {counted(len(lines) - _MESSAGE_LINES, 'more line')}", "dim")
        self._last_shown = "text"
        self._print("text", [text])

    def _finish_text(self) -> None:
        continues = self._prose.has_begun
        self._print_lines(self._prose.finish(), continues=continues)

    def _print_lines(self, lines: list[Text], *, continues: bool) -> None:
        if lines:
            self._last_shown = "" if continues else self._last_shown
            self._print("text", lines)

    def _print(self, kind: str, parts: Iterable[RenderableType]) -> None:
        gap = [""] if self._last_shown and "text" in (kind, self._last_shown) else []
        self._last_shown = kind
        self.console.print(Group(*gap, *parts))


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
    def paused(self, question: str) -> Iterator[None]:
        with super().paused(question):
            yield
            self._region.start()

    def close(self) -> None:
        self._region.stop()

    def _show(self, event: events.Event) -> None:
        super()._show(event)
        if isinstance(event, (events.SessionStarted, events.CallBegan, events.Progress)):
            self._region.start()
        self._region.restore()

    def _show_ending(self, result: dict[str, Any]) -> None:
        if self._last_shown:
            self.console.print()
        super()._show_ending(result)

    def _print(self, kind: str, parts: Iterable[RenderableType]) -> None:
        self._region.erase()
        super()._print(kind, parts)
