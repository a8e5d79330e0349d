"""Whether a call runs unasked, needs a person's approval, or is refused."""

import shlex
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.options import Permissions
from kodik_cli.permissions.verdict import ONLY_A_PERSON, YES, PathRules, TurnFacts, Verdict, yes_or
from kodik_cli.ports import Effects
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.permissions.commands import CommandRules

_MAX_REASONS = 3


class Policy:
    def __init__(
        self,
        workspace: Workspace,
        profile: Profile,
        settings: Settings,
        permissions: Permissions,
        facts: TurnFacts,
    ) -> None:
        self._workspace = workspace
        self._paths = PathRules(workspace, profile, settings, permissions)
        self._settings = settings
        self._permissions = permissions
        self._facts = facts

    def judge(
        self,
        effects: Effects,
        *,
        tool: str = "",
        readable: Collection[Path],
        remembered: Collection[str],
        user_text: str,
    ) -> Verdict:
        objections = [
            objection
            for objection in self._objections(effects, tool, readable, user_text)
            if objection and not self._is_approved(objection, remembered)
        ]
        if not objections:
            return Verdict("allow")
        for objection in objections:
            if objection.action == "refuse":
                return objection
        reasons = list(dict.fromkeys(objection.reason for objection in objections))
        reason = " ".join(reasons[:_MAX_REASONS])
        if len(reasons) > _MAX_REASONS:
            reason += f" There are {len(reasons) - _MAX_REASONS} more reasons."
        if not all(objection.remember for objection in objections):
            return Verdict("ask", reason, ONLY_A_PERSON)
        flags = {objection.flag for objection in objections}
        keys = dict.fromkeys(key for objection in objections for key in objection.remember)
        grants = dict.fromkeys(grant for objection in objections for grant in objection.grants)
        flag = flags.pop() if len(flags) == 1 else YES
        return Verdict("ask", reason, flag, tuple(keys), tuple(grants)[:_MAX_REASONS])

    def _is_approved(self, objection: Verdict, remembered: Collection[str]) -> bool:
        # Refusals and blocks have no keys, so nothing approves them in advance.
        return bool(objection.remember) and (
            self._permissions.yes or all(key in remembered for key in objection.remember)
        )

    def _objections(
        self, effects: Effects, tool: str, readable: Collection[Path], user_text: str
    ) -> Iterator[Verdict | None]:
        for path in (*effects.reads, *effects.writes):
            if self._workspace.is_denied(path):
                yield self._paths.denied(path)
        for path in filterfalse(self._facts.scratch().contains, effects.reads):
            # Whatever approves an edit outside covers the reading that the edit takes.
            outside = None if path in effects.writes else self._paths.outside(path, readable)
            yield self._paths.private(path, readable) or outside
        for path in filterfalse(self._facts.scratch().contains, effects.writes):
            yield self._paths.guarded(path) or self._paths.edit(path)
        if effects.command is not None:
            yield from self._commands.objections(effects.command, effects, readable)
        if effects.unknown:
            yield self._unknown(tool, effects.full_name or tool)
        if effects.url is not None:
            from kodik_cli.permissions.addresses import judge_fetch

            yield judge_fetch(
                effects.url,
                resolved_private=effects.private_address,
                user_text=user_text,
                allow_host=self._permissions.allow_host,
                serves=self._facts.serves,
            )

    def _unknown(self, tool: str, full_name: str) -> Verdict | None:
        from kodik_cli.permissions.patterns import MCP_PREFIX, tool_pattern

        block = self._settings.block
        if pattern := tool_pattern(tool, block) or tool_pattern(full_name, block):
            return Verdict("ask", f"{tool} is blocked by the pattern {pattern!r}.")
        allow = (*self._settings.allow, *self._permissions.allow)
        # `mcp__git__*` stands for the server's start, which any allowed tool of it implies.
        is_start = tool.endswith("__*") and any(each.startswith(tool[:-1]) for each in allow)
        if is_start or tool_pattern(tool, allow) or tool_pattern(full_name, allow):
            return None
        flag = yes_or(f"--allow {shlex.quote(tool)}") if tool.startswith(MCP_PREFIX) else YES
        return Verdict("ask", f"kodik cannot tell what {tool} does.", flag, (f"tool:{tool}",))

    @cached_property
    def _commands(self) -> "CommandRules":
        from kodik_cli.permissions.commands import CommandRules

        return CommandRules(self._paths, self._facts)
