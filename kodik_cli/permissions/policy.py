"""Whether a call runs unasked, needs a person's approval, or is refused."""

import shlex
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

from kodik_cli.permissions.verdict import ONLY_A_PERSON, YES, PathRules, Verdict, yes_or
from kodik_cli.ports import Effects

if TYPE_CHECKING:
    from kodik_cli.permissions.commands import CommandRules

_MAX_REASONS = 3


class Policy(PathRules):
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
        if refusal := next((each for each in objections if each.action == "refuse"), None):
            return refusal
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
            self.permissions.yes or all(key in remembered for key in objection.remember)
        )

    def _objections(
        self, effects: Effects, tool: str, readable: Collection[Path], user_text: str
    ) -> Iterator[Verdict | None]:
        paths = (*effects.reads, *effects.writes)
        yield from map(self.denied, filter(self.workspace.is_denied, paths))
        for path in filterfalse(self.facts.scratch().contains, effects.reads):
            # Whatever approves an edit outside covers the reading that the edit takes.
            outside = None if path in effects.writes else self.outside(path, readable)
            yield self.private(path, readable) or outside
        for path in filterfalse(self.facts.scratch().contains, effects.writes):
            yield self.guarded(path) or self.edit(path)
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
                allow_host=self.permissions.allow_host,
                serves=self.facts.serves,
            )

    def _unknown(self, tool: str, full_name: str) -> Verdict | None:
        from kodik_cli.permissions.patterns import MCP_PREFIX, tool_pattern

        if pattern := tool_pattern((tool, full_name), self.settings.block):
            return Verdict("ask", f"{tool} is blocked by the pattern {pattern!r}.")
        # `mcp__git__*` stands for the server's start, which any allowed tool of it implies.
        is_start = tool.endswith("__*") and any(each.startswith(tool[:-1]) for each in self.allow)
        if is_start or tool_pattern((tool, full_name), self.allow):
            return None
        flag = yes_or(f"--allow {shlex.quote(tool)}") if tool.startswith(MCP_PREFIX) else YES
        return Verdict("ask", f"kodik cannot tell what {tool} does.", flag, (f"tool:{tool}",))

    @cached_property
    def _commands(self) -> "CommandRules":
        from kodik_cli.permissions.commands import CommandRules

        return CommandRules(
            self.workspace, self.profile, self.settings, self.permissions, self.facts
        )
