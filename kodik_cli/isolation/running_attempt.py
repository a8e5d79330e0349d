"""One attempt at work: starting its worker, serving it, and sealing what it delivers."""

import os
from dataclasses import replace
from functools import partial

from kodik_cli.agent.prepared import PreparedTurn
from kodik_cli.agent.result import TurnResult, Verdict, receipt_of
from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.codec import dumps
from kodik_cli.events import CallBegan, CallEnded, Event, Notice, Reasoning, Text, from_attempt
from kodik_cli.isolation.attempts import Attempt
from kodik_cli.isolation.checks import CopyBench
from kodik_cli.isolation.copies import Copy
from kodik_cli.isolation.delivery import Delivered
from kodik_cli.isolation.group import Ended, Group
from kodik_cli.isolation.handing_over import commit_message
from kodik_cli.isolation.link import Child, Order
from kodik_cli.isolation.programs import ProgramWorker
from kodik_cli.isolation.resuming import mark_followed
from kodik_cli.messages import Usage
from kodik_cli.options import Permissions, TurnOptions
from kodik_cli.ports import ApprovalRequest, Decision, Question
from kodik_cli.profile.config import BANS
from kodik_cli.proof.results import Judgement
from kodik_cli.providers.keys import redactor
from kodik_cli.runtime.channel import Signal
from kodik_cli.sessions.log import NewRecord, SessionLog
from kodik_cli.sessions.records import Body, Note, Prompt, Record
from kodik_cli.sessions.store import Session, create_session, new_id
from kodik_cli.sessions.transcript import describe_receipt
from kodik_cli.text import one_line, some_of, valid_unicode
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tree.snapshot import fingerprint_of

_TOLD_ATTEMPTS = 4


class RunningAttempt:
    """It offers the `Services` of its worker."""

    def __init__(self, group: Group, attempt: Attempt, copy: Copy, race: CancelToken) -> None:
        self._group, self._attempt, self._copy, self._race = group, attempt, copy, race
        self._turn, self._copier = group.turn, group.copier
        self._options = _worker_options(group.turn.prepared, attempt.facts.model)
        self._usage = Usage()
        # Those that its work was last judged with.
        self._permissions: Permissions | None = None
        # What it delivered when the check last passed.
        self._passed: Delivered | None = None
        self._is_unchanged = False

    def work(self, child: Child, program: ProgramWorker | None) -> Ended:
        """Run the worker to its end, and seal the attempt."""
        attempt, options = self._attempt, self._options
        copier, seed = self._copier, self._group.seed
        session_id, has_several = self._turn.handle.id, options.isolation.has_several
        if has_several:
            self.emit(Notice(f"Attempt {attempt.number} begins, with {options.model}."))
        copier.name_limits(self._copy, options)
        if seed:
            # What the last attempt delivered stays so.
            attempt.edits.write_bytes(b"".join(os.fsencode(c.path) + b"\0" for c in seed.changes))
        where = attempt.tmp if has_several else None, attempt.edits
        task = self._group.task._replace(notes=[*self._group.task.notes, *self._notes()])
        order = Order(copier.profile, session_id, self._copy, options, seed, task, *where)
        self.commit(self._group.steered)
        if options.check:
            copier.fill_ahead("check", self._group.base)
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
        fingerprint = fingerprint_of(self._group.base.snapshot) if is_as_checked else ""
        facts = {"status": result.status, "verified": verified, "usage": result.usage}
        message = self._commit_message(result) if options.isolation.commits else ""
        attempt.seal(delivered, fingerprint=fingerprint, message=message, **facts)
        return Ended(attempt, result)

    def _run_program(self, child: Child, order: Order, worker: ProgramWorker) -> TurnResult:
        attempt, options, program = self._attempt, self._options, worker.program
        variables = {**program.variables, "KODIK_ATTEMPT": str(attempt.number)}
        if self._group.ended:
            (feedback := attempt.folder / "feedback.txt").write_text(
                self._group.ended[-1].feedback()
            )
            variables["KODIK_FEEDBACK"] = str(feedback)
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
            work_done = self.judge(options.permissions, options.proof.allows_test_changes)
            result.receipt = receipt_of(options.check, None, work_done, bool(protected) or None)
            result.set_verdict(
                Verdict(options.check if work_done.passed else None, work_done.problem)
            )
            if not work_done.passed:
                result.set_status("unverified")
                self.emit(Notice(f"The work is unverified: {work_done.problem}.", "warning"))
        return result

    def _commit_message(self, result: TurnResult) -> str:
        receipt, judge = result.to_json().get("receipt") or {}, self._group.judge
        receipt |= {"failed_before": not judge.before.passed} if judge and judge.before else {}
        # A commit gets pushed, so even a secret that the user has typed stays out of it.
        withhold = (prepared := self._turn.prepared).env.withholder().withhold
        task, proof = withhold(prepared.prompt.typed), withhold(describe_receipt(receipt))
        return commit_message(task, proof, self._turn.handle.id)

    def _notes(self) -> list[Note]:
        earlier = [each.in_words() for each in self._group.ended[-_TOLD_ATTEMPTS:]]
        lead = "Earlier attempts at this task failed, and their changes are gone. Try another way."
        return [Note("\n".join([lead, *earlier]))] if earlier else []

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
            mark_followed(self._turn.handle, self._turn.log.turn, self._attempt)

    def keep_transcript(self, child: Session, records: list[Record]) -> None:
        handle, root = self._turn.handle, self._copier.root
        database = handle.database
        with self._turn.log.lock, database.transaction():
            create_session(database, child.id, root, child.title, child.mode, parent_id=handle.id)
            SessionLog(database, child.id).extend(NewRecord(*record[2:]) for record in records)

    def approve(
        self, request: ApprovalRequest, remember: tuple[str, ...]
    ) -> tuple[Decision | None, list[Body]]:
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

    def begin_step(self) -> None:
        self._group.meter.begin_step()

    def check_budget(self) -> None:
        self._group.meter.check()

    def spend(self, usage: Usage, unreported_tokens: int) -> None:
        self._group.meter.add(usage, unreported_tokens)
        self._usage += usage
        self._attempt.update(usage=self._usage)

    def keep_as_checked(self) -> None:
        self._is_unchanged = True

    def judge(self, permissions: Permissions, allows_test_changes: bool) -> Judgement:
        judge, base = self._group.judge, self._group.base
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
