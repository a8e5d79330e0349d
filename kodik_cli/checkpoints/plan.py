"""Working out what taking back some changes would write, and what stands in the way."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from kodik_cli.checkpoints.journal import by_path, losses, not_covered
from kodik_cli.profile.disk import is_full
from kodik_cli.stamps import stamp_of
from kodik_cli.tree.state import (
    ABSENT,
    NEW_FOLDER,
    UNKNOWN,
    Change,
    Content,
    Keep,
    State,
    ancestors,
    git_folder_of,
    hash_content,
    read_state,
)
from kodik_cli.tree.store import Store
from kodik_cli.workspace.generated import Tracked, installed_in, is_compiled, is_ignored

_CHANGED_SINCE = "somebody else has changed it since"
_CHANGED_BETWEEN = "it holds a change that was not recorded as this session's"
_INTERRUPTED = "kodik was killed while writing it"
_IN_THE_WAY = "it is in the way of something that would be restored"
_NO_COPY = "it is too large, special or unreadable, so it cannot be copied"
_NO_ROOM = "the disk has no room for a copy of it"
_LAST_COPY = "it may be all that is left of {}, of which there is no copy"
_DOUBTS = {
    "background": "it changed while a command ran in the background",
    "overlap": "it changed while another session was at work too",
    "killed": "it changed during or after a command whose end kodik did not see",
    "moved": "it may have been moved from a place that is not covered",
}


class Plan(NamedTuple):
    # From what is there now to what will be. It includes what only force may overwrite.
    steps: list[Change]
    # The reason, by path.
    conflicts: dict[str, str]
    not_covered: list[str]
    # What the steps remove without a copy, since the disk is full.
    discarded: Sequence[str] = ()

    @property
    def obstacles(self) -> list[str]:
        """Return what not even force replaces, since an undo could not bring it back."""
        return [step.path for step in self.steps if not step.before.known]


def plan_reversal(changes: Sequence[Change], keep: Keep) -> Plan:
    """Plan the way back through `changes`, in journal order. `keep` gets what it overwrites."""
    steps, conflicts = {}, {}
    for path, history in by_path(change for change in changes if change.covered).items():
        if git_folder_of(path):
            # Only what follows the last gap counts, since that may be a commit.
            pairs = enumerate(pairwise(history), 1)
            gaps = (at for at, (one, two) in pairs if one.after != two.before and not one.pending)
            history = history[max(gaps, default=0) :]
        now = read_state(path, keep, insist=True)
        if history[-1].after == ABSENT != now and _is_respelled(path):
            now = ABSENT
        target, conflict = _trace(_as_happened(history, now), now)
        if target != now:
            role = history[0].role if all(change.role for change in history) else None
            steps[path] = Change(path, now, target, role=role)
            if conflict:
                conflicts[path] = conflict
    for step in list(steps.values()):
        for extra in _prerequisites(step, steps, keep):
            steps[extra.path] = extra._replace(role=step.role)
            if extra.before != ABSENT:
                conflicts[extra.path] = _IN_THE_WAY
    left = _spare_repositories(steps, conflicts)
    _spare_occupied_folders(steps)
    conflicts = _last_copies(steps, losses(changes)) | conflicts
    conflicts |= {path: _NO_COPY for path, step in steps.items() if not step.before.known}
    return Plan(
        [steps[path] for path in sorted(steps)],
        {path: conflicts[path] for path in sorted(conflicts) if path in steps},
        sorted({*not_covered(changes), *left}),
    )


def sparing_generated(plan: Plan, changes: Sequence[Change], root: Path, *, force: bool) -> Plan:
    """Leave out the generated files in conflict: the user's own runs write them all the time."""
    steps, tracked = {step.path: step for step in plan.steps}, Tracked()
    replaced = {step.path for step in plan.steps if step.after.has_content}

    def is_output(step: Change) -> bool:
        path = Path(step.path)
        is_like = step.before.kind == "file" and (path.suffix == ".log" or is_compiled(path))
        return is_like and is_ignored(path, root, tracked)

    left = {
        path
        for path in (plan.obstacles if force else plan.conflicts)
        if replaced.isdisjoint(ancestors(path)) and (steps[path].role or is_output(steps[path]))
    }
    # Nothing can be put beneath what stays in the place of a folder.
    left |= {path for path in steps if left and not left.isdisjoint(ancestors(path))}
    mixed = {} if force else _half_installed(plan, changes, root)
    named = {mixed.get(path, path) for path in (*left, *mixed) if steps[path].role != "cache"}
    steps = {path: step for path, step in steps.items() if not (path in left or path in mixed)}
    _spare_occupied_folders(steps)
    conflicts = {path: reason for path, reason in plan.conflicts.items() if path in steps}
    uncovered = sorted({*plan.not_covered, *named})
    return Plan(list(steps.values()), conflicts, uncovered, plan.discarded)


def _half_installed(plan: Plan, changes: Sequence[Change], root: Path) -> dict[str, str]:
    """Return the steps, each with its folder, in dependencies that could be restored only in part.

    Such a folder would not work, and yet pass for installed.
    """
    planned = {step.path: step for step in plan.steps if step.role == "dependencies"}
    histories = by_path(change for change in changes if planned and change.role == "dependencies")
    stuck = {
        installed_in(path, root)
        for path, history in histories.items()
        if path in plan.conflicts
        or not all(change.covered for change in history)
        or (history[0].before == ABSENT and path not in planned and os.path.lexists(path))
    }
    folders = {path: installed_in(path, root) for path in planned if stuck}
    return {path: f"{folder}/" for path, folder in folders.items() if folder in stuck}


