"""The commands for work on copies: `run`, `verify` and `attempt`."""

import os
import shlex
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from kodik_cli.agent.result import EXIT_CODES
from kodik_cli.commands import turn_options as turn
from kodik_cli.commands.base import Command, OnSession, argument, option, verb
from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.events import CallBegan, CallEnded, Event
from kodik_cli.isolation.attempts import Attempts
from kodik_cli.messages import Draft
from kodik_cli.profile.disk import size_on_disk
from kodik_cli.runtime.caller import Caller, Program
from kodik_cli.runtime.delivery import Sender, SendOptions
from kodik_cli.runtime.handle import Target
from kodik_cli.text import byte_size, counted, one_line, some_of, tail
from kodik_cli.tree.patch import patch_of
from kodik_cli.ui.output import Output
from kodik_cli.ui.renderers import Renderer, proof_of
from kodik_cli.ui.turn_ui import cancel_on_signals
from kodik_cli.workspace.root import Workspace

NUMBER = argument("ATTEMPT", "An attempt's number, or last.")


class RunCommand(Command):
    @verb(
        "kodik run --check pytest --protect 'tests/**' -- codex exec 'fix the upload'",
        "kodik run --check 'npm test' --commit -- npx some-codemod src/",
        takes_command=True,
    )
    def __call__(
        self,
        command: list[str] = argument("COMMAND", "The program and its arguments."),
        timeout: str | None = turn.TIMEOUT,
        *,
        checking: turn.CheckOptions,
        attempt: turn.AttemptOptions,
        permission: turn.PermissionOptions,
    ) -> int:
        """Run any program on a copy of the workspace, and apply its changes if the check passes.

        It needs no model. Only the workspace is isolated: the program has your home, network, input
        and terminal, and the permissions are those of the check. If it fails or is stopped, your
        files stay as they are. Each attempt has KODIK_ATTEMPT, and from the second on
        KODIK_FEEDBACK names a file with the last failure.
        """
        groups = self.options, checking, attempt, permission
        options = turn.turn_options(*groups, mode="code", timeout=timeout, isolate=True)
        target = Target.start(self.profile, self.database, self.root)
        caller = Caller(Program(tuple(command), {}, uses_stderr=self.output.json))
        # The program draws on the terminal, so kodik keeps no rows of its own there.
        renderer = Renderer(self.output, self.cancel)
        sender = Sender(target, None, self.cancel, renderer, caller=caller)
        with cancel_on_signals(self.cancel):
            draft = Draft(shlex.join(command), str(Path.cwd()))
            [result] = sender.deliver(draft, options, SendOptions())
        self.output.result(result)
        return int(result["exit_code"])


class VerifyCommand(Command):
    @verb(
        "kodik verify --check pytest",
        "kodik verify --check 'npm test' --base origin/main --prove --json",
    )
    def __call__(
        self,
        base: str = option("--base REV", "The commit from before the work.", "HEAD"),
        setup: str | None = turn.SETUP,
        *,
        checking: turn.CheckOptions,
        permission: turn.PermissionOptions,
    ) -> int:
        """Judge the changes since a commit by a check, as an agent's work is judged.

        It needs no model. The check runs on copies, with and without the changes, so the workspace
        stays as it is. Work that is not verified is exit 8.
        """
        from kodik_cli.isolation.verifying import verify_changes

        options = turn.turn_options(checking, permission, setup=setup)
        where = self.profile, self.database, self.root
        emit = partial(_show_check, self.output, quietly=True)
        with cancel_on_signals(self.cancel):
            verdict, problem = verify_changes(*where, base, options, self.cancel, emit)
        receipt = verdict["receipt"]
        if problem and receipt["output"]:
            self.output.note(receipt["output"])
        line = f"Not verified: {problem}." if problem else f"Verified by `{receipt['check']}`."
        self.output.result(verdict, "\n".join([line, *proof_of(receipt)]))
        return EXIT_CODES["unverified" if problem else "done"]


