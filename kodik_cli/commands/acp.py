import sys
from typing import Annotated

from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import option
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import TurnFlags, turn_options

verbs = Verbs()


@verbs.add("", "kodik acp", "kodik acp --mode plan --allow 'npm test'")
def acp(
    invocation: Invocation,
    logs_in: Annotated[
        bool, option("--login", "Run `kodik login` instead. An editor's sign-in adds this.")
    ] = False,
    *,
    flags: TurnFlags,
) -> None:
    """Serve the Agent Client Protocol, so that kodik runs inside an editor.

    The editor starts this command, and talks to it over stdin and stdout. The options apply to
    every message that it sends.
    """
    if logs_in:
        from kodik_cli.commands.login import login

        login(invocation)
        return
    from kodik_cli.acp.server import serve

    options = turn_options(invocation, flags)
    if sys.stdin.isatty():
        invocation.output.note("This command is for an editor to start. Ctrl-D ends it.")
    serve(invocation.profile, options)
