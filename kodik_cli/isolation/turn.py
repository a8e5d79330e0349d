"""An isolated turn, from its recorded prompt to its recorded outcome."""

import os
from contextlib import closing, nullcontext
from dataclasses import replace

from kodik_cli.agent.earlier_work import earlier_work
from kodik_cli.agent.result import Receipt, TurnResult, Verdict
from kodik_cli.agent.turn import BaseTurn
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.checkpoints.protected import Protected
from kodik_cli.events import Emit, Notice
from kodik_cli.isolation.applying import ClashError, hand_over
from kodik_cli.isolation.attempting import Attempting
from kodik_cli.isolation.attempts import Attempt
from kodik_cli.isolation.checks import CopyBench
from kodik_cli.isolation.commits import OverlapError
from kodik_cli.isolation.copier import Base, Copier
from kodik_cli.isolation.group import Ended, Group, TurnContext
from kodik_cli.isolation.handing_over import combined_work
from kodik_cli.isolation.link import Seed
from kodik_cli.isolation.resuming import mark_followed, resume
from kodik_cli.proof.judge import Judge
from kodik_cli.sessions.records import Note
from kodik_cli.sessions.state import TurnLog
from kodik_cli.text import some_of
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.tree.merge import merge
from kodik_cli.tree.store import Store
from kodik_cli.workspace.scratch import Scratch


def run_isolated(place: TurnContext, cancel: CancelToken, emit: Emit) -> TurnResult | None:
    """Run the turn, unless it neither asks for a copy nor goes on from an attempt."""
    prepared, previous = place.prepared, None
    root = prepared.env.workspace.root
    if resumed := resume(place.handle, root, place.log, prepared.options, emit):
        previous, prepared = resumed.attempt, replace(prepared, options=resumed.options)
    elif not (prepared.options.isolation.on and prepared.mode in WRITING_MODES):
        return None
    return _IsolatedTurn(place._replace(prepared=prepared), previous, cancel, emit).run()


class _IsolatedTurn(BaseTurn):
    def __init__(
        self, place: TurnContext, previous: Attempt | None, cancel: CancelToken, emit: Emit
    ) -> None:
        prepared = place.prepared
        super().__init__(prepared, place.log, place.caller.meter_for(prepared.options, emit), emit)
        self._place, self._previous, self._cancel = place, previous, cancel
        # A question about an attempt's changes is answered in a copy, and nothing more.
        self._writes = prepared.mode in WRITING_MODES
        self._ended: list[Ended] = []
        self._chosen: Ended | None = None
        self._applied_files: list[str] = []
        self._notes: list[Note] = []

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
            mark_followed(self._place.handle, self._place.log.turn, self._previous)
        base, seed = copier.take_base(self._options), self._seed(copier)
        judge = self._check_before(copier, base) if self._check else None
        group = Group(self._place, copier, self._meter, base, seed, judge)
        group.task = group.task._replace(notes=self._notes)
        self._ended = group.ended
        self._chosen = chosen = Attempting(group).run()
        self._result = replace(chosen.result, changed_files=[])
        self._deliver_tmp(chosen.attempt)
        if not chosen.passed:
            self._cancel.check()
        elif self._writes:

            def begin(files: list[str]) -> Batch:
                self._applied_files = files
                return batch

            with chosen.attempt.held(self._cancel):
                hand_over(chosen.attempt, copier, begin, base, checks=bool(self._check))

    def _deliver_tmp(self, attempt: Attempt) -> None:
        """Hand over what the message names in /tmp. No checkpoint of this turn reaches there."""
        handle, root = self._place.handle, self._prepared.env.workspace.root
        folder = attempt.tmp if attempt.tmp.exists() else handle.profile.scratch(handle.id)
        scratch = Scratch(folder, root, lambda: True)
        files = scratch.named_in("".join(self._log.state.typed[-1:]))
        for problem in scratch.deliver(files, nullcontext, replaces=self._options.permissions.yes):
            self._emit(Notice(problem, "warning"))

    def _check_before(self, copier: Copier, base: Base) -> Judge:
        copier.fill_ahead("check", base)
        copier.fill_ahead("attempt", base)
        bench = CopyBench(copier, self._options, base, copier.store, self._cancel, self._emit)
        judge = bench.new_judge(earlier_work(self._prepared, self._log))
        tells = not (self._previous or judge.earlier or self._place.caller.program)
        self._notes = self._begin_with(bench.check_before(judge), is_guarded=True, tells=tells)
        return judge

    def _seed(self, copier: Copier) -> Seed | None:
        """Return the changes to begin with, and tell the model where they clash by now."""
        if self._previous:
            with self._previous.held(self._cancel) as previous:
                seed = Seed(previous.changes(), previous.store_folder)
        elif sessions := self._place.caller.builds_on:
            seed = combined_work(self._place.handle, copier.root, sessions)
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
        handle = self._place.handle
        result.doubtful_files = []
        # Only the workspace is copied.
        changed = (
            path for _, each in self._ended for path in each.changed_files + each.not_covered
        )
        result.not_covered = sorted(set(filter(os.path.isabs, changed)))
        result.denied = [denial for _, each in self._ended for denial in each.denied]
        result.attempts = [each.attempt.describe() for each in self._ended]
        if self._check and result.verified is None:
            result.set_verdict(Verdict(doubt="the check did not run"))
        own = self._chosen and self._chosen.result.receipt
        receipt = own or Receipt(self._check, None, None, None)
        result.receipt = replace(
            receipt,
            failed_before=self._failed_before if self._check else receipt.failed_before,
            passed_after=result.verified if receipt.check else None,
            protected_unchanged=self._protected_unchanged(),
            reason=receipt.reason or ("failed" if result.status == "unverified" else None),
        )
        attempt = self._chosen and self._chosen.attempt
        result.left_behind = list(attempt.facts.left_behind) if attempt else []
        if attempt and attempt.facts.applied:
            result.changed_files = self._applied_files
        if attempt and attempt.facts.committed and attempt.facts.commit:
            result.commit, result.branch = attempt.facts.commit, self._options.isolation.branch
        elif (
            attempt
            and not attempt.facts.applied
            and handle.is_kept
            and not self._place.caller.agent
        ):
            where = f"{attempt.number} -s {handle.id}"
            is_one_of_many = len(self._ended) > 1 and result.status == "unverified"
            nearest = ", which came nearest," if is_one_of_many else ""
            self._emit(
                Notice(
                    f"The workspace is untouched. See attempt {attempt.number}{nearest} with "
                    f"`kodik attempt diff {where}`. Apply it, drop it, or go on with "
                    f"`kodik ask -s {handle.id}`.",
                    "info" if self._result.status == "done" else "warning",
                )
            )
        elif attempt and attempt.facts.applied and attempt.facts.changed_files:
            self._emit(Notice(f"Attempt {attempt.number} is applied."))

    def _protected_unchanged(self) -> bool | None:
        if not Protected.of(self._options.permissions.protect, self._prepared.env.settings).lists:
            return None
        own = self._chosen and self._chosen.result.receipt
        return own.protected_unchanged if own else True
