"""The hooks around a turn: as it begins, before it compacts, when it would stop, and at the end.

For them, a session lasts as long as one kodik process works in it.
"""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from kodik_cli.atomic import write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps, load_json
from kodik_cli.encoding import decode_text
from kodik_cli.errors import ProviderError
from kodik_cli.events import Emit, Notice
from kodik_cli.hooks.files import Hook, HookFile
from kodik_cli.hooks.launch import transcripts_folder
from kodik_cli.hooks.runner import Answer, HookError, Hooks, exports_file, reasons
from kodik_cli.messages import ToolCall, ToolOutput
from kodik_cli.options import Permissions
from kodik_cli.profile.blobs import digest_of
from kodik_cli.sessions.records import CallResult, Note, Prompt, Record, Response, Summary
from kodik_cli.sessions.state import TurnLog
from kodik_cli.text import fence, one_line, valid_unicode
from kodik_cli.tools.context import Environment, ToolContext
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tools.gate import Gate
from kodik_cli.tools.hook_views import AGENT_ALIASES
from kodik_cli.workspace.bounds import is_direct
from kodik_cli.workspace.diff import Diff

Fields = Callable[[], dict[str, Any]]

# By id, the sessions that this process has started, each with the hooks of its latest turn.
_started: dict[str, Hooks] = {}
# What SessionStart hooks said, until a message is let through to carry it.
_untold: dict[str, list[str]] = {}
# What they wrote to `CLAUDE_ENV_FILE`.
_exported: dict[str, str] = {}

_LARGEST_FILE = 2_000_000
_DIFF_CHARACTERS = 6000
_LOG = re.compile(r".*\.(?:log|jsonl|ndjson)|(?:\.claude|(?:.*/)?logs)(?:/[^.]*(?:\.json|\.txt)?)?")

_MAX_SENT_BACK = 8


class Transcript:
    def __init__(self, env: Environment, session_id: str, agent_id: str = "") -> None:
        name = f"agent-{agent_id}.jsonl" if agent_id else "transcript.jsonl"
        self.path = transcripts_folder(env, session_id) / name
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
    transcript = Transcript(hooks.env, session_id)

    def fields(**own: str) -> dict[str, Any]:
        return common | {"transcript_path": transcript.update(records)} | own

    earlier, _started[session_id] = _started.get(session_id), hooks
    if earlier and earlier is not hooks:
        earlier.launcher.close()
    try:
        if not earlier:
            for text in hooks.passed_over:
                emit(Notice(text, "warning"))
            source = "resume" if records else "startup"
            _untold[session_id] = start_session(hooks, source, fields, cancel, emit)
        hooks.export(_exported.get(session_id, ""))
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
    if chosen and source != "compact":
        exported = _exported[fields()["session_id"]] = "\n".join(a.exported for a in answers)
        file = exports_file(hooks.env.profile, hooks.env.workspace.root)
        if exported.strip() or file.exists():
            write_atomically(file, exported.encode(), mode=0o600)
    return hooks.contexts(answers)


def end_sessions(reason: str, emit: Emit) -> None:
    """Run the hooks for each session's end as the process ends, however its turns did."""
    _untold.clear()
    _exported.clear()
    cancel = CancelToken()
    while _started:
        session_id, hooks = _started.popitem()
        path = str(Transcript(hooks.env, session_id).path)
        fields: Fields = partial(dict, session_id=session_id, transcript_path=path, reason=reason)
        hooks.run(hooks.matching("SessionEnd", reason), fields, cancel, emit)
        hooks.finish(cancel, emit)


class KnownFiles:
    """Holds the files that the model has read or just written, as they are before hooks run."""

    def __init__(self, context: ToolContext, output: ToolOutput, written: Iterable[Path]) -> None:
        self._workspace = context.workspace
        self._hashes = {**context.read_hashes, **output.read_hashes}
        self._written = set(written)
        paths = dict.fromkeys((*written, *map(Path, self._hashes)))
        self._before = {path: data for path in paths if (data := _read(path)) is not None}

    def report(
        self, output: ToolOutput, redact: Callable[[str], str]
    ) -> tuple[ToolOutput, list[str]]:
        """Return the output with the files' new hashes, and what the model is told of changes."""
        hashes, notes, room = dict(output.read_hashes), [], _DIFF_CHARACTERS
        for path, before in self._before.items():
            was_current = self._hashes.get(str(path)) == digest_of(before)
            after = _read(path)
            if after is None or after == before or not (was_current or path in self._written):
                continue
            name = self._workspace.display(path)
            diff = valid_unicode(Diff(_text(before), _text(after)).unified(name))
            shown = redact(diff)
            # Rewriting a file from a masked copy would save the mask.
            if was_current and shown == diff:
                hashes[str(path)] = digest_of(after)
            if 0 < len(shown) <= room:
                room -= len(shown)
                notes.append(f"A hook then changed {name}:\n{fence(shown, 'diff')}")
            else:
                notes.append(f"A hook then changed {name}. Read it before you quote from it.")
        return replace(output, read_hashes=hashes), notes


def _read(path: Path) -> bytes | None:
    """Read a file, but not through a link, which may since lead to one that is off limits."""
    with suppress(OSError):
        if is_direct(path) and path.is_file() and path.stat().st_size <= _LARGEST_FILE:
            return path.read_bytes()
    return None


def _text(data: bytes) -> str:
    decoded = decode_text(data)
    return decoded.text if decoded else ""


