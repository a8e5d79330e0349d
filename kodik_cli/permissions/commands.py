"""Which commands ask. It goes by what they would do, given what holds them."""

import os
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from kodik_cli.errors import UsageError
from kodik_cli.options import Permissions
from kodik_cli.permissions import git_commands, patterns, removals
from kodik_cli.permissions.blocks import find_block
from kodik_cli.permissions.paths import PathRules
from kodik_cli.permissions.verdict import ALWAYS_ASK, Facts, Hold, Verdict, yes_or
from kodik_cli.ports import Effects
from kodik_cli.profile.settings import Settings
from kodik_cli.shell.operands import named_paths
from kodik_cli.shell.parts import Script
from kodik_cli.shell.script import parse_script
from kodik_cli.text import some_of
from kodik_cli.workspace.ignore import UnreadableDenialsError
from kodik_cli.workspace.root import Workspace


class CommandRules:
    def __init__(
        self,
        workspace: Workspace,
        paths: PathRules,
        settings: Settings,
        permissions: Permissions,
        facts: Facts,
    ) -> None:
        self._workspace = workspace
        self._paths = paths
        self._settings = settings
        self._permissions = permissions
        self._facts = facts
        self._writable = [Path(folder) for folder in permissions.allow_write]
        self._allow = (*settings.allow, *permissions.allow)

    @cached_property
    def _blocks(self) -> tuple[str, ...]:
        """A command can go anywhere in the workspace, so the bans of inner folders count too."""
        from kodik_cli.profile.config import bans_in
        from kodik_cli.workspace.denied import inner_workspaces

        try:
            inner = bans_in(inner_workspaces(self._workspace))
        except UsageError as error:
            raise UnreadableDenialsError(str(error)) from None
        return (*self._settings.block, *inner.get("block", ()))

    def objections(
        self, command: str, effects: Effects, readable: Collection[Path]
    ) -> Iterator[Verdict | None]:
        root, facts = self._workspace.root, self._facts
        # What is typed into a program is read as a command too, since the program may be a shell.
        script = parse_script(effects.typed or command, root)
        program = parse_script(command, root) if effects.typed else script
        whole = git_commands.with_aliases(script, root)
        backend = None if effects.unsandboxed else facts.backend()
        hold = Hold(
            confined=backend is not None,
            mounts=bool(backend and backend.mounts),
            writable=self._writable,
            restorable=lambda: facts.keeps_checkpoints() and not facts.uncopied(),
            is_scratch=lambda path: facts.scratch().contains(facts.scratch().locate(path)),
        )
        if blocked := self._why_blocked(whole, hold):
            yield Verdict("ask", blocked)
        unmatched = patterns.unmatched(program, self._allow, root)
        yield from self._named_paths(whole, hold, readable, is_allowed=unmatched == [])
        if unmatched == [] or self._permissions.yes:
            return
        if hold.confined and not effects.typed:
            yield from git_commands.objections(script, root, unmatched, facts.scratch().locate)
        lost = removals.irreversible(whole, root, self._writable, facts.uncopied)
        if reason := " ".join(
            filter(None, (self._why_lost(lost), self._why_commands_ask(effects)))
        ):
            flag = yes_or(patterns.suggest(unmatched or []))
            kind = "kept " * effects.keep + ("sandboxed" if hold.confined else "unsandboxed")
            verbs = [] if lost or effects.keep else git_commands.verb_keys(unmatched, root)
            keys = tuple(f"{kind} verb:{verb}" for verb in verbs)
            yield Verdict("ask", reason, flag, keys or (f"{kind}:{command.strip()}",))

    def _why_blocked(self, script: Script, hold: Hold) -> str | None:
        if script.too_deep:
            return "The command is blocked: it is nested too deeply to be judged."
        if (pattern := patterns.blocking_pattern(script, self._blocks)) is not None:
            return f"The command is blocked by the pattern {pattern!r}."
        return (
            None if self._permissions.allow_all else find_block(script, self._workspace.root, hold)
        )

    def _named_paths(
        self, script: Script, hold: Hold, readable: Collection[Path], *, is_allowed: bool
    ) -> Iterator[Verdict | None]:
        workspace, scratch = self._workspace, self._facts.scratch()
        for operand in named_paths(script):
            if workspace.is_denied(operand.path):
                yield self._paths.denied(Path(os.path.normpath(operand.path)))
            # A wildcard in a pattern does not stand for a secret; the pattern has to spell it.
            if not operand.opened or (
                is_allowed and any(operand.path.name in p for p in self._allow)
            ):
                continue
            if hold.confined and hold.is_scratch(operand.path):
                continue
            for path in filterfalse(scratch.contains, operand.forms()):
                if not operand.changed:
                    yield self._paths.private(path, readable)
                else:
                    # A new secret file, as from `cp .env.example .env`, replaces and shows nothing.
                    is_new = hold.confined and not os.path.lexists(path)
                    yield self._paths.guarded(path, secrets=not is_new)

    def _why_lost(self, paths: list[Path]) -> str | None:
        if not paths:
            return None
        names = dict.fromkeys(map(self._name_of, paths))
        return f"No checkpoint holds {some_of(names, 3)}, so the command could not be taken back."

    def _name_of(self, path: Path) -> str:
        """The model reads the reason too."""
        if self._workspace.is_denied(path):
            return "a path that .kodikignore denies"
        return "this workspace" if path == self._workspace.root else self._workspace.display(path)

    def _why_commands_ask(self, effects: Effects) -> str | None:
        if effects.keep:
            place = "the machine's network"
            if effects.unsandboxed or not self._facts.backend():
                place += " and with no sandbox"
            return f"The command would run on after the turn, on {place}."
        if not self._facts.backend():
            return "No sandbox holds the command."
        if effects.unsandboxed:
            return "The command would run outside the sandbox."
        return ALWAYS_ASK if self._settings.approve == "always-ask" else None
