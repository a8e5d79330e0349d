"""`!command` in a chat: the person's own command, whose output goes with the next message."""

import os
import subprocess

from kodik_cli.cancel import CancelToken
from kodik_cli.commands.chat.state import ChatState
from kodik_cli.context.contents import keep
from kodik_cli.context.piped import PIPED
from kodik_cli.errors import UsageError
from kodik_cli.events import CallBegan, CallEnded, CallOutput
from kodik_cli.jobs.job import Command, Job, end_jobs
from kodik_cli.messages import Attachment
from kodik_cli.sessions.store import new_id
from kodik_cli.text import counted, one_line, valid_unicode
from kodik_cli.ui.chat.renderer import ChatRenderer

_SHOWN_LINES = 200


def run_shell(command: str, state: ChatState, renderer: ChatRenderer, cancel: CancelToken) -> None:
    if not command:
        raise UsageError("Give a command after the !, as in !git status.")
    child = subprocess.Popen(
        [os.environ.get("SHELL") or "sh", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    job, call_id, title = Job(Command(command), child), new_id(), f"$ {one_line(command, 120)}"
    renderer(CallBegan(call_id, "shell", {"command": command}, title))
    # What a command that was stopped has printed may be just what the person wants to ask about.
    with cancel.on_cancel(lambda: end_jobs([job])):
        job.wait(None, CancelToken(), lambda text: renderer(CallOutput(call_id, text)))
    output, code = job.take_output()[0].rstrip(), job.process.exit_code
    ending = "stopped" if cancel.reason else f"exit {code}"
    renderer(CallOutput(call_id, ""))
    renderer(CallEnded(call_id, "shell", code == 0, output, title, ending, ""))
    if output:
        renderer.show_text(_last_lines(output))
    transcript = valid_unicode(f"The user ran this command:\n$ {command}\n{output}\n[{ending}]")
    digest = keep(state.target.handle.profile, transcript.encode(), store=True)
    state.attached.append(Attachment("stdin", PIPED, digest=digest, title=title))


def _last_lines(output: str) -> str:
    lines = output.split("\n")
    if len(lines) <= _SHOWN_LINES:
        return output
    earlier = counted(len(lines) - _SHOWN_LINES, "earlier line")
    return "\n".join((f"… {earlier}", *lines[-_SHOWN_LINES:]))
