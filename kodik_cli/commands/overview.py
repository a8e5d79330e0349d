"""What `kodik session watch` shows of a profile's sessions and batches, and what its keys do."""

import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kodik_cli.batches.running import stop_batch
from kodik_cli.batches.standing import report_of
from kodik_cli.batches.store import Batch
from kodik_cli.cancel import CancelToken
from kodik_cli.commands.invocation import Invocation
from kodik_cli.errors import KodikError
from kodik_cli.events import (
    CallBegan,
    CallEnded,
    CallGrowing,
    CallOutput,
    Event,
    Notice,
    Reasoning,
    SessionStarted,
    Text,
)
from kodik_cli.messages import Usage
from kodik_cli.ports import Decision, Question
from kodik_cli.processes.programs import python_command
from kodik_cli.runtime import control
from kodik_cli.runtime.channel import EventReader, OpenQuestion
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.runtime.watch import last_result
from kodik_cli.sessions.listing import timestamp, usage_by
from kodik_cli.sessions.store import Session, recent_sessions, running_sessions
from kodik_cli.ui.activity import describe_growth
from kodik_cli.ui.batches import show_report, summary
from kodik_cli.ui.board import Row
from kodik_cli.ui.prompts import parse_choice
from kodik_cli.ui.renderers import changes, questions_text

_LATEST_CHARACTERS = 300
# A batch's report reads a file for each task.
_BATCH_SECONDS = 2


@dataclass
class _Work:
    """Follows what a running session does, by its events."""

    reader: EventReader
    phase: str = "Starting"
    calls: dict[str, str] = field(default_factory=dict)
    # The end of what the model or a command has written.
    latest: str = ""

    def catch_up(self) -> str:
        for event in self.reader.read():
            self._observe(event)
        return next(reversed(self.calls.values()), self.phase)

    def _observe(self, event: Event) -> None:
        match event:
            case SessionStarted():
                self.phase, self.calls, self.latest = "Working", {}, ""
            case Reasoning():
                self.phase = "Thinking"
            case Text(text):
                self.phase, self.latest = "Writing", (self.latest + text)[-_LATEST_CHARACTERS:]
            case CallGrowing():
                self.phase = describe_growth(event)
            case CallBegan():
                self.calls[event.id] = event.title
            case CallOutput(text=text):
                self.latest = "\n".join(text.split("\n")[-4:])
            case CallEnded():
                self.calls.pop(event.id, None)
                self.phase, self.latest = "Working", ""
            case Notice(text, "retry"):
                self.phase = text


class _Standing(NamedTuple):
    batch: Batch
    # It differs once the row may be out of date.
    stamp: object
    row: Row
    sessions: set[str]


