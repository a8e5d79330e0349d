"""Output that is too long for a result: its start and end go inline, and the whole into a file."""

import os
from contextlib import suppress
from pathlib import Path

from kodik_cli.text import counted, head, tail

KEPT_FILES = 20
# Every later request carries a result again, and a log says little more at three times the size.
_MOST_BYTES = 16_000
_LEAST_BYTES = 200


def fit_output(
    output: str, size: int, lines: int, directory: Path, name: str, *, has_gap: bool
) -> str:
    """At most `size` bytes and `lines` lines, the line that names the file included."""
    size = min(size, _MOST_BYTES)
    count = output.count("\n") + (not output.endswith("\n"))
    if count <= lines and len(output.encode()) <= size:
        return output
    try:
        place = f"is in {_save(output, directory, name)}"
    except OSError as error:
        place = f"could not be saved: {error.strerror}"
    amount = f"{'over ' * has_gap}{counted(count, 'line')}"
    kept = "All but its middle, which was too long to keep," if has_gap else "The whole"
    note = f"[Left out here: the middle of {amount} of output. {kept} {place}]"
    half = max(size - len(os.fsencode(note)) - 2, _LEAST_BYTES) // 2
    start, end = head(output, half).split("\n"), tail(output, half).rstrip("\n").split("\n")
    # The line at each cut is most likely incomplete.
    each = max((lines - 1) // 2, 1)
    return "\n".join([*(start[:-1] or start)[:each], note, *(end[1:] or end)[-each:]])


def _save(output: str, directory: Path, name: str) -> Path:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        older = sorted(directory.glob("output-*.log"), key=os.path.getmtime, reverse=True)
        for path in older[KEPT_FILES - 1 :]:
            path.unlink()
    # A background command may overflow more than once.
    path = directory / f"output-{name}-{os.urandom(2).hex()}.log"
    path.write_bytes(output.encode())
    return path
