"""What an attempt delivers: the files that git would see, and whatever an edit tool wrote.

What commands leave in other paths is a by-product. It is named, and not applied.
"""

import os
import sqlite3
import stat
from collections.abc import Callable, Collection, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kodik_cli.errors import StorageError
from kodik_cli.isolation.copies import Copy
from kodik_cli.isolation.databases import SUFFIXES, as_one_file, database_path, is_database
from kodik_cli.isolation.mounting import is_opaque
from kodik_cli.isolation.repository import has_new_commits, has_new_stash
from kodik_cli.tree.policy import Required
from kodik_cli.tree.snapshot import MEMORY
from kodik_cli.tree.state import (
    ABSENT,
    UNKNOWN,
    Change,
    Keep,
    State,
    ancestors,
    hash_content,
    read_state,
)
from kodik_cli.tree.store import Store
from kodik_cli.workspace.generated import Tracked, is_cache, role_of_folder
from kodik_cli.workspace.ignore import GitIgnore
from kodik_cli.workspace.patterns import Patterns, read_patterns


class Delivered(NamedTuple):
    # Sorted. Their paths start at the root, and their contents are in the attempt's store.
    changes: list[Change]
    # Those of the changes that git would not see.
    ignored: list[str]
    # A folder's name ends in a slash.
    left_behind: list[str]
    # Whether work was put in the copy's stash, and so is in none of the files.
    has_stash: bool


class Delivery:
    """One reading of a copy. `base` has the contents that the copy was filled with."""

    def __init__(
        self,
        copy: Copy,
        store: Store,
        base: Store,
        edited: Collection[str],
        wanted: Required,
        protected: Required,
    ) -> None:
        self._copy, self._checkout, self._store, self._base = copy, copy.checkout, store, base
        self._edited = {*edited, *(folder for path in edited for folder in ancestors(path))}
        self._wanted, self._protected = wanted, protected
        self._gaps = set(self._checkout.gaps()) if copy.use.method == "overlay" else set()
        self._git = _GitView(copy.root, copy.tree, self._shows_through)
        self._changes: dict[str, Change] = {}
        self._left: set[str] = set()
        # By database, the paths of it that were touched.
        self._databases: dict[str, set[str]] = {}

    def read(self) -> Delivered:
        for path in self._checkout.touched():
            self._visit(path)
        for database, touched in self._databases.items():
            self._add_database(database, touched)
        self._store.commit()
        changes = sorted(self._changes.values())
        ignored = [each.path for each in changes if not self._git.sees(each.path, not each.digests)]
        frozen = [path for path in self._copy.use.furnished if os.path.basename(path) == ".git"]
        left = {self._outermost(path) for path in self._left}
        left.update(f"{path}/" for path in frozen if has_new_commits(self._copy.tree / path))
        has_stash = any(has_new_stash(self._copy.tree / path) for path in frozen)
        return Delivered(changes, ignored, sorted(left), has_stash)

    def _visit(self, path: str) -> None:
        # A kill can come before a protected file is put back.
        if path in (MEMORY, *self._copy.use.furnished) or self._protected.covers(path):
            return
        is_folder, database = self._is_folder(path), database_path(path)
        if any(is_database(top / database) for top in (self._copy.tree, self._copy.root)):
            self._databases.setdefault(database, set()).add(path)
            return
        is_delivered, count = self._is_delivered(path, is_folder), len(self._changes)
        if is_folder and (is_delivered or self._may_hold_delivered(path)):
            for child in self._children(path):
                self._visit(child)
        elif not is_delivered and self._has_changed(path):
            self._left.add(path)
        if is_delivered or len(self._changes) > count:
            self._add(Change(path, self._before(path), self._after(path)))

    def _is_delivered(self, path: str, is_folder: bool) -> bool:
        if ".git" in path.split("/"):
            return False
        is_wanted = path in self._edited or (self._wanted.covers(path) and not is_cache(path))
        return (is_wanted and not is_folder) or self._git.sees(path, is_folder)

    def _may_hold_delivered(self, folder: str) -> bool:
        if ".git" in folder.split("/"):
            return False
        return folder in self._edited or bool(self._wanted) or self._git.tracks(folder)

    def _add(self, change: Change) -> None:
        if not change.after.known:
            self._left.add(change.path)
        elif change.before != change.after:
            self._changes[change.path] = change

    def _add_database(self, database: str, touched: set[str]) -> None:
        """Deliver it as one file, and only if what it holds has changed."""
        if not self._is_delivered(database, False):
            if any(self._has_changed(path) for path in touched if not path.endswith("-shm")):
                self._left.add(database)
            return
        old = {end: self._before(database + end) for end in SUFFIXES}
        new = old | {end: self._after(database + end) for end in old if database + end in touched}
        self._store.commit()
        try:
            before, after = as_one_file(old, self._store), as_one_file(new, self._store)
        except (sqlite3.DatabaseError, StorageError):
            self._left.add(database)
            return
        if before != after:
            for end in SUFFIXES:
                self._add(Change(database + end, old[end], ABSENT if end else after))

    def _has_changed(self, path: str) -> bool:
        """Tell whether more than caches have changed at the path, or beneath it."""
        if is_cache(path):
            return False
        if self._checkout.is_folder(path):
            return any(map(self._has_changed, self._children(path)))
        before = self._before(path, hash_content)
        return self._exists(path) if before == ABSENT else before != self._after(path, hash_content)

    def _outermost(self, path: str) -> str:
        """Return the highest folder of a by-product in which git sees nothing."""
        for folder in reversed(list(ancestors(path))):
            holds_delivered = any(each.startswith(f"{folder}/") for each in self._changes)
            if not (holds_delivered or self._git.sees(folder, True)):
                return f"{folder}/"
        return f"{path}/" if self._is_folder(path) else path

    def _exists(self, path: str) -> bool:
        """An overlay marks what was removed with a device."""
        status = self._checkout.status(path)
        return status is not None and not stat.S_ISCHR(status.st_mode)

    def _is_folder(self, path: str) -> bool:
        return self._checkout.is_folder(path) or self._was_folder(path)

    def _was_folder(self, path: str) -> bool:
        if self._shows_through(path):
            return (self._copy.root / path).is_dir() and not (self._copy.root / path).is_symlink()
        return self._checkout.original(path).kind == "folder"

    def _children(self, path: str) -> Iterator[str]:
        """Yield the paths in a folder that have come, gone or changed with it."""
        place, names = self._copy.tree / path, set(self._checkout.original_names(path))
        if self._checkout.is_folder(path):
            if self._checkout.original(path).kind == "folder":
                # It was there all along, and the checkout tells of each change in it.
                return
            if not os.access(place, os.R_OK | os.X_OK):
                self._left.add(path)
                return
            names.update(os.listdir(place))
        else:
            names.update(name for up, name in map(os.path.split, self._gaps) if up == path)
        if self._shows_through(path) and self._was_folder(path) and self._hides_original(path):
            names.update(os.listdir(self._copy.root / path))
        yield from (f"{path}/{name}" for name in sorted(names))

    def _shows_through(self, path: str) -> bool:
        return bool(self._gaps) and not self._gaps.isdisjoint([path, *ancestors(path)])

    def _hides_original(self, path: str) -> bool:
        """Tell whether the folder, or one above it, was removed and perhaps made anew."""
        if not self._checkout.is_folder(path):
            return True
        folders = (each for each in (path, *ancestors(path)) if self._shows_through(each))
        return any(is_opaque(self._copy.tree / each) for each in folders)

    def _before(self, path: str, keep: Keep | None = None) -> State:
        original = self._copy.root / path
        if self._shows_through(path):
            state = read_state(str(original), keep or self._store.put)
            # The attempt may have seen an older version, so a change to it has to clash.
            is_newer = state.has_content and original.lstat().st_ctime_ns >= self._copy.use.began_ns
            return UNKNOWN if is_newer else state
        state = self._checkout.original(path)
        # Only a merge of texts and a patch need it, and after a kill it may have been cleaned up.
        if state.has_content and not keep and not self._base.lacking([state.key]):
            self._store.take(state.key, self._base, path)
        return state

    def _after(self, path: str, keep: Keep | None = None) -> State:
        if not self._exists(path):
            return ABSENT
        place, keep = self._copy.tree / path, keep or self._store.put
        if place.is_symlink():
            return State("link", key=keep(os.fsencode(self._copy.outward(os.readlink(place)))))
        return read_state(str(place), keep, insist=True)


