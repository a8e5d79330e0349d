"""Applying an attempt to the workspace as it is by now, and committing it.

Attempts go one after another. Each step is recorded first, so a kill repeats none.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from kodik_cli.agent.result import TurnResult
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import ConflictError, UnverifiedError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.isolation.attempts import Attempt, changed_files
from kodik_cli.isolation.checks import CopyBench
from kodik_cli.isolation.commits import Commit, Repository
from kodik_cli.isolation.copier import Base, Copier
from kodik_cli.isolation.databases import unsafe_databases
from kodik_cli.isolation.repository import position_of
from kodik_cli.options import TurnOptions
from kodik_cli.proof.results import Judgement
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.log import SessionLog, latest_record
from kodik_cli.sessions.records import Outcome, Prompt
from kodik_cli.sessions.request import from_kodik
from kodik_cli.sessions.store import new_id
from kodik_cli.text import some_of, valid_unicode
from kodik_cli.tree.apply import apply_steps, remove_scraps
from kodik_cli.tree.merge import merge, unresolved
from kodik_cli.tree.snapshot import differences, fingerprint_of, is_memory
from kodik_cli.tree.state import ABSENT, Change, display, git_folder_of, read_state
from kodik_cli.tree.store import Store
from kodik_cli.workspace.bounds import require_root
from kodik_cli.workspace.generated import Tracked, is_ignored
from kodik_cli.workspace.root import Workspace

_MAX_CHECKS = 3


class ClashError(ConflictError):
    def __init__(self, message: str, paths: list[str]) -> None:
        super().__init__(f"{message} Nothing was applied.")
        self.paths = paths


class Handover:
    """`begin` gets the files that are about to change, and gives the checkpoint's journal."""

    def __init__(
        self, attempt: Attempt, copier: Copier, begin: Callable[[list[str]], Batch]
    ) -> None:
        self._attempt, self._copier, self._begin = attempt, copier, begin
        self._root, self._emit, self._name = copier.root, copier.emit, f"Attempt {attempt.number}"
        # False when it is the user who asks for the apply.
        self._is_own = False
        # Those that the apply changes.
        self.files: list[str] = []

    def as_ordered(self, base: Base | None, *, checks: bool) -> None:
        """Apply and commit an attempt that has passed, as its options ask. Its turn has `base`."""
        facts, self._is_own = self._attempt.facts, True
        if branch := facts.options.isolation.branch:
            self._commit_to(branch)
        elif facts.applied:
            # A kill came between the apply and the commit.
            with self._copier.lock("apply"), self._committing():
                pass
        elif facts.options.isolation.applies:
            self.apply(base, checks=checks)

    def apply(self, base: Base | None, *, checks: bool, anew: TurnOptions | None = None) -> None:
        """With `anew`, the work is judged in full by those options, whatever it has passed."""
        attempt, copier, root, emit = self._attempt, self._copier, self._root, self._emit
        # A stop waits until all is written.
        writer = Writer(Workspace(root), copier.profile.write_logs, CancelToken(), emit)
        with copier.lock("apply"), attempt.open_store() as source:
            writer.recover()
            if checks:
                self._check_until_still(source, base, anew)
            if warning := self._require_position():
                emit(Notice(warning, "warning"))
            store, commits = copier.store, self._is_own and attempt.facts.options.isolation.commits
            commit = self._committing() if commits else nullcontext()
            with commit, copier.lock("write"), store.lock(copier.cancel, emit):
                steps = self._merged(source)
                _keep_versions(steps, root, source, store)
                copier.cancel.check()
                self.files = [display(path, root) for path in changed_files(steps)]
                batch, was_applying = self._begin(self.files), attempt.facts.applying
                attempt.update(applying=True)
                try:
                    write_steps(steps, store, writer, batch)
                except Exception:
                    attempt.update(applying=was_applying)
                    raise
                attempt.update(applying=False, applied=True)
        left = attempt.facts.left_behind
        if names := some_of(path for path in left if not path.endswith(".git/")):
            text = f"What commands changed in {names} was not applied. --deliver asks for it."
            emit(Notice(text))
        if any(path.endswith(".git/") for path in left):
            text = "The attempt's commits and repositories were not applied, but only its files."
            emit(Notice(text))

    def _require_position(self) -> str | None:
        """Raise if the apply has to wait for the user. Return a warning if one is due."""
        facts, now, name = self._attempt.facts, position_of(self._root), self._name
        was, cause = facts.position or now, None
        if now.is_rebasing and not was.is_rebasing:
            raise ClashError(f"{name} waits, since a rebase is under way.", [])
        if now.branch != was.branch and not was.is_rebasing:
            old, new = (f"the branch {p.branch}" if p.branch else "no branch" for p in (was, now))
            cause = f"{name} began on {old}, and the workspace is on {new}."
        elif facts.has_stash:
            cause = f"{name} left changes in its git stash, so its files go without them."
        if cause and self._is_own:
            raise ClashError(cause, [])
        return cause

    def _check_until_still(self, store: Store, base: Base | None, anew: TurnOptions | None) -> None:
        """Return once the check has passed on a merged tree that the workspace still matches."""
        facts, copier, root = self._attempt.facts, self._copier, self._root
        options = anew or facts.options
        checked = base if facts.fingerprint else None
        # What changes during one check after another, as a log does. No check could catch up.
        restless: set[str] = set()
        for checks in range(_MAX_CHECKS + 1):
            now = copier.take_base(options)
            is_first_look = not (checked or checks or anew)
            if is_first_look and fingerprint_of(now.snapshot) == facts.fingerprint:
                return
            moved = list(_moves(checked, now, root)) if checked else []
            if checked and all(each.path in restless or (checks and each.role) for each in moved):
                if names := some_of(_seen_by_git(moved, root)):
                    text = f"{names} changed during each check, which so saw it older."
                    self._emit(Notice(text, "warning"))
                return
            if checks == _MAX_CHECKS:
                break
            self._require_position()
            bench = CopyBench(copier, options, now, store, copier.cancel, self._emit)
            if not (judgement := self._judge_merged(bench, in_full=bool(anew))).passed:
                raise UnverifiedError(
                    f"{self._name} fails the check on the workspace as it is now: "
                    f"{judgement.problem}. Nothing was applied. `kodik attempt apply --no-check` "
                    "applies it all the same."
                )
            sources = set() if checks else set(_seen_by_git(moved, root))
            checked, restless = now, {c.path for c in moved if display(c.path, root) not in sources}
        paths = [display(each.path, root) for each in moved]
        text = f"The workspace kept changing during the check, last {some_of(paths)}."
        raise ClashError(text, paths)

    def _judge_merged(self, bench: CopyBench, *, in_full: bool) -> Judgement:
        judge, steps = bench.new_judge(), self._merged(bench.store)
        if not in_full:
            bench = bench._replace(changes=self._attempt.changes())
            return judge.judge_again(bench, "Check of the merged tree")
        for step in steps:
            read_state(step.path, bench.store.put)
        bench.store.commit()
        changes = [step._replace(path=display(step.path, self._root)) for step in steps]
        bench = bench._replace(changes=changes)
        bench.check_before(judge).require_unrefused(rules := bench.options.proof)
        judgement = judge.judge(bench, allows_test_changes=rules.allows_test_changes)
        if judgement.passed:
            self._attempt.update(verified=True, options=bench.options, fingerprint="")
        return judgement

    def _resolved_changes(self, store: Store) -> list[Change]:
        if paths := unresolved(changes := self._attempt.changes(), store):
            raise ClashError(f"{self._name} left conflict markers in {some_of(paths)}.", paths)
        return changes

    def _merged(self, store: Store) -> list[Change]:
        """Return the steps from the workspace as it is to the merged tree, or raise at a clash."""
        steps, paths = merge(self._resolved_changes(store), self._root, store)
        if paths:
            raise ClashError(f"{self._name} clashes with newer changes to {some_of(paths)}.", paths)
        if paths := [display(path, self._root) for path in unsafe_databases(steps)]:
            text = f"{self._name} changes the database {some_of(paths)}, which is in use."
            hint = "Close the programs that use it, and apply the attempt then."
            raise ClashError(f"{text} {hint}", paths)
        return steps

    def _commit_to(self, branch: str) -> None:
        """Put the commit on top of the one that was checked out when the attempt began."""
        self._copier.cancel.check()
        with self._attempt.open_store() as store:
            self._resolved_changes(store)
        facts, repository = self._attempt.facts, Repository(self._root)
        if not (facts.commit and repository.holds(f"refs/heads/{branch}", facts.commit)):
            repository.require_ready([branch])
            if made := self._make_commit(repository, facts.head)[1]:
                repository.create_branch(branch, made)
        self._attempt.update(committed=True)

    @contextmanager
    def _committing(self) -> Iterator[None]:
        """Commit once the block has applied the attempt. If that cannot be, raise before it."""
        facts, repository, made = self._attempt.facts, Repository(self._root), ""
        if not (facts.commit and repository.holds("HEAD", facts.commit)):
            repository.require_ready([])
            commit, made = self._make_commit(repository, repository.head())
        yield
        if made:
            commit.put_on_head(made)
        self._attempt.update(committed=True)

    def _make_commit(self, repository: Repository, parent: str) -> tuple[Commit, str]:
        """Return it with its id, which is empty if there is nothing to commit."""
        facts = self._attempt.facts
        changes = [change for change in self._attempt.changes() if change.path not in facts.ignored]
        with self._attempt.open_store() as store:
            commit = Commit(repository, changes, store, parent)
        if not facts.options.isolation.branch:
            commit.staged()
        left_out = {*facts.ignored, *commit.withheld}
        if names := some_of(path for path in facts.changed_files if path in left_out):
            text = f"The commit leaves out the ignored, secret or denied {names}."
            self._emit(Notice(text, "warning"))
        start, _, trailer = facts.message.rpartition("\n\n")
        if facts.verified and not commit.is_all_there_is():
            start += "\nThe check also saw uncommitted work, which is not in this commit."
        made = commit.store(f"{start}\n\n{trailer}", facts.builds_on)
        self._attempt.update(commit=made)
        return commit, made


