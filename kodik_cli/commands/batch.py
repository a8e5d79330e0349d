import os
from contextlib import closing
from dataclasses import replace
from typing import Annotated

from kodik_cli.atomic import closing_descriptor
from kodik_cli.batches.running import BatchRun, stop_batch
from kodik_cli.batches.standing import report_of
from kodik_cli.batches.store import Batch, Plan
from kodik_cli.commands.batch_plan import ListOptions, admit, job_count, read_plan, with_budget
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import LockOption, argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import (
    AgentOptions,
    BudgetOptions,
    OutcomeOptions,
    PermissionOptions,
    TurnFlags,
)
from kodik_cli.profile.detached import start_kodik
from kodik_cli.ui.batches import BatchProgress, show_report, summary
from kodik_cli.ui.turn_ui import cancel_on_signals

verbs = Verbs()

Name = Annotated[
    str | None, argument("BATCH", "The batch's name; else the running or the latest one.")
]
Detach = Annotated[bool, option("--detach", "Print the name and go on in the background.")]


@verbs.add(
    "run",
    "kodik batch run tasks.txt --check pytest --jobs 4 --commit",
    "git ls-files '*.py' | kodik batch run - --each 'type @{}' --branch 'k/{id}'",
    "kodik batch run tasks.txt --check 'npm test' --detach -- codex exec {}",
)
def run_(
    invocation: Invocation,
    file: Annotated[str, argument("FILE", "The list of tasks; - reads it from stdin.")],
    command: Annotated[
        list[str] | None, argument("COMMAND", "After --, a program to do the tasks with.")
    ] = None,
    detach: Detach = False,
    *,
    listing: ListOptions,
    agent: AgentOptions,
    permission: PermissionOptions,
    outcome: OutcomeOptions,
) -> int:
    """Do a list of tasks, each on a copy of the workspace and under the check.

    A task is a line of text, or a line of JSON with its message, id, needs and options. --jobs
    counts tasks, and the budgets cover the whole batch. After any stop, the same command goes on.
    The exit is 0 if every task passed or changed nothing, 7 if the budget ran out, and else 8.
    """
    flags = TurnFlags(agent, permission, outcome)
    name, plan = read_plan(invocation, file, command or (), listing, flags)
    batch = Batch.open(invocation.profile, invocation.database, invocation.workspace.root, name)
    return _start(invocation, batch, plan, detach=detach, retries=False)


@verbs.add("status", "kodik batch status", "kodik batch status types --json")
def status(invocation: Invocation, name: Name = None) -> None:
    """Show each task with its state, why it failed, its files, cost and branch."""
    show_report(invocation.output, report_of(_find(invocation, name)))


@verbs.add("retry", "kodik batch retry", "kodik batch retry types -m anthropic/MODEL --max-cost 30")
def retry(
    invocation: Invocation,
    name: Name = None,
    model: Annotated[str | None, option("-m, --model MODEL", "Do them with this model.")] = None,
    jobs: Annotated[str | None, option("--jobs N", "Run N tasks at once.")] = None,
    detach: Detach = False,
    lock_fd: LockOption = None,
    *,
    budget: BudgetOptions,
) -> int:
    """Run the failed and skipped tasks again, and any that are pending.

    They keep the options of the last run, and what the batch has spent counts against a budget.
    """
    batch = _find(invocation, name)
    if lock_fd is not None:
        os.set_inheritable(lock_fd, False)
        with closing(BatchProgress(invocation.output)) as progress:
            return _work(invocation, batch, progress)
    plan = with_budget(batch.plan(), budget.budget())
    tasks = (
        replace(t, options=replace(t.options, model=model or t.options.model)) for t in plan.tasks
    )
    plan = replace(plan, tasks=tuple(tasks), jobs=job_count(jobs) or plan.jobs)
    return _start(invocation, batch, plan, detach=detach, retries=True)


@verbs.add("list", "kodik batch list")
def list_(invocation: Invocation) -> None:
    """Show this workspace's batches, the latest first."""
    batches = Batch.all(invocation.profile, invocation.database, invocation.workspace.root)
    reports = [report_of(each) for each in batches if each.began_at]
    rows = [
        (
            each["name"],
            "running" if each["running"] else "idle",
            summary(each["counts"], each["usage"]),
        )
        for each in reports
    ]
    invocation.output.table(reports, ("name", "state", "tasks"), rows)


@verbs.add("stop", "kodik batch stop")
def stop(invocation: Invocation, name: Name = None) -> None:
    """Stop a batch. Its running tasks become pending, and the same command goes on."""
    batch = _find(invocation, name)
    was_running = stop_batch(batch, invocation.cancel)
    message = f"Stopped {batch.name}." if was_running else f"{batch.name} is not running."
    invocation.output.done(report_of(batch), message)


def _find(invocation: Invocation, name: str | None) -> Batch:
    return Batch.find(invocation.profile, invocation.database, invocation.workspace.root, name)


def _start(invocation: Invocation, batch: Batch, plan: Plan, *, detach: bool, retries: bool) -> int:
    output = invocation.output
    with closing_descriptor(batch.lock()) as lock, closing(BatchProgress(output)) as progress:
        admit(invocation, batch, plan, progress.emit, retries=retries)
        if detach:
            words, log = ["batch", "retry", batch.name], batch.folder / "runner.log"
            start_kodik(invocation.profile, words, lock, log, batch.root)
            output.result(report_of(batch), batch.name)
            return 0
        exit_code = _work(invocation, batch, progress)
    show_report(output, report_of(batch) | {"exit_code": exit_code})
    return exit_code


def _work(invocation: Invocation, batch: Batch, progress: BatchProgress) -> int:
    with cancel_on_signals(invocation.cancel):
        return BatchRun(batch, progress).run(invocation.cancel)
