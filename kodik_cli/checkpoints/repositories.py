"""Telling harm to a `.git` folder, which is journalled, from git's own work, which is not.

A commit, a checkout, staging and a repack leave no entry, whoever made them, so no restore can
take them back. Git never rewrites an object, and never leaves a ref or an index that is invalid.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from kodik_cli.tree.snapshot import Snapshot, digests_in
from kodik_cli.tree.state import ABSENT, Change, State, ancestors, git_folder_of
from kodik_cli.tree.store import Store
from kodik_cli.workspace.git.query import run_git

_OBJECT = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]{38,}|pack/pack-\w+\.(pack|idx))")
_SETTINGS = re.compile(r"config(\.worktree)?|hooks/.*|info/(exclude|attributes)")
_REFS = re.compile(r"HEAD|packed-refs|refs/.*")
_STASHES = "logs/refs/stash"
_OBJECT_ID = re.compile(rb"([0-9a-f]{40}|[0-9a-f]{64})\n?")


def without_gits_work(changes: Sequence[Change], last: Snapshot, store: Store) -> list[Change]:
    """Leave out git's own work. `last` is the snapshot that the changes started from."""
    groups: dict[str, list[Change]] = {}
    for change in changes:
        groups.setdefault(_repository_of(change, last), []).append(change)
    kept = groups.pop("", [])
    for folder, group in groups.items():
        if folder not in last:
            kept += _arrival(folder, group, last)
        elif not _was_only_opened(group[0], last):
            kept += _Repository(folder, group, store).harm()
    return sorted(kept)


def damaged_repositories(changes: Sequence[Change]) -> list[str]:
    """Return the `.git` folders that are still there, and that a restore can mend."""
    folders = {
        folder
        for change in changes
        if change.before.has_content and (folder := git_folder_of(change.path))
        if change.path.startswith((f"{folder}/objects/", f"{folder}/index", f"{folder}/HEAD"))
    }
    return sorted(filter(os.path.isdir, folders))


def _repository_of(change: Change, last: Snapshot) -> str:
    """Return its git folder, if any. A submodule's or a work tree's lies inside another."""
    top, kinds = git_folder_of(change.path), (change.before.kind, change.after.kind)
    if top is None or (top == change.path and "folder" not in kinds):
        return ""
    for folder in takewhile(lambda path: path != top, (change.path, *ancestors(change.path))):
        if old := last.get(folder):
            names = {*old.names.split("/"), *old.subfolders}
            if "HEAD" in names and names & {"objects", "commondir"}:
                return folder
    return top


def _was_only_opened(change: Change, last: Snapshot) -> bool:
    """Tell whether the root's `.git` was just entered, as it is once a command may write there."""
    is_entered = change.before.kind == "unknown_folder" and change.after.kind == "folder"
    return is_entered and change.path.endswith("/.git") and not last[change.path].watched


def _arrival(folder: str, changes: list[Change], last: Snapshot) -> list[Change]:
    """Return the changes for a new `.git`. One that was only moved or copied may go again."""
    contents = {change.after.key for change in changes if change.after.kind != "folder"}
    if contents and contents <= digests_in(last):
        return changes
    return [Change(folder, ABSENT, State("unknown_folder"))]


