"""Running a turn's attempts, and serving the worker of each."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kodik_cli.agent.meter import Meter
from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.agent.result import TurnResult, Verdict, receipt_of
from kodik_cli.agent.turn import TakeSteering
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.codec import dumps
from kodik_cli.errors import LimitError, UsageError
from kodik_cli.events import CallBegan, CallEnded, Event, Notice, Reasoning, Text, from_attempt
from kodik_cli.isolation.attempts import Attempt, AttemptFacts
from kodik_cli.isolation.branches import Branches
from kodik_cli.isolation.checks import CopyBench
from kodik_cli.isolation.commits import Repository
from kodik_cli.isolation.copier import Base, Copier
from kodik_cli.isolation.copies import Copy
from kodik_cli.isolation.delivery import Delivered
from kodik_cli.isolation.link import Child, Order, Seed, Task
from kodik_cli.isolation.programs import ProgramWorker, Replay
from kodik_cli.isolation.repository import position_of
from kodik_cli.messages import Usage
from kodik_cli.options import Permissions, TurnOptions
from kodik_cli.ports import ApprovalRequest, Decision, Person, Question
from kodik_cli.profile.config import BANS
from kodik_cli.profile.locks import try_lock
from kodik_cli.proof.judge import Judge
from kodik_cli.proof.results import Judgement
from kodik_cli.providers.keys import redactor
from kodik_cli.runtime.approvals import Approver
from kodik_cli.runtime.caller import Caller
from kodik_cli.runtime.channel import Signal
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.log import NewRecord, SessionLog
from kodik_cli.sessions.records import Body, Note, Prompt, Record
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import Session, create_session, new_id
from kodik_cli.sessions.transcript import describe_receipt
from kodik_cli.text import one_line, some_of, valid_unicode
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tree.snapshot import fingerprint_of

_TOLD_ATTEMPTS = 4
_SUBJECT_WIDTH = 72


class TurnContext(NamedTuple):
    """The turn that the attempts belong to."""

    handle: SessionHandle
    prepared: PreparedTurn
    log: TurnLog
    person: Person | None
    approver: Approver
    take_steering: TakeSteering
    caller: Caller

    def follow(self, attempt: Attempt) -> None:
        """Note that the turn's conversation stands on the changes of this attempt."""
        items = self.handle.queue.items()
        attempt.mark(self.log.turn, tuple(i.id for i in items if not (i.urgent or i.steers)))


class Ended(NamedTuple):
    attempt: Attempt
    result: TurnResult

    @property
    def passed(self) -> bool:
        return self.attempt.facts.passed

    @property
    def reason(self) -> str | None:
        return self.result.receipt.reason if self.result.receipt else None

    def nearness(self) -> tuple[int, bool, int]:
        """Return what ranks failed attempts. A pass that was won by changing tests counts for 0."""
        tests, gain = self.result.receipt and self.result.receipt.tests, 0
        if tests:
            is_earned = self.reason not in ("tests_changed", "tests_missing")
            gain = len(tests.fixed) * is_earned - len(tests.broken) - len(tests.missing)
        return gain, bool(self.attempt.facts.changed_files), self.attempt.number

    def fate(self) -> str:
        result = self.result
        if self.passed:
            return "passed the check."
        if result.status == "stopped":
            return "was stopped."
        if error := result.error:
            return f"failed. {error.message}"
        if result.questions or self.reason == "gave_up":
            return "asked a question." if result.questions else "gave up."
        tests = result.receipt and result.receipt.tests
        return f"failed the check ({tests.in_words()})." if tests else "failed the check."

    def in_words(self) -> str:
        """Say what it changed and how it failed, for a later attempt."""
        receipt, files = self.result.receipt, some_of(self.attempt.facts.changed_files)
        text = f"Attempt {self.attempt.number} changed {files or 'nothing'}, and {self.fate()}"
        if receipt and receipt.tests and receipt.tests.broken:
            text += f" It broke {some_of(receipt.tests.broken)}."
        said = self.result.answer
        return f"{text} It said: {one_line(said, 300)}" if said else text

    def feedback(self) -> str:
        """Say how it failed, with what the check printed, for a program's next attempt."""
        output = self.result.receipt and self.result.receipt.output
        return valid_unicode(f"{self.in_words()}\n{output or ''}").strip() + "\n"


class Outset(NamedTuple):
    """What each attempt begins with: the base with the changes of `seed`, and these notes."""

    base: Base
    seed: Seed | None
    judge: Judge | None
    notes: list[Note]


