"""Taking a snapshot. A file is read only when its stamp differs from the last snapshot's."""

import os
import stat
import time
from collections import deque
from contextlib import suppress
from itertools import islice

from kodik_cli.cancel import CancelToken
from kodik_cli.events import Emit, Progress
from kodik_cli.profile.disk import free_bytes
from kodik_cli.profile.paths import Profile
from kodik_cli.stamps import present_signatures, signature_of, stamp_at, stamp_of
from kodik_cli.tree.policy import Bounds, Place, Rules, Unread, choose
from kodik_cli.tree.snapshot import Entry, Folder, Snapshot, Zone, generation_of
from kodik_cli.tree.state import (
    LARGE_FILE,
    REBUILDABLE_FILE,
    REBUILDABLE_FOLDER,
    Keep,
    State,
    hash_content,
    is_scratch,
    read_content,
    unknown_state,
)
from kodik_cli.workspace.generated import Tracked, is_rebuildable_file
from kodik_cli.workspace.root import Workspace

_MAX_SURVEYED = 1_000_000
_MAX_FOLDERS = 20_000
_SAMPLED_FILES = 128

_PROGRESS_FILES = 1000
_NO_FOLDER = Folder("")


def survey(path: str, cancel: CancelToken) -> tuple[Folder, int]:
    """With the number of entries met.

    A folder's stamp tells of every file that comes, goes or is replaced there. Only a write in
    place needs the file's own, so a few files stand for the rest.
    """
    folders, entries = [path], 0
    files: list[str] = []
    waiting = deque(folders)
    while waiting and entries < _MAX_SURVEYED:
        cancel.check()
        with suppress(OSError), os.scandir(waiting.popleft()) as listing:
            for entry in islice(listing, _MAX_SURVEYED - entries):
                entries += 1
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                    waiting.append(entry.path)
                elif len(files) < _SAMPLED_FILES:
                    files.append(entry.path)
    watched = [*folders[:_MAX_FOLDERS], *files]
    return Folder(_state(watched), watched=watched), entries


def is_unchanged(surveyed: Folder) -> bool:
    return surveyed.state == _state(list(surveyed.watched))


def _state(watched: list[str]) -> str:
    return State("unknown_folder", stat.S_IFDIR, str(hash(tuple(map(stamp_at, watched))))).encode()


class TooLargeError(Exception):
    """There are more entries than a scan may visit."""