def _last_copies(steps: dict[str, Change], lost: list[str]) -> dict[str, str]:
    """Return the steps that may remove the last of a lost file, as after `tar cf a big; rm big`."""
    coming_back = {step.after.key for step in steps.values()}
    files = (path for path, step in steps.items() if step.before.has_content)
    going = (path for path in files if steps[path].before.key not in coming_back)
    return dict.fromkeys(going, _LAST_COPY.format(os.path.basename(lost[0]))) if lost else {}


def _spare_repositories(steps: dict[str, Change], conflicts: dict[str, str]) -> set[str]:
    """Drop the steps over what git has written since, even under force. Return those paths."""
    left = {path for path in steps if git_folder_of(path) and conflicts.get(path) == _CHANGED_SINCE}
    for path in left:
        del steps[path]
    doomed = [path for path in steps if git_folder_of(path) == path and steps[path].after == ABSENT]
    if doomed:
        _spare_occupied_folders(steps)
    # A repository that has been used since it came stays whole.
    used = {path for path in doomed if path not in steps}
    for path in [path for path in steps if git_folder_of(path) in used]:
        del steps[path]
    return {path for path in left if git_folder_of(path) not in used} | {f"{p}/" for p in used}


def _is_respelled(path: str) -> bool:
    """Tell whether `a` opens only because case is ignored, after it was renamed to `A`."""
    with suppress(OSError):
        for folder, name in map(os.path.split, (path, *ancestors(path))):
            if name and name not in os.listdir(folder):
                return True
    return False


def _as_happened(history: list[Change], now: State) -> Iterator[tuple[State, State, str | None]]:
    """Yield each change as before, after and doubt. What came next tells how far an intent got."""
    followers = [*(change.before for change in history[1:]), now]
    for change, following in zip(history, followers, strict=True):
        if not change.pending:
            after = following if _is_same_file(change, following) else change.after
            yield change.before, after, _DOUBTS[change.doubt] if change.doubt else None
        elif following != change.before:
            # To change a path's kind, a restore removes it, creates it, then sets its mode.
            midway = change.before.kind != change.after.kind and (
                following == ABSENT or following.kind == change.after.kind == "folder"
            )
            is_ours = change.after.known and (following == change.after or midway)
            yield change.before, following, None if is_ours else _INTERRUPTED


def _is_same_file(change: Change, following: State) -> bool:
    """Tell whether a file of which a scan kept only the stamp still has that stamp."""
    with suppress(OSError):
        if change.after.kind == "unknown" and following.kind == "file":
            return stamp_of(os.lstat(change.path)) == change.after.key
    return False


def _trace(
    history: Iterator[tuple[State, State, str | None]], now: State
) -> tuple[State, str | None]:
    """Return the state to go back to, and why going there could lose somebody's work."""
    target = state = None
    # A state that comes again holds what it held the first time, whatever lay in between.
    risks: dict[State, str | None] = {}
    for before, after, doubt in history:
        if state is None or state == target != before:
            # The session's changes added up to nothing, and then somebody else made one: it stays.
            target, risks = before, {before: None}
        else:
            risks.setdefault(before, _CHANGED_BETWEEN)
        risks.setdefault(after, risks[before] or doubt)
        state = after
    if target is None or state is None or state == target:
        return now, None
    return target, risks[state] if state == now else _CHANGED_SINCE


def _prerequisites(step: Change, steps: dict[str, Change], keep: Keep) -> Iterator[Change]:
    """Yield the folders to make above a path, and what must leave one that a file replaces."""
    if step.after == ABSENT:
        return
    for parent in ancestors(step.path):
        planned = steps.get(parent)
        if planned and planned.after.kind == "folder":
            break
        now = read_state(parent, keep)
        if now.kind == "folder" and not planned:
            break
        yield Change(parent, now, now if now.kind == "folder" else NEW_FOLDER)
    if step.before.kind == "folder" and step.after.kind != "folder":
        for folder, folders, files in os.walk(step.path):
            paths = (os.path.join(folder, name) for name in (*folders, *files))
            yield from (Change(p, read_state(p, keep), ABSENT) for p in paths if p not in steps)


def _spare_occupied_folders(steps: dict[str, Change]) -> None:
    """Drop the removal of each folder that holds something which is to stay."""
    for path, before, after, *_ in sorted(steps.values(), reverse=True):
        is_removal = before.kind == "folder" and after == ABSENT
        if before == after or (is_removal and not _is_emptied(path, steps)):
            del steps[path]


def _is_emptied(folder: str, steps: dict[str, Change]) -> bool:
    with suppress(OSError):
        children = [steps.get(os.path.join(folder, name)) for name in os.listdir(folder)]
        return all(child and child.after == ABSENT for child in children)
    return False


def plan_with_copies(changes: Sequence[Change], store: Store) -> Plan:
    """Plan a reversal, and copy what it would overwrite.

    A restore is the way out of a full disk. There, and only there, it may do without a copy, and
    only of what is surely the session's own work.
    """
    skipped = set()

    def keep(content: Content) -> str:
        size = len(content) if isinstance(content, bytes) else os.fstat(content.fileno()).st_size
        # The database's journal may need as much again.
        if store.has_room_for(2 * size):
            return store.put(content)
        skipped.add(digest := hash_content(content))
        return digest

    was_full = is_full(store.directory)
    plan = plan_reversal(changes, keep)
    missing = set(store.lacking(skipped))
    uncopied = {step.path for step in plan.steps if step.before.key in missing}
    obstacles = uncopied & plan.conflicts.keys() if was_full else uncopied
    steps = [s._replace(before=UNKNOWN) if s.path in obstacles else s for s in plan.steps]
    conflicts = plan.conflicts | dict.fromkeys(sorted(obstacles), _NO_ROOM)
    return Plan(steps, conflicts, plan.not_covered, sorted(uncopied - obstacles))
