"""The copies that a profile keeps of each workspace, so that an attempt costs only its changes."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from kodik_cli.atomic import remove_tree
from kodik_cli.codec import decode
from kodik_cli.isolation.copies import Copy, Use
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.locks import try_lock
from kodik_cli.profile.paths import Profile
from kodik_cli.values import value

# Of each workspace, for attempts and for checks each. Further ones go when their use ends.
_KEPT_COPIES = 4
_IDLE_DAYS = 14


@value
class Lease:
    """The sole use of one copy. Workers share its lock, which so outlasts a kill of the turn."""

    folder: Path
    lock: int

    @classmethod
    def take(cls, profile: Profile, root: Path, purpose: str) -> "Lease":
        """Return the first free copy for the purpose. No check gets one that an attempt had."""
        profile.create()
        stem = f"{digest_of(os.fsencode(root))[:12]}-{purpose}"
        free = filter(None, (cls.if_idle(profile.copies / f"{stem}-{n}") for n in count()))
        while (lease := next(free)).is_unsealed:
            lease.close()
        lease.folder.mkdir(mode=0o700, exist_ok=True)
        return lease

    @classmethod
    def if_idle(cls, folder: Path) -> "Lease | None":
        # Beside the copy, so that removing one cannot let two processes have it.
        lock = try_lock(folder.with_suffix(".lock"))
        return None if lock is None else cls(folder, lock)

    @property
    def is_unsealed(self) -> bool:
        """Tell whether it has an attempt's work that is kept nowhere else, as after a kill."""
        use = last_use(self.folder)
        return bool(use and use.attempt and Path(use.attempt, "copy").resolve() == self.folder)

    @property
    def is_spare(self) -> bool:
        return int(self.folder.name.rpartition("-")[2]) >= _KEPT_COPIES

    @property
    def is_stale(self) -> bool:
        use = last_use(self.folder)
        is_recent = use and use.began_ns / 1e9 > time.time() - _IDLE_DAYS * 86400
        return not (use and is_recent and os.path.isdir(use.root))

    def remove(self) -> None:
        # Whatever a kill then leaves of it counts as stale.
        (self.folder / "use.json").unlink(missing_ok=True)
        remove_tree(self.folder)

    def close(self) -> None:
        os.close(self.lock)


def last_use(folder: Path) -> Use | None:
    with suppress(OSError, ValueError, TypeError):
        return decode(Use, json.loads((folder / "use.json").read_bytes()))
    return None


def copy_in(folder: Path, use: Use) -> Copy:
    if use.method != "elsewhere":
        return Copy(folder, use)
    from kodik_cli.isolation.elsewhere import CopyElsewhere

    return CopyElsewhere(folder, use)


def idle_copies(profile: Profile) -> Iterator[Lease]:
    """Yield the copies that nothing uses. Each is held until the next is asked for."""
    for lease in filter(None, map(Lease.if_idle, sorted(profile.copies.glob("*/")))):
        with closing(lease):
            yield lease
