"""Changes to files in git's patch format, binary files, modes and links included."""

import base64
import hashlib
import os
import re
import string
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kodik_cli.tree.state import Change, Content, State, display, git_folder_of, read_state
from kodik_cli.tree.store import Store
from kodik_cli.workspace.diff import Diff
from kodik_cli.workspace.root import Workspace, is_secret_file

_NEEDS_QUOTES = re.compile('[\x00-\x1f"\\\\\x7f\udc80-\udcff]')
_BINARY_LINE = 52
_LARGEST_FILE = 256 * 1024**2
_LENGTH_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Blob(NamedTuple):
    """One side of a change, as git sees it. Where there is no file, both are empty."""

    mode: str = ""
    data: bytes = b""


def patch_for(
    steps: Sequence[Change], workspace: Workspace, store: Store
) -> tuple[bytes, list[str]]:
    """What the steps of a restore would take back in the workspace: a patch cannot lead outside.

    With it come the paths that it withholds.
    """
    patches, withheld = [], set()
    for step in steps:
        path, name = step.path, display(step.path, workspace.root)
        if not (step.digests and step.before.known) or os.path.isabs(name):
            continue
        present = os.lstat(path).st_size if step.before.has_content else 0
        size = max(present, *map(store.large_size, step.digests))
        if git_folder_of(path) or is_private(path, workspace) or size > _LARGEST_FILE:
            withheld.add(git_folder_of(path) or path)
        else:
            patches.append(_file_patch(name, _stored(step.after, path, store), _present(path)))
    return b"".join(patches), sorted(withheld)


def patch_of(
    changes: Sequence[Change], workspace: Workspace, store: Store
) -> tuple[bytes, list[str]]:
    """Return changes with paths from the root as a patch, and the paths that it withholds."""
    patches, withheld = [], []
    for change in (each for each in changes if each.digests):
        path, old, new, *_ = change
        is_whole = old.known and new.known and not store.lacking(change.digests)
        is_too_large = max(map(store.large_size, change.digests)) > _LARGEST_FILE
        if not is_whole or is_too_large or is_private(str(workspace.root / path), workspace):
            withheld.append(path)
        else:
            patches.append(_file_patch(path, _stored(old, path, store), _stored(new, path, store)))
    return b"".join(patches), withheld


def is_private(path: str, workspace: Workspace) -> bool:
    """Patches get pasted and piped, to models too."""
    return is_secret_file(path) or workspace.is_denied(Path(path))


def _stored(state: State, path: str, store: Store) -> _Blob:
    return _Blob(state.git_mode, store.get(state.key, path) if state.has_content else b"")


def _present(path: str) -> _Blob:
    contents = []

    def keep(content: Content) -> str:
        contents.append(content if isinstance(content, bytes) else content.read())
        return ""

    return _Blob(read_state(path, keep, insist=True).git_mode, b"".join(contents))


def _file_patch(name: str, old: _Blob, new: _Blob) -> bytes:
    if old == new:
        return b""
    if old.mode and new.mode and (old.mode == "120000") != (new.mode == "120000"):
        return _file_patch(name, old, _Blob()) + _file_patch(name, _Blob(), new)
    source, target = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    lines, hunks = [f"diff --git {source} {target}"], ""
    if not (old.mode and new.mode):
        lines.append(f"deleted file mode {old.mode}" if old.mode else f"new file mode {new.mode}")
    elif old.mode != new.mode:
        lines += [f"old mode {old.mode}", f"new mode {new.mode}"]
    if (old_id := _object_id(old)) != (new_id := _object_id(new)):
        lines.append(f"index {old_id}..{new_id}" + f" {old.mode}" * (old.mode == new.mode))
    if old.data != new.data and (b"\0" in old.data or b"\0" in new.data):
        lines += ["GIT binary patch", _literal(new.data), _literal(old.data)]
    elif old.data != new.data:
        # The tab tells `patch` where a name with spaces ends.
        end = "\t" * (" " in name)
        lines.append(f"--- {source + end if old.mode else '/dev/null'}")
        lines.append(f"+++ {target + end if new.mode else '/dev/null'}")
        # Latin-1 maps bytes to characters one to one, whatever the file's real encoding.
        unified = Diff(old.data.decode("latin-1"), new.data.decode("latin-1")).unified("")
        hunks = unified[unified.index("@@") :]
    return os.fsencode("".join(line + "\n" for line in lines)) + hunks.encode("latin-1")


def _quoted(name: str) -> str:
    escaped = _NEEDS_QUOTES.sub(lambda match: f"\\{os.fsencode(match[0])[0]:03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _object_id(blob: _Blob) -> str:
    stored = b"blob %d\0" % len(blob.data) + blob.data
    return hashlib.sha1(stored, usedforsecurity=False).hexdigest() if blob.mode else "0" * 40


def _literal(data: bytes) -> str:
    packed = zlib.compress(data)
    chunks = (packed[at : at + _BINARY_LINE] for at in range(0, len(packed), _BINARY_LINE))
    return f"literal {len(data)}\n" + "".join(
        f"{_LENGTH_LETTERS[len(chunk) - 1]}{base64.b85encode(chunk, pad=True).decode()}\n"
        for chunk in chunks
    )
