import sys

from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.sending import SessionChoice
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import (
    AgentOptions,
    OutcomeOptions,
    PermissionOptions,
    TurnFlags,
    turn_options,
)
from kodik_cli.errors import UsageError
from kodik_cli.ui.output import is_terminal

verbs = Verbs()


@verbs.add("", "kodik chat", "kodik chat -c --mode plan", 'kodik chat --check "pytest -x"')
def chat(
    invocation: Invocation,
    *,
    agent: AgentOptions,
    choice: SessionChoice,
    permission: PermissionOptions,
    outcome: OutcomeOptions,
) -> None:
    """Talk to the agent in a prompt loop.

    @ opens the menu of mentions, / that of commands and skills, and ! runs a command of your own.
    While the agent works, Enter queues a message and Ctrl-S steers the turn with it. Esc sends the
    queue at once, and Esc twice stops a turn.
    """
    from kodik_cli.commands.chat.loop import run_chat

    is_interactive = sys.stdin.isatty() and is_terminal(sys.stdout)
    if not is_interactive or invocation.output.json or invocation.options.no_input:
        raise UsageError("`kodik chat` needs a person at a terminal. In a script, use `kodik ask`.")
    options = turn_options(invocation, TurnFlags(agent, permission, outcome))
    run_chat(invocation, choice.target(invocation), options)
