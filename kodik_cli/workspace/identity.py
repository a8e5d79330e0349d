"""Knowing a folder again under another path, and telling it from a copy. Nothing is written in it.

Within a file system a folder keeps its inode. Across two, only its files' times are kept.
"""

import fcntl
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kodik_cli.atomic import closing_descriptor

# Some files, by their paths from the folder, with the microsecond of each one's last write.
Sample = dict[str, int]

_FS_IOC_GETVERSION = 0x80087601
_SAMPLE_FILES = 16
_SAMPLE_FOLDERS = 16
_SAMPLE_ENTRIES = 200


def stamp_of(folder: Path) -> str:
    """Return what stays the same while the folder is on its file system, or "" if it is gone."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with suppress(OSError), closing_descriptor(os.open(folder, flags)) as descriptor:
        status = os.fstat(descriptor)
        # A device's number may change with each boot, so it is the last resort.
        birth = getattr(status, "st_birthtime", 0) or _generation(descriptor)
        return f"{status.st_ino}:{birth}" if birth else f"{status.st_ino}@{status.st_dev}"
    return ""


def is_same_folder(folder: Path, stamp: str, sample: Sample) -> bool:
    """Tell whether it is the folder that was stamped.

    A new folder may get a deleted one's inode, so a stamp with no birth needs the sample.
    """
    return bool(stamp) and stamp_of(folder) == stamp and (":" in stamp or holds(folder, sample))


def renamed_to(old: Path, stamp: str, sample: Sample) -> Path | None:
    """Return where the folder is, if it has only been given another name."""
    with suppress(OSError), os.scandir(old.parent) as entries:
        for entry in entries:
            if stamp.startswith(str(entry.inode())) and is_same_folder(Path(entry), stamp, sample):
                return Path(entry)
    return None


def device_of(path: Path) -> str:
    """Return the device of the nearest folder that exists."""
    return str(os.stat(next(filter(os.path.exists, (path, *path.parents)))).st_dev)


def sample_of(folder: Path) -> Sample:
    """Return the topmost files, less those with times in whole seconds, as from an archive."""
    sample: Sample = {}
    # It grows as it is gone through.
    pending = [""]
    for prefix in islice(pending, _SAMPLE_FOLDERS):
        with suppress(OSError), os.scandir(folder / prefix) as entries:
            for entry in islice(entries, _SAMPLE_ENTRIES):
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")
                elif (written := _written_at(entry.path)) % 1_000_000:
                    sample[prefix + entry.name] = written
                    if len(sample) == _SAMPLE_FILES:
                        return sample
    return sample


def holds(folder: Path, sample: Sample) -> bool:
    """Tell whether at least half of the sample's files are there, untouched."""
    found = sum(_written_at(f"{folder}/{name}") == written for name, written in sample.items())
    return found > 0 and 2 * found >= len(sample)


def _written_at(path: str) -> int:
    try:
        return os.lstat(path).st_mtime_ns // 1000
    except OSError:
        return 0


def _generation(descriptor: int) -> int:
    """Return Linux's number that tells apart the successive users of one inode, or 0."""
    try:
        return int.from_bytes(fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8)), "little")
    except OSError:
        return 0
