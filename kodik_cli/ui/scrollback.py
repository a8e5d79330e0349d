"""Showing a turn to a person. What is settled goes to the scrollback; a few rows stay live."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text as Styled

from kodik_cli.cancel import CancelToken
from kodik_cli.events import (
    Approval,
    CallBegan,
    CallEnded,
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
from kodik_cli.ui.activity import Activity, Step, cut_off_call, ended_call
from kodik_cli.ui.documents import Prose, make_console
from kodik_cli.ui.output import Output, describe_progress
from kodik_cli.ui.renderers import Renderer, answer_text, questions_text
from kodik_cli.ui.streaming import StreamedProse

_MESSAGE_LINES = 10
_LONG_TURN_SECONDS = 10


class ScrollbackRenderer(Renderer):
    """It only ever appends. Whoever owns the bottom of the screen draws `live_rows` there."""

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
        """The end of the growing text, and what goes on. Lines that have settled are printed."""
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
        """rich would go by an exported $COLUMNS, which no resize changes."""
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
            case CallBegan() | CallOutput() | Approval() | CallEnded():
                self._show_call(event)
            case Notice(text, level):
                self._finish_text()
                self._print(
                    "line", [Styled(printable(text), "dim" if level == "info" else "yellow")]
                )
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
                step = calls.pop(event.id, Step(event.title))
                self._print("line", ended_call(event, step, self.console.width))

    def _finish_turn(self, result: dict[str, Any]) -> None:
        self._finish_text()
        self.close()
        activity, self._activity = self._activity, Activity()
        for step in activity.calls.values():
            self._print("line", cut_off_call(step))
        self._print_answer(result)
        self._show_ending(result)
        if activity.turn.seconds >= _LONG_TURN_SECONDS and result["status"] != "stopped":
            self.console.bell()
        self._streamed, self._last_shown, self._echoes = "", "text", True

    def _print_answer(self, result: dict[str, Any]) -> None:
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
