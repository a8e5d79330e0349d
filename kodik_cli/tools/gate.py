"""What stands between a declared effect and the world: approval, then a checkpoint.

A turn has one gate, which its sub-agents share. The parts are imported when a call first needs
them, since many turns make none.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kodik_cli.cancel import CancelToken
from kodik_cli.editing.residue import clear_residue
from kodik_cli.errors import ToolError
from kodik_cli.events import Emit, Notice
from kodik_cli.options import Permissions
from kodik_cli.permissions.grants import in_force
from kodik_cli.ports import ApprovalRequest, Approve, CallInfo, Effects, Grant, Offer
from kodik_cli.providers.keys import secret_variables
from kodik_cli.sessions.state import TurnLog
from kodik_cli.sessions.store import new_id
from kodik_cli.tools.context import Environment
from kodik_cli.tools.tracking import ChangeTracker
from kodik_cli.values import value
from kodik_cli.workspace.scratch import TMP, Scratch

if TYPE_CHECKING:
    from kodik_cli.checkpoints.protected import Protection
    from kodik_cli.jobs.jobs import Jobs
    from kodik_cli.permissions.policy import Policy
    from kodik_cli.permissions.verdict import Verdict
    from kodik_cli.sandbox.backend import Sandbox
    from kodik_cli.workspace.generated import Role


class DeniedError(ToolError):
    """The user has been told already, or said so themselves."""


@value
class Ruling:
    """What the user's hooks say of a call."""

    # As `--yes` would: a block still asks, and a refusal stands.
    approves: bool = False
    # Why a person must be asked, whatever else allows the call.
    asks: str = ""


NO_RULING = Ruling()


