"""Starting the process that runs a queue when nobody stays for it."""

from pathlib import Path

from kodik_cli.profile.detached import last_line, start_kodik
from kodik_cli.profile.paths import Profile


def start_runner(profile: Profile, session_id: str, lock: int) -> None:
    """It inherits `lock`, the descriptor that holds the session."""
    arguments = ["queue", "run", "-q", "-s", session_id]
    start_kodik(profile, arguments, lock, _log_file(profile, session_id))


def last_log_line(profile: Profile, session_id: str) -> str:
    return last_line(_log_file(profile, session_id)) or "it was stopped"


def _log_file(profile: Profile, session_id: str) -> Path:
    return profile.task_directory(session_id) / "runner.log"
