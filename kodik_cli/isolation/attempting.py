"""Running a turn's attempts, some at once, until one passes or none is left."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kodik_cli.agent.meter import Meter
from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.agent.result import TurnResult
from kodik_cli.agent.turn import TakeSteering
from kodik_cli.attempts.copies import Copy
from kodik_cli.attempts.snapshot import Changes, Snapshot, fingerprint, stamps_of
from kodik_cli.attempts.store import Attempt, Facts
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.codec import dumps
from kodik_cli.errors import LimitError, UsageError
from kodik_cli.events import CallBegan, CallEnded, Event, Notice, Reasoning, Text, from_attempt
from kodik_cli.isolation.branches import Branches
from kodik_cli.isolation.copier import Copier
from kodik_cli.isolation.link import Child, Services
from kodik_cli.isolation.orders import Task
from kodik_cli.isolation.resuming import mark_followed
from kodik_cli.messages import Usage
from kodik_cli.options import TurnOptions
from kodik_cli.ports import ApprovalRequest, Decision, Person, Question
from kodik_cli.profile.locks import try_lock
from kodik_cli.runtime.approvals import Approver
from kodik_cli.runtime.channel import Signal
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.log import NewRecord, SessionLog
from kodik_cli.sessions.records import Body, Record
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import Session, create_session
from kodik_cli.tools.definition import WRITING_MODES

_BANS = ("block", "disabled_tools", "protect")


class TurnContext(NamedTuple):
    """The turn that the attempts belong to."""

    handle: SessionHandle
    prepared: PreparedTurn
    log: TurnLog
    person: Person | None
    approver: Approver
    take_steering: TakeSteering


class Ended(NamedTuple):
    attempt: Attempt
    result: TurnResult

    @property
    def passed(self) -> bool:
        """A denial is no failure of work that the user's own check accepts."""
        status = self.result.status
        return status == "done" or (status == "denied" and self.attempt.facts.verified)


