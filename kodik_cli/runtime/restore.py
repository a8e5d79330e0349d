"""Rewinding a session's files and conversation, and taking that back.

The journal gets a restore's intent before any file is touched, and the head moves in the commit
that marks it finished. So a restore or undo that is killed can be run again, or undone.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints import journal
from kodik_cli.checkpoints.apply import apply_steps, backdate_binaries, remove_scraps, verify_copies
from kodik_cli.checkpoints.journal import Batch, Change
from kodik_cli.checkpoints.observe import recover
from kodik_cli.checkpoints.patch import patch_for
from kodik_cli.checkpoints.plan import Plan, plan_reversal, sparing_output
from kodik_cli.checkpoints.restore_log import Restore, begin_restore, finish_restore, last_undoable
from kodik_cli.checkpoints.room import plan_with_copies
from kodik_cli.checkpoints.state import DISCARDED, hash_content
from kodik_cli.checkpoints.store import Store
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import NotFoundError
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.queue.store import Queue
from kodik_cli.runtime.checkpoints import Checkpoint, find_checkpoint, unrecorded_turns
from kodik_cli.runtime.control import take_over
from kodik_cli.runtime.restore_report import RestoreReport
from kodik_cli.sessions.log import SessionLog, read_records
from kodik_cli.sessions.store import Session
from kodik_cli.workspace.bounds import require_root
from kodik_cli.workspace.root import Workspace


class Restorer:
    def __init__(
        self,
        database: Database,
        profile: Profile,
        session: Session,
        cancel: CancelToken,
        emit: Emit,
    ) -> None:
        self._database, self._profile, self._session = database, profile, session
        self._cancel, self._emit = cancel, emit
        self._store = Store(profile)

    def find(self, reference: str) -> Checkpoint:
        return find_checkpoint(read_records(self._database, self._session.id), reference)

    def changes_by_turn(self) -> dict[str, list[Change]]:
        with self._journal():
            batches = journal.recorded_turns(self._database, self._session.id)
            return {turn: batch.changes() for turn, batch in batches.items()}

    def preview(
        self, checkpoint: Checkpoint, *, files: bool = True, force: bool = False
    ) -> RestoreReport:
        """What `restore` would do. It leaves a running turn alone."""
        with self._journal():
            changes, unrecorded = self._since(checkpoint) if files else ([], [])
            plan = self._spared(plan_reversal(changes, hash_content), force)
            return RestoreReport(plan, unrecorded, checkpoint)

    def diff(self, checkpoint: Checkpoint) -> tuple[RestoreReport, bytes]:
        """With the patch that leads from the checkpoint to the present."""
        with self._journal():
            changes, unrecorded = self._since(checkpoint)
            plan = self._spared(plan_reversal(changes, hash_content), force=False)
            patch, withheld = patch_for(plan.steps, Workspace(self._session.workspace), self._store)
        return RestoreReport(plan, unrecorded, checkpoint, withheld), patch

    def restore(
        self, checkpoint: Checkpoint, *, files: bool = True, chat: bool = True, force: bool = False
    ) -> RestoreReport:
        with self._alone() as log:
            # Another restore may have got there first.
            checkpoint = find_checkpoint(log.records, checkpoint.id)
            changes, unrecorded = self._since(checkpoint) if files else ([], [])
            report = RestoreReport(self._plan(changes, force), unrecorded, checkpoint)
            report.require_clear(self._session.workspace, force=force)
            if chat or report.plan.steps:
                head = checkpoint.record.parent if chat else log.head
                self._carry_out(log, report.plan, Restore(False, files, chat, log.head, head))
            return report

    def undo(self, *, force: bool = False) -> RestoreReport:
        # Asked first, so that no turn is stopped for nothing.
        self._last_restore()
        with self._alone() as log:
            batch_id, last = self._last_restore()
            changes = journal.changes_from_batch(
                self._database, self._session.id, batch_id, turns=last.chat
            )
            report = RestoreReport(self._plan(changes if last.files else [], force), [])
            report.require_clear(self._session.workspace, force=force)
            head = last.head_before if last.chat else log.head
            # An undo that takes newer work with it must be undoable in its turn.
            drops_turns = last.chat and log.head != last.head_after
            undoable = drops_turns or last.is_undo or bool(report.plan.conflicts)
            undo = Restore(True, last.files, last.chat, log.head, head, undoable)
            self._carry_out(log, report.plan, undo, undoes=batch_id)
            if not (last.files and last.chat):
                return report
            newer = Batch(self._database, batch_id).start.last_record + 1
            return RestoreReport(
                report.plan, unrecorded_turns(self._database, self._session.id, newer)
            )

    @contextmanager
    def _journal(self) -> Iterator[None]:
        """With what killed turns left unsaid filled in, and safe from a clean-up."""
        with closing(self._store), self._store.lock(self._cancel, self._emit):
            workspace = Workspace(self._session.workspace)
            recover(self._database, self._store, workspace, self._cancel, self._emit)
            yield

    @contextmanager
    def _alone(self) -> Iterator[SessionLog]:
        session_id = self._session.id
        require_root(self._session.workspace)
        with (
            take_over(self._profile, self._database, session_id, self._cancel) as log,
            self._journal(),
        ):
            self._writer().recover()
            yield log

    def _writer(self) -> Writer:
        workspace = Workspace(self._session.workspace)
        return Writer(workspace, self._profile.write_logs, self._cancel, self._emit)

    def _since(self, checkpoint: Checkpoint) -> tuple[list[Change], list[str]]:
        place = (self._database, self._session.id, checkpoint.record.id)
        return journal.changes_from_record(*place), unrecorded_turns(*place)

    def _last_restore(self) -> tuple[int, Restore]:
        last = last_undoable(self._database, self._session.id)
        if last is None:
            raise NotFoundError(f"Session {self._session.id} has no restore to undo.")
        return last

    def _plan(self, changes: list[Change], force: bool) -> Plan:
        remove_scraps(changes)
        return self._spared(plan_with_copies(changes, self._store), force)

    def _spared(self, plan: Plan, force: bool) -> Plan:
        return plan if force else sparing_output(plan, self._session.workspace)

    def _carry_out(
        self, log: SessionLog, plan: Plan, restore: Restore, undoes: int | None = None
    ) -> None:
        self._store.commit()
        discarded = set(plan.discarded)
        steps = [
            step._replace(before=DISCARDED) if step.path in discarded else step
            for step in plan.steps
        ]
        verify_copies(steps, self._store)
        self._cancel.check()
        # What waits in the queue was written for a conversation and files that are about to go.
        Queue(self._profile, self._database, self._session.id).hold_all()
        with self._database.transaction():
            batch = begin_restore(self._database, self._session.id, restore)
            intents = batch.add([step._replace(pending=True) for step in steps])
        try:
            apply_steps(plan.steps, self._store, self._writer(), self._emit)
            backdate_binaries(plan.steps, self._session.workspace)
        except BaseException:
            back = "" if restore.is_undo else ", or `kodik checkpoint undo` to go back"
            advice = f"Stopped half-way. Run the command again to finish{back}."
            self._emit(Notice(advice, "warning"))
            raise
        with self._database.transaction():
            batch.replace(intents, steps)
            finish_restore(batch, undoes=undoes)
            if restore.chat:
                log.move_head(restore.head_after)
