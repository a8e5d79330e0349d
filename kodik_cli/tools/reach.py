"""How far a turn's tools and commands reach: the sandbox, /tmp, and what the user has granted."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kodik_cli.options import Permissions
from kodik_cli.permissions.grants import in_force
from kodik_cli.ports import Grant
from kodik_cli.sessions.state import TurnLog
from kodik_cli.tools.context import Environment
from kodik_cli.workspace.scratch import TMP, Scratch

if TYPE_CHECKING:
    from kodik_cli.sandbox.backend import Sandbox


class Reach:
    def __init__(self, env: Environment, log: TurnLog, options: Permissions) -> None:
        self._env = env
        self._log = log
        self._options = options
        # Some hold for this turn alone, and so are not in the log.
        self._granted: set[str] = set()
        self.permissions = self._in_force()
        folder = env.profile.scratch(log.session.session_id)
        self.scratch = Scratch(folder, env.workspace.root, self._has_own_tmp)

    @property
    def writable(self) -> list[Path]:
        return [Path(folder) for folder in self.permissions.allow_write]

    def backend(self) -> "type[Sandbox] | None":
        from kodik_cli.sandbox.choice import detect_backend

        wanted = self._env.settings.sandbox and not self._options.no_sandbox
        return detect_backend() if wanted else None

    def openings(self) -> dict[str, Any]:
        """The fields of the commands' `Setup` that a grant can widen."""
        granted = self.permissions
        return {"network": granted.network, "writable": self.writable, "hosts": granted.allow_host}

    def grant(self, grant: Grant) -> None:
        self._granted.add(grant.key)
        self.permissions = self._in_force()

    def _has_own_tmp(self) -> bool:
        return Path(os.path.realpath(TMP)) not in self.writable and self.backend() is not None

    def _in_force(self) -> Permissions:
        env, answers = self._env, self._granted | self._log.state.remembered
        return in_force(self._options, env.settings, env.workspace.root, answers)