class _GitView:
    """Which paths git would see, by the workspace's ignore files or by those of the copy."""

    def __init__(self, root: Path, tree: Path, shows_through: Callable[[str], bool]) -> None:
        self._root, self._tree, self._shows_through = root, tree, shows_through
        self._tracked = Tracked()
        self._rules, self._hides = cache(self._rules_in), cache(self._is_hidden)

    def sees(self, path: str, is_folder: bool) -> bool:
        """A file that was seen stays so, though the attempt adds a pattern for it."""
        if not self._hides(path, is_folder, self._tree):
            return True
        if os.path.lexists(self._root / path) and not self._hides(path, is_folder, self._root):
            return True
        return not is_folder and self.tracks(path)

    def tracks(self, path: str) -> bool:
        has_own_git = (self._tree / ".git").is_dir()
        tops = (self._root, self._tree) if has_own_git else (self._root,)
        return any(self._tracked.holds(str(top / path)) for top in tops)

    def _is_hidden(self, path: str, is_folder: bool, top: Path) -> bool:
        parent, name = os.path.split(path)
        if parent and self._hides(parent, True, top):
            return True
        # Without an ignore file, nobody wants these either.
        if is_folder and self._role(path) in ("cache", "dependencies"):
            return True
        folder = os.path.join(self._root, parent, "")
        return bool(self._rules(parent, top).hidden_among(folder, [name], are_folders=is_folder))

    def _role(self, path: str) -> str | None:
        places = (self._root / path / "pyvenv.cfg", self._tree / path / "pyvenv.cfg")
        names = ["pyvenv.cfg"] if any(map(os.path.lexists, places)) else []
        return role_of_folder(str(self._root / path), names, ignored=False, parent_ignored=False)

    def _rules_in(self, path: str, top: Path) -> GitIgnore:
        """Return the rules in a folder, with the `.gitignore` files that lie under `top`."""
        folder = os.path.join(self._root, path, "")
        outer = self._rules(os.path.dirname(path), top) if path else GitIgnore.above(folder, folder)
        rules = outer.entering(folder, [".git"] if os.path.lexists(folder + ".git") else [])
        file = top / path / ".gitignore"
        if self._shows_through(path) and not file.exists():
            file = self._root / path / ".gitignore"
        lines = read_patterns(str(file)) if file.is_file() and not file.is_symlink() else None
        return rules._replace(layers=(*rules.layers, (folder, Patterns(lines)))) if lines else rules
