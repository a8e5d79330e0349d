"""Merging changes three-way into a tree that may have moved since they were made."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from kodik_cli.tree.state import (
    ABSENT,
    LARGE_FILE,
    NEW_FOLDER,
    Change,
    State,
    ancestors,
    open_file,
    read_state,
)
from kodik_cli.tree.store import Store
from kodik_cli.workspace.diff import changed_blocks, split_lines
from kodik_cli.workspace.generated import is_cache

_OURS, _BETWEEN, _THEIRS = "<<<<<<< attempt\n", "=======\n", ">>>>>>> workspace\n"


class Merge(NamedTuple):
    # From the tree as it is to the merged one, sorted by absolute path. A text with a clash has
    # git's markers in it, and any other path with one stays as the tree has it.
    steps: list[Change]
    # From the root.
    clashes: list[str]


def merge(changes: Iterable[Change], root: Path, store: Store) -> Merge:
    """Merge changes, whose paths start at the root, into the files that are there now.

    The store has the contents of the changes, and takes those of the merged texts.
    """
    top, steps, clashes = os.path.join(root, ""), {}, set()
    for change in changes:
        path = top + change.path
        now = read_state(path)
        merged, is_clean = _merge_states(change._replace(path=path), now, store)
        if not is_clean:
            clashes.add(path)
        if merged != now:
            steps[path] = Change(path, now, merged)
    clashes.update(_give_parents(steps, top))
    clashes.update(_spare_occupied_folders(steps))
    store.commit()
    return Merge(sorted(steps.values()), sorted(path.removeprefix(top) for path in clashes))


def rebased(wanted: Iterable[Change], present: Iterable[Change], store: Store) -> list[Change]:
    """Return the way from a tree with some changes made to the same tree with others instead.

    A path stays as it is if the store has no copy of what it should hold.
    """
    way = {each.path: Change(each.path, each.after, each.before) for each in present}
    for path, before, after, *_ in wanted:
        way[path] = Change(path, way[path].before if path in way else before, after)
    lacking = store.lacking(each.after.key for each in way.values() if each.after.has_content)
    possible = (c for c in way.values() if c.after.known and c.after.key not in lacking)
    return sorted(each for each in possible if each.before != each.after)


def unresolved(changes: Iterable[Change], store: Store) -> list[str]:
    """Return the files that still have the markers which a merge put in."""

    def conflicts(state: State) -> int:
        return (b"\n" + (_text(state, store) or b"")).count(f"\n{_OURS.strip()}".encode())

    marked = (change for change in changes if conflicts(change.after))
    return [path for path, before, after, *_ in marked if conflicts(after) > conflicts(before)]


def _merge_states(change: Change, now: State, store: Store) -> tuple[State, bool]:
    """Return what the path is to hold, and whether that is free of conflicts."""
    path, old, new, *_ = change
    if not now.known:
        return now, False
    # The modes of a folder never clash.
    if now in (old, new) or (now.kind == "folder" and "folder" in (old.kind, new.kind)):
        return new, True
    # A kill may have come between removing a path and making it anew as another kind.
    if now == ABSENT and old.kind != new.kind:
        return new, True
    if not (new.kind == now.kind == "file" and old.known):
        return now, False

    def read(state: State) -> bytes | None:
        if state is not now:
            return _text(state, store) if state.kind == "file" else b""
        with open_file(path) as file:
            return text if len(text := file.read(LARGE_FILE + 1)) <= LARGE_FILE else None

    return merge_files(old, new, now, read, store.put)


def merge_files(
    old: State,
    new: State,
    now: State,
    read: Callable[[State], bytes | None],
    keep: Callable[[bytes], str],
) -> tuple[State, bool]:
    """Merge the modes and the contents of two files. `read` may have no content to give."""
    mode = now.mode if old.kind == "file" and old.mode == new.mode else new.mode
    if now.key in (old.key, new.key):
        return State("file", mode, new.key), True
    if new.key == old.key:
        return State("file", mode, now.key), True
    texts = [text for text in map(read, (old, new, now)) if text is not None and b"\0" not in text]
    if len(texts) < 3:
        return now, False
    merged, is_clean = merge_texts(*texts)
    return State("file", mode, keep(merged)), is_clean


def _text(state: State, store: Store) -> bytes | None:
    """Return a file's content, if the store has it and it is a text of a size to merge."""
    if state.kind != "file" or store.large_size(state.key) or store.lacking([state.key]):
        return None
    content = store.get(state.key, "a changed file")
    return None if b"\0" in content else content


def _give_parents(steps: dict[str, Change], top: str) -> Iterator[str]:
    """Bring back the folders that were removed meanwhile, and yield the paths that get none."""
    for path in sorted(path for path in steps if steps[path].after != ABSENT):
        for parent in sorted(each for each in ancestors(path) if len(each) > len(top)):
            now = steps[parent].before if parent in steps else read_state(parent)
            there = steps[parent].after if parent in steps else now
            if there == ABSENT:
                steps[parent] = Change(parent, now, NEW_FOLDER)
            elif there.kind != "folder":
                del steps[path]
                yield path
                break


def _spare_occupied_folders(steps: dict[str, Change]) -> Iterator[str]:
    """Keep each folder that holds more than caches, and yield those that are then in the way."""
    for path, before, after, *_ in sorted(steps.values(), reverse=True):
        if before.kind == "folder" != after.kind:
            going = {place for place in _children(path) if place in steps}
            rest = [place for place in _children(path) if place not in going]
            is_emptied = all(steps[place].after == ABSENT for place in going)
            if is_emptied and all(is_cache(os.path.basename(place)) for place in rest):
                # With its `__pycache__`, Python would go on importing it as an empty package.
                steps.update((step.path, step) for step in _removals(rest))
            elif steps.pop(path).after != ABSENT:
                yield path


def _children(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in os.listdir(folder)]


def _removals(paths: Iterable[str]) -> Iterator[Change]:
    for path in paths:
        yield Change(path, state := read_state(path), ABSENT)
        if state.kind == "folder":
            yield from _removals(_children(path))


def merge_texts(base: bytes, ours: bytes, theirs: bytes) -> tuple[bytes, bool]:
    """Return the merged text, and whether it is clean. As in git, changes that touch conflict."""
    # Latin-1 maps bytes to characters one to one, whatever the file's real encoding.
    old, *sides = (split_lines(text.decode("latin-1")) for text in (base, ours, theirs))
    edits = deque(
        sorted(
            (block.old.start, block.old.stop, side, new[block.new.start : block.new.stop])
            for side, new in enumerate(sides)
            for block in changed_blocks(old, new)
        )
    )
    merged, stop, is_clean = "", 0, True
    while edits:
        merged += "".join(old[stop : edits[0][0]])
        start = stop = edits[0][0]
        # By side: its text for a run of edits that touch, and the old line up to which that goes.
        parts: dict[int, tuple[str, int]] = {}
        while edits and edits[0][0] <= stop:
            first, last, side, lines = edits.popleft()
            text, reached = parts.get(side, ("", start))
            parts[side], stop = (text + "".join(old[reached:first] + lines), last), max(stop, last)
        texts = [text + "".join(old[reached:stop]) for _, (text, reached) in sorted(parts.items())]
        if len(set(texts)) == 1:
            merged += texts[0]
        else:
            one, other = (text and text.removesuffix("\n") + "\n" for text in texts)
            merged += _OURS + one + _BETWEEN + other + _THEIRS
            is_clean = False
    return (merged + "".join(old[stop:])).encode("latin-1"), is_clean
