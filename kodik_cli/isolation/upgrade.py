"""Converting an attempt that 0.2.0 stored, which happens once, when it is first opened.

That version kept files in packs: the contents, an index in JSON, and the index's offset in eight
bytes. A sealed attempt has `changes.pack`. A killed one has its copy in `work`.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from kodik_cli.errors import StorageError
from kodik_cli.isolation.delivery import Delivered
from kodik_cli.tree.policy import Required
from kodik_cli.tree.state import ABSENT, NEW_FOLDER, Change, Keep, State, hash_content, read_state
from kodik_cli.tree.store import Store
from kodik_cli.workspace.generated import role_of_name


def convert_attempt(folder: Path, root: Path, store: Store) -> Delivered:
    """Return what it delivers, with the contents put in the store."""
    facts = json.loads((folder / "facts.json").read_bytes())
    if facts.get("sealed"):
        states = _read_pack(folder / "changes.pack", store.put)
        paths = sorted({name.partition("/")[2] for name in states})
        changes = [
            Change(path, states.get(f"old/{path}", ABSENT), states.get(f"new/{path}", ABSENT))
            for path in paths
        ]
    else:
        barred = Required(facts.get("protected", ()))
        changes = list(_read_copy(folder / "work", root, set(facts.get("bulk", ())), store))
        changes = [change for change in changes if not barred.covers(change.path)]
    store.commit()
    ignored = [change.path for change in changes if change.path in facts.get("ignored", ())]
    # An ignored file never clashed: it stayed as the workspace had it.
    passed_over = [
        path
        for path, before, after, *_ in changes
        if path in ignored and before.kind != "folder" != after.kind
        if read_state(str(root / path)) not in (before, after)
    ]
    changes = [change for change in changes if change.path not in passed_over]
    return Delivered(changes, ignored, sorted([*facts.get("left_out", ()), *passed_over]), False)


def _read_pack(file: Path, keep: Keep, only: set[str] | None = None) -> dict[str, State]:
    try:
        with file.open("rb") as pack:
            end = pack.seek(-8, os.SEEK_END)
            pack.seek(start := int.from_bytes(pack.read(8)))
            states = {}
            for path, (kind, mode, offset, size) in json.loads(pack.read(end - start)).items():
                pack.seek(offset)
                if kind == "folder":
                    states[path] = NEW_FOLDER
                elif only is None or path in only:
                    states[path] = State(kind, mode, keep(pack.read(size)))
            return states
    except (OSError, ValueError, OverflowError):
        raise StorageError(f"{file} is damaged.") from None


def _read_copy(work: Path, root: Path, bulk: set[str], store: Store) -> Iterator[Change]:
    tree, base = work / "tree", _read_pack(work / "base.pack", hash_content)
    present = set()
    for parent, folders, files in os.walk(tree):
        paths = {name: os.path.relpath(f"{parent}/{name}", tree) for name in (*folders, *files)}
        wanted = {p for n, p in paths.items() if p in base or not (p in bulk or role_of_name(n))}
        present |= wanted
        folders[:] = [name for name in folders if paths[name] in wanted and name != ".git"]

    def now(path: str, keep: Keep) -> State:
        state = read_state(str(tree / path), keep)
        if state.kind == "link" and (target := (tree / path).readlink()).is_relative_to(tree):
            return State("link", key=keep(os.fsencode(root / target.relative_to(tree))))
        return NEW_FOLDER if state.kind == "folder" else state

    named = (path for path in {*base, *present} if os.path.basename(path) != ".git")
    changed = {path for path in named if base.get(path, ABSENT) != now(path, hash_content)}
    _read_pack(work / "base.pack", store.put, changed)
    for path in sorted(changed):
        if (after := now(path, store.put)).known:
            yield Change(path, base.get(path, ABSENT), after)
