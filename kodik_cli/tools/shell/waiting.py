"""How long a call waits for a command."""

import time

from kodik_cli.jobs.job import Job
from kodik_cli.jobs.jobs import Jobs
from kodik_cli.tools.context import ToolContext

_LONGEST_WAIT_MS = 24 * 60 * 60 * 1000
_POLL_SECONDS = 0.1
# The silence after a prompt, or once a server listens, that counts as waiting; and any other.
_SHORT_SILENCE, _LONG_SILENCE = 0.4, 5


def seconds_of(milliseconds: int) -> float:
    return min(max(milliseconds, 0), _LONGEST_WAIT_MS) / 1000


def wait_for(job: Job, milliseconds: int, context: ToolContext) -> None:
    """Until it ends. A server or an interactive program never would, so until that settles."""
    seconds, cancel, show = seconds_of(milliseconds), context.cancel, context.show_output
    if not (job.tty or job.keep):
        job.wait(seconds, cancel, show)
        return
    began = time.monotonic()
    while job.process.exit_code is None and (left := began + seconds - time.monotonic()) > 0:
        job.wait(min(left, _POLL_SECONDS), cancel, show)
        if _has_settled(job, time.monotonic() - began, context.jobs()):
            return


def _has_settled(job: Job, waited: float, jobs: Jobs) -> bool:
    quiet = job.quiet_seconds()
    if job.keep and (waited > 2 * _LONG_SILENCE or (quiet > _SHORT_SILENCE and jobs.ports_of(job))):
        return True
    return quiet > (_SHORT_SILENCE if job.tty and job.shows_a_prompt() else _LONG_SILENCE)