class AttemptCommand(OnSession):
    @cached_property
    def attempts(self) -> Attempts:
        return Attempts(self.profile, self.chosen.id, self.chosen.workspace)

    @verb("kodik attempt list")
    def list_(self) -> None:
        """Show a session's attempts, with their changes and disk space."""
        entries, rows = [], []
        for attempt in self.attempts.all():
            # This seals what a kill has left.
            with suppress(ConflictError), attempt.held(self.cancel, timeout=0):
                pass
            facts, size, state = attempt.facts, size_on_disk(attempt.folder), attempt.state()
            more = {"checkpoint": facts.turn, "state": state, "bytes": size}
            entries.append(vars(attempt.describe()) | more)
            status = "verified" if facts.verified else facts.status
            files = one_line(" ".join(facts.changed_files), 60)
            rows.append((attempt.number, facts.model, status, state, byte_size(size), files))
        self.output.table(entries, ("number", "model", "status", "state", "size", "files"), rows)

    @verb("kodik attempt diff 1", "kodik attempt diff 1 | git -C ../other apply")
    def diff(self, number: str = NUMBER) -> None:
        """Print an attempt's changes as a patch that `git apply` takes."""
        with self.attempts.find(number).held(self.cancel) as attempt:
            facts = attempt.facts
            # Another clone has none of the ignored files.
            changes = [change for change in attempt.changes() if change.path not in facts.ignored]
            with attempt.open_store() as store:
                patch, private = patch_of(changes, Workspace(self.chosen.workspace), store)
        withheld = [path for path in facts.changed_files if path in (*facts.ignored, *private)]
        data = {**vars(attempt.describe()), "withheld": withheld, "patch": os.fsdecode(patch)}
        self.output.patch(data, patch)
        if names := some_of(withheld):
            self.output.warn(f"The patch leaves out the ignored, secret or denied {names}.")

    @verb("kodik attempt apply 2", "kodik attempt apply last --no-check")
    def apply(
        self,
        number: str = NUMBER,
        no_check: bool = option("--no-check", "Do not run the check again."),
        *,
        checking: turn.CheckOptions,
    ) -> None:
        """Merge an attempt into the workspace, all or none, as one checkpoint.

        If the attempt passed its check and the workspace has changed since, the check runs on the
        merged result first. A clash is exit 6 and a failed check is exit 8, with nothing changed.
        With --check or one of its options, the attempt is judged anew, whatever it has passed.
        """
        from kodik_cli.isolation.applying import apply_by_hand

        session, attempt, anew = self.chosen, self.attempts.find(number), None
        handle, emit = self.handle_of(session), partial(_show_check, self.output)
        if checking != turn.CheckOptions():
            given, old = turn.turn_options(checking), attempt.facts.options
            anew = replace(old, check=given.check or old.check, proof=given.proof)
            if no_check:
                raise UsageError("--no-check goes with no option of a check.")
            if not anew.check:
                raise UsageError("The attempt has no check, so give one with --check.")
        with cancel_on_signals(cancel := self.cancel):
            result = apply_by_hand(
                handle, session.workspace, attempt, cancel, emit, checks=not no_check, anew=anew
            )
        files = result.changed_files
        data = {**vars(attempt.describe()), "checkpoint": result.checkpoint, "changed_files": files}
        self.output.result(data | {"left_behind": attempt.facts.left_behind}, "\n".join(files))
        self.output.note(
            f"Changed {counted(len(files), 'file')}. To take it back: "
            f"kodik checkpoint restore {result.checkpoint} -s {session.id}"
        )

    @verb("kodik attempt drop 1", "kodik attempt drop 1 2 3")
    def drop(self, numbers: list[str] = argument("ATTEMPT", "Numbers, or last.")) -> None:
        """Remove attempts for good. What was applied stays in the workspace."""
        found = {each.number: each for each in map(self.attempts.find, numbers)}
        for attempt in found.values():
            with attempt.held(self.cancel, seals=False):
                attempt.drop()
        self.output.result({"dropped": list(found)})


def _show_check(output: Output, event: Event, *, quietly: bool = False) -> None:
    """Show an event of a check that runs outside a turn, and what a failed one printed."""
    if isinstance(event, CallBegan):
        output.note(f"• {event.title}")
    elif isinstance(event, CallEnded) and not (event.ok or quietly):
        output.note(tail(event.content, 2000))
    else:
        output.emit(event)
