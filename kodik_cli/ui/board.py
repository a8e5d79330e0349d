"""The screen of `kodik session watch`: a row for each session and batch, and keys that act."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, Protocol

from prompt_toolkit import Application, layout
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout.processors import BeforeInput
from rich.text import Text

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.errors import KodikError, explain
from kodik_cli.runtime.channel import OpenQuestion
from kodik_cli.sessions.records import ApprovalAsked
from kodik_cli.text import counted, one_line, printable
from kodik_cli.ui.chat.input import status_rows
from kodik_cli.ui.documents import make_console
from kodik_cli.ui.renderers import dollars
from kodik_cli.ui.scrollback import as_ansi
from kodik_cli.ui.session_lists import age
from kodik_cli.values import value

_REFRESH_SECONDS = 0.5
# A narrower terminal gets two lines for each row.
_WIDE = 80
_STYLES = {"running": "green", "done": "dim", "idle": "dim", "stopped": "dim"}


@value
class Row:
    """`--json` prints these."""

    kind: Literal["session", "batch"]
    id: str
    title: str
    workspace: str
    # `approval`, `question` or `running`, or how the last turn ended.
    state: str
    running: bool
    doing: str
    cost: float | None
    updated_at: str
    detail: str = ""
    request: ApprovalAsked | None = None
    question: OpenQuestion | None = None

    @property
    def needs_user(self) -> bool:
        return bool(self.request or self.question)


class Agents(Protocol):
    """Each action returns a sentence on what it did."""

    def rows(self) -> list[Row]: ...

    def decide(self, row: Row, *, approves: bool) -> str: ...

    def answer(self, row: Row, text: str) -> str: ...

    def stop(self, row: Row) -> str: ...

    def open(self, row: Row) -> None:
        """Use the terminal until the person comes back."""


class Board:
    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._console = make_console(sys.stdout)
        self._rows = agents.rows()
        # The chosen row as it was last drawn. Keys act on what the person has seen.
        self._chosen: Row | None = None
        self._answering: Row | None = None
        self._message = ""
        self._buffer = Buffer(multiline=False)
        is_answering = Condition(lambda: self._answering is not None)
        self._field = layout.BufferControl(self._buffer, [BeforeInput("› ")])
        self._view = layout.FormattedTextControl(self._draw, focusable=True, show_cursor=False)
        field = layout.Window(self._field, wrap_lines=True, height=2)
        parts = layout.Window(self._view), layout.ConditionalContainer(field, is_answering)
        screen, keys = layout.Layout(layout.HSplit(parts), self._view), self._keys(is_answering)
        self._app: Application[None] = Application(screen, key_bindings=keys, full_screen=True)
        self._app.ttimeoutlen = 0.05

    def run(self, cancel: CancelToken) -> None:
        """Run until the person leaves. That cancels the token, and so the actions that wait."""

        def read_rows() -> None:
            self._rows = self._agents.rows()

        async def refresh() -> None:
            try:
                while not cancel.reason:
                    await asyncio.sleep(_REFRESH_SECONDS)
                    await asyncio.to_thread(self._report, read_rows)
                self._app.exit()
            finally:
                cancel.cancel("stop")

        def start() -> None:
            self._app.create_background_task(refresh())

        self._app.run(start)

    def _keys(self, is_answering: Condition) -> KeyBindings:
        keys, agents = KeyBindings(), self._agents
        actions: dict[str, Callable[[Row], object]] = {
            "y": lambda row: self._act(lambda: agents.decide(row, approves=True)),
            "n": lambda row: self._act(lambda: agents.decide(row, approves=False)),
            "a": self._ask,
            "s": lambda row: self._act(lambda: agents.stop(row), "Stopping…"),
            "enter": lambda row: run_in_terminal(lambda: self._report(lambda: agents.open(row))),
        }

        def act(key: str, _: KeyPressEvent) -> None:
            if self._chosen and key in _offered(self._chosen):
                actions[key](self._chosen)

        for key in actions:
            keys.add(key, filter=~is_answering)(partial(act, key))
        for key, steps in {"up": -1, "k": -1, "down": 1, "j": 1}.items():
            keys.add(key, filter=~is_answering)(partial(self._move, steps))
        for key in ("q", "c-c", "c-d"):
            keys.add(key, filter=~is_answering)(lambda event: event.app.exit())
        for key in ("escape", "c-c"):
            keys.add(key, filter=is_answering, eager=True)(lambda _: self._ask(None))
        keys.add("enter", filter=is_answering)(lambda _: self._answer())
        return keys

    def _place(self) -> int:
        """Find the chosen row, which stays chosen when the rows change their order."""
        chosen = self._chosen and self._chosen.id
        return next((place for place, row in enumerate(self._rows) if row.id == chosen), 0)

    def _move(self, steps: int, _: KeyPressEvent) -> None:
        if self._rows:
            self._chosen = self._rows[(self._place() + steps) % len(self._rows)]
            self._message = ""

    def _ask(self, row: Row | None) -> None:
        self._answering = row
        self._buffer.reset()
        self._app.layout.focus(self._field if row else self._view)

    def _answer(self) -> None:
        if (row := self._answering) and (text := self._buffer.text.strip()):
            self._ask(None)
            self._act(lambda: self._agents.answer(row, text))

    def _act(self, action: Callable[[], str], meanwhile: str = "") -> None:
        self._message = meanwhile
        self._app.create_background_task(asyncio.to_thread(self._report, action))

    def _report(self, action: Callable[[], str | None]) -> None:
        try:
            self._message = action() or self._message
        except (KodikError, OSError) as error:
            self._message = str(explain(error))
        except Cancelled:
            return
        self._app.invalidate()

    def _draw(self) -> ANSI:
        height, width = self._app.output.get_size()
        self._console.size, rows, place = (width, height), self._rows, self._place()
        chosen = self._chosen = rows[place] if rows else None
        if self._answering:
            keys, height = ["Enter answers", "Esc cancels"], height - 2
        else:
            keys = [*(_offered(chosen).values() if chosen else ()), "↑↓ choose", "q quit"]
        top = [*status_rows(_totals(rows) if rows else ["No sessions yet"], width), Text()]
        bottom = [*self._wrapped(self._message, "cyan")[:3], *status_rows(keys, width)]
        room = height - len(top) - len(bottom) - 1
        each = 1 if width >= _WIDE else 2
        shown = self._answering or chosen
        detail = self._detail(shown, max(room - each * min(len(rows), 3), 3)) if shown else []
        most = max((room - len(detail)) // each, 1)
        first = max(place - most + 1, 0)
        lines = [
            line for row in rows[first : first + most] for line in _lines(row, row is chosen, width)
        ]
        gap = [Text()] * (room - len(lines) - len(detail) + 1)
        return ANSI(as_ansi(self._console, [*top, *lines, *detail, *gap, *bottom]))

    def _detail(self, row: Row, most: int) -> list[Text]:
        lines = [Text(), Text(printable(f"{row.id} · {row.workspace}"), "dim")]
        lines += self._wrapped(row.detail, "bold" if row.needs_user else "")
        most = most if row.needs_user else min(most, 8)
        if len(lines) > most:
            hidden = counted(len(lines) - most + 1, "more line")
            lines[most - 1 :] = [Text(f"… {hidden}; Enter opens it", "yellow")]
        return lines

    def _wrapped(self, text: str, style: str) -> list[Text]:
        lines = Text(printable(text.strip()), style).wrap(self._console, self._console.width)
        return list(lines) if text else []


def _offered(row: Row) -> dict[str, str]:
    offers = {
        "y": row.request and "y approve",
        "n": row.request and "n deny",
        "a": row.question and "a answer",
        "s": row.running and "s stop",
        "enter": "Enter open",
    }
    return {key: str(label) for key, label in offers.items() if label}


def _totals(rows: Sequence[Row]) -> list[str]:
    waiting = sum(row.needs_user for row in rows)
    running = sum(row.running and not row.needs_user for row in rows)
    idle = len(rows) - waiting - running
    return [f"{waiting} waiting for you", f"{running} running", f"{idle} idle"]


def _lines(row: Row, is_chosen: bool, width: int) -> Iterator[Text]:
    def cell(text: str, size: int, style: str = "") -> Text:
        fitted = Text(one_line(printable(text), width), style)
        fitted.truncate(max(size, 1), overflow="ellipsis", pad=True)
        return fitted

    mark = Text("▸" if is_chosen else " ", "bold cyan")
    state = cell(row.state, 10, "yellow" if row.needs_user else _STYLES.get(row.state, "red"))
    title = f"batch {row.title}" if row.kind == "batch" else row.title
    style, cost = "bold cyan" if is_chosen else "", dollars(row.cost) if row.cost else ""
    if width < _WIDE:
        yield Text(" ").join([mark, state, cell(title, width - 14, style)])
        doing = cell(row.doing, width - len(cost) - 6, "dim")
        yield Text.assemble("    ", doing, " ", cost)
        return
    room, project = width - 47, os.path.basename(row.workspace)
    figures = cell(project, 12, "dim"), Text(f"{cost:>8}"), Text(f"{age(row.updated_at):>8}", "dim")
    words = cell(title, room * 2 // 5, style), cell(row.doing, room - room * 2 // 5, "dim")
    yield Text(" ").join([mark, state, *words, *figures])
