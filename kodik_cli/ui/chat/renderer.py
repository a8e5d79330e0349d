"""A chat's scrollback. The status line has the figures, so a turn ends with its findings alone."""

from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from kodik_cli.cancel import CancelToken
from kodik_cli.events import CallEnded, CallOutput, Event, Reasoning, SessionStarted
from kodik_cli.ports import ApprovalRequest, Decision, Question
from kodik_cli.text import counted, printable
from kodik_cli.ui import prompts
from kodik_cli.ui.activity import Activity, Step, ended_call, hides_some
from kodik_cli.ui.chat.codes import notify
from kodik_cli.ui.documents import Prose, diff_text
from kodik_cli.ui.output import Output
from kodik_cli.ui.renderers import changes, reservations
from kodik_cli.ui.scrollback import ScrollbackRenderer

_NAME_WIDTH = 16
_EXPAND_KEY = "Ctrl-O"


class ChatRenderer(ScrollbackRenderer):
    def __init__(self, output: Output, cancel: CancelToken, title: Callable[[], str]) -> None:
        super().__init__(output, cancel)
        self.is_expanded = False
        # The session's, for notifications.
        self.title = title
        self._thought = ""
        # The whole of what was folded in the latest turn that folded anything.
        self._hidden: list[RenderableType] = []
        self._is_hidden_old = False

    def toggle_expanded(self) -> None:
        """Print what was folded and fold nothing from now on, or go back to folding."""
        with self._lock:
            self.is_expanded = not self.is_expanded
            hidden, self._hidden = self._hidden, []
            if hidden:
                self._print("text", hidden)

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
        self._insert([diff_text(diff)])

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

    def _show(self, event: Event) -> None:
        if isinstance(event, Reasoning):
            self._thought += event.text
        elif not isinstance(event, CallOutput):
            self._end_thought()
        self._is_hidden_old |= isinstance(event, SessionStarted)
        super()._show(event)

    def _end_thought(self) -> None:
        thought, self._thought = printable(self._thought).strip(), ""
        if thought:
            self._finish_text()
            options = self.console.options.update_width(self.console.width - 2)
            prose = Prose(thought).lines(self.console, options)
            title = Text.assemble(("• ", "dim"), "Thought")
            whole = [title, *(Text.assemble("  ", line, style="dim italic") for line in prose)]
            size = f" · {counted(len(thought.split()), 'word')} ({_EXPAND_KEY})"
            self._fold([Text.assemble(title, (size, "dim"))], whole)

    def _show_ended(self, call: CallEnded, step: Step) -> None:
        shown = ended_call(call, step, self.console.width, key=_EXPAND_KEY)
        if hides_some(call):
            self._fold(shown, ended_call(call, step, self.console.width, folds=False))
        else:
            self._print("line", shown)

    def _fold(self, shown: Iterable[RenderableType], whole: Iterable[RenderableType]) -> None:
        self._print("line", whole if self.is_expanded else shown)
        if not self.is_expanded:
            earlier = [] if self._is_hidden_old else self._hidden
            self._hidden, self._is_hidden_old = [*earlier, *whole], False

    def _alert(self, result: dict[str, Any]) -> None:
        super()._alert(result)
        notify(f"{result['status']}: {self.title()}")

    def _insert(self, parts: list[RenderableType]) -> None:
        with self._lock:
            self._finish_text()
            self._print("text", parts)

    def _show_ending(self, result: dict[str, Any]) -> None:
        style = "dim" if result["status"] == "stopped" else "red"
        lines = [(result["error"] and result["error"]["message"], style)]
        lines += [(" · ".join(changes(result)), "dim"), ("\n".join(reservations(result)), "yellow")]
        if shown := [Text(printable(line), style) for line, style in lines if line]:
            self._print("text", shown)


class Asking:
    """Is one open approval or question. Two that read the same are still two."""

    def __init__(self, hint: str, request: ApprovalRequest | None) -> None:
        # What to enter.
        self.hint = hint
        self.request = request
        self.need = "approval" if request else "answer"
        self.lines: SimpleQueue[str] = SimpleQueue()


class ChatPerson:
    def __init__(self, renderer: ChatRenderer) -> None:
        self.asking: Asking | None = None
        self._renderer = renderer

    def approve(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        hint = f"{prompts.choices(request)}, or say what to do instead"
        line = self._ask(prompts.describe_request(request), Asking(hint, request), cancel)
        decision = prompts.parse_decision(line, request) or Decision("no")
        grant = f", and {decision.grant.label}" if decision.grant else ""
        self._renderer.show_reply(decision.answer + grant)
        return decision

    def answer(self, question: Question, cancel: CancelToken) -> str:
        asking = Asking(prompts.answer_hint(question), None)
        line = self._ask(prompts.describe_question(question), asking, cancel)
        self._renderer.show_reply(answer := prompts.parse_choice(line, question))
        return answer

    def takes(self, line: str, asking: Asking) -> bool:
        """Tell whether the line was an answer. At an approval, any other text is a message."""
        if asking.request and prompts.parse_decision(line, asking.request) is None:
            return False
        if self.asking is asking:
            self.asking = None
        asking.lines.put(line)
        return True

    def _ask(self, description: str, asking: Asking, cancel: CancelToken) -> str:
        with self._renderer.paused(description):
            notify(f"needs your {asking.need}: {self._renderer.title()}")
        self.asking = asking
        try:
            with cancel.on_cancel(lambda: asking.lines.put("")):
                line = asking.lines.get()
        finally:
            self.asking = None
        cancel.check()
        return line
