"""The tools that run a command, and that wait for one or type into it."""

import os
import re
import shlex
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from kodik_cli.editing.writing import Writer
from kodik_cli.errors import ToolError
from kodik_cli.events import Notice
from kodik_cli.jobs.job import Command, Job, end_jobs
from kodik_cli.jobs.kept import Kept, runs, stop_kept
from kodik_cli.messages import ToolData, ToolOutput
from kodik_cli.permissions import grants
from kodik_cli.permissions.git_commands import written_verbs
from kodik_cli.ports import Effects, Offer, Traits
from kodik_cli.processes.programs import comes_from
from kodik_cli.sandbox.backend import Layout
from kodik_cli.sandbox.hints import closed_path, refuses_write
from kodik_cli.shell.operands import named_paths, rewritten_files
from kodik_cli.shell.script import Script, parse_script
from kodik_cli.shell.words import UNSURE
from kodik_cli.terminals.store import read_terminal
from kodik_cli.text import one_line, valid_unicode
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import RESULT_LINES, ToolContext
from kodik_cli.tools.definition import WRITING_MODES
from kodik_cli.workspace.git.query import hook_warning
from kodik_cli.workspace.patterns import expand_braces
from kodik_cli.workspace.scratch import TMP, Scratch

# Room for the line that follows an answer to an offer.
_ANSWER_BYTES = 80

_LONGEST_WAIT_MS = 24 * 60 * 60 * 1000
_POLL_SECONDS = 0.1
# The silence after a prompt, or once a server listens, that counts as waiting; and any other.
_SHORT_SILENCE, _LONG_SILENCE = 0.4, 5

_IN_TMP = re.compile(r"(?:(?<![\w./~$})-])|(?<=\s-\w))/tmp(?:/[^/\s'\"`;&|<>()]*)?(?![\w.-])")
_HERE_TEXT = re.compile(r"""(?ms)<<-?[ \t]*['"\\]?(\w+)[^\n]*\n(.*?)^\t*\1$""")

_PATH = re.compile(r"""['"‘](/[^'"’\n]+)['"’]|(?<![\w./])(/[^\s'"`:]+)""")
_EXAMINED = 8000

_EARLIER_LINES = 100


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
    typing = " Type into it with the input of command_status." if job.tty else ""
    return f"{state}{typing}\nterminal_id: {job.id}"


def _is_granted_more(job: Job, output: str, refused: list[str], context: ToolContext) -> bool:
    jobs = context.jobs()
    # A run that waits for approvals from elsewhere should not stall over a mere offer.
    if job.confinement is None or jobs.backend is None or context.person is None:
        return False
    before = jobs.setup
    if offer := _offer(output, refused, job.confinement.layout, jobs.backend.write_error):
        context.authorize(Effects(offer=offer))
    return jobs.setup != before


def _wait(job: Job, milliseconds: int, context: ToolContext, *, settles: bool = True) -> None:
    """Wait until it ends. With `settles`, a server or an interactive program only has to settle."""
    seconds = min(max(milliseconds, 0), _LONGEST_WAIT_MS) / 1000
    cancel, show = context.cancel, context.show_output
    if not (settles and (job.tty or job.keep)):
        job.wait(seconds, cancel, show)
        return
    began = time.monotonic()
    while job.process.exit_code is None and (left := began + seconds - time.monotonic()) > 0:
        job.wait(min(left, _POLL_SECONDS), cancel, show)
        quiet, waited = job.quiet_seconds(), time.monotonic() - began
        is_listening = job.keep and quiet > _SHORT_SILENCE and context.jobs().ports_of(job)
        if is_listening or (job.keep and waited > 2 * _LONG_SILENCE):
            return
        if quiet > (_SHORT_SILENCE if job.tty and job.shows_a_prompt() else _LONG_SILENCE):
            return


