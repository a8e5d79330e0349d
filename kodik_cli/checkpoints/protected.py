"""Keeping the files that `--protect` and the setting `protect` name as they are through a turn.

Tools are refused, and bubblewrap shows the files read-only. What a command changes all the same,
as by making a new file that matches, is put back as soon as the recorder has found it.
"""

import os
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ConflictError, ToolError, UsageError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.profile.settings import Settings
from kodik_cli.stamps import present_signatures
from kodik_cli.text import some_of
from kodik_cli.tree.policy import Required
from kodik_cli.tree.snapshot import Folder, Snapshot
from kodik_cli.tree.state import (
    ABSENT,
    Change,
    State,
    ancestors,
    display,
    git_folder_of,
    hash_content,
    open_insisting,
    read_state,
)
from kodik_cli.tree.store import Store, copy_content
from kodik_cli.workspace.generated import role_of_name
from kodik_cli.workspace.root import Workspace

_MAX_MOUNTS = 300


class Protected(Required):
    @classmethod
    def of(cls, given: Sequence[Sequence[str]], settings: Settings) -> "Protected":
        # The setting adds up over files, of which the workspace's needs no trust.
        for glob in settings.protect:
            if glob.startswith("!"):
                raise UsageError(f"The setting protect takes no exception such as {glob}.")
        return cls([*given, settings.protect])


class Protection:
    """A filter over the changes that a turn's recorder finds. It is used under that one's lock."""

    def __init__(self, protected: Protected, workspace: Workspace, emit: Emit) -> None:
        self.protected = protected
        # False once somebody outside the turn has changed a protected file.
        self.is_unchanged = True
        # Grows whenever a file that was there has had to be put back.
        self.repairs = 0
        # Whether every command so far has seen `read_only` as such.
        self.is_sealed = True
        self._workspace, self._emit = workspace, emit
        self._root, self._prefix = str(workspace.root), os.path.join(workspace.root, "")
        self._read_only: set[str] = set()
        # Of the paths that the turn has changed. A background command may change them again.
        self._originals: dict[str, State] = {}
        self._unsaid: list[str] = []

    def refuse(self, writes: Sequence[Path]) -> None:
        inside = (display(str(path), self._workspace.root) for path in writes)
        if name := next((n for n in inside if n[0] != "/" and self.protected.covers(n)), None):
            raise ToolError(f"Refused: the user has protected {name}. Do the task without that.")

    def read_only(self, snapshot: Snapshot) -> list[Path]:
        """Return the fewest files and folders that hold the protected files."""
        self._read_only = set(sorted(self._topmost(self._root, snapshot))[:_MAX_MOUNTS])
        return list(map(Path, self._read_only))

    def remark(self) -> str:
        """Return what the model has yet to be told."""
        unsaid, self._unsaid = self._unsaid, []
        names = some_of(dict.fromkeys(unsaid))
        return names and f"The user has protected {names}, so kodik took that change back."

    def may_have_changed(self, snapshot: Snapshot) -> bool:
        """Tell whether a scan could find anything, by looking only where the globs lead."""
        folders = dict(self._reached(self._root, snapshot))
        present = present_signatures([(path, folder.names) for path, folder in folders.items()])
        return any(present.get(path, 0) != folder.signature for path, folder in folders.items())

    def review(
        self, seen: Sequence[Change], last: Snapshot, now: Snapshot, *, is_turns_doing: bool
    ) -> None:
        """Note what must be put back. What the user changed is the original from now on."""
        for change in seen:
            if not self._is_protected(change, last, now):
                continue
            is_shut = not self._read_only.isdisjoint((change.path, *ancestors(change.path)))
            if is_turns_doing and change.covered and not (is_shut and self.is_sealed):
                self._originals.setdefault(change.path, change.before)
            else:
                self._originals.pop(change.path, None)
                self.is_unchanged = False

    def put_back(self, store: Store) -> bool:
        """Take back what the turn has changed, and tell whether there was anything."""
        changes = [
            Change(path, original, now)
            for path, original in self._originals.items()
            if (now := read_state(path, insist=True)) != original
        ]
        if not changes:
            return False
        from kodik_cli.checkpoints.plan import plan_reversal
        from kodik_cli.editing.writing import Writer
        from kodik_cli.tree.apply import apply_steps

        steps = plan_reversal(changes, hash_content).steps
        kept = self._set_aside(steps, store.profile.base / "replaced")
        writer = Writer(self._workspace, store.profile.write_logs, CancelToken(), self._emit)
        # A command that still runs may get in the way. The next scan finds that.
        with suppress(ConflictError):
            apply_steps(steps, store, writer, ignore)
        self.repairs += any(step.after.has_content for step in steps)
        files = (step.path for step in steps if step.digests)
        if names := [display(path, self._workspace.root) for path in files]:
            self._unsaid += names
            text = f"A command changed the protected {some_of(names)}, and kodik took that back."
            where = f" What it wrote is in {kept}." if kept.exists() else ""
            self._emit(Notice(text + where, "warning"))
        return True

    def _set_aside(self, steps: Sequence[Change], parent: Path) -> Path:
        """Copy what is about to be replaced, which a person may have saved as the command ran."""
        folder = parent / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(3).hex()}"
        for path in (step.path for step in steps if step.before.kind == "file"):
            copy = folder / path.removeprefix(self._prefix)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError), open_insisting(path) as file, copy.open("wb") as out:
                os.fchmod(out.fileno(), 0o600)
                copy_content(file, out)
        return folder

    def _is_protected(self, change: Change, last: Snapshot, now: Snapshot) -> bool:
        path, before, after = change.path, change.before, change.after
        if git_folder_of(path) or path == self._root or not path.startswith(self._prefix):
            return False
        if before.kind == "folder" and any(self._topmost(path, last)):
            return True
        is_file = any(state != ABSENT and "folder" not in state.kind for state in (before, after))
        snapshot = now if before == ABSENT else last
        return is_file and self.protected.holds(path, change.role, snapshot)

    def _topmost(self, top: str, snapshot: Snapshot) -> Iterator[str]:
        """Yield the folders in which all is protected, and the protected files outside those."""
        whole: set[str] = set()
        for path, folder in self._reached(top, snapshot, whole):
            relative = os.path.join(path, "").removeprefix(self._prefix)
            if relative and self.protected.covers_all_in(relative[:-1]):
                whole.add(path)
                yield path
            elif any(self.protected.covers(relative + name) for name in folder.names.split("/")):
                for file, (_, state, role) in islice(folder.paths(path), 1, None):
                    if state.kind != "link" and self.protected.holds(file, role, snapshot):
                        yield file

    def _reached(
        self, top: str, snapshot: Snapshot, pruned: Container[str] = ()
    ) -> Iterator[tuple[str, Folder]]:
        """Yield the folders that a glob may reach into, parents first."""
        waiting = [top]
        while waiting:
            folder = snapshot.get(path := waiting.pop())
            relative = os.path.join(path, "").removeprefix(self._prefix)[:-1]
            if not folder or folder.zone in ("git", "worktree"):
                continue
            reaches = self.protected.enters if folder.role else self.protected.may_match_in
            if reaches(relative):
                yield path, folder
                if path not in pruned:
                    waiting += (os.path.join(path, name) for name in folder.subfolders)


