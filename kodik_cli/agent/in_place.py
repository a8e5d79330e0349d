"""Checking work that was done in the workspace itself.

To run the check on another version of the work, such as one with the old tests, the files are
swapped for that run. A copy would not have the workspace's dependencies on every machine.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from glob import escape, iglob
from itertools import chain
from pathlib import Path

from kodik_cli.agent.check_runner import CheckRunner
from kodik_cli.agent.prepared import AgentContext
from kodik_cli.atomic import remove_tree, write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.checkpoints.snapshots import WorkspaceSnapshots, workspace_snapshots
from kodik_cli.editing.writing import Writer
from kodik_cli.events import Emit, ignore
from kodik_cli.options import Permissions
from kodik_cli.ports import Effects
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.database import Database
from kodik_cli.profile.locks import locked
from kodik_cli.proof.judge import Judge, KeptResult
from kodik_cli.proof.results import CheckResult, Judgement
from kodik_cli.sessions.store import new_id
from kodik_cli.tools.context import Environment
from kodik_cli.tree.apply import apply_steps
from kodik_cli.tree.merge import merge, rebased
from kodik_cli.tree.snapshot import Snapshot, differences, is_memory
from kodik_cli.tree.state import (
    Change,
    decode_changes,
    display,
    encode_changes,
    git_folder_of,
    hash_content,
    read_state,
)
from kodik_cli.tree.store import Store
from kodik_cli.workspace.generated import is_cache

_WAY_BACK = "back.json"
_NEVER = CancelToken()


@contextmanager
def checking_in_place(context: AgentContext, command: str) -> Iterator["InPlaceCheck"]:
    turn, log, gate, _, cancel, emit = context
    database = log.session.database if gate.keeps_checkpoints() else Database.in_memory()
    where = database, turn.env.profile, turn.env.workspace
    with workspace_snapshots(*where, new_id(), cancel, emit) as snapshots:
        yield InPlaceCheck(context, command, snapshots)


class InPlaceCheck:
    """The `Bench` of a turn in place. What the check itself writes is no part of the work."""

    def __init__(self, context: AgentContext, command: str, snapshots: WorkspaceSnapshots) -> None:
        turn, _, self._gate, _, cancel, self._emit = context
        self._context = context
        self._env, self._root, rules = turn.env, turn.env.workspace.root, turn.options.proof
        how = self._gate, turn.env, turn.result_bytes, cancel, self._emit
        self._runner = CheckRunner(command, rules.reports, *how)
        self._judge = Judge(command, rules, turn.env.workspace)
        self._snapshots, self.store = snapshots, snapshots.store
        self._changes: dict[str, Change] = {}
        self._look()
        self._outside, self._is_changed = self._outside_state(), False

    @property
    def changes(self) -> list[Change]:
        return sorted(self._changes.values())

    def before(self) -> CheckResult:
        return self._judge.check_before(self, self._kept())

    def judge(self, permissions: Permissions, allows_test_changes: bool) -> Judgement:
        if self._take_changes():
            self._is_changed = True
            self._judge.forget_runs()
        judgement = self._judge.judge(
            self, allows_test_changes=allows_test_changes, is_changed=self._is_changed
        )
        self._outside = self._outside_state()
        if judgement.reason != "flaky":
            self._kept().save(self._judge.last_run(self.changes))
        return judgement

    def run(self, changes: Sequence[Change], label: str, seconds: float) -> CheckResult:
        swap = rebased(changes, self.changes, self.store)
        with swapped(swap, self.store, self._context) if swap else nullcontext():
            result = self._runner.run(label, seconds)
        self._look()
        self._outside = self._outside_state()
        return result

    def _look(self) -> None:
        self._looked_ns = time.time_ns()
        self._snapshot = self._snapshots.take()

    def _kept(self) -> KeptResult:
        conditions = self._runner.command, self._runner.globs, self._gate.permissions
        return KeptResult(self._env.profile, self._snapshot, "in place", *conditions)

    def _outside_state(self) -> object:
        """Return what stands for all that the turn has changed outside the workspace."""
        tracker = self._gate.changes
        granted = filter(os.path.isabs, tracker.changed_files())
        states = [read_state(path, hash_content) for path in granted]
        return tracker.outside_effects, self._gate.permissions, states

    def _take_changes(self) -> bool:
        """Take in what the turn has changed since the last look, and tell if more has changed."""
        last, since_ns, tracker = self._snapshot, self._looked_ns, self._gate.changes
        self._look()
        seen = differences(last, self._snapshot)
        seen = [each for each in seen if each.role != "cache" and not git_folder_of(each.path)]
        own = {*tracker.changed_files(), *self._changes} if self._env.settings.checkpoints else None
        has_more = self._outside != self._outside_state()
        for change in seen:
            path = display(change.path, self._root)
            is_file = change.before.has_content or change.after.has_content
            if is_memory(path):
                continue
            if change.role or (is_file and own is not None and path not in own):
                # A command has built or installed it, or the user has made it.
                has_more = True
            elif (first := self._changes.pop(path, change)).before != change.after:
                self._changes[path] = first._replace(path=path, after=change.after)
        return has_more or (not seen and _was_installed(self._snapshot, since_ns))


@contextmanager
def swapped(changes: list[Change], source: Store, context: AgentContext) -> Iterator[None]:
    """Make these changes for a while. The way back is stored first, in case of a kill."""
    env, gate, emit = context.turn.env, context.gate, context.emit
    folder = _swap_folder(env)
    files = (each for each in changes if each.before.has_content or each.after.has_content)
    effects = Effects(writes=tuple(env.workspace.root / each.path for each in files))
    back = [Change(each.path, each.after, each.before) for each in changes]
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    with locked(folder.with_suffix(".lock")), closing(Store(env.profile, folder)) as store:
        for path, state in ((c.path, s) for c in changes for s in c[1:3] if s.has_content):
            store.take(state.key, source, path)
        store.commit()
        write_atomically(folder / _WAY_BACK, encode_changes(back), mode=0o600)
        try:
            with gate.checkpoint(effects):
                _write(changes, store, env, emit)
            yield
            with gate.checkpoint(effects):
                _write(back, store, env, emit)
        finally:
            _finish_swap(folder, env, emit)


def recover_swap(env: Environment, emit: Emit) -> None:
    """Put the work back, if a turn was killed while the check ran on another version of it."""
    if ((folder := _swap_folder(env)) / _WAY_BACK).exists():
        with locked(folder.with_suffix(".lock")), suppress(FileNotFoundError):
            _finish_swap(folder, env, emit)


def _swap_folder(env: Environment) -> Path:
    # A copy has the workspace's path, but what a kill leaves of it must never be written there.
    if env.profile.origin:
        return env.profile.write_logs.with_name("swap")
    return env.profile.swaps / digest_of(os.fsencode(env.workspace.root))[:32]


def _finish_swap(folder: Path, env: Environment, emit: Emit) -> None:
    back = decode_changes((folder / _WAY_BACK).read_bytes())
    with closing(Store(env.profile, folder)) as store:
        states = (read_state(str(env.workspace.root / each.path), hash_content) for each in back)
        _write(
            [c for c, now in zip(back, states, strict=True) if now == c.before], store, env, emit
        )
    remove_tree(folder)


def _write(changes: list[Change], store: Store, env: Environment, emit: Emit) -> None:
    """Give the paths their new states, whatever a run of the check has made of them."""
    root = env.workspace.root
    present = [c._replace(before=read_state(str(root / c.path), hash_content)) for c in changes]
    steps = merge(present, root, store).steps
    # Python takes a file for the one that it has compiled if the size and the second are the same.
    times = (
        os.lstat(s.path).st_mtime for s in steps if s.before.has_content and s.path[-3:] == ".py"
    )
    if int(now := time.time()) in set(map(int, times)):
        time.sleep(1.01 - now % 1)
    apply_steps(steps, store, Writer(env.workspace, env.profile.write_logs, _NEVER, emit), ignore)


def _was_installed(snapshot: Snapshot, since_ns: int) -> bool:
    """Tell whether a dependency has changed that the snapshot does not cover."""
    programs = (os.path.dirname(folder) for folder in os.get_exec_path())
    libraries = (iglob(f"{escape(prefix)}/lib/*/*-packages") for prefix in programs)
    bulk = (
        path for path, each in snapshot.items() if each.is_closed and each.zone == "dependencies"
    )
    for path in chain(os.get_exec_path(), *libraries, *map(_files_beneath, bulk)):
        with suppress(OSError):
            if os.lstat(path).st_ctime_ns > since_ns:
                return True
    return False


def _files_beneath(top: str) -> Iterator[str]:
    for parent, folders, files in os.walk(top):
        folders[:] = [name for name in folders if not is_cache(name)]
        yield from (f"{parent}/{name}" for name in files)
