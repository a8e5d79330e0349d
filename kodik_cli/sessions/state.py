"""What a session's records add up to, kept current as a turn commits more."""

import threading
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from kodik_cli.messages import Image, ToolCall, ToolData, ToolOutput
from kodik_cli.sessions.log import B, SessionLog
from kodik_cli.sessions.records import (
    ApprovalGiven,
    Body,
    CallResult,
    Description,
    Note,
    Outcome,
    Prompt,
    Pruning,
    Record,
    Response,
    Setup,
    Summary,
)
from kodik_cli.sessions.request import RequestCache
from kodik_cli.sessions.withholding import RecordFilter


class SessionState:
    def __init__(self) -> None:
        # None after a summary too: the context must then come from its sources again.
        self.setup: Setup | None = None
        self.context_versions: dict[str, str | None] = {}
        self.read_hashes: dict[str, str] = {}
        self._read_by: dict[str, str] = {}
        self.remembered: set[str] = set()
        self.undescribed: dict[str, Image] = {}
        self.call_ids: set[str] = set()
        self.unanswered: dict[str, ToolCall] = {}
        self.typed: list[str] = []
        self.attached_sessions: list[str] = []
        # Both are spelled from the workspace root, or absolute.
        self.granted: set[str] = set()
        self.touched: dict[str, None] = {}
        self.hypotheses: list[dict[str, Any]] = []
        self.todos: list[dict[str, Any]] = []
        self.plan: ToolData | None = None
        # False once any turn went without the project's memory: its words must stay out of it.
        self.may_remember = True

    def absorb(self, body: Body) -> None:
        match body:
            case Response(message):
                self.unanswered = {call.id: call for call in message.calls}
                self.call_ids.update(self.unanswered)
            case CallResult(call_id=call_id, output=output):
                self.unanswered.pop(call_id, None)
                self._add_images(output.images)
                self.read_hashes.update(output.read_hashes)
                self._read_by.update(dict.fromkeys(output.read_hashes, call_id))
                self.touched.update(dict.fromkeys(output.data.paths))
                if output.data.hypotheses is not None:
                    self.hypotheses = output.data.hypotheses
                if output.data.todos is not None:
                    self.todos = output.data.todos
                if output.data.plan:
                    self.plan = output.data
            case Prompt(typed, attachments=attachments, images=images):
                self._add_images(images)
                self.typed.append(typed)
                for each in attachments:
                    if each.problem is None and each.kind in ("file", "folder", "visible"):
                        self.touched[each.target] = None
                    if each.kind == "session":
                        self.attached_sessions.append(each.target)
                    # No grant opens what .kodikignore denies: the workspace refuses that first.
                    if each.kind in ("file", "folder", "image"):
                        self.granted.add(each.target)
            case Setup():
                self.setup, self.context_versions = body, dict(body.versions)
                self.may_remember &= body.memory and body.project_context
            case Summary():
                self.setup, self.plan = None, body.plan or self.plan
                self.read_hashes.clear()
            case Pruning(call_ids):
                # A file that has left the request is no longer known well enough to overwrite.
                for path, reader in self._read_by.items():
                    if reader in call_ids:
                        self.read_hashes.pop(path, None)
            case Note(key=str(key), version=version):
                self.context_versions[key] = version
            case ApprovalGiven(remembered=remembered):
                self.remembered.update(remembered)
            case Description(digest):
                self.undescribed.pop(digest, None)

    def _add_images(self, images: tuple[Image, ...]) -> None:
        # One that comes again is described again: the question is new, or a vision model is.
        self.undescribed.update((image.digest, image) for image in images)


class TurnLog:
    """One turn's way of writing to its session."""

    def __init__(self, log: SessionLog, turn: str) -> None:
        self.session = log
        self.turn = turn
        # Held across an approval too, which keeps the request at the head for others to see.
        self.lock = threading.RLock()
        self.state = SessionState()
        self.requests = RequestCache()
        # Set before anything is committed that a model will get.
        self.filter: RecordFilter | None = None
        self._first = len(log.records)
        for record in log.records:
            is_imported = record.origin == "imported"
            self.state.absorb(_conversation_only(record.body) if is_imported else record.body)

    @property
    def records(self) -> list[Record]:
        return self.session.records

    def following(self, turn: str) -> "TurnLog | None":
        """The next turn's log, without a new reading. None unless this turn's end is the head."""
        has_ended = self.records and isinstance(self.records[-1].body, Outcome)
        if not (has_ended and self.session.is_current()):
            return None
        log = copy(self)
        log.turn, log._first = turn, len(self.records)
        return log

    def commit(self, *bodies: Body) -> None:
        with self.lock:
            self._append(self.withheld(bodies))

    def relay(self, bodies: Sequence[Body]) -> None:
        """Record what another process has withheld the secrets from."""
        with self.lock:
            self._append(bodies)
            if self.filter:
                for body in bodies:
                    self.filter.relay(body)

    def _append(self, bodies: Sequence[Body]) -> None:
        self.session.append(self.turn, *bodies)
        for body in bodies:
            self.state.absorb(body)

    def withheld(self, bodies: Sequence[Body]) -> Sequence[Body]:
        if self.filter is None:
            return bodies
        return [self.filter.apply(body, self.state.granted, self.state.typed) for body in bodies]

    def this_turn(self, kind: type[B]) -> Iterator[B]:
        return (each.body for each in self.records[self._first :] if isinstance(each.body, kind))

    def earlier(self, kind: type[B]) -> Iterator[B]:
        """From the turns before this one, newest first."""
        own = (each for each in reversed(self.records[: self._first]) if each.origin != "imported")
        return (each.body for each in own if isinstance(each.body, kind))


def _conversation_only(body: Body) -> Body:
    """An imported file is not trusted: it grants nothing and sets nothing up."""
    match body:
        case Prompt():
            return Prompt("", "", "", images=body.images)
        case CallResult():
            return replace(body, output=ToolOutput("", images=body.output.images))
        case Response() | Description():
            return body
    return Note("")