class Attempting:
    def __init__(self, place: TurnContext, copier: Copier, meter: Meter) -> None:
        self.ended: list[Ended] = []
        # The first to pass, or to end the turn in another way.
        self._decisive: Ended | None = None
        self._place, self._copier, self._meter = place, copier, meter
        self._options = place.prepared.options
        self._branches = Branches(place.log)
        self._lock = threading.Lock()
        self._limit: LimitError | None = None
        # Later attempts begin with the messages that have steered the earlier ones.
        self._steered: list[Body] = []
        prepared, has_person = place.prepared, place.person is not None
        start = (list(place.log.records), prepared.prompt, prepared.inline_commands)
        self._task = Task(*start, place.handle.mcp_servers, has_person)

    def run(self, snapshot: Snapshot, seed: Changes) -> Ended:
        """The attempt that the turn goes on from. Each begins with the changes of `seed`."""
        isolation, model = self._options.isolation, self._place.prepared.model.name
        with self._copier.cancel.child() as race:
            run = partial(self._run_one, snapshot, seed, race)
            with ThreadPoolExecutor(isolation.jobs) as pool:
                list(pool.map(run, [model] * isolation.attempts))
            for stronger in isolation.escalate:
                run(stronger)
        self.ended.sort(key=lambda each: each.attempt.number)
        if not self.ended:
            self._copier.cancel.check()
        chosen = self._decisive or self.ended[-1]
        if self._limit and not self._decisive:
            chosen.result.fail(self._limit)
        self._branches.follow(chosen.attempt.number)
        mark_followed(self._place.handle, self._place.log.turn, chosen.attempt)
        return chosen

    def _run_one(self, snapshot: Snapshot, seed: Changes, race: CancelToken, model: str) -> None:
        with self._lock:
            if race.reason or not self._has_budget():
                return
            attempt = self._copier.attempts.add()
        lock = try_lock(attempt.lock_file)
        assert lock is not None
        try:
            with self._copier.worker(Copy(attempt.work), snapshot, seed, race, lock) as worker:
                attempt.save(self._facts(snapshot, model))
                ended = Ended(attempt, self._work(attempt, worker, race))
            self._record(ended, race)
            attempt.seal()
        except Cancelled:
            # It had not begun, so there is nothing to keep.
            attempt.drop()
        except BaseException:
            race.cancel("stop")
            raise
        finally:
            os.close(lock)

    def _has_budget(self) -> bool:
        try:
            self._meter.check()
        except LimitError as error:
            self._limit = error
        return self._limit is None

    def _facts(self, snapshot: Snapshot, model: str) -> Facts:
        protected = Protected.of(
            self._options.permissions.protect, self._place.prepared.env.settings
        )
        return Facts(
            self._place.log.turn,
            model,
            self._options,
            fingerprint(stamps_of(snapshot.listing)),
            snapshot.listing.bulk,
            protected.lists,
            ignored=tuple(snapshot.listing.ignored),
            mounted=self._copier.method != "elsewhere",
        )

    def _work(self, attempt: Attempt, worker: Child, race: CancelToken) -> TurnResult:
        place, model = self._place, attempt.facts.model
        emit = partial(self._emit, attempt.number)
        if self._options.isolation.has_several:
            emit(Notice(f"Attempt {attempt.number} begins, with {model}."))
        options = _worker_options(place.prepared, model)
        order = self._copier.order(Copy(attempt.work), options, self._task)
        self._add(attempt, self._steered)
        try:
            result: TurnResult = worker.run(order, self._services(attempt, race), race, emit)
        except (Cancelled, Exception) as error:
            result = TurnResult(place.handle.id, place.prepared.mode, model=model)
            result.usage = attempt.facts.usage
            return result.fail(error)
        return result

    def _record(self, ended: Ended, race: CancelToken) -> None:
        attempt, result = ended
        verified = bool(self._options.check and result.verified)
        attempt.update(status=result.status, verified=verified, usage=result.usage)
        with self._lock:
            self.ended.append(ended)
            is_final = result.status == "question" or result.exit_code == UsageError.exit_code
            if (ended.passed or is_final) and not race.reason:
                self._decisive = ended
                race.cancel("stop")
        self._branches.end(attempt.number)
        if self._options.isolation.has_several:
            self._emit(attempt.number, Notice(f"Attempt {attempt.number} {_fate(ended)}"))

    def _emit(self, number: int, event: Event) -> None:
        if self._options.isolation.jobs > 1:
            # As with sub-agents, since the words of several at once cannot be read.
            if isinstance(event, (Text, Reasoning)):
                return
            if isinstance(event, (CallBegan, CallEnded)):
                event = replace(event, title=f"[{number}] {event.title}")
            elif isinstance(event, Notice) and not event.text.startswith("Attempt "):
                event = replace(event, text=f"[{number}] {event.text}")
        self._copier.emit(from_attempt(event, number))

    def _services(self, attempt: Attempt, race: CancelToken) -> Services:
        def spend(usage: Usage, unreported_tokens: int) -> None:
            self._meter.add(usage, unreported_tokens)
            attempt.update(usage=attempt.facts.usage + usage)

        return {
            "commit": partial(self._add, attempt),
            "transcript": self._keep_transcript,
            "approve": partial(self._approve, attempt.number, race),
            "answer": partial(self._answer, race),
            "steer": self._steer,
            "begin_step": self._meter.begin_step,
            "check": self._meter.check,
            "spend": spend,
        }

    def _add(self, attempt: Attempt, bodies: list[Body]) -> None:
        if self._branches.add(attempt.number, bodies):
            mark_followed(self._place.handle, self._place.log.turn, attempt)

    def _approve(
        self, number: int, race: CancelToken, request: ApprovalRequest, remember: tuple[str, ...]
    ) -> tuple[Decision | None, list[Body]]:
        """With the records of it. Another attempt's win withdraws the question."""
        approver, log = self._place.approver, self._place.log
        withdraw = partial(approver.receive, Signal("no", request.id))
        with self._branches.visiting(number), race.on_cancel(withdraw):
            race.check()
            known = len(log.records)
            decision = approver(request, remember, attempt=number)
            return decision, [record.body for record in log.records[known:]]

    def _answer(self, race: CancelToken, question: Question) -> str | None:
        assert self._place.person
        with self._place.log.lock:
            return self._place.person.answer(question, race)

    def _steer(self) -> tuple[Body, tuple[str, ...]] | None:
        steered = self._place.take_steering() if self._options.isolation.takes_steering else None
        if steered is None:
            return None
        task, record = self._task, self._place.log.records[-1]
        self._steered.append(record.body)
        self._task = task._replace(
            records=[*task.records, record],
            inline_commands=task.inline_commands + steered.inline_commands,
        )
        return record.body, steered.inline_commands

    def _keep_transcript(self, child: Session, records: list[Record]) -> None:
        database, root = self._place.handle.database, self._copier.root
        with self._place.log.lock, database.transaction():
            parent_id = self._place.handle.id
            create_session(database, child.id, root, child.title, child.mode, parent_id=parent_id)
            SessionLog(database, child.id).extend(NewRecord(*record[2:]) for record in records)


def _worker_options(turn: PreparedTurn, model: str) -> TurnOptions:
    options, settings = turn.options, turn.env.settings
    check = options.check if turn.mode in WRITING_MODES else None
    # Bans also come from the folders above the workspace, which a copy may not lie in.
    bans = {f"KODIK_{key.upper()}": dumps(getattr(settings, key)) for key in _BANS}
    variables = options.environment | bans
    return replace(options, mode=turn.mode, model=model, check=check, environment=variables)


def _fate(ended: Ended) -> str:
    result = ended.result
    if ended.passed:
        return "passed the check."
    if result.status == "stopped":
        return "was stopped."
    if error := result.error:
        return f"failed. {error.message}"
    return "asked a question." if result.questions else "failed the check."
