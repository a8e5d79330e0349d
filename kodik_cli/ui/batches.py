"""A batch for people: its progress while it runs, and its report."""

import re
import sys
import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

from kodik_cli.agent.meter import Meter
from kodik_cli.batches.store import GOOD, Item, State
from kodik_cli.events import CallBegan, Event, Notice
from kodik_cli.messages import Usage
from kodik_cli.text import one_line, printable, some_of
from kodik_cli.ui.output import Output, is_terminal
from kodik_cli.ui.renderers import dollars

if TYPE_CHECKING:
    from rich.text import Text


def summary(counts: Mapping[State, int], usage: Usage) -> str:
    states = [f"{counts[state]:,} {state}" for state in get_args(State) if counts.get(state)]
    return " · ".join(filter(None, (", ".join(states) or "no tasks", spending(usage))))


def spending(usage: Usage) -> str:
    tokens = usage.input_tokens + usage.output_tokens
    return dollars(usage.cost) if usage.cost else f"{tokens:,} tokens" if tokens else ""


def show_report(output: Output, report: dict[str, Any]) -> None:
    header = ["task", "state", "session", "cost", "branch", "files or reason"]
    rows = [
        [
            *(item["id"], item["state"], item["session_id"] or "", spending(item["usage"])),
            *(item["branch"] or "", item["reason"] or some_of(item["changed_files"], 5)),
        ]
        for item in report["items"]
    ]
    if is_terminal(sys.stdout):
        used = [column for column in range(len(header)) if any(row[column] for row in rows)]
        header, *rows = ([row[column] for column in used] for row in (header, *rows))
    output.table(report, header, rows)
    sys.stdout.flush()
    output.note(f"{report['name']}: {summary(report['counts'], report['usage'])}")
    if report["reason"]:
        output.warn(report["reason"])
    elif report["counts"]["pending"] and not report["running"]:
        output.note("It is not running. The same command goes on from here.")
    if report["counts"]["failed"] and not report["running"]:
        output.note("See a task's work with `kodik attempt diff last -s SESSION`.")
        output.note(f"Run the failed tasks again with `kodik batch retry {report['name']}`.")


class BatchProgress:
    """Prints a line as each task ends. A terminal also shows what the running ones are doing."""

    def __init__(self, output: Output) -> None:
        self._output, self._lock = output, threading.RLock()
        self._states: dict[str, State] = {}
        self._meter: Meter | None = None
        # By the id of each running task.
        self._activities: dict[str, str] = {}
        self._warned: set[str] = set()
        self._region = None
        if is_terminal(sys.stderr) and not output.quiet:
            from kodik_cli.ui.documents import make_console
            from kodik_cli.ui.scrollback import LiveRegion

            self._region = LiveRegion(make_console(sys.stderr), self._rows, self._lock)

    def begin(self, items: dict[str, Item], meter: Meter) -> None:
        with self._lock:
            self._states = {name: item.state for name, item in items.items()}
            self._meter = meter
            if set(self._states.values()) - {"pending"}:
                self._say(f"Going on from {summary(Counter(self._states.values()), meter.usage)}.")
            if self._region:
                self._region.start()

    def change(self, name: str, item: Item) -> None:
        with self._lock:
            self._states[name] = item.state
            self._activities.pop(name, None)
            if item.state == "running":
                self._activities[name] = "Copying the workspace"
            elif item.state != "pending":
                detail = item.reason or item.branch or some_of(item.changed_files, 5)
                mark = "✓" if item.state in GOOD else "✗"
                self._say(f"{mark} {name} {item.state}{detail and ': '}{detail}")

    def emit(self, event: Event, name: str = "") -> None:
        with self._lock:
            match event:
                case CallBegan(title=doing) | Notice(doing, "retry") if name in self._activities:
                    self._activities[name] = doing
                case Notice(text, "warning") if text not in self._warned:
                    self._warned.add(text)
                    # A task's own line says how it ended, and the report how to see its work.
                    if not re.search("`kodik attempt | is unverified: ", text):
                        self._say(f"{name}: {text}" if name else text, is_warning=True)

    def close(self) -> None:
        if self._region:
            with suppress(OSError):
                self._region.stop()

    def _say(self, text: str, *, is_warning: bool = False) -> None:
        # The work goes on when nobody reads any more.
        with suppress(OSError):
            if self._region:
                self._region.erase()
            (self._output.warn if is_warning else self._output.note)(text)
            if self._region:
                self._region.restore()

    def _rows(self) -> "list[Text]":
        from rich.text import Text

        rows = [
            Text.assemble((f"  {name}  ", "cyan"), (printable(one_line(doing, 200)), "dim"))
            for name, doing in self._activities.items()
        ]
        usage = self._meter.usage if self._meter else Usage()
        return [*rows, Text(summary(Counter(self._states.values()), usage))]
