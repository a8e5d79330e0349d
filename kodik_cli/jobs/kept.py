"""Commands that outlive their turn. Each has a keeper, a process that holds and records it."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from kodik_cli.codec import decode, load_json
from kodik_cli.errors import ConflictError
from kodik_cli.profile.paths import Profile
from kodik_cli.terminals.store import find_buffer, is_live, keeper_file, normal_name
from kodik_cli.values import value

_STOP_SECONDS = 5


@value
class Kept:
    terminal_id: str
    command: str
    # The output folder of the session that started it.
    owner: str
    keeper_pid: int
    leader_pid: int


def find_kept(profile: Profile, name: str) -> Kept | None:
    """Return a kept command of that name, whether or not it still runs."""
    with suppress(OSError, ValueError, TypeError):
        return decode(Kept, load_json(keeper_file(profile, normal_name(name)).read_bytes()))
    return None


def running_kept(profile: Profile, owner: Path | None = None) -> list[Kept]:
    """Return the kept commands that still run, of one session's output folder or of all."""
    found = (find_kept(profile, path.stem) for path in profile.terminals.glob("*.keeper"))
    owned = (kept for kept in found if kept and owner in (None, Path(kept.owner)))
    return [kept for kept in owned if runs(profile, kept)]


def runs(profile: Profile, kept: Kept) -> bool:
    """Return whether the keeper still holds the recording's lock, and so its number."""
    buffer = find_buffer(profile, kept.terminal_id)
    return buffer is not None and buffer.source == "agent" and is_live(buffer)


def stop_kept(profile: Profile, kept: Kept) -> bool:
    """End the keeper, and so its command, and return whether it was still running."""
    was_running = runs(profile, kept)
    for number in (signal.SIGTERM, signal.SIGKILL):
        if runs(profile, kept):
            with suppress(ProcessLookupError):
                os.kill(kept.keeper_pid, number)
        deadline = time.monotonic() + _STOP_SECONDS
        while runs(profile, kept) and time.monotonic() < deadline:
            time.sleep(0.02)
    if runs(profile, kept):
        raise ConflictError(f"Process {kept.keeper_pid}, which holds the terminal, does not end.")
    return was_running
