"""Showing a turn to a person. What is settled goes to the scrollback, and a few rows stay live."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.text import Text as Styled

from kodik_cli.cancel import CancelToken
from kodik_cli.events import (
    Approval,
    CallBegan,
    CallEnded,
    CallGrowing,
    CallOutput,
    Event,
    Finished,
    Notice,
    Progress,
    Reasoning,
    SessionStarted,
    Steered,
    Text,
)
from kodik_cli.text import counted, fence, printable
from kodik_cli.ui.activity import Activity, Step, cut_off_call, describe_growth, ended_call
from kodik_cli.ui.documents import Prose, make_console
from kodik_cli.ui.output import Output, describe_progress
from kodik_cli.ui.renderers import Renderer, answer_text, questions_text

_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")

# How many lines wait for the mark that closes bold text or code, which changes their look.
_UNCLOSED_LINES = 4
# A long block is drawn less often, so that drawing takes no more than this share of the time.
_DRAWING_SHARE = 0.2
_TABLE_ROW = re.compile(r"^[ >]*(\||:?-+:? *\|)", re.MULTILINE)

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
        self._lines: list[Styled] = []
        self._drawn = "", 0
        self._next_drawing = 0.0

    @property
    def has_begun(self) -> bool:
        """Tell whether the next lines continue a block."""
        return bool(self._gone)

    def add(self, text: str) -> list[Styled]:
        """Return the rest of the blocks that `text` completes."""
        finished, self._text = split_finished(self._text + text)
        return self._end_block(finished) if finished else []

    def finish(self) -> list[Styled]:
        text, self._text = self._text, ""
        return self._end_block(text)

    def advance(self) -> tuple[list[Styled], list[Styled]]:
        """Return the lines that have settled since the last call, and those that may yet change."""
        lines = self._growing_lines()
        rest = _after(self._gone, lines)
        moving = _moving_lines(self._drawn[0]) or len(lines)
        if settled := rest[:-moving]:
            self._gone = [line.plain for line in lines[:-moving]]
        return settled, rest[len(settled) :]

    def _growing_lines(self) -> list[Styled]:
        began, wanted = time.monotonic(), (self._text, self._console.width)
        if wanted[1] != self._drawn[1] or (wanted != self._drawn and began >= self._next_drawing):
            self._lines, self._drawn = self._draw(self._text), wanted
            self._next_drawing = began + (time.monotonic() - began) / _DRAWING_SHARE
        return self._lines

    def _end_block(self, text: str) -> list[Styled]:
        rest = _after(self._gone, self._draw(text))
        self._gone, self._lines, self._drawn = [], [], ("", 0)
        return rest

    def _draw(self, text: str) -> list[Styled]:
        if not text.strip():
            return []
        return Prose(printable(text)).lines(self._console, self._console.options)


def _moving_lines(block: str) -> int | None:
    """Count the last lines that may change, or return None for a table, where all of them may."""
    if block.count("```") % 2:
        return 1
    if _TABLE_ROW.search(block):
        return None
    return _UNCLOSED_LINES if block.count("**") % 2 or block.count("`") % 2 else 1


def _after(gone: list[str], lines: list[Styled]) -> list[Styled]:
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
    def paused(self) -> Iterator[None]:
        with self._lock:
            self._finish_text()
            self.console.bell()
            yield

    def live_rows(self, *, with_activity: bool = True) -> list[Styled]:
        """Return the end of the growing text and what goes on, and print what has settled."""
        with self._lock:
            self._measure()
            continues = self._prose.has_begun
            settled, rows = self._prose.advance()
            self._print_lines(settled, continues=continues)
            if rows and not self._prose.has_begun:
                rows.insert(0, Styled())
            if with_activity:
                rows += [Styled(), *self._activity.rows(self.console.width)]
            return rows

    def _measure(self) -> None:
        """Measure the terminal. rich would go by an exported $COLUMNS, which no resize changes."""
        with suppress(OSError):
            if all(size := os.get_terminal_size(self.console.file.fileno())):
                self.console.size = size.columns, size.lines

    def _show(self, event: Event) -> None:
        activity = self._activity
        match event:
            case SessionStarted(message=message):
                if self._echoes:
                    self._print_message(message)
                self._streamed, activity.turn = "", Step("Working")
            case Steered(message=message):
                self._finish_text()
                self._print_message(message)
                activity.set_phase("Working")
            case Reasoning(text):
                activity.think(text)
            case Text(text):
                self._streamed += text
                activity.set_phase("Writing")
                continues = self._prose.has_begun
                self._print_lines(self._prose.add(text), continues=continues)
            case CallGrowing():
                self._finish_text()
                activity.set_phase(describe_growth(event))
            case CallBegan() | CallOutput() | Approval() | CallEnded():
                self._show_call(event)
            case Notice(text, level):
                self._finish_text()
                style = "dim" if level == "info" else "yellow"
                self._print("line", [Styled(printable(text), style)])
            case Progress(done=done, total=total):
                activity.set_phase("Working" if done == total else describe_progress(event))
            case Finished(result):
                self._finish_turn(result)

    def _show_call(self, event: CallBegan | CallOutput | Approval | CallEnded) -> None:
        calls = self._activity.calls
        match event:
            case CallBegan():
                self._finish_text()
                self._activity.set_phase("Working")
                calls[event.id] = Step(event.title)
            case CallOutput() if step := calls.get(event.id):
                step.output = event.text
            case Approval() if step := calls.get(event.call_id):
                step.awaits_approval, step.began = event.state == "asked", time.monotonic()
            case CallEnded():
                self._show_ended(event, calls.pop(event.id, Step(event.title)))

    def _show_ended(self, call: CallEnded, step: Step) -> None:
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
            self._print("text", [Styled(printable(result["answer"]))])
            return
        if "data" in result and result["answer"] not in self._streamed:
            text = fence(result["answer"], "json")
        elif result["answer"] and result["answer"] in self._streamed:
            text = questions_text(result)
        else:
            text = answer_text(result)
        if text.strip():
            self._print("text", [Prose(printable(text))])

    def _print_message(self, message: str) -> None:
        lines = printable(message).split("\n")
        text = Styled.assemble(("› ", "cyan"), ("\n  ".join(lines[:_MESSAGE_LINES]), "bold"))
        if len(lines) > _MESSAGE_LINES:
            text.append(f"\n  … {counted(len(lines) - _MESSAGE_LINES, 'more line')}", "dim")
        self._last_shown = "text"
        self._print("text", [text])

    def _finish_text(self) -> None:
        continues = self._prose.has_begun
        self._print_lines(self._prose.finish(), continues=continues)

    def _print_lines(self, lines: list[Styled], *, continues: bool) -> None:
        if lines:
            self._last_shown = "" if continues else self._last_shown
            self._print("text", lines)

    def _print(self, kind: str, parts: Iterable[RenderableType]) -> None:
        gap = [""] if self._last_shown and "text" in (kind, self._last_shown) else []
        self._last_shown = kind
        self.console.print(Group(*gap, *parts))