def with_scratch_paths(command: str, root: Path, scratch: Scratch, *, confined: bool) -> str:
    """Return the command, with the files that it names in /tmp spelled by their real paths.

    Outside the sandbox that goes only for those which the session has made.
    """
    folder = str(scratch.folder)
    if not _IN_TMP.search(command) or shlex.quote(folder) != folder:
        return command
    script = parse_script(command, root)
    paths = [*(operand.path for operand in named_paths(script)), *_unspelled(script)]
    named = {_start(str(Path(*path.parts[:3]))) for path in paths if path.is_relative_to(TMP)}
    texts = [range(*found.span(2)) for found in _HERE_TEXT.finditer(command)]

    def rewrite_paths(found: re.Match[str]) -> str:
        rest = re.match(r"[^\s'\"`;&|<>()]*", command[found.start() :])
        real = scratch.locate(Path(rest[0] if rest else found[0]))
        is_made = Path(found[0]) != TMP and os.path.lexists(folder + found[0].removeprefix("/tmp"))
        forms = [found[0]] if "$" in found[0] else expand_braces(found[0])
        is_named = not named.isdisjoint(map(_start, forms))
        is_file = is_named and not any(found.start() in text for text in texts)
        is_moved = is_file and scratch.contains(real) and (confined or is_made)
        return folder + found[0].removeprefix("/tmp") if is_moved else found[0]

    return _IN_TMP.sub(rewrite_paths, command)


def _unspelled(script: Script) -> Iterator[Path]:
    """Yield paths that are unsure to the policy, such as `/tmp/*.log` and `-o/tmp/x`."""
    for part in script.walk():
        for word in part.own if part.program not in ("echo", "printf") else ():
            if word.wild or not word.exact or re.match(r"-\w/", word.text):
                yield Path(re.sub(r"^-\w", "", word.marked))


def _start(path: str) -> str:
    """Return the path with one `*` for all from the first piece that the shell fills in."""
    return re.sub(rf"[*?\[${UNSURE}…].*", "*", path).rstrip("/")


def _offer(output: str, refused: list[str], layout: Layout, write_error: str) -> Offer | None:
    if refused:
        reason = f"The command failed after the sandbox refused it {', '.join(refused)}."
        return Offer(reason, (grants.host_grant(refused), grants.NETWORK))
    for line in output[-_EXAMINED:].split("\n"):
        # The first path is often the program's own.
        for quoted, bare in _PATH.findall(line.replace("\0", ""))[-1:]:
            path = Path(os.path.realpath(quoted or bare))
            if refuses_write(path, line, layout, write_error):
                reason = f"The command failed because the sandbox does not let it write {path}."
                return Offer(reason, (grants.folder_grant(grants.nearest_folder(path)),))
    if closed := closed_path(output, layout):
        reason = f"The command failed because the sandbox does not let it read {closed}."
        around = [] if closed.is_dir() or closed.parent in layout.closed else [closed.parent]
        return Offer(reason, tuple(map(grants.read_grant, (closed, *around))))
    return None


def _refuse_hidden_programs(script: Script) -> None:
    """Outside, PATH lacks the workspace. The system's `pip` must not stand in for its own."""
    for name in (part.words[0].text for part in script.walk() if part.program):
        if "/" not in name and (found := shutil.which(name)) and comes_from(None, Path(found)):
            raise ToolError(
                f"`{name}` is {found} here, which commands can change. Outside the sandbox, "
                "write the path of the program that you mean, so that the user sees it."
            )


