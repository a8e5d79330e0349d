"""The hooks around a turn. For them, a session lasts as long as one kodik process works in it."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps, load_json
from kodik_cli.events import Emit, Notice
from kodik_cli.hooks.runner import Answer, HookError, Hooks, reasons
from kodik_cli.messages import ToolCall
from kodik_cli.sessions.records import CallResult, Prompt, Record, Response
from kodik_cli.text import valid_unicode

Fields = Callable[[], dict[str, Any]]

# By id, the sessions that this process has started, each with the hooks of its latest turn.
_started: dict[str, Hooks] = {}
# What SessionStart hooks said, until a message is let through to carry it.
_untold: dict[str, list[str]] = {}


class Transcript:
    def __init__(self, path: Path, session_id: str) -> None:
        self.path = path
        self._session_id = session_id
        self._lock = threading.Lock()
        self._written = self._size = 0

    def update(self, records: Sequence[Record]) -> str:
        """Write the records out and return the path. They must only have grown since last time."""
        with self._lock:
            # A message that steers the turn has the file written afresh, and a hook may move it.
            if not self.path.exists() or self.path.stat().st_size != self._size:
                self._written = 0
            new = records[self._written :]
            lines = "".join(dumps(line) + "\n" for line in map(self._line, new) if line)
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if self._written else os.O_TRUNC)
            with open(os.open(self.path, flags, 0o600), "wb") as file:
                file.write(valid_unicode(lines).encode())
                self._size = file.tell()
            self._written += len(new)
        return str(self.path)

    def _line(self, record: Record) -> dict[str, Any] | None:
        message: dict[str, Any]
        match record.body:
            case Prompt(typed):
                message = {"role": "user", "content": typed}
            case Response(said):
                text = [{"type": "text", "text": said.text}] if said.text else []
                message = {"role": "assistant", "content": [*text, *map(_tool_use, said.calls)]}
            case CallResult(call_id=call_id, output=output):
                result = {"type": "tool_result", "tool_use_id": call_id, "content": output.content}
                message = {"role": "user", "content": [result | {"is_error": not output.ok}]}
            case _:
                return None
        return {
            "type": message["role"],
            "message": message,
            "uuid": str(record.id),
            "sessionId": self._session_id,
            "timestamp": datetime.fromtimestamp(record.created_at, UTC).isoformat(),
        }


def _tool_use(call: ToolCall) -> dict[str, Any]:
    given = {}
    with suppress(ValueError):
        given = load_json(call.arguments, strict=False)
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": given}


def transcript_of(hooks: Hooks, session_id: str, agent_id: str = "") -> Transcript:
    name = f"agent-{agent_id}.jsonl" if agent_id else "transcript.jsonl"
    return Transcript(hooks.env.profile.task_directory(session_id) / name, session_id)


def submit_prompt(
    hooks: Hooks,
    prompt: str,
    records: Sequence[Record],
    common: dict[str, Any],
    cancel: CancelToken,
    emit: Emit,
) -> list[str]:
    """Return what the model is told with the message. A refusal is a `HookError`."""
    session_id = common["session_id"]
    transcript = transcript_of(hooks, session_id)

    def fields(**own: str) -> dict[str, Any]:
        return common | {"transcript_path": transcript.update(records)} | own

    is_first = session_id not in _started
    _started[session_id] = hooks
    try:
        if is_first:
            source = "resume" if records else "startup"
            _untold[session_id] = start_session(hooks, source, fields, cancel, emit)
        hooks.check()
        chosen = hooks.matching("UserPromptSubmit", None)
        answers = hooks.run(chosen, partial(fields, prompt=prompt), cancel, emit)
        hooks.check()
        if reason := reasons(answers, "block"):
            raise HookError(f"A hook refused the message: {hooks.clean(reason)}")
    except BaseException:
        hooks.finish(cancel, emit)
        raise
    return [*_untold.pop(session_id, ()), *hooks.contexts(answers)]


def start_session(
    hooks: Hooks, source: str, fields: Fields, cancel: CancelToken, emit: Emit
) -> list[str]:
    """Run the hooks for a session's start, and return what the model is to be told."""
    chosen = hooks.matching("SessionStart", source)
    answers = hooks.run(chosen, lambda: fields() | {"source": source}, cancel, emit)
    _show_objections(hooks, answers, emit)
    return hooks.contexts(answers)


def end_sessions(reason: str, emit: Emit) -> None:
    """Run the hooks for each session's end as the process ends, however its turns did."""
    _untold.clear()
    cancel = CancelToken()
    while _started:
        session_id, hooks = _started.popitem()
        path = str(transcript_of(hooks, session_id).path)
        fields: Fields = partial(dict, session_id=session_id, transcript_path=path, reason=reason)
        answers = hooks.run(hooks.matching("SessionEnd", reason), fields, cancel, emit)
        _show_objections(hooks, answers, emit)
        hooks.finish(cancel, emit)


def _show_objections(hooks: Hooks, answers: Sequence[Answer], emit: Emit) -> None:
    """Show the user objections to an event that has nothing to block."""
    for answer in answers:
        if answer.decision == "block":
            emit(Notice(f"{answer.hook.label} says: {hooks.clean(answer.reason)}", "warning"))