class _Repository:
    def __init__(self, folder: str, changes: list[Change], store: Store) -> None:
        self._folder, self._store = folder, store
        self._changes = {change.path[len(folder) + 1 :]: change for change in changes}

    def harm(self) -> list[Change]:
        old = {name: change for name, change in self._changes.items() if change.before != ABSENT}
        if any(self._is_damage(name, change) for name, change in old.items()):
            harmed = {name for name, change in old.items() if not self._is_progress(name, change)}
        else:
            harmed = {name for name in self._changes if self._is_dropped_ref(name)}
        harmed.update(filter(_SETTINGS.fullmatch, self._changes))
        return [self._changes[name] for name in harmed]

    def _is_damage(self, name: str, change: Change) -> bool:
        if _OBJECT.fullmatch(name):
            return self._is_lost_object(change)
        if change.after == ABSENT:
            return name in ("HEAD", "index", "config", "packed-refs", "objects", "refs")
        if not change.before.known:
            return name == ""
        if name == "index":
            return not _is_valid_index(self._read(name))
        if change.before.kind != "file" or not _REFS.fullmatch(name):
            return False
        if name == "packed-refs":
            return self._git("rev-list", "--no-walk", "--all") is None
        return not (self._resolves(name) or self._was_appended_to(f"logs/{name}"))

    def _is_lost_object(self, change: Change) -> bool:
        if change.after == ABSENT:
            return not self._is_repacked
        # Git touches an object that it would write again, and without a copy that looks the same.
        return change.before.known and change.before.key != change.after.key

    def _is_progress(self, name: str, change: Change) -> bool:
        """Tell whether it is git's own work, done beside the damage."""
        if _OBJECT.fullmatch(name):
            return not self._is_lost_object(change)
        if change.after == ABSENT:
            return name.endswith(".lock") or name in self._packed_refs
        if name.startswith("logs/"):
            return self._was_appended_to(name)
        if name == "index" or _REFS.fullmatch(name):
            log = f"logs/{'HEAD' if name == 'index' else name}"
            return not (self._is_damage(name, change) or self._began_anew(log))
        return False

    def _is_dropped_ref(self, name: str) -> bool:
        """Tell whether a branch or a stash was deleted, and not just moved into `packed-refs`."""
        if self._changes[name].after == ABSENT:
            is_ref = name.startswith(("refs/", "logs/"))
            return is_ref and name.removeprefix("logs/") not in self._packed_refs
        # Of several stashes, all but the newest are lines of the log.
        is_stash = name in ("refs/stash", _STASHES) and _STASHES in self._changes
        return is_stash and not self._was_appended_to(_STASHES)

    @cached_property
    def _is_repacked(self) -> bool:
        return any(
            name.startswith("objects/pack/") and name.endswith(".pack") and change.after != ABSENT
            for name, change in self._changes.items()
        )

    @cached_property
    def _packed_refs(self) -> set[str]:
        """Return the names in `packed-refs`, if it has just been written."""
        text = self._read("packed-refs") if "packed-refs" in self._changes else b""
        return set(map(os.fsdecode, re.findall(rb"(?m) (refs/.*)$", text)))

    def _resolves(self, name: str) -> bool:
        if match := _OBJECT_ID.fullmatch(self._read(name)):
            # Asked first, since git does not run where the damage is to its settings.
            name = match[1].decode()
            if os.path.exists(f"{self._folder}/objects/{name[:2]}/{name[2:]}"):
                return True
        return self._git("cat-file", "-e", name) is not None

    def _began_anew(self, log: str) -> bool:
        """Tell whether the log has not grown, as after `rm -rf .git; git init`."""
        change = self._changes.get(log)
        if change is None or not (change.before.has_content and change.after.has_content):
            return False
        old = self._store.get(change.before.key, change.path)
        return self._read(log).count(b"\n") <= old.count(b"\n")

    def _was_appended_to(self, name: str) -> bool:
        change = self._changes.get(name)
        if change is None or change.after == ABSENT:
            return False
        if not change.before.has_content:
            return True
        old, new = self._store.get(change.before.key, change.path), self._read(name)
        return new.startswith(old) and bool(re.match(rb"\w{40,64} \w{40,64} ", new[len(old) :]))

    def _read(self, name: str) -> bytes:
        file = Path(self._folder, name)
        try:
            return file.read_bytes() if file.is_file() else b""
        except OSError:
            return b""

    def _git(self, *arguments: str) -> bytes | None:
        work_tree = Path(git_folder_of(self._folder) or self._folder).parent
        return run_git(work_tree, "--git-dir", self._folder, *arguments)


def _is_valid_index(data: bytes) -> bool:
    """Tell whether it ends in its own checksum, or in zeros under `index.skipHash`."""
    return data.startswith(b"DIRC") and any(
        data[-size:]
        in (bytes(size), hashlib.new(name, data[:-size], usedforsecurity=False).digest())
        for name, size in (("sha1", 20), ("sha256", 32))
    )