def write_steps(steps: list[Change], store: Store, writer: Writer, batch: Batch) -> None:
    """Write all or none, as a part of a checkpoint. The store has both versions of each file.

    The journal is durable before the first is touched. So after a kill, applying again finishes
    the work and a restore takes it back.
    """
    intents = [step._replace(pending=True) for step in steps]
    remove_scraps(intents)
    ids = batch.add(intents)
    try:
        apply_steps(steps, store, writer, ignore)
    except BaseException:
        apply_steps(list(_reversal(steps)), store, writer, ignore)
        batch.replace(ids, [])
        raise
    batch.replace(ids, steps)


def _moves(old: Base, new: Base, root: Path) -> Iterator[Change]:
    """Yield what has changed that a check could depend on."""
    for change in differences(old.snapshot, new.snapshot):
        path = display(change.path, root)
        is_apart = is_memory(path) or change.role == "cache" or git_folder_of(change.path)
        if not (is_apart or _is_own_output(change.path)):
            yield change


def _is_own_output(path: str) -> bool:
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), os.lstat(path)):
                return True
    return False


def _seen_by_git(changes: list[Change], root: Path) -> list[str]:
    tracked, paths = Tracked(), (each.path for each in changes if not each.role)
    return [display(path, root) for path in paths if not is_ignored(Path(path), root, tracked)]


