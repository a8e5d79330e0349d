import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import (
    AgentOptions,
    AttemptOptions,
    BudgetOptions,
    CheckOptions,
    OutcomeOptions,
    PermissionOptions,
    TurnFlags,
    turn_options,
)
from kodik_cli.messages import Draft
from kodik_cli.runtime.caller import Caller, Program
from kodik_cli.runtime.delivery import Sender, SendOptions
from kodik_cli.runtime.handle import Target
from kodik_cli.ui.renderers import Renderer
from kodik_cli.ui.turn_ui import cancel_on_signals

verbs = Verbs()


@verbs.add(
    "",
    "kodik run --check pytest --protect 'tests/**' -- codex exec 'fix the upload'",
    "kodik run --check 'npm test' --commit -- npx some-codemod src/",
    takes_command=True,
)
def run(
    invocation: Invocation,
    command: Annotated[list[str], argument("COMMAND", "The program and its arguments.")],
    timeout: Annotated[str | None, option("--timeout SECONDS", "Most time to take.")] = None,
    *,
    checking: CheckOptions,
    attempt: AttemptOptions,
    permission: PermissionOptions,
) -> int:
    """Run any program on a copy of the workspace, and apply its changes if the check passes.

    It needs no model. Only the workspace is isolated: the program has your home, network, input
    and terminal, and the permissions are those of the check. If it fails or is stopped, your files
    stay as they are. Each attempt has KODIK_ATTEMPT, and from the second on KODIK_FEEDBACK names
    a file with the last failure.
    """
    output, cancel = invocation.output, invocation.cancel
    outcome = OutcomeOptions(checking, attempt, BudgetOptions(timeout=timeout), isolate=True)
    options = turn_options(invocation, TurnFlags(AgentOptions(), permission, outcome))
    target = Target.start(invocation.profile, invocation.database, invocation.workspace.root)
    caller = Caller(Program(tuple(command), {}, uses_stderr=output.json))
    # The program draws on the terminal, so kodik keeps no rows of its own there.
    sender = Sender(target, None, cancel, Renderer(output, cancel), caller=caller)
    with cancel_on_signals(cancel):
        draft = Draft(shlex.join(command), str(Path.cwd()))
        [result] = sender.deliver(draft, replace(options, mode="code"), SendOptions())
    output.result(result)
    return int(result["exit_code"])
