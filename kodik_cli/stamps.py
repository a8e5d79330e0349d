"""Telling from its status whether a file has changed, for one file or for a whole folder.

A scan takes an `lstat` a file, which threads only slow down. So a large tree is shared among
processes that run this file as a script, and it imports nothing of kodik's.
"""

import marshal
import os
import sys
from operator import attrgetter

stamp_fields = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")

# A folder's path, and its files' names joined by slashes.
FolderNames = tuple[str, str]

_FILES_PER_PROCESS = 10_000
_MAX_PROCESSES = 8


def stamp_of(status: os.stat_result) -> str:
    """Return a text that differs whenever the file is written, replaced or given another mode."""
    return str(hash(stamp_fields(status)))


def is_fresh(status: os.stat_result, now_ns: int) -> bool:
    """Tell whether another write could still fall in the same tick of the file system's clock.

    The stamp of such a file cannot vouch for its content. Take `now_ns` before the status.
    """
    tick = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return status.st_ctime_ns + tick >= now_ns


def stamp_at(path: str) -> int:
    try:
        return hash(stamp_fields(os.stat(path)))
    except OSError:
        return 0


def signature_of(statuses: list[os.stat_result]) -> int:
    """Sum up a folder from its own status, followed by those of its files."""
    return hash(tuple(map(stamp_fields, statuses)))


def present_signatures(listings: list[FolderNames]) -> dict[str, int]:
    """Return each folder's signature. A folder is left out when it, or a file of it, is gone."""
    files = sum(names.count("/") + 1 for _, names in listings)
    processes = min(files // _FILES_PER_PROCESS, os.cpu_count() or 1, _MAX_PROCESSES)
    if processes < 2:
        return _measure(listings)
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(processes) as pool:
        shares = pool.map(_measure_apart, (listings[at::processes] for at in range(processes)))
        return {path: signature for share in shares for path, signature in share.items()}


def _measure(listings: list[FolderNames]) -> dict[str, int]:
    signatures = {}
    for path, names in listings:
        try:
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                encoded = os.fsencode(names).split(b"/") if names else []
                files = [os.lstat(name, dir_fd=folder) for name in encoded]
                signatures[path] = signature_of([os.fstat(folder), *files])
            finally:
                os.close(folder)
        except OSError:
            continue
    return signatures


def _measure_apart(listings: list[FolderNames]) -> dict[str, int]:
    import subprocess

    command = [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", __file__]
    try:
        run = subprocess.run(
            command, input=marshal.dumps(listings), capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return _measure(listings)
    return dict(marshal.loads(run.stdout))


if __name__ == "__main__":
    sys.stdout.buffer.write(marshal.dumps(_measure(marshal.loads(sys.stdin.buffer.read()))))
