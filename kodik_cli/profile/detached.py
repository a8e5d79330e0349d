"""Starting another kodik on this profile, which outlives this one."""

import os
from collections.abc import Sequence
from pathlib import Path

from kodik_cli.processes.programs import start_python
from kodik_cli.profile.paths import Profile
from kodik_cli.text import one_line


def start_kodik(
    profile: Profile, arguments: Sequence[str], lock: int, log: Path, cwd: Path | None = None
) -> None:
    """It inherits the descriptor `lock`, and its stderr replaces `log`."""
    words = [*arguments, "--lock-fd", str(lock)]
    words += ["--profile", profile.name] if profile.name else []
    home = {"KODIK_HOME": str(profile.base)} if os.environ.get("KODIK_HOME") else {}
    start_python(
        "kodik_cli", *words, log=log, environment=os.environ | home, cwd=cwd, pass_fds=[lock]
    )


def last_line(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    return one_line(lines[-1], 300) if lines else ""
