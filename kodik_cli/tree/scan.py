"""Taking a snapshot. A file is read only when its stamp differs from the last snapshot's."""

import os
import stat
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import closing_descriptor
from kodik_cli.cancel import CancelToken
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Progress
from kodik_cli.profile.disk import free_bytes
from kodik_cli.stamps import is_fresh, present_signatures, signature_of, stamp_at, stamp_of
from kodik_cli.tree.policy import ALLOWANCES, ORDER, Allowance, Rules, ScanPolicy
from kodik_cli.tree.snapshot import ROLES, Entry, Folder, Snapshot, Zone, generation_of
from kodik_cli.tree.state import (
    ABSENT,
    LARGE_FILE,
    Keep,
    State,
    hash_content,
    is_scratch,
    read_content,
    unknown_state,
)
from kodik_cli.tree.store import Store
from kodik_cli.workspace.generated import Role, Tracked, role_of_file, role_of_folder
from kodik_cli.workspace.git.worktrees import is_other_worktree
from kodik_cli.workspace.root import Workspace

_MAX_SURVEYED = 1_000_000
_MAX_FOLDERS = 20_000
_SAMPLED_FILES = 128
_PROGRESS_FILES = 1000
# What a row of the store takes besides its content.
_ROW_BYTES = 256

_NO_FOLDER = Folder("")
_NOT_YET_MADE = Folder(ABSENT.encode(), zone="granted")
# A folder that is not ours to copy, or may not be read, and one that is too large.
_PASSED_OVER = Folder(State("unknown_folder").encode())
_UNCOPIED = State("unknown_folder", stat.S_IFDIR).encode()


class TooLargeError(UsageError):
    """There are more entries than a scan may visit."""

    def __init__(self, root: str, most: int) -> None:
        self.reason = f"it has more than {most:,} files"
        hint = "Work in a smaller folder, or list the bulk in .gitignore."
        super().__init__(f"{root} is too large to copy: {self.reason}. {hint}")


class _Unread(NamedTuple):
    """A file that a scan found new or changed."""

    folder: str
    name: str
    path: str
    status: os.stat_result
    allowance: Allowance
    role: Role | None
    is_ignored: bool
    # What the last snapshot had there, if the store has its copy.
    copied: State | None


class _Visit(NamedTuple):
    """A folder that a scan is about to list."""

    path: str
    outer: Rules
    # Stands for all that comes from above.
    key: int
    zone: Zone
    parent_zone: Zone = "project"
    # False beneath a generated folder in which git tracks nothing.
    may_be_tracked: bool = True
    is_sparse: bool = False

    @property
    def prefix(self) -> str:
        return self.path.rstrip("/") + "/"

    def inside(self, folder: Folder) -> Iterator["_Visit"]:
        prefix, above = self.prefix, folder.zone
        rules, may_be_tracked = Rules(prefix, folder.rules, self.outer), folder.role is None
        for name in folder.subfolders:
            zone = folder.zone_of(name)
            # A string's hash differs between processes.
            key = hash((rules.key, ord(zone[0]), ord(above[0]), may_be_tracked))
            yield _Visit(prefix + name, rules, key, zone, above, may_be_tracked, self.is_sparse)