def common_fields(
    env: Environment, session_id: str, mode: str, permissions: Permissions, model: str
) -> dict[str, Any]:
    if mode not in WRITING_MODES:
        nearest = "plan"
    elif permissions.yes:
        nearest = "bypassPermissions"
    else:
        nearest = "acceptEdits" if env.settings.approve == "auto" else "default"
    return {"session_id": session_id, "permission_mode": nearest, "model": model}


class AgentHooks:
    def __init__(
        self,
        hooks: Hooks,
        log: TurnLog,
        common: dict[str, Any],
        cancel: CancelToken,
        emit: Emit,
        parent: "AgentHooks | None" = None,
    ) -> None:
        self.all = hooks
        self._log, self._common, self._cancel, self._emit = log, common, cancel, emit
        self._parent = parent
        self._transcript = Transcript(hooks.env, common["session_id"], common.get("agent_id", ""))
        self._sent_back = 0
        self._trigger = "auto"
        # What a hook still had against the answer that stands.
        self.overruled = ""

    @classmethod
    def main(
        cls,
        hooks: Hooks,
        log: TurnLog,
        mode: str,
        permissions: Permissions,
        model: str,
        cancel: CancelToken,
        emit: Emit,
    ) -> "AgentHooks":
        common = common_fields(hooks.env, log.session.session_id, mode, permissions, model)
        hooks.launcher.permissions = permissions
        return cls(hooks, log, common, cancel, emit)

    def for_sub_agent(
        self,
        name: str,
        model: str,
        more: HookFile | None,
        log: TurnLog,
        cancel: CancelToken,
        emit: Emit,
    ) -> "AgentHooks":
        """Return its hooks, with `more` of its own, once those for its start have run."""
        own = {"agent_id": log.session.session_id, "agent_type": name, "model": model}
        hooks = self.all.with_more(more) if more else self.all
        agent = AgentHooks(hooks, log, self._common | own, cancel, emit, self)
        answers = agent.run(hooks.matching("SubagentStart", name, AGENT_ALIASES.get(name, ())))
        if told := hooks.contexts(answers):
            log.commit(*map(Note, told))
        return agent

    def run(self, hooks: Iterable[Hook], **own: Any) -> list[Answer]:
        return self.all.run(hooks, lambda: self._fields() | own, self._cancel, self._emit)

    def observing(self, gate: Gate) -> AbstractContextManager[None]:
        """Return a context for hooks whose changes belong to the checkpoint."""
        # A hook's log does not, since its writes after the turn would block a restore.
        display = self.all.env.workspace.display
        return gate.changes.observing_hooks(
            lambda path: bool(_LOG.fullmatch(display(Path(path)))) and os.path.lexists(path)
        )

    def objection_to_compacting(self, trigger: str) -> str:
        chosen, self._trigger = self.all.matching("PreCompact", trigger), trigger
        answers = self.run(chosen, trigger=trigger, custom_instructions="")
        self.all.check()
        return self.all.clean(reasons(answers, "block"))

    def after_compacting(self) -> None:
        bodies = (record.body for record in reversed(self._log.records))
        summary = next((body.text for body in bodies if isinstance(body, Summary)), "")
        chosen = self.all.matching("PostCompact", self._trigger)
        self.run(chosen, trigger=self._trigger, compact_summary=summary)
        if not self._parent:
            told = start_session(self.all, "compact", self._fields, self._cancel, self._emit)
            if told:
                self._log.commit(*map(Note, told))

    def objection_to_stopping(
        self, answer: str, gate: Gate, *, is_final: bool = False
    ) -> str | None:
        """Return what the model is told if it must go on. Nothing reopens what `is_final`."""
        self.all.check()
        self.overruled = ""
        event, name = "SubagentStop" if self._parent else "Stop", self._common.get("agent_type")
        chosen = self.all.matching(event, name, AGENT_ALIASES.get(name or "", ()))
        # A formatter has work only where the turn has changed something.
        with self.observing(gate) if chosen and gate.changes.revision else nullcontext():
            answers = self.run(
                chosen, stop_hook_active=self._sent_back > 0, last_assistant_message=answer
            )
        for stop in filter(None, (each.stop for each in answers)):
            self._emit(Notice(f"A {event} hook ended the work: {self.all.clean(stop)}"))
            return None
        said = [reasons(answers, "block"), *(each.context for each in answers)]
        if not (objection := "\n".join(filter(None, said))):
            return None
        gist = one_line(self.all.clean(objection), 200)
        if is_final or self._sent_back == _MAX_SENT_BACK:
            after = "" if is_final else f" after {_MAX_SENT_BACK} more rounds"
            self.overruled = f"The work ends{after}, though a {event} hook objects: {gist}"
            self._emit(Notice(self.overruled, "warning"))
            return None
        self._sent_back += 1
        self._emit(Notice(f"Sent back by a {event} hook: {gist}"))
        quote = self.all.quoted(f"The user's {event} hook objects:", objection)
        return f"{quote}\nSee to that, then give your whole answer again."

    def finish(self) -> None:
        if self._parent:
            return
        if isinstance(error := sys.exception(), ProviderError):
            chosen = self.all.matching("StopFailure", None)
            self.run(chosen, error=error.code, error_details=str(error))
        self.all.finish(self._cancel, self._emit)
        # By the time that those run, the session's records may be out of reach.
        if self.all.has("SessionEnd"):
            self._fields()

    def _fields(self) -> dict[str, Any]:
        path = self._transcript.update(self._log.records)
        if self._parent:
            return self._parent._fields() | self._common | {"agent_transcript_path": path}
        return self._common | {"transcript_path": path, "prompt_id": self._log.turn}
