"""Sessions and search hits on a terminal, one line or paragraph each, with ids left whole."""

import os
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from kodik_cli.sessions.search import Hit
from kodik_cli.text import one_line, printable
from kodik_cli.ui.output import paint

_STATES = {
    "running": ("running", "green"),
    "awaiting_approval": ("approval", "yellow"),
    "awaiting_answer": ("question", "yellow"),
    "archived": ("archived", "dim"),
    "pinned": ("pinned", "cyan"),
}
_AGES = (("y", 365 * 86400), ("d", 86400), ("h", 3600), ("m", 60))
_PROJECT_WIDTH = 14


def print_sessions(entries: Sequence[dict[str, Any]], *, with_project: bool) -> None:
    """`entries` are described sessions, perhaps grouped."""
    columns = [
        [(entry["id"], "yellow") for entry in entries],
        [(age(entry["updated_at"]), "dim") for entry in entries],
        [(entry["mode"], "dim") for entry in entries],
        [(_project(entry) if with_project else "", "dim") for entry in entries],
        [_state(entry) for entry in entries],
        [_outcome(entry) for entry in entries],
    ]
    sized = [(column, max(len(text) for text, _ in column)) for column in columns]
    sized = [(column, width) for column, width in sized if width]
    room = _width() - sum(width + 2 for _, width in sized)
    lines: list[str] = []
    for group, rows in groupby(enumerate(entries), key=lambda row: row[1].get("group")):
        if group:
            lines += ([""] if lines else []) + [_paint(group, "bold")]
        for row, entry in rows:
            cells = [_paint(column[row][0].ljust(width), column[row][1]) for column, width in sized]
            lines.append("  ".join([*cells, _fitted(entry["title"], room)]))
    sys.stdout.write("\n".join(lines) + "\n")


def print_hits(hits: Sequence[Hit], matches: Mapping[str, int]) -> None:
    """`matches` counts each session's, where a hit stands for all of them."""
    paragraphs = []
    for hit in hits:
        place = f"#{hit.message} {hit.role}"
        if more := matches.get(hit.session_id, 1) - 1:
            place += f", and {more:,} more"
        title = _fitted(hit.title, _width() - len(hit.session_id) - len(place) - 4)
        cells = (_paint(hit.session_id, "yellow"), _paint(title, "bold"), _paint(place, "dim"))
        snippet = textwrap.wrap(printable(hit.snippet), _width() - 2)
        paragraphs.append("\n  ".join(["  ".join(cells), *snippet]))
    sys.stdout.write("\n\n".join(paragraphs) + "\n")


def _state(entry: dict[str, Any]) -> tuple[str, str]:
    is_just_pinned = entry["status"] == "idle" and entry["pinned"]
    return _STATES.get("pinned" if is_just_pinned else entry["status"], ("", "dim"))


def _outcome(entry: dict[str, Any]) -> tuple[str, str]:
    outcome = entry["outcome"] if entry["status"] in ("idle", "archived") else None
    return outcome or "", "dim" if outcome == "done" else "red"


def _project(entry: dict[str, Any]) -> str:
    return _fitted(os.path.basename(entry["workspace"]), _PROJECT_WIDTH)


def age(moment: str) -> str:
    seconds = int((datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds())
    return next((f"{seconds // size}{unit} ago" for unit, size in _AGES if seconds >= size), "now")


def _width() -> int:
    return max(shutil.get_terminal_size().columns, 40)


def _fitted(text: str, width: int) -> str:
    return one_line(printable(text), max(width, 10))


def _paint(text: str, colour: str) -> str:
    return paint(text, colour, sys.stdout)
