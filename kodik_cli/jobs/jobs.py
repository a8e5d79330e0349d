"""The commands of one turn. None outlives it, unless it is kept."""

import os
import pickle
import shlex
import socket
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError
from kodik_cli.events import Emit, Notice
from kodik_cli.jobs.job import Command, Job, end_jobs
from kodik_cli.jobs.kept import Kept, find_kept, running_kept
from kodik_cli.jobs.launcher import JobSetup, Launcher
from kodik_cli.processes.programs import outside_exports, start_python
from kodik_cli.profile.memory_log import is_as_logged, memory_writes
from kodik_cli.profile.paths import Profile
from kodik_cli.sandbox.choice import NO_OWN_NETWORK
from kodik_cli.sandbox.gateway import listening_sockets
from kodik_cli.sandbox.hints import refusal_in
from kodik_cli.terminals.store import Recording, remove_old_agent_buffers
from kodik_cli.text import counted, head, one_line, some_of, tail
from kodik_cli.workspace.root import Workspace

KEPT_FILES = 20
# Every later request carries a result again, and a log says little more at three times the size.
_MAX_BYTES = 16_000
_LEAST_BYTES = 200

# 0.0.0.0, 127.0.0.1, ::, ::1 and ::ffff:127.0.0.1, as the kernel prints them.
_LOCAL = (
    *("00000000", "0100007F", "0" * 32),
    *("0" * 24 + "01000000", "0" * 16 + "FFFF00000100007F"),
)

# Linux takes no longer argument.
COMMAND_BYTES = 128 * 1024 - 1
_MAX_HOSTS = 10


