"""Sessions and search hits on a terminal, one line or paragraph each, with ids left whole."""

import os
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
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
    rows = [_cells(entry, with_project) for entry in entries]
    widths = [max(len(text) for text, _ in column) for column in zip(*rows, strict=True)]
    room, group = _width() - sum(width + 2 for width in widths if width), None
    for entry, row in zip(entries, rows, strict=True):
        if entry.get("group") != group:
            gap, group = "\n" if group else "", entry["group"]
            sys.stdout.write(f"{gap}{_paint(group, 'bold')}\n")
        sized = zip(row, widths, strict=True)
        cells = [_paint(text.ljust(width), colour) for (text, colour), width in sized if width]
        sys.stdout.write("  ".join([*cells, _fitted(entry["title"], room)]) + "\n")


def _cells(entry: dict[str, Any], with_project: bool) -> list[tuple[str, str]]:
    """Return the text and the colour of each column but the title's."""
    status, project = entry["status"], os.path.basename(entry["workspace"])
    outcome = entry["outcome"] if status in ("idle", "archived") else None
    return [
        (entry["id"], "yellow"),
        (age(entry["updated_at"]), "dim"),
        (entry["mode"], "dim"),
        (_fitted(project, _PROJECT_WIDTH) if with_project else "", "dim"),
        _STATES.get("pinned" if status == "idle" and entry["pinned"] else status, ("", "dim")),
        (outcome or "", "dim" if outcome == "done" else "red"),
    ]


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


def age(moment: str) -> str:
    seconds = int((datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds())
    return next((f"{seconds // size}{unit} ago" for unit, size in _AGES if seconds >= size), "now")


def _width() -> int:
    return max(shutil.get_terminal_size().columns, 40)


def _fitted(text: str, width: int) -> str:
    return one_line(printable(text), max(width, 10))


def _paint(text: str, colour: str) -> str:
    return paint(text, colour, sys.stdout)
