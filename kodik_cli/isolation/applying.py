"""Applying an attempt to the workspace as it is by now. Attempts go one after another."""

from collections.abc import Callable

from kodik_cli.attempts.merge import ClashError, Merge, merge, unresolved
from kodik_cli.attempts.snapshot import (
    Changes,
    Snapshot,
    Stamps,
    changed_files,
    fingerprint,
    stamps_of,
)
from kodik_cli.attempts.store import Attempt
from kodik_cli.attempts.writing import write_changes
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import UnverifiedError
from kodik_cli.events import Notice
from kodik_cli.isolation.copier import Copier
from kodik_cli.text import some_of
from kodik_cli.workspace.root import Workspace

_MAX_CHECKS = 3


def apply_attempt(
    attempt: Attempt, copier: Copier, begin: Callable[[list[str]], Batch], *, checks: bool
) -> list[str]:
    """The files that changed. `begin` gets them first, and gives the checkpoint's journal."""
    workspace, profile, emit = Workspace(copier.root), copier.profile, copier.emit
    with copier.lock("apply"):
        Writer(workspace, profile.write_logs, copier.cancel, emit).recover()
        merged = _checked_merge(attempt, copier) if checks else _merge(attempt, copier.snapshot())
        files = changed_files(merged.changes)
        with copier.lock("write"):
            copier.cancel.check()
            batch, was_applying = begin(files), attempt.facts.applying
            attempt.update(applying=True)
            try:
                write_changes(merged.changes, workspace, profile, batch, emit)
            except Exception:
                attempt.update(applying=was_applying)
                raise
            attempt.update(applying=False, applied=True)
    if names := some_of(merged.passed_over):
        emit(Notice(f"The ignored {names} changed here too, and stayed as it is here.", "warning"))
    if names := some_of(attempt.facts.left_out):
        text = f"What the attempt changed in {names} was not applied. Install or make it again."
        emit(Notice(text, "warning"))
    return files


def _checked_merge(attempt: Attempt, copier: Copier) -> Merge:
    """One that the check has passed on, and that the tree has not moved from since."""
    facts = attempt.facts
    checked: Stamps = {}
    moved_before: set[str] = set()
    for checks in range(_MAX_CHECKS + 1):
        snapshot = copier.snapshot()
        merged, stamps = _merge(attempt, snapshot), stamps_of(snapshot.listing)
        is_as_checked = fingerprint(stamps) == facts.fingerprint and not facts.left_out
        if is_as_checked or (checks and stamps == checked):
            return merged
        moved = {path for path, _ in stamps.items() ^ checked.items()} if checks else set()
        if checks and moved <= moved_before:
            # As a log does that is being written. No check could ever catch up with it.
            text = f"{some_of(sorted(moved))} changed during each check, which so saw it older."
            copier.emit(Notice(text, "warning"))
            return merged
        if checks == _MAX_CHECKS:
            break
        label = "Check of the merged tree"
        if not copier.check(facts.options, snapshot, merged.changes, label).passed:
            raise _unverified(attempt, has_moved=fingerprint(stamps) != facts.fingerprint)
        snapshot.discard()
        checked, moved_before = stamps, moved
    paths = sorted(moved)
    raise ClashError(f"The workspace kept changing during the check, last {some_of(paths)}.", paths)


def _merge(attempt: Attempt, snapshot: Snapshot) -> Merge:
    facts, changes = attempt.facts, attempt.changes()
    if paths := unresolved(changes):
        raise ClashError(
            f"Attempt {attempt.number} left conflict markers in {some_of(paths)}.", paths
        )
    if facts.applying:
        changes = _resumed(changes, snapshot)
    merged = merge(changes, snapshot.pack, facts.ignored)
    if paths := merged.clashes:
        raise ClashError(
            f"Attempt {attempt.number} clashes with newer changes to {some_of(paths)}.",
            paths,
        )
    return merged


def _resumed(changes: Changes, snapshot: Snapshot) -> Changes:
    """A kill may have come between removing a path and making it anew as another kind."""
    halfway = {
        path: change._replace(old=None)
        for path, change in changes.items()
        if change.old and change.new and change.old.kind != change.new.kind
        if path not in snapshot.pack
    }
    return changes | halfway


def _unverified(attempt: Attempt, *, has_moved: bool) -> UnverifiedError:
    causes = ["with what has changed in the workspace meanwhile"] * has_moved
    if names := some_of(attempt.facts.left_out):
        causes.append(f"without its changes to {names}, which are never applied")
    return UnverifiedError(
        f"Attempt {attempt.number} fails the check {' and '.join(causes)}. Nothing was applied. "
        "`kodik attempt apply --no-check` applies it all the same."
    )
