"""A copy of a snapshot's files that is kept, so that its next use costs only what has changed."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import remove_tree, write_atomically
from kodik_cli.cancel import CancelToken
from kodik_cli.stamps import is_fresh, present_signatures, signature_of, stamp_of
from kodik_cli.tree.policy import Required
from kodik_cli.tree.snapshot import Entry, Folder, Snapshot
from kodik_cli.tree.state import ABSENT, State, ancestors, is_scratch, read_state
from kodik_cli.tree.store import Store, copy_content
from kodik_cli.workspace.generated import is_cache


class Selection(NamedTuple):
    """Which of a snapshot's folders and files to copy, by their paths from the root."""

    # Differs whenever the answer for some file does.
    key: str
    takes_folder: Callable[[str, Folder], bool]
    takes_file: Callable[[str, State], bool]


class _Listing(NamedTuple):
    """One folder of the copy, as it was checked out."""

    # A digest of what the snapshot had in it.
    source: str
    mode: int
    signature: int | None
    # Each file's state, its source's stamp and its own. That one is empty if the file's time is
    # too recent for a write to be sure to change it.
    files: dict[str, list[str]]
    folders: list[str]
    # The names that the source has and the copy goes without.
    gaps: list[str]


class Checkout:
    """Paths start at the copy's root, which is "". A kill at any point leaves it usable."""

    def __init__(self, folder: Path) -> None:
        self.tree = folder / "tree"
        self._top, self._manifest = f"{self.tree}/", folder / "manifest.json"
        self._listings: dict[str, _Listing] = {}
        with suppress(FileNotFoundError, ValueError, TypeError):
            stored = json.loads(self._manifest.read_bytes())
            self._listings = {path: _Listing(*fields) for path, fields in stored.items()}

    def refresh(
        self, snapshot: Snapshot, store: Store, selection: Selection, cancel: CancelToken
    ) -> None:
        """Make it hold the selected files of the snapshot and no others.

        Files get the times of their originals, so that build tools do not start afresh.
        """
        self.tree.mkdir(mode=0o700, parents=True, exist_ok=True)
        root, disturbed = next(iter(snapshot)), set(self._disturbed())
        source, old, self._listings = os.path.join(root, ""), self._listings, {}
        key, takes_folder, takes_file = selection
        waiting, filled = [("", snapshot[root])], []
        while waiting:
            cancel.check()
            path, folder = waiting.pop()
            prefix = path and f"{path}/"
            folders = {
                name: inner
                for name in folder.subfolders
                if (inner := snapshot.get(source + prefix + name))
                if not inner.is_closed and takes_folder(prefix + name, inner)
            }
            parts = key, folder.state, folder.names, folder.packed, *folder.subfolders
            digest = hashlib.sha256(os.fsencode("\0".join([*parts, "", *folders]))).hexdigest()[:32]
            listing = old.get(path)
            if listing is None or listing.source != digest or path in disturbed:
                entries = folder.entries()
                taken = {n: e for n, e in entries.items() if takes_file(prefix + n, e.state)}
                files = _fill(self._top + prefix, source + prefix, taken, folders, listing, store)
                for name in folders:
                    if not os.path.lexists(self._top + prefix + name):
                        os.mkdir(self._top + prefix + name, 0o700)
                        disturbed.add(prefix + name)
                gaps = sorted({*entries, *folder.subfolders} - {*files, *folders})
                mode = State.decode(folder.state).mode
                listing = _Listing(digest, mode, None, files, list(folders), gaps)
                filled.append(path)
            self._listings[path] = listing
            waiting += ((prefix + name, inner) for name, inner in folders.items())
        for path in reversed(filled):
            self._finish(path, source)
        if any(self._listings[path] != old.get(path) for path in filled):
            write_atomically(self._manifest, json.dumps(self._listings).encode(), durable=False)

    def touched(self, within: Callable[[str], bool] | None = None) -> list[str]:
        """Return the paths that may have changed. A new or lost folder stands for all in it.

        With `within`, only the folders that it accepts are looked into.
        """
        paths: list[str] = []
        for path in self._disturbed(within):
            listing, prefix, folder = self._listings[path], path and f"{path}/", self.status(path)
            if folder is None or not stat.S_ISDIR(folder.st_mode):
                continue
            if path and stat.S_IMODE(folder.st_mode) != listing.mode:
                paths.append(path)
            if not os.access(self._top + path, os.R_OK | os.X_OK):
                continue
            present = _statuses(self._top + path)
            for name in {*present, *listing.files, *listing.folders}:
                status = present.get(name)
                if name in listing.files:
                    is_same = status and stamp_of(status) == listing.files[name][-1]
                else:
                    is_same = status and name in listing.folders and stat.S_ISDIR(status.st_mode)
                if not (is_same or is_scratch(name)):
                    paths.append(prefix + name)
        return sorted(paths)

    def altered(self, required: Required) -> list[str]:
        """Return the required files that were written to or removed, even if they were put back."""
        waiting, files = self.touched(required.may_match_in), []
        for path in waiting:
            original = self.original(path)
            if original.kind == "folder" and not self.is_folder(path):
                waiting += (f"{path}/{name}" for name in self.original_names(path))
            elif original.has_content and required.covers(path) and not is_cache(path):
                # Without a stamp to go by, only the content tells.
                *_, stamp = self._listings[os.path.dirname(path)].files[os.path.basename(path)]
                if stamp or read_state(self._top + path) != original:
                    files.append(path)
        return files

    def clean(self) -> None:
        """Remove what was written near the root, as output is. A refresh sees to the rest."""
        for path in self.touched(lambda folder: "/" not in folder):
            if self.original(path).kind != "folder":
                remove_tree(self.tree / path)

    def status(self, path: str) -> os.stat_result | None:
        """Return the status of what is at the path now. Beneath a link, nothing is."""
        parent = os.path.dirname(self._top + path)
        with suppress(OSError):
            if os.path.realpath(parent) == parent:
                return os.lstat(self._top + path)
        return None

    def is_folder(self, path: str) -> bool:
        return (status := self.status(path)) is not None and stat.S_ISDIR(status.st_mode)

    def original(self, path: str) -> State:
        """Return the state in which the path was checked out."""
        if path in self._listings:
            return State("folder", self._listings[path].mode)
        parent, name = os.path.split(path)
        file = self._listings[parent].files.get(name) if parent in self._listings else None
        return State.decode(file[0]) if file else ABSENT

    def original_names(self, path: str) -> list[str]:
        listing = self._listings.get(path)
        return [*listing.files, *listing.folders] if listing else []

    def gaps(self) -> list[str]:
        """Return the outermost paths of the snapshot that were not copied."""
        listings = self._listings.items()
        return [os.path.join(path, name) for path, each in listings for name in each.gaps]

    def folders_without(self, is_sought: Callable[[str], bool]) -> list[str]:
        """Return the outermost folders that surely have no sought path beneath."""
        having = {""}
        for path, each in self._listings.items():
            inside = (f"{path}/{name}" for name in (*each.files, *each.folders))
            if not all(map(is_cache, each.gaps)) or any(map(is_sought, inside)):
                having.update((path, *ancestors(path)))
        inner = (os.path.join(up, name) for up in having for name in self._listings[up].folders)
        return [path for path in inner if path not in having]

    def links(self) -> list[str]:
        return [
            os.path.join(path, name)
            for path, listing in self._listings.items()
            for name, (state, *_) in listing.files.items()
            if state.startswith("link")
        ]

    def _disturbed(self, within: Callable[[str], bool] | None = None) -> Iterator[str]:
        """Yield the folders in which anything may have changed."""
        listings = [each for each in self._listings.items() if not within or within(each[0])]
        places = [(self._top + path, "/".join(each.files)) for path, each in listings]
        signatures = present_signatures(places)
        for path, listing in listings:
            if listing.signature is None or signatures.get(self._top + path) != listing.signature:
                yield path

    def _finish(self, path: str, source: str) -> None:
        listing, place = self._listings[path], self._top + path
        is_settled = _copy_time(source + path, place)
        statuses = [os.lstat(f"{place}/{name}") for name in listing.files]
        os.chmod(place, listing.mode)
        if is_settled and all(stamp for _, _, stamp in listing.files.values()):
            signature = signature_of([os.lstat(place), *statuses])
            self._listings[path] = listing._replace(signature=signature)