class Scan:
    """One pass over the workspace.

    With `recording`, what the last snapshot covered stays covered for this one, even if it has
    just come to look rebuildable: `touch src/CACHEDIR.TAG; rm src/*.py` must not slip through.
    `generation` is the store's. The root's `.git` is entered only `with_git`.
    """

    def __init__(
        self,
        workspace: Workspace,
        profile: Profile,
        last: Snapshot,
        cancel: CancelToken,
        *,
        recording: bool,
        generation: int,
        with_git: bool,
        bounds: Bounds,
    ) -> None:
        self._workspace, self._profile, self._cancel = workspace, profile, cancel
        self._last, self._recording, self._generation = last, recording, generation
        self._root = str(workspace.root)
        self._has_copies = generation_of(last) == generation
        self._closed_git = "" if with_git else os.path.join(self._root, ".git")
        self._own_folders = tuple(map(str, profile.own_folders))
        self._bounds = bounds
        self._tracked = Tracked()
        self._began = time.time_ns()
        self._entries_left = 0
        self._signatures = present_signatures([(path, old.names) for path, old in last.items()])
        self._listed: dict[str, dict[str, Entry]] = {}
        self._unread: list[Unread] = []

    def run(self, keep: Keep, emit: Emit) -> Snapshot:
        top = Place(self._root, Rules.above(self._workspace, self._generation), "project")
        self._entries_left = self._bounds.entries
        snapshot, extras = self._walk(top)
        self._entries_left = self._bounds.extra_entries
        # What is covered already keeps its share of the bound.
        extras.sort(key=lambda place: (not self._was_entered(place.path), place.zone != "git"))
        for place in extras:
            snapshot |= self._walk_extra(place)
        self._read_files(snapshot, keep, emit)
        for path in self._listed.keys() & snapshot.keys():
            folder = snapshot[path].with_entries(self._listed[path])
            snapshot[path] = self._last[path] if folder == self._last.get(path) else folder
        return snapshot

    def _walk(self, top: Place) -> tuple[Snapshot, list[Place]]:
        """The folders from `top` down, and those at which the project's zone ends."""
        snapshot: Snapshot = {}
        waiting = [top]
        extras: list[Place] = []
        while waiting:
            self._cancel.check()
            place = waiting.pop()
            try:
                folder = snapshot[place.path] = self._visit(place)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                snapshot[place.path] = Folder(State("unknown_folder").encode())
                continue
            if folder.subfolders:
                prefix = place.prefix
                rules = place.outer.inside(prefix, folder.rules)
                for name in folder.subfolders:
                    inner = Place(prefix + name, rules, folder.zone_of(name), folder.zone)
                    is_apart = top.zone == "project" and inner.zone in ("extra", "git")
                    (extras if is_apart else waiting).append(inner)
        return snapshot, extras

    def _walk_extra(self, top: Place) -> Snapshot:
        """All of the folder or, if it has too many entries, a survey of it."""
        if top.path == self._closed_git:
            return {top.path: Folder(State("unknown_folder").encode())}
        last, entries_left = self._last.get(top.path), self._entries_left
        if last and last.watched:
            if is_unchanged(last):
                return {top.path: last}
            folder, entries = survey(top.path, self._cancel)
            if entries > entries_left:
                return {top.path: folder}
        unread = len(self._unread)
        try:
            return self._walk(top)[0]
        except TooLargeError:
            self._entries_left = entries_left
            del self._unread[unread:]
            self._listed.pop(top.path, None)
            return {top.path: survey(top.path, self._cancel)[0]}

    def _visit(self, place: Place) -> Folder:
        last, signature = self._last.get(place.path), self._signatures.get(place.path)
        if (
            last
            and signature is not None
            and (last.signature, last.outer_rules) == (signature, place.key)
            and (last.zone != "rebuildable" or last.git_index == self._tracked.stamp(place.path))
        ):
            self._count(last.names.count("/") + len(last.subfolders))
            return last
        descriptor = os.open(place.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            return self._examine(place, descriptor)
        finally:
            os.close(descriptor)

    def _examine(self, place: Place, descriptor: int) -> Folder:
        path, own_status, names = place.path, os.fstat(descriptor), os.listdir(descriptor)
        folder = Folder("", outer_rules=place.key, zone=place.zone)
        if path == self._root:
            folder = folder._replace(generation=self._generation)
        elif place.is_rebuildable(names):
            if self._recording and self._was_entered(path):
                # It is judged again by the next scan that records nothing.
                zone = self._last[path].zone
                folder = self._list(place, folder._replace(zone=zone), descriptor, names)
                return folder._replace(signature=None)
            folder = folder._replace(zone="rebuildable", git_index=self._tracked.stamp(path))
            if not self._tracked.holds(path):
                signature = None if self._is_fresh(own_status) else signature_of([own_status])
                folder = folder._replace(state=REBUILDABLE_FOLDER.encode(), signature=signature)
                return self._last[path] if folder == self._last.get(path) else folder
        return self._list(place, folder, descriptor, names)

    def _list(self, place: Place, folder: Folder, descriptor: int, names: list[str]) -> Folder:
        self._count(len(names))
        prefix, own_status = place.prefix, os.fstat(descriptor)
        files: dict[str, os.stat_result] = {}
        folders: list[str] = []
        for name in sorted(names):
            with suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=descriptor)
                if stat.S_ISDIR(status.st_mode):
                    folders += [name] * (prefix + name not in self._own_folders)
                elif not is_scratch(name):
                    files[name] = status
        key, ignored = place.outer.key, set()
        if folder.zone == "project":
            key = place.outer.key_inside(prefix, names)
            ignored = place.outer.inside(prefix, key).ignored(list(files), folders)
        statuses = [own_status, *files.values()]
        return folder._replace(
            state=State("folder", stat.S_IMODE(own_status.st_mode)).encode(),
            signature=None if any(map(self._is_fresh, statuses)) else signature_of(statuses),
            rules=key,
            subfolders=folders,
            ignored=[name for name in folders if name in ignored],
            extra_bytes=self._enter_files(place.path, folder.zone, files, ignored),
        )

    def _enter_files(
        self, path: str, zone: Zone, files: dict[str, os.stat_result], ignored: set[str]
    ) -> int:
        """Note each file's entry, and whether to read it. Returns the extra bytes reused."""
        olds = self._last.get(path, _NO_FOLDER).entries()
        entries = self._listed[path] = {}
        reused = 0
        for name, status in files.items():
            old, stamp, size = olds.get(name), stamp_of(status), status.st_size
            stays_covered = self._recording and old is not None and old.state.known
            is_ignored = zone == "extra" or name in ignored
            is_extra = is_ignored or zone == "git" or size > LARGE_FILE
            is_made = zone == "rebuildable" or (is_ignored and is_rebuildable_file(name, files))
            if is_made and not (stays_covered or self._tracked.holds(f"{path}/{name}")):
                entries[name] = Entry("", REBUILDABLE_FILE)
            elif old and old.stamp == stamp and self._may_reuse(old.state):
                entries[name] = old
                reused += size * (is_extra and old.state.known)
            else:
                entries[name] = Entry(stamp, unknown_state(status))
                copied = old.state if old and old.state.known and self._has_copies else None
                self._unread.append(Unread(is_extra, size, path, name, status, copied))
        return reused

    def _may_reuse(self, state: State) -> bool:
        # A file that gets its first copy while changes are recorded would look changed.
        return self._has_copies if state.known else self._recording

    def _was_entered(self, path: str) -> bool:
        return self._last.get(path, _NO_FOLDER).state.startswith("folder")

    def _read_files(self, snapshot: Snapshot, keep: Keep, emit: Emit) -> None:
        if not self._unread:
            return
        held = sum(folder.extra_bytes for folder in snapshot.values())
        chosen, left_out, to_retry = choose(
            self._unread, self._bounds, held, free_bytes(self._profile.root)
        )
        for done, file in enumerate(chosen, 1):
            self._enter(snapshot, file, self._read(file, keep))
            report_progress(emit, "Taking a checkpoint", done, len(chosen))
        for file in left_out:
            # One that was only touched needs no room: it has its copy.
            if file.copied and self._read(file, hash_content) == file.copied:
                self._enter(snapshot, file, file.copied)
        for path in to_retry:
            snapshot[path] = snapshot[path]._replace(signature=None)

    def _read(self, file: Unread, keep: Keep) -> State:
        self._cancel.check()
        # What a command has just made unreadable stays covered.
        insist = self._recording and file.copied is not None
        return read_content(os.path.join(file.folder, file.name), file.status, keep, insist=insist)

    def _enter(self, snapshot: Snapshot, file: Unread, state: State) -> None:
        stamp = "" if self._is_fresh(file.status) else stamp_of(file.status)
        self._listed[file.folder][file.name] = Entry(stamp, state)
        if file.is_extra and state.known:
            folder = snapshot[file.folder]
            snapshot[file.folder] = folder._replace(extra_bytes=folder.extra_bytes + file.size)

    def _is_fresh(self, status: os.stat_result) -> bool:
        """Whether another write could still fall in the same tick of the file system's clock."""
        tick = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
        return status.st_ctime_ns + tick >= self._began

    def _count(self, entries: int) -> None:
        self._entries_left -= entries
        if self._entries_left < 0:
            raise TooLargeError(f"it has more than {self._bounds.entries:,} files")


def report_progress(emit: Emit, label: str, done: int, total: int) -> None:
    if total >= _PROGRESS_FILES and (done % 100 == 0 or done == total):
        emit(Progress(label, done, total))
