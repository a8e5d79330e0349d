"""Running a turn's attempts, some at once, until one passes or none is left."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.errors import LimitError, UsageError
from kodik_cli.events import Notice
from kodik_cli.isolation.attempts import AttemptFacts
from kodik_cli.isolation.commits import Repository
from kodik_cli.isolation.group import Ended, Group
from kodik_cli.isolation.programs import ProgramWorker, Replay
from kodik_cli.isolation.repository import position_of
from kodik_cli.isolation.resuming import mark_followed
from kodik_cli.isolation.running_attempt import RunningAttempt
from kodik_cli.profile.locks import try_lock


class Attempting:
    def __init__(self, group: Group) -> None:
        self._group, self._turn, self._copier = group, group.turn, group.copier
        self._options = group.turn.prepared.options
        self._position = position_of(group.copier.root)
        self._head = Repository(group.copier.root).head() if self._options.isolation.branch else ""
        program, isolation = group.turn.caller.program, self._options.isolation
        is_piped = program and not (program.log or os.isatty(0))
        self._replay = Replay() if is_piped and isolation.has_several else None
        self._lock = threading.Lock()
        self._limit: LimitError | None = None
        # The first to pass, or to end the turn in another way.
        self._decisive: Ended | None = None

    def run(self) -> Ended:
        """Return the attempt that the turn goes on from."""
        isolation, model = self._options.isolation, self._turn.prepared.model.name
        with self._copier.cancel.child() as race:
            run = partial(self._run_one, race)
            with ThreadPoolExecutor(isolation.jobs) as pool:
                list(pool.map(run, [model] * isolation.attempts))
            for stronger in isolation.escalate:
                run(stronger)
        self._group.ended.sort(key=lambda each: each.attempt.number)
        if not self._group.ended:
            self._copier.cancel.check()
        chosen = self._decisive or self._group.ended[-1]
        if chosen.result.status == "unverified":
            failed = (each for each in self._group.ended if each.result.status == "unverified")
            chosen = max(failed, key=Ended.nearness)
        if self._limit and not self._decisive:
            chosen.result.fail(self._limit)
        self._group.branches.follow(chosen.attempt.number)
        mark_followed(self._turn.handle, self._turn.log.turn, chosen.attempt)
        return chosen

    def _run_one(self, race: CancelToken, model: str) -> None:
        with self._lock:
            quitters = (e.attempt.facts.model for e in self._group.ended if e.reason == "gave_up")
            if race.reason or model in quitters or not self._has_budget():
                return
            attempt = self._copier.attempts.add()
        lock = try_lock(attempt.lock_file)
        assert lock is not None
        program, is_alone = self._turn.caller.program, self._options.isolation.jobs == 1
        worker = ProgramWorker(program, self._replay, is_alone=is_alone) if program else None
        base, start = self._group.base, worker.start if worker else None
        try:
            with self._copier.worker("attempt", base, race, lock, start=start) as (copy, child):
                copy.note_use(attempt=str(attempt.folder))
                attempt.copy_link.symlink_to(copy.folder)
                attempt.save(self._facts(model))
                running = RunningAttempt(self._group, attempt, copy, race)
                ended = running.work(child, worker)
            self._record(ended, race)
            if self._options.isolation.has_several:
                running.emit(Notice(f"Attempt {attempt.number} {ended.fate()}"))
        except Cancelled:
            # It had not begun, so there is nothing to keep.
            attempt.drop()
        except BaseException:
            race.cancel("stop")
            raise
        finally:
            if worker:
                worker.close()
            os.close(lock)

    def _has_budget(self) -> bool:
        try:
            self._group.meter.check()
        except LimitError as error:
            self._limit = error
        return self._limit is None

    def _facts(self, model: str) -> AttemptFacts:
        options, settings = self._options, self._turn.prepared.env.settings
        protected = Protected.of(options.permissions.protect, settings)
        facts = AttemptFacts(self._turn.log.turn, model, options, protected.lists, self._position)
        seed = self._group.seed
        return replace(facts, head=self._head, builds_on=seed.commits if seed else ())

    def _record(self, ended: Ended, race: CancelToken) -> None:
        result = ended.result
        with self._lock:
            self._group.ended.append(ended)
            is_final = result.status == "question" or result.exit_code == UsageError.exit_code
            if (ended.passed or is_final) and not race.reason:
                self._decisive = ended
                race.cancel("stop")
        ended.attempt.update(last_record=self._group.branches.end(ended.attempt.number))
