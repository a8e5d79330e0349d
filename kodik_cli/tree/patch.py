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


class Blob(NamedTuple):
    """One side of a change, as git sees it."""

    mode: str
    data: bytes


def patch_for(
    steps: Sequence[Change], workspace: Workspace, store: Store
) -> tuple[bytes, list[str]]:
    """What the steps of a restore would take back in the workspace: a patch cannot lead outside.

    With it come the paths that it withholds.
    """
    patches, withheld = [], set()
    for step in steps:
        name = display(step.path, workspace.root)
        has_content = step.before.has_content or step.after.has_content
        if not has_content or not step.before.known or os.path.isabs(name):
            continue
        if git := git_folder_of(step.path):
            withheld.add(git)
        elif is_private(step.path, workspace) or _is_too_large(step, store):
            withheld.add(step.path)
        else:
            old = store.get(step.after.key, step.path) if step.after.has_content else b""
            patches.append(file_patch(name, blob_of(step.after, old), _present(step.path)))
    return b"".join(patches), sorted(withheld)


def patch_of(
    changes: Sequence[Change], workspace: Workspace, store: Store
) -> tuple[bytes, list[str]]:
    """Return changes with paths from the root as a patch, and the paths that it withholds."""
    patches, withheld = [], []
    for path, *states in (change[:3] for change in changes):
        keys = [state.key for state in states if state.has_content]
        is_whole = all(state.known for state in states) and not store.lacking(keys)
        is_too_large = any(store.large_size(key) > _LARGEST_FILE for key in keys)
        if not is_whole or is_too_large or is_private(str(workspace.root / path), workspace):
            withheld += [path] if keys else []
        else:
            blobs = (blob_of(s, store.get(s.key, path) if s.has_content else b"") for s in states)
            patches.append(file_patch(path, *blobs))
    return b"".join(patches), withheld


def is_private(path: str, workspace: Workspace) -> bool:
    """Patches get pasted and piped, to models too."""
    return is_secret_file(path) or workspace.is_denied(Path(path))


def _is_too_large(step: Change, store: Store) -> bool:
    present = os.lstat(step.path).st_size if step.before.has_content else 0
    copy = store.large_size(step.after.key) if step.after.has_content else 0
    return max(present, copy) > _LARGEST_FILE


def blob_of(state: State, data: bytes) -> Blob | None:
    if state.kind == "file":
        return Blob("100755" if state.mode & 0o100 else "100644", data)
    return Blob("120000", data) if state.kind == "link" else None


def _present(path: str) -> Blob | None:
    contents = []

    def keep(content: Content) -> str:
        contents.append(content if isinstance(content, bytes) else content.read())
        return ""

    state = read_state(path, keep, insist=True)
    return blob_of(state, b"".join(contents))


def file_patch(name: str, old: Blob | None, new: Blob | None) -> bytes:
    if old == new:
        return b""
    if old and new and (old.mode == "120000") != (new.mode == "120000"):
        return file_patch(name, old, None) + file_patch(name, None, new)
    source, target = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    lines = [f"diff --git {source} {target}"]
    if old and new:
        lines += [f"old mode {old.mode}", f"new mode {new.mode}"] * (old.mode != new.mode)
    elif old:
        lines.append(f"deleted file mode {old.mode}")
    elif new:
        lines.append(f"new file mode {new.mode}")
    if not (old and new and old.data == new.data):
        same_mode = f" {old.mode}" if old and new and old.mode == new.mode else ""
        lines.append(f"index {_object_id(old)}..{_object_id(new)}{same_mode}")

    before, after = old.data if old else b"", new.data if new else b""
    body = b""
    if before != after and (b"\0" in before or b"\0" in after):
        lines += ["GIT binary patch", _literal(after), _literal(before)]
    elif before != after:
        # The tab tells `patch` where a name with spaces ends.
        end = "\t" * (" " in name)
        lines.append(f"--- {source + end if old else '/dev/null'}")
        lines.append(f"+++ {target + end if new else '/dev/null'}")
        body = _hunks(before, after)
    return os.fsencode("".join(line + "\n" for line in lines)) + body


def _quoted(name: str) -> str:
    escaped = _NEEDS_QUOTES.sub(lambda match: f"\\{os.fsencode(match[0])[0]:03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _object_id(version: Blob | None) -> str:
    if version is None:
        return "0" * 40
    header = b"blob %d\0" % len(version.data)
    return hashlib.sha1(header + version.data, usedforsecurity=False).hexdigest()


def _literal(data: bytes) -> str:
    packed = zlib.compress(data)
    chunks = (packed[at : at + _BINARY_LINE] for at in range(0, len(packed), _BINARY_LINE))
    return f"literal {len(data)}\n" + "".join(
        f"{_LENGTH_LETTERS[len(chunk) - 1]}{base64.b85encode(chunk, pad=True).decode()}\n"
        for chunk in chunks
    )


def _hunks(before: bytes, after: bytes) -> bytes:
    # Latin-1 maps bytes to characters one to one, whatever the file's real encoding.
    unified = Diff(before.decode("latin-1"), after.decode("latin-1")).unified("")
    return unified[unified.index("@@") :].encode("latin-1")