def _fill(
    place: str,
    source: str,
    entries: Mapping[str, Entry],
    folders: Collection[str],
    old: _Listing | None,
    store: Store,
) -> dict[str, list[str]]:
    """Give one folder these files, remove all else from it but the folders, and list the files."""
    if not os.access(place, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(place, 0o700)
    present, files = _statuses(place), {}
    for name, (source_stamp, state, _) in entries.items():
        if state.has_content:
            status = present.pop(name, None)
            files[name] = [state.encode(), source_stamp, stamp_of(status) if status else ""]
            if not (status and old and old.files.get(name) == files[name]):
                if status:
                    remove_tree(Path(place + name))
                files[name][-1] = _create(place + name, state, source + name, store)
    for name, status in present.items():
        if name not in folders or not stat.S_ISDIR(status.st_mode):
            remove_tree(Path(place + name))
    return files


def _statuses(folder: str) -> dict[str, os.stat_result]:
    statuses = {}
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                statuses[entry.name] = entry.stat(follow_symlinks=False)
    return statuses


def _create(place: str, state: State, source: str, store: Store) -> str:
    """Make a file or link where nothing is, and return the stamp that vouches for it."""
    if state.kind == "link":
        os.symlink(store.get(state.key, source), os.fsencode(place))
    else:
        with store.open(state.key, source) as content, open(place, "xb") as file:
            copy_content(content, file)
            os.fchmod(file.fileno(), state.mode)
    return stamp_of(os.lstat(place)) if _copy_time(source, place) else ""


def _copy_time(source: str, place: str) -> bool:
    """Return whether the time is old enough that a write to the copy is sure to change it."""
    now_ns = time.time_ns()
    try:
        status = os.lstat(source)
    except OSError:
        return False
    os.utime(place, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
    return not is_fresh(status, now_ns)
