"""Telling what a restore or an undo did, or why it did nothing."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kodik_cli.runtime.restore import RefusedError, RestoreReport
from kodik_cli.text import some_of
from kodik_cli.tree.state import ABSENT, display
from kodik_cli.ui.output import Output
from kodik_cli.workspace.git.query import commit_since

_NOT_COVERED = "Not covered by the checkpoint: {}."


class RestorePrinter:
    def __init__(self, report: RestoreReport, root: Path, output: Output) -> None:
        self._report, self._root, self._output = report, root, output
        self._restored: list[str] = []
        self._deleted: list[str] = []
        steps = [step for step in report.plan.steps if step.role != "cache"]
        parents = {step.path.rpartition("/")[0] for step in steps}
        for path, before, after, *_ in steps:
            is_folder = (before if after == ABSENT else after).kind == "folder"
            # A folder that comes or goes with its files needs no line of its own.
            if not (is_folder and path in parents and ABSENT in (before, after)):
                name = display(path, root) + ("/" if is_folder and path != str(root) else "")
                (self._deleted if after == ABSENT else self._restored).append(name)
        self._conflicts = {display(p, root): reason for p, reason in report.plan.conflicts.items()}
        self._not_covered = self._names(report.plan.not_covered)
        self.data: dict[str, Any] = {
            "checkpoint": report.checkpoint and report.checkpoint.id,
            "restored": self._restored,
            "deleted": self._deleted,
            "conflicts": list(self._conflicts),
            "not_covered": self._not_covered,
            "unrecorded": report.unrecorded,
            "message": report.checkpoint and report.checkpoint.prompt.typed,
        }

    def show_preview(self) -> None:
        rows = [
            *(("restore", name, "") for name in self._restored),
            *(("delete", name, "") for name in self._deleted),
            *(("conflict", name, reason) for name, reason in self._conflicts.items()),
            *(("not covered", name, "") for name in self._not_covered),
        ]
        self._output.table(self.data, ("action", "path", "why"), rows)
        self._warn({})

    def tell_done(self, chat: str) -> None:
        """`chat` is a sentence on what became of the conversation."""
        files = _sentences({"Restored {}.": self._restored, "Deleted {}.": self._deleted})
        self._output.note("\n".join([*(files or ["No file was changed."]), chat]))
        checkpoint = self._report.checkpoint
        commit = files and checkpoint and commit_since(self._root, checkpoint.record.created_at)
        warnings = {
            "The commit {} stays, since a restore changes only the files. "
            "`git status` shows how they now differ from it.": [commit] if commit else [],
            "Overwrote {}. `kodik checkpoint undo` brings that back.": list(self._conflicts),
            "The disk was too full for a copy of {}, so `kodik checkpoint undo` cannot bring "
            "that back.": self._names(self._report.plan.discarded),
            _NOT_COVERED: self._not_covered,
        }
        self._warn(warnings)

    def warn_about_patch(self) -> None:
        outside = [name for name in (*self._restored, *self._deleted) if name.startswith("/")]
        withheld, obstacles = map(self._names, (self._report.withheld, self._report.plan.obstacles))
        warnings = {
            "No patch can hold the change to {}.": [*outside, *obstacles],
            "Left out as secret, denied, too large or git's own: {}.": withheld,
            "May hold work that is not the session's: {}.": list(self._conflicts),
            _NOT_COVERED: self._not_covered,
        }
        self._warn(warnings)

    def refuse(self, error: RefusedError) -> int:
        """A failure like any other, whose JSON also lists the conflicts."""
        return self._output.failed(error, **self.data | {"restored": [], "deleted": []})

    def _names(self, paths: Iterable[str]) -> list[str]:
        return [display(path, self._root) for path in paths]

    def _warn(self, warnings: dict[str, list[str]]) -> None:
        for sentence in _sentences(warnings):
            self._output.warn(sentence)
        if self._report.unrecorded:
            self._output.warn(self._report.gap)


def _sentences(lists: dict[str, list[str]]) -> list[str]:
    """Return the sentences that have something to name."""
    return [sentence.format(some_of(names)) for sentence, names in lists.items() if names]
