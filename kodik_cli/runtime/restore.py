"""Rewinding a session's files and conversation, and taking that back.

The journal gets a restore's intent before any file is touched, and the head moves in the commit
that marks it finished. So a restore or undo that is killed can be run again, or undone.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from kodik_cli.agent.swapping import Swap
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints import journal
from kodik_cli.checkpoints.journal import Batch, Restore
from kodik_cli.checkpoints.observe import recover
from kodik_cli.checkpoints.plan import Plan, plan_reversal, plan_with_copies, sparing_generated
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import ConflictError, NotFoundError
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.queue.store import Queue
from kodik_cli.runtime.control import take_over
from kodik_cli.sessions.log import SessionLog, read_records, records_since
from kodik_cli.sessions.records import CallResult, CallStart, Outcome, Prompt, Record, Setup
from kodik_cli.sessions.store import Session
from kodik_cli.text import counted, some_of
from kodik_cli.tree.apply import apply_steps, backdate_binaries, remove_scraps, verify_copies
from kodik_cli.tree.patch import patch_for
from kodik_cli.tree.state import DISCARDED, Change, display, hash_content
from kodik_cli.tree.store import Store
from kodik_cli.workspace.bounds import require_root
from kodik_cli.workspace.root import Workspace


class Checkpoint(NamedTuple):
    # The id of the message's turn.
    id: str
    number: int
    prompt: Prompt
    # The turn's first record.
    record: Record
    # What the turn ran with.
    setup: Setup | None


def list_checkpoints(records: Iterable[Record]) -> list[Checkpoint]:
    firsts: dict[str, Record] = {}
    prompts: dict[str, Prompt] = {}
    setups: dict[str, Setup | None] = {}
    setup = None
    for record in records:
        firsts.setdefault(record.turn, record)
        if isinstance(record.body, Prompt):
            prompts.setdefault(record.turn, record.body)
        elif isinstance(record.body, Setup) and record.origin != "imported":
            setup = record.body
        setups[record.turn] = setup
    return [
        Checkpoint(turn, number, prompt, firsts[turn], setups[turn])
        for number, (turn, prompt) in enumerate(prompts.items(), 1)
    ]


def find_checkpoint(records: Iterable[Record], reference: str) -> Checkpoint:
    """Find it by number, id, a unique prefix of one, or `last`. No id starts with a digit or l."""
    checkpoints = list_checkpoints(records)
    if reference == "last" and checkpoints:
        return checkpoints[-1]
    matches = [
        checkpoint
        for checkpoint in checkpoints
        if reference == str(checkpoint.number) or checkpoint.id.startswith(reference or "?")
    ]
    if len(matches) != 1:
        raise NotFoundError(
            f"There is no {'single ' if matches else ''}checkpoint {reference}: the conversation "
            f"has {counted(len(checkpoints), 'message')}. See `kodik checkpoint list`."
        )
    return matches[0]


def unrecorded_turns(database: Database, session_id: str, first_record: int = 0) -> list[str]:
    """Return the turns, on any branch, that may have changed files and have no journal.

    Checkpoints were off, or the session is a copy, or the journal has expired.
    """
    recorded = journal.recorded_turns(database, session_id)
    records = records_since(database, session_id, first_record, but=recorded)
    turns = groupby(records, lambda record: record.turn)
    return list({turn: None for turn, own in turns if _may_have_written(database, own)})


def _may_have_written(database: Database, records: Iterable[Record]) -> bool:
    for record in records:
        match record.body:
            case CallStart(tool_kind="edit" | "command"):
                return True
            case CallResult(output=output) if output.data.session_id:
                with suppress(NotFoundError):
                    if _may_have_written(database, read_records(database, output.data.session_id)):
                        return True
            case Outcome(result) if result.get("changed_files") or result.get("not_covered"):
                return True
    return False


class RestoreReport(NamedTuple):
    plan: Plan
    # The turns whose changes no journal holds.
    unrecorded: list[str]
    checkpoint: Checkpoint | None = None
    # What a patch must not show, or cannot.
    withheld: Sequence[str] = ()

    @property
    def gap(self) -> str:
        return (
            f"Nothing records what {counted(len(self.unrecorded), 'turn')} did to the files: "
            "checkpoints were off, the session is a copy, or the record has expired."
        )

    def require_clear(self, root: Path, *, force: bool) -> None:
        if obstacles := self.plan.obstacles:
            cause, hint = self._describe(obstacles, root), "Move it away, then use --force."
        elif self.plan.conflicts and not force:
            cause = self._describe(list(self.plan.conflicts), root)
            hint = "--force goes ahead, and `kodik checkpoint undo` can take that back."
        elif self.unrecorded and not force:
            cause = self.gap
            hint = "--chat-only rewinds the conversation; --force also restores what was recorded."
        else:
            return
        raise RefusedError(f"{cause}\nNothing was touched. {hint}", self)

    def _describe(self, paths: list[str], root: Path) -> str:
        first, *others = (display(path, root) for path in paths)
        also = f" Also in conflict: {some_of(others)}." if others else ""
        return f"{first}: {self.plan.conflicts[paths[0]]}.{also}"


class RefusedError(ConflictError):
    def __init__(self, message: str, report: RestoreReport) -> None:
        super().__init__(message)
        self.report = report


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
        """Return what `restore` would do. It leaves a running turn alone."""
        with self._journal():
            changes, unrecorded = self._since(checkpoint) if files else ([], [])
            plan = self._spared(plan_reversal(changes, hash_content), changes, force)
            return RestoreReport(plan, unrecorded, checkpoint)

    def diff(self, checkpoint: Checkpoint) -> tuple[RestoreReport, bytes]:
        """Return a report, and the patch that leads from the checkpoint to the present."""
        with self._journal():
            changes, unrecorded = self._since(checkpoint)
            plan = self._spared(plan_reversal(changes, hash_content), changes, force=False)
            steps = [step for step in plan.steps if not step.role]
            patch, withheld = patch_for(steps, Workspace(self._session.workspace), self._store)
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
            unrecorded = unrecorded_turns(self._database, self._session.id, newer)
            return RestoreReport(report.plan, unrecorded)

    @contextmanager
    def _journal(self) -> Iterator[None]:
        """Fill in what killed turns left unsaid, and keep clean-ups away during the block."""
        with closing(self._store), self._store.lock(self._cancel, self._emit):
            workspace = Workspace(self._session.workspace)
            recover(self._database, self._store, workspace, self._cancel, self._emit)
            yield

    @contextmanager
    def _alone(self) -> Iterator[SessionLog]:
        session_id = self._session.id
        require_root(self._session.workspace)
        with take_over(self._profile, self._database, session_id, self._cancel) as log:
            Swap(self._profile, self._session.workspace, self._emit).recover()
            with self._journal():
                self._writer().recover()
                yield log

    def _writer(self) -> Writer:
        workspace = Workspace(self._session.workspace)
        return Writer(workspace, self._profile.write_logs, self._cancel, self._emit)

    def _since(self, checkpoint: Checkpoint) -> tuple[list[Change], list[str]]:
        place = (self._database, self._session.id, checkpoint.record.id)
        return journal.changes_from_record(*place), unrecorded_turns(*place)

    def _last_restore(self) -> tuple[int, Restore]:
        last = journal.last_undoable(self._database, self._session.id)
        if last is None:
            raise NotFoundError(f"Session {self._session.id} has no restore to undo.")
        return last

    def _plan(self, changes: list[Change], force: bool) -> Plan:
        remove_scraps(changes)
        return self._spared(plan_with_copies(changes, self._store), changes, force)

    def _spared(self, plan: Plan, changes: list[Change], force: bool) -> Plan:
        return sparing_generated(plan, changes, self._session.workspace, force=force)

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
            batch = journal.begin_restore(self._database, self._session.id, restore)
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
            journal.finish_restore(batch, undoes=undoes)
            if restore.chat:
                log.move_head(restore.head_after)