class Scan:
    """One pass over the workspace, which puts its copies in the store."""

    def __init__(
        self,
        workspace: Workspace,
        store: Store,
        last: Snapshot,
        policy: ScanPolicy,
        cancel: CancelToken,
    ) -> None:
        self._workspace, self._store, self._cancel = workspace, store, cancel
        self._last, self._policy = last, policy
        self._root, self._prefix = str(workspace.root), os.path.join(workspace.root, "")
        self._has_copies = generation_of(last) == policy.generation
        # No folder lists these. A granted one may hold the root.
        self._unlisted = (self._root, *map(str, store.profile.own_folders))
        self._tracked = Tracked()
        index = self._tracked.stamp(self._prefix + ".git") if policy.complete else 0
        self._demands = policy.required.key + index
        self._began = time.time_ns()
        self._entries_left = dict(zip(ORDER, policy.bounds[::2], strict=True))
        self._signatures = present_signatures([(path, old.names) for path, old in last.items()])
        self._is_as_surveyed = cache(
            lambda path: last[path].state == _surveyed_state(last[path].watched)
        )
        self._listed: dict[str, dict[str, Entry]] = {}
        self._unread: list[_Unread] = []

    def run(self, emit: Emit) -> Snapshot:
        rules = Rules.above(self._workspace, self._policy.generation)
        snapshot, apart = self._walk(_Visit(self._root, rules, rules.key, "project"))
        apart += (_Visit(path, rules, rules.key, "granted") for path in self._policy.granted)
        while apart:
            tops, apart = sorted(apart, key=self._precedence), []
            for top in tops:
                folders, inner = self._walk_apart(top)
                snapshot |= folders
                apart += inner
        snapshot |= {path: _NOT_YET_MADE for path in self._policy.granted if path not in snapshot}
        self._read_files(snapshot, emit)
        for path in self._listed.keys() & snapshot.keys():
            folder = snapshot[path].with_entries(self._listed[path])
            snapshot[path] = self._last[path] if folder == self._last.get(path) else folder
        return snapshot

    def _precedence(self, top: _Visit) -> tuple[bool, bool, bool, str]:
        """Order the folders that share an allowance. What is covered already keeps its share."""
        return not self._was_whole(top.path), top.zone != "git", top.zone == "cache", top.path

    def _walk(self, top: _Visit) -> tuple[Snapshot, list[_Visit]]:
        """Return the folders from `top` down, and those at which another zone begins."""
        snapshot: Snapshot = {}
        waiting = [top]
        apart: list[_Visit] = []
        while waiting:
            self._cancel.check()
            visit = waiting.pop()
            try:
                last = self._unchanged(visit)
                if visit is not top:
                    visit = self._zoned(visit, last)
                if visit.zone != top.zone:
                    apart.append(visit._replace(is_sparse=False))
                    continue
                folder = snapshot[visit.path] = self._visit(visit, last)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                snapshot[visit.path] = _PASSED_OVER._replace(zone=visit.zone)
                continue
            if folder.subfolders:
                waiting += visit.inside(folder)
        return snapshot, apart

    def _walk_apart(self, top: _Visit) -> tuple[Snapshot, list[_Visit]]:
        """Walk all of a folder if it fits its allowance, and else only what must be covered."""
        if top.path == self._prefix + ".git" and not self._policy.with_git:
            return {top.path: _PASSED_OVER._replace(zone="git")}, []
        if top.zone == "worktree":
            return {top.path: Folder(_UNCOPIED, zone="worktree")}, []
        entries_left, unread = dict(self._entries_left), len(self._unread)
        if self._may_fit(top):
            listed = len(self._listed)
            try:
                return self._walk(top)
            except TooLargeError:
                self._entries_left = entries_left
                del self._unread[unread:]
                self._listed = dict(islice(self._listed.items(), listed))
        return self._walk(top._replace(is_sparse=True))

    def _may_fit(self, top: _Visit) -> bool:
        if self._was_whole(top.path):
            return True
        if self._unchanged(top):
            return False
        left = self._entries_left[ALLOWANCES[top.zone]]
        # Going deep first comes upon the files after opening far fewer folders.
        return not any(islice(_entries_beneath(top.path, self._cancel, deep=True), left, None))

    def _was_whole(self, path: str) -> bool:
        last = self._last.get(path)
        return last is not None and not (last.is_closed or last.is_sparse)

    def _unchanged(self, visit: _Visit) -> Folder | None:
        """Return the last snapshot's folder, if neither it nor the rules for it have changed."""
        last, signature = self._last.get(visit.path), self._signatures.get(visit.path)
        if not (last and last.outer_rules == visit.key != 0):
            return None
        if last.watched:
            return last if self._is_as_surveyed(visit.path) else None
        return last if signature is not None and last.signature == signature else None

    def _zoned(self, visit: _Visit, unchanged: Folder | None) -> _Visit:
        """Return the visit with the zone that the folder's own name and contents give it."""
        if unchanged and unchanged.zone == visit.zone:
            return visit
        last = self._last.get(visit.path, _NO_FOLDER)
        zone = last.zone if unchanged else self._judge_zone(visit)
        # An empty folder has nothing to lose, and `mkdir env` comes before its filling.
        is_filled = (last.names or last.subfolders) and not last.is_sparse
        keeps_zone = is_filled and (self._policy.keeps_zones or self._policy.recording)
        if keeps_zone and zone != last.zone in ("project", visit.zone):
            # With no key, it is judged again by the next scan.
            return visit._replace(zone=last.zone, key=0)
        return visit._replace(zone=zone)

    def _judge_zone(self, visit: _Visit) -> Zone:
        path, zone = visit.path, visit.zone
        if zone not in ("project", "extra", "granted"):
            return zone
        names = os.listdir(path)
        if ".git" in names and is_other_worktree(Path(path), self._workspace.root):
            return "worktree"
        ignored, above = zone == "extra", visit.parent_zone == "extra"
        return role_of_folder(path, names, ignored=ignored, parent_ignored=above) or zone

    def _visit(self, visit: _Visit, last: Folder | None) -> Folder:
        is_tracking = visit.may_be_tracked and visit.zone in ROLES
        index = self._tracked.stamp(visit.path) if is_tracking else 0
        is_lacking = last and self._demands not in (0, last.demands) and last.has_uncopied
        if last and (last.is_sparse, last.git_index) == (visit.is_sparse, index) and not is_lacking:
            self._count(visit, last.names.count("/") + bool(last.names) + len(last.subfolders))
            return last
        folder = Folder(
            "",
            outer_rules=visit.key,
            zone=visit.zone,
            is_sparse=visit.is_sparse,
            has_tracked=is_tracking and self._tracked.holds(visit.path),
            git_index=index,
            demands=self._demands,
            generation=self._policy.generation if visit.path == self._root else 0,
        )
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        with closing_descriptor(os.open(visit.path, flags)) as descriptor:
            if visit.is_sparse and not (folder.has_tracked or self._must_enter(visit)):
                return self._close(visit, folder, os.fstat(descriptor))
            return self._list(visit, folder, descriptor)

    def _must_enter(self, visit: _Visit) -> bool:
        required, path = self._policy.required, visit.path
        if visit.zone == "extra" and self._policy.complete and self._tracked.holds(path):
            return True
        may_be_required = bool(required) and visit.zone not in ("git", "granted")
        return may_be_required and required.enters(path.removeprefix(self._prefix))

    def _close(self, visit: _Visit, folder: Folder, status: os.stat_result) -> Folder:
        """Stand in for a folder that is too large. An ignored one is still watched."""
        last = self._last.get(visit.path, _NO_FOLDER)
        if visit.zone not in ("extra", "git") or not self._policy.bounds.extra_entries:
            folder = folder._replace(state=_UNCOPIED, signature=self._signature([status]))
        else:
            is_same = last.watched and self._is_as_surveyed(visit.path)
            watched = last.watched if is_same else _survey(visit.path, self._cancel)
            folder = folder._replace(state=_surveyed_state(watched), watched=watched)
        return last if folder == last else folder

    def _list(self, visit: _Visit, folder: Folder, descriptor: int) -> Folder:
        prefix, own_status, names = visit.prefix, os.fstat(descriptor), os.listdir(descriptor)
        self._count(visit, len(names))
        files: dict[str, os.stat_result] = {}
        folders: list[str] = []
        for name in sorted(names):
            with suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=descriptor)
                if stat.S_ISDIR(status.st_mode):
                    if prefix + name not in self._unlisted:
                        folders.append(name)
                elif not is_scratch(name):
                    files[name] = status
        rules, ignored = visit.outer, set()
        if folder.zone == "project":
            rules = rules.inside(prefix, names)
            ignored = rules.ignored(list(files), folders, self._workspace.deny_list)
        return folder._replace(
            state=State("folder", stat.S_IMODE(own_status.st_mode)).encode(),
            signature=self._signature([own_status, *files.values()]),
            rules=rules.key,
            subfolders=folders,
            ignored=[name for name in folders if name in ignored],
            charges=self._enter_files(visit.path, folder, files, ignored),
        )

    def _enter_files(
        self, path: str, folder: Folder, files: dict[str, os.stat_result], ignored: set[str]
    ) -> dict[str, int]:
        """Note each file's entry, and whether to read it. Return the charges of those reused."""
        olds, prefix = self._last.get(path, _NO_FOLDER).entries(), os.path.join(path, "")
        entries = self._listed[path] = {}
        charges: Counter[str] = Counter()
        for name, status in files.items():
            old, stamp = olds.get(name), stamp_of(status)
            is_ignored = folder.zone != "project" or name in ignored
            role = self._role_of(prefix, name, folder, files) if is_ignored else None
            allowance: Allowance = "project"
            if role or folder.zone == "granted":
                allowance = ALLOWANCES[role or folder.zone]
            elif (is_ignored and folder.zone not in ROLES) or status.st_size > LARGE_FILE:
                allowance = "extra"
            copied = old.state if old and old.state.known and self._has_copies else None
            file = _Unread(path, name, prefix + name, status, allowance, role, is_ignored, copied)
            if old and old.stamp == stamp and self._may_reuse(file, old.state):
                entries[name] = Entry(stamp, old.state, role)
                if allowance != "project" and old.state.known:
                    charges[allowance] += status.st_size
            else:
                entries[name] = Entry(stamp, unknown_state(status), role)
                self._unread.append(file)
        return dict(charges)

    def _role_of(
        self, prefix: str, name: str, folder: Folder, files: Collection[str]
    ) -> Role | None:
        if folder.role or folder.zone == "git":
            return folder.role
        role = folder.zone if folder.zone in ROLES else role_of_file(name, files)
        return None if role and self._tracked.holds(prefix + name) else role

    def _may_reuse(self, file: _Unread, state: State) -> bool:
        if not state.known:
            # A file that gets its first copy while changes are recorded would look changed.
            return self._policy.recording
        return self._has_copies or not self._needs_copy(file)

    def _needs_copy(self, file: _Unread) -> bool:
        relative = file.path.removeprefix(self._prefix)
        return not self._policy.copies_only_required or self._policy.required.covers(relative)

    def _is_demanded(self, file: _Unread, snapshot: Snapshot) -> bool:
        if snapshot[file.folder].zone == "git":
            return False
        may_be_tracked = self._policy.complete and not file.role
        if may_be_tracked and (not file.is_ignored or self._tracked.holds(file.path)):
            return True
        return self._policy.required.holds(file.path, file.role, snapshot)

    def _read_files(self, snapshot: Snapshot, emit: Emit) -> None:
        """Spend what is left of each allowance, and of the disk, on the smallest files."""
        if not self._unread:
            return
        left = Counter[str](dict(zip(ORDER, self._policy.bounds[1::2], strict=True)))
        for charges in (folder.charges for folder in snapshot.values() if folder.charges):
            left.subtract(charges)
        chosen, room = [], free_bytes(self._store.profile.root) // 4
        for file in sorted(
            self._unread, key=lambda f: (ORDER.index(f.allowance), f.status.st_size)
        ):
            size, folder = file.status.st_size, snapshot[file.folder]
            is_offered = file.allowance == "project" or not folder.is_sparse
            if is_offered and size <= left[file.allowance]:
                if size + _ROW_BYTES <= room:
                    left[file.allowance] -= size
                    room -= size + _ROW_BYTES
                    chosen.append(file)
                    continue
                # It is left out only for want of disk space, so the next scan tries again.
                snapshot[file.folder] = folder._replace(signature=None)
            if self._is_demanded(file, snapshot):
                chosen.append(file)
            # One that was only touched needs no room: it has its copy.
            elif file.copied and self._read(file, hash_content) == file.copied:
                self._enter(snapshot, file, file.copied)
        # Neighbours in a folder tend to be neighbours on the disk.
        for done, file in enumerate(sorted(chosen, key=lambda file: file.folder), 1):
            state = self._read(file, self._store.put if self._needs_copy(file) else hash_content)
            self._enter(snapshot, file, state)
            report_progress(emit, "Taking a checkpoint", done, len(chosen))

    def _read(self, file: _Unread, keep: Keep) -> State:
        self._cancel.check()
        # What a command has just made unreadable stays covered.
        insist = self._policy.recording and file.copied is not None
        return read_content(file.path, file.status, keep, insist=insist)

    def _enter(self, snapshot: Snapshot, file: _Unread, state: State) -> None:
        stamp = "" if is_fresh(file.status, self._began) else stamp_of(file.status)
        self._listed[file.folder][file.name] = Entry(stamp, state, file.role)
        if file.allowance != "project" and state.known:
            folder = snapshot[file.folder]
            charge = folder.charges.get(file.allowance, 0) + file.status.st_size
            charges = {**folder.charges, file.allowance: charge}
            snapshot[file.folder] = folder._replace(charges=charges)

    def _signature(self, statuses: list[os.stat_result]) -> int | None:
        has_fresh = any(is_fresh(status, self._began) for status in statuses)
        return None if has_fresh else signature_of(statuses)

    def _count(self, visit: _Visit, entries: int) -> None:
        if not visit.is_sparse:
            self._entries_left[allowance := ALLOWANCES[visit.zone]] -= entries
            if self._entries_left[allowance] < 0:
                raise TooLargeError(self._root, self._policy.bounds.entries)


