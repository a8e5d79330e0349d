"""An isolated turn, from its recorded prompt to its recorded outcome."""

import json
import os
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from kodik_cli.agent.earlier_work import earlier_work
from kodik_cli.agent.result import Receipt, TurnResult, Verdict
from kodik_cli.agent.turn import BaseTurn
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.codec import decode
from kodik_cli.errors import ConflictError, NotFoundError
from kodik_cli.events import Emit, Notice
from kodik_cli.isolation.applying import ClashError, Handover
from kodik_cli.isolation.attempts import Attempt, Attempts, Mark
from kodik_cli.isolation.checks import CopyBench
from kodik_cli.isolation.commits import OverlapError
from kodik_cli.isolation.copier import Base, Copier
from kodik_cli.isolation.group import Ended, Group, Outset, TurnContext
from kodik_cli.isolation.link import Seed
from kodik_cli.proof.judge import Judge
from kodik_cli.runtime.combining import continuing
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.records import Note, Prompt
from kodik_cli.sessions.state import TurnLog
from kodik_cli.text import some_of
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tree.merge import merge, merge_files
from kodik_cli.tree.state import Change
from kodik_cli.tree.store import Store
from kodik_cli.workspace.scratch import Scratch


def run_isolated(place: TurnContext, cancel: CancelToken, emit: Emit) -> TurnResult | None:
    """Run the turn, unless it neither asks for a copy nor goes on from an attempt."""
    prepared = place.prepared
    if previous := _unapplied(place):
        emit(Notice(f"Going on from attempt {previous.number}, still isolated."))
        prepared = replace(prepared, options=continuing(prepared.options, previous.facts.options))
        with place.handle.queue.lock():
            place.handle.publish_options(prepared.options)
    elif not (prepared.options.isolation.on and prepared.mode in WRITING_MODES):
        return None
    return _IsolatedTurn(place._replace(prepared=prepared), previous, cancel, emit).run()


def _unapplied(place: TurnContext) -> Attempt | None:
    """Return the attempt that the conversation stands on, or tell the model it is gone."""
    handle, log = place.handle, place.log
    attempts = Attempts(handle.profile, handle.id, place.prepared.env.workspace.root)
    # A summary by hand has a turn's id of its own, and no message.
    turns = (record.turn for record in reversed(log.records) if isinstance(record.body, Prompt))
    last = next((turn for turn in turns if turn != log.turn), "")
    try:
        mark = decode(Mark, json.loads((attempts.folder / f"{last}.json").read_bytes()))
    except FileNotFoundError:
        return None
    attempt = next((each for each in attempts.all() if each.number == mark.number), None)
    if attempt and attempt.facts.applied:
        return None
    receipts = map(handle.queue.receipt, mark.waiting)
    if attempt and not any(receipt and receipt.turn == log.turn for receipt in receipts):
        return attempt
    log.commit(Note("What you changed in the last turn was not applied: the files are as before."))
    return None