def fit_output(
    output: str, size: int, lines: int, directory: Path, name: str, *, has_gap: bool
) -> str:
    """Cut output to `size` bytes and `lines` lines, with a line that names the saved whole."""
    size = min(size, _MAX_BYTES)
    count = output.count("\n") + (not output.endswith("\n"))
    if count <= lines and len(output.encode()) <= size:
        return output
    try:
        place = f"is in {_save(output, directory, name)}"
    except OSError as error:
        place = f"could not be saved: {error.strerror}"
    amount = f"{'over ' if has_gap else ''}{counted(count, 'line')}"
    kept = "All but its middle, which was too long to keep," if has_gap else "The whole"
    note = f"[Left out here: the middle of {amount} of output. {kept} {place}]"
    half = max(size - len(os.fsencode(note)) - 2, _LEAST_BYTES) // 2
    start, end = head(output, half).split("\n"), tail(output, half).rstrip("\n").split("\n")
    # The line at each cut is most likely incomplete.
    each = max((lines - 1) // 2, 1)
    return "\n".join([*(start[:-1] or start)[:each], note, *(end[1:] or end)[-each:]])


def _save(output: str, directory: Path, name: str) -> Path:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        older = sorted(directory.glob("output-*.log"), key=os.path.getmtime, reverse=True)
        for path in older[KEPT_FILES - 1 :]:
            path.unlink()
    # A background command may overflow more than once.
    path = directory / f"output-{name}-{os.urandom(2).hex()}.log"
    path.write_bytes(output.encode())
    return path


class Listener(NamedTuple):
    port: int
    # Otherwise it is on a sandbox's own network.
    on_machine: bool


def listeners(leaders: Collection[int]) -> set[Listener]:
    """Return where the sessions that these processes lead, and their descendants, listen."""
    found: set[Listener] = set()
    for pid in _family(leaders) if leaders else ():
        with suppress(OSError):
            on_machine = os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net")
            found.update(Listener(port, on_machine) for port in _ports_of(pid))
    return found


def _family(leaders: Collection[int]) -> set[int]:
    family, parents = set(), {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            _, parent, _, session, *_ = file.read_bytes().rpartition(b") ")[2].split()
            parents[pid := int(file.parent.name)] = int(parent)
            if int(session) in leaders:
                family.add(pid)
    while children := {pid for pid in parents.keys() - family if parents[pid] in family}:
        family |= children
    return family


def _ports_of(pid: int) -> Iterator[int]:
    files = set()
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with suppress(OSError):
            files.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    if any(name.startswith("socket:") for name in files):
        for address, port, inode in listening_sockets(pid):
            if address in _LOCAL and f"socket:[{inode}]" in files:
                yield port


class CommandEnd(NamedTuple):
    # None if its time ran out.
    exit_code: int | None
    output: str
    # If it failed: what the sandbox seems to have refused it, with the option that allows that.
    refusal: str = ""


class Jobs(Launcher):
    """A launcher that keeps track of its commands, and reports on them."""

    def __init__(self, workspace: Workspace, profile: Profile, *, emit: Emit, **setup: Any) -> None:
        """Prepare for a turn. `setup` holds the fields of `JobSetup`."""
        super().__init__(workspace, profile, JobSetup(**setup))
        self._emit = emit
        self._lock = threading.RLock()
        self._jobs: dict[str, Job] = {}
        self._live: list[Job] = []
        # Apart from `_lock`, which is held while the sandbox's threads are ended.
        self._refusing = threading.Lock()
        self._refused: set[str] = set()
        self._closed = self._has_warned = False
        # Whether any command has outlived the wait for it.
        self.had_background = False

    def run(
        self,
        command: str,
        cancel: CancelToken,
        show: Callable[[str], None] = lambda text: None,
        seconds: float | None = None,
        **options: Any,
    ) -> CommandEnd:
        """Wait for the end, or end it after `seconds`. `options` are those of `Command`."""
        exit_code: int | None = None

        def wait(job: Job) -> None:
            nonlocal exit_code
            job.wait(seconds, cancel, show)
            if (exit_code := job.process.exit_code) is None:
                end_jobs([job])

        job = self.start(Command(command, **options), cancel, wait)
        hosts, output = list(job.refused), self.report(job, size=1024 * 1024, lines=20_000)
        if not (exit_code and job.confinement):
            return CommandEnd(exit_code, output)
        return CommandEnd(exit_code, output, refusal_in(output, hosts))

    def start(self, command: Command, cancel: CancelToken, wait: Callable[[Job], None]) -> Job:
        """Start a command. What still runs after `wait` becomes a terminal."""
        _check_command(command.script or command.text)
        cancel.check()
        job = self._add(command)
        try:
            wait(job)
        except BaseException:
            end_jobs([job])
            raise
        with self._lock:
            self.had_background |= job.process.alive()
            if job.process.alive() and not job.keep:
                # The command goes on even if a full disk keeps it from being mentioned.
                with suppress(OSError):
                    recording = Recording(self._profile, job.id, self._emit, source="agent")
                    job.start_recording(recording)
                    remove_old_agent_buffers(self._profile)
        return job

    def find(self, terminal_id: str) -> Job:
        with self._lock:
            if job := self._jobs.get(terminal_id.strip()):
                return job
            names = [job.id for job in self._live if job.process.alive()]
        if self.kept_earlier(terminal_id):
            raise ToolError("A kept command takes input only in the turn that started it.")
        names += (kept.terminal_id for kept in self._kept() if kept.terminal_id not in names)
        raise ToolError(
            f"No command has the terminal_id {terminal_id!r}; commands end with their turn. "
            f"Running now: {', '.join(names) or 'none'}."
        )

    def kept_earlier(self, terminal_id: str) -> Kept | None:
        """Return a command that an earlier turn of this session kept."""
        kept = None if terminal_id.strip() in self._jobs else find_kept(self._profile, terminal_id)
        return kept if kept and kept.owner == str(self.setup.output_directory) else None

    def kept(self) -> list[Job]:
        """Return this turn's commands that go on after it."""
        with self._lock:
            return [job for job in self._jobs.values() if job.keep and job.process.alive()]

    def report(self, job: Job, *, size: int, lines: int) -> str:
        """Return a job's new output, cut to fit, and then what the sandbox has to say."""
        exit_code = job.process.exit_code
        output, has_gap = job.take_output()
        with self._lock:
            notes = [self._report_tampering(job)]
            self._retire_ended()
        refused, job.refused = job.refused, []
        if job.confinement and refused:
            notes.append(
                f"The sandbox refused connections to {', '.join(refused)}. The user can allow a "
                "host with --allow-host; shell with unsandboxed=true asks them too."
            )
        elif job.confinement and exit_code is not None:
            notes.append(job.confinement.hint(output, exit_code))
        offline = None if self.setup.network else self._sandboxes.get(False)
        ignores_hosts = self.setup.hosts and offline and not offline.reaches_hosts()
        if job.confinement and ignores_hosts and not self._has_warned:
            self._has_warned = True
            self._emit(Notice(NO_OWN_NETWORK, "warning"))
            notes.append(NO_OWN_NETWORK)
        ending = "".join(f"\n[{note}]" for note in notes if note)
        room = size - len(os.fsencode(ending)), lines - len(notes)
        text = fit_output(output, *room, self.setup.output_directory, job.id, has_gap=has_gap)
        return text.rstrip("\n") + ending if ending else text

    def running(self) -> bool:
        with self._lock:
            return any(job.process.alive() for job in self._live)

    def ports_of(self, job: Job) -> set[Listener]:
        kept = (kept.leader_pid for kept in self._kept() if kept.terminal_id == job.id)
        return listeners([job.process.pid, *kept])

    def listeners(self, port: int) -> set[Listener]:
        """Return where the turn's commands, or the session's kept ones, listen on the port."""
        with self._lock:
            leaders = [job.process.pid for job in self._live if job.process.alive()]
        leaders += (kept.leader_pid for kept in self._kept())
        return {each for each in listeners(leaders) if each.port == port}

    def connect(self, port: int) -> socket.socket | None:
        """Connect to a server that only the sandbox's own network has, if there is one."""
        if Listener(port, on_machine=False) not in self.listeners(port):
            return None
        if (offline := self._sandboxes.get(False)) and (server := offline.connect(port)):
            return server
        raise ToolError(f"The sandbox's port {port} cannot be reached from here. Use curl.")

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._live = [job for job in self._live if not job.keep]
            cut_off = [job for job in self._live if job.process.alive()]
            try:
                end_jobs(self._live)
                self._retire_ended()
            finally:
                self._live.clear()
                super().close()
        for job in cut_off:
            text = f"The end of the turn stopped `{one_line(job.command, 120)}`."
            self._emit(Notice(f"{text} Its output is in @terminal:{job.id}.", "warning"))
        for job in self.kept():
            text = f"`{one_line(job.command, 120)}` is still running, as @terminal:{job.id}."
            self._emit(Notice(f"{text} End it with `kodik terminal stop {job.id}`."))

    def _add(self, command: Command) -> Job:
        # A quick command may be refused a host before it is listed as running.
        with self._lock, self._refusing:
            if self._closed:
                raise ToolError("The turn has ended, so no command can start.")
            if exports := self._workspace.exports:
                if self.backend and command.unsandboxed:
                    exports = outside_exports(exports)
                script = f"eval {shlex.quote(exports)}; {command.script or command.text}"
                command = command._replace(script=script)
            if command.keep:
                job = self._start_keeper(command)
            else:
                # A kept server is on the machine's network, and commands will want to try it.
                found = listeners([kept.leader_pid for kept in self._kept()])
                job = self.launch(command, sorted({each.port for each in found}))
            self._jobs[job.id] = job
            self._live.append(job)
        return job

    def _start_keeper(self, command: Command) -> Job:
        """Start the process that passes on a kept command's input, output and exit status."""
        child = start_python("kodik_cli.jobs.keeper")
        job, setup = Job(command, child), self.setup._replace(network=True)
        assert child.stdin is not None
        pickle.dump((job.id, self._workspace.root, self._profile, setup, command), child.stdin)
        return job

    def _kept(self) -> list[Kept]:
        return running_kept(self._profile, self.setup.output_directory)

    def _note_refusal(self, host: str) -> None:
        # The network does not tell whose attempt it was, so each running command is told.
        with self._refusing:
            for job in list(self._live):
                if host not in job.refused and len(job.refused) < _MAX_HOSTS:
                    job.refused.append(host)
            if host in self._refused or len(self._refused) >= _MAX_HOSTS:
                return
            self._refused.add(host)
        text = f"The sandbox refused a connection to {host}. To allow it, pass --allow-host {host}."
        self._emit(Notice(text, "warning"))

    def _retire_ended(self) -> None:
        for job in [job for job in self._live if not job.process.alive()]:
            self._report_tampering(job)
            self._live.remove(job)
            self.forget(job)
            job.stop_recording()

    def _report_tampering(self, job: Job) -> str:
        if not (job.confinement and job in self._live):
            return ""
        changed, root = (watch := job.confinement.watch).changes(), self._workspace.root
        by_memory = memory_writes(self._profile, watch.began_ns) if changed else set()
        if not (
            names := some_of(one for one in changed if not is_as_logged(root / one, by_memory))
        ):
            return ""
        warning = (
            f"PROTECTED FILES CHANGED while a sandboxed command ran: {names}. They decide what "
            "git and kodik run or allow; review them before you use either here again."
        )
        self._emit(Notice(warning, "warning"))
        return warning


def _check_command(command: str) -> None:
    try:
        encoded = os.fsencode(command)
    except UnicodeEncodeError:
        raise ToolError("The command is not valid Unicode.") from None
    if b"\0" in encoded:
        raise ToolError("A command cannot hold a NUL character.")
    if len(encoded) > COMMAND_BYTES:
        raise ToolError("The command is over 128 KiB. Put it in a file and run that.")