def _entries_beneath(path: str, cancel: CancelToken, *, deep: bool) -> Iterator[os.DirEntry[str]]:
    waiting = deque([path])
    while waiting:
        cancel.check()
        with suppress(OSError), os.scandir(waiting.pop() if deep else waiting.popleft()) as listing:
            for entry in listing:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                yield entry


def _survey(path: str, cancel: CancelToken) -> list[str]:
    """Return the paths whose stamps tell whether a folder that is too large has changed.

    A folder's stamp tells of every file that comes, goes or is replaced there. Only a write in
    place needs the file's own, so a few files stand for the rest.
    """
    folders = [path]
    files: list[str] = []
    for entry in islice(_entries_beneath(path, cancel, deep=False), _MAX_SURVEYED):
        if entry.is_dir(follow_symlinks=False):
            folders.append(entry.path)
        elif len(files) < _SAMPLED_FILES:
            files.append(entry.path)
    return [*folders[:_MAX_FOLDERS], *files]


def _surveyed_state(watched: Sequence[str]) -> str:
    return _UNCOPIED + str(hash(tuple(map(stamp_at, watched))))


def report_progress(emit: Emit, label: str, done: int, total: int) -> None:
    if total >= _PROGRESS_FILES and (done % 100 == 0 or done == total):
        emit(Progress(label, done, total))
