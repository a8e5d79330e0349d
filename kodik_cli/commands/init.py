import os
import shlex
from dataclasses import replace
from pathlib import Path

from kodik_cli.commands.base import verb
from kodik_cli.commands.sending import Sending, SessionChoice, draft_for
from kodik_cli.commands.turn_options import WORDS, TurnFlags, turn_options
from kodik_cli.context.rules import OTHER_NAMES, OWN_NAMES
from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.runtime.delivery import SendOptions
from kodik_cli.ui.turn_ui import open_turn_ui

_TASK = """\
Write AGENTS.md in the workspace's root, for coding agents that are new to this project.

Study the project first: its README, manifests, CI files, lint settings, and a little of its code \
and tests. Then write at most 40 lines, with only what an agent would otherwise get wrong or need \
long to find:
- the exact commands to install, build, lint, and run all tests and one test;
- how the code is laid out, where that is not obvious;
- conventions that no tool enforces, and files that are generated or must not be edited.

Write only what the project's files show. Give no general advice, repeat no instructions that you \
already have, and include no secret. Change no other file. If AGENTS.md exists by then, leave it \
as it is."""


class InitCommand(Sending):
    @verb("kodik init", 'kodik init "mention the release steps"')
    def __call__(self, words: list[str] = WORDS, *, flags: TurnFlags) -> int:
        """Have the agent study the project and write a short AGENTS.md.

        The words are added to its task. If the workspace has an AGENTS.md, the exit code is 6 and
        nothing is changed.
        """
        task, check = init_task(self.root)
        options = turn_options(self.options, flags)
        if options.mode not in (None, "code") or options.check:
            raise UsageError(
                "init runs in Code mode with a check of its own: drop --mode and --check."
            )
        target = self.target_for(SessionChoice())
        with open_turn_ui(self.output, self.cancel) as ui:
            draft = draft_for(target, [task + ("\n\n" if words else ""), *words], ui.emit)
            options = replace(options, mode="code", check=check)
            return self.see_off(target, draft, options, SendOptions(), ui)


def init_task(root: Path) -> tuple[str, str]:
    """Return the message and its check."""
    for path in (root / name for name in OWN_NAMES):
        if os.path.lexists(path):
            raise ConflictError(f'{path} exists. To change it, try: kodik ask "update {path.name}"')
    parts, check = [_TASK], "test -s AGENTS.md"
    # An AGENTS.md is read in place of such a file, which has to stay in force.
    if other := next((name for name in OTHER_NAMES if os.path.isfile(root / name)), None):
        parts.append(f"The first line must be exactly `@{other}`, which imports that file.")
        check = f"grep -qF {shlex.quote(f'@{other}')} AGENTS.md"
    return "\n\n".join(parts), check