class _IsolatedTurn(BaseTurn):
    def __init__(
        self, place: TurnContext, previous: Attempt | None, cancel: CancelToken, emit: Emit
    ) -> None:
        prepared = place.prepared
        super().__init__(prepared, place.log, place.caller.meter_for(prepared.options, emit), emit)
        self._place, self._previous, self._cancel = place, previous, cancel
        self._ended: list[Ended] = []
        self._chosen: Ended | None = None
        self._handover: Handover | None = None

    def _work(self) -> None:
        handle, root = self._place.handle, self._prepared.env.workspace.root
        # Also when nothing is applied, so that a restore knows that this turn changed nothing.
        batch = Batch.begin(handle.database, handle.id, self._log.turn)
        try:
            with closing(Copier(handle, root, self._cancel, self._emit)) as copier:
                self._attempt(copier, batch)
        except (ClashError, OverlapError) as error:
            self._result.conflicts = error.paths
            raise

    def _head(self) -> TurnLog:
        """Read the log anew: its state is that of all the branches, and not of the head alone."""
        return TurnLog(self._log.session, self._log.turn)

    def _attempt(self, copier: Copier, batch: Batch) -> None:
        if self._previous:
            # Until this turn has an attempt of its own.
            self._place.follow(self._previous)
        base, seed = copier.take_base(self._options), self._seed(copier)
        judge, notes = self._check_before(copier, base) if self._check else (None, [])
        group = Group(self._place, copier, self._meter, Outset(base, seed, judge, notes))
        self._ended = group.ended
        self._chosen = chosen = group.run()
        self._result = replace(chosen.result, changed_files=[])
        self._deliver_tmp(chosen.attempt)
        if not chosen.passed:
            self._cancel.check()
        # A question about an attempt's changes is answered in a copy, and nothing more.
        elif self._prepared.mode in WRITING_MODES:
            self._handover = Handover(chosen.attempt, copier, lambda _: batch)
            with chosen.attempt.held(self._cancel):
                self._handover.as_ordered(base, checks=bool(self._check))

    def _deliver_tmp(self, attempt: Attempt) -> None:
        """Hand over what the message names in /tmp. No checkpoint of this turn reaches there."""
        handle, root = self._place.handle, self._prepared.env.workspace.root
        folder = attempt.tmp if attempt.tmp.exists() else handle.profile.scratch(handle.id)
        scratch = Scratch(folder, root, lambda: True)
        files = scratch.named_in("".join(self._log.state.typed[-1:]))
        for problem in scratch.deliver(files, nullcontext, replaces=self._options.permissions.yes):
            self._emit(Notice(problem, "warning"))

    def _check_before(self, copier: Copier, base: Base) -> tuple[Judge, list[Note]]:
        copier.fill_ahead("check", base)
        copier.fill_ahead("attempt", base)
        bench = CopyBench(copier, self._options, base, copier.store, self._cancel, self._emit)
        judge = bench.new_judge(earlier_work(self._prepared, self._log))
        tells = not (self._previous or judge.earlier or self._place.caller.program)
        return judge, self._begin_with(bench.check_before(judge), is_guarded=True, tells=tells)

    def _seed(self, copier: Copier) -> Seed | None:
        """Return the changes to begin with, and tell the model where they clash by now."""
        if self._previous:
            with self._previous.held(self._cancel) as previous:
                seed = Seed(previous.changes(), previous.store_folder)
        elif sessions := self._place.caller.builds_on:
            seed = _combined_work(self._place.handle, copier.root, sessions)
        else:
            return None
        with closing(Store(copier.profile, seed.store)) as store:
            clashes = merge(seed.changes, copier.root, store).clashes
        if names := some_of(clashes):
            text = (
                f"Your changes clash with what has changed in the workspace meanwhile: {names}. "
                "Resolve the conflict markers. A file without any is as the workspace has it."
            )
            self._place.log.commit(Note(text))
            self._emit(Notice(f"The agent is asked to resolve the clash in {names}."))
        return seed

    def _account(self, result: TurnResult) -> None:
        results = [each.result for each in self._ended]
        # Only the workspace is copied.
        changed = (path for each in results for path in each.changed_files + each.not_covered)
        result.not_covered, result.doubtful_files = sorted(set(filter(os.path.isabs, changed))), []
        result.denied = [denial for each in results for denial in each.denied]
        result.attempts = [each.attempt.describe() for each in self._ended]
        if self._check and result.verified is None:
            result.set_verdict(Verdict(doubt="the check did not run"))
        own = self._chosen.result.receipt if self._chosen else None
        receipt = own or Receipt(self._check, None, None, True)
        protected = Protected.of(self._options.permissions.protect, self._prepared.env.settings)
        result.receipt = replace(
            receipt,
            failed_before=self._failed_before if self._check else receipt.failed_before,
            passed_after=result.verified if receipt.check else None,
            protected_unchanged=receipt.protected_unchanged if protected else None,
            reason=receipt.reason or ("failed" if result.status == "unverified" else None),
        )
        result.left_behind = []
        if self._chosen:
            self._tell_whereabouts(self._chosen.attempt, result)

    def _tell_whereabouts(self, attempt: Attempt, result: TurnResult) -> None:
        handle, facts, number = self._place.handle, attempt.facts, attempt.number
        result.left_behind = list(facts.left_behind)
        if facts.applied and self._handover:
            result.changed_files = self._handover.files
        if facts.committed and facts.commit:
            result.commit, result.branch = facts.commit, self._options.isolation.branch
        elif facts.applied and facts.changed_files:
            self._emit(Notice(f"Attempt {number} is applied."))
        elif not facts.applied and handle.is_kept and not self._place.caller.agent:
            is_one_of_many = len(self._ended) > 1 and result.status == "unverified"
            nearest = ", which came nearest," if is_one_of_many else ""
            text = (
                f"The workspace is untouched. See attempt {number}{nearest} with "
                f"`kodik attempt diff {number} -s {handle.id}`. Apply it, drop it, or go on with "
                f"`kodik ask -s {handle.id}`."
            )
            self._emit(Notice(text, "info" if result.status == "done" else "warning"))


def _combined_work(handle: SessionHandle, root: Path, sessions: Sequence[str]) -> Seed:
    """Return the changes that these sessions have handed over without applying them, as one."""
    changes: dict[str, Change] = {}
    commits, folder = [], handle.directory / "needs.store"
    with closing(Store(handle.profile, folder)) as store:
        for session_id in sessions:
            found = Attempts(handle.profile, session_id, root).all()
            if not (attempt := next((each for each in found if each.facts.is_handed_over), None)):
                raise NotFoundError(f"It needs the work of session {session_id}, which is gone.")
            commits.append(attempt.facts.commit)
            with attempt.open_store() as source:
                for change in attempt.changes():
                    store.take_both(change, source)
                    store.commit()
                    changes[change.path] = _joined(changes.get(change.path, change), change, store)
        store.commit()
    return Seed(sorted(changes.values()), folder, tuple(filter(None, commits)))


def _joined(one: Change, other: Change, store: Store) -> Change:
    states = one.before, one.after, other.after
    merged, is_clean = one.after, one.after == other.after
    if not is_clean and all(state.kind == "file" for state in states):
        merged, is_clean = merge_files(*states, lambda s: store.get(s.key, one.path), store.put)
    if not is_clean:
        raise ConflictError(f"The tasks that it needs clash in {one.path}.")
    return one._replace(after=merged)