class Shell(Tool):
    """Run a new bash in the workspace root. No stdin unless tty. Backgrounded after 2 min.
    unsandboxed: only if blocked. keep: outlive the turn."""

    traits = Traits("command", modes=WRITING_MODES)

    command: str
    block_until_ms: int = 120_000
    unsandboxed: bool = False
    keep: bool = False
    tty: bool = False

    # As they were when the call was approved.
    _git_verbs: tuple[str, ...] = ()

    def headline(self, context: ToolContext) -> str:
        return f"{'Keep running' if self.keep else 'Run'} {one_line(self.command, 120)}"

    def effects(self, context: ToolContext) -> Effects:
        if not self.command.strip():
            raise ToolError("The command is empty.")
        workspace = context.workspace
        if self.unsandboxed and context.jobs().backend:
            _refuse_hidden_programs(parse_script(self.command, workspace.root))
        locate = workspace.scratch().locate if workspace.scratch else Path
        self._git_verbs = written_verbs(self.command, workspace.root, locate)
        return Effects(
            command=self.command,
            unsandboxed=self.unsandboxed,
            writes_git=bool(self._git_verbs),
            keep=self.keep,
        )

    def run(self, context: ToolContext) -> ToolOutput:
        jobs, cancel, workspace = context.jobs(), context.cancel, context.workspace
        if jobs.backend and not self.unsandboxed:
            # No sandbox can tell by which of its names a file is written.
            writer = Writer(workspace, context.profile.write_logs, cancel, context.emit)
            writer.unlink_from_outside(rewritten_files(parse_script(self.command, workspace.root)))
        command = Command(
            self.command,
            unsandboxed=self.unsandboxed,
            tty=self.tty,
            keep=self.keep,
            git_verbs=self._git_verbs,
            script=self._script(context),
        )
        wait = partial(_wait, milliseconds=self.block_until_ms, context=context)
        result = command_result(jobs.start(command, cancel, wait), context)
        if warning := hook_warning(workspace.root, self._git_verbs):
            context.emit(Notice(warning, "warning"))
            return replace(result, content=f"[{warning}]\n{result.content}")
        return result

    def _script(self, context: ToolContext) -> str | None:
        workspace, backend = context.workspace, context.jobs().backend
        has_own_tmp = backend and "tmp" in backend.masks and not self.unsandboxed
        if has_own_tmp or "/tmp" not in self.command or workspace.scratch is None:
            return None
        scratch, confined = workspace.scratch(), not self.unsandboxed
        return with_scratch_paths(self.command, workspace.root, scratch, confined=confined)


class CommandStatus(Tool):
    """Read a background command's output, type (\\n is Enter) or kill it."""

    traits = Traits("command", modes=WRITING_MODES, deferred="small_window")

    terminal_id: str
    wait_ms: int = 2000
    input: str = ""
    kill: bool = False

    def headline(self, context: ToolContext) -> str:
        if self.input:
            return f"Type {one_line(repr(self.input), 80)} into {one_line(self.terminal_id)}"
        return f"{'Stop' if self.kill else 'Check'} {one_line(self.terminal_id)}"

    def effects(self, context: ToolContext) -> Effects:
        if not self.input:
            return Effects(awaits_command=True)
        job = context.jobs().find(self.terminal_id)
        if not job.tty:
            raise ToolError("This command takes no input. Start it again with tty=true.")
        return Effects(
            command=job.command, unsandboxed=job.unsandboxed, keep=job.keep, typed=self.input
        )

    def run(self, context: ToolContext) -> ToolOutput:
        jobs = context.jobs()
        if kept := jobs.kept_earlier(self.terminal_id):
            return self._report_kept(kept, context)
        job = jobs.find(self.terminal_id)
        if self.input and job.process.alive():
            # Enter sends a return, and programs that read key by key expect that.
            keys = valid_unicode(self.input).replace("\r\n", "\r").replace("\n", "\r")
            job.type(keys.encode(), context.cancel)
        if self.kill:
            end_jobs([job])
        _wait(job, self.wait_ms, context, settles=bool(self.input))
        return command_result(job, context)

    def _report_kept(self, kept: Kept, context: ToolContext) -> ToolOutput:
        profile = context.profile
        if self.kill:
            stop_kept(profile, kept)
        state = "still running" if runs(profile, kept) else "ended"
        end = read_terminal(profile, kept.terminal_id, _EARLIER_LINES, context.result_bytes // 2)
        content = f"{end.text if end else ''}\nKept from an earlier turn, and {state}."
        return ToolOutput(content.lstrip("\n"), summary=state)
