"""A chat's scrollback. The status line has the figures, so a turn ends with its findings alone."""

from collections.abc import Iterable
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from kodik_cli.text import printable
from kodik_cli.ui.activity import Activity
from kodik_cli.ui.documents import diff_text
from kodik_cli.ui.results import changes, reservations
from kodik_cli.ui.scrollback import ScrollbackRenderer

_NAME_WIDTH = 16


class ChatRenderer(ScrollbackRenderer):
    def begin_work(self) -> None:
        """The chat was idle until now, so the timer starts afresh."""
        with self._lock:
            self._activity = Activity()

    def show_heading(self, title: str, remark: str) -> None:
        self._insert(
            [Text.assemble((printable(title), "bold"), (f" · {printable(remark)}", "dim"))]
        )

    def show_exchange(self, message: str, result: dict[str, Any] | None) -> None:
        with self._lock:
            self._print_message(message)
            if result:
                self._finish_turn(result)

    def show_reply(self, text: str) -> None:
        """What the person entered at a question."""
        with self._lock:
            self._last_shown = ""
            self._print("text", [Text.assemble(("  → ", "cyan"), (printable(text), "bold"))])

    def show_text(self, text: str) -> None:
        with self._lock:
            self._print("line", [Text(printable(text))])

    def show_diff(self, diff: str) -> None:
        self._insert([diff_text(printable(diff))])

    def show_facts(self, facts: Iterable[tuple[str, str]]) -> None:
        """In two columns. A table would pad its lines, which a resize then wraps."""
        pairs = [(printable(name), printable(text)) for name, text in facts]
        column = min(max(len(name) for name, _ in pairs), _NAME_WIDTH) + 2
        rows: list[RenderableType] = []
        for name, text in pairs:
            lines = Text(text).wrap(self.console, max(self.console.width - column, 10))
            for place, line in enumerate(lines):
                label = "" if place else f"{name} "
                rows.append(Text.assemble((label.ljust(column), "cyan"), line.plain.rstrip()))
        self._insert(rows)

    def _insert(self, parts: list[RenderableType]) -> None:
        with self._lock:
            self._finish_text()
            self._print("text", parts)

    def _show_ending(self, result: dict[str, Any]) -> None:
        lines = []
        if error := result["error"]:
            lines.append((error["message"], "dim" if result["status"] == "stopped" else "red"))
        if found := changes(result):
            lines.append((" · ".join(found), "dim"))
        lines += ((line, "yellow") for line in reservations(result))
        if lines:
            self._print("text", [Text(printable(line), style) for line, style in lines])
