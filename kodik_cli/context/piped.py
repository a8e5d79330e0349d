"""Reading what is piped to kodik: to its end, however long that takes."""

import errno
import os
import re
import select
import stat
import sys
import time

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.messages import Attachment
from kodik_cli.profile.paths import Profile
from kodik_cli.text import one_line

# The target of an attachment that was piped.
PIPED = "<stdin>"
MAX_PIPED_BYTES = 256 * 1024 * 1024
SILENT_SECONDS = 3.0
_GIST_BYTES = 100_000
_POLL_SECONDS = 0.05
_CHUNK_BYTES = 1024 * 1024


def read_piped(
    profile: Profile, cancel: CancelToken, emit: Emit, *, store: bool = True
) -> Attachment | None:
    """Stdin as text or as an image. None when it is a terminal, closed or blank."""
    if sys.stdin is None or sys.stdin.isatty():
        return None
    data = _read_to_end(sys.stdin.fileno(), cancel, emit)
    if not data:
        return None
    from kodik_cli.context.excerpts import keep, plain_text
    from kodik_cli.media.images import as_picture

    picture = as_picture(data)
    if picture and not picture.problem:
        digest = keep(profile, picture.data, store=store)
        return Attachment("image", PIPED, digest=digest, media_type=picture.media_type)
    text = plain_text(data)
    if text is None:
        cause = f"an image, but {picture.problem}" if picture else "binary, not text"
        raise UsageError(f"The piped input is {cause}. Attach it with -a, or pass --no-stdin.")
    if not text.strip():
        return None
    return Attachment("stdin", PIPED, digest=keep(profile, text, store=store), title=_gist(text))


def _gist(text: bytes) -> str:
    """The line that best tells this input from another: its first error, else its first words."""
    start = text[:_GIST_BYTES].decode(errors="replace").splitlines()
    errors = (line for line in start if re.search(r"(?i)error:|^FAILED |^fatal:|panicked", line))
    worded = (line for line in start if re.search(r"\w", line))
    # A long token tells a person nothing, and may be a key.
    return one_line(re.sub(r"[\w-]{20,}", "…", next(errors, None) or next(worded, "")), 60)


def _read_to_end(descriptor: int, cancel: CancelToken, emit: Emit) -> bytes:
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode):
        _check_size(status.st_size - os.lseek(descriptor, 0, os.SEEK_CUR))
    data = bytearray()
    remind_at = time.monotonic() + SILENT_SECONDS
    reminded = False
    while True:
        cancel.check()
        if select.select([descriptor], [], [], _POLL_SECONDS)[0]:
            if not (chunk := _read_chunk(descriptor)):
                return bytes(data)
            data += chunk
            _check_size(len(data))
            remind_at = time.monotonic() + SILENT_SECONDS
        elif not reminded and time.monotonic() > remind_at:
            reminded = True
            emit(
                Notice("Waiting for stdin to end. If nothing is piped, pass --no-stdin.", "warning")
            )


def _read_chunk(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _CHUNK_BYTES)
    except OSError as error:
        # nohup leaves stdin open for writing only.
        if error.errno == errno.EBADF:
            return b""
        raise


def _check_size(size: int) -> None:
    if size > MAX_PIPED_BYTES:
        raise UsageError(
            f"The piped input is over {MAX_PIPED_BYTES >> 20} MiB. "
            "Save it to a file and mention that, or pass less."
        )