class Group:
    """Runs a turn's attempts, some at once, until one passes or none is left."""

    def __init__(self, turn: TurnContext, copier: Copier, meter: Meter, outset: Outset) -> None:
        self.turn, self.copier, self.meter, self.outset = turn, copier, meter, outset
        self.ended: list[Ended] = []
        self.branches = Branches(turn.log)
        # Later attempts begin with the messages that have steered the earlier ones.
        self.steered: list[Body] = []
        prepared, has_person = turn.prepared, turn.person is not None
        message = list(turn.log.records), prepared.prompt, prepared.inline_commands
        self.task = Task(*message, turn.handle.mcp_servers, has_person, turn.caller.agent)
        self._options = options = prepared.options
        protected = Protected.of(options.permissions.protect, prepared.env.settings).lists
        facts = turn.log.turn, prepared.model.name, options, protected, position_of(copier.root)
        head = Repository(copier.root).head() if options.isolation.branch else ""
        commits = outset.seed.commits if outset.seed else ()
        self._facts = AttemptFacts(*facts, head=head, builds_on=commits)
        is_piped = (program := turn.caller.program) and not (program.log or os.isatty(0))
        self._replay = Replay() if is_piped and options.isolation.has_several else None
        self._lock = threading.Lock()
        self._limit: LimitError | None = None
        # The first to pass, or to end the turn in another way.
        self._decisive: Ended | None = None

    def run(self) -> Ended:
        """Return the attempt that the turn goes on from."""
        isolation = self._options.isolation
        with self.copier.cancel.child() as race:
            run = partial(self._run_one, race)
            with ThreadPoolExecutor(isolation.jobs) as pool:
                list(pool.map(run, [self._facts.model] * isolation.attempts))
            for stronger in isolation.escalate:
                run(stronger)
        self.ended.sort(key=lambda each: each.attempt.number)
        if not self.ended:
            self.copier.cancel.check()
        chosen = self._decisive or self.ended[-1]
        if chosen.result.status == "unverified":
            failed = (each for each in self.ended if each.result.status == "unverified")
            chosen = max(failed, key=Ended.nearness)
        if self._limit and not self._decisive:
            chosen.result.fail(self._limit)
        self.branches.follow(chosen.attempt.number)
        self.turn.follow(chosen.attempt)
        return chosen

    def _run_one(self, race: CancelToken, model: str) -> None:
        with self._lock:
            quitters = (each.attempt.facts.model for each in self.ended if each.reason == "gave_up")
            if race.reason or model in quitters or not self._has_budget():
                return
            attempt = self.copier.attempts.add()
        lock = try_lock(attempt.lock_file)
        assert lock is not None
        program, is_alone = self.turn.caller.program, self._options.isolation.jobs == 1
        worker = ProgramWorker(program, self._replay, is_alone=is_alone) if program else None
        base, start = self.outset.base, worker.start if worker else None
        try:
            with self.copier.worker("attempt", base, race, lock, start=start) as (copy, child):
                copy.note_use(attempt=str(attempt.folder))
                attempt.copy_link.symlink_to(copy.folder)
                attempt.save(replace(self._facts, model=model))
                running = RunningAttempt(self, attempt, copy, race)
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
            self.meter.check()
        except LimitError as error:
            self._limit = error
        return self._limit is None

    def _record(self, ended: Ended, race: CancelToken) -> None:
        result = ended.result
        with self._lock:
            self.ended.append(ended)
            is_final = result.status == "question" or result.exit_code == UsageError.exit_code
            if (ended.passed or is_final) and not race.reason:
                self._decisive = ended
                race.cancel("stop")
        ended.attempt.update(last_record=self.branches.end(ended.attempt.number))