def settle_globs(
    given: Sequence[Sequence[str]], workspace: Workspace, settings: Settings, emit: Emit
) -> tuple[tuple[str, ...], ...]:
    """Spell them from the root, and name those that protect nothing yet, as a slip would."""
    lists = tuple(tuple(_from_root(glob, workspace.root) for glob in globs) for globs in given)
    Protected.of(lists, settings)
    for glob in dict.fromkeys(glob for globs in lists for glob in globs if glob[0] != "!"):
        if not _matches_a_file(Required([[glob]]), os.path.join(workspace.root, "")):
            text = f"--protect {glob} matches no file yet. A glob starts at {workspace.root}."
            emit(Notice(text, "warning"))
    return lists


def _matches_a_file(glob: Required, root: str) -> bool:
    for parent, folders, files in os.walk(root):
        prefix = os.path.join(parent, "").removeprefix(root)
        if any(glob.covers(prefix + name) for name in files):
            return True
        folders[:] = [
            name
            for name in folders
            if name != ".git"
            and (glob.enters if role_of_name(name) else glob.may_match_in)(prefix + name)
        ]
    return False


def _from_root(glob: str, root: Path) -> str:
    if not glob.strip() or ".." in glob.split("/"):
        raise UsageError(
            f"--protect takes a glob that starts at the workspace's root, not {glob!r}."
        )
    return glob.removeprefix(str(root)) if glob.startswith(f"{root}/") else glob
