"""Telling temporary instrumentation from a change of the code."""

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.agent.prepared import AgentContext
from kodik_cli.encoding import decode_text
from kodik_cli.errors import StorageError
from kodik_cli.profile.blobs import digest_of

MARKER = "KODIK-DEBUG"
ABSENT = "absent"
_LARGEST_READ = 10_000_000


class Content(NamedTuple):
    # Of the lines that are neither blank nor marked, so that instrumentation does not change it.
    digest: str
    is_marked: bool = False


def read_content(path: Path) -> Content:
    try:
        status = path.stat()
        if path.is_file() and status.st_size <= _LARGEST_READ:
            return _content_of(path.read_bytes())
    except OSError:
        return Content(ABSENT)
    return Content(f"{status.st_size}:{status.st_mtime_ns}")


def digest_before_turn(path: str, context: AgentContext) -> str:
    """Of a file that this turn has changed."""
    from kodik_cli.checkpoints.journal import Batch
    from kodik_cli.tree.store import Store

    env, log = context.turn.env, context.log
    file, batch = env.workspace.root / path, Batch.of_turn(log.session.database, log.turn)
    changes = batch.changes() if batch else []
    before = next((each.before for each in changes if each.path == os.fspath(file)), None)
    if before and before.kind == "absent":
        return ABSENT
    if before and before.kind == "file":
        with suppress(StorageError), closing(Store(env.profile)) as store:
            return _content_of(store.get(before.key, path)).digest
    # No checkpoint has a copy, so an edit that leaves a marker is taken for instrumentation.
    now = read_content(file)
    return now.digest if now.is_marked else "unknown"


def _content_of(data: bytes) -> Content:
    decoded = decode_text(data)
    if decoded is None:
        return Content(digest_of(data)[:16])
    code = [line for line in decoded.text.splitlines() if line.strip() and MARKER not in line]
    if not code and MARKER in decoded.text:
        # As the log that instrumentation wrote is.
        return Content(ABSENT, is_marked=True)
    return Content(digest_of("\n".join(code).encode(errors="replace"))[:16], MARKER in decoded.text)
