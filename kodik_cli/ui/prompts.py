"""Asking the person at the terminal: approvals and the agent's questions."""

import sys
from collections.abc import Callable

from kodik_cli.cancel import CancelToken
from kodik_cli.ports import ApprovalRequest, Decision, Question
from kodik_cli.text import printable
from kodik_cli.ui.output import paint
from kodik_cli.ui.renderers import Renderer

ReadLine = Callable[[str, CancelToken], str]
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class TerminalPerson:
    def __init__(self, read_line: ReadLine, renderer: Renderer) -> None:
        self._read_line = read_line
        self._renderer = renderer

    def approve(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        with self._renderer.paused():
            _say(describe_request(request))
            while True:
                reply = self._read_line(f"{choices(request)}, or [t]ell it what to do > ", cancel)
                if decision := parse_decision(reply, request):
                    return decision
                # A stray word is more likely a slip than an instruction.
                if len(reply.split()) > 1:
                    return Decision("no", reply)
                if reply.lower() == "t":
                    return Decision("no", self._read_line("What should it do instead? > ", cancel))

    def answer(self, question: Question, cancel: CancelToken) -> str:
        with self._renderer.paused():
            _say(describe_question(question))
            hint = "A number, or your own answer" if question.options else "Your answer"
            return parse_choice(self._read_line(f"{hint} > ", cancel), question)


def describe_request(request: ApprovalRequest) -> str:
    is_command = request.call.kind == "command" and bool(request.detail)
    # An MCP call's detail is its arguments, which say nothing without the title.
    is_command &= not request.call.tool.startswith("mcp__")
    is_diff = "\n@@ " in request.detail and not is_command
    lines = printable(request.detail).removesuffix("\n").split("\n") if request.detail else []
    detail = (_painted(line, _DIFF_COLOURS.get(line[:1]) if is_diff else "bold") for line in lines)
    title = "Run this command" if is_command else printable(request.call.title)
    return "\n".join(
        (
            "",
            f"{_painted('?', 'yellow')} {title}",
            *(f"  {line}" for line in detail),
            f"  {_painted(printable(request.reason), 'dim')}",
            *(
                f"  {number}. Yes, and for this session {printable(grant.label)}"
                for number, grant in enumerate(request.grants, 1)
            ),
        )
    )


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
    options = (f"  {n}. {printable(option)}" for n, option in enumerate(question.options, 1))
    return "\n".join(("", f"{_painted('?', 'yellow')} {printable(question.question)}", *options))


def parse_choice(reply: str, question: Question) -> str:
    numbered = {str(number): option for number, option in enumerate(question.options, 1)}
    return numbered.get(reply.strip(), reply)


def _painted(text: str, colour: str | None) -> str:
    return paint(text, colour, sys.stderr) if colour else text


def _say(text: str) -> None:
    sys.stderr.write(text + "\n")
    sys.stderr.flush()
