"""Telling what a restore or an undo did, or why it did nothing."""

from pathlib import Path
from typing import Any

from kodik_cli.runtime.restore import RefusedError, RestoreReport
from kodik_cli.text import some_of
from kodik_cli.tree.state import ABSENT, display
from kodik_cli.ui.output import Output
from kodik_cli.workspace.git.query import commit_since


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
        self._not_covered = [display(path, root) for path in report.plan.not_covered]
        self._withheld = [display(path, root) for path in report.withheld]
        self._discarded = [display(path, root) for path in report.plan.discarded]
        self._obstacles = [display(path, root) for path in report.plan.obstacles]

    @property
    def data(self) -> dict[str, Any]:
        checkpoint = self._report.checkpoint
        return {
            "checkpoint": checkpoint and checkpoint.id,
            "restored": self._restored,
            "deleted": self._deleted,
            "conflicts": list(self._conflicts),
            "not_covered": self._not_covered,
            "unrecorded": self._report.unrecorded,
            "message": checkpoint and checkpoint.prompt.typed,
        }

    def show_preview(self) -> None:
        rows = [
            *(("restore", name, "") for name in self._restored),
            *(("delete", name, "") for name in self._deleted),
            *(("conflict", name, reason) for name, reason in self._conflicts.items()),
            *(("not covered", name, "") for name in self._not_covered),
        ]
        self._output.table(self.data, ("action", "path", "why"), rows)
        self._warn_of_unrecorded()

    def tell_done(self, chat: str) -> None:
        """`chat` is a sentence on what became of the conversation."""
        files = [
            f"{verb} {some_of(names)}."
            for verb, names in (("Restored", self._restored), ("Deleted", self._deleted))
            if names
        ]
        self._output.note("\n".join([*(files or ["No file was changed."]), chat]))
        checkpoint = self._report.checkpoint
        commit = files and checkpoint and commit_since(self._root, checkpoint.record.created_at)
        if commit:
            self._output.warn(
                f"The commit {commit} stays, since a restore changes only the files. "
                "`git status` shows how they now differ from it."
            )
        if self._conflicts:
            self._output.warn(
                f"Overwrote {some_of(self._conflicts)}. `kodik checkpoint undo` brings that back."
            )
        if self._discarded:
            self._output.warn(
                f"The disk was too full for a copy of {some_of(self._discarded)}, "
                "so `kodik checkpoint undo` cannot bring that back."
            )
        self._warn_of_gaps()

    def _warn_of_gaps(self) -> None:
        if self._not_covered:
            self._output.warn(f"Not covered by the checkpoint: {some_of(self._not_covered)}.")
        self._warn_of_unrecorded()

    def warn_about_patch(self) -> None:
        outside = [name for name in (*self._restored, *self._deleted) if name.startswith("/")]
        if left_out := [*outside, *self._obstacles]:
            self._output.warn(f"No patch can hold the change to {some_of(left_out)}.")
        if self._withheld:
            self._output.warn(
                f"Left out as secret, denied, too large or git's own: {some_of(self._withheld)}."
            )
        if self._conflicts:
            self._output.warn(
                f"May hold work that is not the session's: {some_of(self._conflicts)}."
            )
        self._warn_of_gaps()

    def refuse(self, error: RefusedError) -> int:
        """A failure like any other, whose JSON also lists the conflicts."""
        message = str(error)
        self._output.error(message)
        if self._output.json:
            failure = {"status": "failed", "error": {"code": error.code, "message": message}}
            self._output.write_json(self.data | {"restored": [], "deleted": []} | failure)
        return error.exit_code

    def _warn_of_unrecorded(self) -> None:
        if self._report.unrecorded:
            self._output.warn(self._report.gap)