class Overview:
    def __init__(self, invocation: Invocation, limit: int, cancel: CancelToken) -> None:
        self._profile, self._database = invocation.profile, invocation.database
        self._output, self._limit = invocation.output, limit
        self._cancel = cancel
        self._work: dict[str, _Work] = {}
        # A session's row and cost are read again only when it has changed.
        self._idle: dict[Session, Row] = {}
        self._batches: dict[str, _Standing] = {}
        self._costs: dict[str, tuple[float, float | None]] = {}

    def rows(self) -> list[Row]:
        """Return what needs the user, then what runs, then the latest."""
        running = {each.id: each for each in running_sessions(self._database, self._profile)}
        for ended in self._work.keys() - running.keys():
            self._work.pop(ended).reader.close()
        batches = [each for each in Batch.all(self._profile, self._database, None) if each.began_at]
        self._batches = {each.folder.name: self._standing(each) for each in batches[: self._limit]}
        # A batch's row stands for its tasks, except those that run.
        skipped = set(running).union(*(each.sessions for each in self._batches.values()))
        recent = recent_sessions(self._database, None, self._limit + len(skipped))
        idle = [each for each in recent if not (each.archived or each.id in skipped)][: self._limit]
        self._idle = {each: self._idle.get(each) or self._idle_row(each) for each in idle}
        # By age, since a row that moved with each step could not be chosen.
        by_age = sorted(running.values(), key=lambda each: each.created_at)
        others = [*(each.row for each in self._batches.values()), *self._idle.values()]
        others.sort(key=lambda row: row.updated_at, reverse=True)
        rows = [*others, *map(self._running_row, by_age)]
        return sorted(rows, key=lambda row: (not row.needs_user, not row.running))

    def decide(self, row: Row, *, approves: bool) -> str:
        assert row.request
        decision = Decision("yes" if approves else "no")
        control.decide(self._handle(row.id), decision, row.request.id, self._cancel)
        return f"{'Approved' if approves else 'Denied'}: {row.request.summary}"

    def answer(self, row: Row, text: str) -> str:
        assert row.question
        text = parse_choice(text, Question(row.question.question, row.question.options))
        if row.running:
            control.answer(self._handle(row.id), row.question, text, self._cancel)
        else:
            self._run(row, "ask", "-s", row.id, "--detach", "--no-stdin", "--", text)
        return f"Answered: {text}"

    def stop(self, row: Row) -> str:
        if row.kind == "batch":
            stop_batch(self._batches[row.id].batch, self._cancel)
        else:
            control.stop(self._handle(row.id), self._cancel)
        return f"Stopped: {row.title}"

    def open(self, row: Row) -> None:
        if row.kind == "session":
            self._run(row, "chat", "-s", row.id, is_shown=True)
        else:
            show_report(self._output, report_of(self._batches[row.id].batch))
            with suppress(EOFError):
                input("Press Enter to go back. ")

    def _handle(self, session_id: str) -> SessionHandle:
        return SessionHandle(self._profile, self._database, session_id)

    def _run(self, row: Row, *words: str, is_shown: bool = False) -> None:
        place = ["-C", row.workspace] if os.path.isdir(row.workspace) else []
        profile = ["--profile", self._profile.name] if self._profile.name else []
        command = python_command("kodik_cli", *place, *profile, *words)
        if is_shown:
            if exit_code := subprocess.call(command):
                raise KodikError(f"`kodik {' '.join(words)}` ended with exit {exit_code}.")
        elif (
            child := subprocess.run(command, input="", capture_output=True, text=True)
        ).returncode:
            raise KodikError(child.stderr.strip().removeprefix("error: "))

    def _standing(self, batch: Batch) -> _Standing:
        is_running, known = batch.is_running(), self._batches.get(batch.folder.name)
        changed_at = max(
            each.stat().st_mtime for each in (batch.folder, *batch.folder.glob("items"))
        )
        stamp = changed_at, is_running and time.monotonic() // _BATCH_SECONDS
        if known and known.stamp == stamp:
            return known
        report = report_of(batch)
        counts, items = report["counts"], report["items"]
        ending = "failed" if counts["failed"] else "stopped" if counts["pending"] else "done"
        state, doing = "running" if is_running else ending, summary(counts, Usage())
        reasons = (f"{each['id']}: {each['reason']}" for each in items if each["reason"])
        detail = "\n".join(filter(None, (doing, report["reason"], *reasons)))
        place = batch.folder.name, batch.name, str(batch.root)
        figures = report["usage"].cost, timestamp(batch.began_at if is_running else changed_at)
        row = Row("batch", *place, state, is_running, doing, *figures, detail)
        return _Standing(batch, stamp, row, {each["session_id"] for each in items})

    def _running_row(self, session: Session) -> Row:
        handle = self._handle(session.id)
        work = self._work.setdefault(session.id, _Work(EventReader(handle.directory)))
        state, doing = "running", work.catch_up()
        detail = f"{doing}\n{work.latest}"
        if request := handle.pending_approval():
            state, doing = "approval", request.summary
            detail = f"{request.summary}\n{request.detail}"
        if question := handle.pending_question():
            state, doing = "question", question.question
            detail = question.text
        row = self._row(session, state, doing, detail)
        return replace(row, running=True, request=request, question=question)

    def _idle_row(self, session: Session) -> Row:
        result = last_result(self._handle(session.id))
        if result is None:
            return self._row(session, "idle", "", "")
        if result["status"] == "question":
            first, *others = result["questions"]
            # A number could not say which of several questions it answers.
            options = () if others else tuple(first["options"])
            question = OpenQuestion(result["checkpoint"], first["question"], options)
            detail = questions_text(result) if others else question.text
            return replace(
                self._row(session, "question", first["question"], detail), question=question
            )
        words = (result["error"] or {}).get("message") or result["answer"]
        found = " · ".join(changes(result))
        return self._row(session, result["status"], found or words, f"{found}\n{words}")

    def _row(self, session: Session, state: str, doing: str, detail: str) -> Row:
        counted_at, cost = self._costs.get(session.id, (0, None))
        if counted_at != session.updated_at:
            turns = usage_by(self._database, "session", 0, session.id).get(session.id, ())
            cost = sum(turns, Usage()).cost
            self._costs[session.id] = session.updated_at, cost
        place, moment = (session.id, session.title, str(session.workspace)), session.updated_at
        return Row("session", *place, state, False, doing, cost, timestamp(moment), detail.strip())
