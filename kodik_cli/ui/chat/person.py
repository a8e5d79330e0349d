"""Approvals and questions in `kodik chat`, where the answer is the next line that is entered."""

import sys
from queue import SimpleQueue

from kodik_cli.cancel import CancelToken
from kodik_cli.ports import ApprovalRequest, Decision, Question
from kodik_cli.ui.chat.renderer import ChatRenderer
from kodik_cli.ui.prompts import (
    choices,
    describe_question,
    describe_request,
    parse_choice,
    parse_decision,
)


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
        """Whether the line was an answer. At an approval, any other text is a message."""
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
