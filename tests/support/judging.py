"""Asking the permission policy about effects. Nothing that it judges is ever run."""

from types import SimpleNamespace

from kodik_cli.options import Permissions
from kodik_cli.permissions.policy import Policy
from kodik_cli.ports import Effects
from kodik_cli.profile.settings import Settings
from kodik_cli.sandbox.bubblewrap import Bubblewrap
from kodik_cli.workspace.root import Workspace
from kodik_cli.workspace.scratch import Scratch


class Judge:
    def __init__(
        self, root, profile, *, sandboxed=True, settings=None, uncopied=(), roles=(), **permissions
    ):
        """`sandboxed` is False, True or the back end's class."""
        backend = Bubblewrap if sandboxed is True else sandboxed or None
        facts = SimpleNamespace(
            backend=lambda: backend,
            uncopied=lambda: {root / name: dict(roles).get(name) for name in uncopied},
            scratch=lambda: Scratch(profile.scratch("session"), root, lambda: bool(backend)),
            keeps_checkpoints=lambda: True,
            serves=lambda port: False,
        )
        self._policy = Policy(
            Workspace(root),
            profile,
            Settings(**settings or {}),
            Permissions(**permissions),
            facts,
        )

    def __call__(self, command=None, *, readable=(), remembered=(), user_text="", **effects):
        return self._policy.judge(
            Effects(command=command, **effects),
            readable=readable,
            remembered=remembered,
            user_text=user_text,
        )

    def misjudged(self, commands, action):
        """The commands that get another action, each with the reason."""
        verdicts = {command: self(command) for command in commands}
        return {command: v.reason for command, v in verdicts.items() if v.action != action}
