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
from kodik_cli.runtime.control import take_over
from kodik_cli.runtime.handle import SessionHandle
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
        obstacles, conflicts = self.plan.obstacles, self.plan.conflicts
        if paths := obstacles or ([] if force else list(conflicts)):
            first, *others = (display(path, root) for path in paths)
            also = f" Also in conflict: {some_of(others)}." if others else ""
            cause = f"{first}: {conflicts[paths[0]]}.{also}"
            forcing = "--force goes ahead, and `kodik checkpoint undo` can take that back."
            hint = "Move it away, then use --force." if obstacles else forcing
        elif self.unrecorded and not force:
            cause = self.gap
            hint = "--chat-only rewinds the conversation; --force also restores what was recorded."
        else:
            return
        raise RefusedError(f"{cause}\nNothing was touched. {hint}", self)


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
        self._database, self._id, self._root = database, session.id, session.workspace
        self._profile, self._cancel, self._emit = profile, cancel, emit
        self._handle, self._store = SessionHandle(profile, database, session.id), Store(profile)

    def find(self, reference: str) -> Checkpoint:
        """Find it by number, id, a unique prefix, or `last`. No id starts with a digit or l."""
        checkpoints = list_checkpoints(read_records(self._database, self._id))
        if reference == "last" and checkpoints:
            return checkpoints[-1]
        prefix = reference or "?"
        matches = [c for c in checkpoints if reference == str(c.number) or c.id.startswith(prefix)]
        if len(matches) != 1:
            raise NotFoundError(
                f"There is no {'single ' if matches else ''}checkpoint {reference}: the "
                f"conversation has {counted(len(checkpoints), 'message')}. "
                "See `kodik checkpoint list`."
            )
        return matches[0]

    def changes_by_turn(self) -> dict[str, list[Change]]:
        with self._journal():
            batches = journal.recorded_turns(self._database, self._id)
            return {turn: batch.changes() for turn, batch in batches.items()}

    def preview(
        self, checkpoint: Checkpoint, *, files: bool = True, force: bool = False
    ) -> RestoreReport:
        """Return what `restore` would do. It leaves a running turn alone."""
        with self._journal():
            return self._report(checkpoint, files=files, force=force, copies=False)

    def diff(self, checkpoint: Checkpoint) -> tuple[RestoreReport, bytes]:
        """Return a report, and the patch that leads from the checkpoint to the present."""
        with self._journal():
            report = self._report(checkpoint, files=True, force=False, copies=False)
            steps = [step for step in report.plan.steps if not step.role]
            patch, withheld = patch_for(steps, Workspace(self._root), self._store)
        return report._replace(withheld=withheld), patch

    def restore(
        self, checkpoint: Checkpoint, *, files: bool = True, chat: bool = True, force: bool = False
    ) -> RestoreReport:
        with self._alone() as log:
            # Another restore may have got there first.
            report = self._report(self.find(checkpoint.id), files=files, force=force, copies=True)
            report.require_clear(self._root, force=force)
            if chat or report.plan.steps:
                head = checkpoint.record.parent if chat else log.head
                self._carry_out(log, report.plan, Restore(False, files, chat, log.head, head))
            return report

    def undo(self, *, force: bool = False) -> RestoreReport:
        # Asked first, so that no turn is stopped for nothing.
        self._last_restore()
        with self._alone() as log:
            batch, last = self._last_restore()
            changes = journal.changes_from_batch(self._database, self._id, batch, turns=last.chat)
            plan = self._plan(changes if last.files else [], force=force, copies=True)
            RestoreReport(plan, []).require_clear(self._root, force=force)
            head = last.head_before if last.chat else log.head
            # An undo that takes newer work with it must be undoable in its turn.
            drops_turns = last.chat and log.head != last.head_after
            undoable = drops_turns or last.is_undo or bool(plan.conflicts)
            undo = Restore(True, last.files, last.chat, log.head, head, undoable)
            self._carry_out(log, plan, undo, undoes=batch)
            if not (last.files and last.chat):
                return RestoreReport(plan, [])
            newer = Batch(self._database, batch).start.last_record + 1
            return RestoreReport(plan, unrecorded_turns(self._database, self._id, newer))

    @contextmanager
    def _journal(self) -> Iterator[None]:
        """Fill in what killed turns left unsaid, and keep clean-ups away during the block."""
        with closing(self._store), self._store.lock(self._cancel, self._emit):
            recover(self._database, self._store, Workspace(self._root), self._cancel, self._emit)
            yield

    @contextmanager
    def _alone(self) -> Iterator[SessionLog]:
        require_root(self._root)
        with take_over(self._handle, self._cancel) as log:
            Swap(self._profile, self._root, self._emit).recover()
            with self._journal():
                self._writer().recover()
                yield log

    def _writer(self) -> Writer:
        return Writer(Workspace(self._root), self._profile.write_logs, self._cancel, self._emit)

    def _last_restore(self) -> tuple[int, Restore]:
        if last := journal.last_undoable(self._database, self._id):
            return last
        raise NotFoundError(f"Session {self._id} has no restore to undo.")

    def _report(
        self, checkpoint: Checkpoint, *, files: bool, force: bool, copies: bool
    ) -> RestoreReport:
        place = self._database, self._id, checkpoint.record.id
        changes = journal.changes_from_record(*place) if files else []
        unrecorded = unrecorded_turns(*place) if files else []
        return RestoreReport(
            self._plan(changes, force=force, copies=copies), unrecorded, checkpoint
        )

    def _plan(self, changes: list[Change], *, force: bool, copies: bool) -> Plan:
        if copies:
            remove_scraps(changes)
            plan = plan_with_copies(changes, self._store)
        else:
            plan = plan_reversal(changes, hash_content)
        return sparing_generated(plan, changes, self._root, force=force)

    def _carry_out(
        self, log: SessionLog, plan: Plan, restore: Restore, undoes: int | None = None
    ) -> None:
        self._store.commit()
        discarded = set(plan.discarded)
        steps = [s._replace(before=DISCARDED) if s.path in discarded else s for s in plan.steps]
        verify_copies(steps, self._store)
        self._cancel.check()
        # What waits in the queue was written for a conversation and files that are about to go.
        self._handle.queue.hold_all()
        with self._database.transaction():
            batch = journal.begin_restore(self._database, self._id, restore)
            intents = batch.add([step._replace(pending=True) for step in steps])
        try:
            apply_steps(plan.steps, self._store, self._writer(), self._emit)
            backdate_binaries(plan.steps, self._root)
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
