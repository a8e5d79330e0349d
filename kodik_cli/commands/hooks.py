from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.tree import Verbs
from kodik_cli.hooks.files import survey_hooks

verbs = Verbs()


@verbs.add("list", "kodik hooks list", "kodik hooks list --json | jq '.[].command'")
def list_(invocation: Invocation) -> None:
    """List the hooks, each with its source and whether it runs."""
    workspace, output = invocation.workspace, invocation.output
    others = invocation.settings.other_agents
    survey = survey_hooks(invocation.profile, workspace.root, other_agents=others)
    for problem in survey.broken.values():
        output.warn(problem)
    for file in survey.files:
        for problem in (*file.problems, *file.passed_over):
            output.warn(problem)
    data, rows = [], []
    for hook, state in survey.states():
        handler, path = hook.handler, hook.source.path
        what = {"event": hook.event, "matcher": hook.matcher, "command": hook.command}
        how = {"if": handler.condition, "timeout": handler.timeout, "async": handler.in_background}
        data.append(what | how | {"source": str(path), "state": state})
        when = " if ".join(filter(None, (hook.matcher or "*", handler.condition)))
        rows.append((hook.event, when, state, workspace.display(path), hook.command))
    output.table(data, ("event", "matcher", "state", "source", "command"), rows)
    if any(each["state"] == "untrusted" for each in data):
        output.note("Read the untrusted hooks and their scripts, then run `kodik config trust`.")
