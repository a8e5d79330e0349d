"""A chat's scrollback. The status line has the figures, so a turn ends with its findings alone."""

import sys
from collections.abc import Iterable
from queue import SimpleQueue
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from kodik_cli.cancel import CancelToken
from kodik_cli.ports import ApprovalRequest, Decision, Question
from kodik_cli.text import printable
from kodik_cli.ui.activity import Activity
from kodik_cli.ui.documents import diff_text
from kodik_cli.ui.prompts import (
    choices,
    describe_question,
    describe_request,
    parse_choice,
    parse_decision,
)
from kodik_cli.ui.renderers import changes, reservations
from kodik_cli.ui.scrollback import ScrollbackRenderer

_NAME_WIDTH = 16


class ChatRenderer(ScrollbackRenderer):
    def begin_work(self) -> None:
        """Start the timer afresh, since the chat was idle until now."""
        with self._lock:
            self._activity = Activity()

    def show_heading(self, title: str, remark: str) -> None:
        heading = Text.assemble((printable(title), "bold"), (f" · {printable(remark)}", "dim"))
        self._insert([heading])

    def show_exchange(self, message: str, result: dict[str, Any] | None) -> None:
        with self._lock:
            self._print_message(message)
            if result:
                self._finish_turn(result)

    def show_reply(self, text: str) -> None:
        """Show what the person entered at a question."""
        with self._lock:
            self._last_shown = ""
            self._print("text", [Text.assemble(("  → ", "cyan"), (printable(text), "bold"))])

    def show_text(self, text: str) -> None:
        with self._lock:
            self._print("line", [Text(printable(text))])

    def show_diff(self, diff: str) -> None:
        self._insert([diff_text(printable(diff))])

    def show_facts(self, facts: Iterable[tuple[str, str]]) -> None:
        """Show two columns. A table would pad its lines, which a resize then wraps."""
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


class ChatPerson:
    def __init__(self, renderer: ChatRenderer) -> None:
        # What to enter, while something is asked.
        self.hint = ""
        self._renderer = renderer
        self._request: ApprovalRequest | None = None
        self._lines: SimpleQueue[str] = SimpleQueue()

    def approve(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        self._request = request
        hint = f"{choices(request)}, or say what to do instead"
        line = self._ask(describe_request(request), hint, cancel)
        decision = parse_decision(line, request) or Decision("no")
        grant = f", and {decision.grant.label}" if decision.grant else ""
        self._renderer.show_reply(decision.answer + grant)
        return decision

    def answer(self, question: Question, cancel: CancelToken) -> str:
        self._request = None
        hint = "A number, or your own answer" if question.options else "Your answer"
        answer = parse_choice(self._ask(describe_question(question), hint, cancel), question)
        self._renderer.show_reply(answer)
        return answer

    def takes(self, line: str) -> bool:
        """Tell whether the line was an answer. At an approval, any other text is a message."""
        if not self.hint or (self._request and parse_decision(line, self._request) is None):
            return False
        self.hint = ""
        self._lines.put(line)
        return True

    def _ask(self, description: str, hint: str, cancel: CancelToken) -> str:
        lines = self._lines = SimpleQueue()
        with self._renderer.paused():
            sys.stderr.write(description + "\n")
        self.hint = hint
        try:
            with cancel.on_cancel(lambda: lines.put("")):
                line = lines.get()
        finally:
            self.hint = ""
        cancel.check()
        return line
