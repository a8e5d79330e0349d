"""The disk that a profile is on: how full it is, and whether it is on the network."""

import os
import re
from contextlib import suppress
from pathlib import Path

from kodik_cli.profile.paths import Profile

_RESERVE_BYTES = 8 * 1024**2
# What the databases need to go on committing.
WORKING_BYTES = 1024**2
# Of the blocks that are free and not available, ext4 keeps up to this many even from root.
_UNUSABLE_BLOCKS = 4096
_NETWORK = r"nfs\d?|cifs|smb\d?|9p|afs|ceph|lustre|gpfs|beegfs|vboxsf|fuse\.(sshfs|glusterfs)"


def file_system(file: Path | int) -> str:
    """Its type, where Linux tells it. `file` is a path or a descriptor."""
    with suppress(OSError):
        device = os.stat(file).st_dev
        mount = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - (\S+)"
        if found := re.search(mount, _mount_table(), re.MULTILINE):
            return found[1]
    return ""


def _mount_table() -> str:
    return os.fsdecode(Path("/proc/self/mountinfo").read_bytes())


def free_bytes(folder: Path) -> int:
    status = os.statvfs(folder)
    # Root may use the blocks that the file system holds back.
    blocks = max(status.f_bavail, 0 if os.geteuid() else status.f_bfree - _UNUSABLE_BLOCKS)
    # Some file systems, such as ramfs, report no size at all.
    return blocks * status.f_frsize if status.f_blocks else 2**63


def is_full(folder: Path) -> bool:
    return free_bytes(folder) < _RESERVE_BYTES


def make_reserve(profile: Profile) -> None:
    """Set space aside, so that the databases can commit once a command has filled the disk."""
    file = profile.root / "reserve"
    with suppress(OSError), open(file, "ab") as reserve:
        held = reserve.tell()
        more = min(_RESERVE_BYTES, (free_bytes(profile.root) + held) // 4) - held
        if more > 0 and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(reserve.fileno(), held, more)
        elif more > 0:
            reserve.write(bytes(more))


def release_reserve_if_needed(profile: Profile) -> None:
    """Half of it at a time, since whatever filled the disk may take that too."""
    file = profile.root / "reserve"
    with suppress(FileNotFoundError):
        if free_bytes(profile.root) < WORKING_BYTES:
            os.truncate(file, file.stat().st_size // 2)


def is_on_network(folder: Path) -> bool:
    return bool(re.fullmatch(_NETWORK, file_system(folder)))


def journal_mode(folder: Path) -> str:
    """For a SQLite database there. WAL needs shared memory, which the network does not give."""
    return "delete" if is_on_network(folder) else "wal"


def size_on_disk(folder: Path) -> int:
    """Return the bytes that the files beneath a folder take."""
    total = 0
    for parent, _, names in os.walk(folder):
        with suppress(OSError):
            total += sum(os.lstat(f"{parent}/{name}").st_blocks * 512 for name in names)
    return total
