"""The result that `shell` and `command_status` share."""

from kodik_cli.jobs.job import Job
from kodik_cli.messages import ToolData, ToolOutput
from kodik_cli.ports import Effects
from kodik_cli.tools.context import RESULT_LINES, ToolContext

# Room for the line that follows an answer to an offer.
_ANSWER_BYTES = 80


def command_result(job: Job, context: ToolContext) -> ToolOutput:
    # Read before the output is, so that a result with an exit code holds all of it.
    exit_code, refused = job.process.exit_code, list(job.refused)
    status = _status(job, exit_code)
    size = context.result_bytes - len(status) - _ANSWER_BYTES
    output = context.jobs().report(job, size=size, lines=RESULT_LINES - 3).strip("\n")
    if exit_code and _is_granted_more(job, output, refused, context):
        status += "\nThe user has now allowed what the sandbox refused. Run it again."
    content = f"{output}\n{status}" if output else status
    if exit_code is None:
        summary = f"{'kept' if job.keep else 'running'} as @terminal:{job.id}"
        return ToolOutput(content, summary=summary, data=ToolData(terminal_id=job.id))
    data = ToolData(command=job.command, exit_code=exit_code)
    return ToolOutput(content, ok=exit_code == 0, summary=f"exit {exit_code}", data=data)


def _status(job: Job, exit_code: int | None) -> str:
    if exit_code is not None and not job.process.alive():
        return f"Exit code {exit_code}."
    if exit_code is not None:
        state = (
            f"Exit code {exit_code}. It left processes running, which end with the turn or by "
            "command_status with kill."
        )
    elif job.keep:
        state = f"Still running, and kept after the turn until `kodik terminal stop {job.id}`."
    else:
        state = "Still running; follow it with command_status."
    typing = " Type into it with the input of command_status." * job.tty
    return f"{state}{typing}\nterminal_id: {job.id}"


def _is_granted_more(job: Job, output: str, refused: list[str], context: ToolContext) -> bool:
    from kodik_cli.tools.shell.offers import offer_for

    jobs = context.jobs()
    # A run that waits for approvals from elsewhere should not stall over a mere offer.
    if job.confinement is None or context.person is None:
        return False
    before = jobs.setup
    if offer := offer_for(output, refused, job.confinement.layout, mounts=jobs.mounts):
        context.authorize(Effects(offer=offer))
    return jobs.setup != before
