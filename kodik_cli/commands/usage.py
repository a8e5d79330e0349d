from typing import Annotated

from kodik_cli.commands.common import SinceOption, parse_since
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import option
from kodik_cli.commands.tree import Verbs
from kodik_cli.messages import Usage
from kodik_cli.sessions.listing import UsageKey, usage_by
from kodik_cli.text import counted

verbs = Verbs()


@verbs.add("", "kodik usage --since 7d", "kodik usage --by model --json | jq 'map(.cost) | add'")
def usage(
    invocation: Invocation,
    since: SinceOption = None,
    by: Annotated[UsageKey, option("--by", "What each row adds up.")] = "day",
) -> None:
    """Show the tokens and the cost of the profile's sessions."""
    groups = usage_by(invocation.database, by, parse_since(since))
    entries = [{by: key, **vars(sum(turns, Usage()))} for key, turns in groups.items()]
    columns = [by, *vars(Usage())]
    rows = (
        [*list(entry.values())[:-1], "" if entry["cost"] is None else f"{entry['cost']:.4f}"]
        for entry in entries
    )
    invocation.output.table(entries, columns, rows)
    turns = [turn for turns in groups.values() for turn in turns]
    if unpriced := sum(turn.cost is None and turn.input_tokens > 0 for turn in turns):
        invocation.output.note(f"The cost leaves out {counted(unpriced, 'turn')} of unknown price.")
