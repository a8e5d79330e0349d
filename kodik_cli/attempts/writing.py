"""Writing merged changes to the workspace, all or none, as a part of a checkpoint.

It goes as a restore does: the journal and both versions of each file are durable before the first
is touched. So after a kill, applying again finishes the work and a restore takes it back.
"""

import os
from contextlib import closing
from pathlib import Path

from kodik_cli.atomic import remove_tree
from kodik_cli.attempts.pack import Version
from kodik_cli.attempts.snapshot import Changes
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.journal import Batch
from kodik_cli.checkpoints.observe import recover
from kodik_cli.editing.writing import Writer
from kodik_cli.errors import ConflictError
from kodik_cli.events import Emit, ignore
from kodik_cli.profile.paths import Profile
from kodik_cli.tree.apply import apply_steps, remove_scraps
from kodik_cli.tree.state import ABSENT, Change, State, hash_content, read_state
from kodik_cli.tree.store import Store
from kodik_cli.workspace.root import Workspace

# A stop waits until all is written.
_NEVER = CancelToken()


def write_changes(
    changes: Changes, workspace: Workspace, profile: Profile, batch: Batch, emit: Emit
) -> None:
    writer = Writer(workspace, profile.write_logs, _NEVER, emit)
    with closing(Store(profile)) as store, store.lock(_NEVER, emit):
        if batch.database.is_on_disk:
            recover(batch.database, store, workspace, _NEVER, emit)
        steps = _steps(changes, workspace.root, store)
        store.commit()
        intents = [step._replace(pending=True) for step in steps]
        remove_scraps(intents)
        ids = batch.add(intents)
        try:
            apply_steps(steps, store, writer, ignore)
        except BaseException:
            apply_steps(_reversal(steps), store, writer, ignore)
            batch.replace(ids, [])
            raise
        batch.replace(ids, steps)


def _steps(changes: Changes, root: Path, store: Store) -> list[Change]:
    steps: dict[str, Change] = {}
    for path, (old, new) in sorted(changes.items(), reverse=True):
        place = str(root / path)
        before, expected = read_state(place, store.put), _state(old, store)
        if before != expected and not before.kind == expected.kind == "folder":
            raise ConflictError(f"{path} has just changed, so nothing was applied.")
        if before.kind != "folder" or _can_be_emptied(place, steps):
            steps[place] = Change(place, before, _state(new, store))
        elif new:
            raise ConflictError(f"The folder {path} is in the way, so nothing was applied.")
    return [steps[place] for place in sorted(steps)]


def _can_be_emptied(folder: str, steps: dict[str, Change]) -> bool:
    rest = [name for name in os.listdir(folder) if f"{folder}/{name}" not in steps]
    if rest == ["__pycache__"]:
        # Python would go on importing the folder as an empty package.
        remove_tree(Path(folder, rest.pop()))
    return not rest


def _state(version: Version | None, store: Store) -> State:
    if version is None:
        return ABSENT
    if version.kind == "folder":
        return State("folder", 0o755)
    return State(version.kind, version.mode, store.put(version.data))


def _reversal(steps: list[Change]) -> list[Change]:
    """Of the steps that were made. A change of kind may have stopped with nothing there."""
    states = ((step, read_state(step.path, hash_content)) for step in steps)
    return [
        Change(step.path, now, step.before)
        for step, now in states
        if now != step.before
        if now == step.after or (now == ABSENT and step.before.kind != step.after.kind)
    ]
