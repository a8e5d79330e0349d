from typing import Annotated

from kodik_cli.agent.result import EXIT_CODES
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import option
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import CheckOptions, PermissionOptions
from kodik_cli.events import CallBegan, CallEnded, Event
from kodik_cli.options import Isolation, TurnOptions
from kodik_cli.profile.config import permission_variables
from kodik_cli.text import tail
from kodik_cli.ui.output import Output
from kodik_cli.ui.renderers import proof_of
from kodik_cli.ui.turn_ui import cancel_on_signals

verbs = Verbs()


@verbs.add(
    "",
    "kodik verify --check pytest",
    "kodik verify --check 'npm test' --base origin/main --prove --json",
)
def verify(
    invocation: Invocation,
    base: Annotated[str, option("--base REV", "The commit from before the work.")] = "HEAD",
    setup: Annotated[
        str | None, option("--setup COMMAND", "Without bubblewrap, get each copy ready so.")
    ] = None,
    *,
    checking: CheckOptions,
    permission: PermissionOptions,
) -> int:
    """Judge the changes since a commit by a check, as an agent's work is judged.

    It needs no model. The check runs on copies, with and without the changes, so the workspace
    stays as it is. Work that is not verified is exit 8.
    """
    from kodik_cli.isolation.verifying import verify_changes

    output, cancel = invocation.output, invocation.cancel
    options = TurnOptions(
        permissions=permission.permissions(),
        environment=permission_variables(),
        check=checking.command(),
        isolation=Isolation(setup=setup),
        proof=checking.proof(),
    )
    where = invocation.profile, invocation.database, invocation.workspace.root
    with cancel_on_signals(cancel):
        verdict, problem = verify_changes(
            *where, base, options, cancel, lambda event: show_check(output, event, quietly=True)
        )
    if problem and verdict["receipt"]["output"]:
        output.note(verdict["receipt"]["output"])
    proof = proof_of(verdict["receipt"])
    line = (
        f"Not verified: {problem}." if problem else f"Verified by `{verdict['receipt']['check']}`."
    )
    output.result(verdict, "\n".join([line, *proof]))
    return EXIT_CODES["unverified" if problem else "done"]


def show_check(output: Output, event: Event, *, quietly: bool = False) -> None:
    """Show an event of a check that runs outside a turn, and what a failed one printed."""
    if isinstance(event, CallBegan):
        output.note(f"• {event.title}")
    elif isinstance(event, CallEnded) and not (event.ok or quietly):
        output.note(tail(event.content, 2000))
    else:
        output.emit(event)
