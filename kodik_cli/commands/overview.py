"""What `kodik session watch` shows of a profile's sessions and batches, and what its keys do."""

import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kodik_cli import events
from kodik_cli.batches.running import stop_batch
from kodik_cli.batches.standing import report_of
from kodik_cli.batches.store import Batch
from kodik_cli.cancel import CancelToken
from kodik_cli.commands.base import Command, Invocation
from kodik_cli.errors import KodikError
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
            match event:
                case events.SessionStarted():
                    self.phase, self.calls, self.latest = "Working", {}, ""
                case events.Reasoning():
                    self.phase = "Thinking"
                case events.Text(text):
                    self.phase, self.latest = "Writing", (self.latest + text)[-_LATEST_CHARACTERS:]
                case events.CallGrowing():
                    self.phase = describe_growth(event)
                case events.CallBegan():
                    self.calls[event.id] = event.title
                case events.CallOutput(text=text):
                    self.latest = "\n".join(text.split("\n")[-4:])
                case events.CallEnded():
                    self.calls.pop(event.id, None)
                    self.phase, self.latest = "Working", ""
                case events.Notice(text, "retry"):
                    self.phase = text
        return next(reversed(self.calls.values()), self.phase)


class _Standing(NamedTuple):
    batch: Batch
    # It differs once the row may be out of date.
    stamp: object
    row: Row
    sessions: set[str]


class Overview(Command):
    def __init__(self, invocation: Invocation, limit: int, cancel: CancelToken) -> None:
        super().__init__(invocation)
        self._limit, self.cancel = limit, cancel
        self._work: dict[str, _Work] = {}
        # A session's row and cost are read again only when it has changed.
        self._idle: dict[Session, Row] = {}
        self._batches: dict[str, _Standing] = {}
        self._costs: dict[str, tuple[float, float | None]] = {}

    def rows(self) -> list[Row]:
        """Return what needs the user, then what runs, then the latest."""
        running = {each.id: each for each in running_sessions(self.database, self.profile)}
        for ended in self._work.keys() - running.keys():
            self._work.pop(ended).reader.close()
        batches = Batch.all(self.profile, self.database, None)[: self._limit]
        self._batches = {each.folder.name: self._standing(each) for each in batches}
        # A batch's row stands for its tasks, except those that run.
        skipped = set(running).union(*(each.sessions for each in self._batches.values()))
        recent = recent_sessions(self.database, None, self._limit + len(skipped))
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
        control.decide(self._handle(row.id), decision, row.request.id, self.cancel)
        return f"{'Approved' if approves else 'Denied'}: {row.request.summary}"

    def answer(self, row: Row, text: str) -> str:
        assert row.question
        text = parse_choice(text, Question(row.question.question, row.question.options))
        if row.running:
            control.answer(self._handle(row.id), row.question, text, self.cancel)
        else:
            command = self._kodik(row, "ask", "-s", row.id, "--detach", "--no-stdin", "--", text)
            child = subprocess.run(command, input="", capture_output=True, text=True)
            if child.returncode:
                raise KodikError(child.stderr.strip().removeprefix("error: "))
        return f"Answered: {text}"

    def stop(self, row: Row) -> str:
        if row.kind == "batch":
            stop_batch(self._batches[row.id].batch, self.cancel)
        else:
            control.stop(self._handle(row.id), self.cancel)
        return f"Stopped: {row.title}"

    def open(self, row: Row) -> None:
        if row.kind == "batch":
            show_report(self.output, report_of(self._batches[row.id].batch))
            with suppress(EOFError):
                input("Press Enter to go back. ")
        elif exit_code := subprocess.call(self._kodik(row, "chat", "-s", row.id)):
            raise KodikError(f"`kodik chat -s {row.id}` ended with exit {exit_code}.")

    def _handle(self, session_id: str) -> SessionHandle:
        return SessionHandle(self.profile, self.database, session_id)

    def _kodik(self, row: Row, *words: str) -> list[str]:
        place = ["-C", row.workspace] if os.path.isdir(row.workspace) else []
        profile = ["--profile", self.profile.name] if self.profile.name else []
        return python_command("kodik_cli", *place, *profile, *words)

    def _standing(self, batch: Batch) -> _Standing:
        is_running, known = batch.is_running(), self._batches.get(batch.folder.name)
        folders = batch.folder, *batch.folder.glob("items")
        changed_at = max(each.stat().st_mtime for each in folders)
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
        moment = batch.label.began_at if is_running else changed_at
        figures = report["usage"].cost, timestamp(moment)
        row = Row("batch", *place, state, is_running, doing, *figures, detail)
        return _Standing(batch, stamp, row, {each["session_id"] for each in items})

    def _running_row(self, session: Session) -> Row:
        handle = self._handle(session.id)
        work = self._work.setdefault(session.id, _Work(EventReader(handle.directory)))
        doing, request = work.catch_up(), handle.pending_approval()
        if question := handle.pending_question():
            row = self._row(session, "question", question.question, question.text)
        elif request:
            detail = f"{request.summary}\n{request.detail}"
            row = self._row(session, "approval", request.summary, detail)
        else:
            row = self._row(session, "running", doing, f"{doing}\n{work.latest}")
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
            row = self._row(session, "question", question.question, detail)
            return replace(row, question=question)
        words = (result["error"] or {}).get("message") or result["answer"]
        found = " · ".join(changes(result))
        return self._row(session, result["status"], found or words, f"{found}\n{words}")

    def _row(self, session: Session, state: str, doing: str, detail: str) -> Row:
        counted_at, cost = self._costs.get(session.id, (0, None))
        if counted_at != session.updated_at:
            turns = usage_by(self.database, "session", 0, session.id).get(session.id, ())
            cost = sum(turns, Usage()).cost
            self._costs[session.id] = session.updated_at, cost
        place, moment = (session.id, session.title, str(session.workspace)), session.updated_at
        return Row("session", *place, state, False, doing, cost, timestamp(moment), detail.strip())