def _keep_versions(steps: list[Change], root: Path, source: Store, store: Store) -> None:
    for path, before, after, *_ in steps:
        if read_state(path, store.put) != before:
            raise ConflictError(f"{display(path, root)} has just changed, so nothing was applied.")
        if after.has_content:
            store.take(after.key, source, path)
    store.commit()


def _reversal(steps: list[Change]) -> Iterator[Change]:
    """Yield the reverse of the steps that were made. A change of kind may have stopped halfway."""
    for step in steps:
        now = read_state(step.path)
        is_halfway = now == ABSENT and step.before.kind != step.after.kind
        if now != step.before and (now == step.after or is_halfway):
            yield Change(step.path, now, step.before)


def apply_by_hand(
    handle: SessionHandle,
    root: Path,
    attempt: Attempt,
    cancel: CancelToken,
    emit: Emit,
    *,
    checks: bool,
    anew: TurnOptions | None = None,
    resumes: bool = False,
) -> TurnResult:
    """Apply a kept attempt. That is a turn of its own, so that it has a checkpoint.

    With `resumes`, it is handed over as its own turn would have done, had that not been cut off.
    """
    require_root(root)
    if not handle.acquire():
        raise ConflictError(f"Session {handle.id} is running. Wait for it, or stop it.")
    log, typed = SessionLog(handle.database, handle.id), f"kodik attempt apply {attempt.number}"
    result = TurnResult(handle.id, handle.last_mode())

    def begin(files: list[str]) -> Batch:
        turn = _half_applied_in(handle, attempt, typed) or new_id()
        if batch := Batch.of_turn(handle.database, turn):
            result.checkpoint = turn
            return batch
        sent = f"The user applied attempt {attempt.number}. Changed: {some_of(files) or 'nothing'}."
        text = from_kodik(valid_unicode(sent))
        with handle.database.transaction():
            log.append(turn, Prompt(typed, text, str(root), reasoning=handle.last_reasoning()))
            result.checkpoint = turn
            return Batch.begin(handle.database, handle.id, turn)

    try:
        with attempt.held(cancel), closing(Copier(handle, root, cancel, emit)) as copier:
            facts = attempt.facts
            if facts.options.check and not (facts.verified or anew):
                emit(Notice(f"Attempt {attempt.number} has not passed its check.", "warning"))
            checks = bool(anew) or (checks and facts.verified)
            handover = Handover(attempt, copier, begin)
            if resumes:
                handover.as_ordered(None, checks=checks)
            else:
                handover.apply(None, checks=checks, anew=anew)
            result.changed_files = handover.files
    except BaseException as error:
        result.fail(error)
        raise
    finally:
        if result.checkpoint:
            log.append(result.checkpoint, Outcome(result.to_json()))
        handle.step_aside()
    return result


def _half_applied_in(handle: SessionHandle, attempt: Attempt, typed: str) -> str | None:
    """Return the last turn if a kill cut its apply short, so that the rest can join it."""
    facts, last = attempt.facts, latest_record(handle.database, handle.id, Prompt)
    if facts.applying and last and isinstance(last.body, Prompt):
        return last.turn if last.turn == facts.turn or last.body.typed == typed else None
    return None
