"""Which files the index covers, whether they have changed, and what they say."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.editing.file_locks import open_plain_file
from kodik_cli.encoding import decode_text
from kodik_cli.errors import UsageError
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.paths import Profile
from kodik_cli.text import byte_size, valid_unicode
from kodik_cli.workspace.listing import walk
from kodik_cli.workspace.root import Workspace, is_secret_file

MAX_FILES = 150_000
MAX_BYTES = 2_000_000_000
MAX_FILE_BYTES = 1_000_000
_MINIFIED_LINE_LENGTH = 1000
# Every search looks at every file's status. These need not be looked at.
_NEVER_TEXT = (
    *(".png", ".jpg", ".jpeg", ".gif", ".ico", ".webp", ".woff", ".woff2", ".ttf"),
    *(".pyc", ".jar", ".gz", ".zip"),
)


# A file's size and its status time, which every write moves and no program can set back.
# It is a plain tuple because every search makes one for every file.
Stamp = tuple[int, int]


class Source(NamedTuple):
    digest: str
    # Empty for a file that is not text, is minified or may hold secrets.
    lines: list[str]


def scan(
    workspace: Workspace, profile: Profile, scope: Path, cancel: CancelToken
) -> dict[bytes, Stamp]:
    """The files to index in a folder, or the one file, by their paths from the root."""
    root = os.path.join(os.fsencode(workspace.root), b"")
    stamps, total = {}, 0
    for path in _visible_files(workspace, profile, scope, cancel):
        try:
            status = os.lstat(root + path)
        except OSError:
            continue
        if 0 < status.st_size <= MAX_FILE_BYTES:
            stamps[path] = status.st_size, status.st_ctime_ns
            total += status.st_size
        if len(stamps) > MAX_FILES or total > MAX_BYTES:
            raise UsageError(
                f"{scope} is too large to index: the limits are {MAX_FILES:,} files and "
                f"{byte_size(MAX_BYTES)}. Give the path of a folder within it."
            )
    return stamps


def read_source(workspace: Workspace, path: bytes) -> Source:
    if is_secret_file(os.fsdecode(path)):
        return Source("", [])
    try:
        with open(workspace.root / os.fsdecode(path), "rb", opener=open_plain_file) as file:
            data = file.read(MAX_FILE_BYTES) or b""
    except OSError:
        return Source("", [])
    decoded = decode_text(data)
    text = valid_unicode(decoded.text) if decoded else ""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    is_readable = 0 < len(text) <= _MINIFIED_LINE_LENGTH * len(lines)
    return Source(digest_of(data), lines if is_readable else [])


def _visible_files(
    workspace: Workspace, profile: Profile, scope: Path, cancel: CancelToken
) -> Iterator[bytes]:
    """Links are left out: what one leads to is indexed, or withheld, under its own name."""
    # kodik's own folders, with their keys and this index, may lie within the workspace.
    own = tuple(
        f"{workspace.display(folder)}/".removeprefix("./") for folder in profile.own_folders
    )
    if scope.is_file() and not workspace.display(scope).startswith(own):
        yield os.fsencode(workspace.display(scope))
    for prefix, _, names, _ in walk(workspace, scope, cancel):
        if not prefix.startswith(own):
            paths = [prefix + name for name in names if not name.endswith(_NEVER_TEXT)]
            yield from map(os.fsencode, paths)
