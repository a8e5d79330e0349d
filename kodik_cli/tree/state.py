"""What is at a path. "Absent" is a fact; "unknown" means that kodik holds no copy."""

import errno
import hashlib
import json
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import BinaryIO, Literal, NamedTuple, cast

from kodik_cli.editing.file_locks import open_plain_file
from kodik_cli.stamps import stamp_of
from kodik_cli.workspace.generated import Role

StateKind = Literal["absent", "file", "link", "folder", "unknown", "unknown_folder"]
# A large file comes open, so that it is never whole in memory.
Content = bytes | BinaryIO
# Takes content and returns its digest, having stored it or not.
Keep = Callable[[Content], str]

# Why a change that a scan found may not be this session's, or not safe to take back.
Doubt = Literal["background", "overlap", "killed", "moved"]

_GIT_FOLDER = re.compile(r".*?/\.git(?=/|$)", re.DOTALL)
LARGE_FILE = 10 * 1024**2
# No larger file is ever copied.
LARGEST_COPY = 16 * 1024**3


class State(NamedTuple):
    kind: StateKind
    # Permission bits. For what is unknown, the file's type, where a scan saw it.
    mode: int = 0
    # The digest of a file's bytes or a link's target. For what is unknown, its stamp.
    key: str = ""

    @property
    def known(self) -> bool:
        return self.kind not in ("unknown", "unknown_folder")

    @property
    def has_content(self) -> bool:
        return self.kind in ("file", "link")

    @property
    def is_uncopied_file(self) -> bool:
        return self.kind == "unknown" and self.mode == stat.S_IFREG

    @property
    def is_uncopied(self) -> bool:
        return self.is_uncopied_file or (self.kind, self.mode) == ("unknown_folder", stat.S_IFDIR)

    @property
    def git_mode(self) -> str:
        """Return its mode as git spells it. That is empty for what git does not keep."""
        if self.kind == "file":
            return "100755" if self.mode & 0o100 else "100644"
        return "120000" if self.kind == "link" else ""

    def encode(self) -> str:
        return f"{self.kind}:{self.mode:o}:{self.key}"

    @classmethod
    def decode(cls, text: str) -> "State":
        kind, mode, key = text.split(":")
        return cls(cast(StateKind, kind), int(mode, 8), key)


ABSENT = State("absent")
UNKNOWN = State("unknown")
NEW_FOLDER = State("folder", 0o755)
# What a restore removed from a disk too full for a copy.
DISCARDED = State("unknown", key="discarded")


class Change(NamedTuple):
    path: str
    before: State
    after: State
    doubt: Doubt | None = None
    pending: bool = False
    # Set when the path seems to be generated. No edit tool's change has one.
    role: Role | None = None

    @property
    def digests(self) -> list[str]:
        """Return those of its two sides. It has none unless it is about a file or a link."""
        return [state.key for state in (self.before, self.after) if state.has_content]

    @property
    def covered(self) -> bool:
        """Tell whether it can be taken back. Of what was made but not copied, only a file can."""
        is_removable = self.after.known or self.after.is_uncopied_file or self.pending
        return self.before.known and (is_removable or self.before != ABSENT)


def encode_changes(changes: Iterable[Change]) -> bytes:
    """Return their paths and states, in a format that is stored."""
    return json.dumps([(c.path, c.before.encode(), c.after.encode()) for c in changes]).encode()


def decode_changes(data: bytes) -> list[Change]:
    return [
        Change(path, State.decode(old), State.decode(new)) for path, old, new in json.loads(data)
    ]


def git_folder_of(path: str) -> str | None:
    """Return the `.git` that the path is, or is in."""
    match = _GIT_FOLDER.match(path) if "/.git" in path else None
    return match[0] if match else None


def display(path: str, root: os.PathLike[str]) -> str:
    """Spell the path from the root, or as absolute outside it."""
    return path.removeprefix(os.path.join(root, "")) or "./"


def hash_content(content: Content) -> str:
    """Return the digest and store nothing. It serves as a `Keep`."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    content.seek(0)
    digest = hashlib.sha256()
    while chunk := content.read(1024**2):
        digest.update(chunk)
    return digest.hexdigest()


def unknown_state(status: os.stat_result) -> State:
    return State("unknown", stat.S_IFMT(status.st_mode), stamp_of(status))


def is_scratch(name: str) -> bool:
    """Tell whether some kodik is half-way through a write there."""
    return name.startswith(".kodik-") and name.endswith(".tmp")


def ancestors(path: str) -> Iterator[str]:
    """Yield the folders above an absolute or relative path, the nearest first."""
    while (parent := os.path.dirname(path)) not in (path, ""):
        yield (path := parent)


def read_state(path: str, keep: Keep = hash_content, *, insist: bool = False) -> State:
    """Return what is at an absolute path now. Links are never followed: beneath one, all is absent.

    With `insist`, a file of the user's own is read even if its mode forbids that.
    """
    parent = os.path.dirname(path)
    if os.path.realpath(parent) != parent:
        return ABSENT
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError as error:
        # Above it is a link that leads to itself.
        return ABSENT if error.errno == errno.ELOOP else UNKNOWN
    return read_content(path, status, keep, insist=insist)


def read_content(path: str, status: os.stat_result, keep: Keep, *, insist: bool = False) -> State:
    mode = stat.S_IMODE(status.st_mode)
    if stat.S_ISDIR(status.st_mode):
        return State("folder", mode)
    is_link = stat.S_ISLNK(status.st_mode)
    if not is_link and (not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_COPY):
        return unknown_state(status)
    try:
        if is_link:
            return State("link", key=keep(os.readlink(os.fsencode(path))))
        if not status.st_size:
            return State("file", mode, keep(b""))
        with (open_insisting if insist else open_file)(path) as file:
            content = file if status.st_size > LARGE_FILE else file.read() or b""
            return State("file", mode, keep(content))
    except FileNotFoundError:
        return ABSENT
    except OSError:
        return unknown_state(status)


def open_file(path: str) -> BinaryIO:
    return open(open_plain_file(path), "rb", 0)


def open_insisting(path: str) -> BinaryIO:
    """Open a file. On Linux, one that its owner may not read is made readable for that long."""
    try:
        return open_file(path)
    except PermissionError:
        if sys.platform != "linux":
            raise
    # By descriptor, since a command may put a link to any other file in its place.
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    with ExitStack() as stack:
        stack.callback(os.close, descriptor)
        held, mode = f"/proc/self/fd/{descriptor}", os.fstat(descriptor).st_mode
        if stat.S_ISREG(mode) and not mode & stat.S_IRUSR:
            os.chmod(held, stat.S_IMODE(mode) | stat.S_IRUSR)
            stack.callback(os.chmod, held, stat.S_IMODE(mode))
        return open_file(path)
