"""A turn's result in words, and its events for a script: the answer, JSON or JSON Lines."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps
from kodik_cli.events import (
    FOR_SCREENS,
    CallBegan,
    CallEnded,
    Event,
    Finished,
    Notice,
    Progress,
    SessionStarted,
    event_to_json,
)
from kodik_cli.messages import Tally
from kodik_cli.text import some_of
from kodik_cli.ui.output import Output

_some = partial(some_of, most=5)


def answer_text(result: dict[str, Any]) -> str:
    """Return what stdout holds."""
    if result["status"] == "detached":
        return str(result["session_id"])
    return "\n\n".join(filter(None, (result["answer"], questions_text(result))))


def code_in(result: dict[str, Any]) -> str:
    """Return the answer's code blocks, or the whole answer if that is nothing but code."""
    from markdown_it import MarkdownIt

    answer = "" if result["questions"] else str(result["answer"]).strip()
    if blocks := [each.content for each in MarkdownIt().parse(answer) if each.type == "fence"]:
        return "\n".join(blocks)
    if quoted := re.fullmatch(r"`([^`]+)`", answer):
        return quoted[1]
    # A shell would run what a sentence has in backticks.
    return "" if re.search(r"`|[^\W\d][.!?:](?:\Z| [A-ZА-Я])", answer) else answer


def questions_text(result: dict[str, Any]) -> str:
    lines = []
    for number, asked in enumerate(result["questions"], 1):
        lines.append(f"{number}. {asked['question']}")
        lines += (f"   - {option}" for option in asked["options"])
    return "\n".join(lines)


def closing_line(result: dict[str, Any]) -> str:
    usage, session_id = result["usage"], result["session_id"]
    cached = f" ({usage['cached_tokens']:,} cached)" if usage["cached_tokens"] else ""
    parts = [f"session {session_id}" if session_id else "no session kept"]
    if usage["input_tokens"] or usage["output_tokens"]:
        parts.append(f"{usage['input_tokens']:,} tokens in{cached}, {usage['output_tokens']:,} out")
    if usage["cost"]:
        parts.append(dollars(usage["cost"]))
    lines = [" · ".join((*parts, *changes(result))), *reservations(result)]
    if result["status"] == "question" and session_id:
        lines.append(f"Answer with: kodik ask -s {session_id} ANSWER")
    return "\n".join(lines)


def changes(result: dict[str, Any]) -> list[str]:
    parts = []
    if certain := sorted({*result["changed_files"]} - {*result["doubtful_files"]}):
        parts.append(f"changed {_some(certain)}")
    if result.get("verified"):
        parts.append(f"verified by `{result['verified_by']}`")
    parts += proof_of(result.get("receipt") or {})
    if commit := result.get("commit"):
        where = f" on {result['branch']}" if result.get("branch") else ""
        parts.append(f"committed as {commit[:10]}{where}")
    return parts


def proof_of(receipt: dict[str, Any]) -> list[str]:
    """Return what became of the tests, and what else was changed that bears on the check."""
    parts = [Tally(**receipt["tests"]).in_words()] if receipt.get("tests") else []
    if not parts and receipt.get("check") and receipt.get("reason", "") is None:
        parts.append("no tests were followed")
    if receipt.get("check_changes"):
        parts.append(f"the check ran with the changed {_some(receipt['check_changes'])}")
    return parts


def reservations(result: dict[str, Any]) -> list[str]:
    lists = {
        "Changed meanwhile, perhaps by somebody else": result["doubtful_files"],
        "Not covered by the checkpoint": result["not_covered"],
    }
    return [f"{lead}: {_some(paths)}" for lead, paths in lists.items() if paths]


def dollars(cost: float) -> str:
    return f"${cost:.{2 if cost >= 0.1 else 4}f}"


class Renderer:
    """Shows progress on stderr, and the answer on stdout unless the command prints JSON there."""

    def __init__(self, output: Output, cancel: CancelToken) -> None:
        self._output = output
        self._cancel = cancel
        self._lock = threading.RLock()
        self._warnings: set[str] = set()

    def __call__(self, event: Event) -> None:
        with self._lock:
            # Settings are read more than once on a message's way, and each time they warn.
            if isinstance(event, (CallBegan, Finished)):
                self._warnings.clear()
            elif isinstance(event, Notice) and event.level == "warning":
                if event.text in self._warnings:
                    return
                self._warnings.add(event.text)
            try:
                self._show(event)
                sys.stdout.flush()
            except OSError:
                # Nobody reads any more. The turn stops, and is saved as any stopped turn is.
                for stream in (sys.stdout, sys.stderr):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
                self._cancel.cancel("pipe")

    @contextmanager
    def paused(self, question: str) -> Iterator[None]:
        """Show the question, and leave the terminal to a prompt."""
        with self._lock:
            sys.stderr.write(question + "\n")
            sys.stderr.flush()
            yield

    def close(self) -> None:
        """Leave the terminal as it was found."""

    def _show(self, event: Event) -> None:
        match event:
            case CallBegan(title=title):
                self._output.note(f"• {title}")
            case CallEnded(ok=False, summary=summary):
                self._output.note(f"  ✗ {summary}")
            case CallEnded(summary=summary) if "\n" in summary:
                # A list for the user: hypotheses or tasks.
                for line in summary.splitlines():
                    self._output.note(f"  {line}")
            case Finished(result):
                self._show_answer(result)
                self._show_ending(result)
            case _:
                self._output.emit(event)

    def _show_answer(self, result: dict[str, Any]) -> None:
        text = answer_text(result)
        if self._output.json or not text:
            return
        if "data" in result and not result["questions"]:
            self._output.write_json(result["data"])
        elif "findings" in result:
            self._output.write(text)
        else:
            self._output.markdown(result, text)
        sys.stdout.flush()

    def _show_ending(self, result: dict[str, Any]) -> None:
        if result["status"] == "stopped":
            self._output.note(result["error"]["message"])
        elif result["error"]:
            self._output.error(result["error"]["message"])
        if result["model"] and result["status"] != "detached":
            self._output.note(closing_line(result))


class CodeRenderer(Renderer):
    """Gives stdout the code of the answer, and nothing else."""

    has_code = False

    def _show_answer(self, result: dict[str, Any]) -> None:
        if code := code_in(result):
            self.has_code = True
            self._output.write(code)
        elif text := answer_text(result):
            self._output.error(f"The answer holds no code:\n{text}")


class EventsRenderer(Renderer):
    # The first line is always the session's, so earlier notices wait for it.
    _early: tuple[Event, ...] | None = ()

    def _show(self, event: Event) -> None:
        if isinstance(event, Progress) or (isinstance(event, Notice) and event.level != "info"):
            self._output.emit(event)
        if isinstance(event, Notice) and self._early is not None:
            self._early += (event,)
        elif not isinstance(event, FOR_SCREENS):
            early: tuple[Event, ...] = ()
            if isinstance(event, SessionStarted):
                early, self._early = self._early or (), None
            sys.stdout.write("".join(dumps(event_to_json(each)) + "\n" for each in (event, *early)))
        if isinstance(event, Finished) and event.result["status"] in ("failed", "limit"):
            self._output.error(event.result["error"]["message"])
