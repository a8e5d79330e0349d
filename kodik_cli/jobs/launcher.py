"""Starting a command: in the sandbox or outside it, on a pipe or on a terminal."""

import os
import tempfile
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import cache, cached_property, partial
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

from kodik_cli.git import git_folders, work_trees
from kodik_cli.jobs.job import Command, Job, PseudoTerminal, Sandboxed
from kodik_cli.processes.process import Watchdog, command_environment
from kodik_cli.processes.programs import outside_environment, system_program
from kodik_cli.profile.paths import Profile
from kodik_cli.sandbox.backend import Layout, Sandbox, Spawn
from kodik_cli.sandbox.choice import detect_backend
from kodik_cli.sandbox.git_access import open_repository
from kodik_cli.sandbox.hints import sandbox_hint
from kodik_cli.sandbox.home import Home
from kodik_cli.sandbox.hosts import expand_hosts
from kodik_cli.sandbox.shell_functions import with_functions
from kodik_cli.sandbox.tampering import TamperWatch
from kodik_cli.workspace.denied import Denials, find_denials
from kodik_cli.workspace.guard_files import guard_files, unstashed
from kodik_cli.workspace.root import Workspace

# A shorter value is a placeholder, such as "none", and masking it would garble the output.
_SHORTEST_SECRET = 12


class JobSetup(NamedTuple):
    """It holds what all the commands of a turn are given."""

    sandboxed: bool
    network: bool
    readable: Sequence[Path]
    hidden_variables: frozenset[str]
    output_directory: Path
    writable: Sequence[Path] = ()
    hosts: tuple[str, ...] = ()
    read_only: Sequence[Path] = ()
    # The session's scratch folder. Without one, /tmp lasts for the turn.
    temporary: Path | None = None
    # What tools have read or edited, which commands should find too. It grows during the turn.
    known_files: Collection[str] = ()


class Launcher:
    def __init__(self, workspace: Workspace, profile: Profile, setup: JobSetup) -> None:
        # An answer at a prompt may widen it.
        self.setup = setup
        self.backend = detect_backend() if setup.sandboxed else None
        self._workspace, self._profile = workspace, profile
        self._environment = command_environment(setup.hidden_variables)
        self._home = Home(self._environment)
        values = (os.fsencode(os.environ.get(name, "")) for name in setup.hidden_variables)
        self._secrets = [value for value in values if len(value) >= _SHORTEST_SECRET]
        self._watchdog: Watchdog | None = None
        # By whether it has the machine's network.
        self._sandboxes: dict[bool, Sandbox] = {}
        self._expanded = cache(expand_hosts)

    def launch(self, command: Command, local_ports: Sequence[int] = ()) -> Job:
        """Start a command, to which the machine's `local_ports` and the listed hosts are open."""
        script = with_functions(command.script or command.text)
        arguments = [system_program("bash", "/bin/sh"), "-c", "--", script]
        self._watchdog = self._watchdog or Watchdog(self._folder if self.backend else None)
        root, environment = self._workspace.root, {**self._environment, **command.variables}
        start = partial(self._watchdog.start, cwd=root)
        sandbox = self._sandbox() if self.backend and not command.unsandboxed else None
        terminal = None
        if command.tty:
            terminal = PseudoTerminal()
            start = partial(start, output=terminal.slave)
            # Only Landlock confines a command without a process of its own around it.
            wrapped = sandbox is not None and sandbox.name != "landlock"
            arguments = terminal.attach(arguments, wrapped=wrapped)
            environment = environment | {"TERM": "xterm"}
        if sandbox is None:
            environment = outside_environment(environment) if self.backend else environment
            child, confinement = start(arguments, env=environment), None
        else:
            backend, network = type(sandbox), self.setup.network
            layout = self._layout(sandbox, command.git_verbs, local_ports)
            hint = partial(
                sandbox_hint, backend=backend, layout=layout, network=network, command=command.text
            )
            writes_git = layout.git_writable
            with open_repository(root, layout.denied) if writes_git else ExitStack() as opened:
                is_held = "git" in backend.read_only and not writes_git
                # Another branch may have other guards.
                keeps = not writes_git or bool({"stash", "clean"} & set(command.git_verbs))
                if "stash" in command.git_verbs:
                    environment |= unstashed(self._workspace, self.setup.output_directory)
                watch = TamperWatch(root, guard_files(self._workspace), is_held, keeps)
                child = sandbox.launch(arguments, environment, layout, start)
                confinement = Sandboxed(watch, hint, layout, opened.pop_all())
        if terminal:
            child.stdout = terminal.hand_over()
        return Job(command, child, self._secrets, confinement, terminal)

    def confine(
        self, words: list[str], variables: dict[str, str], start: Spawn, code: Sequence[Path]
    ) -> Popen[bytes]:
        """Start a program that has streams of its own in the sandbox, which there must be."""
        self._watchdog = self._watchdog or Watchdog(self._folder)
        layout = self._layout(sandbox := self._sandbox())
        layout = layout._replace(readable=(*layout.readable, *code))
        return sandbox.launch(words, variables, layout, start)

    def forget(self, job: Job) -> None:
        """Clean up after a job that has ended."""
        if job.confinement:
            job.confinement.cleanup.close()
        if self._watchdog:
            self._watchdog.forget(job.process.pid)

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.close()
        if self._watchdog:
            self._watchdog.close()

    def _note_refusal(self, host: str) -> None:
        """Hear, in any thread, of an attempt on a host that is not listed."""

    def _sandbox(self) -> Sandbox:
        assert self.backend
        if (network := self.setup.network) not in self._sandboxes:
            folder = self._folder / "online" if self._sandboxes else self._folder
            folder.mkdir(exist_ok=True)
            sandbox = self.backend(folder, network=network, on_refused=self._note_refusal)
            self._sandboxes[network] = sandbox
        return self._sandboxes[network]

    @cached_property
    def _folder(self) -> Path:
        """Return a folder for the sandbox's own files, which the watchdog removes."""
        parent = Path(os.path.realpath(tempfile.gettempdir()))
        if any(map(parent.is_relative_to, (self._workspace.root, *self.setup.writable))):
            self._profile.create()
            parent = self._profile.unspaced
        return Path(tempfile.mkdtemp(prefix="kodik-", dir=parent))

    def _layout(
        self, sandbox: Sandbox, verbs: tuple[str, ...] = (), ports: Sequence[int] = ()
    ) -> Layout:
        setup = self.setup
        # They have to exist by now for the command to see what is saved there later.
        self._profile.create()
        for folder in filter(None, (setup.output_directory, setup.temporary)):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        granted = [path for path in setup.readable if not self._workspace.is_denied(path)]
        if origin := self._profile.origin:
            # The copy's repository borrows these.
            granted += (git_folders(top)[-1] / "objects" for top in work_trees(origin.reached_at))
        # Finding them takes a walk of the tree.
        denials = find_denials(self._workspace) if "denied" in sandbox.masks else Denials([], [])
        guards = [] if verbs else guard_files(self._workspace)
        layout = Layout(
            self._workspace.root,
            hidden=self._profile.own_folders,
            readable=(*granted, setup.output_directory),
            denied=tuple(denials.paths),
            inner_rules=(*denials.inner_rules, *guards),
            read_only=tuple(setup.read_only),
            writable=tuple(setup.writable),
            temporary=setup.temporary,
            git_verbs=verbs,
            known_files=tuple(setup.known_files),
            caches=self._profile.unspaced / "toolchains",
            original=origin.root if origin else None,
            hosts=self._expanded((*setup.hosts, *(f"localhost:{port}" for port in ports))),
        )
        return self._home.close(layout)
