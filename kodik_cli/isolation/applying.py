"""Applying an attempt to the workspace as it is by now. Attempts go one after another."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path

from kodik_cli.agent.result import TurnResult
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import ConflictError, UnverifiedError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.isolation.attempts import Attempt, changed_files
from kodik_cli.isolation.checks import CopyBench
from kodik_cli.isolation.copier import Base, Copier
from kodik_cli.isolation.databases import unsafe_databases
from kodik_cli.isolation.handing_over import commit_to_branch, committing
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
from kodik_cli.tree.state import ABSENT, Change, display, git_folder_of, hash_content, read_state
from kodik_cli.tree.store import Store
from kodik_cli.workspace.bounds import require_root
from kodik_cli.workspace.generated import Tracked, is_ignored
from kodik_cli.workspace.root import Workspace

_MAX_CHECKS = 3
# A stop waits until all is written.
_NEVER = CancelToken()


class ClashError(ConflictError):
    def __init__(self, message: str, paths: list[str]) -> None:
        super().__init__(f"{message} Nothing was applied.")
        self.paths = paths


def hand_over(
    attempt: Attempt,
    copier: Copier,
    begin: Callable[[list[str]], Batch],
    base: Base | None,
    *,
    checks: bool,
) -> list[str]:
    """Apply and commit an attempt that has passed, as its options ask. Return the changed files."""
    facts, root, emit = attempt.facts, copier.root, copier.emit
    isolation = facts.options.isolation
    if isolation.branch:
        copier.cancel.check()
        with attempt.open_store() as store:
            _require_resolved(attempt, store)
        commit_to_branch(attempt, root, emit)
    elif facts.applied:
        # A kill came between the apply and the commit.
        with copier.lock("apply"), committing(attempt, root, emit):
            pass
    elif isolation.applies:
        return apply_attempt(attempt, copier, begin, base, checks=checks, is_own=True)
    return []


def apply_attempt(
    attempt: Attempt,
    copier: Copier,
    begin: Callable[[list[str]], Batch],
    base: Base | None,
    *,
    checks: bool,
    anew: TurnOptions | None = None,
    is_own: bool = False,
) -> list[str]:
    """Return the files that changed. `begin` gets them first, and gives the checkpoint's journal.

    The attempt's own turn has its `base`. Unless it `is_own`, the user has asked for this apply.
    With `anew`, the work is judged in full by those options, whatever it has passed.
    """
    root, emit = copier.root, copier.emit
    writer = Writer(Workspace(root), copier.profile.write_logs, _NEVER, emit)
    with copier.lock("apply"), attempt.open_store() as source:
        writer.recover()
        if checks:
            _check_until_still(attempt, copier, source, base, anew, is_own=is_own)
        if warning := _require_position(attempt, root, is_asked_for=not is_own):
            emit(Notice(warning, "warning"))
        store = copier.store
        commits = is_own and attempt.facts.options.isolation.commits
        commit = committing(attempt, root, emit) if commits else nullcontext()
        with commit, copier.lock("write"), store.lock(copier.cancel, emit):
            steps = _merged(attempt, root, source)
            files = [display(path, root) for path in changed_files(steps)]
            _keep_versions(steps, root, source, store)
            copier.cancel.check()
            batch, was_applying = begin(files), attempt.facts.applying
            attempt.update(applying=True)
            try:
                write_steps(steps, store, writer, batch)
            except Exception:
                attempt.update(applying=was_applying)
                raise
            attempt.update(applying=False, applied=True)
    left = attempt.facts.left_behind
    if names := some_of(path for path in left if not path.endswith(".git/")):
        emit(Notice(f"What commands changed in {names} was not applied. --deliver asks for it."))
    if any(path.endswith(".git/") for path in left):
        emit(Notice("The attempt's commits and repositories were not applied, but only its files."))
    return files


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


def _require_position(attempt: Attempt, root: Path, *, is_asked_for: bool) -> str | None:
    """Raise if the apply has to wait for the user. Otherwise return a warning, if one is due."""
    facts, now, name = attempt.facts, position_of(root), f"Attempt {attempt.number}"
    was = facts.position or now
    if now.is_rebasing and not was.is_rebasing:
        raise ClashError(f"{name} waits, since a rebase is under way.", [])
    cause = None
    if now.branch != was.branch and not was.is_rebasing:
        old, new = (f"the branch {at.branch}" if at.branch else "no branch" for at in (was, now))
        cause = f"{name} began on {old}, and the workspace is on {new}."
    elif facts.has_stash:
        cause = f"{name} left changes in its git stash, so its files go without them."
    if cause and not is_asked_for:
        raise ClashError(cause, [])
    return cause


def _check_until_still(
    attempt: Attempt,
    copier: Copier,
    store: Store,
    base: Base | None,
    anew: TurnOptions | None,
    *,
    is_own: bool,
) -> None:
    """Return once the check has passed on a merged tree that the workspace has not moved from."""
    facts, root = attempt.facts, copier.root
    options = anew or facts.options
    checked = base if facts.fingerprint else None
    # What changes during one check after another, as a log does. No check could catch up with it.
    restless: set[str] = set()
    for checks in range(_MAX_CHECKS + 1):
        now = copier.take_base(options)
        if not (checked or checks or anew) and fingerprint_of(now.snapshot) == facts.fingerprint:
            return
        moved = list(_moves(checked, now)) if checked else []
        if checked and all(each.path in restless or (checks and each.role) for each in moved):
            if names := some_of(_seen_by_git(moved, root)):
                text = f"{names} changed during each check, which so saw it older."
                copier.emit(Notice(text, "warning"))
            return
        if checks == _MAX_CHECKS:
            break
        _require_position(attempt, root, is_asked_for=not is_own)
        bench = CopyBench(copier, options, now, store, copier.cancel, copier.emit)
        if not (judgement := _judge_merged(attempt, bench, in_full=bool(anew))).passed:
            raise UnverifiedError(
                f"Attempt {attempt.number} fails the check on the workspace as it is now: "
                f"{judgement.problem}. Nothing was applied. `kodik attempt apply --no-check` "
                "applies it all the same."
            )
        sources = set() if checks else set(_seen_by_git(moved, root))
        checked, restless = now, {c.path for c in moved if display(c.path, root) not in sources}
    paths = [display(each.path, root) for each in moved]
    raise ClashError(f"The workspace kept changing during the check, last {some_of(paths)}.", paths)


def _judge_merged(attempt: Attempt, bench: CopyBench, *, in_full: bool) -> Judgement:
    root, store, judge = bench.copier.root, bench.store, bench.new_judge()
    steps = _merged(attempt, root, store)
    if not in_full:
        bench = bench._replace(changes=attempt.changes())
        return judge.judge_again(bench, "Check of the merged tree")
    for step in steps:
        read_state(step.path, store.put)
    store.commit()
    bench = bench._replace(changes=[each._replace(path=display(each.path, root)) for each in steps])
    bench.check_before(judge).require_unrefused(rules := bench.options.proof)
    judgement = judge.judge(bench, allows_test_changes=rules.allows_test_changes)
    if judgement.passed:
        attempt.update(verified=True, options=bench.options, fingerprint="")
    return judgement


def _moves(old: Base, new: Base) -> Iterator[Change]:
    """Yield what has changed that a check could depend on."""
    root = Path(next(iter(new.snapshot)))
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


def _require_resolved(attempt: Attempt, store: Store) -> None:
    if paths := unresolved(attempt.changes(), store):
        raise ClashError(
            f"Attempt {attempt.number} left conflict markers in {some_of(paths)}.", paths
        )


def _merged(attempt: Attempt, root: Path, store: Store) -> list[Change]:
    """Return the steps from the workspace as it is to the merged tree, or raise at a clash."""
    changes, name = attempt.changes(), f"Attempt {attempt.number}"
    _require_resolved(attempt, store)
    steps, paths = merge(changes, root, store)
    if paths:
        raise ClashError(f"{name} clashes with newer changes to {some_of(paths)}.", paths)
    if paths := [display(path, root) for path in unsafe_databases(steps)]:
        hint = "Close the programs that use it, and apply the attempt then."
        raise ClashError(
            f"{name} changes the database {some_of(paths)}, which is in use. {hint}", paths
        )
    return steps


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
        now = read_state(step.path, hash_content)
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
        level = handle.last_reasoning()
        with handle.database.transaction():
            log.append(
                turn, Prompt(typed, from_kodik(valid_unicode(sent)), str(root), reasoning=level)
            )
            result.checkpoint = turn
            return Batch.begin(handle.database, handle.id, turn)

    try:
        with attempt.held(cancel), closing(Copier(handle, root, cancel, emit)) as copier:
            facts = attempt.facts
            if facts.options.check and not (facts.verified or anew):
                emit(Notice(f"Attempt {attempt.number} has not passed its check.", "warning"))
            checks = bool(anew) or (checks and facts.verified)
            apply = hand_over if resumes else partial(apply_attempt, anew=anew)
            result.changed_files = apply(attempt, copier, begin, None, checks=checks)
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
