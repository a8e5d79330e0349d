"""Asking the person at the terminal: approvals and the agent's questions."""

import sys
from collections.abc import Iterable

from kodik_cli.cancel import CancelToken
from kodik_cli.ports import ApprovalRequest, Decision, Question
from kodik_cli.text import printable
from kodik_cli.ui.output import paint, read_line
from kodik_cli.ui.renderers import Renderer

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class TerminalPerson:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    def approve(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        with self._renderer.paused(describe_request(request)):
            while True:
                reply = read_line(f"{choices(request)}, or [t]ell it what to do > ", cancel)
                if decision := parse_decision(reply, request):
                    return decision
                # A stray word is more likely a slip than an instruction.
                if len(reply.split()) > 1:
                    return Decision("no", reply)
                if reply.lower() == "t":
                    return Decision("no", read_line("What should it do instead? > ", cancel))

    def answer(self, question: Question, cancel: CancelToken) -> str:
        with self._renderer.paused(describe_question(question)):
            return parse_choice(read_line(f"{answer_hint(question)} > ", cancel), question)


def describe_request(request: ApprovalRequest) -> str:
    is_command = request.call.kind == "command" and bool(request.detail)
    # An MCP call's detail is its arguments, which say nothing without the title.
    is_command &= not request.call.tool.startswith("mcp__")
    is_diff = "\n@@ " in request.detail and not is_command
    lines = []
    for line in printable(request.detail).removesuffix("\n").split("\n") if request.detail else ():
        colour = _DIFF_COLOURS.get(line[:1]) if is_diff else "bold"
        lines.append(paint(line, colour, sys.stderr) if colour else line)
    lines.append(paint(printable(request.reason), "dim", sys.stderr))
    grants = (f"Yes, and for this session {grant.label}" for grant in request.grants)
    return _asked("Run this command" if is_command else request.call.title, lines, grants)


def choices(request: ApprovalRequest) -> str:
    numbers = "".join(f"[{number}], " for number, _ in enumerate(request.grants, 1))
    always = "[a]lways in this session, " if request.can_remember else ""
    return f"[y]es, {always}{numbers}[n]o"


def parse_decision(reply: str, request: ApprovalRequest) -> Decision | None:
    word = reply.strip().lower()
    if word in ("y", "yes"):
        return Decision("yes")
    if word in ("a", "always") and request.can_remember:
        return Decision("always")
    for number, grant in enumerate(request.grants, 1):
        if word == str(number):
            return Decision("yes", grant=grant)
    return Decision("no") if word in ("", "n", "no") else None


def describe_question(question: Question) -> str:
    return _asked(question.question, [], question.options)


def answer_hint(question: Question) -> str:
    return "A number, or your own answer" if question.options else "Your answer"


def parse_choice(reply: str, question: Question) -> str:
    numbered = {str(number): option for number, option in enumerate(question.options, 1)}
    return numbered.get(reply.strip(), reply)


def _asked(title: str, lines: list[str], options: Iterable[str]) -> str:
    numbered = (f"{number}. {printable(each)}" for number, each in enumerate(options, 1))
    heading = f"\n{paint('?', 'yellow', sys.stderr)} {printable(title)}"
    return "\n  ".join((heading, *lines, *numbered))
