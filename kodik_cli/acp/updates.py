"""A turn's events as session updates. Stored turns become events again, and go the same way."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from acp import schema

from kodik_cli.acp.editor import Editor, ended, started, verbatim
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
from kodik_cli.runtime.handle import Target
from kodik_cli.sessions.markdown import describe_attachment
from kodik_cli.sessions.records import CallResult, Outcome, Prompt, Record, Response
from kodik_cli.sessions.store import new_id
from kodik_cli.text import one_line, some_of
from kodik_cli.tools.definition import builtin_tools
from kodik_cli.tools.spellings import real_call
from kodik_cli.ui.renderers import questions_text


class Updates:
    """An `Emit` for turns that follow one another."""

    def __init__(self, editor: Editor, target: Target, spent: Callable[[], float]) -> None:
        """`spent` gives the cost of the session's earlier turns."""
        self._send = partial(editor.update, target.handle.id)
        self._root, self._has_notices = target.root, editor.shows_notices
        self._spent = spent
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
                    self._send(started(event, self._root))
                case CallOutput(id=call_id, text=text) if call_id in self._open_calls:
                    output = verbatim(text)
                    self._send(schema.ToolCallProgress(tool_call_id=call_id, content=[output]))
                case CallEnded():
                    self._send(ended(event, self._root))
                    began = self._open_calls.pop(event.id, None)
                    if began and event.ok and event.kind == "dialogue":
                        self._show_plan(began.arguments)
                case Approval(state="approved", call_id=call_id) if call_id in self._open_calls:
                    self._send(schema.ToolCallProgress(tool_call_id=call_id, status="in_progress"))
                case Steered(message=message):
                    self.show_message(message)
                case Metered(tokens=tokens, window=window):
                    total = self._spent() + (event.cost or 0)
                    cost = schema.Cost(amount=total, currency="USD") if total else None
                    self._send(schema.UsageUpdate(used=tokens, size=window, cost=cost))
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
                    self._replay_call(result, made.get(result.call_id))
                # An imported result is unchecked, and may lack any member.
                case Outcome(result=outcome) if record.origin != "imported":
                    self(Finished(outcome))

    def _replay_call(self, result: CallResult, call: ToolCall | None) -> None:
        tools, output, arguments = builtin_tools(), result.output, None
        kind = (tools[result.name].traits if result.name in tools else Traits()).kind
        with suppress(ValueError):
            arguments = call and load_json(real_call(call, tools).arguments, strict=False)
        paths = output.data.paths
        shown = output.content, result.title, output.summary, output.diff
        self(CallBegan(result.call_id, result.name, arguments, result.title, kind, paths))
        self(CallEnded(result.call_id, result.name, output.ok, *shown, kind, paths))

    def _say(self, text: str) -> None:
        self._send(schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)))

    def _say_apart(self, text: str) -> None:
        self._say(f"\n\n{text}" if self._said else text)

    def _show_plan(self, arguments: Any) -> None:
        with suppress(KeyError, TypeError, ValueError):
            entries = [
                schema.PlanEntry(content=todo["text"], status=todo["status"], priority="medium")
                for todo in arguments["todos"]
            ]
            self._send(schema.AgentPlanUpdate(entries=entries))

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
