"""Giving the workspace's files other contents for one run of a check, and putting them back.

A copy would not have the workspace's dependencies on every machine. Run as a program, this puts
back what a killed turn has left swapped.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from kodik_cli.atomic import remove_tree, write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.editing.writing import Writer
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.processes.programs import outside_environment, python_command
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.tree.apply import apply_steps
from kodik_cli.tree.merge import merge
from kodik_cli.tree.state import Change, decode_changes, encode_changes, read_state
from kodik_cli.tree.store import Store
from kodik_cli.workspace.root import Workspace

_WAY_BACK = "back.json"
_NEVER = CancelToken()


class Swap:
    def __init__(self, profile: Profile, root: Path, emit: Emit) -> None:
        self._profile, self._root, self._emit = profile, root, emit
        self._folder = profile.swaps / digest_of(os.fsencode(root))[:32]
        # A copy has the workspace's path, but what a kill leaves of it must never be written there.
        if profile.origin:
            self._folder = profile.write_logs.with_name("swap")

    @contextmanager
    def of(self, changes: list[Change], source: Store) -> Iterator[None]:
        """Make these changes for a while. The way back is stored first, in case of a kill."""
        with self._locked(), closing(Store(self._profile, self._folder)) as store, self._watched():
            # The user or the check may have changed a file since the turn last looked.
            changes = [self._from_present(each, store) for each in changes]
            changes = [each for each in changes if each.before.known]
            for each in changes:
                if each.after.has_content:
                    store.take(each.after.key, source, each.path)
            store.commit()
            back = [Change(each.path, each.after, each.before) for each in changes]
            write_atomically(self._folder / _WAY_BACK, encode_changes(back), mode=0o600)
            try:
                self._write(changes, store)
                yield
            finally:
                self._finish(work_wins=True)

    def recover(self) -> None:
        """Put the work back, if a turn was killed while the check ran on another version of it."""
        if (self._folder / _WAY_BACK).exists():
            with self._locked():
                pass

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with locked(self._folder.with_suffix(".lock")):
            with suppress(FileNotFoundError):
                self._finish(work_wins=False)
            yield

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Have a shell recover as soon as this process is killed, which closes its pipe."""
        if self._profile.origin:
            yield
            return
        folders = self._profile.base, self._profile.models.parent, self._root
        recovery = python_command(__name__, *map(str, folders))
        with subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _ || exec "$@"', "kodik-swap", *recovery],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=outside_environment(),
            start_new_session=True,
        ) as shell:
            try:
                yield
            finally:
                shell.communicate(b"\n")

    def _finish(self, *, work_wins: bool) -> None:
        """Merge the work with what was saved meanwhile. Of a clash, the loser is kept aside."""
        back = decode_changes((self._folder / _WAY_BACK).read_bytes())
        with closing(Store(self._profile, self._folder)) as store:
            clashes = merge(back, self._root, store).clashes
            steps = [each for each in back if each.path not in clashes]
            clashing = [self._from_present(each, store) for each in back if each.path in clashes]
            store.commit()
            for path, present, work, *_ in clashing:
                if (loser := present if work_wins else work).kind == "file":
                    kept = self._folder.with_name(f"{loser.key[:12]}-{os.path.basename(path)}")
                    write_atomically(kept, store.get(loser.key, path), mode=0o600)
                    text = f"{path} changed while the check ran on its old version. See also {kept}"
                    self._emit(Notice(f"{text}.", "warning"))
            self._write(steps + clashing if work_wins else steps, store)
        remove_tree(self._folder)

    def _from_present(self, change: Change, store: Store) -> Change:
        return change._replace(before=read_state(str(self._root / change.path), store.put))

    def _write(self, changes: list[Change], store: Store) -> None:
        steps = merge(changes, self._root, store).steps
        # Python takes a file for the one that it has compiled if the size and the second match.
        sources = (s.path for s in steps if s.before.has_content and s.path.endswith(".py"))
        if int(now := time.time()) in {int(os.lstat(path).st_mtime) for path in sources}:
            time.sleep(1.01 - now % 1)
        writer = Writer(Workspace(self._root), self._profile.write_logs, _NEVER, self._emit)
        apply_steps(steps, store, writer, ignore)


if __name__ == "__main__":
    base, cache, root = map(Path, sys.argv[1:])
    Swap(Profile(base, cache), root, ignore).recover()