class RunningAttempt:
    """One attempt at work. From `commit` on, its methods are what its worker asks of the turn."""

    def __init__(self, group: Group, attempt: Attempt, copy: Copy, race: CancelToken) -> None:
        self._group, self._attempt, self._copy, self._race = group, attempt, copy, race
        self._turn, self._copier = group.turn, group.copier
        self._options = _worker_options(group.turn.prepared, attempt.facts.model)
        self._base, self._seed, self._judge, self._notes = group.outset
        self.begin_step, self.check_budget = group.meter.begin_step, group.meter.check
        self._usage = Usage()
        # Those that its work was last judged with.
        self._permissions: Permissions | None = None
        # What it delivered when the check last passed.
        self._passed: Delivered | None = None
        self._is_unchanged = False

    def work(self, child: Child, program: ProgramWorker | None) -> Ended:
        """Run the worker to its end, and seal the attempt."""
        attempt, options, copier, seed = self._attempt, self._options, self._copier, self._seed
        session_id, has_several = self._turn.handle.id, options.isolation.has_several
        if has_several:
            self.emit(Notice(f"Attempt {attempt.number} begins, with {options.model}."))
        copier.name_limits(self._copy, options)
        if seed:
            # What the last attempt delivered stays so.
            attempt.edits.write_bytes(b"".join(os.fsencode(c.path) + b"\0" for c in seed.changes))
        where = attempt.tmp if has_several else None, attempt.edits
        earlier = [each.in_words() for each in self._group.ended[-_TOLD_ATTEMPTS:]]
        lead = "Earlier attempts at this task failed, and their changes are gone. Try another way."
        failures = [Note("\n".join([lead, *earlier]))] if earlier else []
        task = self._group.task._replace(notes=self._notes + failures)
        order = Order(copier.profile, session_id, self._copy, options, seed, task, *where)
        self.commit(self._group.steered)
        if options.check:
            copier.fill_ahead("check", self._base)
        try:
            if program:
                result = self._run_program(child, order, program)
            else:
                result = child.run(order, self, self._race, self.emit)
        except (Cancelled, Exception) as error:
            result = TurnResult(session_id, options.mode, model=options.model, usage=self._usage)
            result.fail(error)
        child.close()
        verified = bool(options.check and result.verified)
        passed = self._passed if verified else None
        delivered = (self._is_unchanged and passed) or attempt.read(self._copy, copier.store)
        # A command in the background may have gone on writing after the check.
        is_as_checked = passed and delivered.changes == passed.changes
        fingerprint = fingerprint_of(self._base.snapshot) if is_as_checked else ""
        facts = {"status": result.status, "verified": verified, "usage": result.usage}
        message = self._commit_message(result) if options.isolation.commits else ""
        attempt.seal(delivered, fingerprint=fingerprint, message=message, **facts)
        return Ended(attempt, result)

    def _run_program(self, child: Child, order: Order, worker: ProgramWorker) -> TurnResult:
        attempt, options, program = self._attempt, self._options, worker.program
        variables = {**program.variables, "KODIK_ATTEMPT": str(attempt.number)}
        if self._group.ended:
            variables["KODIK_FEEDBACK"] = str(feedback := attempt.folder / "feedback.txt")
            feedback.write_text(self._group.ended[-1].feedback())
        work = replace(program, variables=variables), self._turn.prepared.prompt.cwd
        call, name = new_id(), valid_unicode(program.words[0])
        title = f"Run: {one_line(self._turn.prepared.prompt.typed, 200)}"
        self.emit(CallBegan(call, "run", {"program": name}, title))
        exit_code = child.run(order._replace(work=work), self, self._race, self.emit)
        worker.close()
        self.emit(CallEnded(call, "run", not exit_code, "", title, f"exit {exit_code}", ""))
        self._race.check()
        if exit_code:
            raise worker.failure(exit_code, redactor(self._turn.prepared.env.settings))
        result = TurnResult(order.session_id, options.mode, model=options.model)
        protected = Protected(attempt.facts.protected)
        if names := some_of(self._copy.checkout.altered(protected) if protected else ()):
            self.emit(Notice(f"The changes to the protected {names} are left out.", "warning"))
        if options.check:
            done = self.judge(options.permissions, options.proof.allows_test_changes)
            result.receipt = receipt_of(options.check, None, done, bool(protected) or None)
            result.set_verdict(Verdict(options.check if done.passed else None, done.problem))
            if not done.passed:
                result.set_status("unverified")
                self.emit(Notice(f"The work is unverified: {done.problem}.", "warning"))
        return result

    def _commit_message(self, result: TurnResult) -> str:
        receipt, judge = result.to_json().get("receipt") or {}, self._judge
        receipt |= {"failed_before": not judge.before.passed} if judge and judge.before else {}
        # A commit gets pushed, so even a secret that the user has typed stays out of it.
        withhold = (prepared := self._turn.prepared).env.withholder().withhold
        task, proof = withhold(prepared.prompt.typed).strip(), withhold(describe_receipt(receipt))
        subject = one_line(task.partition("\n")[0], _SUBJECT_WIDTH) or "Change by kodik"
        parts = subject, "" if subject == task else task, proof
        return "\n\n".join([*filter(None, parts), f"Kodik-Session: {self._turn.handle.id}\n"])

    def emit(self, event: Event) -> None:
        number = self._attempt.number
        if self._options.isolation.jobs > 1:
            # As with sub-agents, since the words of several at once cannot be read.
            if isinstance(event, (Text, Reasoning)):
                return
            if isinstance(event, (CallBegan, CallEnded)):
                event = replace(event, title=f"[{number}] {event.title}")
            elif isinstance(event, Notice) and not event.text.startswith("Attempt "):
                event = replace(event, text=f"[{number}] {event.text}")
        self._copier.emit(from_attempt(event, number))

    def commit(self, bodies: list[Body]) -> None:
        if self._group.branches.add(self._attempt.number, bodies):
            self._turn.follow(self._attempt)

    def keep_transcript(self, child: Session, records: list[Record]) -> None:
        handle, root = self._turn.handle, self._copier.root
        database = handle.database
        with self._turn.log.lock, database.transaction():
            create_session(database, child.id, root, child.title, child.mode, parent_id=handle.id)
            SessionLog(database, child.id).extend(NewRecord(*record[2:]) for record in records)

    def approve(
        self, request: ApprovalRequest, remember: tuple[str, ...]
    ) -> tuple[Decision | None, list[Body]]:
        """Return the decision and the records of it."""
        approver, log, number = self._turn.approver, self._turn.log, self._attempt.number
        # Another attempt's win withdraws the question.
        withdraw = partial(approver.receive, Signal("no", request.id))
        with self._group.branches.visiting(number), self._race.on_cancel(withdraw):
            self._race.check()
            known = len(log.records)
            decision = approver(request, remember, attempt=number)
            return decision, [record.body for record in log.records[known:]]

    def answer(self, question: Question) -> str | None:
        assert self._turn.person
        with self._turn.log.lock:
            return self._turn.person.answer(question, self._race)

    def steer(self) -> tuple[Prompt, tuple[str, ...]] | None:
        """Return the next message that joins the turn, with its inline commands."""
        steered = self._turn.take_steering() if self._options.isolation.takes_steering else None
        if steered is None:
            return None
        task, record = self._group.task, self._turn.log.records[-1]
        assert isinstance(record.body, Prompt)
        self._group.steered.append(record.body)
        self._group.task = task._replace(
            records=[*task.records, record],
            inline_commands=task.inline_commands + steered.inline_commands,
        )
        return record.body, steered.inline_commands

    def spend(self, usage: Usage, unreported_tokens: int) -> None:
        self._group.meter.add(usage, unreported_tokens)
        self._usage += usage
        self._attempt.update(usage=self._usage)

    def keep_as_checked(self) -> None:
        """Take note that nothing has written since the work was last judged."""
        self._is_unchanged = True

    def judge(self, permissions: Permissions, allows_test_changes: bool) -> Judgement:
        """Judge what the attempt would deliver now, on clean copies."""
        judge, base = self._judge, self._base
        assert judge
        if permissions != self._permissions and self._permissions:
            judge.forget_runs()
        self._permissions, options = permissions, replace(self._options, permissions=permissions)
        delivered = self._attempt.read(self._copy, self._copier.store)
        with self._attempt.open_store() as store:
            how = self._copier, options, base, store, self._race, self.emit
            bench = CopyBench(*how, delivered.changes)
            checked = judge.judge(bench, allows_test_changes=allows_test_changes)
        if checked.passed:
            self._passed = delivered
            return checked
        self._copier.fill_ahead("check", base)
        remark = "It ran on a fresh copy of the workspace with your changes, and an empty /tmp"
        if names := some_of(delivered.left_behind):
            remark += f". What commands changed in {names} is not delivered, and was not there"
        return replace(checked, output=f"{checked.output}\n[{remark}.]")


def _worker_options(turn: PreparedTurn, model: str) -> TurnOptions:
    options, settings = turn.options, turn.env.settings
    check = options.check if turn.mode in WRITING_MODES else None
    # Bans also come from the folders above the workspace, which a copy may not lie in.
    bans = {f"KODIK_{key.upper()}": dumps(getattr(settings, key)) for key in BANS}
    variables = options.environment | bans
    return replace(options, mode=turn.mode, model=model, check=check, environment=variables)