class Gate:
    def __init__(
        self,
        env: Environment,
        log: TurnLog,
        permissions: Permissions,
        also_readable: Sequence[Path],
        approve: Approve,
        cancel: CancelToken,
        emit: Emit,
    ) -> None:
        self._env, self._log, self._approve, self._emit = env, log, approve, emit
        self._files = env.profile.task_files(log.session.session_id)
        self._also_readable = also_readable
        # Those in force. What the user grants during the turn joins them.
        self.permissions = in_force(
            permissions, env.settings, env.workspace.root, log.state.remembered
        )
        self._lock = threading.RLock()
        self._jobs: Jobs | None = None
        self._offered: set[Grant] = set()
        self._scratch_edits: set[Path] = set()
        self._known_files = set(log.state.read_hashes)
        self.protection = self._protect() if permissions.protect or env.settings.protect else None
        self.changes = ChangeTracker(
            env, log, self.protection, self.backend, self._writable, self._is_busy, cancel, emit
        )
        # Actions that needed an approval which nobody could give.
        self.denied: list[dict[str, str]] = []
        env.workspace.scratch = self.scratch
        clear_residue(env.workspace, env.profile.write_logs, cancel, emit)

    def authorize(
        self, call: CallInfo, effects: Effects, diff: Callable[[], str], ruling: Ruling = NO_RULING
    ) -> None:
        if effects.offer:
            self._offer(call, effects.offer)
        if self.protection:
            self.protection.refuse(effects.writes)
        if not any((effects.reads, effects.may_write, effects.unknown, effects.url, ruling.asks)):
            return
        with self._log.lock:
            verdict = self._judge(call, effects, ruling)
            if verdict.action == "allow":
                return
            if verdict.action == "refuse":
                raise ToolError(f"Refused: {verdict.reason}")
            detail = effects.typed or effects.command or effects.url or diff()
            request = ApprovalRequest(
                new_id(), call, verdict.reason, detail, bool(verdict.remember), verdict.grants
            )
            decision = self._approve(request, verdict.remember)
            if decision and decision.grant:
                self._widen(decision.grant)
        if decision is None:
            self.note_denial(call, verdict.reason)
            self._emit(request.event("denied"))
            self._emit(Notice(f"Denied: {call.title}\n{verdict.reason} {verdict.flag}", "warning"))
            raise DeniedError(
                f"Denied: this needs the user's approval, and nobody is there. {verdict.reason} "
                "Do what you can without it, and say in your answer what was left undone."
            )
        if decision.answer == "no":
            advice = decision.instruction or "Do not try it again, or in another way."
            raise DeniedError(f"The user said no to this. {advice}")

    def confirm(self, call: CallInfo, reason: str, detail: str) -> bool:
        """Ask the person for a consent that no setting gives, and that is not remembered."""
        with self._log.lock:
            decision = self._approve(ApprovalRequest(new_id(), call, reason, detail, False, ()), ())
        return decision is not None and decision.answer != "no"

    def asks(self, call: CallInfo, effects: Effects, ruling: Ruling) -> bool:
        with self._log.lock:
            return self._judge(call, effects, ruling).action == "ask"

    def note_denial(self, call: CallInfo, reason: str) -> None:
        self.denied.append({"tool": call.tool, "summary": call.title, "reason": reason})

    @contextmanager
    def checkpoint(self, effects: Effects) -> Iterator[None]:
        writes = [path for path in effects.writes if not self.scratch().contains(path)]
        self._scratch_edits.update(set(effects.writes).difference(writes))
        self._known_files.update(map(str, (*effects.reads, *writes)))
        if origin := self._env.profile.origin:
            workspace = self._env.workspace
            origin.log_edits(map(workspace.display, filter(workspace.contains, writes)))
        observes = effects.command or effects.unknown or (effects.awaits_command and self._jobs)
        with self.changes.recording(effects, writes, observes=bool(observes)):
            yield

    def jobs(self) -> "Jobs":
        from kodik_cli.jobs.jobs import Jobs

        with self._lock:
            self._jobs = self._jobs or Jobs(
                self._env.workspace,
                self._env.profile,
                sandboxed=self.backend() is not None,
                hidden_variables=secret_variables(self._env.settings),
                output_directory=self._files,
                temporary=self.scratch().folder,
                known_files=self._known_files,
                read_only=self.changes.read_only(),
                emit=self._emit,
                **self._openings(),
            )
            return self._jobs

    def kept(self) -> list[dict[str, str]]:
        jobs = self._jobs.kept() if self._jobs else []
        return [{"terminal_id": job.id, "command": job.command} for job in jobs]

    def had_background_commands(self) -> bool:
        return self._jobs is not None and self._jobs.had_background

    def runs_commands(self) -> bool:
        """Tell whether a command such as a test run could start with nobody there to approve it."""
        settings, permissions = self._env.settings, self.permissions
        if permissions.yes or permissions.allow or settings.allow:
            return True
        return self.backend() is not None and settings.approve == "auto"

    def uncopied(self) -> dict[Path, "Role | None"]:
        return self.changes.uncopied()

    def keeps_checkpoints(self) -> bool:
        return self._env.settings.checkpoints and self._log.session.database.is_on_disk

    def serves(self, port: int) -> bool:
        return bool(self.jobs().listeners(port))

    def scratch(self) -> Scratch:
        return self._scratch

    def backend(self) -> "type[Sandbox] | None":
        from kodik_cli.sandbox.choice import detect_backend

        wanted = self._env.settings.sandbox and not self.permissions.no_sandbox
        return detect_backend() if wanted else None

    def close(self, *, delivers: bool = True) -> None:
        if self._jobs:
            self._jobs.close()
        try:
            typed = "".join(self._log.state.typed[-1:])
            if delivers and ("/tmp/" in typed or self._scratch_edits):
                self._deliver(typed)
        finally:
            self.changes.finish()

    def _deliver(self, message: str) -> None:
        """To name a path in /tmp is to ask for it, and `--yes` approves what was edited there."""
        scratch, yes = self.scratch(), self.permissions.yes
        # An attempt may not be the one that is chosen.
        named = () if self._env.profile.origin else scratch.named_in(message)
        files = [*named, *(sorted(self._scratch_edits) if yes else ())]
        for problem in scratch.deliver(
            files,
            lambda target: self.checkpoint(Effects(writes=(target,))),
            replaces=yes or self.keeps_checkpoints(),
        ):
            self._emit(Notice(problem, "warning"))

    def _judge(self, call: CallInfo, effects: Effects, ruling: Ruling) -> "Verdict":
        from kodik_cli.permissions.verdict import ONLY_A_PERSON, Verdict

        state = self._log.state
        verdict = self._policy.judge(
            effects,
            tool=call.tool,
            readable=self._readable(),
            remembered=state.remembered,
            user_text="\n".join(state.typed) if effects.url else "",
        )
        is_final = verdict.action == "refuse" or (verdict.action == "ask" and not verdict.remember)
        if ruling.asks and not is_final:
            return Verdict("ask", f"{ruling.asks} {verdict.reason}".strip(), ONLY_A_PERSON)
        return Verdict("allow") if ruling.approves and not is_final else verdict

    def _protect(self) -> "Protection":
        from kodik_cli.checkpoints.protected import Protected, Protection

        protected = Protected.of(self.permissions.protect, self._env.settings)
        return Protection(protected, self._env.workspace, self._emit)

    def _is_busy(self) -> bool:
        return self._jobs is not None and self._jobs.running()

    def _offer(self, call: CallInfo, offer: Offer) -> None:
        first = offer.grants[0]
        with self._log.lock:
            if not self.permissions.yes and first not in self._offered:
                self._offered.add(first)
                call = replace(call, title=f"For this turn, {first.label}")
                request = ApprovalRequest(new_id(), call, offer.reason, "", False, offer.grants)
                decision = self._approve(request, ())
                if decision and decision.answer != "no":
                    self._widen(decision.grant or first)

    def _widen(self, grant: Grant) -> None:
        env, keys = self._env, {grant.key, *self._log.state.remembered}
        self.permissions = in_force(self.permissions, env.settings, env.workspace.root, keys)
        vars(self).pop("_policy", None)
        if self._jobs:
            self._jobs.setup = self._jobs.setup._replace(**self._openings())

    def _openings(self) -> dict[str, Any]:
        """Return the fields of the commands' `JobSetup` that a grant can widen."""
        return {
            "readable": [*self._readable(), *map(Path, self.permissions.allow_read)],
            "writable": self._writable(),
            "network": self.permissions.network,
            "hosts": self.permissions.allow_host,
        }

    def _readable(self) -> list[Path]:
        granted = (self._env.workspace.root / target for target in self._log.state.granted)
        return [self._files, *self._also_readable, *granted]

    def _writable(self) -> list[Path]:
        return [Path(folder) for folder in self.permissions.allow_write]

    @cached_property
    def _scratch(self) -> Scratch:
        def is_tmp() -> bool:
            return Path(os.path.realpath(TMP)) not in self._writable() and bool(self.backend())

        folder = self._env.profile.scratch(self._log.session.session_id)
        return Scratch(folder, self._env.workspace.root, is_tmp)

    @cached_property
    def _policy(self) -> "Policy":
        from kodik_cli.permissions.policy import Policy

        env = self._env
        return Policy(env.workspace, env.profile, env.settings, self.permissions, self)
