"""A turn's events as session updates. Stored turns become events again, and go the same way."""

import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from acp import schema

from kodik_cli.acp import editor
from kodik_cli.agent.result import Result
from kodik_cli.codec import load_json
from kodik_cli.events import (
    Approval,
    CallBegan,
    CallEnded,
    CallOutput,
    Event,
    Finished,
    Metered,
    Notice,
    Progress,
    Reasoning,
    Steered,
    Text,
)
from kodik_cli.messages import ToolCall
from kodik_cli.ports import Traits
from kodik_cli.sessions.markdown import describe_attachment
from kodik_cli.sessions.records import CallResult, Outcome, Prompt, Record, Response
from kodik_cli.sessions.store import new_id
from kodik_cli.text import one_line, some_of
from kodik_cli.tools.definition import builtin_tools
from kodik_cli.tools.spellings import real_call
from kodik_cli.ui.renderers import questions_text


class Updates:
    """An `Emit` for turns that follow one another."""

    def __init__(
        self,
        send: Callable[[Any], None],
        root: Path,
        spent: Callable[[], float],
        *,
        has_notices: bool,
    ) -> None:
        """Send updates by `send`. `spent` gives the cost of the session's earlier turns."""
        self._send = send
        self._root = root
        self._spent = spent
        self._has_notices = has_notices
        self._lock = threading.RLock()
        self._open_calls: dict[str, CallBegan] = {}
        self._told: set[str] = set()
        # What the model has said since its last call.
        self._said = ""

    def __call__(self, event: Event) -> None:
        with self._lock:
            match event:
                case Text(text=text):
                    self._said += text
                    self._say(text)
                case Reasoning(text=text):
                    self._send(schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text)))
                case CallBegan():
                    self._open_calls[event.id] = event
                    # The check is kodik's own call, and comes after the answer.
                    if event.name != "check":
                        self._said = ""
                    self._send(editor.started(event, self._root))
                case CallOutput(id=call_id, text=text) if call_id in self._open_calls:
                    output = editor.verbatim(text)
                    self._send(schema.ToolCallProgress(tool_call_id=call_id, content=[output]))
                case CallEnded():
                    self._end_call(event)
                case Approval(state="approved", call_id=call_id) if call_id in self._open_calls:
                    self._send(schema.ToolCallProgress(tool_call_id=call_id, status="in_progress"))
                case Steered(message=message):
                    self.show_message(message)
                case Metered():
                    self._show_usage(event)
                case Notice(text=text, level="retry"):
                    void = " What it had written of that reply is void." if self._said else ""
                    self._notify(text + void, "warning")
                case Notice(text=text, level=level):
                    self._notify_once(text, level)
                case Progress(label=label, unit="bytes"):
                    self._notify_once(label, "info")
                case Finished(result=result):
                    self._finish(result)

    def show_message(self, text: str) -> None:
        # The id keeps two messages in a row apart.
        content = schema.TextContentBlock(text=text)
        self._send(schema.UserMessageChunk(content=content, message_id=new_id()))

    def replay(self, records: Iterable[Record]) -> None:
        made: dict[str, ToolCall] = {}
        for record in records:
            match record.body:
                case Prompt(typed=typed, attachments=attachments):
                    attached = "\n".join(f"- {describe_attachment(each)}" for each in attachments)
                    self.show_message("\n\n".join(filter(None, (typed, attached))))
                case Response(message=message):
                    made = {call.id: call for call in message.calls}
                    if message.text:
                        self._say_apart(message.text)
                        self._said += message.text
                case CallResult() as result:
                    for event in _call_events(result, made.get(result.call_id)):
                        self(event)
                # An imported result is unchecked, and may lack any member.
                case Outcome(result=outcome) if record.origin != "imported":
                    self(Finished(outcome))

    def _say(self, text: str) -> None:
        self._send(schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)))

    def _say_apart(self, text: str) -> None:
        self._say(f"\n\n{text}" if self._said else text)

    def _show_usage(self, usage: Metered) -> None:
        total = self._spent() + (usage.cost or 0)
        cost = schema.Cost(amount=total, currency="USD") if total else None
        self._send(schema.UsageUpdate(used=usage.tokens, size=usage.window, cost=cost))

    def _end_call(self, call: CallEnded) -> None:
        self._send(editor.ended(call, self._root))
        began = self._open_calls.pop(call.id, None)
        if began and call.ok and call.kind == "dialogue" and (plan := _plan(began.arguments)):
            self._send(plan)

    def _finish(self, result: Result) -> None:
        for call_id in self._open_calls:
            self._send(schema.ToolCallProgress(tool_call_id=call_id, status="failed"))
        # A plan is an answer that comes from a call, and not as text.
        answer = "" if result["answer"].strip() in self._said else result["answer"]
        if text := "\n\n".join(filter(None, (answer, questions_text(result)))):
            self._say_apart(text)
        if result["not_covered"]:
            self._notify(f"Not covered by the checkpoint: {some_of(result['not_covered'])}", "info")
        if result.get("verified"):
            self._notify(f"Verified by `{result['verified_by']}`.", "info")
        if result["error"]:
            severity = "info" if result["status"] == "stopped" else "error"
            self._notify(result["error"]["message"], severity)
        self._open_calls, self._said = {}, ""

    def _notify_once(self, text: str, severity: str) -> None:
        """Show a notice only once, since a setting warns each time that it is read."""
        if text not in self._told:
            self._told.add(text)
            self._notify(text, severity)

    def _notify(self, text: str, severity: str) -> None:
        if self._has_notices:
            title, _, rest = text.partition("\n")
            notice = schema.SessionUpdateNotice
            self._send(notice(severity=severity, title=title, description=rest or None))
        else:
            self._say(f"\n\n> kodik: {one_line(text, 2000)}\n\n")


def _plan(arguments: Any) -> schema.AgentPlanUpdate | None:
    try:
        entries = [
            schema.PlanEntry(content=todo["text"], status=todo["status"], priority="medium")
            for todo in arguments["todos"]
        ]
        return schema.AgentPlanUpdate(entries=entries)
    except (KeyError, TypeError, ValueError):
        return None


def _call_events(result: CallResult, call: ToolCall | None) -> Iterator[Event]:
    tools, output = builtin_tools(), result.output
    kind = (tools[result.name].traits if result.name in tools else Traits()).kind
    try:
        arguments = call and load_json(real_call(call, tools).arguments, strict=False)
    except ValueError:
        arguments = None
    paths, shown = output.data.paths, (output.content, result.title, output.summary, output.diff)
    yield CallBegan(result.call_id, result.name, arguments, result.title, kind, paths)
    yield CallEnded(result.call_id, result.name, output.ok, *shown, kind, paths)
