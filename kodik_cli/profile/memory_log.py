"""A log of kodik's recent writes to memory, by which a turn tells them from its commands' work.

It is a file that all profiles share, and that no sandboxed command can reach.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from kodik_cli.atomic import write_atomically
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile

_LONGEST_LOG = 1_000_000
# A write is logged before it is made, and the disk may be slow.
_SLACK_NS = 30 * 10**9


def log_memory_write(profile: Profile, path: Path, data: bytes | None) -> None:
    """Call before the write. `data` is None for a removal."""
    profile.create()
    log = _log_file(profile)
    line = json.dumps([time.time_ns(), str(path), "" if data is None else digest_of(data)])
    with locked(log.with_suffix(".lock")):
        if log.exists() and log.stat().st_size > _LONGEST_LOG:
            write_atomically(log, log.read_bytes()[_LONGEST_LOG // 2 :], durable=False)
        log.touch(0o600)
        with log.open("a") as file:
            file.write(f"\n{line}")


def memory_writes(profile: Profile, since_ns: int) -> set[tuple[str, str]]:
    """Each as a path and the digest of what was written, which is empty for a removal."""
    writes = set()
    with suppress(FileNotFoundError):
        for line in _log_file(profile).read_bytes().splitlines():
            # Trimming or a kill can leave part of a line.
            with suppress(ValueError, TypeError):
                logged_ns, path, digest = json.loads(line)
                if logged_ns >= since_ns - _SLACK_NS:
                    writes.add((path, digest))
    return writes


def is_as_logged(path: Path, writes: set[tuple[str, str]]) -> bool:
    digests = {digest for logged, digest in writes if logged == str(path)}
    if not os.path.lexists(path):
        return "" in digests
    try:
        is_plain = path.is_file() and not path.is_symlink()
        return bool(digests) and is_plain and digest_of(path.read_bytes()) in digests
    except OSError:
        return False


def _log_file(profile: Profile) -> Path:
    return profile.base / "memory-writes.log"
